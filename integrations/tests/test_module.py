"""The BF.* commands on one server: the exact replies, the limit, dumps, disk and replicas."""

import itertools
import random
import socket
import struct
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
from redis import ResponseError

from servers import HOST, Server, items, skipstone, wait_until

WRONG_TYPE = "-WRONGTYPE Operation against a key holding the wrong kind of value"
FULL = "-ERR non scaling filter is full"

# A command, its reply in RESP2 with | between lines, and its reply in RESP3 if that differs.
DIALOGUE = [
    ("BF.ADD a x", ":1", "#t"),
    ("bf.add a x", ":0", "#f"),
    ("BF.MADD a x y y", "*3|:0|:1|:0", "*3|#f|#t|#f"),
    ("BF.EXISTS a y", ":1", "#t"),
    ("BF.MEXISTS a x z", "*2|:1|:0", "*2|#t|#f"),
    ("BF.CARD a", ":2"),
    ("BF.INFO a capacity", "*1|:100", "%1|+Capacity|:100"),
    ("BF.INFO a EXPANSION", "*1|:2", "%1|+Expansion rate|:2"),
    ("BF.INFO a ITEMS", "*1|:2", "%1|+Number of items inserted|:2"),
    ("BF.INFO a COLOUR", "-Invalid information value"),
    ("BF.RESERVE a 0.01 10", "-ERR item exists"),
    ("BF.RESERVE b 1e-6 2 nonscaling", "+OK"),
    ("BF.MADD b x y z x", f"*3|:1|:1|{FULL}", f"*3|#t|#t|{FULL}"),
    ("BF.ADD b z", FULL),
    ("BF.INFO b EXPANSION", "*1|$-1", "%1|+Expansion rate|_"),
    ("BF.INSERT c capacity 1 ERROR 1e-6 EXPANSION 4 ITEMS x ITEMS", "*2|:1|:1", "*2|#t|#t"),
    ("BF.INFO c FILTERS", "*1|:2", "%1|+Number of filters|:2"),
    ("BF.INFO c CAPACITY", "*1|:5", "%1|+Capacity|:5"),
    ("BF.RESERVE d 1e-6 1 EXPANSION 0", "+OK"),
    ("BF.MADD d x y", f"*2|:1|{FULL}", f"*2|#t|{FULL}"),
    ("BF.INSERT none NOCREATE ITEMS x", "-ERR not found"),
    ("BF.INSERT none CAPACITY 0 ITEMS x", "-Bad capacity"),
    ("BF.INSERT none ERROR nan ITEMS x", "-Bad error rate"),
    ("BF.INSERT none EXPANSION -1 ITEMS x", "-Bad expansion"),
    ("BF.INSERT none COLOUR ITEMS x", "-Unknown argument received"),
    ("bf.insert none NOCREATE ITEMS", "-ERR wrong number of arguments for 'bf.insert' command"),
    ("BF.RESERVE none x 1", "-ERR bad error rate"),
    ("BF.RESERVE none 1 1", "-ERR error rate must be in the range (0.000000, 1.000000)"),
    ("BF.RESERVE none .1 1.5", "-ERR bad capacity"),
    ("BF.RESERVE none .1 1073741825", "-ERR capacity must be in the range [1, 1073741824]"),
    ("BF.RESERVE none .1 1 EXPANSION", "-ERR no expansion"),
    ("BF.RESERVE none .1 1 EXPANSION 32769", "-ERR expansion must be in the range [0, 32768]"),
    ("BF.RESERVE none .1 1 NONSCALING EXPANSION 2", "-Nonscaling filters cannot expand"),
    ("bf.card", "-ERR wrong number of arguments for 'bf.card' command"),
    ("BF.EXISTS none x", ":0", "#f"),
    ("BF.CARD none", ":0"),
    ("BF.INFO none", "-ERR not found"),
    ("BF.SCANDUMP none 0", "-ERR not found"),
    ("BF.SCANDUMP a -1", "*2|:0|$0|"),
    ("BF.LOADCHUNK none 1 junk", "-ERR received bad data"),
    ("EXISTS none", ":0"),
    ("SET text x", "+OK"),
    ("BF.MEXISTS text x", "*1|:0", "*1|#f"),
    ("BF.ADD text x", WRONG_TYPE),
    ("BF.CARD text", WRONG_TYPE),
    ("BF.RESERVE text .1 1", WRONG_TYPE),
]


