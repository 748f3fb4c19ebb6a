"""Skipstone and its peers behind one interface, each tuned and used in its quickest way."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
import plyvel
import rocksdict
from numpy.typing import NDArray

import skipstone

Rows = NDArray[np.uint8]
Pair = tuple[bytes, bytes]

# The peers' caches hold all of the data. Skipstone has its default budget.
CACHE_BYTES = 4 << 30
MEMTABLE_BYTES = 64 << 20


def as_list(rows: Rows) -> list[bytes]:
    """The quickest way from an array to bytes objects."""
    items: list[bytes] = rows.view(f"V{rows.shape[1]}").ravel().tolist()
    return items


def sorted_chunks(keys: Rows, values: Rows) -> Iterator[Iterable[Pair]]:
    """The peers load far quicker in key order. Eight bytes are enough to sort these random keys."""
    order = keys.view(">u8")[:, 0].astype(np.uint64).argsort()
    for start in range(0, len(order), 4096):
        chunk = order[start : start + 4096]
        yield zip(as_list(keys.take(chunk, 0)), as_list(values.take(chunk, 0)), strict=True)


class Store:
    """What a peer does unless it has something better."""

    get: Callable[[bytes], bytes | None]
    put: Callable[[bytes, bytes], object]

    def __init__(self, path: Path) -> None:
        self.path = path

    def ingest(self, keys: Rows, values: Rows) -> None:
        """Loads unsorted arrays, durably."""
        raise NotImplementedError

    def items(self) -> Iterable[Pair]:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def put_each(self, pairs: list[Pair]) -> None:
        """Commits each pair on its own, so that it survives a killed process."""
        put = self.put
        for key, value in pairs:
            put(key, value)

    def multi_get(self, keys: list[bytes]) -> list[bytes | None]:
        return list(map(self.get, keys))

    def multi_contains(self, keys: Rows) -> NDArray[np.bool_]:
        return np.array([value is not None for value in self.multi_get(as_list(keys))])


class Skipstone(Store):
    def __init__(self, path: Path) -> None:
        self.db = skipstone.open(path, durability="buffered")
        self.keyspace = self.db.keyspace("bench")
        self.get, self.put = self.keyspace.get, self.keyspace.insert

    def ingest(self, keys: Rows, values: Rows) -> None:
        self.keyspace.ingest(keys, values)

    def multi_get(self, keys: list[bytes]) -> list[bytes | None]:
        return self.keyspace.multi_get(keys)

    def multi_contains(self, keys: Rows) -> NDArray[np.bool_]:
        answers: NDArray[np.bool_] = self.keyspace.multi_contains(keys)
        return answers

    def items(self) -> Iterable[Pair]:
        return self.keyspace.items()

    def close(self) -> None:
        self.db.close()


class Lmdb(Store):
    """Reads share one transaction. A loop of `get` is quicker than the cursor's `getmulti`."""

    def __init__(self, path: Path) -> None:
        self.env = lmdb.open(
            str(path), map_size=16 << 30, sync=False, metasync=False, writemap=True, meminit=False
        )
        self.begin_reading()

    def begin_reading(self) -> None:
        self.reading = self.env.begin()
        self.get = self.reading.get

    def ingest(self, keys: Rows, values: Rows) -> None:
        self.reading.abort()
        with self.env.begin(write=True) as writing:
            cursor = writing.cursor()
            for pairs in sorted_chunks(keys, values):
                cursor.putmulti(pairs, append=True)
        self.env.sync(True)
        self.begin_reading()

    def put_each(self, pairs: list[Pair]) -> None:
        # An open reader would keep pages from being reused.
        self.reading.abort()
        begin = self.env.begin
        for key, value in pairs:
            writing = begin(None, None, True)
            writing.put(key, value)
            writing.commit()
        self.begin_reading()

    def items(self) -> Iterable[Pair]:
        cursor: Iterable[Pair] = self.reading.cursor()
        return cursor

    def close(self) -> None:
        self.env.close()


class Rocksdict(Store):
    maps_files = False

    def __init__(self, path: Path) -> None:
        table = rocksdict.BlockBasedOptions()
        table.set_bloom_filter(10, False)
        table.set_block_cache(rocksdict.Cache.new_hyper_clock_cache(CACHE_BYTES, 4096))
        table.set_data_block_index_type(rocksdict.DataBlockIndexType.binary_and_hash())
        table.set_block_restart_interval(4)
        self.options = options = rocksdict.Options(raw_mode=True)
        options.set_block_based_table_factory(table)
        options.set_compression_type(rocksdict.DBCompressionType.none())
        options.set_write_buffer_size(MEMTABLE_BYTES)
        options.set_memtable_prefix_bloom_ratio(0.02)
        options.set_memtable_whole_key_filtering(True)
        options.set_allow_mmap_reads(self.maps_files)
        self.path = path
        self.db: Any = rocksdict.Rdict(str(path), options)
        if self.maps_files:
            reads = rocksdict.ReadOptions()
            reads.set_verify_checksums(False)
            self.db.set_read_options(reads)
        self.get, self.put = self.db.get, self.db.put

    def ingest(self, keys: Rows, values: Rows) -> None:
        file, writer = str(self.path / "load.tmp"), rocksdict.SstFileWriter(self.options)
        writer.open(file)
        for pairs in sorted_chunks(keys, values):
            for key, value in pairs:
                writer[key] = value
        writer.finish()
        how = rocksdict.IngestExternalFileOptions()
        how.set_move_files(True)
        self.db.ingest_external_file([file], how)

    def multi_get(self, keys: list[bytes]) -> list[bytes | None]:
        values: list[bytes | None] = self.db.get(keys)
        return values

    def items(self) -> Iterable[Pair]:
        items: Iterable[Pair] = self.db.items()
        return items

    def close(self) -> None:
        self.db.close()


class RocksdictMapped(Rocksdict):
    """With `allow_mmap_reads`, and without checksums, which it would check on every read."""

    maps_files = True


class Plyvel(Store):
    def __init__(self, path: Path) -> None:
        self.db = plyvel.DB(
            str(path),
            create_if_missing=True,
            compression=None,
            bloom_filter_bits=10,
            lru_cache_size=CACHE_BYTES,
            write_buffer_size=MEMTABLE_BYTES,
            max_file_size=MEMTABLE_BYTES,
        )
        self.get, self.put = self.db.get, self.db.put

    def ingest(self, keys: Rows, values: Rows) -> None:
        for pairs in sorted_chunks(keys, values):
            with self.db.write_batch() as batch:
                put = batch.put
                for key, value in pairs:
                    put(key, value)
        self.db.delete(b"", sync=True)

    def items(self) -> Iterable[Pair]:
        items: Iterable[Pair] = self.db.iterator()
        return items

    def close(self) -> None:
        self.db.close()


STORES: dict[str, type[Store]] = {
    "skipstone": Skipstone,
    "lmdb": Lmdb,
    "rocksdict": Rocksdict,
    "rocksdict, mmap": RocksdictMapped,
    "plyvel": Plyvel,
}
