"""An embedded LSM key-value store that is built for fast lookups, and its filters.

with skipstone.open("path") as db:
    fruit = db.keyspace("fruit")
    fruit["apple"] = "red"
    fruit.multi_get(["apple", "pear"])  # [b"red", None]
"""

from collections.abc import MutableMapping as _MutableMapping

from ._errors import (
    ClosedError,
    ConflictError,
    DamagedError,
    Error,
    ForkedError,
    InvalidInputError,
    IoError,
    LockedError,
    NeedsReopenError,
    NotFoundError,
    ReadOnlyError,
    UnsupportedError,
)
from ._native import (
    Batch,
    Bloom,
    Db,
    Ingestion,
    Keyspace,
    RangeFilter,
    Ribbon,
    ScalableBloom,
    Scan,
    Snapshot,
    Transaction,
    __version__,
    open,
    repair,
    restore,
    verify,
)
from ._support import Report

_MutableMapping.register(Keyspace)

__all__ = [
    "Batch",
    "Bloom",
    "ClosedError",
    "ConflictError",
    "DamagedError",
    "Db",
    "Error",
    "ForkedError",
    "Ingestion",
    "InvalidInputError",
    "IoError",
    "Keyspace",
    "LockedError",
    "NeedsReopenError",
    "NotFoundError",
    "RangeFilter",
    "ReadOnlyError",
    "Report",
    "Ribbon",
    "ScalableBloom",
    "Scan",
    "Snapshot",
    "Transaction",
    "UnsupportedError",
    "__version__",
    "open",
    "repair",
    "restore",
    "verify",
]
