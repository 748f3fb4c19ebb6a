//! The policy inside a real SlateDB. `cargo test -- --nocapture` prints the comparison.

mod bucket;

use std::sync::Arc;

use skipstone_slatedb::SkipstonePolicy;
use slatedb::{BloomFilterPolicy, Db, FilterPolicy, FilterQuery, PrefixExtractor, PrefixTarget};

use crate::bucket::{Bucket, write_table};

const TABLES: u64 = 4;
const KEYS: u64 = 100_000;
const MISSES: u64 = 50_000;
/// Just under the 0.84% that the built-in filter's six probes of ten bits a key should give.
const RATE: f64 = 0.008;

fn key(number: u64) -> String {
    format!("user:{number:08}")
}

fn only(policy: impl FilterPolicy + 'static) -> Vec<Arc<dyn FilterPolicy>> {
    vec![Arc::new(policy)]
}

/// Writes tables whose keys interleave, with the even numbers, so that only a filter can skip one.
async fn fill(policies: Vec<Arc<dyn FilterPolicy>>) -> Arc<Bucket> {
    let bucket = Arc::new(Bucket::default());
    let db = bucket.open(policies).await;
    for table in 0..TABLES {
        let numbers = (table..KEYS).step_by(TABLES as usize);
        write_table(&db, numbers.map(|number| (key(2 * number), Some("v")))).await;
    }
    db.close().await.unwrap();
    bucket
}

/// The bytes that a policy adds to the tables, and the object reads of all the misses.
async fn measure(name: &str, policies: Vec<Arc<dyn FilterPolicy>>, bare_bytes: u64) -> (f64, u64) {
    let bucket = fill(policies.clone()).await;
    let db = bucket.open(policies).await;
    // These also bring each table's filter and index into the cache.
    for number in (0..KEYS).step_by(997) {
        assert!(db.get(key(2 * number)).await.unwrap().is_some());
    }
    let before = bucket.table_reads();
    for number in 0..MISSES {
        assert!(db.get(key(4 * number + 1)).await.unwrap().is_none());
    }
    let (bytes, reads) = (bucket.table_bytes().await - bare_bytes, bucket.table_reads() - before);
    let (bits, per_miss) = (8.0 * bytes as f64 / KEYS as f64, reads as f64 / MISSES as f64);
    println!("{name:9} {bytes} filter bytes, {bits:.2} bits a key, {per_miss:.4} reads a miss");
    (bytes as f64, reads)
}

#[tokio::test]
async fn ribbon_takes_fewer_bytes_for_no_more_reads() {
    let bare_bytes = fill(Vec::new()).await.table_bytes().await;
    let built_in = measure("built-in", only(BloomFilterPolicy::new(10)), bare_bytes).await;
    let ribbon = measure("ribbon", only(SkipstonePolicy::ribbon(RATE).unwrap()), bare_bytes).await;
    let bloom = measure("bloom", only(SkipstonePolicy::bloom(RATE).unwrap()), bare_bytes).await;
    assert!(ribbon.0 < 0.71 * built_in.0 && ribbon.1 <= built_in.1);
    let expected_reads = RATE * (TABLES * MISSES) as f64;
    assert!(
        [ribbon.1, bloom.1].iter().all(|&reads| (reads as f64 / expected_reads - 1.0).abs() < 0.1)
    );
}

struct FirstBytes(usize, &'static str);

impl PrefixExtractor for FirstBytes {
    fn name(&self) -> &str {
        self.1
    }

    fn prefix_len(&self, target: &PrefixTarget) -> Option<usize> {
        let (PrefixTarget::Point(bytes) | PrefixTarget::Prefix(bytes)) = target;
        (bytes.len() >= self.0).then_some(self.0)
    }
}

async fn count_with_prefix(db: &Db, prefix: &str) -> usize {
    let (mut scan, mut count) = (db.scan_prefix(prefix, ..).await.unwrap(), 0);
    while scan.next().await.unwrap().is_some() {
        count += 1;
    }
    count
}

#[tokio::test]
async fn odd_tables_read_rightly_under_any_later_policy() {
    let with = |policy: SkipstonePolicy, extractor| {
        only(policy.with_prefix_extractor(Arc::new(extractor)))
    };
    let [ribbon, bloom] =
        [SkipstonePolicy::ribbon, SkipstonePolicy::bloom].map(|new| new(1e-6).unwrap());
    let bucket = Arc::new(Bucket::default());
    let db = bucket.open(with(ribbon.clone(), FirstBytes(4, "four"))).await;
    let entry = |key: &str, value| (key.to_owned(), value);
    write_table(
        &db,
        [entry("ash:1", Some("v")), entry("ash:2", Some("v")), entry("oak:1", Some("v"))],
    )
    .await;
    write_table(&db, [entry("ash:2", None)]).await;
    write_table(&db, [entry("a", Some("v"))]).await;
    db.close().await.unwrap();

    for (policies, skips_scans) in [
        (with(bloom, FirstBytes(4, "four")), true),
        (with(ribbon.clone(), FirstBytes(2, "two")), false),
        (only(ribbon), false),
    ] {
        let db = bucket.open(policies).await;
        for (key, is_there) in [("ash:1", true), ("ash:2", false), ("a", true), ("elm:1", false)] {
            assert_eq!(db.get(key).await.unwrap().is_some(), is_there, "{key}");
        }
        for (prefix, count) in [("a", 2), ("as", 1), ("ash:", 1), ("oak:1", 1)] {
            assert_eq!(count_with_prefix(&db, prefix).await, count, "{prefix}");
        }
        let before = bucket.table_reads();
        assert_eq!(count_with_prefix(&db, "elm:").await, 0);
        assert_eq!(bucket.table_reads() == before, skips_scans);
        db.close().await.unwrap();
    }
}

#[test]
fn bytes_that_cannot_be_read_rule_nothing_out() {
    let filter = SkipstonePolicy::ribbon(RATE).unwrap().decode(b"not a filter");
    assert!(filter.might_match(&FilterQuery::point("key".into())));
    assert!(SkipstonePolicy::bloom(1.5).is_err());
}
