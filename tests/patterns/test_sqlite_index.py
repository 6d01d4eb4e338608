import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from noetic import ToolCall, Usage
from noetic.errors import ConfigError, ModelError
from noetic.models import Embeddings
from noetic.patterns import Passage, SQLiteIndex, rag_agent
from tests.patterns.helpers import scripted

SAMPLE = Path(__file__).parent / "index-v1.sqlite"
PASSAGES = [
    Passage("refunds", "Refunds are paid within five days.", {"page": 2}),
    Passage("shipping", "Parcels ship within two days, and NOT on Sundays."),
    Passage("cafe", "The café is near the door."),
]


class Topics:
    """Embeds a text by whether it speaks of money or of post."""

    def __init__(self, name="topics"):
        self.name, self.texts, self.down = name, [], False

    async def embed(self, texts, call, /):
        if self.down:
            raise ModelError("down")
        self.texts += texts
        groups = (("Refunds", "money"), ("Parcels", "post"))
        vectors = [[float(any(w in text for w in words)) for words in groups] for text in texts]
        return Embeddings(vectors=vectors, usage=Usage(calls=1))


async def ids(index, query, **options):
    return [passage.id for passage in await index.search(query, **options)]


@pytest.fixture
def path(tmp_path):
    return shutil.copy(SAMPLE, tmp_path / "index.sqlite")


async def test_the_stored_sample_opens(path):
    assert await SQLiteIndex(path).search("refund") == PASSAGES[:1]
    assert await ids(SQLiteIndex(path, model=Topics()), "post", limit=1) == ["shipping"]


async def test_words_are_stemmed_and_ranked(tmp_path):
    index = SQLiteIndex(tmp_path / "new?#.db")
    assert await ids(index, "days") == []
    await index.add(iter(PASSAGES))
    assert await ids(index, "shipping parcel days") == ["shipping", "refunds"]
    assert await ids(index, "shipping parcel days", limit=1) == ["shipping"]
    assert await ids(index, "CAFE") == ["cafe"]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ('"refunds', {"refunds"}),
        ("refunds NOT paid", {"refunds", "shipping"}),
        ("NEAR(refunds", {"refunds", "cafe"}),
        ("text: -refunds", {"refunds"}),
        ("refunds'); DROP TABLE passages; --", {"refunds"}),
        ("refunds\0\ud800", {"refunds"}),
        ("ref*", set()),
        ('"" * ^ “”', set()),
        ("", set()),
        pytest.param("refunds " + " ".join(map(str, range(9999))), {"refunds"}, id="long"),
    ],
)
def test_quotes_and_operators_stay_text(path, query, found):
    assert set(anyio.run(ids, SQLiteIndex(path), query)) == found


@given(st.text() | st.text("\"'*:^()+-{} ANDORT"))
def test_no_text_breaks_a_search(query):
    assert "refunds" in anyio.run(ids, SQLiteIndex(SAMPLE), f"{query} refunds")


async def test_passages_are_replaced_and_removed(path):
    index = SQLiteIndex(path)
    await index.add([Passage("refunds", "No returns.")])
    await index.remove(["cafe", "ghost"])
    assert await ids(index, "paid café") == []
    assert await index.search("returns") == [Passage("refunds", "No returns.")]


@pytest.mark.parametrize(
    "bad",
    [
        "text",
        Passage("", "x"),
        Passage("x", " "),
        Passage("x", "x", {"a": {1}}),
        Passage("ok", "x"),
    ],
)
async def test_a_bad_passage_stores_nothing(path, bad):
    index = SQLiteIndex(path)
    with pytest.raises(ConfigError) as failure:
        await index.add([Passage("ok", "zebra"), bad])
    assert failure.value.code == "INVALID_PASSAGE"
    assert await ids(index, "zebra") == []


async def test_many_tasks_can_add_at_once(path):
    index = SQLiteIndex(path, model=Topics())
    async with anyio.create_task_group() as group:
        for number in range(8):
            group.start_soon(index.add, [Passage(f"z{number}", "zebra")])
    assert len(await ids(SQLiteIndex(path), "zebra", limit=20)) == 8


async def test_meaning_and_words_are_fused(path):
    assert await ids(SQLiteIndex(path), "money") == []
    index = SQLiteIndex(path, model=Topics())
    assert await ids(index, "money", limit=1) == ["refunds"]
    assert await ids(index, "door", limit=1) == ["cafe"]


async def test_failed_embedding_loses_nothing_and_no_text_is_embedded_twice(tmp_path):
    model = Topics()
    index = SQLiteIndex(tmp_path / "index", model=model)
    model.down = True
    with pytest.raises(ModelError):
        await index.add(PASSAGES)
    assert await ids(SQLiteIndex(tmp_path / "index"), "refunds") == ["refunds"]
    model.down = False
    await index.add([Passage(str(number), f"filler {number}") for number in range(100)])
    await index.add(PASSAGES)
    assert len(model.texts) == len(set(model.texts)) == 103


async def test_embedding_a_query_counts_towards_the_run(path):
    harness, _ = scripted([ToolCall.of("search_documents", query="money"), "Soon [refunds]."])
    ctx = harness.create_context()
    answer = await harness.run(rag_agent(SQLiteIndex(path, model=Topics())), "When?", ctx)
    assert answer.citations == (PASSAGES[0],)
    assert ctx.usage.calls == 3


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("PRAGMA user_version = 2", "format 2.*Upgrade"),
        ("PRAGMA application_id = 0", "not a noetic index"),
        ("UPDATE embedding SET model = 'other'", "from other"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_and_left_alone(path, change, complaint):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(change)
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=complaint):
        SQLiteIndex(path, model=Topics())
    assert path.read_bytes() == before


def test_a_bad_path_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 20)
    for path in (tmp_path / "notes.txt", tmp_path, ":memory:"):
        with pytest.raises(ConfigError, match="index"):
            SQLiteIndex(path)
