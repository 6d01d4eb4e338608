from dataclasses import replace

import anyio
import pytest

from noetic import Message, ToolCall, Usage
from noetic.errors import ModelError
from noetic.models import ChatDecider, Embeddings
from noetic.testing import (
    ScriptedDecider,
    ScriptedModel,
    check_chat_model,
    check_decision_model,
    check_embedding_model,
)


def obey(request):
    if request.tool_choice.name:
        return ToolCall.of("weather", city="Lima")
    return '{"city": "Lima"}' if request.output else "Hello there."


class Letters:
    name = "letters"

    async def embed(self, texts, call):
        vectors = [[float(text.count(letter)) for letter in "aceflu"] for text in texts]
        return Embeddings(vectors=vectors, usage=Usage(calls=1))


def decider():
    return ScriptedDecider(lambda request: {"late": 0.9, "desk": "post", "mood": "upset"})


def bent(model, method, bend):
    sound = getattr(model, method)

    async def call(*arguments):
        return bend(await sound(*arguments))

    setattr(model, method, call)
    return model


async def test_sound_models_pass():
    model = ScriptedModel(obey)
    await check_chat_model(model)
    assert any(request.tools for request in model.requests)
    await check_chat_model(ScriptedModel(lambda request: "Hi."), tools=False, output=False)
    await check_decision_model(decider())
    await check_decision_model(ChatDecider(ScriptedModel(lambda request: "No idea.")))
    await check_embedding_model(Letters())


@pytest.mark.parametrize(
    ("bend", "rule"),
    [
        (lambda reply: reply.text, "must be a ChatReply"),
        (lambda reply: replace(reply, items=list(reply.items)), "journal"),
        (lambda reply: replace(reply, items=(Message("user", "Hi."),)), "only the assistant"),
        (lambda reply: replace(reply, items=(Message("assistant", "Other."),)), "on_delta"),
        (lambda reply: replace(reply, usage=Usage(input_tokens=3)), "count a call"),
        (lambda reply: replace(reply, usage=Usage(calls=1, cached_tokens=3)), "cached"),
        (lambda reply: replace(reply, stop_reason="stop"), "tool_calls"),
    ],
)
async def test_a_broken_chat_model_fails(bend, rule):
    with pytest.raises(AssertionError, match=rule):
        await check_chat_model(bent(ScriptedModel(obey), "complete", bend))


async def test_ignoring_the_schema_or_the_tools_fails():
    for options, rule in (({}, "schema"), ({"output": False}, "required tool")):
        with pytest.raises(AssertionError, match=rule):
            await check_chat_model(ScriptedModel(lambda request: "Hi."), **options)


async def test_turning_a_cancellation_into_an_error_fails():
    class Greedy(Letters):
        async def embed(self, texts, call):
            try:
                await anyio.lowlevel.checkpoint()
            except BaseException as error:
                raise ModelError("failed") from error
            return await super().embed(texts, call)

    with pytest.raises(AssertionError, match="cancellation"):
        await check_embedding_model(Greedy())


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"probabilities": (0.9, 0.9)}, "sum to 1"),
        ({"probabilities": (1.0,)}, "2 probabilities"),
        ({"source": ""}, "source"),
        ({"pick": 2}, "pick"),
        (None, "for each"),
    ],
)
async def test_a_broken_decider_fails(change, rule):
    def bend(reply):
        late = reply.judgements.pop("late")
        reply.judgements.update({"late": replace(late, **change)} if change else {})
        return reply

    with pytest.raises(AssertionError, match=rule):
        await check_decision_model(bent(decider(), "decide", bend))


@pytest.mark.parametrize(
    ("change", "rule"), [(lambda v: v[::-1], "order"), (lambda v: v[:1], "for each text")]
)
async def test_a_broken_embedder_fails(change, rule):
    model = bent(Letters(), "embed", lambda reply: replace(reply, vectors=change(reply.vectors)))
    with pytest.raises(AssertionError, match=rule):
        await check_embedding_model(model)
