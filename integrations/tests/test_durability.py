"""Keys whose `add` succeeded outlast a failover, and a build that was under way."""

import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from proxy import Command, proxy
from servers import HOST, Cluster, Server, command, info, items, skipstone, wait_until

LEASES = "seen:leases:{seen:layout}"
BEHIND = "only 0 of the 1 replicas"


@contextmanager
def frozen(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@pytest.fixture
def replica(server: Server, tmp_path: Path) -> Iterator[Server]:
    with Server(tmp_path, "--replicaof", HOST, server.port) as running:
        server.wait_for(running)
        yield running


def assert_has(url: str, keys: list[str]) -> None:
    assert skipstone("check", url, "--absent", keys=keys, status=1) == ""


def test_an_add_waits_for_a_single_servers_replica(server: Server, replica: Server) -> None:
    url, keys = server.url("seen"), items(0, 100)
    skipstone("build", url, "--capacity=1000")
    with frozen(replica.process):
        assert BEHIND in skipstone("add", url, "--patience=1", keys=keys, status=2)
    skipstone("add", url, keys=keys)
    server.kill()
    replica("REPLICAOF", "NO", "ONE")
    assert_has(replica.url("seen"), keys)
    assert {replica("TTL", key) for key in replica("KEYS", "*")} == {-1}


def test_a_user_who_may_not_ask_for_the_replicas_waits_too(server: Server, replica: Server) -> None:
    url = server.url_as("seen", "~*", "+@all", "-@dangerous")
    skipstone("build", url, "--capacity=1000", SKIPSTONE_PASSWORD="any")
    if server.version() < (7, 2):
        pytest.skip("this server hides a replica that is behind from such a user")
    with frozen(replica.process):
        add = ("add", url, "--patience=1")
        assert BEHIND in skipstone(*add, keys=["x"], status=2, SKIPSTONE_PASSWORD="any")


def test_a_build_needs_the_replicas_and_a_drop_does_not(server: Server, replica: Server) -> None:
    url = server.url("seen")
    skipstone("build", url, "--rate=1e-6", keys=["old"])
    with frozen(replica.process):
        message = skipstone("build", url, "--patience=1", keys=["new"], status=2)
        assert "not put to use" in message and BEHIND in message
        assert skipstone("check", url, keys=["old", "new"]) == "old\n"
        skipstone("drop", url, "--patience=1")
    assert server("DBSIZE") == 0


def test_an_add_outlasts_a_clusters_failover(tmp_path: Path) -> None:
    with Cluster(tmp_path, replicas=0) as cluster:
        cluster.form()
        # The replica is not that of the layout's node, so only the shards' own waits can see it.
        keeper, keys = cluster.owner("seen:layout"), items(0, 500)
        primary = next(node for node in cluster.nodes if node is not keeper)
        replica, url = cluster.add_node(primary), keeper.url("seen")
        skipstone("build", url, "--capacity=1000")
        with frozen(replica.process):
            # The second finds its keys on the primary already, and so changes nothing there.
            for _ in range(2):
                assert BEHIND in skipstone("add", url, "--patience=1", keys=keys, status=2)
        skipstone("add", url, keys=keys)
        primary.kill()
        replica("CLUSTER", "FAILOVER", "TAKEOVER")
        assert_has(url, keys)


@contextmanager
def slow_build(server: Server) -> Iterator["subprocess.Popen[bytes]"]:
    """A build that is reading its input until that is closed."""
    build, pipe = command("build", server.url("seen"), "--capacity=1000"), subprocess.PIPE
    with subprocess.Popen(build, stdin=pipe, stderr=pipe) as builder:
        assert builder.stdin
        # It starts once it has seen enough lines to tell their format.
        builder.stdin.write(b"built\n" * 50_000)
        builder.stdin.flush()
        wait_until(lambda: server("EXISTS", LEASES), "the build has its lease")
        yield builder


def test_an_add_during_a_build_goes_into_the_new_filter(server: Server, tmp_path: Path) -> None:
    url = server.url("seen")
    skipstone("build", url, "--capacity=1000", "--rate=1e-6")
    (tmp_path / "keys").write_text("patient\n")
    with slow_build(server) as builder:
        assert "being built again" in skipstone("add", url, "--patience=0", keys=["x"], status=2)
        with subprocess.Popen(command("add", url, tmp_path / "keys")) as adder:
            wait_until(lambda: info(url)["items"] == 2, "the old filter has the key")
            builder.communicate(timeout=120)
        assert (builder.returncode, adder.returncode) == (0, 0)
    assert_has(url, ["built", "patient"])
    assert not server("EXISTS", LEASES)


def test_a_build_renews_its_lease_and_a_killed_one_does_not(server: Server) -> None:
    skipstone("build", server.url("seen"), "--capacity=1000")
    with slow_build(server) as builder:
        server("PERSIST", LEASES)
        wait_until(lambda: server("PTTL", LEASES) > 0, "the lease is renewed")
        builder.kill()
    assert 0 < server("PTTL", LEASES) <= 10_000


def test_a_build_that_loses_its_lease_while_reading_discards_no_add(server: Server) -> None:
    url = server.url("seen")
    skipstone("build", url, "--capacity=1000")
    with slow_build(server) as builder:
        server("DEL", LEASES)
        skipstone("add", url, keys=["added"])
        server("CONFIG RESETSTAT")
        wait_until(lambda: "cmdstat_eval" in server.client.info("commandstats"), "it tries to renew")
        assert b"lost its lease" in builder.communicate(timeout=120)[1]
    assert_has(url, ["added"])


def test_an_add_cancels_a_build_whose_lease_has_run_out(server: Server) -> None:
    url = server.url("seen")
    skipstone("build", url, "--capacity=1000")
    before = set(server("KEYS", "*"))

    def add_before_the_switch(words: Command, ask: Callable[[Command], bytes]) -> bytes:
        if words[0] == b"EVAL" and b"'HSET', KEYS[1], 'current'" in words[1]:
            server("DEL", LEASES)
            skipstone("add", url, keys=["added"])
        return ask(words)

    with proxy(server, add_before_the_switch, "seen") as slow_url:
        assert "meanwhile" in skipstone("build", slow_url, keys=["built"], status=2)
    assert_has(url, ["added"])
    assert set(server("KEYS", "*")) == before


def test_a_build_between_an_adds_batches_loses_none(server: Server) -> None:
    url, keys = server.url("seen"), [key.ljust(1000, "x") for key in items(0, 600)]
    build = ("build", url, "--capacity=1000", "--shards=1")
    skipstone(*build)
    batches = []

    def build_before_the_second(words: Command, ask: Callable[[Command], bytes]) -> bytes:
        if words[0] == b"BF.INSERT":
            batches.append(words)
            if len(batches) == 2:
                skipstone(*build)
        return ask(words)

    with proxy(server, build_before_the_second, "seen") as slow_url:
        skipstone("add", slow_url, keys=keys)
    assert len(batches) > 3
    assert_has(url, keys)
