// Asks a sharded filter from TypeScript, by the rules in docs/scaling-out.md.
//
// Usage: node check.js HOST PORT NAME ITEM...

import { crc32 } from "node:zlib";

import { Cluster } from "ioredis";

interface Layout {
  version: number;
  route: "hash" | "prefix" | "hex-prefix";
  shards: { key: string; items: number }[];
}

function position(route: Layout["route"], item: Buffer): number {
  if (route === "hash") return crc32(item);
  return route === "prefix" ? item.readUInt32BE() : parseInt(item.toString("latin1", 0, 8), 16);
}

/** Whether each item may be in the filter. After an error from a rebuild, call again. */
async function containsMany(cluster: Cluster, name: string, items: Buffer[]): Promise<boolean[]> {
  const fields = await cluster.hgetall(`${name}:layout`);
  const layout = JSON.parse(fields[fields.current ?? ""] ?? "null") as Layout | null;
  if (layout?.version !== 1) throw new Error(`${name} is not a filter that this program can read`);

  const placed = items.map((item, place) => {
    const shard = Math.floor((position(layout.route, item) * layout.shards.length) / 2 ** 32);
    return { item, place, shard };
  });
  const answers = items.map(() => false);
  await Promise.all(
    layout.shards.map(async ({ key, items: least }, index) => {
      const asked = placed.filter(({ shard }) => shard === index);
      if (asked.length === 0) return;
      const replies = await cluster
        .multi()
        .exists(key)
        .call("BF.CARD", key)
        .call("BF.MEXISTS", key, ...asked.map(({ item }) => item))
        .exec();
      const [exists, count, found] = (replies ?? []).map(([error, reply]) => {
        if (error) throw error;
        return reply;
      }) as [number, number, number[]];
      if (!exists || count < least) throw new Error(`shard ${key} is missing or has lost items`);
      asked.forEach(({ place }, at) => (answers[place] = Boolean(found[at])));
    }),
  );
  return answers;
}

const [host = "", port = "", name = "", ...words] = process.argv.slice(2);
const cluster = new Cluster([{ host, port: Number(port) }]);
try {
  const items = words.map((word) => Buffer.from(word));
  console.log(JSON.stringify(await containsMany(cluster, name, items)));
} finally {
  cluster.disconnect();
}