@pytest.mark.parametrize("protocol", [2, 3])
def test_replies_byte_for_byte(server: Server, protocol: int) -> None:
    with socket.create_connection((HOST, server.port), 60) as link, link.makefile("rb") as replies:

        def ask(command: str) -> str:
            link.sendall(f"{command}\r\nPING\r\n".encode())
            lines = iter(lambda: replies.readline() or b"+PONG\r\n", b"+PONG\r\n")
            return "|".join(line.decode().removesuffix("\r\n") for line in lines)

        ask(f"HELLO {protocol}")
        for command, *expected in DIALOGUE:
            assert ask(command) == expected[0 if protocol == 2 else -1], command
        assert ask("BF.INFO a").startswith("*10|+Capacity|" if protocol == 2 else "%5|+Capacity|")
        assert ask("BF.DEBUG c").startswith("*3|$6|size:2|")


def test_the_rate_holds_through_growth(server: Server) -> None:
    server("BF.MADD", "grown", *items(0, 100_000))
    assert all(server("BF.MEXISTS", "grown", *items(0, 100_000)))
    assert sum(server("BF.MEXISTS", "grown", *items(-100_000, 0))) < 1100
    assert server("BF.INFO", "grown", "FILTERS") == [10]


def test_a_filter_that_grows_by_equal_steps_goes_on(server: Server) -> None:
    server("BF.RESERVE", "even", 0.01, 1000, "EXPANSION", 1)
    assert set(server("BF.MADD", "even", *items(0, 101_000))) == {0, 1}
    server("RESTORE", "twin", 0, server("DUMP", "even"))
    assert server("BF.CARD", "twin") > 99_000
    assert all(server("BF.MEXISTS", "twin", *items(0, 101_000)[::5]))
    assert sum(server("BF.MEXISTS", "twin", *items(-20_000, 0))) <= 200


def test_the_server_sees_a_filters_memory(server: Server) -> None:
    before = server.info("used_memory")
    server("BF.RESERVE", "large", 0.01, 20_000_000)
    [size] = server("BF.INFO", "large", "SIZE")
    assert 24e6 < size <= server("MEMORY USAGE", "large") < size + 1000
    assert size < server.info("used_memory") - before < 1.3 * size
    server("CONFIG SET", "maxmemory", size)
    with pytest.raises(ResponseError, match="maxmemory"):
        server("BF.ADD", "another", "x")


def test_the_size_limit_refuses_before_allocating(server: Server) -> None:
    server("BF.RESERVE", "steep", 0.01, 100_000, "EXPANSION", 32768)
    *taken, refusal = server("BF.MADD", "steep", *items(0, 110_000))
    assert "max-filter-bytes" in str(refusal) and sum(taken) == 100_000
    for command in (
        ("BF.RESERVE", "vast", 0.001, 2**30),
        ("BF.LOADCHUNK", "vast", 1, b"SKDUMP01" + struct.pack("<Q", 2**40)),
    ):
        with pytest.raises(ResponseError, match="max-filter-bytes"):
            server(*command)
    assert not server("EXISTS", "vast") and server.info("used_memory_peak") < 50e6


def test_a_bad_size_limit_stops_the_server_from_starting(tmp_path: Path) -> None:
    with pytest.raises(AssertionError, match="max-filter-bytes"):
        Server(tmp_path, "--skipstone.max-filter-bytes", "banana").start()


