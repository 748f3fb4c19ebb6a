//! Small tables with some of everything.

use skipstone_filter::{Kind, Target};
use skipstone_sstable::{Compression, Owner, PrefixRule, Version, Writer, WriterOptions};

pub const ID: u64 = 7;

/// Those with large values have histories.
pub fn samples() -> Vec<Vec<u8>> {
    let sample = |compression, kind, keys: u64, value_bytes| {
        let (mut options, value) = (WriterOptions::new(ID), vec![b'v'; value_bytes]);
        (options.compression, options.prefix_rule) = (compression, Some(PrefixRule::Fixed(2)));
        options.range_filter_bits = (kind == Kind::Ribbon).then_some(10.0);
        options.owner = Some(Owner { store_id: 1, edit_number: 2, keyspace_id: 3, partition: 4 });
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
