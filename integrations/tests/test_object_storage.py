"""The `skipstone` program against a real S3 server, through a proxy that delays and fails requests."""

import json
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

import s3
from s3 import Proxy, Request
from servers import BUILT

KEYS = 100_000
LIST = f"s3://{s3.BUCKET}/list"


@dataclass
class Machine:
    """A folder to run commands in, with its own proxy."""

    folder: Path
    proxy: Proxy

    def run(self, command: str, **changes: str | None) -> subprocess.CompletedProcess[str]:
        variables = {**s3.variables(self.proxy.server_port), **changes}
        variables["PATH"] = f"{BUILT}:{variables['PATH']}"
        ran = subprocess.run(
            ["bash", "-ec", command],
            cwd=self.folder,
            env={name: value for name, value in variables.items() if value is not None},
            capture_output=True,
            text=True,
        )
        for secret in s3.ACCESS_KEY, s3.SECRET_KEY, "hush":
            assert secret not in ran.stdout + ran.stderr
        return ran

    def output(self, command: str, **changes: str | None) -> str:
        ran = self.run(command, **changes)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.strip()

    def error(self, command: str, **changes: str | None) -> str:
        ran = self.run(command, **changes)
        assert (ran.returncode, ran.stdout) == (2, ""), ran.stderr
        return ran.stderr

    def table_requests(self, method: str) -> list[Request]:
        return [each for each in self.proxy.requests if each.is_for_a_table(method)]

    def tables_deleted(self) -> int:
        deletes = [each for each in self.proxy.requests if each.path.endswith("?delete")]
        return sum(each.body.count(b".sst") for each in deletes)


@pytest.fixture(scope="module")
def port(tmp_path_factory: pytest.TempPathFactory) -> Iterator[int]:
    """The server's. It has a list of numbers, whose one table is large enough to go up in parts."""
    with s3.server() as port:
        with Proxy(port) as proxy:
            publisher = Machine(tmp_path_factory.mktemp("publisher"), proxy)
            rows = "".join(f"{number},{number:0100}\n" for number in range(KEYS))
            (publisher.folder / "list.csv").write_text(rows)
            publisher.output("skipstone load list list.csv --keys text --value-column 2")
            publisher.output(f"skipstone backup list {LIST}")
            assert len(publisher.table_requests("PUT")) > 1
        yield port


@pytest.fixture
def machine(port: int, tmp_path: Path) -> Iterator[Machine]:
    with Proxy(port) as proxy:
        yield Machine(tmp_path, proxy)


@pytest.fixture
def url(tmp_path: Path) -> str:
    return f"s3://{s3.BUCKET}/{tmp_path.name}/a b"


def faulty(
    fault: str, times: float, applies: Callable[[Request], bool]
) -> Callable[[Request], str | None]:
    seen: list[Request] = []

    def decide(request: Request) -> str | None:
        if not applies(request):
            return None
        seen.append(request)
        return fault if len(seen) <= times else None

    return decide


def is_the_switch(request: Request) -> bool:
    return request.method == "PUT" and request.path.endswith("/CONTENTS")


def test_the_manual_runs(machine: Machine) -> None:
    page = (Path(__file__).parents[2] / "docs/object-storage.md").read_text()
    steps = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", page, re.MULTILINE)
    assert len(steps) >= 5
    for command, shown in steps:
        printed = machine.output(f"{{ {command}; }} 2>&1")
        assert re.sub(r"[0-9.]+ s$", "0.0 s", printed) == shown.strip()


def test_every_reading_command_gives_what_the_restored_store_does(machine: Machine) -> None:
    machine.output(f"skipstone restore {LIST} copy; seq 99000 101000 >asked")
    for command in ["get {} 7", "check {} asked --with-values", "scan {} | cksum", "verify {}"]:
        remote, local = (machine.output("skipstone " + command.format(it)) for it in (LIST, "copy"))
        assert remote == local != ""
    assert (
        json.loads(machine.output(f"skipstone stats {LIST} --keyspace default --json"))["tables"]
        == 1
    )


