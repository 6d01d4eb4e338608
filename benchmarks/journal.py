"""What recording costs in time and in space, against a bare SQLite commit and against peers.

    python benchmarks/journal.py

Every store syncs each commit to the disk (WAL, synchronous=FULL), in the temporary folder. A
step's time is that of a whole run, with its opening and closing, over its steps. The contenders
take turns in each round, and each ratio is the median of the rounds' ratios.
"""

import asyncio
import itertools
import json
import operator
import random
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Annotated, Any, TypedDict

from anyio.from_thread import start_blocking_portal

from noetic import AgentHarness, call_model, for_each, loop, run_code, until
from noetic.journal import SQLiteJournal
from noetic.testing import ScriptedModel

STEPS, ROUNDS, PATHS, TURNS = 500, 15, 200, 50
Runner = Callable[[], object]
_kept_open = ExitStack()
_numbers = itertools.count()


def synced(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, check_same_thread=False)
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    return database


def bare(folder: Path) -> Runner:
    database = synced(folder / "bare.db")
    database.execute("CREATE TABLE steps (run, step, output, PRIMARY KEY (run, step))")

    def run() -> None:
        name = next(_numbers)
        for step in range(STEPS):
            with database:
                database.execute("INSERT INTO steps VALUES (?, ?, ?)", (name, step, str(step)))

    return run


@run_code
async def add_one(number: int) -> int:
    return number + 1


def noetic(folder: Path) -> Runner:
    harness = AgentHarness(journal=SQLiteJournal(folder / "noetic.db"))
    steps = loop(add_one, until=until.max_steps(STEPS))
    return lambda: check(harness.run_sync(steps, 0), STEPS)


def open_harness(path: Path) -> Callable[..., Any]:
    """Run inside `async with harness`, which keeps the file open as the others keep theirs."""
    harness = AgentHarness(journal=SQLiteJournal(path))
    portal = _kept_open.enter_context(start_blocking_portal())
    _kept_open.enter_context(portal.wrap_async_context_manager(harness))
    return partial(portal.call, harness.run)


def noetic_open(folder: Path) -> Runner:
    run, steps = open_harness(folder / "open.db"), loop(add_one, until=until.max_steps(STEPS))
    return lambda: check(run(steps, 0), STEPS)


@dataclass
class Ticket:
    number: int
    text: str
    tags: list[str]


TICKET = Ticket(0, "The lamp that I ordered on Monday came with a cracked shade. " * 3, ["damage"])


def bare_ticket(folder: Path) -> Runner:
    """It writes the JSON, and neither checks that it reads back nor digests the input."""
    database = synced(folder / "bare-ticket.db")
    database.execute("CREATE TABLE steps (run, step, output, PRIMARY KEY (run, step))")

    def run() -> None:
        name = next(_numbers)
        for step in range(STEPS):
            output = json.dumps(vars(Ticket(step, f"{step} {TICKET.text}", TICKET.tags)))
            with database:
                database.execute("INSERT INTO steps VALUES (?, ?, ?)", (name, step, output))

    return run


def noetic_ticket(folder: Path) -> Runner:
    @run_code
    async def renumber(ticket: Ticket) -> Ticket:
        return Ticket(ticket.number + 1, f"{ticket.number} {TICKET.text}", ticket.tags)

    run, steps = open_harness(folder / "ticket.db"), loop(renumber, until=until.max_steps(STEPS))
    return lambda: check(run(steps, TICKET).number, STEPS)


def langgraph(folder: Path) -> Runner:
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    class Count(TypedDict):
        number: int

    graph = StateGraph(Count)
    graph.add_node("add", lambda state: {"number": state["number"] + 1})
    graph.add_edge(START, "add")
    graph.add_conditional_edges("add", lambda state: "add" if state["number"] < STEPS else END)
    app = graph.compile(checkpointer=SqliteSaver(synced(folder / "langgraph.db")))

    def run() -> None:
        config = {"configurable": {"thread_id": str(next(_numbers))}, "recursion_limit": 2 * STEPS}
        check(app.invoke({"number": 0}, config, durability="sync")["number"], STEPS)

    return run


def dbos(folder: Path) -> Runner:
    """DBOS opens its own connections, so it runs with the SQLite settings that it chooses."""
    from dbos import DBOS

    url = f"sqlite:///{folder / 'dbos.db'}"
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})

    @DBOS.step()
    def add(number: int) -> int:
        return number + 1

    @DBOS.workflow()
    def count() -> int:
        number = 0
        for _ in range(STEPS):
            number = add(number)
        return number

    DBOS.launch()
    return lambda: check(count(), STEPS)


def check(found: object, wanted: object) -> None:
    if found != wanted:
        raise SystemExit(f"Expected {wanted!r}, got {found!r}")


def timed(run: Runner) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began


