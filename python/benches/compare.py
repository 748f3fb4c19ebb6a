"""Times Skipstone beside its Python peers, and prints Markdown tables of nanoseconds a key.

The contenders take turns within each round, a figure is the median of its rounds, and every
answer is checked. Keys are 16 random bytes, values are 100, and all files are in the page cache.
"""

import argparse
import ctypes
import itertools
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import abloom
import numpy as np
import rbloom
from stores import STORES, Pair, Rows, Store, as_list

import skipstone

KEY_BYTES, VALUE_BYTES, BATCH_KEYS, RATE = 16, 100, 1000, 0.01
Contender = TypeVar("Contender")
Work = TypeVar("Work")
random = np.random.default_rng(1)


def random_rows(count: int, width: int) -> Rows:
    return random.integers(0, 256, (count, width), dtype=np.uint8)


def settle() -> None:
    """Waits for the stores' background threads, so that none runs in another's time."""
    while True:
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


def warm_up(folder: Path) -> None:
    """Brings all stores' mapped files back into memory, since some hosts page out what has been idle."""
    madv_populate_read, maps = 22, Path("/proc/self/maps")
    for line in maps.read_text().splitlines() if maps.exists() else []:
        addresses, *_, name = line.split(maxsplit=5)
        if (file := Path(name)).is_relative_to(folder) and file.exists():
            start, end = (int(address, 16) for address in addresses.split("-"))
            # LMDB's file is mostly a hole.
            size = min(end - start, file.stat().st_size, 512 * file.stat().st_blocks)
            with file.open("rb") as source:
                for _ in range(0, size, 1 << 20):
                    source.read(1 << 20)
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), madv_populate_read)


def print_header(title: str, names: Iterable[str]) -> None:
    cells = [title, *names, "ratio"]
    print("\n|", " | ".join(cells), "|\n|---|" + "--:|" * (len(cells) - 1))


