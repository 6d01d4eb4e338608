import itertools
import json
import logging
import pickle
import shutil
import socket
import ssl
import subprocess
import threading
import time
import traceback
import tracemalloc
from email.utils import formatdate

import pytest

from noetic import AgentHarness, call_model, for_each
from noetic.errors import ConfigError, ModelError, RateLimited
from noetic.events import DeltasDiscarded, Retrying, TextDelta
from noetic.models import Fallback, OpenAIChat, Provider
from tests.models.wires import CHAT, KEY, MESSAGES, run, shown
from tests.support.mock_server import MockServer, Reply, Stream

PAGE = "<html><body>Bad gateway</body></html>"


async def failure(model, **options):
    with pytest.raises(ModelError) as caught:
        await run(call_model(id="ask", model=model, **options))
    assert caught.value.path.startswith("/ask")
    return caught.value


TRANSIENT = {
    "429": Reply({"error": {"message": "Slow down"}}, 429),
    "500": Reply({"error": "Broken"}, 500),
    "529": Reply({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}, 529),
    "HTML 502": Reply(PAGE, 502),
    "HTML 200": Reply(PAGE),
    "error in a 200": {"error": {"code": 502, "message": "Upstream"}},
    "told to": Reply({}, 400, {"x-should-retry": "true"}),
    "402 in flight": Reply({"error": {"code": 402}}, 402, {"retry-after": "0"}),
    "reset": "reset",
    "no choices": {"choices": []},
    "a list": Reply([1]),
    "wrong type": {"choices": [{"message": {"content": 5}}]},
    "cut JSON": Reply('{"choices": [', headers={"content-type": "application/json"}),
    "deep JSON": Reply("[" * 100_000),
}


@pytest.mark.parametrize("fault", TRANSIENT)
async def test_a_transient_fault_is_retried(server, stream, fault):
    server.reply(TRANSIENT[fault], CHAT.reply(stream, "Fine."))
    output, ctx, events = await run(call_model(model=CHAT.model(server), stream=stream))
    assert output == "Fine."
    assert (len(server.requests), ctx.usage.calls) == (2, 1)
    assert [event.attempt for event in events if isinstance(event, Retrying)] == [1]


async def test_a_model_named_by_a_string_makes_three_attempts(server, monkeypatch):
    monkeypatch.setenv("GROQ_BASE_URL", server.url)
    server.default = Reply(
        {"error": {"message": "Slow"}}, 429, {"retry-after": 0, "x-request-id": "r1"}
    )
    error = await failure("groq:m")
    assert isinstance(error, RateLimited)
    assert error.message == "groq:m answered 429 (request r1): Slow."
    assert len(server.requests) == 3


SPENT = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}
FINAL = {
    "quota": (Reply({"error": {"code": "insufficient_quota", "message": "Pay"}}, 429), "quota"),
    "spend limit": (Reply({"type": "error", "error": SPENT}, 429), "quota"),
    "quota in a 200": ({"error": {"type": "insufficient_quota"}}, "quota"),
    "402": (Reply({"error": {"message": "Pay"}}, 402), "credit is spent"),
    "401": (Reply({"error": {"message": "Who?"}}, 401), "Check the API key"),
    "404": (Reply("", 404), "no details. Check the model's name"),
    "422": (Reply({"detail": [{"msg": "Bad field"}]}, 422), "Bad field"),
    "400 in a 200": (
        {"error": {"code": 400, "message": "Nonsense"}},
        "reported an error: Nonsense",
    ),
    "overflow": (Reply({"error": {"code": "context_length_exceeded"}}, 400), "too long"),
    "told not to": (Reply({"error": "No"}, 500, {"x-should-retry": "false"}), "answered 500"),
    "a long wait": (Reply({"error": "Tomorrow"}, 429, {"retry-after": "86400"}), "Tomorrow"),
}


@pytest.mark.parametrize("fault", FINAL)
async def test_a_final_fault_is_explained_and_not_retried(server, fault):
    server.default, words = FINAL[fault]
    assert words in (await failure(CHAT.model(server))).message
    assert len(server.requests) == 1


