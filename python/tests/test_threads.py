"""The GIL, threads and Ctrl-C."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import skipstone
from skipstone import Db, Keyspace, Transaction

ROWS = np.random.default_rng(1).integers(0, 256, (1_000_000, 16), dtype=np.uint8)


@pytest.fixture
def no_switching() -> Iterator[None]:
    """Another thread then runs only when this one releases the GIL of its own accord."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    yield
    sys.setswitchinterval(interval)


def when_the_gil_is_free(act: Callable[[], object]) -> threading.Thread:
    """Starts a thread that acts as soon as it can get the GIL."""
    go = threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and act())
    thread.start()
    go.set()
    return thread


def lets_others_run(call: Callable[[], object], times: int) -> bool:
    has_run = threading.Event()
    other = when_the_gil_is_free(has_run.set)
    for _ in range(times):
        if not has_run.is_set():
            call()
    result = has_run.is_set()
    other.join()
    return result


@pytest.mark.usefixtures("no_switching")
def test_batches_and_waits_release_the_gil_and_quick_calls_do_not(
    seen: Keyspace, tmp_path: Path
) -> None:
    bloom, rows = skipstone.Bloom(1000), ROWS[:50_000]
    with skipstone.open(tmp_path / "synced") as db:
        synced = db.keyspace("k")
        slow: list[Callable[[], object]] = [
            lambda: seen.multi_get(rows),
            lambda: seen.multi_contains(rows),
            lambda: seen.ingest(rows, b""),
            lambda: synced.insert("key", ""),
            lambda: bloom.update(rows),
            lambda: bloom.contains_many(rows),
        ]
        assert [lets_others_run(call, 10_000) for call in slow] == [True] * len(slow)
    seen.compact()
    seen["key"] = ""
    quick: list[Callable[[], object]] = [
        lambda: seen["key"],
        lambda: "key" in bloom,
        lambda: seen.insert("key", ""),
    ]
    assert [lets_others_run(call, 20_000) for call in quick] == [False] * len(quick)


def test_threads_lose_no_update(db: Db, seen: Keyspace) -> None:
    def add_one(old: bytes | None) -> str:
        time.sleep(0)
        return str(int(old or 0) + 1)

    def add_in(tx: Transaction) -> None:
        tx.insert(seen, "count", add_one(tx.get(seen, "count")))

    def work(number: int) -> bool:
        seen.update("count", add_one)
        db.transact(add_in)
        seen[f"plain {number}"] = ""
        return seen.insert_if_absent("winner", str(number))

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(work, range(300))) == 1
    assert (seen["count"], len(seen)) == (b"600", 302)


def test_a_buffered_write_waits_for_an_update_without_the_gil(seen: Keyspace) -> None:
    writer = threading.Thread(target=seen.insert, args=("key", "second"))

    def change(_: bytes | None) -> str:
        writer.start()
        writer.join(0.1)
        assert writer.is_alive()
        return "first"

    seen.update("key", change)
    writer.join()
    assert seen["key"] == b"second"


def test_closing_ends_other_threads_calls(db: Db, seen: Keyspace) -> None:
    def repeat(call: Callable[[], object]) -> None:
        while True:
            call()

    calls: list[Callable[[], object]] = [
        lambda: seen.multi_get(ROWS[:1000]),
        lambda: seen.insert("key", ""),
        lambda: seen.ingest(ROWS[:1000], b""),
        lambda: list(seen),
        seen.compact,
    ]
    with ThreadPoolExecutor(len(calls)) as pool:
        running = [pool.submit(repeat, call) for call in calls]
        time.sleep(0.2)
        db.close()
        assert [type(each.exception()) for each in running] == [skipstone.ClosedError] * len(calls)
    assert skipstone.verify(db.path).problems == []


@pytest.mark.usefixtures("no_switching")
@pytest.mark.parametrize("stage", ["arrays", "list", "committing"])
def test_ctrl_c_stops_a_load_and_leaves_nothing(path: Path, stage: str) -> None:
    with skipstone.open(path, memory_budget=8 << 20) as db:
        seen = db.keyspace("seen")
        seen["old"] = ""
        load = seen.ingestion(replace=True)
        keys = [b"b", b"a"] * 1_000_000 if stage == "list" else np.tile(ROWS, (4, 1))
        for _ in range(2 if stage == "committing" else 0):
            load.extend(ROWS, b"", ttl=60)
        presser = when_the_gil_is_free(lambda: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            load.commit() if stage == "committing" else seen.ingest(keys, b"")
        presser.join()
        assert (list(seen), list(path.glob("*.sst"))) == ([b"old"], [])
        seen.ingest(["new"], b"")
    assert skipstone.verify(path).problems == []


def test_a_snapshot_closes_during_another_call(db: Db, seen: Keyspace) -> None:
    seen["key"] = "value"
    snapshot = db.snapshot()

    def keys() -> Iterator[str]:
        snapshot.close()
        yield "key"

    assert snapshot.multi_get(seen, keys()) == [b"value"]
    with pytest.raises(skipstone.ClosedError):
        snapshot.get(seen, "key")
