import pytest

from noetic import (
    AgentHarness,
    Refusal,
    Usage,
    boolean,
    choice,
    conditional,
    for_each,
    run_code,
    when,
)
from noetic.decisions import all_of, any_of, holds, resembles, semantic_switch
from noetic.errors import ConfigError, ModelError
from noetic.journal import MemoryJournal
from noetic.models import Embeddings
from noetic.testing import ScriptedDecider


class Compass:
    name = "compass"

    def __init__(self):
        self.sent = []

    async def embed(self, texts, call):
        self.sent.append(list(texts))
        vectors = [[float("north" in text), float("east" in text)] for text in texts]
        return Embeddings(vectors=vectors, usage=Usage(calls=1))


def says(word):
    return run_code(lambda value: f"{word}: {value}", pure=True, id=word)


async def each(step, inputs):
    return await AgentHarness().run(for_each(step, concurrency=1), inputs)


async def test_holds_picks_a_clause_and_a_refusal_is_no():
    model = ScriptedDecider({"holds": answer} for answer in (0.9, 0.7, Refusal("no")))
    step = conditional(when(holds(boolean("Rude.", threshold=0.8), model=model), says("rude")))
    assert await each(step, ["a", "b", "c"]) == ["rude: a", "b", "c"]


async def test_resembles_any_or_all_and_embeds_labels_once():
    model, inputs = Compass(), ["north", "north-east", "west", " ", {"way": "east"}]
    labels = ["north", "east"]
    assert await each(resembles(labels, model=model), inputs) == [True, True, False, False, True]
    assert model.sent == [["north", *labels], ["north-east"], ["west"], ['{"way": "east"}']]
    assert await each(resembles(labels, model=model, match="all"), inputs[:2]) == [False, True]
    assert await each(resembles("north", model=model, threshold=1), inputs[:2]) == [True, False]


async def test_a_cache_is_shared_and_a_stale_one_is_named():
    model, cache = Compass(), {}
    for _ in range(2):
        await each(resembles("north", model=model, cache=cache), ["east"])
    assert model.sent == [["east", "north"], ["east"]]
    with pytest.raises(ModelError, match="empty the cache"):
        await each(resembles("north", model=model, cache=dict.fromkeys(cache, [1.0])), ["east"])  # noqa: RUF024


async def test_semantic_switch_runs_the_closest_case_on_the_input():
    cases = {("up", "north"): says("n"), "east": [says("e"), says("then")]}
    step = semantic_switch(cases, model=Compass(), default=says("lost"))
    assert await each(step, ["east", "north-east", "west"]) == [
        "then: e: east",
        "n: north-east",
        "lost: west",
    ]
    assert await each(semantic_switch(cases, model=Compass()), ["west"]) == ["west"]


async def test_any_of_and_all_of_stop_early():
    model = ScriptedDecider(lambda request: {"holds": "y" in request.input})
    tests = (str.isupper, holds("It has a y.", model=model))
    assert await each(any_of(*tests), ["A", "y", "n"]) == [True, True, False]
    assert await each(all_of(str.islower, tests[1]), ["B", "ay", "an"]) == [False, True, False]
    assert [request.input for request in model.requests] == ["y", "n", "ay", "an"]
    assert await each(any_of(), [1]) + await each(all_of(), [1]) == [False, True]


async def test_a_replay_asks_no_model_whatever_the_cache_holds():
    journal, embedder, decider = MemoryJournal(), Compass(), ScriptedDecider([{"holds": True}])
    crashes = [KeyError()]

    def finish(text):
        if crashes:
            raise crashes.pop()
        return "done"

    def build():
        test = all_of(resembles("north", model=embedder), holds("Cold.", model=decider))
        return conditional(when(test, run_code(finish)))

    with pytest.raises(Exception, match="KeyError"):
        await AgentHarness(journal=journal).run(build(), "north", run_id="r")
    assert await AgentHarness(journal=journal).resume(build(), "r") == "done"
    assert (len(embedder.sent), len(decider.requests)) == (1, 1)


@pytest.mark.parametrize(
    "build",
    [
        lambda: holds(choice(["a", "b"])),
        lambda: resembles([], model="local"),
        lambda: resembles(["a", " "], model="local"),
        lambda: resembles("a", model="local", threshold=2),
        lambda: resembles("a", model="local", match="most"),
        lambda: semantic_switch({}, model="local"),
        lambda: semantic_switch({3: says("a")}, model="local"),
    ],
)
def test_mistakes_fail_at_once(build):
    with pytest.raises(ConfigError):
        build()
