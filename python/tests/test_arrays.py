"""Every layout of NumPy and Arrow gives the answers that a list gives, or a clear error."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import skipstone
from skipstone import Keyspace

# Random digests, of which some end in zero bytes.
ROWS = np.random.default_rng(1).integers(0, 256, (40, 16), dtype=np.uint8)
ROWS[::3, -2:] = 0
DIGESTS = [row.tobytes() for row in ROWS]
# Some fit in an Arrow view, and some don't.
WORDS = ["", *(f"é{number}" * (number % 7 + 1) for number in range(39))]
TEXT = [word.encode() for word in WORDS]
TYPES = [
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
    pa.string(),
    pa.large_string(),
    pa.string_view(),
]

LAYOUTS: dict[str, tuple[Any, list[bytes]]] = {
    "rows": (ROWS, DIGESTS),
    "every other row, backwards": (ROWS[::-2], DIGESTS[::-2]),
    "part of each row": (ROWS[5:, 3:11], [key[3:11] for key in DIGESTS[5:]]),
    "every other byte, backwards": (ROWS[:, ::-2], [key[::-2] for key in DIGESTS]),
    "Fortran order": (np.asfortranarray(ROWS), DIGESTS),
    "broadcast": (np.broadcast_to(ROWS[0], (3, 16)), DIGESTS[:1] * 3),
    "no rows": (ROWS[:0], []),
    "empty rows": (ROWS[:2, :0], [b"", b""]),
    "void": (ROWS.view("V16").ravel()[::2], DIGESTS[::2]),
    "objects": (np.array(DIGESTS, dtype=object), DIGESTS),
    "unicode": (np.array(WORDS), TEXT),
    "NumPy strings": (np.array(WORDS, dtype=np.dtypes.StringDType()), TEXT),
    **{str(kind): (pa.array(WORDS, kind), TEXT) for kind in TYPES},
    **{
        f"{kind}, sliced": (pa.array([None, *WORDS, None], kind)[10:-1], TEXT[9:]) for kind in TYPES
    },
    "fixed size, sliced": (pa.array(DIGESTS, pa.binary(16))[7:30], DIGESTS[7:30]),
    "uuid": (pa.array(DIGESTS, pa.uuid()), DIGESTS),
    "chunks": (pa.chunked_array([[], TEXT[:9], [], TEXT[9:], []], pa.binary())[3:], TEXT[3:]),
    "no chunks": (pa.chunked_array([], pa.string()), []),
    "no type": (pa.array([]), []),
    "dictionary, sliced": (pa.array(WORDS * 2).dictionary_encode()[30:], (TEXT * 2)[30:]),
    "dictionary of a slice": (
        pa.DictionaryArray.from_arrays(pa.array([2, 0], pa.int16()), pa.array(WORDS)[5:]),
        [TEXT[7], TEXT[5]],
    ),
    "polars binary": (pl.Series(DIGESTS)[3:], DIGESTS[3:]),
    "polars chunks": (pl.concat([pl.Series(WORDS), pl.Series(WORDS)], rechunk=False), TEXT * 2),
    "polars categorical": (pl.Series(WORDS, dtype=pl.Categorical), TEXT),
    "pandas text": (pd.Series(WORDS)[::2], TEXT[::2]),
    "pandas bytes": (pd.Series(DIGESTS), DIGESTS),
    "pandas categorical": (pd.Series(WORDS, dtype="category"), TEXT),
    "pandas index": (pd.Index(WORDS), TEXT),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_reads_as_its_list(seen: Keyspace, layout: str) -> None:
    array, keys = LAYOUTS[layout]
    model = {key: key[::-1] for key in keys[::2]}
    seen.update(model)
    assert seen.multi_get(array) == [model.get(key) for key in keys]
    answers = seen.multi_contains(array)
    assert (answers.dtype, answers.tolist()) == (bool, [key in model for key in keys])
    assert skipstone.Ribbon(array).to_bytes() == skipstone.Ribbon(keys).to_bytes()
    seen.ingest(array, array, replace=True)
    assert dict(seen) == {key: key for key in keys}


@pytest.mark.parametrize(
    ("array", "message"),
    [
        *(
            (pa.array(["a"] * 12 + [None], kind)[3:], "row 9 of the column is null")
            for kind in TYPES
        ),
        (pa.chunked_array([["a", "b"], ["c", None]]), "row 3 of the column is null"),
        (pa.array([b"a", None], pa.binary(1)), "row 1 of the column is null"),
        (pa.array(["a", None]).dictionary_encode(), "row 1 of the column is null"),
        (pa.array(["a", None]).dictionary_encode("encode"), "row 1 of the column is null"),
        (
            pa.DictionaryArray.from_arrays([5], ["a"], safe=False),
            "row 0 of the column is malformed",
        ),
        (pa.nulls(1), "row 0 of the column is null"),
        (pl.Series(["a", None]), "row 1 of the column is null"),
        (pd.Series(["a", None]), "row 1 of the column is null"),
        (np.ma.MaskedArray(ROWS, ROWS == 0), "masked array"),
        (pa.array([1, 2]), "expected a binary or string column"),
        (pa.table({"key": ["a"]}), "pick one of its columns"),
        (pd.DataFrame({"key": ["a"]}), "pick one of its columns"),
        (ROWS[0], "not a 1-D array of uint8"),
        (ROWS.astype(np.int64), "not a 2-D array of int64"),
        (np.array(DIGESTS), "trailing zero bytes"),
        (list(np.array(DIGESTS)), "trailing zero bytes"),
        ("one key", "not str"),
        (b"one key", "not bytes"),
        (["a", None], "not NoneType"),
    ],
    ids=lambda argument: argument if isinstance(argument, str) else type(argument).__name__,
)
def test_what_cannot_be_read_is_refused(seen: Keyspace, array: Any, message: str) -> None:
    calls: list[Callable[[Any], object]] = [
        seen.multi_get,
        seen.multi_contains,
        lambda keys: seen.ingest(keys, b""),
        lambda keys: seen.multi_insert_if_absent(keys, b""),
        skipstone.Bloom(10).contains_many,
    ]
    for call in calls:
        with pytest.raises((TypeError, skipstone.InvalidInputError), match=message):
            call(array)
    assert not seen


def test_a_series_is_never_read_as_other_bytes(seen: Keyspace) -> None:
    digests = [b"ab\0d", b"abc\0", b"wxyz"]
    seen.ingest(digests, b"")
    with pytest.raises(skipstone.InvalidInputError, match="S type"):
        seen.multi_contains(pd.Series(np.array(digests, "S4")))
    assert list(seen.multi_contains(pl.Series(digests, dtype=pl.Object))) == [True] * 3


def test_one_row_is_a_key(seen: Keyspace) -> None:
    seen.ingest(ROWS, b"")
    assert all(row in seen for row in np.asfortranarray(ROWS))
    with pytest.raises(TypeError):
        seen.get(ROWS[0][0])


@pytest.mark.parametrize("count", [65_535, 65_536, 65_537, 140_000])
def test_long_columns_stay_in_step(seen: Keyspace, count: int) -> None:
    rows = np.arange(count, dtype=">u4").view(np.uint8).reshape(-1, 4)
    keys = rows.view("V4").ravel().tolist()
    chunked = pa.chunked_array([keys[at : at + 30_000] for at in range(0, count, 30_000)])
    for first, second in (rows, chunked), (chunked, keys), (keys, np.asfortranarray(rows)):
        seen.ingest(first, second, replace=True)
        assert seen.multi_get(first) == keys
        with pytest.raises(skipstone.InvalidInputError, match="more keys than values"):
            seen.ingest(first, second[:-1])
        with pytest.raises(skipstone.InvalidInputError, match="fewer keys than values"):
            seen.ingest(first[:-1], second)
    assert seen.multi_insert_if_absent(chunked, b"") == keys


def test_a_long_batch_sees_one_moment(seen: Keyspace) -> None:
    def keys() -> Iterator[str]:
        yield from ["key"] * 100_000
        del seen["key"]
        yield "key"

    seen["key"] = ""
    assert seen.multi_contains(keys()) == [True] * 100_001


def test_arrow_memory_is_given_back(seen: Keyspace) -> None:
    before = pa.total_allocated_bytes()
    seen.multi_contains(pa.array(WORDS))
    seen.multi_contains(pa.chunked_array([WORDS, WORDS]))
    with pytest.raises(skipstone.InvalidInputError):
        seen.multi_contains(pa.chunked_array([[None, "a"], WORDS]))
    assert pa.total_allocated_bytes() == before


@pytest.mark.parametrize(
    ("missing", "column"),
    [
        ("numpy", "__import__('polars').Series(keys)"),
        ("pyarrow", "__import__('pandas').Series(keys)"),
    ],
)
def test_neither_library_is_needed(path: Path, missing: str, column: str) -> None:
    program = f"""if True:
        import sys
        sys.modules[{missing!r}] = None
        import skipstone
        seen, keys = skipstone.open({str(path)!r}).keyspace("seen"), ["a", "b"]
        seen["a"] = ""
        assert seen.multi_contains(keys) == list(seen.multi_contains({column})) == [True, False]"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_item_of_an_array_and_a_memoryview_are_bytes(seen: Keyspace) -> None:
    keys = np.frombuffer(b"a\0\0\0b\0\0\0", "V4")
    seen.ingest(keys, memoryview(b"one"))
    assert [seen[key] for key in keys] == [b"one", b"one"]
    with pytest.raises(TypeError):
        seen.get(np.zeros(1, [("a", "i4")])[0])
