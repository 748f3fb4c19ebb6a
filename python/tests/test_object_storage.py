"""Backups in a real S3 server, read through a proxy whose threads need the GIL to answer."""

import multiprocessing
import os
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import s3

import skipstone
from skipstone import Db, Keyspace

KEYS = np.random.default_rng(1).integers(0, 256, (20_000, 16), dtype=np.uint8)


@pytest.fixture(scope="module")
def proxy() -> Iterator[s3.Proxy]:
    with (
        s3.server() as port,
        s3.Proxy(port) as proxy,
        mock.patch.dict(os.environ, s3.variables(proxy.server_port), clear=True),
    ):
        yield proxy


@pytest.fixture
def url(proxy: s3.Proxy, db: Db, seen: Keyspace, tmp_path: Path) -> str:
    proxy.fault = lambda _: None
    url = f"s3://{s3.BUCKET}/{tmp_path.name}"
    seen.ingest(KEYS[::2], bytes(100))
    db.backup(url)
    return url


def test_a_backup_reads_as_its_store_does(url: str, db: Db, seen: Keyspace, tmp_path: Path) -> None:
    with skipstone.open(url, read_only=True) as reader:
        remote = reader.keyspace("seen")
        assert reader.path == url
        assert remote[KEYS[0]] == bytes(100)
        assert KEYS[2] in remote
        assert remote.ttl(KEYS[4]) is None
        assert remote.multi_contains(KEYS[:100]).tolist() == [True, False] * 50
        assert list(remote.items()) == list(seen.items())

        seen["new"] = "value"
        assert db.backup(url, keep_replaced=0).tables_copied == 1
        assert "new" not in remote
        reader.catch_up()
        assert remote["new"] == b"value"
        with pytest.raises(skipstone.ReadOnlyError):
            remote["other"] = ""

    assert skipstone.verify(url).problems == []
    skipstone.restore(url, tmp_path / "restored")
    with skipstone.open(tmp_path / "restored") as restored:
        assert restored.keyspace("seen") == seen
    with pytest.raises(skipstone.IoError, match="read-only"):
        skipstone.open(url)


def test_a_failing_server_raises_until_it_is_back(url: str, proxy: s3.Proxy) -> None:
    remote = skipstone.open(url, read_only=True).keyspace("seen")
    proxy.fault = lambda _: "short"
    with pytest.raises(skipstone.IoError, match="expected [0-9]+ bytes"):
        remote.get(KEYS[0])
    proxy.fault = lambda _: None
    assert remote.get(KEYS[0]) == bytes(100)


def count_present(remote: Keyspace, count: "multiprocessing.SimpleQueue[int]") -> None:
    count.put(int(remote.multi_contains(KEYS[:200]).sum()))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_make_their_own_connections(url: str, method: str) -> None:
    remote = skipstone.open(url, read_only=True).keyspace("seen")
    context = multiprocessing.get_context(method)
    count = context.SimpleQueue()
    worker = context.Process(target=count_present, args=(remote, count))  # type: ignore[attr-defined]
    worker.start()
    worker.join()
    assert (worker.exitcode, count.get()) == (0, 100)
    assert remote[KEYS[1000]] == bytes(100)
