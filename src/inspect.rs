//! Looking at a store's files without opening the store: for tools, and for stores that are damaged.
//!
//! Nothing here changes a file or takes the lock, so it works beside a live writer. Tables are
//! [`skipstone_sstable::Table`]s, which can show their layout, filters and entries.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use skipstone_shard::Routing;
pub use skipstone_sstable::Table;

use crate::directory::{Access, Directory, LOG, TableName};
use crate::error::{Error, IoContext, Result};
use crate::fs::{FileSystem, RealFs};
use crate::lifecycle::open::beside_writer;
use crate::options::KeyspaceConfig;
use crate::version::manifest::{KeyspaceEntry, Manifest};
use crate::write::replay::replay;

/// What a store's manifest lists.
#[derive(Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The keyspaces, oldest first.
    pub keyspaces: Vec<KeyspaceListing>,
    /// The logs, which hold the writes that are in no table yet.
    pub logs: Vec<PathBuf>,
}

/// One keyspace of a [`Listing`].
#[derive(Debug)]
#[non_exhaustive]
pub struct KeyspaceListing {
    /// Its name.
    pub name: String,
    /// Its settings.
    pub config: KeyspaceConfig,
    /// Its routing.
    pub routing: Routing,
    /// Its tables: by partition, then newest run first, then in key order.
    pub tables: Vec<TableListing>,
    /// Its flushed range deletes, oldest first.
    pub range_deletes: Vec<RangeDeleteListing>,
}

/// One table of a [`Listing`].
#[derive(Debug)]
#[non_exhaustive]
pub struct TableListing {
    /// Its file.
    pub path: PathBuf,
    /// Its partition.
    pub partition: usize,
    /// Its run's place in the partition, from 0 for the newest.
    pub level: usize,
    /// For a table from a bulk load, the sequence number of its entries, which hold 0. Else 0.
    pub base_seq: u64,
    /// The open table, or why it cannot be opened.
    pub table: Result<Table>,
}

/// Deletes the versions older than `seq` of the keys from `low` up to but not including `high`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RangeDeleteListing {
    /// The first key covered.
    pub low: Vec<u8>,
    /// The first key not covered, if the range has an end.
    pub high: Option<Vec<u8>>,
    /// Its sequence number.
    pub seq: u64,
}

/// What [`verify`] found.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Verification {
    /// The tables that are whole.
    pub tables: u64,
    /// The entries in them.
    pub entries: u64,
    /// Their size.
    pub bytes: u64,
    /// The first fault of each file that has any. The store is whole if this is empty.
    pub problems: Vec<Error>,
}

/// Opens one table file.
pub fn open_table(path: impl AsRef<Path>) -> Result<Table> {
    let path = path.as_ref();
    Ok(Table::open(path, RealFs.map(path).doing("open", path)?)?)
}

/// Reads the manifest of the store at `path`, and opens each table that it can.
pub fn list(path: impl AsRef<Path>) -> Result<Listing> {
    list_in(&read_only(path.as_ref(), Access::new(Arc::new(RealFs))))
}

/// Checks every byte of the store at `path`: its manifest, logs and tables, and that each key
/// passes its table's filters. Damage is reported in the result, and is no error.
pub fn verify(path: impl AsRef<Path>) -> Result<Verification> {
    verify_with(path.as_ref(), Access::new(Arc::new(RealFs)))
}

fn read_only(path: &Path, access: Access) -> Arc<Directory> {
    Directory::new(path, Access { read_only: true, ..access }, 0)
}

pub(crate) fn verify_with(path: &Path, access: Access) -> Result<Verification> {
    let (directory, mut found) = (read_only(path, access), Verification::default());
    let listing = match list_in(&directory) {
        Err(error @ Error::Damaged { .. }) => {
            return Ok(Verification { problems: vec![error], ..found });
        }
        listing => listing?,
    };
    let check_logs = |manifest: &Manifest| replay(&directory, manifest, 0);
    found.problems.extend(beside_writer(&directory, check_logs).err());
    for listed in listing.keyspaces.into_iter().flat_map(|keyspace| keyspace.tables) {
        match listed.table.and_then(|table| Ok(table.verify().map(|()| table)?)) {
            Ok(table) => {
                found.tables += 1;
                found.entries += table.properties().entries;
                found.bytes += table.file_bytes();
            }
            Err(error) => found.problems.push(error),
        }
    }
    Ok(found)
}

fn list_in(directory: &Arc<Directory>) -> Result<Listing> {
    loop {
        let manifest = Manifest::read_existing(directory)?;
        let keyspaces: Vec<_> =
            manifest.keyspaces.iter().map(|entry| list_keyspace(directory, entry)).collect();
        let are_all_open = keyspaces
            .iter()
            .flat_map(|keyspace| &keyspace.tables)
            .all(|listed| listed.table.is_ok());
        // A table may be missing only because a writer has just compacted it away.
        if are_all_open || Manifest::read_existing(directory)?.encode() == manifest.encode() {
            let logs =
                manifest.logs.iter().map(|log| directory.file_path(log.number, LOG)).collect();
            return Ok(Listing { keyspaces, logs });
        }
    }
}

fn list_keyspace(directory: &Arc<Directory>, entry: &KeyspaceEntry) -> KeyspaceListing {
    let mut tables = Vec::new();
    for (partition, runs) in entry.partitions.iter().enumerate() {
        for (level, run) in runs.iter().rev().enumerate() {
            tables.extend(run.iter().map(|listed| {
                let name = TableName::new(directory, listed.file, true);
                TableListing {
                    path: name.path(),
                    partition,
                    level,
                    base_seq: listed.base_seq,
                    table: directory.open_table(name),
                }
            }));
        }
    }
    let deletes = entry.range_deletes.iter().cloned();
    KeyspaceListing {
        name: entry.name.clone(),
        config: entry.config.clone(),
        routing: entry.routing.clone(),
        tables,
        range_deletes: deletes
            .map(|delete| RangeDeleteListing {
                low: delete.range.low,
                high: delete.range.high,
                seq: delete.seq,
            })
            .collect(),
    }
}