def time_steps(folder: Path) -> None:
    runners: dict[str, Runner] = {}
    for build in (bare, noetic, noetic_open, langgraph, dbos, bare_ticket, noetic_ticket):
        try:
            runners[build.__name__] = build(folder)
        except ImportError:
            print(f"{build.__name__} is not installed")
    rounds = [{name: timed(run) for name, run in runners.items()} for _ in range(ROUNDS + 1)][1:]
    print(f"A recorded step, in runs of {STEPS} (target: at most 1.5 times bare)")
    for name in runners:
        each = statistics.median(times[name] for times in rounds) / STEPS
        floor = "bare_ticket" if name.endswith("ticket") else "bare"
        ratios = [times[name] / times[floor] for times in rounds]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"  {name:14} {each * 1e6:7.0f} µs  {statistics.median(ratios):5.2f}x  ({spread})")
    harness = AgentHarness(journal=SQLiteJournal(folder / "noetic.db"))
    whole = statistics.median(timed(lambda: harness.run_sync(add_one, 0)) for _ in range(21))
    commit = statistics.median(times["bare"] for times in rounds) / STEPS
    print(f"One step on a bare harness: {whole * 1e3:.1f} ms, {whole / commit:.0f} bare commits")


def count_commits(folder: Path) -> None:
    commits = 0

    class Counting(SQLiteJournal):
        async def claim(self, run_id: str, /) -> Any:
            claim: Any = await super().claim(run_id)
            commit = claim._commit

            def counted(entries: Any) -> None:
                nonlocal commits
                commits += 1
                commit(entries)

            claim._commit = counted
            return claim

    harness = AgentHarness(journal=Counting(folder / "parallel.db"))
    output = harness.run_sync(for_each(add_one, concurrency=PATHS), list(range(PATHS)))
    check(output, list(range(1, PATHS + 1)))
    print(f"{PATHS} parallel paths: {commits} commits, with the run's start and end")


def conversation(length: int) -> tuple[list[str], list[str]]:
    """The words are those of Python's own manual, shuffled so that no phrase repeats."""
    words, chance = " ".join(topics.values()).split(), random.Random(length)
    words = [word for word in words if word.isascii() and word.isalpha()]
    texts = [" ".join(chance.choices(words, k=length))[:length] for _ in range(2 * TURNS)]
    return texts[::2], texts[1::2]


def one_run(path: Path, asked: list[str], replies: list[str]) -> None:
    waiting = iter(asked)

    async def hear(_: str) -> str:
        return next(waiting)

    turn = [run_code(hear), call_model(model=ScriptedModel(replies))]
    harness = AgentHarness(journal=SQLiteJournal(path))
    check(harness.run_sync(loop(turn, until=until.max_steps(TURNS)), ""), replies[-1])


def a_run_for_each_turn(path: Path, asked: list[str], replies: list[str]) -> None:
    harness = AgentHarness(journal=SQLiteJournal(path))
    ctx, reply = harness.create_context(), call_model(model=ScriptedModel(replies))

    async def talk() -> None:
        for text in asked:
            await harness.run(reply, text, ctx)

    asyncio.run(talk())
    check(len(ctx.items), 2 * TURNS)


def langgraph_turns(
    path: Path, asked: list[str], replies: list[str], channel: object = operator.add
) -> None:
    """A run for each turn. Messages are plain dicts."""
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, StateGraph

    class Chat(TypedDict):
        messages: Annotated[list[dict[str, str]], channel]

    waiting = iter(replies)
    graph = StateGraph(Chat)
    graph.add_node("reply", lambda _: {"messages": [{"role": "ai", "content": next(waiting)}]})
    graph.add_edge(START, "reply")
    with closing(synced(path)) as database:
        app = graph.compile(checkpointer=SqliteSaver(database))
        for text in asked:
            message = {"role": "user", "content": text}
            app.invoke({"messages": [message]}, {"configurable": {"thread_id": "chat"}})


def langgraph_delta(path: Path, asked: list[str], replies: list[str]) -> None:
    from langgraph.channels.delta import DeltaChannel

    channel = DeltaChannel(lambda messages, writes: list(itertools.chain(messages, *writes)))
    langgraph_turns(path, asked, replies, channel)


def measure_space(folder: Path) -> None:
    lengths = (200, 500, 1000, 4000)
    print(f"{TURNS} turns: the file's size over the text's (target: at most 2)")
    print(f"  {'characters in a message':24}" + "".join(f"{n:8}" for n in lengths))
    for store in (one_run, a_run_for_each_turn, langgraph_turns, langgraph_delta):
        ratios = []
        for length in lengths:
            path = folder / f"{store.__name__}-{length}.db"
            try:
                store(path, *conversation(length))
            except ImportError:
                break
            size = sum(file.stat().st_size for file in folder.glob(f"{path.name}*"))
            ratios.append(f"{size / (2 * TURNS * length):8.2f}")
        print(f"  {store.__name__.replace('_', ' '):24}" + ("".join(ratios) or "not installed"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, _kept_open:
        measure_space(Path(name))
        count_commits(Path(name))
        time_steps(Path(name))
