"""One filter through a cluster's life, with no false negative or stray key, and at its rate."""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from servers import HOST, Cluster, Server, command, info, items, skipstone, wait_until

ITEMS = int(os.environ.get("SKIPSTONE_ITEMS", "100000"))
ABSENT = max(100_000, ITEMS // 10)
RATE = 0.01
MOST_ROUNDS_OF_LOAD = 20_000


@contextmanager
def repeatedly(action: Callable[[], object], pause: float) -> Iterator[None]:
    """Does `action` before, all through and after the `with` block."""
    done = threading.Event()

    def repeat() -> None:
        for _ in range(MOST_ROUNDS_OF_LOAD):
            if done.wait(pause):
                return
            action()

    action()
    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        repeating.result()
    action()


class Scenario:
    def __init__(self, cluster: Cluster, folder: Path) -> None:
        self.cluster, self.url = cluster, cluster.nodes[0].url("seen")
        self.present, self.absent = folder / "present", folder / "absent"
        for path, numbers in ((self.present, range(ITEMS)), (self.absent, range(-ABSENT, 0))):
            with path.open("w") as file:
                file.writelines(f"user:{number}\n" for number in numbers)
        self.added: list[str] = []
        self.start = time.monotonic()

    def info(self) -> Any:
        return info(self.url)

    def shard_keys(self) -> set[str]:
        return {shard["key"] for shard in self.info()["shards"]}

    def verify(self, step: str) -> None:
        missed = skipstone("check", self.url, self.present, "--absent", "--count", status=1)
        missed += skipstone("check", self.url, "--absent", keys=self.added, status=1)
        assert missed == "0\n"
        rate = int(skipstone("check", self.url, self.absent, "--count")) / ABSENT
        estimate = self.info()["estimated_rate"]
        assert rate < 1.15 * RATE and abs(rate - estimate) < 0.15 * RATE
        assert self.cluster.all_keys() == self.shard_keys() | {"seen:layout"}
        elapsed = time.monotonic() - self.start
        print(f"{elapsed:4.0f} s  {step}: rate {rate:.2%}, estimated {estimate:.2%}")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """One long-lived client checks known items, and must never fail or call one absent."""
        sample = "\n".join(items(0, min(ITEMS, 10_000))).encode() + b"\n"
        check, pipe = command("check", self.url, "--absent", "--count"), subprocess.PIPE
        with subprocess.Popen(check, stdin=pipe, stdout=pipe) as reader:
            assert reader.stdin
            write = reader.stdin.write
            with repeatedly(lambda: write(sample), pause=0.05):
                yield
            assert (reader.communicate(timeout=120)[0], reader.returncode) == (b"0\n", 1)

    def add_some(self) -> None:
        new = items(ITEMS + len(self.added), ITEMS + len(self.added) + 100)
        skipstone("add", self.url, keys=new)
        self.added += new

    def build(self, *flags: str) -> None:
        skipstone("build", self.url, self.present, "--rate", RATE, *flags)
        self.added.clear()

    def grow(self) -> None:
        """Adds a primary, and gives it a quarter of the shards."""
        keys, new = [shard["key"] for shard in self.info()["shards"]], self.cluster.add_node()
        self.cluster.add_node(primary=new)
        # The servers' own tool takes its time over empty slots, so it moves only the first shard.
        self.cluster.manage(
            *("reshard", f"{HOST}:{new.port}", "--cluster-slots", "350"),
            *("--cluster-from", self.cluster.owner(keys[0]).identity()),
            *("--cluster-to", new.identity()),
        )
        for key in keys[4::4]:
            self.migrate(key, new)
        self.cluster.settle()
        assert self.shard_keys() == set(keys)
        assert {key.decode() for key in new("KEYS", "*{*")} == set(keys[::4])

    def migrate(self, key: str, target: Server) -> None:
        """Takes that tool's steps, and uses the filter while a key has moved but not its slot."""
        source, slot = self.cluster.owner(key), target("CLUSTER", "KEYSLOT", key)
        target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.identity())
        source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.identity())
        source("MIGRATE", HOST, target.port, key, 0, 60_000)
        skipstone("check", self.url, "--absent", keys=items(0, 1000), status=1)
        skipstone("add", self.url, keys=items(0, 1000))
        for node in (target, source):
            node("CLUSTER", "SETSLOT", slot, "NODE", target.identity())

    def migrate_atomically(self) -> None:
        """Moves one shard's slot in the way that Valkey 9 added."""
        key = self.info()["shards"][-1]["key"]
        source = self.cluster.owner(key)
        if int((source.info("valkey_version") or "0").split(".")[0]) < 9:
            return print("this server has no atomic slot migration")
        target = next(node for node in self.cluster.primaries() if node is not source)
        slot, target_id = source("CLUSTER", "KEYSLOT", key), target.identity()
        source("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", target_id)
        wait_until(lambda: self.cluster.owner(key) is target, "the slot moves")
        self.cluster.settle()

    def kill_a_build(self) -> None:
        """A primary that takes no writes holds the build up, after it has made its first shard."""
        before = self.cluster.all_keys()
        spared = [
            self.cluster.owner(key) for key in ("seen:layout", self.info()["shards"][0]["key"])
        ]
        stalled = next(node for node in self.cluster.primaries() if node not in spared)
        stalled("CLIENT", "PAUSE", 100_000, "WRITE")
        with subprocess.Popen(command("build", self.url, self.present, "--shards=32")) as build:
            try:
                # One new key is its lease.
                wait_until(lambda: len(self.cluster.all_keys() - before) > 1, "it has made a shard")
            finally:
                build.kill()
        stalled("CLIENT", "UNPAUSE")
        assert self.shard_keys() < before

    def lose_a_shard(self) -> None:
        key = self.info()["shards"][1]["key"]
        owner = self.cluster.owner(key)
        saved = owner("DUMP", key)
        self.add_some()
        owner("DEL", key)
        message = skipstone("check", self.url, self.present, "--absent", status=2)
        assert message == f"error: shard {key} is missing; build the filter again\n"
        owner("RESTORE", key, 0, saved)
        skipstone("add", self.url, keys=self.added)

    def fail_over(self) -> None:
        """Kills the primary that holds the layout, once its replica has caught up."""
        primary = self.cluster.owner("seen:layout")
        replica = self.cluster.replica_of(primary)
        primary.wait_for(replica)
        self.cluster.configure("cluster-node-timeout", 3000)
        primary.kill()
        wait_until(lambda: replica.info("role") == "master", "the replica takes over")
        primary.start()
        self.cluster.configure("cluster-node-timeout", 15_000)
        self.cluster.settle()

    def restart(self) -> None:
        # Replicas stop first and start last, so that none takes over meanwhile.
        nodes = sorted(self.cluster.nodes, key=lambda node: node.info("role") == "master")
        for node in nodes:
            node.stop()
        for node in reversed(nodes):
            node.start()
        self.cluster.settle()


def test_a_filter_outlives_the_clusters_changes(tmp_path: Path) -> None:
    with Cluster(tmp_path, replicas=1) as cluster:
        cluster.form()
        it = Scenario(cluster, tmp_path)
        it.build(f"--capacity={ITEMS * 11 // 10}")
        assert it.info()["warnings"] == []
        it.verify(f"loaded {ITEMS:,} items")

        with it.reading(), repeatedly(it.add_some, pause=0.3):
            it.grow()
            it.migrate_atomically()
        it.verify("added a node and resharded under load")

        with it.reading():
            it.build("--kind=ribbon")
            it.verify("rebuilt as a Ribbon under load")
            it.kill_a_build()
            it.build("--shards=48")
        it.verify("killed a rebuild, and rebuilt with more shards under load")

        it.add_some()
        it.lose_a_shard()
        with it.reading():
            it.fail_over()
        it.verify("lost and restored a shard, and killed a primary under load")

        it.restart()
        it.verify("restarted from disk")

        skipstone("drop", it.url)
        assert cluster.all_keys() == set()