def test_opening_is_two_requests_and_a_miss_is_none(machine: Machine) -> None:
    size = json.loads(machine.output(f"skipstone verify {LIST} --json"))["bytes"]
    machine.proxy.requests.clear()
    machine.output(f"skipstone get {LIST} 7")
    *opening, _the_hit = machine.proxy.requests
    assert len(opening) == 2
    assert sum(each.answer_bytes for each in opening) < 0.03 * size

    machine.proxy.requests.clear()
    assert machine.run(f"seq {KEYS} {KEYS + 9999} | skipstone check {LIST} --count").stdout == "0\n"
    assert len(machine.proxy.requests) <= 2 + 0.02 * 10_000


def test_a_check_of_mostly_absent_keys_keeps_64_requests_in_flight(machine: Machine) -> None:
    """The proxy answers none of them until that many wait, and notes whether more did."""
    all_there, waiting, were_answered = threading.Event(), [], []

    def hold(request: Request) -> None:
        if len(machine.proxy.requests) > 2 and not all_there.is_set():
            waiting.append(request)
            if len(waiting) == 64:
                time.sleep(0.2)
                all_there.set()
            were_answered.append(all_there.wait(20))

    machine.proxy.fault = hold
    keys = (f"{number}x" if number % 1000 else number for number in range(0, KEYS, 5))
    (machine.folder / "asked").write_text("".join(f"{key}\n" for key in keys))
    assert machine.output(f"skipstone check {LIST} asked --count") == "100"
    assert were_answered == [True] * 64


@pytest.mark.parametrize("fault", ["busy", "silent", "cut", "short"])
def test_a_fault_is_retried_within_bounds_and_is_then_an_error(
    machine: Machine, fault: str
) -> None:
    def after_opening(request: Request) -> bool:
        return len(machine.proxy.requests) > 2

    patience = "500ms" if fault == "silent" else None
    for times in 2, float("inf"):
        machine.proxy.requests.clear()
        machine.proxy.fault = faulty(fault, times, after_opening)
        ran = machine.run(f"skipstone get {LIST} 7", AWS_TIMEOUT=patience)
        assert (ran.returncode, ran.stdout) == ((0, f"{7:0100}\n") if times == 2 else (2, ""))
    assert f"cannot read {LIST}/" in ran.stderr
    assert len(machine.proxy.requests) <= 2 + 6


def test_a_batch_gives_up_on_a_dead_server_at_once(machine: Machine) -> None:
    machine.proxy.fault = faulty("busy", float("inf"), lambda _: len(machine.proxy.requests) > 2)
    message = machine.error(f"seq 0 250 {KEYS} | skipstone check {LIST} --absent")
    assert "503 Service Unavailable (SlowDown)" in message
    # Without that, each of the 400 blocks would be tried six times.
    assert len(machine.proxy.requests) < 1200


def test_a_failing_server_is_not_called_damage(machine: Machine) -> None:
    machine.proxy.fault = faulty("short", float("inf"), lambda it: it.is_for_a_table("GET"))
    assert "cannot read" in machine.error(f"skipstone verify {LIST}")


def test_bytes_that_change_on_the_way_are_damage(machine: Machine) -> None:
    for good_requests in 0, 1, 2:
        machine.proxy.requests.clear()
        machine.proxy.fault = lambda _, good=good_requests: (  # type: ignore[misc]
            "flip" if len(machine.proxy.requests) > good else None
        )
        assert "is damaged" in machine.error(f"skipstone get {LIST} 7")


def test_a_refresh_uploads_only_what_is_new(machine: Machine, url: str) -> None:
    machine.output(f"seq 5000 | skipstone load s --keys text; skipstone backup s '{url}'")
    machine.proxy.requests.clear()
    machine.output(f"skipstone put s new value; skipstone backup s '{url}'")
    assert [len(each.body) < 1000 for each in machine.table_requests("PUT")] == [True]
    assert machine.output(f"skipstone get '{url}' new") == "value"

    machine.output(f"skipstone compact s; skipstone backup s '{url}'")
    assert machine.tables_deleted() == 0
    machine.output(f"skipstone backup s '{url}' --keep-replaced 0s; skipstone verify '{url}'")
    assert machine.tables_deleted() == 2


