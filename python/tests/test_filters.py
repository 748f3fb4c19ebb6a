"""The filters on their own."""

import copy
import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import skipstone
from skipstone import Bloom, RangeFilter, Ribbon, ScalableBloom

Filter = Bloom | ScalableBloom | Ribbon
PRESENT, ABSENT = np.random.default_rng(1).integers(0, 256, (2, 100_000, 16), dtype=np.uint8)


def filled(bloom: Bloom | ScalableBloom) -> Filter:
    assert bloom.update(PRESENT) == bloom.keys() > 0.98 * len(PRESENT)
    return bloom


@pytest.mark.parametrize(
    "build",
    [
        lambda: filled(Bloom(len(PRESENT), 0.01)),
        lambda: filled(ScalableBloom(1000, 0.01)),
        lambda: Ribbon(PRESENT, 0.01),
    ],
)
def test_a_filter_keeps_its_keys_and_its_rate(build: Callable[[], Filter]) -> None:
    built = build()
    maybes = built.contains_many(ABSENT)
    assert maybes.mean() == pytest.approx(built.expected_rate(), rel=0.15)
    assert built.expected_rate() < 0.0105
    data = built.to_bytes()
    for same in built, built.from_bytes(bytearray(data)), pickle.loads(pickle.dumps(built)):
        assert same.contains_many(PRESENT).all()
        assert [bytes(row) in same for row in ABSENT[:2000]] == maybes[:2000].tolist()
    assert len(data) == built.size_bytes()
    for bad in data[:-1], data[:99] + bytes([data[99] ^ 1]) + data[100:], b"":
        with pytest.raises(skipstone.DamagedError):
            built.from_bytes(bad)


def test_blooms_are_added_to_copied_and_united() -> None:
    ash, oak = Bloom(100), Bloom(100)
    assert [ash.add("ash"), ash.add(b"ash"), oak.add("oak")] == [True, False, True]
    other = copy.copy(ash)
    other.add("elm")
    assert (ash | oak).contains_many(["ash", "elm", "oak"]) == [True, False, True]
    oak |= other
    oak |= oak
    assert (oak.contains("elm"), oak.estimated_keys(), "oak" in ash) == (True, 3, False)
    with pytest.raises(skipstone.InvalidInputError, match="one shape"):
        ash.union(Bloom(100_000))


def test_a_range_filter() -> None:
    trees = pickle.loads(pickle.dumps(RangeFilter(["yew", "ash"])))
    assert [trees.may_contain_range("a", "b"), trees.may_contain_range("elm", "oak")] == [
        True,
        False,
    ]
    assert [trees.may_contain_prefix("ye"), trees.may_contain_prefix("z")] == [True, False]


def test_bad_arguments() -> None:
    with pytest.raises(ValueError, match="false-positive rate"):
        Ribbon([], 1.5)
    with pytest.raises(ValueError, match="64-bit hashes"):
        Bloom(1 << 60)
    with pytest.raises(skipstone.UnsupportedError):
        Bloom.from_bytes(Ribbon(["a"]).to_bytes())


@pytest.mark.parametrize("kind", [Bloom, ScalableBloom])
def test_threads_share_a_filter_and_lose_no_key(kind: type[Bloom | ScalableBloom]) -> None:
    bloom = kind(len(PRESENT) if kind is Bloom else 100)

    def add_and_ask(part: int) -> bool:
        keys = PRESENT[part::100]
        bloom.update(keys[100:])
        for row in keys[:100]:
            bloom.add(bytes(row))
        return bool(bloom.contains_many(keys).all())

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(add_and_ask, range(100)))
    assert bloom.contains_many(PRESENT).all()
