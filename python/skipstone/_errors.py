"""The exceptions, which are grouped by what the caller can do about them."""


class Error(Exception):
    """The base of the store's and the filters' exceptions."""

    def __init_subclass__(cls) -> None:
        # Tracebacks and pickles should have the public name.
        if cls.__module__ == __name__:
            cls.__module__ = "skipstone"

    __module__ = "skipstone"


class InvalidInputError(Error, ValueError):
    """Change the call: an argument is wrong or past a limit."""


class NotFoundError(Error, LookupError):
    """Check the name: there is no such store, keyspace or export."""


class ConflictError(Error):
    """Look at the data again: it is not as the call requires. Nothing was written."""


class LockedError(Error):
    """Wait, or open it read-only: the store is open for writing elsewhere."""


class ReadOnlyError(Error):
    """Open the store for writing."""


class ClosedError(Error):
    """The store has been closed, or this handle has ended."""


class ForkedError(ClosedError):
    """The store was opened for writing by a parent process, and only that may use it."""


class IoError(Error, OSError):
    """Remove the cause, such as a full disk, and try again. Nothing acknowledged was lost."""


class NeedsReopenError(Error):
    """Reopen the store to write again: a sync failed. Reads go on."""


class DamagedError(Error):
    """Bytes are not the ones that were written. For a file, `path` and `offset` say where."""

    def __init__(self, message: str, path: str | None = None, offset: int | None = None) -> None:
        super().__init__(message)
        self.path = path
        self.offset = offset


class UnsupportedError(Error):
    """Use a newer release: this one cannot read the format."""