@pytest.mark.parametrize("is_first", [True, False])
def test_of_two_publishers_one_wins_whole(machine: Machine, url: str, is_first: bool) -> None:
    machine.output("skipstone put s key 0" + ("" if is_first else f"; skipstone backup s '{url}'"))
    is_waiting, may_switch = threading.Event(), threading.Event()

    def hold_the_first_switch(request: Request) -> None:
        if is_the_switch(request) and not is_waiting.is_set():
            is_waiting.set()
            may_switch.wait(60)

    machine.proxy.fault = hold_the_first_switch
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(machine.error, f"skipstone put s key 1; skipstone backup s '{url}'")
        assert is_waiting.wait(60)
        machine.output(f"skipstone put s key 2; skipstone backup s '{url}'")
        may_switch.set()
        assert "has finished first" in slow.result()
    machine.output(f"skipstone verify '{url}'")
    assert machine.output(f"skipstone get '{url}' key") == "2"


def test_a_switch_whose_answer_is_lost_still_counts(machine: Machine, url: str) -> None:
    machine.proxy.fault = faulty("lost", 1, is_the_switch)
    machine.output(f"skipstone put s key value; skipstone backup s '{url}'")
    assert machine.output(f"skipstone get '{url}' key") == "value"


@pytest.mark.parametrize(("fault", "method"), [("busy", "PUT"), ("flip", "GET")])
def test_a_failed_backup_leaves_the_last(
    machine: Machine, url: str, fault: str, method: str
) -> None:
    machine.output(f"skipstone put s key old; skipstone backup s '{url}'; skipstone put s key new")
    machine.proxy.fault = faulty(fault, float("inf"), lambda it: it.is_for_a_table(method))
    machine.error(f"skipstone backup s '{url}'")
    machine.proxy.fault = lambda _: None
    assert machine.output(f"skipstone get '{url}' key") == "old"
    assert machine.tables_deleted() == 1


def test_credentials_are_needed_and_never_printed(machine: Machine) -> None:
    get, none = (
        f"skipstone get {LIST} 7",
        dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]),
    )
    # If it did ask for metadata, it would ask the proxy.
    none["AWS_METADATA_ENDPOINT"] = f"http://{s3.HOST}:{machine.proxy.server_port}"
    assert "there are no credentials" in machine.error(get, **none)
    assert "there are no credentials" in machine.error(get, **none, AWS_SKIP_SIGNATURE="false")
    assert "there are no credentials" in machine.error(get, AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="", AWS_METADATA_ENDPOINT=none["AWS_METADATA_ENDPOINT"])
    assert "AWS_SECRET_ACCESS_KEY" in machine.error("skipstone get s3://id:hush@lists/list 7")
    assert "line break" in machine.error(get, AWS_SESSION_TOKEN="hush\n")
    assert not machine.proxy.requests

    assert "403 Forbidden (SignatureDoesNotMatch)" in machine.error(
        get, AWS_SECRET_ACCESS_KEY="hush"
    )
    public = f"s3://{s3.PUBLIC_BUCKET}/open"
    machine.output(f"skipstone put s key value; skipstone backup s {public}")
    assert (
        machine.output(f"skipstone get {public} key", **none, AWS_SKIP_SIGNATURE="true") == "value"
    )


def test_mistakes_are_named_and_make_no_folder(machine: Machine) -> None:
    for command, cause in [
        (f"get s3://{s3.BUCKET}/nothing 7", "there is no store at s3://lists/nothing"),
        ("get s3://no-such-bucket/list 7", "NoSuchBucket"),
        ("get gs://lists/list 7", "s3://BUCKET/PATH"),
        (f"backup {LIST} s3:/lists/one", "needs a local folder"),
        (f"put {LIST} key value", "needs a local folder"),
        (f"delete {LIST} 7", "read-only"),
        (f"compact {LIST}", "read-only"),
        (f"repair {LIST}", "read-only"),
        (f"restore {LIST} {LIST}2", "needs a local folder"),
        (f"backup {LIST} s3://{s3.BUCKET}", "is not empty, and is not a backup"),
    ]:
        assert cause in machine.error(f"skipstone {command}"), command
    assert not list(machine.folder.iterdir())
