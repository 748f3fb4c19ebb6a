"""A store and a keyspace for each test."""

import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

import skipstone

# A background job starts with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "store"


@pytest.fixture
def db(path: Path) -> Iterator[skipstone.Db]:
    with skipstone.open(path, durability="buffered") as db:
        yield db


@pytest.fixture
def seen(db: skipstone.Db) -> skipstone.Keyspace:
    return db.keyspace("seen")
