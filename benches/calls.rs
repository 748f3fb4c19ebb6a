//! Times each public call on a small store and on one ten times larger, beside the disk's floor.
//!
//! `cargo bench --bench calls [-- SMALL_ENTRIES]`. The keys are paths and the values vary in size,
//! unlike those that the store was tuned on. A cost that grows with the store shows as a ratio
//! well above 1.

use std::hint::black_box;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use skipstone::{
    Compression, Db, Durability, Iter, Keyspace, KeyspaceOptions, PrefixRule, inspect,
};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
type Pair = (String, &'static [u8]);

const KEYS_PER_TENANT: usize = 20;
const PROBES: usize = 20_000;
static TEXT: [u8; 1 << 20] = {
    let (mut text, mut state, mut at) = ([0; 1 << 20], 1u32, 0);
    while at < 4096 {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        text[at] = b'a' + (state >> 28) as u8;
        at += 1;
    }
    text
};

fn mix(number: usize) -> usize {
    (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29) as usize
}

/// Nanoseconds for each item of each piece of work.
#[derive(Default)]
struct Rows(Vec<(&'static str, f64)>);

impl Rows {
    fn time<R>(
        &mut self,
        name: &'static str,
        items: usize,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let started = Instant::now();
        let result = work()?;
        self.0.push((name, started.elapsed().as_nanos() as f64 / items as f64));
        Ok(result)
    }
}

fn expect(found: usize, wanted: usize) -> Result {
    if found == wanted { Ok(()) } else { Err(format!("found {found}, expected {wanted}").into()) }
}

fn count(
    mut scan: impl Iterator<Item = skipstone::Result<(skipstone::Key, skipstone::Value)>>,
) -> Result<usize> {
    Ok(scan
        .try_fold(0, |count, entry| entry.map(|entry| count + black_box(entry).0.len().min(1)))?)
}

fn tenant_of(pair: &Pair) -> &str {
    &pair.0[..=pair.0.find('}').expect("every key has a tag")]
}

fn load(
    db: &Db,
    pairs: &[Pair],
    mut add: impl FnMut(&mut skipstone::Batch, usize, &Pair),
) -> Result {
    for (number, some) in pairs.chunks(1000).enumerate() {
        let mut batch = db.batch();
        some.iter().zip(1000 * number..).for_each(|(pair, at)| add(&mut batch, at, pair));
        batch.commit()?;
    }
    Ok(db.flush().and_then(|()| db.wait_until_idle())?)
}

fn time_reads(rows: &mut Rows, db: &Db, keyspace: &Keyspace, pairs: &[Pair]) -> Result {
    let probes: Vec<&Pair> = (0..PROBES).map(|at| &pairs[mix(at + 1) % pairs.len()]).collect();
    let keys: Vec<String> = probes.iter().map(|pair| pair.0.clone()).collect();
    let each = |find: &dyn Fn(usize) -> Result<usize>| (0..PROBES).map(find).sum::<Result<usize>>();
    let scan = |scan: Iter| expect(count(scan)?, pairs.len());
    scan(keyspace.iter())?;
    rows.time("scan, copying each entry", pairs.len(), || scan(keyspace.iter()))?;
    rows.time("reverse scan", pairs.len(), || expect(count(keyspace.iter().rev())?, pairs.len()))?;
    rows.time("get", PROBES, || {
        expect(each(&|at| Ok(keyspace.get(&keys[at])?.iter().count()))?, PROBES)
    })?;
    rows.time("multi_contains, per key", PROBES, || {
        expect(keyspace.multi_contains(&keys)?.into_iter().filter(|&found| found).count(), PROBES)
    })?;
    let get_in_snapshot = |at: usize| Ok(db.snapshot().get(keyspace, &keys[at])?.iter().count());
    rows.time("new snapshot and get", PROBES, || expect(each(&get_in_snapshot)?, PROBES))?;
    rows.time("prefix scan of 20", PROBES, || {
        expect(each(&|at| count(keyspace.prefix(tenant_of(probes[at]))))?, PROBES * KEYS_PER_TENANT)
    })?;
    rows.time("prefix scan of none", PROBES, || {
        expect(each(&|at| count(keyspace.prefix(format!("{{{at:x}-}}"))))?, 0)
    })?;
    rows.time("explain", PROBES, || each(&|at| Ok(keyspace.explain(&keys[at])?.tables.len())))?;
    rows.time("stats", 100, || Ok((0..100).map(|_| keyspace.stats().tables).sum::<u64>()))?;
    Ok(())
}

fn time_whole_store(
    rows: &mut Rows,
    dir: &Path,
    db: &Db,
    keyspace: &Keyspace,
    entries: usize,
) -> Result {
    rows.time("compact, per entry", entries, || Ok(keyspace.compact()?))?;
    rows.time("checkpoint, per entry", entries, || Ok(db.checkpoint(dir.join("copy"))?))?;
    rows.time("verify, per entry", entries, || {
        expect(inspect::verify(dir.join("copy"))?.entries as usize, entries)
    })?;
    let copy = rows.time("open, per entry", entries, || Ok(Db::open(dir.join("copy"))?))?;
    rows.time("reshard from 4 to 5, per entry", entries, || Ok(keyspace.reshard(5)?))?;
    let parcel = dir.join("parcel");
    rows.time("export half the slots, per entry", entries / 2, || {
        Ok(keyspace.export_slots(0..=8191, &parcel)?)
    })?;
    rows.time("import them, per entry", entries / 2, || {
        Ok(copy.keyspace("spare")?.import_slots(&parcel)?)
    })?;
    rows.time("drop them, per entry", entries / 2, || Ok(keyspace.drop_slots(&parcel)?))?;
    Ok(())
}

fn time_writes(rows: &mut Rows, db: &Db, pairs: &[Pair]) -> Result {
    let (entries, options) = (pairs.len(), KeyspaceOptions::default);
    let zstd = db.keyspace_with("zstd", options().compression(Compression::Zstd))?;
    rows.time("batches with zstd", entries, || {
        load(db, pairs, |batch, _, pair| batch.insert(&zstd, &pair.0, pair.1))
    })?;
    rows.time("first scan with zstd", entries, || expect(count(zstd.iter())?, entries))?;
    let expiring =
        db.keyspace_with("expiring", options().default_ttl(Duration::from_secs(3600)))?;
    rows.time("batches with expiry", entries, || {
        load(db, pairs, |batch, _, pair| batch.insert(&expiring, &pair.0, pair.1))
    })?;
    let some = &pairs[..PROBES];
    let swap = |pair: &Pair| {
        Ok(usize::from(expiring.compare_and_swap(&pair.0, Some(pair.1), Some(b"new"))?))
    };
    rows.time("compare_and_swap", PROBES, || {
        expect(some.iter().map(swap).sum::<Result<usize>>()?, PROBES)
    })?;
    rows.time("remove_prefix", PROBES / 4, || {
        Ok(some.iter().step_by(4).try_for_each(|pair| expiring.remove_prefix(tenant_of(pair)))?)
    })?;
    rows.time("batches of deletes", entries, || {
        load(db, pairs, |batch, _, pair| batch.remove(&zstd, &pair.0))
    })?;
    rows.time("clear until idle, per entry", entries, || {
        Ok(expiring.clear().and_then(|()| db.wait_until_idle())?)
    })?;

    let many = rows.time("create a keyspace", 100, || {
        (0..100).map(|number| Ok(db.keyspace(number.to_string())?)).collect::<Result<Vec<_>>>()
    })?;
    rows.time("batches over 100 keyspaces", entries, || {
        load(db, pairs, |batch, at, pair| batch.insert(&many[at % 100], &pair.0, pair.1))
    })?;

    for (name, partitions) in [("batches into 64 partitions", 64), ("into 1,024 partitions", 1024)]
    {
        let keyspace = db.keyspace_with(name, KeyspaceOptions::default().partitions(partitions))?;
        rows.time(name, entries, || {
            load(db, pairs, |batch, _, pair| batch.insert(&keyspace, &pair.0, pair.1))
        })?;
        db.drop_keyspace(name).and_then(|_| db.wait_until_idle())?;
    }

    let mut sorted = pairs.to_vec();
    sorted.sort_unstable();
    for (name, pairs) in [("ingest in any order", pairs), ("ingest in order", &sorted)] {
        let keyspace = db.keyspace(name)?;
        rows.time(name, entries, || {
            Ok(keyspace.ingest(pairs.iter().map(|pair| (&pair.0, pair.1)))?)
        })?;
    }
    let (large, values) = (db.keyspace("large")?, entries / 10_000);
    let write = || {
        (0..values)
            .try_for_each(|at| large.insert(at.to_be_bytes(), TEXT.as_slice()))
            .and_then(|()| db.flush())
    };
    rows.time("write 1 MiB values, per KiB", values << 10, || Ok(write()?))?;
    let read = || {
        (0..values)
            .map(|at| Ok(large.get(at.to_be_bytes())?.map_or(0, |value| value.len())))
            .sum::<Result<usize>>()
    };
    rows.time("get them, per KiB", values << 10, || expect(read()?, values << 20))
}

fn measure(entries: usize) -> Result<Rows> {
    let (dir, mut rows) = (tempfile::tempdir()?, Rows::default());
    let pair = |at: usize| {
        let (tenant, start) = (mix(at % (entries / KEYS_PER_TENANT)) >> 24, mix(at) % 3000);
        (format!("{{{tenant:x}}}/files/{at}.dat"), &TEXT[start..start + start % 120])
    };
    let pairs: Vec<Pair> = (0..entries).map(pair).collect();
    let bytes: Vec<u8> =
        pairs.iter().flat_map(|pair| [pair.0.as_bytes(), pair.1]).flatten().copied().collect();
    rows.time("floor: write and sync an entry's bytes", entries, || {
        let mut file = std::fs::File::create(dir.path().join("floor"))?;
        Ok(file.write_all(&bytes).and_then(|()| file.sync_data())?)
    })?;
    rows.time("floor: read them from the page cache", entries, || {
        expect(std::fs::read(dir.path().join("floor"))?.len(), bytes.len())
    })?;

    let db = Db::builder(dir.path().join("db")).durability(Durability::Buffered).open()?;
    let keyspace = db.keyspace_with(
        "main",
        KeyspaceOptions::default().partitions(4).prefix_filter(PrefixRule::Delimiter(b'}')),
    )?;
    rows.time("batches until flushed and idle", entries, || {
        load(&db, &pairs, |batch, _, pair| batch.insert(&keyspace, &pair.0, pair.1))
    })?;
    time_reads(&mut rows, &db, &keyspace, &pairs)?;
    time_whole_store(&mut rows, dir.path(), &db, &keyspace, entries)?;
    time_writes(&mut rows, &db, &pairs)?;
    Ok(rows)
}

fn main() -> Result {
    let small =
        std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(200_000).max(PROBES);
    let small = small.next_multiple_of(KEYS_PER_TENANT);
    let (at_small, at_large) = (measure(small)?, measure(10 * small)?);
    println!(
        "| work | ns, {small} entries | ns, {} entries | ratio |\n|---|--:|--:|--:|",
        10 * small
    );
    for ((name, small), (_, large)) in at_small.0.iter().zip(&at_large.0) {
        println!("| {name} | {small:.0} | {large:.0} | {:.1} |", large / small);
    }
    Ok(())
}
