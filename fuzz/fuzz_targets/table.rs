//! A table, read in every way. One that passes `verify` must also agree with itself.
#![no_main]

use std::sync::Arc;

use skipstone_filter::{Bytes, Kind, Target, hash};
use skipstone_sstable::{
    Compression, Cursor, Direction, PrefixRule, Result, Table, Version, Writer, WriterOptions,
};

skipstone_fuzz::target!(samples, read);

fn samples() -> Vec<Vec<u8>> {
    let sample = |compression, kind, keys: u64, value_bytes| {
        let (mut options, value) = (WriterOptions::new(7), vec![b'v'; value_bytes]);
        (options.compression, options.prefix_rule) = (compression, Some(PrefixRule::Fixed(2)));
        let mut writer = Writer::new(Vec::new(), options);
        for number in 0..keys {
            let expiring = Version::expiring(3, b"old", 9);
            let versions = [Version::put(300, &value), Version::tombstone(20), expiring];
            let key = format!("{}:common:{number:03}", number / 8);
            writer.add(key.as_bytes(), versions.into_iter().take(1 + number as usize % 3)).unwrap();
        }
        writer.finish(&[(kind, Target::Rate(0.1))]).unwrap()
    };
    vec![
        sample(Compression::None, Kind::Bloom, 4, 2),
        sample(Compression::None, Kind::Ribbon, 9, 0),
        sample(Compression::None, Kind::Bloom, 3, 2100),
        sample(Compression::Zstd, Kind::Ribbon, 3, 10),
        // Enough blocks for an index of two levels.
        sample(Compression::Zstd, Kind::Bloom, 17, 2500),
    ]
}

/// The keys that a scan finds, going on after each damaged block as a salvage would.
fn scan(table: &Arc<Table>, direction: Direction, from: Option<&[u8]>) -> Vec<Vec<u8>> {
    let (mut cursor, mut keys) = (Cursor::new(table.clone(), direction), Vec::new());
    let mut moved = cursor.seek(from);
    while !matches!(moved, Ok(false)) {
        moved = if moved.is_ok() {
            assert_ne!(cursor.entry().versions().count(), 0);
            keys.push(cursor.entry().key().to_vec());
            cursor.step()
        } else {
            cursor.skip_block()
        };
    }
    keys
}

fn read(bytes: &[u8]) -> Result<()> {
    let in_file = Table::open("fuzzed.sst", Bytes::copy_from_slice(bytes))?;
    let (is_whole, _) = (in_file.verify().is_ok(), in_file.layout());
    for table in in_file.resident().into_iter().chain([in_file]).map(Arc::new) {
        let keys = scan(&table, Direction::Forward, None);
        let backward = scan(&table, Direction::Backward, None);
        assert!(!is_whole || keys.iter().eq(backward.iter().rev()));
        let middle = keys.get(keys.len() / 2).map_or(&b"0:common:001"[..], Vec::as_slice);
        let parts = [Direction::Backward, Direction::Forward];
        let parts = parts.map(|direction| scan(&table, direction, Some(middle)).len());
        assert!(!is_whole || parts[0] + parts[1] == keys.len());

        for key in [middle, b"", b"1:common:009"] {
            let _ = (table.may_contain(hash(key)), table.may_contain_prefix(key));
            let _ = table.offset_of(key);
            if let Ok(block) = table.find_leaf(key).and_then(|leaf| table.find_block(leaf, key)) {
                table.prefetch_entry(block, hash(key));
            }
            let found = table.get(key, hash(key), |_| ());
            assert!(!is_whole || key != middle || matches!(found, Ok(Some(()))));
        }
    }
    Ok(())
}
