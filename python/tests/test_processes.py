"""`fork`, `multiprocessing` and the two programs."""

import gc
import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import skipstone
from skipstone import Bloom, Db, Keyspace


def in_a_fork(work: Callable[[], object]) -> None:
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(20)
    status = child.exitcode
    child.kill()
    assert status == 0


def files(path: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in path.iterdir() if "METRICS" not in file.name}


def test_a_writer_raises_after_fork_and_is_unharmed(path: Path) -> None:
    db = skipstone.open(path, durability="buffered", memory_budget=1 << 20)
    seen = db.keyspace("seen")
    seen["before"] = ""
    load = seen.ingestion()
    load.extend(map(str, range(50_000)), b"")
    calls: list[Callable[[], object]] = [
        db.sync,
        db.batch().commit,
        db.transaction().commit,
        db.snapshot().__enter__,
        seen.clear,
        seen.popitem,
        seen.compact,
        iter(seen).__next__,
        load.commit,
        partial(seen.get, "before"),
        partial(seen.insert, "child", ""),
    ]
    before = files(path)

    def misuse() -> None:
        nonlocal db, seen, load
        for call in calls:
            with pytest.raises(skipstone.ForkedError, match="read_only=True"):
                call()
        assert b"before" in skipstone.open(path, read_only=True).keyspace("seen")
        if must_close:
            db.close()
        calls.clear()
        del db, seen, load, call
        gc.collect()

    for must_close in False, True:  # noqa: B007
        in_a_fork(misuse)
        assert files(path) == before
    with pytest.raises(skipstone.LockedError):
        skipstone.open(path)
    load.commit()
    db.close()
    assert (skipstone.verify(path).problems, len(skipstone.open(path).keyspace("seen"))) == (
        [],
        50_001,
    )


def test_a_child_can_write_stores_of_its_own(tmp_path: Path) -> None:
    """The parent's background threads are asleep when it forks, and are not there in the child."""

    def use_stores(name: str) -> list[Db]:
        stores = [skipstone.open(tmp_path / f"{name}{number}") for number in range(8)]
        for db in stores:
            db.keyspace("k")["key"] = name
            db.flush()
        return stores

    parents = use_stores("parent")
    for child in "abc":
        in_a_fork(lambda: [db.close() for db in use_stores(child)])  # type: ignore[func-returns-value]  # noqa: B023
    assert parents[0].keyspace("k")["key"] == b"parent"


def test_readers_and_filters_work_after_a_fork_beside_a_busy_thread(
    path: Path, seen: Keyspace
) -> None:
    rows = np.random.default_rng(1).integers(0, 256, (60_000, 16), dtype=np.uint8)
    seen.ingest(rows, b"")
    reader, bloom, done = skipstone.open(path, read_only=True), Bloom(len(rows)), threading.Event()
    bloom.update(rows)

    def use_both() -> None:
        reader.catch_up()
        bloom.update(rows)
        assert reader.keyspace("seen").multi_contains(rows[:100]).all()
        assert bloom.contains_many(rows[:100]).all()

    def keep_busy() -> None:
        while not done.is_set():
            use_both()

    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        for _ in range(10):
            in_a_fork(use_both)
    finally:
        done.set()
        busy.join()


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_readers_and_filters_can_be_sent_to_workers(
    path: Path, seen: Keyspace, method: str
) -> None:
    seen["a"] = "1"
    reader = skipstone.open(path, read_only=True)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply(Db.keyspace_names, [reader]) == ["seen"]
        assert pool.map(reader.keyspace("seen").get, "ab") == [b"1", None]
        assert pool.map(skipstone.Ribbon(["a"], 1e-6).contains, "ab") == [True, False]
        with pytest.raises(skipstone.ReadOnlyError):
            pool.apply(reader.flush)


def test_a_pickled_reader_finds_its_store_from_anywhere(
    path: Path, seen: Keyspace, monkeypatch: pytest.MonkeyPatch
) -> None:
    seen["a"] = "1"
    monkeypatch.chdir(path.parent)
    reader = skipstone.open(path.name, read_only=True).keyspace("seen")
    monkeypatch.chdir(path)
    assert pickle.loads(pickle.dumps(reader)) == seen
    with pytest.raises(TypeError, match="read_only=True"):
        pickle.dumps(seen)


def test_the_programs_read_what_python_wrote(path: Path, seen: Keyspace) -> None:
    def run(program: str, *arguments: str | Path) -> tuple[int, str]:
        entry = f"import skipstone._programs as p; raise SystemExit(p.{program}())"
        done = subprocess.run(
            [sys.executable, "-c", entry, *arguments], capture_output=True, text=True
        )
        return done.returncode, done.stdout.strip()

    seen.ingest({"apple": "red"})
    assert run("skipstone", "get", path, "apple", "--keyspace", "seen") == (0, "red")
    assert run("skipstone", "get", path, "pear", "--keyspace", "seen") == (1, "")
    assert run("skipstone", "no-such-command") == (2, "")
    assert run("sstdump", "--version") == (0, f"sstdump {skipstone.__version__}")
    assert "apple" in run("sstdump", "scan", path)[1]


def test_ctrl_c_makes_the_program_clean_up(path: Path) -> None:
    command = [sys.executable, "-m", "skipstone", "load", str(path), "-", "--keys", "text"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as program:
        assert program.stdin
        program.stdin.write(b"key\n" * 1_000_000)
        program.stdin.flush()
        while not any(path.glob("*")):
            assert program.poll() is None
            time.sleep(0.01)
        program.send_signal(signal.SIGINT)
        assert (program.wait(), path.exists()) == (130, False)
