//! Tables give back what was written, however they are read, and never a damaged answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use skipstone_filter::{Kind, Target, hash};
use skipstone_sstable::{
    Compression, Cursor, Direction, Error, PrefixRule, Result, Source, Table, Version, Writer,
    WriterOptions,
};

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

const BOTH: [(Kind, Target); 2] =
    [(Kind::Bloom, Target::Rate(0.05)), (Kind::Ribbon, Target::Rate(0.01))];

/// A source that is not mapped.
struct Pread(Bytes);

impl Source for Pread {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> std::io::Result<()> {
        self.0.read_at(buffer, offset)
    }
}

fn write(model: &Model, compression: Compression) -> Bytes {
    let mut options = WriterOptions::new(99);
    options.compression = compression;
    options.prefix_rule = Some(PrefixRule::Fixed(3));
    let mut writer = Writer::new(Vec::new(), options);
    for (key, value) in model {
        writer.add(key, [Version::put(5, value)]).unwrap();
    }
    writer.finish(&BOTH).unwrap().into()
}

fn compressions() -> impl Iterator<Item = Compression> {
    [Compression::None, Compression::Zstd].into_iter().filter(|kind| kind.is_available())
}

fn get(table: &Table, key: &[u8]) -> Result<Option<Vec<u8>>> {
    if !table.may_contain(hash(key))? {
        return Ok(None);
    }
    table.get(key, hash(key), |entry| entry.versions().next().unwrap().payload().to_vec())
}

fn scan(table: &Table, from: Option<&[u8]>, way: Direction, most: usize) -> Result<Vec<Vec<u8>>> {
    let mut cursor = Cursor::new(Arc::new(table.clone()), way);
    let (mut keys, mut valid) = (Vec::new(), cursor.seek(from)?);
    while valid && keys.len() < most {
        keys.push(cursor.entry().key().to_vec());
        valid = cursor.step()?;
    }
    Ok(keys)
}

/// Keys of several shapes, with long shared prefixes, zero bytes and prefixes of each other.
fn key(shape: usize, rng: &mut fastrand::Rng) -> Vec<u8> {
    match shape {
        0 => rng.u128(..).to_le_bytes().to_vec(),
        1 => rng.u64(..20_000).to_be_bytes().to_vec(),
        2 => format!("https://host{}.example/a/long/path/{}", rng.u8(..5), rng.u32(..9999)).into(),
        _ => (0..rng.usize(..14)).map(|_| [0, 1, 0xff][rng.usize(..3)]).collect(),
    }
}

#[test]
fn lookups_and_scans_match_a_model() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (shape, count) in (0..4).flat_map(|shape| [1, 40, 9000].map(|count| (shape, count))) {
        let value = |rng: &mut fastrand::Rng| {
            vec![rng.u8(..); if rng.u16(..500) == 0 { 70_000 } else { rng.usize(..300) }]
        };
        let model: Model = (0..count).map(|_| (key(shape, &mut rng), value(&mut rng))).collect();
        for compression in compressions() {
            let bytes = write(&model, compression);
            let in_file = Table::open("t", Pread(bytes.clone())).unwrap();
            for table in [Table::open("t", bytes).unwrap().resident().unwrap(), in_file] {
                table.verify().unwrap();
                let all = scan(&table, None, Direction::Forward, usize::MAX).unwrap();
                assert!(all.iter().eq(model.keys()));
                let all = scan(&table, None, Direction::Backward, usize::MAX).unwrap();
                assert!(all.iter().eq(model.keys().rev()));
                let absent: Vec<_> = (0..200).map(|_| key(shape, &mut rng)).collect();
                for key in model.keys().step_by(23).chain(&absent) {
                    assert_eq!(get(&table, key).unwrap().as_ref(), model.get(key));
                    let after = scan(&table, Some(key), Direction::Forward, 3).unwrap();
                    assert!(after.iter().eq(model.range(key.clone()..).take(3).map(|e| e.0)));
                    let before = scan(&table, Some(key), Direction::Backward, 3).unwrap();
                    assert!(
                        before.iter().eq(model.range(..key.clone()).rev().take(3).map(|e| e.0))
                    );
                }
            }
        }
    }
}

#[test]
fn an_entry_keeps_all_its_versions() {
    let versions = [
        Version::tombstone(1 << 55),
        Version::expiring(300, b"soon gone", 77),
        Version::put(2, b""),
        Version::put(0, b"first"),
    ];
    let mut writer = Writer::new(Vec::new(), WriterOptions::new(1));
    writer.add(b"", versions).unwrap();
    let table = Table::open("t", Bytes::from(writer.finish(&[]).unwrap())).unwrap();
    assert_eq!(
        table.get(b"", hash(b""), |entry| entry.versions().eq(versions)).unwrap(),
        Some(true)
    );
    let found = table.properties();
    assert_eq!((found.entries, found.deletes, found.older_versions), (1, 1, 3));
    assert_eq!((found.min_seq, found.max_seq, found.quarter_expired_ms), (0, 1 << 55, Some(77)));
}

#[test]
fn every_flipped_byte_is_found_and_none_changes_an_answer() {
    let model: Model = (0..45u8).map(|n| (vec![n, n, n, 1], vec![n; 100])).collect();
    for compression in compressions() {
        let whole = write(&model, compression);
        for at in 0..whole.len() {
            let mut bytes = whole.to_vec();
            bytes[at] ^= 1 << (at % 8);
            let Ok(table) = Table::open("t.sst", Bytes::from(bytes)) else { continue };
            let error = table.verify().expect_err("verify finds every flip");
            assert!(
                matches!(*error, Error::Damaged { offset, .. } if offset <= at as u64),
                "{error}"
            );
            for (key, value) in &model {
                assert!(get(&table, key).ok().is_none_or(|found| found.as_ref() == Some(value)));
            }
            let keys = scan(&table, Some(&[20]), Direction::Forward, usize::MAX);
            assert!(keys.ok().is_none_or(|keys| keys.iter().eq(model.keys().skip(20))));
        }
    }
}

#[test]
fn the_layout_covers_the_file_and_the_index_is_small() {
    let mut rng = fastrand::Rng::with_seed(2);
    let model: Model = (0..50_000).map(|_| (key(0, &mut rng), vec![0; 100])).collect();
    let table = Table::open("t", write(&model, Compression::None)).unwrap();
    let end = table.layout().iter().fold(0, |end, part| {
        assert_eq!(part.offset, end);
        end + part.bytes
    });
    assert_eq!(end, table.file_bytes());
    assert!(table.index_bytes() * 8 < 50_000 * 7 / 2, "under 3.5 bits a key");
}

#[test]
fn the_writer_refuses_what_a_table_cannot_hold() {
    let new = || Writer::new(Vec::new(), WriterOptions::new(1));
    let mut writer = new();
    writer.add(b"b", [Version::tombstone(1)]).unwrap();
    assert!(writer.add(b"b", [Version::tombstone(1)]).is_err());
    assert!(new().add(&[0; 65_536], [Version::tombstone(1)]).is_err());
    assert!(new().add(b"a", []).is_err());
    assert!(new().finish(&[]).is_err());
}
