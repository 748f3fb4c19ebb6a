"""The store's calls, one by one, and their errors."""

import errno
import inspect
import json
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, MutableMapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest

import skipstone
from skipstone import Db, Keyspace, Transaction


def test_a_keyspace_is_a_mapping_with_views(seen: Keyspace) -> None:
    seen.update({"b": "2"}, a="1")
    keys, items = seen.keys(), seen.items()
    seen["é"] = bytearray(b"3")
    assert isinstance(seen, MutableMapping)
    assert seen == dict(seen) == {b"a": b"1", b"b": b"2", "é".encode(): b"3"}
    assert seen != {b"a": b"1", b"b": b"2", b"c": b"3"}
    assert (len(keys), keys & {b"a", b"z"}, (b"a", b"1") in items) == (3, {b"a"}, True)
    assert list(reversed(seen)) == list(keys)[::-1]
    assert b"2" in seen.values()
    assert seen[memoryview(b"xaya")[1:2]] == b"1"
    with pytest.raises(KeyError, match="'z'"):
        seen["z"]
    with pytest.raises(KeyError):
        seen.pop("z")
    seen.clear()
    with pytest.raises(KeyError):
        seen.popitem()


@pytest.mark.parametrize("thing", [1, 1.5, None, {"a": 1}, [1, 2], memoryview(b"1234").cast("I")])
def test_nothing_is_pickled_or_guessed(seen: Keyspace, thing: Any) -> None:
    for key, value in ("key", thing), (thing, "value"):
        with pytest.raises(TypeError, match="expected bytes, str or a buffer of bytes, not"):
            seen[key] = value
    assert not seen


def test_scans(seen: Keyspace) -> None:
    seen.ingest(["ash", "elm", "oak", "yew"], b"")
    scan = seen.keys(stop="p")
    seen["fir"] = ""
    scan.seek("f")
    assert list(scan) == [b"oak"]
    scan.seek("b")
    assert scan.count() == 2
    assert next(seen.iter(reverse=True)) == (b"yew", b"")
    assert list(seen.range("b", "f")) == list(seen.prefix("e")) == [(b"elm", b"")]
    with pytest.raises(skipstone.InvalidInputError, match="not both"):
        seen.items(prefix="a", start="b")


def test_expiry(db: Db, seen: Keyspace) -> None:
    seen.insert("seconds", "", ttl=60)
    seen.insert_if_absent("timedelta", "", timedelta(minutes=1))
    seen.compare_and_swap("swapped", None, "", ttl=60)
    seen.ingest([("loaded", "")], ttl=60)
    with db.batch() as batch:
        batch.insert(seen, "batched", "", ttl=60)
    db.keyspace("seen", default_ttl=60)["default"] = ""
    assert [seen.ttl(key) for key in seen] == [pytest.approx(55, abs=5)] * 6
    assert (seen.expire("seconds", None), seen.ttl("seconds")) == (True, None)
    assert seen.expire("seconds", 0.01)
    time.sleep(0.02)
    assert b"seconds" not in seen
    for ttl in -1, float("nan"), float("inf"), timedelta(days=-1):
        with pytest.raises(ValueError, match="time to live"):
            seen.insert("key", "", ttl)


def test_a_block_that_raises_writes_nothing(db: Db, seen: Keyspace) -> None:
    def fail(*_: object) -> None:
        raise ZeroDivisionError

    seen["key"] = "old"
    for together in db.batch(), db.transaction():
        together.insert(seen, "key", "new")
        with pytest.raises(ZeroDivisionError), together:
            fail()
    load = seen.ingestion()
    load.extend({"key": "new"})
    with pytest.raises(ZeroDivisionError), load:
        fail()
    with pytest.raises(ZeroDivisionError):
        db.transact(lambda tx: fail(tx.insert(seen, "key", "new")))  # type: ignore[func-returns-value]
    with pytest.raises(ZeroDivisionError):
        seen.update("key", fail)
    with pytest.raises(TypeError):
        seen.update([("key", "new"), ("other", 1)])  # type: ignore[list-item]
    assert (dict(seen), seen.stats().writes) == ({b"key": b"old"}, 1)


def test_a_load_that_failed_cannot_be_committed(seen: Keyspace) -> None:
    load = seen.ingestion()
    load.extend({"a": ""})
    with pytest.raises(TypeError):
        load.extend([("b", None)])  # type: ignore[list-item]
    with pytest.raises(skipstone.ClosedError, match="the load has ended"):
        load.__exit__(None, None, None)
    assert not seen


