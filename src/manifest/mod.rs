//! The manifest: the record on disk of which keyspaces, tables and logs make up the store.
//!
//! It is a list of [edits](edit), each of which says what one flush, compaction or other change
//! added and removed. The first edit builds the store from nothing. Replaying them gives a
//! [`Manifest`].
//!
//! The list is kept twice, in `MANIFEST.a` and `MANIFEST.b`. A third, small file, the *marker*
//! `MANIFEST`, holds the format version and the store's ID. Any one of the three can be lost.

mod edit;
mod files;
mod format_1;
mod reader;
mod remnants;
mod settings;
mod writer;

use std::collections::BTreeMap;
use std::path::Path;

pub(crate) use self::edit::{Change, Counters, Edit, TableEntry};
use self::files::{Header, MARKER, Marker};
pub(crate) use self::reader::StoredManifest;
pub(crate) use self::remnants::Remnant;
pub(crate) use self::settings::KeyspaceSettings;
pub(crate) use self::writer::ManifestWriter;
use crate::error::Error;
use crate::fs::directory::Directory;
use crate::ids::{FileId, StoreId};
use crate::keys::KeyRange;
use crate::range_tombstones::RangeTombstone;

/// The state that a manifest's edits lead to.
#[derive(Default)]
pub(crate) struct Manifest {
    /// `None` in format 1, where a store has no ID.
    header: Option<Header>,
    /// The number of the last edit.
    pub edit_number: u64,
    pub counters: Counters,
    /// The store's time when it was last closed, in milliseconds.
    pub closed_at_ms: u64,
    /// The write-ahead logs, oldest first.
    pub logs: Vec<FileId>,
    /// By ID.
    pub keyspaces: BTreeMap<u32, KeyspaceEntry>,
}

pub(crate) struct KeyspaceEntry {
    pub settings: KeyspaceSettings,
    /// By file number.
    pub tables: BTreeMap<u64, TableEntry>,
    /// By sequence number.
    range_tombstones: BTreeMap<u64, KeyRange>,
}

impl Manifest {
    /// The manifest that `state` builds from nothing, with no store ID.
    pub fn from_state(state: Edit) -> Self {
        let mut manifest = Self::default();
        manifest.apply(state).expect("each keyspace's settings come before its tables");
        manifest
    }

    /// Takes in what the last close noted in the marker.
    fn learn_from(&mut self, marker: &Marker) {
        self.counters.durable_seq = self.counters.durable_seq.max(marker.durable_seq);
        self.closed_at_ms = marker.time_ms;
    }

    pub fn store_id(&self) -> Option<StoreId> {
        self.header.map(|header| header.store_id)
    }

    /// Whether it was written in the directory with this [identity](Directory::identity), and not
    /// copied into it.
    pub fn is_at_home(&self, directory_identity: u64) -> bool {
        self.header.is_some_and(|header| header.home == directory_identity)
    }

    pub fn tables(&self) -> impl Iterator<Item = &TableEntry> {
        self.keyspaces.values().flat_map(|keyspace| keyspace.tables.values())
    }

    /// The tables and logs.
    pub fn files(&self) -> impl Iterator<Item = FileId> {
        self.tables().map(|table| table.file).chain(self.logs.iter().copied())
    }

    /// The edit that builds the same from nothing. One of format 1 cannot be encoded.
    pub fn state(&self) -> Edit {
        let mut changes = Vec::new();
        for (&id, keyspace) in &self.keyspaces {
            let settings = Change::Settings(keyspace.settings.clone().into());
            let tables = keyspace.tables.values().cloned().map(Change::PutTable);
            let tombstones = keyspace.range_tombstones().map(Change::AddRangeTombstone);
            changes
                .extend([settings].into_iter().chain(tables).chain(tombstones).map(|it| (id, it)));
        }
        Edit { number: self.edit_number, counters: self.counters, logs: self.logs.clone(), changes }
    }

    /// The error for a manifest that disagrees with itself or with the files beside it.
    pub fn damaged(directory: &Directory, what: impl Into<Box<str>>) -> Error {
        Error::damaged(&directory.path.join(MARKER), 0, what)
    }

    /// The error for a manifest that cannot be the one that `file` was written under.
    pub fn outdated_by(directory: &Directory, file: &Path) -> Error {
        Self::damaged(directory, format!("it is older than {}, or another store's", file.display()))
    }

    /// Applies `edit`, or returns `None` if it changes a keyspace that is not there.
    fn apply(&mut self, edit: Edit) -> Option<()> {
        (self.edit_number, self.counters, self.logs) = (edit.number, edit.counters, edit.logs);
        for (id, change) in edit.changes {
            match (change, self.keyspaces.get_mut(&id)) {
                (Change::Settings(settings), Some(keyspace)) => keyspace.settings = *settings,
                (Change::Settings(settings), None) => {
                    let (tables, range_tombstones) = Default::default();
                    self.keyspaces.insert(
                        id,
                        KeyspaceEntry { settings: *settings, tables, range_tombstones },
                    );
                }
                (_, None) => return None,
                (Change::Drop, _) => drop(self.keyspaces.remove(&id)),
                (Change::PutTable(table), Some(keyspace)) => {
                    keyspace.tables.insert(table.file.number, table);
                }
                (Change::RemoveTable(number), Some(keyspace)) => {
                    drop(keyspace.tables.remove(&number)?)
                }
                (Change::AddRangeTombstone(RangeTombstone { range, seq }), Some(keyspace)) => {
                    keyspace.range_tombstones.insert(seq, range);
                }
                (Change::RemoveRangeTombstone(seq), Some(keyspace)) => {
                    keyspace.range_tombstones.remove(&seq)?;
                }
            }
        }
        Some(())
    }

    /// Whether it keeps the rules that the rest of the store relies on.
    fn is_consistent(&self) -> bool {
        let mut numbers: Vec<u64> = self.files().map(|file| file.number).collect();
        numbers.sort_unstable();
        numbers.push(self.counters.next_file_number);
        let fits_routing = |keyspace: &KeyspaceEntry| {
            keyspace
                .tables
                .values()
                .all(|table| table.partition < keyspace.settings.routing.partitions())
        };
        numbers.is_sorted_by(|a, b| a < b)
            && self.logs.is_sorted_by_key(|log| log.number)
            && self.keyspaces.keys().all(|&id| id < self.counters.next_keyspace_id)
            && self.keyspaces.values().all(fits_routing)
    }
}

impl KeyspaceEntry {
    /// Oldest first.
    pub fn range_tombstones(&self) -> impl Iterator<Item = RangeTombstone> {
        self.range_tombstones
            .iter()
            .map(|(&seq, range)| RangeTombstone { range: range.clone(), seq })
    }

    /// Each partition's runs, oldest first, by run number.
    pub fn runs(&self) -> Vec<BTreeMap<u64, Vec<&TableEntry>>> {
        let mut partitions = vec![BTreeMap::<_, Vec<_>>::new(); self.settings.routing.partitions()];
        for table in self.tables.values() {
            partitions[table.partition].entry(table.run).or_default().push(table);
        }
        partitions
    }
}
