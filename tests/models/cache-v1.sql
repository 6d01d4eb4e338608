PRAGMA application_id = 1852794179;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE replies (key TEXT PRIMARY KEY, entry TEXT NOT NULL);
INSERT INTO "replies" VALUES('79c93742da39d3104ef5b3322289f12f7c33a2031abaacb4d5125f45b7debccc','[1798200750.899325,{"items":[{"role":"assistant","text":"Stored.","images":[],"provider_data":null,"type":"message"}],"usage":{"calls":1,"input_tokens":1,"output_tokens":2,"cached_tokens":null,"cost":null},"model":"scripted","stop_reason":"stop","service_tier":null,"logprobs":null,"cached":false}]');
COMMIT;