def test_a_conflict_is_raised_or_retried(db: Db, seen: Keyspace) -> None:
    tx = db.transaction()
    tx.insert(seen, "copy", tx.get(seen, "key", b""))
    seen["key"] = "0"
    with pytest.raises(skipstone.ConflictError):
        tx.commit()
    assert b"copy" not in seen
    attempts: list[Transaction] = []

    def copy(tx: Transaction) -> str:
        attempts.append(tx)
        tx.insert(seen, "copy", tx.get(seen, "key", b""))
        if len(attempts) < 3:
            seen["key"] = str(len(attempts))
        return "done"

    assert (db.transact(copy), len(attempts), seen["copy"]) == ("done", 3, b"2")
    with pytest.raises(skipstone.ClosedError, match="the transaction has ended"):
        attempts[-1].insert(seen, "late", "")
    with pytest.raises(skipstone.InvalidInputError, match="commits the transaction itself"):
        db.transact(Transaction.commit)


def test_every_handle_raises_after_close(db: Db, seen: Keyspace) -> None:
    seen["key"] = "value"
    batch, snapshot, tx, scan, load = (
        db.batch(),
        db.snapshot(),
        db.transaction(),
        iter(seen),
        seen.ingestion(),
    )
    db.close()
    db.close()
    calls: list[Callable[[], object]] = [
        lambda: db.keyspace("other"),
        db.keyspace_names,
        db.flush,
        db.wait_until_idle,
        db.batch,
        lambda: seen["key"],
        lambda: seen.insert("key", ""),
        lambda: seen.multi_get([]),
        lambda: len(seen),
        seen.stats,
        seen.items,
        seen.compact,
        lambda: batch.insert(seen, "key", ""),
        batch.commit,
        lambda: snapshot.get(seen, "key"),
        lambda: tx.get(seen, "key"),
        tx.commit,
        lambda: next(scan),
        lambda: load.extend([("key", "")]),
        load.commit,
    ]
    for call in calls:
        with pytest.raises(skipstone.ClosedError, match="the store has been closed"):
            call()
    assert db.closed
    with skipstone.open(db.path) as again:
        assert dict(again.keyspace("seen")) == {b"key": b"value"}


def test_the_last_handle_closes_the_store(path: Path) -> None:
    seen = skipstone.open(path).keyspace("seen")
    seen["key"] = "value"
    with pytest.raises(skipstone.LockedError):
        skipstone.open(path)
    del seen
    assert skipstone.open(path).keyspace("seen")["key"] == b"value"


