import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from servers import Server

# Being told to end is then like Ctrl-C, which runs the code that stops the servers.
for ending in (signal.SIGTERM, signal.SIGHUP):
    signal.signal(ending, signal.default_int_handler)


@pytest.fixture
def server(tmp_path: Path) -> Iterator[Server]:
    with Server(tmp_path) as running:
        yield running
