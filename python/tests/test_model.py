"""Random calls on a keyspace and on a dict must give the same answers."""

import shutil
import tempfile
from typing import Literal

import pyarrow as pa
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import skipstone

Model = dict[bytes, bytes]
Pairs = list[tuple[bytes, bytes]]
Writes = list[tuple[bytes, bytes | None]]

# Few enough that they often meet, with the bytes that prefixes and C strings trip over.
KEYS = st.lists(st.sampled_from(b"\x00a\xff"), max_size=3).map(bytes)
VALUES = st.binary(max_size=4) | st.just(b"long" * 100)
PAIRS = st.lists(st.tuples(KEYS, VALUES), max_size=8)
WRITES = st.lists(st.tuples(KEYS, st.none() | VALUES), max_size=6)


def within(model: Model, start: bytes | None, stop: bytes | None) -> Pairs:
    return [
        (key, value)
        for key, value in sorted(model.items())
        if (start is None or start <= key) and (stop is None or key < stop)
    ]


def put(model: Model, key: bytes, value: bytes | None) -> None:
    if value is None:
        model.pop(key, None)
    else:
        model[key] = value


class Machine(RuleBasedStateMachine):
    def __init__(self) -> None:
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.model: Model = {}
        self.open()

    def open(self) -> None:
        self.db = skipstone.open(self.folder, durability="buffered", memtable_bytes=16 << 10)
        self.real = self.db.keyspace("k", partitions=2)
        self.snapshots: list[tuple[skipstone.Snapshot, Model]] = []

    def teardown(self) -> None:
        self.db.close()
        shutil.rmtree(self.folder)

    @rule(key=KEYS, value=VALUES)
    def set_item(self, key: bytes, value: bytes) -> None:
        self.real[key] = self.model[key] = value

    @rule(key=KEYS)
    def get_and_delete(self, key: bytes) -> None:
        assert (key in self.real, self.real.get(key, 7)) == (
            key in self.model,
            self.model.get(key, 7),
        )
        if key in self.model:
            assert self.real[key] == self.model[key]
            del self.real[key], self.model[key]
        else:
            with pytest.raises(KeyError):
                del self.real[key]

    @rule(key=KEYS)
    def pop(self, key: bytes) -> None:
        assert self.real.pop(key, None) == self.model.pop(key, None)

    @rule()
    def pop_item(self) -> None:
        if self.model:
            first = min(self.model)
            assert self.real.popitem() == (first, self.model.pop(first))

    @rule(key=KEYS, value=VALUES)
    def set_default(self, key: bytes, value: bytes) -> None:
        assert self.real.setdefault(key, value) == self.model.setdefault(key, value)

    @rule(pairs=PAIRS)
    def update_many(self, pairs: Pairs) -> None:
        self.real.update(pairs)
        self.model.update(pairs)

    @rule(key=KEYS)
    def update_one(self, key: bytes) -> None:
        def change(old: bytes | None) -> bytes | None:
            return b"new" if old is None else old[1:] or None

        put(self.model, key, change(self.model.get(key)))
        assert self.real.update(key, change) == self.model.get(key)

    @rule(key=KEYS, guess=st.none() | VALUES, is_right=st.booleans(), new=st.none() | VALUES)
    def swap(self, key: bytes, guess: bytes | None, is_right: bool, new: bytes | None) -> None:
        expected = self.model.get(key) if is_right else guess
        assert self.real.compare_and_swap(key, expected, new) == (expected == self.model.get(key))
        if expected == self.model.get(key):
            put(self.model, key, new)

    @rule(pairs=PAIRS)
    def insert_absent(self, pairs: Pairs) -> None:
        for (key, value), found in zip(pairs, self.real.multi_insert_if_absent(pairs), strict=True):
            assert found == self.model.get(key)
            self.model.setdefault(key, value)

    @rule(pairs=PAIRS, replace=st.booleans(), in_place=st.booleans())
    def ingest(self, pairs: Pairs, replace: bool, in_place: bool) -> None:
        keys, values = [key for key, _ in pairs], [value for _, value in pairs]
        column = pa.array(values, pa.binary()) if in_place else values
        self.real.ingest(pa.array(keys, pa.binary()), column, replace=replace)
        self.model = ({} if replace else self.model) | dict(pairs)

    @rule(start=st.none() | KEYS, stop=st.none() | KEYS)
    def remove_range(self, start: bytes | None, stop: bytes | None) -> None:
        self.real.remove_range(start, stop)
        for key, _ in within(self.model, start, stop):
            del self.model[key]

    @rule(prefix=KEYS)
    def scan_and_remove_prefix(self, prefix: bytes) -> None:
        matches = [key for key in sorted(self.model) if key.startswith(prefix)]
        assert list(self.real.keys(prefix=prefix)) == matches
        self.real.remove_prefix(prefix)
        for key in matches:
            del self.model[key]

    @rule(writes=WRITES, kind=st.sampled_from(["batch", "transaction"]), commits=st.booleans())
    def write_together(
        self, writes: Writes, kind: Literal["batch", "transaction"], commits: bool
    ) -> None:
        after = dict(self.model)
        together = self.db.batch() if kind == "batch" else self.db.transaction()
        with together:
            for key, value in writes:
                put(after, key, value)
                if value is None:
                    together.remove(self.real, key)
                else:
                    together.insert(self.real, key, value)
            if isinstance(together, skipstone.Transaction):
                assert dict(together.items(self.real)) == after
            if commits:
                self.model = after
            else:
                together.rollback()

    @rule(keys=st.lists(KEYS, max_size=20))
    def look_up_many(self, keys: list[bytes]) -> None:
        assert self.real.multi_get(keys) == [self.model.get(key) for key in keys]
        answers = self.real.multi_contains(pa.array(keys, pa.binary_view()))
        assert list(answers) == [key in self.model for key in keys]

    @rule(start=st.none() | KEYS, stop=st.none() | KEYS, reverse=st.booleans())
    def scan(self, start: bytes | None, stop: bytes | None, reverse: bool) -> None:
        scan = self.real.items(start=start, stop=stop, reverse=reverse)
        assert list(scan) == sorted(within(self.model, start, stop), reverse=reverse)

    @rule()
    def take_snapshot(self) -> None:
        self.snapshots = [*self.snapshots[-2:], (self.db.snapshot(), dict(self.model))]

    @rule(step=st.sampled_from(["flush", "compact", "reopen"]))
    def upkeep(self, step: str) -> None:
        if step == "reopen":
            self.db.close()
            self.open()
        else:
            getattr(self.real, step)()

    @invariant()
    def agree(self) -> None:
        assert list(self.real.items()) == sorted(self.model.items())
        assert (len(self.real), bool(self.real)) == (len(self.model), bool(self.model))
        for snapshot, model in self.snapshots:
            assert list(snapshot.items(self.real)) == sorted(model.items())


TestMachine = Machine.TestCase
TestMachine.settings = settings(
    max_examples=40, stateful_step_count=40, deadline=None, derandomize=True, database=None
)
