// Asks a sharded filter from TypeScript, by the rules in docs/scaling-out.md.
//
// Usage: node check.js HOST PORT NAME ITEM...

import { crc32 } from "node:zlib";

import { Cluster } from "ioredis";

interface Layout {
  version: number;
  route: "hash" | "prefix" | "hex-prefix";
  keys: "text" | "hex";
  shards: { key: string; items: number; sentinels: string[] }[];
}

function decode(keys: Layout["keys"], word: string): Buffer {
  if (keys === "text") return Buffer.from(word);
  const digits = word.replace(/^0x/i, "");
  // Buffer.from would stop quietly at the first bad digit.
  if (!/^([0-9a-f]{2})+$/i.test(digits)) throw new Error(`${word} is not hexadecimal`);
  return Buffer.from(digits, "hex");
}

function position(route: Layout["route"], item: Buffer): number {
  if (route === "hash") return crc32(item);
  return route === "prefix" ? item.readUInt32BE() : parseInt(item.toString("latin1", 0, 8), 16);
}

/** Whether each word may be in the filter. After an error from a rebuild, call again. */
async function containsMany(cluster: Cluster, name: string, words: string[]): Promise<boolean[]> {
  const fields = await cluster.hgetall(`${name}:layout`);
  const layout = JSON.parse(fields[fields.current ?? ""] ?? "null") as Layout | null;
  if (layout?.version !== 1) throw new Error(`${name} is not a filter that this program can read`);

  const items = words.map((word) => decode(layout.keys, word));
  const placed = items.map((item, place) => {
    const shard = Math.floor((position(layout.route, item) * layout.shards.length) / 2 ** 32);
    return { item, place, shard };
  });
  const answers = items.map(() => false);
  await Promise.all(
    layout.shards.map(async ({ key, items: least, sentinels }, index) => {
      const asked = placed.filter(({ shard }) => shard === index);
      if (asked.length === 0) return;
      const replies = await cluster
        .pipeline()
        .exists(key)
        .call("BF.CARD", key)
        .call("BF.MEXISTS", key, ...sentinels, ...asked.map(({ item }) => item))
        .exec();
      const [exists, count, found] = (replies ?? []).map(([error, reply]) => {
        if (error) throw error;
        return reply;
      }) as [number, number, number[]];
      const marks = found.splice(0, sentinels.length);
      if (!exists || count < least || !marks.every(Boolean)) {
        throw new Error(`shard ${key} is missing or has lost items`);
      }
      asked.forEach(({ place }, at) => (answers[place] = Boolean(found[at])));
    }),
  );
  return answers;
}

const [host = "", port = "", name = "", ...words] = process.argv.slice(2);
const cluster = new Cluster([{ host, port: Number(port) }]);
try {
  console.log(JSON.stringify(await containsMany(cluster, name, words)));
} finally {
  cluster.disconnect();
}
