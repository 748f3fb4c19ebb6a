"""The parts of the classes that are simpler in Python. The native module calls them."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Literal

from . import _native


class Report(dict[str, Any]):
    """Statistics or an explanation: a dict of plain data, whose fields are also attributes."""

    __module__ = "skipstone"
    _text: str | None = None

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the report has no field {name!r}") from None

    def __str__(self) -> str:
        return self._text or super().__str__()


def report(fields: str, text: str | None) -> Report:
    result: Report = json.loads(fields, object_hook=Report)
    result._text = text
    return result


def reopener(
    path: str,
    memory_budget: int | None,
    read_mode: Literal["mmap", "pread"],
    max_open_files: int | None,
) -> Callable[[], _native.Db]:
    """A function that opens the same store, even if a link or the working directory changes."""
    return functools.partial(
        _native.open,
        path if path.lower().startswith("s3://") else os.path.realpath(path),
        read_only=True,
        memory_budget=memory_budget,
        read_mode=read_mode,
        max_open_files=max_open_files,
    )


def mappings_equal(keyspace: _native.Keyspace, other: object) -> Any:
    """Compares as dicts do, but without holding the keyspace in memory."""
    if not isinstance(other, Mapping):
        return NotImplemented
    if keyspace is other:
        return True
    if len(keyspace) != len(other):
        return False
    return all(key in other and other[key] == value for key, value in keyspace.iter())


# The standard views would look each key up, and so be slow and see more than one moment.


class _View:
    _mapping: _native.Keyspace

    def __bool__(self) -> bool:
        return bool(self._mapping)


def items(mapping: Any) -> Iterator[tuple[object, object]]:
    """The pairs of something that has only `keys` and `__getitem__`."""
    return ((key, mapping[key]) for key in mapping.keys())


def _as_stored(value: object) -> object:
    return value.encode() if isinstance(value, str) else value


class Keys(_View, KeysView[bytes]):
    def __iter__(self) -> Iterator[bytes]:
        return self._mapping.keys(reverse=False)

    def __reversed__(self) -> Iterator[bytes]:
        return self._mapping.keys(reverse=True)


class Values(_View, ValuesView[bytes]):
    def __iter__(self) -> Iterator[bytes]:
        return self._mapping.values(reverse=False)

    def __reversed__(self) -> Iterator[bytes]:
        return self._mapping.values(reverse=True)

    def __contains__(self, value: object) -> bool:
        stored = _as_stored(value)
        return any(each == stored for each in self)


class Items(_View, ItemsView[bytes, bytes]):
    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        return self._mapping.items(reverse=False)

    def __reversed__(self) -> Iterator[tuple[bytes, bytes]]:
        return self._mapping.items(reverse=True)

    def __contains__(self, item: Any) -> bool:
        key, value = item
        return value is not None and self._mapping.get(key) == _as_stored(value)
