import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from noetic import (
    AgentHarness,
    ModelParams,
    Refusal,
    RetryPolicy,
    Usage,
    boolean,
    call_model,
    decide,
    embed,
    for_each,
)
from noetic.errors import ConfigError, InvalidOutput, ModelError
from noetic.events import Retrying
from noetic.models import (
    Cached,
    Fallback,
    Limited,
    MemoryCache,
    OpenAIEmbeddings,
    RateLimit,
    Retry,
    SQLiteCache,
)
from noetic.testing import ScriptedDecider, ScriptedModel
from tests.models.test_dialects import vectors_in_reverse
from tests.models.wires import CHAT, KEY, MESSAGES, add, run, shown
from tests.support.mock_server import Reply

QUESTIONS = {"late": boolean("Is it late?")}


def busy(**more):
    return ModelError("Busy.", retryable=True, **more)


async def ask(model, text="Hi", **options):
    return (await run(call_model(model=model, **options), text))[0]


@pytest.mark.virtual_clock
async def test_retries_back_off_with_jitter_and_honour_retry_after():
    inner = ScriptedModel([busy(), busy(), busy(retry_after=50), "Yes."])
    started = anyio.current_time()
    model = Retry(inner, policy=RetryPolicy(4, initial_delay=1, max_delay=5))
    _, _, events = await run(call_model(model=model))
    first, second, asked = delays = [e.delay for e in events if isinstance(e, Retrying)]
    assert 0.75 <= first < 1 and 1.5 <= second < 2 and 50 <= asked <= 55
    assert anyio.current_time() - started == pytest.approx(sum(delays), abs=0.01)


@pytest.mark.virtual_clock
async def test_what_is_retried():
    assert (
        await ask(Retry(ScriptedModel([OSError(), "Yes."]), policy=RetryPolicy(on=OSError)))
        == "Yes."
    )
    for error in (ModelError("No."), ConfigError("No.", code="X")):
        with pytest.raises(type(error)):
            await ask(Retry(ScriptedModel([error, "Yes."]), policy=RetryPolicy()))


@pytest.mark.virtual_clock
async def test_attempts_that_all_fail_are_still_paid_for():
    harness = AgentHarness()
    ctx = harness.create_context()
    inner = ScriptedModel(
        [
            busy(usage=Usage(calls=1, input_tokens=5)),
            busy(),
            busy(usage=Usage(calls=1, input_tokens=2)),
        ]
    )
    with pytest.raises(ModelError):
        await harness.run(call_model(model=Retry(inner)), "Hi", ctx)
    assert (ctx.usage.calls, ctx.usage.input_tokens) == (2, 7)


async def test_a_fallback_on_another_protocol_takes_over_a_broken_stream(server):
    server.reply(CHAT.stream(CHAT.unfinished("Wrong half")), MESSAGES.reply(True, "Right."))
    model = Fallback(CHAT.model(server, retry=None), MESSAGES.model(server))
    output, ctx, events = await run(call_model(model=model, stream=True))
    assert output == shown(events) == "Right."
    assert ctx.last_step.model == "anthropic:m"


async def test_when_every_model_fails_the_error_tells_of_all():
    with pytest.raises(ModelError, match="Second") as caught:
        await ask(
            Fallback(ScriptedModel([ModelError("First.")]), ScriptedModel([ModelError("Second.")]))
        )
    assert caught.value.__notes__ == ["Before that: First."]
    with pytest.raises(ConfigError):
        await ask(Fallback(ScriptedModel([]), ScriptedModel(["Yes."])))


def test_models_of_different_kinds_do_not_mix():
    with pytest.raises(ConfigError, match="all of one kind"):
        Fallback(ScriptedModel([]), ScriptedDecider([]))


@pytest.fixture(params=["memory", "sqlite"])
def make_cache(request, tmp_path):
    def make(**options):
        if request.param == "memory":
            return MemoryCache(**options)
        return SQLiteCache(tmp_path / "new" / "cache.db", **options)

    return make


async def test_a_hit_is_free_and_is_streamed_too(server, make_cache):
    server.reply(CHAT.body("", calls=[("c1", "add", '{"a": 1, "b": 2}')]), CHAT.body("Three."))
    model = Cached(CHAT.model(server), cache=make_cache())
    await ask(model, tools=[add])
    output, ctx, events = await run(call_model(model=model, tools=[add], stream=True))
    assert output == shown(events) == "Three."
    assert ctx.usage == Usage()
    assert len(server.requests) == 2


async def test_anything_that_could_change_the_reply_misses(server, make_cache):
    server.default, cache = CHAT.body("Yes."), make_cache()

    def model(**options):
        return Cached(CHAT.model(server, **options), cache=cache)

    for _ in range(2):
        await ask(model())
        await ask(model(), "Other")
        await ask(model(), instructions="Other")
        await ask(model(), tools=[add])
        await ask(model(), params={"seed": 1})
        await ask(model(name="other"))
        await ask(model(params=ModelParams(seed=2)))
        await ask(model(base_url=f"{server.url}/other"))
        assert len(server.requests) == 8


async def test_a_fallbacks_reply_and_a_cut_reply_are_not_kept(server, make_cache):
    server.reply(Reply("", 400), CHAT.body("Spare."), CHAT.body("Cu", cut=True), CHAT.body("Own."))
    inner = Cached(Fallback(CHAT.model(server), CHAT.model(server)))
    model = Cached(inner, cache=make_cache())
    assert await ask(model) == "Spare."
    with pytest.raises(InvalidOutput):
        await ask(model)
    assert [await ask(model), await ask(model)] == ["Own.", "Own."]