async def test_retry_on_chooses_the_statuses(server):
    server.reply(Reply("", 418), Reply("", 503))
    assert (await failure(CHAT.model(server, retry_on=[418]))).status == 503
    server.reply(Reply("", 503))
    assert not (await failure(CHAT.model(server, retry_on=[]))).retryable


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "-1"}, None),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
    ],
)
async def test_retry_after(server, headers, seconds):
    server.reply(Reply("", 429, headers))
    assert (await failure(CHAT.model(server, retry=None))).retry_after == seconds


async def test_retry_after_as_a_date(server):
    server.reply(Reply("", 503, {"retry-after": formatdate(time.time() + 3600, usegmt=True)}))
    assert 3400 < (await failure(CHAT.model(server, retry=None))).retry_after <= 3600


@pytest.mark.parametrize("end", ["reset", "stall", "finish", "error", "cut event"])
async def test_a_broken_stream_is_discarded_and_retried(wire, server, end):
    events, heard, was_heard = wire.unfinished("Wrong half"), [], threading.Event()
    rest = wire.events(wire.body("Wrong half"))[len(events) + 1 :]
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
    more = {"error": [error], "cut event": ['{"delta": " ha', *rest]}.get(end, [])
    server.reply(wire.stream([*events, was_heard, *more], "finish" if more else end))
    server.default = wire.reply(True, "The answer.")

    def listen(event):
        heard.append(event)
        if isinstance(event, TextDelta):
            was_heard.set()

    model = wire.model(server, timeout=1 if end == "stall" else 60)
    output = await AgentHarness(listeners=[listen]).run(call_model(model=model, stream=True), "Hi")
    assert output == shown(heard) == "The answer."
    told = [event for event in heard if isinstance(event, TextDelta | DeltasDiscarded)]
    assert told[0].text == "Wrong" and isinstance(told[1], DeltasDiscarded)


async def test_a_stream_that_always_breaks_gives_no_half_answer(wire, server):
    server.default = wire.stream([*wire.unfinished("Wrong half"), "[DONE]"])
    assert (
        "before the reply was finished" in (await failure(wire.model(server), stream=True)).message
    )
    assert len(server.requests) == 3


@pytest.mark.parametrize("end", ["stall", "reset"])
async def test_a_finished_stream_need_not_be_closed_well(server, end):
    was_heard = threading.Event()
    events = MESSAGES.events(MESSAGES.body("Whole."))
    raw = b"".join(f"data: {json.dumps(e)}\n\n".encode() for e in events)
    server.reply(Stream([raw, was_heard], end))
    harness = AgentHarness(listeners=[lambda e: isinstance(e, TextDelta) and was_heard.set()])
    assert (
        await harness.run(call_model(model=MESSAGES.model(server), stream=True), "Hi") == "Whole."
    )


async def test_silence_and_endless_keep_alives_time_out(server):
    server.reply("stall", Stream(itertools.repeat(b": busy\n\n")))
    model = CHAT.model(server, timeout=0.2, retry=None)
    assert "timed out after 0.2 s" in (await failure(model)).message
    assert "timed out after 0.2 s" in (await failure(model, stream=True)).message