def test_the_size_limit_holds_for_restore(server: Server, tmp_path: Path) -> None:
    server("BF.RESERVE", "large", 0.01, 60_000_000)
    server("BF.ADD", "small", "x")
    with Server(tmp_path, "--skipstone.max-filter-bytes", "1mb") as strict:
        with pytest.raises(ResponseError, match="Bad data format"):
            strict("RESTORE", "large", 0, server("DUMP", "large"))
        with pytest.raises(ResponseError, match="Bad data format"):
            server("MIGRATE", HOST, strict.port, "large", 0, 60_000)
        assert server("EXISTS", "large") and not strict("EXISTS", "large")
        assert strict.info("used_memory_peak") < 20e6
        strict("RESTORE", "small", 0, server("DUMP", "small"))


def test_extreme_settings_get_an_answer_or_a_refusal(server: Server) -> None:
    server("CONFIG SET", "skipstone.max-filter-bytes", "4mb")
    rates = ("5e-324", "1e-300", "1e-17", "1e-9", "0.5", "0.9999999999999999")
    asked, accepted = items(0, 300), 0
    for rate, capacity, expansion in itertools.product(rates, (1, 2**30), (0, 1, 32768)):
        server("DEL", "odd", "twin")
        try:
            server("BF.RESERVE", "odd", rate, capacity, "EXPANSION", expansion)
        except ResponseError as error:
            assert "internal error" not in str(error)
            continue
        accepted += 1
        replies = server("BF.MADD", "odd", *asked)
        assert "internal error" not in str(replies[-1])
        taken = asked[: sum(isinstance(reply, int) for reply in replies)]
        # Whatever the server can make, it must be able to load.
        server("RESTORE", "twin", 0, server("DUMP", "odd"))
        assert all(server("BF.MEXISTS", "twin", *taken)), (rate, capacity, expansion)
    assert accepted >= 9


def dump(server: Server, key: str) -> list[tuple[int, bytes]]:
    chunks = [server("BF.SCANDUMP", key, 0)]
    while chunks[-1][0] != 0:
        chunks.append(server("BF.SCANDUMP", key, chunks[-1][0]))
        assert len(chunks) < 10
    return chunks[:-1]


def test_a_dump_loads_and_answers_only_when_whole(server: Server) -> None:
    server("BF.INSERT", "large", "CAPACITY", 15_000_000, "ITEMS", *items(0, 100))
    header, first, last = dump(server, "large")
    assert len(first[1]) == 16 << 20
    server("BF.LOADCHUNK", "twin", *header)
    server("BF.LOADCHUNK", "twin", *first)
    server("DEBUG", "RELOAD")
    with pytest.raises(ResponseError, match="incomplete"):
        server("BF.EXISTS", "twin", "user:1")
    for wrong in (first, (last[0], last[1][:-1] + b"\xff"), (2**63 - 1, b"")):
        with pytest.raises(ResponseError, match="received bad data"):
            server("BF.LOADCHUNK", "twin", *wrong)
    server("BF.LOADCHUNK", "twin", *last)
    assert dump(server, "twin") == [header, first, last]
    assert server("BF.MADD", "twin", "user:1", "new") == [0, 1]

    foreign_header = struct.pack("<QIII", 7, 1, 5, 2) + bytes(53)
    with pytest.raises(ResponseError, match="RedisBloom"):
        server("BF.LOADCHUNK", "foreign", 1, foreign_header)


def ribbon_key(server: Server) -> str:
    """Builds a Ribbon of 1,000 items and 3 sentinels in one key."""
    skipstone("build", server.url("r"), "--kind=ribbon", "--shards=1", keys=items(0, 1000))
    return str(server("KEYS", "r:*{*")[0].decode())


def test_a_ribbon_answers_but_takes_nothing(server: Server) -> None:
    key = ribbon_key(server)
    assert all(server("BF.MEXISTS", key, *items(0, 1000))) and server("BF.CARD", key) == 1003
    assert 50 < sum(server("BF.MEXISTS", key, *items(-10_000, 0))) < 150
    with pytest.raises(ResponseError, match="Ribbon filter takes no more items"):
        server("BF.ADD", key, "x")