def test_buffered_writes_survive_a_killed_process(path: Path) -> None:
    program = f"""if True:
        import os, skipstone
        seen = skipstone.open({str(path)!r}, durability="buffered").keyspace("seen")
        for number in range(5000):
            seen[str(number)] = "value"
        os._exit(0)"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert len(skipstone.open(path).keyspace("seen")) == 5000


def test_a_reader_follows_a_writer(path: Path, seen: Keyspace) -> None:
    with skipstone.open(path, read_only=True, read_mode="pread") as reader:
        copy = reader.keyspace("seen")
        seen["key"] = "value"
        assert b"key" not in copy
        reader.catch_up()
        assert b"key" in copy
        with pytest.raises(skipstone.ReadOnlyError):
            copy["key"] = "other"


def test_options_are_stored(db: Db) -> None:
    options: Any = {
        "filter": "ribbon",
        "rate": 0.001,
        "prefix_filter": b"/",
        "range_filter": 10,
        "compression": "zstd",
        "key_length": 3,
        "default_ttl": 90,
        "metadata": b"mine",
    }
    db.keyspace("k", partitions=4, **options)
    assert (db.keyspace("k").config(), len(db.keyspace("k").stats().partitions)) == (options, 4)
    assert db.keyspace("k", default_ttl=None).config() == options | {"default_ttl": None}
    with pytest.raises(skipstone.InvalidInputError, match="a key has 2 bytes"):
        db.keyspace("k").multi_contains(["abc", "ab"])
    assert (db.keyspace_names(), db.drop_keyspace("k"), db.keyspace_names()) == (["k"], True, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filtre": "bloom"}, 'no option "filtre"'),
        ({"filter": "cuckoo"}, 'filter must be one of .*"cuckoo"'),
        ({"rate": 0.01}, "need filter="),
        ({"filter": "bloom", "rate": 2}, "false-positive rate"),
        ({"filter": "bloom", "rate": 0.1, "bits_per_key": 8}, "not both"),
        ({"partitions": 0}, "partition"),
        ({"partitions": "four"}, "partitions"),
        ({"prefix_filter": "ab"}, "one byte"),
    ],
)
def test_a_bad_option_is_named(db: Db, options: Any, message: str) -> None:
    with pytest.raises((TypeError, skipstone.InvalidInputError), match=message):
        db.keyspace("k", **options)
    assert db.keyspace_names() == []


def test_text_is_found_in_the_views_and_update_needs_only_keys(seen: Keyspace) -> None:
    class Letters:
        def keys(self) -> str:
            return "ab"

        def __getitem__(self, key: str) -> str:
            return key.upper()

    letters: Any = Letters()
    seen.update(letters)
    pair: Any = ("a", "A")
    assert (pair in seen.items(), pair[1] in seen.values(), len(seen)) == (True, True, 2)


def test_reports(db: Db, seen: Keyspace) -> None:
    seen.ingest({"a": "1", "z": "22"})
    seen.multi_get(["a", "z", "zz"])
    stats, explanation = seen.stats(), seen.explain("z")
    assert (stats.lookups, stats["entries"], stats.levels[0].tables) == (3, 2, 1)
    assert json.loads(json.dumps(stats)) == pickle.loads(pickle.dumps(stats)) == stats
    assert (explanation.seeks, explanation.outcome) == (1, {"value": 2})
    assert "a value of 2 bytes, after 1 seek" in str(explanation)
    assert (seen.explain_range("zz").seeks, seen.approximate_len()) == (0, 2)
    assert (db.metrics().hits, db.metrics().keyspaces[0].misses) == (2, 1)
    assert db.memory_stats().budget_bytes == 512 << 20


def test_keys_move_between_partitions_and_stores(db: Db, seen: Keyspace, tmp_path: Path) -> None:
    seen.ingest(map(str, range(100)), b"")
    seen.reshard(4)
    db.checkpoint(tmp_path / "copy")
    with skipstone.open(tmp_path / "copy", create=False) as other:
        assert other.keyspace("seen") == seen
        moved = seen.export_slots(0, 8191, tmp_path / "parcel")["keys"]
        other.keyspace("half").import_slots(tmp_path / "parcel")
        seen.drop_slots(tmp_path / "parcel")
        assert 0 < moved == len(other.keyspace("half")) == 100 - len(seen)
    assert len(seen.stats().partitions) == 4


def test_a_backup_is_refreshed_and_restored(db: Db, seen: Keyspace, tmp_path: Path) -> None:
    seen.ingest(map(str, range(1000)), b"")
    assert db.backup(tmp_path / "backup").tables_copied == 1
    seen["late"] = "write"
    refreshed = db.backup(tmp_path / "backup")
    assert (refreshed.tables, refreshed.tables_copied) == (2, 1)
    skipstone.restore(tmp_path / "backup", tmp_path / "restored")
    with skipstone.open(tmp_path / "restored", create=False) as restored:
        assert restored.keyspace("seen") == seen


def test_errors_follow_the_stores(db: Db, tmp_path: Path) -> None:
    with pytest.raises(skipstone.NotFoundError):
        skipstone.open(tmp_path / "none", read_only=True)
    with pytest.raises(skipstone.NotFoundError):
        db.existing_keyspace("none")
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file") as raised:
        skipstone.open(tmp_path / "file" / "store")
    assert (type(raised.value), raised.value.errno) == (skipstone.IoError, errno.ENOTDIR)
    with (
        skipstone.open(tmp_path / "other") as other,
        pytest.raises(skipstone.InvalidInputError, match="another store"),
    ):
        other.snapshot().get(db.keyspace("k"), "key")


def test_damage_names_its_file_and_can_be_repaired(path: Path) -> None:
    with skipstone.open(path) as db:
        db.keyspace("k").ingest({"key": "precious"})
    assert skipstone.verify(path).problems == []
    [table] = path.glob("*.sst")
    table.write_bytes(table.read_bytes().replace(b"precious", b"previous"))
    assert len(skipstone.verify(path).problems) == 1
    with skipstone.open(path) as db, pytest.raises(skipstone.DamagedError) as raised:
        db.keyspace("k").get("key")
    sent = pickle.loads(pickle.dumps(raised.value))
    assert (sent.path, str(sent)) == (str(table), str(raised.value))
    [lost] = skipstone.repair(path, dry_run=True).lost_ranges
    assert (lost.keyspace, lost.low <= b"key") == ("k", True)
    assert len(skipstone.verify(path).problems) == 1
    assert "lost: " in str(skipstone.repair(path))
    assert skipstone.verify(path).problems == []


def test_all_that_is_public_has_a_docstring() -> None:
    public = [getattr(skipstone, name) for name in skipstone.__all__ if name[0] != "_"]
    for owner in filter(inspect.isclass, list(public)):
        public += [getattr(owner, name) for name in vars(owner) if name[0] != "_"]
    assert len(public) > 100
    assert [thing for thing in public if not thing.__doc__] == []