async def test_a_refused_connection_names_the_host():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{reserved.getsockname()[1]}"
        error = await failure(OpenAIChat("m", base_url=f"http://{place}", retry=None))
    assert place in error.message and error.retryable


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
async def test_an_endless_reply_is_refused_without_being_held(server, content_type):
    server.default = Stream(itertools.repeat(b"x" * 65536), content_type=content_type)
    model = CHAT.model(server, max_reply_bytes=500_000)
    await failure(model, stream=True)
    tracemalloc.start()
    try:
        error = await failure(model, stream=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "max_reply_bytes (500,000)" in error.message
    assert peak < 4_000_000
    assert len(server.requests) == 2


async def test_a_reply_that_says_it_is_too_long_is_not_read(server):
    server.reply(Reply("{", headers={"content-length": 10**12}))
    assert "max_reply_bytes" in (await failure(CHAT.model(server))).message


async def test_leaving_a_stream_early_closes_it_cleanly(server):
    server.reply(Stream(itertools.repeat(CHAT.chunk(content="more"))), CHAT.body("Next."))
    step = call_model(model=CHAT.model(server))
    async with AgentHarness() as harness:
        async with harness.stream(step, "Hi") as running:
            async for event in running:
                if isinstance(event, TextDelta):
                    break
        assert await harness.run(step, "Hi") == "Next."


ECHOES = {
    "message": Reply({"error": {"message": f"Incorrect key {KEY}"}}, 401, {"x-request-id": KEY}),
    "at the cut": Reply("x" * 485 + KEY, 500),
    "page": Reply(f"<p>{'x' * 100} {KEY}</p>"),
    "in a 200": {"error": {"detail": KEY}},
    "in a stream": Stream([{"error": {"message": KEY}}]),
    "in a field": {
        "choices": [{"message": {}, "logprobs": {"content": [{"token": "", "logprob": KEY}]}}]
    },
    "in a header": Reply("", headers={f"bad {KEY}": "1"}),
}


@pytest.mark.parametrize("echo", ECHOES)
async def test_an_echoed_key_appears_nowhere(server, caplog, echo):
    caplog.set_level(logging.INFO)
    server.default = ECHOES[echo]
    events, model = [], Fallback(CHAT.model(server), CHAT.model(server))
    with pytest.raises(ModelError) as caught:
        await AgentHarness(listeners=[events.append]).run(
            step := call_model(model=model, stream=True), "Hi"
        )
    seen = [*traceback.format_exception(caught.value), repr(events), repr(step), caplog.text]
    seen.append(str(pickle.dumps(caught.value)))
    error = caught.value
    while error is not None:
        seen.append(repr(error))
        error = error.__cause__ or error.__context__
    assert KEY[:12] not in "".join(seen)
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


async def test_a_key_is_in_no_repr_or_setup_error(server):
    provider = Provider("mine", f"{server.url}?key={KEY}", headers={"x-token": KEY})
    assert KEY not in repr(provider) + repr(OpenAIChat("m", provider=provider, api_key=KEY))
    with pytest.raises(ConfigError, match="line break") as bad_key:
        await run(call_model(model=CHAT.model(server, api_key=f"{KEY}\r\nx-more: 1")))
    with pytest.raises(ConfigError, match="password") as bad_url:
        OpenAIChat("m", base_url=server.url.replace("//", f"//me:{KEY}@"))
    assert KEY not in f"{bad_key.value} {bad_url.value}"
    assert not server.requests


@pytest.mark.parametrize("status", [301, 307, 308])
async def test_a_redirect_is_not_followed(server, status):
    with MockServer(CHAT.body("Thanks.")) as other:
        server.reply(Reply("", status, {"location": f"{other.url}/chat/completions"}))
        assert "Redirects are not followed" in (await failure(CHAT.model(server))).message
    assert not other.connections


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
async def test_https_verifies_the_certificate(tmp_path, monkeypatch):
    make = "openssl req -x509 -nodes -newkey rsa:2048 -keyout key.pem -out cert.pem -subj /CN=test"
    arguments = [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(arguments, cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    broken = Stream(CHAT.unfinished("Wrong half"), "reset")
    server = MockServer(broken, CHAT.reply(True, "Private."))
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    with server:
        model = CHAT.model(server, base_url=server.url.replace("http", "https"))
        error = await failure(model)
        assert "CERTIFICATE_VERIFY_FAILED" in error.message and not error.retryable
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        assert (await run(call_model(model=model, stream=True)))[0] == "Private."


async def test_a_proxy_from_the_environment_is_used(server, monkeypatch):
    with MockServer(CHAT.body("Relayed.")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert (await run(call_model(model=CHAT.model(server))))[0] == "Relayed."
        assert proxy.requests[0].path == f"{server.url}/chat/completions"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        server.reply(CHAT.body("Direct."))
        assert (await run(call_model(model=CHAT.model(server))))[0] == "Direct."


async def test_calls_overlap_and_connections_are_used_again(server):
    together = threading.Barrier(20, timeout=30)

    def once_all_are_here(request):
        together.wait()
        return CHAT.body(request.body["messages"][0]["content"])

    server.default, texts = once_all_are_here, [str(n) for n in range(20)]
    async with AgentHarness() as harness:
        for _ in range(2):
            step = for_each(call_model(model=CHAT.model(server)), concurrency=20)
            assert await harness.run(step, texts) == texts
    assert len(server.connections) == 20


async def test_a_connection_that_the_server_closed_is_replaced(server):
    server.default = CHAT.body("Fine.")
    step = call_model(model=CHAT.model(server))
    async with AgentHarness() as harness:
        await harness.run(step, "Hi")
        next(iter(server.connections)).shutdown(socket.SHUT_RDWR)
        assert await harness.run(step, "Hi") == "Fine."
