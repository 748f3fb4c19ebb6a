"""Servers of the tests' own, on 127.0.0.1, and the `skipstone` program. `setup.sh` finds both."""

import json
import os
import random
import socket
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

HOST = "127.0.0.1"
SERVER = Path(os.environ["SKIPSTONE_SERVER"])
BUILT = Path(os.environ["SKIPSTONE_BUILT"])
MODULE = BUILT / "libskipstone_valkey.so"

# These lie below the ports of outgoing connections, so none is taken while its server restarts.
_unused_ports = random.sample(range(20_000, 30_000), 2000)


def free_port() -> int:
    while True:
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port := _unused_ports.pop()))
            except OSError:
                continue
            return port


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)


class Server:
    """One server, with the module unless `module` is false. Leaving its `with` block kills it."""

    def __init__(self, folder: Path, *settings: object, module: bool = True) -> None:
        self.port = free_port()
        self.folder = folder / str(self.port)
        self.folder.mkdir()
        self.settings: list[str | Path] = ["--loadmodule", MODULE] if module else []
        self.settings += map(str, settings)
        self.client = self.connect()

    def start(self) -> None:
        log = self.folder / "log"
        command: list[str | Path] = [SERVER, "--bind", HOST, "--port", str(self.port), "--save", ""]
        command += ["--enable-debug-command", "local", "--repl-diskless-sync-delay", "0"]
        with log.open("w") as out:
            self.process = subprocess.Popen(
                command + self.settings, cwd=self.folder, stdout=out, stderr=out
            )

        def is_ready() -> bool:
            assert self.process.poll() is None, log.read_text()
            return "Ready to accept connections" in log.read_text()

        try:
            wait_until(is_ready, "the server starts")
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(120) == 0
        self.client.connection_pool.disconnect()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.client.connection_pool.disconnect()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def connect(self, protocol: int = 2) -> Redis:
        retry = Retry(NoBackoff(), 0)
        return Redis(HOST, self.port, protocol=protocol, socket_timeout=120, retry=retry)

    def __call__(self, *command: object) -> Any:
        return self.client.execute_command(*command)

    def info(self, field: str) -> Any:
        return self("INFO").get(field)

    def version(self) -> tuple[int, ...]:
        version = self.info("valkey_version") or self.info("redis_version")
        return tuple(map(int, version.split(".")))

    def identity(self) -> str:
        return str(self("CLUSTER", "MYID").decode())

    def url(self, name: str) -> str:
        return f"redis://{HOST}:{self.port}/{name}"

    def url_as(self, name: str, *rules: str) -> str:
        """The address for a user named `limited`, who has these ACL rules and any password."""
        self("ACL", "SETUSER", "limited", "on", "nopass", *rules)
        return f"redis://limited@{HOST}:{self.port}/{name}"

    def wait_for(self, replica: "Server") -> None:
        """Waits until the replica has all that was written so far."""
        wait_until(lambda: replica.info("master_link_status") == "up", "the replica is linked")
        offset = self.info("master_repl_offset")
        wait_until(lambda: replica.info("master_repl_offset") >= offset, "the replica catches up")


class Cluster(ExitStack):
    """Three primaries, each with `replicas`. Leaving its `with` block kills every node."""

    def __init__(self, folder: Path, replicas: int) -> None:
        super().__init__()
        self.folder, self.replicas = folder, replicas
        self.nodes: list[Server] = []

    def form(self) -> None:
        addresses = [f"{HOST}:{self.start_node().port}" for _ in range(3 * (1 + self.replicas))]
        self.manage("create", *addresses, "--cluster-replicas", str(self.replicas))
        self.settle()

    def start_node(self) -> Server:
        settings = {
            "cluster-enabled": "yes",
            "cluster-port": free_port(),
            "cluster-announce-ip": HOST,
            "cluster-allow-replica-migration": "no",
            "cluster-replica-validity-factor": 0,
            "repl-ping-replica-period": 1,
            "appendonly": "yes",
        }
        words = [word for name, value in settings.items() for word in (f"--{name}", value)]
        self.nodes.append(self.enter_context(Server(self.folder, *words)))
        return self.nodes[-1]

    def add_node(self, primary: Server | None = None) -> Server:
        """Adds a primary with no slots, or a replica of `primary`."""
        first, node = self.nodes[0], self.start_node()
        node(
            "CLUSTER", "MEET", HOST, first.port, first("CONFIG GET", "cluster-port")["cluster-port"]
        )
        self.settle()
        if primary:
            node("CLUSTER", "REPLICATE", primary.identity())
            self.settle()
        return node

    def configure(self, setting: str, value: object) -> None:
        for node in self.nodes:
            node("CONFIG SET", setting, value)

    def manage(self, *words: str) -> None:
        """Runs the server's own cluster tool."""
        tool = SERVER.with_name(SERVER.name.replace("server", "cli"))
        ran = subprocess.run(
            [tool, "--cluster", *words, "--cluster-yes"], capture_output=True, timeout=600
        )
        assert ran.returncode == 0, ran.stdout[-2000:] + ran.stderr

    def settle(self) -> None:
        """Waits until every node knows all the others, and agrees with them."""

        def view(node: Server) -> list[tuple[bytes, ...]] | None:
            rows = [line.split() for line in node("CLUSTER", "NODES").splitlines()]
            is_well = not any(b"fail" in row[2] or b"handshake" in row[2] for row in rows)
            is_well &= b"cluster_state:ok" in node("CLUSTER", "INFO")
            is_well &= len(rows) == len(self.nodes) and node.info("master_link_status") != "down"
            return sorted((row[0], row[3], *row[8:]) for row in rows) if is_well else None

        def all_agree() -> bool:
            first, *others = map(view, self.nodes)
            return first is not None and all(other == first for other in others)

        wait_until(all_agree, "the nodes agree")

    def primaries(self) -> list[Server]:
        return [node for node in self.nodes if node.info("role") == "master"]

    def replica_of(self, primary: Server) -> Server:
        return next(node for node in self.nodes if node.info("master_port") == primary.port)

    def owner(self, key: str) -> Server:
        slot, ranges = self.nodes[0]("CLUSTER", "KEYSLOT", key), self.nodes[0]("CLUSTER", "SLOTS")
        port = next(row[2][1] for row in ranges if row[0] <= slot <= row[1])
        return next(node for node in self.nodes if node.port == port)

    def all_keys(self) -> set[str]:
        return {key.decode() for node in self.primaries() for key in node("KEYS", "*")}


def command(*words: object) -> list[str]:
    return [str(BUILT / "skipstone"), "filter", *map(str, words)]


def skipstone(*words: object, keys: Iterable[str] = (), status: int = 0, **env: str) -> str:
    """Runs `skipstone filter`, and returns its output, with its messages if it is meant to fail."""
    lines = "".join(f"{key}\n" for key in keys)
    ran = subprocess.run(
        command(*words),
        input=lines,
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert ran.returncode == status, ran.stderr
    return ran.stdout + ran.stderr if status == 2 else ran.stdout


def info(url: str, status: int = 0) -> Any:
    return json.loads(skipstone("info", url, "--json", status=status))


def items(start: int, end: int) -> list[str]:
    return [f"user:{number}" for number in range(start, end)]
