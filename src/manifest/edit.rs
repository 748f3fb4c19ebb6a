//! An edit: one atomic change to the manifest, and its bytes.

use skipstone_filter::hash;
use skipstone_sstable::codec::{Decoder, put_bytes, put_list, put_varint};
use skipstone_sstable::{MAX_SEQ, Outline, Table};

use super::KeyspaceSettings;
use crate::error::{Error, Result};
use crate::ids::FileId;
use crate::keys::KeyRange;
use crate::range_tombstones::RangeTombstone;

#[derive(Default)]
pub(crate) struct Edit {
    /// One more than that of the edit before it.
    pub number: u64,
    pub counters: Counters,
    /// All the write-ahead logs, oldest first. There are only ever a few.
    pub logs: Vec<FileId>,
    /// Each with the ID of the keyspace that it applies to.
    pub changes: Vec<(u32, Change)>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Counters {
    /// Every write up to here is in the tables.
    pub flushed_seq: u64,
    /// Every write up to here is in the tables or was synced in the logs.
    pub durable_seq: u64,
    pub next_file_number: u64,
    pub next_keyspace_id: u32,
}

pub(crate) enum Change {
    /// Creates the keyspace, or changes its options or routing.
    Settings(Box<KeyspaceSettings>),
    /// Removes the keyspace with all that it holds.
    Drop,
    /// Adds a table, or moves one to another run or partition.
    PutTable(TableEntry),
    /// Removes the table with this file number.
    RemoveTable(u64),
    AddRangeTombstone(RangeTombstone),
    /// Removes the range tombstone with this sequence number.
    RemoveRangeTombstone(u64),
}

/// A table as the manifest lists it.
#[derive(Clone)]
pub(crate) struct TableEntry {
    pub file: FileId,
    pub partition: usize,
    /// The number of its run. A newer run has a higher one.
    pub run: u64,
    /// See [`StoredTable`](crate::run::StoredTable).
    pub base_seq: u64,
    pub applied_seq: u64,
    /// `None` in format 1.
    pub outline: Option<Outline>,
}

impl TableEntry {
    pub fn known_outline(&self) -> Option<&Outline> {
        self.outline.as_ref().filter(|outline| outline.is_known())
    }

    /// Fails unless `table` is the one that it lists.
    pub fn check(&self, table: &Table) -> Result<()> {
        let what = if table.id() != self.file.id {
            "it is not the table that the manifest lists"
        } else if self.known_outline().is_some_and(|listed| *listed != table.outline()) {
            "its size or keys are not those in the manifest"
        } else {
            return Ok(());
        };
        Err(Error::damaged(table.path(), 0, what))
    }
}

impl Edit {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let Counters { flushed_seq, durable_seq, next_file_number, next_keyspace_id } =
            self.counters;
        put_numbers(
            &mut out,
            [self.number, flushed_seq, durable_seq, next_file_number, next_keyspace_id.into()],
        );
        put_list(&mut out, &self.logs, put_file);
        put_list(&mut out, &self.changes, |out, (keyspace, change)| {
            put_varint(out, (*keyspace).into());
            change.encode(out);
        });
        out
    }

    /// A hash of the keyspaces, tables and logs that it lists, in whatever order. For an edit that
    /// builds a store from nothing, it changes whenever the store's data may have.
    pub fn fingerprint(&self) -> u64 {
        let mut head = Vec::new();
        put_numbers(&mut head, [self.counters.flushed_seq, self.counters.next_keyspace_id.into()]);
        put_list(&mut head, &self.logs, put_file);
        self.changes.iter().fold(hash(&head), |sum, (keyspace, change)| {
            let mut bytes = Vec::new();
            put_varint(&mut bytes, (*keyspace).into());
            change.encode(&mut bytes);
            sum.wrapping_add(hash(&bytes))
        })
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let input = &mut Decoder::new(bytes);
        let edit = Self {
            number: get_number(input)?,
            counters: Counters::decode(input)?,
            logs: input.list(get_file)?,
            changes: input
                .list(|input| Some((input.varint()?.try_into().ok()?, Change::decode(input)?)))?,
        };
        input.rest().is_empty().then_some(edit)
    }
}

impl Counters {
    pub(super) fn decode(input: &mut Decoder) -> Option<Self> {
        Some(Self {
            flushed_seq: get_number(input)?,
            durable_seq: get_number(input)?,
            next_file_number: get_number(input)?,
            next_keyspace_id: input.varint()?.try_into().ok()?,
        })
    }
}

impl Change {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Settings(settings) => {
                out.push(0);
                settings.encode(out);
            }
            Self::Drop => out.push(1),
            Self::PutTable(table) => {
                let outline = table.outline.as_ref().expect("only open tables are listed");
                out.push(2);
                put_file(out, &table.file);
                put_numbers(
                    out,
                    [
                        table.partition as u64,
                        table.run,
                        table.base_seq,
                        table.applied_seq,
                        outline.file_bytes,
                        outline.entries,
                        outline.max_seq,
                    ],
                );
                put_bytes(out, &outline.min_key);
                put_bytes(out, &outline.max_key);
            }
            Self::RemoveTable(number) => put_numbers(out, [3, *number]),
            Self::AddRangeTombstone(tombstone) => {
                out.push(4);
                tombstone.range.encode(out);
                put_varint(out, tombstone.seq);
            }
            Self::RemoveRangeTombstone(seq) => put_numbers(out, [5, *seq]),
        }
    }

    fn decode(input: &mut Decoder) -> Option<Self> {
        Some(match input.u8()? {
            0 => Self::Settings(KeyspaceSettings::decode(input)?.into()),
            1 => Self::Drop,
            2 => Self::PutTable(TableEntry {
                file: get_file(input)?,
                partition: input.varint()?.try_into().ok()?,
                run: get_number(input)?,
                base_seq: get_number(input)?,
                applied_seq: get_number(input)?,
                outline: Some(Outline {
                    file_bytes: get_number(input).filter(|&bytes| bytes > 0)?,
                    entries: get_number(input)?,
                    max_seq: input.varint()?,
                    min_key: input.bytes()?.to_vec(),
                    max_key: input.bytes()?.to_vec(),
                }),
            }),
            3 => Self::RemoveTable(input.varint()?),
            4 => Self::AddRangeTombstone(get_range_tombstone(input)?),
            5 => Self::RemoveRangeTombstone(input.varint()?),
            _ => return None,
        })
    }
}

pub(super) fn put_numbers<const N: usize>(out: &mut Vec<u8>, numbers: [u64; N]) {
    numbers.into_iter().for_each(|number| put_varint(out, number));
}

/// Decodes a counter, and refuses one so large that it could overflow.
pub(super) fn get_number(input: &mut Decoder) -> Option<u64> {
    input.varint().filter(|&number| number <= MAX_SEQ / 2)
}

fn put_file(out: &mut Vec<u8>, file: &FileId) {
    put_varint(out, file.number);
    out.extend(file.id.to_le_bytes());
}

pub(super) fn get_file(input: &mut Decoder) -> Option<FileId> {
    Some(FileId { number: input.varint()?, id: input.u64()? })
}

pub(super) fn get_range_tombstone(input: &mut Decoder) -> Option<RangeTombstone> {
    Some(RangeTombstone { range: KeyRange::decode(input)?, seq: get_number(input)? })
}
