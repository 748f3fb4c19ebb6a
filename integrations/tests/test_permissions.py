"""What the server knows of the module and its commands, and users who may not do everything."""

from pathlib import Path
from typing import Any

import pytest
from redis import Redis, ResponseError
from redis.exceptions import NoPermissionError

from servers import HOST, Server, skipstone

# Each command's arity, and whether it writes.
COMMANDS = {
    "bf.add": (3, True),
    "bf.madd": (-3, True),
    "bf.insert": (-4, True),
    "bf.reserve": (-4, True),
    "bf.loadchunk": (4, True),
    "bf.exists": (3, False),
    "bf.mexists": (-3, False),
    "bf.card": (2, False),
    "bf.info": (-2, False),
    "bf.debug": (2, False),
    "bf.scandump": (3, False),
}


def raw(server: Server, *words: object) -> Any:
    """The reply in RESP3, which redis-py has not reshaped."""
    with server.connect(protocol=3) as client:
        client.response_callbacks.clear()
        return client.execute_command(*words)


def test_clients_find_a_module_named_bf(server: Server) -> None:
    versions = {module["name"]: module["ver"] for module in server.info("modules")}
    assert versions["bf"] >= 20404
    server("CONFIG SET", "skipstone.max-filter-bytes", "2mb")
    assert server("CONFIG GET", "*max-filter-bytes") == {"skipstone.max-filter-bytes": "2097152"}


def test_each_command_has_its_arity_key_and_docs(server: Server) -> None:
    for name, (arity, writes) in COMMANDS.items():
        [row] = raw(server, "COMMAND", "INFO", name)
        assert (row[1], *row[3:6]) == (arity, 1, 1, 1), name
        [key] = row[8]
        assert set(key[b"flags"]) == ({b"RW", b"insert"} if writes else {b"RO", b"access"}), name
        [docs] = raw(server, "COMMAND", "DOCS", name).values()
        assert docs[b"summary"] and docs[b"complexity"] and docs[b"arguments"][0][b"type"] == b"key"
    [docs] = raw(server, "COMMAND", "DOCS", "bf.insert").values()
    tokens = [argument[b"token"] for argument in docs[b"arguments"][1:-1]]
    assert tokens == b"CAPACITY ERROR EXPANSION NOCREATE NONSCALING ITEMS".split()


@pytest.mark.parametrize("wrong", ["BF.ADD a", "BF.ADD a x y", "BF.MEXISTS a", "BF.RESERVE a 0.1"])
def test_a_wrong_arity_aborts_a_transaction(server: Server, wrong: str) -> None:
    transaction = server.client.pipeline(transaction=True)
    transaction.execute_command("BF.ADD", "b", "x")
    transaction.execute_command(*wrong.split())
    with pytest.raises(ResponseError, match="wrong number of arguments"):
        transaction.execute()
    assert server("DBSIZE") == 0


def test_a_user_who_may_only_read_keys_can_only_ask(server: Server) -> None:
    skipstone("build", server.url("seen"), keys=["x"])
    url = server.url_as("seen", "%R~*", "+@all")
    for name, (arity, writes) in COMMANDS.items():
        verdict = server("ACL", "DRYRUN", "limited", name, *["1"] * (abs(arity) - 1))
        assert (verdict != b"OK") == writes, name
    assert skipstone("check", url, keys=["x"], SKIPSTONE_PASSWORD="any") == "x\n"
    skipstone("info", url, SKIPSTONE_PASSWORD="any")
    assert "permission" in skipstone("add", url, keys=["y"], status=2, SKIPSTONE_PASSWORD="any")


def test_the_bloom_category_has_every_command(server: Server, tmp_path: Path) -> None:
    if server.version() < (7, 4):
        pytest.skip("this server lets no module add a category")
    assert {name.decode() for name in raw(server, "ACL", "CAT", "bloom")} == set(COMMANDS)
    user = ("--user", "ada", "on", "nopass", "~*", "+@bloom")
    with (
        Server(tmp_path, *user) as started,
        Redis(HOST, started.port, username="ada", password="any") as ada,
    ):
        assert ada.execute_command("BF.ADD", "a", "x")
        with pytest.raises(NoPermissionError):
            ada.get("a")


def test_a_user_needs_no_dangerous_command_and_no_other_key(server: Server) -> None:
    url = server.url_as("seen", "~seen:*", "+@all", "-@dangerous", "-@transaction")
    skipstone("build", url, "--capacity=100", SKIPSTONE_PASSWORD="any")
    skipstone("add", url, keys=["x"], SKIPSTONE_PASSWORD="any")
    assert skipstone("check", url, keys=["x"], SKIPSTONE_PASSWORD="any") == "x\n"
    skipstone("info", url, SKIPSTONE_PASSWORD="any")
    skipstone("drop", url, SKIPSTONE_PASSWORD="any")
    assert server("DBSIZE") == 0
