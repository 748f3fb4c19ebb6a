"""`skipstone filter` against servers, and other languages' clients against the same filters."""

import hashlib
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from redis import ResponseError
from redis.cluster import RedisCluster

from servers import HOST, Cluster, Server, command, free_port, items, skipstone, wait_until

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with Cluster(tmp_path_factory.mktemp("cluster"), replicas=0) as running:
        running.form()
        yield running


def info(url: str, status: int = 0) -> Any:
    return json.loads(skipstone("info", url, "--json", status=status))


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis_py_bloom_calls_work_unchanged(cluster: Cluster, protocol: int) -> None:
    with RedisCluster(HOST, cluster.nodes[0].port, protocol=protocol) as client:
        bloom: Any = client.bf()
        for key in (f"{letter}{protocol}" for letter in "abcd"):
            assert bloom.create(key, 0.001, 50, expansion=4)
            assert (
                bloom.madd(key, "x", "y") == bloom.insert(key, ["v", "w"], noCreate=True) == [1, 1]
            )
            assert bloom.mexists(key, "x", "z") == [1, 0] and bloom.card(key) == 4
            assert bloom.add(key, "z") and bloom.exists(key, "z") and bloom.info(key)


@pytest.mark.parametrize("route", ["hash", "prefix"])
@pytest.mark.parametrize(
    "program",
    [[sys.executable, EXAMPLES / "check.py"], ["node", EXAMPLES / "build/check.js"]],
    ids=["redis-py", "ioredis"],
)
def test_the_examples_follow_the_routing(cluster: Cluster, program: list[str], route: str) -> None:
    url, port = cluster.nodes[0].url("digests"), str(cluster.nodes[0].port)
    digests = [hashlib.sha1(item.encode()).hexdigest() for item in items(0, 400)]
    skipstone("build", url, "--keys=text", "--rate=1e-7", "--route", route, keys=digests[::2])
    ask = [*program, HOST, port, "digests", *digests]
    assert json.loads(subprocess.check_output(ask, timeout=120)) == [True, False] * 200

    key = info(url)["shards"][0]["key"]
    cluster.owner(key)("DEL", key)
    assert b"is missing" in subprocess.run(ask, capture_output=True, timeout=120).stderr


def test_answers_keep_their_order_and_keys_their_form(cluster: Cluster) -> None:
    url = cluster.nodes[1].url("hex")
    digests = [hashlib.sha1(item.encode()).hexdigest() for item in items(0, 6000)]
    skipstone("build", url, "--keys=hex", "--capacity=1000", "--rate=1e-7", "--route=prefix")
    skipstone("add", url, keys=digests[::2])
    assert "line 2" in skipstone("add", url, keys=[digests[1], "bad"], status=2)
    assert skipstone("check", url, "--absent", keys=digests).split() == digests[1::2]
    assert "MD5" in skipstone("check", url, keys=["0" * 32], status=2)
    report = info(url)
    assert report["warnings"][0].startswith("overfill") and report["key_length"] == 20
    assert {shard["node"] for shard in report["shards"]} == set(report["nodes"])


@pytest.mark.parametrize(
    ("mishap", "fault"),
    [(None, "is missing"), ("SET", "has been overwritten"), ("BF.ADD", "has lost items")],
)
def test_a_lost_shard_is_never_absent(server: Server, mishap: str | None, fault: str) -> None:
    url = server.url("seen")
    skipstone("build", url, keys=items(0, 1000))
    key = info(url)["shards"][3]["key"]
    server("DEL", key)
    if mishap:
        server(mishap, key, "x")
    assert fault in info(url, status=2)["warnings"][0]
    assert fault in skipstone("check", url, "--absent", keys=items(0, 1000), status=2)
    assert fault in skipstone("add", url, keys=items(0, 100), status=2)
    assert server("EXISTS", key) == bool(mishap)


