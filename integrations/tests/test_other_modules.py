"""`skipstone filter` on servers whose BF.* commands differ from our module's, by way of a proxy."""

import subprocess
from collections.abc import Callable

import pytest

from proxy import Command, Handler, bulk, proxy
from servers import Server, command, info, items, skipstone

Ask = Callable[[Command], bytes]


def valkey_bloom() -> Handler:
    """As valkey-bloom does, it gives the first sub-filter the whole rate, reports its rates in
    `BF.INFO`, and has no `BF.LOADCHUNK`."""
    rates: dict[bytes, bytes] = {}

    def handle(words: Command, ask: Ask) -> bytes:
        match words:
            case [b"BF.LOADCHUNK", *rest]:
                return ask([b"BF.UNKNOWN", *rest])
            case [b"BF.RESERVE", key, rate, *rest]:
                rates[key] = rate
                return ask([b"BF.RESERVE", key, b"%r" % (2 * float(rate)), *rest])
            case [b"BF.INFO", key]:
                more = [b"Error rate", rates[key], b"Tightening ratio", b"0.5"]
                return ask(words).replace(b"*10", b"*14", 1) + b"".join(map(bulk, more))
        return ask(words)

    return handle


def measured_rate(url: str) -> float:
    return int(skipstone("check", url, "--count", keys=items(-50_000, 0))) / 50_000


def test_the_rate_holds_where_the_first_sub_filter_gets_all_of_it(server: Server) -> None:
    with proxy(server, valkey_bloom(), "seen") as url:
        skipstone("build", url, "--shards=1", "--capacity=2000")
        skipstone("add", url, keys=items(0, 30_000))
        report, rate = info(url), measured_rate(server.url("seen"))
    assert report["shards"][0]["sub_filters"] == 4
    assert rate < 0.011 and rate == pytest.approx(report["estimated_rate"], rel=0.3)


def test_info_goes_by_the_rates_that_the_server_reports(server: Server) -> None:
    """The filter is reserved at its target rate, and so it passes that as it grows."""
    module = valkey_bloom()

    def at_the_target(words: Command, ask: Ask) -> bytes:
        if words[0] == b"BF.RESERVE" and len(words) > 2:
            words[2] = b"0.01"
        return module(words, ask)

    with proxy(server, at_the_target, "seen") as url:
        skipstone("build", url, "--shards=1", "--capacity=2000")
        skipstone("add", url, keys=items(0, 30_000))
        report, rate = info(url), measured_rate(server.url("seen"))
    assert rate > 0.013 and rate == pytest.approx(report["estimated_rate"], rel=0.3)
    assert any(warning.startswith("drift") for warning in report["warnings"])


def test_a_missing_command_is_named_before_the_input_ends(server: Server) -> None:
    with proxy(server, valkey_bloom(), "seen") as url:
        build, pipe = command("build", url, "--kind=ribbon", "--keys=text"), subprocess.PIPE
        with subprocess.Popen(build, stdin=pipe, stderr=pipe, text=True) as builder:
            assert builder.stdin and builder.stderr
            print(*items(0, 30_000), sep="\n", file=builder.stdin, flush=True)
            assert builder.wait(120) == 2
            message = builder.stderr.read()
    assert "has no BF.LOADCHUNK command; a Ribbon needs Skipstone's own module" in message
    assert server("DBSIZE") == 0


def test_a_reply_that_is_not_text_is_not_tried_again(server: Server) -> None:
    """A server that lacks a command quotes its arguments, whatever bytes they are."""
    sent = []

    def without_chunks(words: Command, ask: Ask) -> bytes:
        if words[0] == b"BF.LOADCHUNK" and len(words) > 1:
            sent.append(words[1])
            return ask([b"BF.UNKNOWN", b"\xff"])
        return ask(words)

    with proxy(server, without_chunks, "seen") as url:
        message = skipstone("build", url, "--kind=ribbon", keys=["x"], status=2)
    assert "may lack a BF.* command" in message and len(sent) == 1
    assert server("DBSIZE") == 0
