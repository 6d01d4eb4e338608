"""Every kind of SQLite file treats its path, and a file that is not its own, in the same way."""

import sqlite3
from contextlib import closing

import pytest

from noetic.errors import ConfigError, JournalError, StoreError
from noetic.journal import SQLiteJournal
from noetic.layers import SQLiteStore
from noetic.models import SQLiteCache
from noetic.patterns import SQLiteIndex


async def use_journal(path):
    await (await SQLiteJournal(path).claim("r")).release()


KINDS = {
    "journal": (use_journal, JournalError),
    "store": (lambda path: SQLiteStore(path).load("k"), StoreError),
    "cache": (lambda path: SQLiteCache(path).load("k"), ConfigError),
    "index": (lambda path: SQLiteIndex(path).search("k"), ConfigError),
}
pytestmark = pytest.mark.parametrize("kind", KINDS)


async def assert_left_alone(kind, path, complaint):
    (use, error), before = KINDS[kind], path.read_bytes()
    with pytest.raises(error, match=complaint):
        await use(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("content", [b"x", b"notes\n" * 1000], ids=["one byte", "text"])
async def test_a_file_of_another_kind_is_left_alone(kind, tmp_path, content):
    (path := tmp_path / "file").write_bytes(content)
    await assert_left_alone(kind, path, f"not a noetic {kind}.*Use another path")


async def test_one_kind_does_not_open_another(kind, tmp_path):
    for other in KINDS.keys() - {kind}:
        await KINDS[other][0](tmp_path / other)
        await assert_left_alone(kind, tmp_path / other, f"not a noetic {kind}")


async def test_a_newer_format_is_left_alone(kind, tmp_path):
    await KINDS[kind][0](path := tmp_path / "file")
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    await assert_left_alone(kind, path, "format 2.*Upgrade")


async def test_a_tilde_is_the_home_folder_and_folders_are_made(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    await KINDS[kind][0]("~/new/file")
    assert (tmp_path / "home/new/file").is_file()


@pytest.mark.parametrize("path", ["", ":memory:", None])
async def test_what_names_no_file_is_refused(kind, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=f"The {kind}'s path"):
        await KINDS[kind][0](path)


async def test_a_folder_is_refused(kind, tmp_path):
    use, error = KINDS[kind]
    with pytest.raises(error, match=tmp_path.name):
        await use(tmp_path)
