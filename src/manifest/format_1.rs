//! Reading a manifest of format 1, which is one file that lists the whole store.

use skipstone_sstable::codec::Decoder;

use super::edit::{get_file, get_number, get_range_tombstone};
use super::{Change, Counters, Edit, KeyspaceSettings, Manifest, TableEntry};

pub(super) fn decode(input: &mut Decoder) -> Option<Manifest> {
    let (counters, closed_at_ms, logs) =
        (Counters::decode(input)?, input.varint()?, input.list(get_file)?);
    let changes = input.list(keyspace)?.into_iter().flatten().collect();
    let mut manifest = Manifest { closed_at_ms, ..Default::default() };
    manifest.apply(Edit { number: 0, counters, logs, changes })?;
    manifest.is_consistent().then_some(manifest)
}

/// The changes that build one keyspace.
fn keyspace(input: &mut Decoder) -> Option<Vec<(u32, Change)>> {
    let id: u32 = input.varint()?.try_into().ok()?;
    let mut changes = vec![Change::Settings(KeyspaceSettings::decode_format_1(input)?.into())];
    for partition in 0..input.varint()?.try_into().ok()? {
        for run in 0..input.varint()? {
            changes.extend(input.list(|input| {
                let (file, base_seq, applied_seq) =
                    (get_file(input)?, get_number(input)?, get_number(input)?);
                Some(Change::PutTable(TableEntry {
                    file,
                    partition,
                    run,
                    base_seq,
                    applied_seq,
                    outline: None,
                }))
            })?);
        }
    }
    changes.extend(input.list(get_range_tombstone)?.into_iter().map(Change::AddRangeTombstone));
    Some(changes.into_iter().map(|change| (id, change)).collect())
}
