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

from servers import HOST, Cluster, Server, command, free_port, info, items, skipstone, wait_until

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with Cluster(tmp_path_factory.mktemp("cluster"), replicas=0) as running:
        running.form()
        yield running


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


@pytest.mark.parametrize("keys", ["text", "hex"])
@pytest.mark.parametrize("route", ["hash", "prefix"])
@pytest.mark.parametrize(
    "program",
    [[sys.executable, EXAMPLES / "check.py"], ["node", EXAMPLES / "build/check.js"]],
    ids=["redis-py", "ioredis"],
)
def test_the_examples_follow_the_layout(
    cluster: Cluster, program: list[str], route: str, keys: str
) -> None:
    url, port = cluster.nodes[0].url("digests"), str(cluster.nodes[0].port)
    digests = [hashlib.sha1(item.encode()).hexdigest() for item in items(0, 400)]
    skipstone("build", url, "--keys", keys, "--rate=1e-7", "--route", route, keys=digests[::2])
    ask = [*program, HOST, port, "digests", *digests]
    # They work even on servers that are full.
    cluster.configure("maxmemory", 1)
    try:
        assert json.loads(subprocess.check_output(ask, timeout=120)) == [True, False] * 200
    finally:
        cluster.configure("maxmemory", 0)
    if keys == "hex":
        assert json.loads(subprocess.check_output([*ask, "0x" + digests[0].upper()]))[-1]
        assert b"hexadecimal" in subprocess.run([*ask, "00c0ffeezz"], capture_output=True).stderr

    key = info(url)["shards"][0]["key"]
    cluster.owner(key)("DEL", key)
    assert b"is missing" in subprocess.run(ask, capture_output=True, timeout=120).stderr
    cluster.owner(key)("BF.MADD", key, *items(0, 90))
    assert b"lost items" in subprocess.run(ask, capture_output=True, timeout=120).stderr


def test_answers_keep_their_order_and_keys_their_form(cluster: Cluster) -> None:
    url = cluster.nodes[1].url("hex")
    digests = [hashlib.sha1(item.encode()).hexdigest() for item in items(0, 6000)]
    skipstone("build", url, "--keys=hex", "--capacity=1000", "--rate=1e-7", "--route=prefix")
    skipstone("add", url, keys=digests[::2])
    assert "line 2" in skipstone("add", url, keys=[digests[1], "bad"], status=2)
    assert skipstone("check", url, "--absent", keys=digests).split() == digests[1::2]
    assert "keys are hex" in skipstone("add", url, "--keys=text", keys=["x"], status=2)
    report = info(url)
    assert report["warnings"][0].startswith("overfill") and report["key_encoding"] == "hex"
    assert {shard["node"] for shard in report["shards"]} == set(report["nodes"])
    skipstone("build", url, keys=digests)
    assert "MD5" in skipstone("check", url, keys=["0" * 32], status=2)


def test_a_user_needs_no_dangerous_command_on_a_cluster(cluster: Cluster) -> None:
    for node in cluster.nodes:
        url = node.url_as("safe", "~safe:*", "+@all", "-@dangerous")
    skipstone("build", url, "--capacity=1000", SKIPSTONE_PASSWORD="any")
    skipstone("add", url, keys=items(0, 100), SKIPSTONE_PASSWORD="any")
    skipstone("check", url, "--absent", keys=items(0, 100), status=1, SKIPSTONE_PASSWORD="any")


def test_an_add_never_changes_how_keys_are_read(server: Server) -> None:
    url, ids = server.url("ids"), [f"{number:012x}" for number in range(3000)]
    skipstone("build", url, "--capacity=10k")
    layout = server("HGETALL", "ids:layout")
    assert info(url)["items"] == 0
    assert "keys are text" in skipstone("add", url, "--keys=hex", keys=ids, status=2)
    skipstone("add", url, keys=ids)
    assert skipstone("check", url, "--absent", keys=ids, status=1) == ""
    assert server("HGETALL", "ids:layout") == layout


def test_a_running_check_stops_if_a_build_changes_the_keys(server: Server) -> None:
    url, ids = server.url("ids"), [f"{number:012x}" for number in range(20_000)]
    skipstone("build", url, keys=ids)
    check, pipe = command("check", url, "--absent"), subprocess.PIPE
    with subprocess.Popen(check, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as reader:
        assert reader.stdin
        # This is more than a pipe holds, so by its end the reader has opened the filter.
        lines = "\n".join(ids) + "\n"
        reader.stdin.write(lines)
        skipstone("build", url, "--keys=hex", keys=ids)
        absent, message = reader.communicate(lines, timeout=120)
    assert (reader.returncode, absent) == (2, "") and "another kind of key" in message


@pytest.mark.parametrize(
    ("mishap", "fault"),
    [(None, "is missing"), ("SET", "has been overwritten"), ("BF.ADD", "has been overwritten")],
)
def test_a_lost_shard_is_never_absent(server: Server, mishap: str | None, fault: str) -> None:
    url = server.url("seen")
    skipstone("build", url, "--capacity=10k")
    skipstone("add", url, keys=items(0, 1000))
    key = info(url)["shards"][3]["key"]
    server("DEL", key)
    if mishap:
        server(mishap, key, "x")
    assert fault in info(url, status=2)["warnings"][0]
    assert fault in skipstone("check", url, "--absent", keys=items(0, 1000), status=2)
    assert fault in skipstone("add", url, keys=items(0, 100), status=2)
    assert server("EXISTS", key) == bool(mishap)
    assert fault in info(url, status=2)["warnings"][0]


@pytest.mark.parametrize("kind", ["bloom", "ribbon"])
def test_a_shard_must_be_itself_and_whole(server: Server, kind: str) -> None:
    url = server.url("seen")
    skipstone("build", url, "--kind", kind, "--rate=1e-6", "--shards=2", keys=items(0, 1000))
    assert info(url)["items"] in (999, 1000)
    layout = json.loads(server("HGET", "seen:layout", server("HGET", "seen:layout", "current")))
    small, large = sorted(layout["shards"], key=lambda shard: shard["items"])
    server("COPY", large["key"], small["key"], "REPLACE")
    assert "has been overwritten" in skipstone("check", url, keys=items(0, 1000), status=2)
    server("DEL", small["key"])
    server("BF.MADD", small["key"], *small["sentinels"])
    assert "has lost items" in skipstone("check", url, keys=items(0, 1000), status=2)


@pytest.mark.parametrize(
    "fields", ["title hi building 7", "building 7", "title hi", "building current current building"]
)
def test_a_foreign_hash_is_left_alone(server: Server, fields: str) -> None:
    server("HSET", "page:layout", *fields.split())
    before = server.info("rdb_changes_since_last_save")
    for verb in ("build", "add", "drop"):
        skipstone(verb, server.url("page"), keys=["x"], status=2)
    assert server.info("rdb_changes_since_last_save") == before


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
