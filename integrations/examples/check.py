"""Asks a sharded filter from Python, by the rules in docs/scaling-out.md.

Usage: check.py HOST PORT NAME ITEM...
"""

import json
import sys
import zlib
from collections import defaultdict
from collections.abc import Sequence

from redis.cluster import RedisCluster


def position(route: str, item: bytes) -> int:
    if route == "hash":
        return zlib.crc32(item)
    return int.from_bytes(item[:4]) if route == "prefix" else int(item[:8], 16)


def decode(keys: str, word: str) -> bytes:
    return bytes.fromhex(word.lower().removeprefix("0x")) if keys == "hex" else word.encode()


def contains_many(cluster: RedisCluster, name: str, words: Sequence[str]) -> list[bool]:
    """Whether each word may be in the filter. After a LookupError from a rebuild, call again."""
    fields = cluster.hgetall(f"{name}:layout")
    layout = json.loads(fields[fields[b"current"]])
    if layout["version"] != 1:
        raise ValueError("the layout is newer than this program")
    shards = layout["shards"]
    items = [decode(layout["keys"], word) for word in words]

    places: defaultdict[int, list[int]] = defaultdict(list)
    for place, item in enumerate(items):
        places[position(layout["route"], item) * len(shards) >> 32].append(place)

    answers = [False] * len(items)
    for index, asked in places.items():
        key, sentinels = shards[index]["key"], shards[index]["sentinels"]
        pipeline = cluster.pipeline(transaction=False)
        pipeline.execute_command("EXISTS", key)
        pipeline.execute_command("BF.CARD", key)
        pipeline.execute_command("BF.MEXISTS", key, *sentinels, *(items[place] for place in asked))
        exists, count, replies = pipeline.execute()
        marks, found = replies[: len(sentinels)], replies[len(sentinels) :]
        if not exists or count < shards[index]["items"] or not all(marks):
            raise LookupError(f"shard {key} is missing or has lost items")
        for place, answer in zip(asked, found, strict=True):
            answers[place] = bool(answer)
    return answers


if __name__ == "__main__":
    host, port, name, *words = sys.argv[1:]
    with RedisCluster(host, int(port)) as connection:
        print(json.dumps(contains_many(connection, name, words)))
