"""Runs the manual's examples as programs, on a real Parquet file and the peers' real stores."""

import re
import subprocess
import sys
from pathlib import Path

import lmdb
import plyvel
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rocksdict

import skipstone

ROOT = Path(__file__).parents[2]
OLD_DATA = {number.to_bytes(3): bytes(number % 50) for number in range(0, 9000, 3)}
URLS = [f"https://example.com/{number * number % 70_001}" for number in range(150_000)]


def write_inputs(folder: Path) -> None:
    pq.write_table(pa.table({"url": URLS, "row": range(len(URLS))}), folder / "pages.parquet")
    rocks = rocksdict.Rdict(str(folder / "old.rocksdb"), rocksdict.Options(raw_mode=True))
    with (
        plyvel.DB(str(folder / "old.leveldb"), create_if_missing=True) as level,
        lmdb.open(str(folder / "old.lmdb")) as env,
        env.begin(write=True) as txn,
    ):
        for store in rocks, level, txn:
            for key, value in [*OLD_DATA.items(), (b"deleted", b"")]:
                store.put(key, value)
            store.delete(b"deleted")
    rocks.close()


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Where all the examples have run, in order."""
    folder = tmp_path_factory.mktemp("examples")
    write_inputs(folder)
    names = ["docs/python.md", "python/README.md", "README.md"]
    pages = "".join((ROOT / name).read_text() for name in names)
    examples = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    assert len(examples) >= 10
    for number, example in enumerate(examples):
        (folder / f"example{number}.py").write_text(example)
        subprocess.run([sys.executable, f"example{number}.py"], cwd=folder, check=True)
    return folder


def test_the_first_row_of_each_url_is_kept(folder: Path) -> None:
    first_rows: dict[str, int] = {}
    for row, url in enumerate(URLS):
        first_rows.setdefault(url, row)
    assert pq.read_table(folder / "unique.parquet")["row"].to_pylist() == list(first_rows.values())


@pytest.mark.parametrize("peer", ["rocksdb", "leveldb", "lmdb"])
def test_a_peers_store_arrives_whole(folder: Path, peer: str) -> None:
    with skipstone.open(folder / f"from-{peer}.store", create=False) as db:
        assert dict(db.keyspace("default").items()) == OLD_DATA


def test_the_benchmark_runs_and_gets_right_answers() -> None:
    small = ["--entries=2000", "--rounds=1", "--load-rounds=1"]
    command = [sys.executable, str(ROOT / "python/benches/compare.py"), *small]
    assert "| single buffered writes |" in subprocess.check_output(command, text=True)
