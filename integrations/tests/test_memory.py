"""Servers that are out of memory: by the system's limit, or by their own `maxmemory`."""

import resource
from pathlib import Path

import pytest
from redis import ResponseError

from servers import HOST, Server, info, items, skipstone, wait_until

# A filter for this many items takes about 200 MB.
MANY = 150_000_000


def starve(server: Server) -> None:
    """Lets the server map 32 MiB more than it has."""
    pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[0])
    limit = pages * resource.getpagesize() + (32 << 20)
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, limit))
    resource.prlimit(server.process.pid, resource.RLIMIT_CORE, (0, 0))


def test_what_cannot_be_allocated_is_an_error(server: Server) -> None:
    server("BF.INSERT", "large", "CAPACITY", MANY, "ITEMS", "x")
    server("BF.RESERVE", "steep", 0.01, 4000, "EXPANSION", 32768)
    starve(server)
    for command in (
        ("BF.RESERVE", "new", 0.01, MANY),
        ("BF.INSERT", "new", "CAPACITY", MANY, "ITEMS", "x"),
        ("BF.SCANDUMP", "large", 0),
    ):
        with pytest.raises(ResponseError, match="out of memory"):
            server(*command)
    with pytest.raises(ResponseError, match="failed to copy"):
        server("COPY", "large", "new")
    *taken, refusal = server("BF.MADD", "steep", *items(0, 5000))
    assert "out of memory" in str(refusal) and sum(taken) == 4000
    assert server("DBSIZE") == 2 and server("BF.MADD", "large", "x", "y") == [0, 1]


def test_a_replica_stops_rather_than_miss_a_write(server: Server, tmp_path: Path) -> None:
    settings = ("--replicaof", HOST, server.port, "--crash-log-enabled", "no")
    with Server(tmp_path, *settings) as replica:
        server.wait_for(replica)
        starve(replica)
        server("BF.RESERVE", "large", 0.01, MANY)
        wait_until(lambda: replica.process.poll() is not None, "the replica stops")
        assert "Out Of Memory" in (replica.folder / "log").read_text()


def test_a_full_server_answers_and_can_be_cleaned_up(server: Server) -> None:
    url, keys = server.url("seen"), items(0, 1000)
    skipstone("build", url, keys=keys)
    before = set(server("KEYS", "*"))
    server("CONFIG SET", "maxmemory", 1)
    assert "maxmemory" in skipstone("add", url, keys=["x"], status=2)
    assert "maxmemory" in skipstone("build", url, keys=["x"], status=2)
    assert set(server("KEYS", "*")) == before
    assert skipstone("check", url, keys=keys).split() == keys and info(url)["items"] > 900
    skipstone("drop", url)
    assert server("DBSIZE") == 0


def test_a_build_frees_what_a_killed_one_filled_the_server_with(server: Server) -> None:
    url, room = server.url("seen"), server.info("used_memory") + 10_000_000
    skipstone("build", url, "--capacity=20M")
    server("HSET", "seen:layout", "building", server("HGET", "seen:layout", "current"))
    server("HDEL", "seen:layout", "current")
    server("CONFIG SET", "maxmemory", room)
    skipstone("build", url, keys=["x"])
    assert server.info("used_memory") < room and skipstone("check", url, keys=["x"]) == "x\n"