def test_a_server_out_of_reach_is_never_absent(server: Server) -> None:
    skipstone("build", server.url("seen"), keys=items(0, 20_000))
    check = command("check", server.url("seen"), "--absent", "--patience=1")
    pipe = subprocess.PIPE
    with subprocess.Popen(check, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as reader:
        assert reader.stdin
        # This is more than a pipe holds, so by its end the reader has opened the filter.
        lines = "\n".join(items(0, 20_000)) + "\n"
        reader.stdin.write(lines)
        server.kill()
        absent, message = reader.communicate(lines, timeout=120)
    assert (reader.returncode, absent) == (2, "") and "cannot reach seen:" in message


def test_the_later_of_two_builds_wins(cluster: Cluster, tmp_path: Path) -> None:
    url, keeper = cluster.nodes[0].url("rivals"), cluster.owner("rivals:layout")
    stalled = next(node for node in cluster.nodes if node is not keeper)
    builds, generations = [], [None]
    stalled("CLIENT", "PAUSE", 100_000, "WRITE")
    try:
        for name in ("early", "late"):
            (tmp_path / name).write_text(name)
            build = command("build", url, tmp_path / name, "--rate=1e-6")
            builds.append(subprocess.Popen(build, stderr=subprocess.PIPE))
            wait_until(lambda: keeper("HGET", "rivals:layout", "building") not in generations, name)
            generations.append(keeper("HGET", "rivals:layout", "building"))
    finally:
        stalled("CLIENT", "UNPAUSE")
        messages = [build.communicate(timeout=120)[1] for build in builds]
    assert [build.returncode for build in builds] == [2, 0] and b"built again" in messages[0]
    assert skipstone("check", url, keys=["early", "late"]) == "late\n"
    expected = {shard["key"] for shard in info(url)["shards"]} | {"rivals:layout"}
    assert {key for key in cluster.all_keys() if key.startswith("rivals:")} == expected


def test_an_add_first_ends_a_generation_that_readers_may_still_use(server: Server) -> None:
    url = server.url("seen")
    skipstone("build", url, keys=["old"])
    generation = server("HGET", "seen:layout", "current")
    layout = server("HGET", "seen:layout", generation)
    shards = {key: server("DUMP", key) for key in server("KEYS", "seen:*{*")}
    skipstone("build", url, keys=["new"])
    # This is what a build leaves if it is killed just after the switch.
    server("HSET", "seen:layout", generation, layout)
    for key, payload in shards.items():
        server("RESTORE", key, 0, payload)
    assert server("EXISTS", *shards) == 8

    skipstone("add", url, keys=["newer"])
    assert server("EXISTS", *shards) == 0 and server("HLEN", "seen:layout") == 2


def test_a_server_that_quotes_the_password_is_not_repeated(tmp_path: Path) -> None:
    with Server(tmp_path, "--rename-command", "AUTH", "LOGIN") as server:
        with pytest.raises(ResponseError, match="s3cret"):
            server("AUTH", "s3cret")
        message = skipstone("info", server.url("seen"), status=2, SKIPSTONE_PASSWORD="s3cret")
        assert "password" in message and "s3cret" not in message


def test_mistakes_are_named_and_leave_nothing(tmp_path: Path) -> None:
    with Server(tmp_path, module=False) as bare:
        assert "needs a module" in skipstone("build", bare.url("seen"), keys=["x"], status=2)
        for verb in ("check", "add", "info", "drop"):
            assert "no filter named typo" in skipstone(verb, bare.url("typo"), status=2)
        assert bare("DBSIZE") == 0


def test_tls_and_passwords(tmp_path: Path) -> None:
    key, certificate, port = tmp_path / "key", tmp_path / "certificate", free_port()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += f" -addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE"
    subprocess.check_call([*request.split(), "-keyout", key, "-out", certificate])
    tls = ("--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key)
    with Server(tmp_path, *tls, "--tls-auth-clients", "no", "--requirepass", "s3cret"):
        url, trust = f"rediss://{HOST}:{port}/seen", str(certificate)
        skipstone("build", url, keys=["x"], SSL_CERT_FILE=trust, SKIPSTONE_PASSWORD="s3cret")
        found = skipstone(
            "check", url, keys=["x"], SSL_CERT_FILE=trust, SKIPSTONE_PASSWORD="s3cret"
        )
        assert found == "x\n"
        wrong = skipstone("info", url, status=2, SSL_CERT_FILE=trust, SKIPSTONE_PASSWORD="s3cre")
        untrusted = skipstone("info", url, status=2, SKIPSTONE_PASSWORD="s3cret")
        assert "password" in wrong.lower() and "certificate" in untrusted
        assert "s3cre" not in wrong + untrusted
