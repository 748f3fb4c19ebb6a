"""The entry points of the `skipstone` and `sstdump` programs, which are in the native module."""

import signal
import sys

from ._native import run_program


def _run(name: str) -> int:
    # The programs deal with Ctrl-C themselves. If it is being ignored, it stays so.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_program([name, *sys.argv[1:]])


def skipstone() -> int:
    return _run("skipstone")


def sstdump() -> int:
    return _run("sstdump")
