"""The schemas that strict providers are sent."""

import json
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field

from noetic import call_model
from tests.models.wires import CHAT, MESSAGES, run


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Home(BaseModel):
    default: Annotated[str, Field(max_length=9, pattern="^[a-z]+$")]
    rooms: Annotated[int, Field(ge=1)] = 2
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    guard: Annotated[Dog, Field(description="Who barks")]


class Tree(BaseModel):
    children: list["Tree"]


HOME = '{"default": "x", "pet": {"kind": "cat"}, "guard": {"kind": "dog"}}'


async def sent(wire, server, output, reply):
    server.reply(wire.body(reply))
    await run(call_model(model=wire.model(server), output=output))
    return server.bodies[-1]


async def test_openais_strict_form(server):
    asked = (await sent(CHAT, server, Home, HOME))["response_format"]["json_schema"]
    schema, properties = asked["schema"], asked["schema"]["properties"]
    assert asked["strict"] is True
    for node in (schema, *schema["$defs"].values()):
        assert node["additionalProperties"] is False
        assert node["required"] == list(node["properties"])
    assert properties["default"].keys() == {"type", "title", "pattern", "description"}
    assert properties["default"]["description"] == '{"maxLength": 9}'
    assert properties["rooms"]["minimum"] == 1 and "default" not in properties["rooms"]
    assert properties["pet"].keys() == {"anyOf", "title"}
    assert properties["guard"] == {"anyOf": [{"$ref": "#/$defs/Dog"}], "description": "Who barks"}


@pytest.mark.parametrize(
    ("output", "reply", "is_strict"),
    [
        (Tree, '{"children": []}', True),
        (dict[str, int], '{"a": 1}', False),
        (list[Any], '{"value": []}', False),
        (tuple[int, str], '{"value": [1, "a"]}', False),
    ],
)
async def test_what_strict_forms_cannot_say_is_asked_for_loosely(server, output, reply, is_strict):
    body = await sent(CHAT, server, output, reply)
    assert body["response_format"]["json_schema"]["strict"] is is_strict
    body = await sent(MESSAGES, server, output, reply)
    assert "output_config" not in body and "JSON Schema" in body["system"]


async def test_anthropics_form(server):
    schema = (await sent(MESSAGES, server, Home, HOME))["output_config"]["format"]["schema"]
    assert schema["required"] == ["default", "pet", "guard"]
    assert "minimum" not in schema["properties"]["rooms"]
    assert schema["properties"]["guard"]["additionalProperties"] is False
    assert "oneOf" not in json.dumps(schema)