def race(
    title: str,
    contenders: Mapping[str, Contender],
    rounds: int,
    keys: int,
    prepare: Callable[[Contender], Work],
    run: Callable[[Contender, Work], bool],
) -> None:
    """Prints one row. `run` is timed, and returns whether its answers were right."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    names = list(contenders)
    for first in range(rounds):
        for name in np.roll(names, -first):
            work = prepare(contenders[name])
            settle()
            start = time.perf_counter_ns()
            is_right = run(contenders[name], work)
            times[name].append((time.perf_counter_ns() - start) / keys)
            if not is_right:
                raise SystemExit(f"{name} gave a wrong answer in {title!r}")
    ours, *peers = (statistics.median(times[name]) for name in names)
    cells = [f"{ns:,.{1 if ns < 100 else 0}f}" for ns in (ours, *peers)]
    print(f"| {title} | {' | '.join(cells)} | {min(peers) / ours:.2f} |", flush=True)


def count_found(store: Store, keys: list[bytes]) -> int:
    get, found = store.get, 0
    for key in keys:
        if get(key) is not None:
            found += 1
    return found


def count_items(store: Store) -> int:
    count = 0
    for _key, _value in store.items():
        count += 1
    return count


def batches(keys: Any) -> list[Any]:
    return [keys[at : at + BATCH_KEYS] for at in range(0, len(keys), BATCH_KEYS)]


def half_present(keys: Rows, count: int) -> Rows:
    """Stored keys in the even rows, and others in the odd ones."""
    mixed = random_rows(count, KEY_BYTES)
    mixed[::2] = random.choice(keys, count // 2)
    return mixed


def race_stores(keys: Rows, folder: Path, rounds: int, load_rounds: int) -> None:
    values, count = random_rows(len(keys), VALUE_BYTES), min(len(keys), 100_000)
    stores: dict[str, Store] = {}
    print_header(f"{len(keys):,} entries", STORES)

    def empty_store(name: str) -> Store:
        if name in stores:
            stores.pop(name).close()
            shutil.rmtree(folder / name)
        return stores.setdefault(name, STORES[name](folder / name))

    def ingest(_: str, store: Store) -> bool:
        store.ingest(keys, values)
        return True

    race(
        "`ingest` from arrays",
        {name: name for name in STORES},
        load_rounds,
        len(keys),
        empty_store,
        ingest,
    )
    stores = {name: stores[name] for name in STORES}
    sample = random.integers(0, len(keys), count)
    for name, store in stores.items():
        # This also brings each store into its cache.
        is_whole = count_items(store) == len(keys)
        if not is_whole or store.multi_get(as_list(keys[sample])) != as_list(values[sample]):
            raise SystemExit(f"{name} did not load what it was given")

    def row(title: str, prepare: Callable[[], Work], run: Callable[[Store, Work], bool]) -> None:
        warm_up(folder)
        race(title, stores, rounds, count, lambda _: prepare(), run)

    def present() -> list[bytes]:
        return as_list(random.choice(keys, count))

    def absent() -> list[bytes]:
        return as_list(random_rows(count, KEY_BYTES))

    def gets(state: str) -> None:
        row(
            f"`get`, present{state}", present, lambda store, work: count_found(store, work) == count
        )
        row(f"`get`, absent{state}", absent, lambda store, work: count_found(store, work) == 0)

    def new_pairs() -> list[Pair]:
        return list(zip(absent(), as_list(random_rows(count, VALUE_BYTES)), strict=True))

    def write(store: Store, pairs: list[Pair]) -> bool:
        store.put_each(pairs)
        return all(store.get(key) == value for key, value in itertools.islice(pairs, 0, None, 1000))

    gets("")
    row(
        "`multi_get` of a list, present",
        lambda: batches(present()),
        lambda store, work: all(all(store.multi_get(batch)) for batch in work),
    )
    row(
        "`multi_contains` of an array, half present",
        lambda: batches(half_present(keys, count)),
        lambda store, work: all(
            store.multi_contains(batch).tobytes() == b"\1\0" * (len(batch) // 2) for batch in work
        ),
    )
    warm_up(folder)
    race(
        "iterating over items",
        stores,
        load_rounds,
        len(keys),
        lambda _: len(keys),
        lambda store, all_: count_items(store) == all_,
    )
    row("single buffered writes", new_pairs, write)
    gets(", after those writes")
    for store in stores.values():
        store.close()


def count_in(bloom: Container[bytes], keys: list[bytes]) -> int:
    found = 0
    for key in keys:
        if key in bloom:
            found += 1
    return found


def race_filters(keys: Rows, rounds: int) -> None:
    count = min(len(keys), 200_000)
    filters: dict[str, Any] = {
        "skipstone": skipstone.Bloom(len(keys), RATE),
        "abloom": abloom.BloomFilter(len(keys), RATE),
        "abloom, serializable": abloom.BloomFilter(len(keys), RATE, serializable=True),
        "rbloom": rbloom.Bloom(len(keys), RATE),
    }
    for bloom, batch in itertools.product(filters.values(), batches(keys)):
        bloom.update(as_list(batch))
    print_header(f"Bloom filter of {len(keys):,} keys", filters)

    def is_plausible(found: int) -> bool:
        return count / 2 <= found < count / 2 * (1 + 3 * RATE)

    def shuffled(_: object) -> Rows:
        return random.permutation(half_present(keys, count))

    def hashed(_: object) -> list[bytes]:
        """A bytes object remembers its hash, which is the one that abloom and rbloom use."""
        return [key for key in as_list(shuffled(_)) if hash(key) is not None]

    def ask_each(bloom: Any, work: list[bytes]) -> bool:
        return is_plausible(count_in(bloom, work))

    def ask_array(bloom: Any, work: Rows) -> bool:
        if isinstance(bloom, skipstone.Bloom):
            answers = bloom.contains_many(work)
        else:
            answers = np.array([key in bloom for key in as_list(work)])
        return is_plausible(int(np.count_nonzero(answers)))

    race("`in`", filters, rounds, count, lambda _: as_list(shuffled(_)), ask_each)
    race("`in`, for keys that Python has hashed before", filters, rounds, count, hashed, ask_each)
    race("`contains_many` of an array", filters, rounds, count, shuffled, ask_array)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000, help="a multiple of 1,000")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--load-rounds", type=int, default=3, help="for loading and iterating")
    parser.add_argument("--only", choices=["stores", "filters"])
    parser.add_argument("--dir", type=Path, help="where the stores go, on a real disk")
    arguments = parser.parse_args()
    keys = random_rows(arguments.entries, KEY_BYTES)
    if arguments.only != "filters":
        with tempfile.TemporaryDirectory(dir=arguments.dir) as folder:
            race_stores(keys, Path(folder), arguments.rounds, arguments.load_rounds)
    if arguments.only != "stores":
        race_filters(keys, arguments.rounds)


if __name__ == "__main__":
    main()
