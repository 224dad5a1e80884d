import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from embed.errors import CorruptError, LookalikeError
from index.cli import main
from index.collection import Collection
from tests.commands import call
from tests.toy_model import noise, noise_embedding


def fill(collection, seeds):
    for seed in seeds:
        collection.upsert(str(seed), noise(seed), {"n": seed})


def assert_holds(collection, seeds):
    query = noise_embedding(999)
    for conditions in (None, {"n": {"$gte": 0}}):
        results = collection.search(vector=query, k=999, filter=conditions)["results"]
        assert {r["id"]: (r["score"], r["metadata"]) for r in results} == {
            str(n): (pytest.approx(noise_embedding(n) @ query, abs=1e-5), {"n": n}) for n in seeds
        }


def copy_as_sqlite_does(source, target):
    with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
        one.backup(other)


@pytest.mark.parametrize("by", ["lookalike", "sqlite"])
@pytest.mark.parametrize("count", [5, 50])
def test_an_open_collection_follows_a_restore(empty, compress_early, by, count, home, tmp_path):
    file, database = tmp_path / "copy.sqlite", home / "collections/default/collection.sqlite"
    fill(empty, range(count))
    empty.backup(file) if by == "lookalike" else copy_as_sqlite_does(database, file)
    for later in ([], [200, 201, 202]):  # which use the same rows again, before the next search
        fill(empty, [100, 101])
        assert_holds(empty, [*range(count), 100, 101])
        Collection.restore(file) if by == "lookalike" else copy_as_sqlite_does(file, database)
        with Collection() as other:
            fill(other, later)
        assert_holds(empty, [*range(count), *later])


def test_a_backup_among_writes_is_whole_and_a_restore_can_be_undone(empty, home, tmp_path, capsys):
    fill(empty, [0])
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(fill, empty, range(1, 40))
        count = int(call(main, capsys, "backup", tmp_path / "b")[1].split()[0])
    writing.result()
    assert call(main, capsys, "restore", tmp_path / "b", "--collection", "other")[0] == 0
    with Collection("other") as other:
        assert_holds(other, range(count))
        assert other.original("0").file.read() == noise(0).file.getvalue()
    Collection.restore(tmp_path / "b")
    Collection.restore(home / "collections/default/replaced.sqlite")
    assert_holds(empty, range(40))


@pytest.mark.parametrize("damage", ["none", "garbage", "copied over"])
def test_a_crashed_collection_is_restored_without_its_log(empty, damage, home, tmp_path):
    fill(empty, range(3))
    empty.backup(tmp_path / "b")
    fill(empty, range(3, 9))
    crashed = shutil.copytree(home / "collections/default", home / "collections/crashed")
    assert (crashed / "collection.sqlite-wal").stat().st_size
    if damage != "none":
        content = (tmp_path / "b").read_bytes() if damage == "copied over" else bytes(99)
        (crashed / "collection.sqlite").write_bytes(content)
        if damage == "garbage":
            (crashed / "collection.sqlite-wal").write_bytes(content)
        with pytest.raises(CorruptError, match="restore"):
            Collection("crashed")
    Collection.restore(tmp_path / "b", "crashed")
    with Collection("crashed") as restored:
        assert_holds(restored, range(3))


def test_a_backup_can_be_put_in_an_empty_folder_by_hand(empty, home):
    fill(empty, range(3))
    empty.backup(home / "collections/new/collection.sqlite")
    with Collection("new") as one, Collection("new") as other:
        fill(one, [3])
        assert_holds(other, range(4))


def test_nothing_is_replaced_by_or_with_what_is_no_backup(empty, home, tmp_path):
    fill(empty, range(3))
    (notes := tmp_path / "notes.txt").write_text("mine")
    for target in (notes, home / "collections/default/collection.sqlite"):
        with pytest.raises(LookalikeError, match="not a backup"):
            empty.backup(target)
    empty.backup(cut := tmp_path / "cut")
    cut.write_bytes(cut.read_bytes()[:-20_000])
    for source in (notes, cut, tmp_path / "missing"):
        with pytest.raises(LookalikeError, match=r"not a sound backup|no file"):
            Collection.restore(source)
    assert notes.read_text() == "mine"
    assert_holds(empty, range(3))