async def test_old_entries_go(make_cache, monkeypatch):
    model = Cached(ScriptedModel(list("12345")), cache=make_cache(max_entries=2), ttl=60)
    assert [await ask(model, text) for text in "abccba"] == list("123324")
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert await ask(model, "a") == "5"


async def test_wrappers_serve_decision_models(make_cache):
    inner = ScriptedDecider([busy(retry_after=0), {"late": Refusal("No")}, {"late": 0.75}])
    limited = Limited(Retry(inner), limit=RateLimit(tokens_per_minute=1000))
    model = Cached(Fallback(limited, ScriptedDecider([])), cache=make_cache())
    answers = [(await run(decide(QUESTIONS, model=model)))[0]["late"] for _ in range(3)]
    assert isinstance(answers[0], Refusal)
    assert answers[1].probability == answers[2].probability == 0.75


async def test_wrappers_serve_embedding_models(server, make_cache):
    server.reply(vectors_in_reverse)
    limited = Limited(OpenAIEmbeddings("e", base_url=server.url), limit=RateLimit(concurrency=1))
    step = embed(model=Cached(limited, cache=make_cache()))
    assert (await run(step, ["a"]))[0] == (await run(step, ["a"]))[0] == [[1, 0.5]]


async def test_a_cache_file_is_private_and_holds_no_key_or_prompt(server, tmp_path):
    server.reply(CHAT.body("Yes."))
    await ask(Cached(CHAT.model(server), cache=SQLiteCache(path := tmp_path / "c.db")), "My secret")
    assert KEY.encode() not in path.read_bytes() and b"My secret" not in path.read_bytes()
    assert path.stat().st_mode & 0o077 == 0


def stored_sample(path, more=""):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(Path(__file__).with_name("cache-v1.sql").read_text() + more)
    return Cached(ScriptedModel(["Fresh."]), cache=SQLiteCache(path))


async def test_a_cache_of_version_1_is_read(tmp_path):
    assert await ask(stored_sample(tmp_path / "c.db")) == "Stored."


async def test_a_damaged_entry_is_a_miss(tmp_path):
    assert (
        await ask(stored_sample(tmp_path / "c.db", "UPDATE replies SET entry = '[1';")) == "Fresh."
    )


async def test_a_failed_write_keeps_the_reply(tmp_path, caplog):
    full = "CREATE TRIGGER t BEFORE INSERT ON replies BEGIN SELECT RAISE(FAIL, 'full'); END;"
    assert await ask(stored_sample(tmp_path / "c.db", full), "New") == "Fresh."
    assert "not cached" in caplog.text


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("PRAGMA user_version = 2;", "format 2.*Upgrade"),
        ("PRAGMA application_id = 0;", "not a noetic cache"),
    ],
)
async def test_a_file_that_is_not_ours_is_left_alone(tmp_path, change, words):
    model = stored_sample(path := tmp_path / "c.db", change)
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=words):
        await ask(model)
    assert path.read_bytes() == before


async def start_times(limit, texts, seconds=0, **options):
    """Each text goes through a harness and a model of its own."""
    times, zero = {}, anyio.current_time()

    async def answer(request):
        times[request.items[0].text] = round(anyio.current_time() - zero)
        await anyio.sleep(seconds)
        return "Yes."

    async def one(text):
        await ask(Limited(ScriptedModel(answer), limit=limit), text, **options)

    async with anyio.create_task_group() as group:
        for text in texts:
            group.start_soon(one, text)
            await anyio.sleep(0.001)
    return [times[text] for text in texts]


@pytest.mark.virtual_clock
async def test_concurrency():
    assert await start_times(RateLimit(concurrency=2), "abcde", 10) == [0, 0, 10, 10, 20]


@pytest.mark.virtual_clock
async def test_requests_in_a_minute():
    assert await start_times(RateLimit(requests_per_minute=2), "abcde") == [0, 0, 60, 60, 120]


@pytest.mark.virtual_clock
async def test_tokens_in_a_minute_and_a_large_call_keeps_its_turn():
    texts = ["a" * 240, "b" * 240, "c" * 4000, "d"]
    assert await start_times(RateLimit(tokens_per_minute=100), texts) == [0, 60, 120, 180]


@pytest.mark.virtual_clock
async def test_tokens_that_were_not_used_are_given_back():
    limit = RateLimit(tokens_per_minute=100)
    assert await start_times(limit, "abc", 5, params={"max_tokens": 80}) == [0, 5, 10]


@pytest.mark.virtual_clock
async def test_cancelled_and_failed_calls_free_their_places():
    limit = RateLimit(concurrency=1)
    with anyio.move_on_after(5):
        await start_times(limit, "abc", 100)
    with pytest.raises(ModelError):
        await ask(Limited(ScriptedModel([busy()]), limit=limit))
    assert await start_times(limit, "ab", 1) == [0, 1]


def test_a_limit_holds_across_threads_and_kinds_of_event_loop():
    running, seen, outputs = [], [], []

    async def answer(request):
        running.append(1)
        seen.append(len(running))
        await anyio.sleep(0.001)
        running.pop()
        return "Yes."

    step = for_each(
        call_model(model=Limited(ScriptedModel(answer), limit=RateLimit(concurrency=2)))
    )

    def work(backend):
        outputs.extend(anyio.run(AgentHarness().run, step, ["Hi"] * 20, backend=backend))

    threads = [
        threading.Thread(target=work, args=(b,), daemon=True) for b in ["asyncio", "trio"] * 2
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(outputs) == 80 and max(seen) <= 2