def test_damaged_dumps_never_crash_the_server(server: Server) -> None:
    """Each has a right checksum, so that it reaches the checks behind that."""
    server("BF.MADD", "grown", *items(0, 400))
    chance, loaded = random.Random(1), 0
    for key in ("grown", ribbon_key(server)):
        whole = dump(server, key)[1][1]
        for _ in range(400):
            damaged = bytearray(whole)
            damaged[chance.randrange(8, 200)] = chance.choice([0, 1, 64, 127, 128, 255])
            damaged[4:8] = struct.pack("<I", zlib.crc32(damaged[8:]))
            server("DEL", "trial")
            try:
                server("BF.LOADCHUNK", "trial", 1, bytes(damaged))
                loaded += 1
                server("BF.MEXISTS", "trial", *items(0, 50))
                server("BF.MADD", "trial", *items(400, 450))
            except ResponseError as error:
                assert "internal error" not in str(error)

        server("DEBUG", "SET-SKIP-CHECKSUM-VALIDATION", 1)
        payload = server("DUMP", key)
        for length in range(1, len(payload) - 10, 7):
            with suppress(ResponseError):
                server("RESTORE", "cut", 0, payload[:length] + payload[-10:])
            assert not server("EXISTS", "cut")
    assert 0 < loaded < 800


def fill(server: Server) -> None:
    """Makes a filter in every state, with some writes refused along the way."""
    ribbon_key(server)
    server("BF.MADD", "grown", *items(0, 1000))
    server("COPY", "grown", "copy")
    server("RESTORE", "restored", 0, server("DUMP", "grown"))
    server("BF.ADD", "copy", "only in the copy")
    assert server("bf.card", "copy") == server("bf.card", "grown") + 1
    server("BF.LOADCHUNK", "half", *dump(server, "grown")[0])
    server("BF.INSERT", "full", "CAPACITY", 5, "NONSCALING", "ITEMS", *items(0, 9))
    server("CONFIG SET", "skipstone.max-filter-bytes", 4096)
    assert isinstance(server("BF.MADD", "grown", *items(1000, 9000))[-1], ResponseError)


@pytest.mark.parametrize("medium", ["snapshot", "log", "rewritten log"])
def test_filters_come_back_from_disk(tmp_path: Path, medium: str) -> None:
    logged = "no" if medium == "snapshot" else "yes"
    # What was accepted must load again, though it is over the limit that the server starts with.
    settings = ("--skipstone.max-filter-bytes", 1024, "--aof-use-rdb-preamble", "no")
    with Server(tmp_path, "--appendonly", logged, *settings) as server:
        server("CONFIG SET", "skipstone.max-filter-bytes", "1mb")
        fill(server)
        digest = server("DEBUG", "DIGEST")
        if medium == "snapshot":
            server("SAVE")
        elif medium == "rewritten log":
            server("BGREWRITEAOF")
            wait_until(lambda: not server.info("aof_rewrite_in_progress"), "the log is rewritten")
            assert server.info("aof_last_bgrewrite_status") == "ok"
        server.stop()
        server.start()
        assert server("DEBUG", "DIGEST") == digest
        assert all(server("BF.MEXISTS", "copy", *items(0, 1000)))


def test_a_replica_has_the_same_bytes_whatever_its_limit(server: Server, tmp_path: Path) -> None:
    server("BF.MADD", "grown", *items(-300, 0))
    for limit in (1024, "1gb"):
        settings = ("--replicaof", HOST, server.port, "--skipstone.max-filter-bytes", limit)
        with Server(tmp_path, *settings) as replica:
            server.wait_for(replica)
            fill(server)
            server.wait_for(replica)
            assert replica("DEBUG", "DIGEST") == server("DEBUG", "DIGEST")
            assert replica.info("unexpected_error_replies") == 0
        server("FLUSHALL")
        server("CONFIG SET", "skipstone.max-filter-bytes", "1mb")
