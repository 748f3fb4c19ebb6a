//! Looking at a store's files without opening the store: for tools, and for stores that are damaged.
//!
//! Nothing here changes a file or takes the lock, so it works beside a live writer. Tables are
//! [`skipstone_sstable::Table`]s, which can show their layout, filters and entries.

mod log;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skipstone_shard::Routing;
pub use skipstone_sstable::Table;

pub use self::log::{Log, LogBatch, LogPart, LogWrite, read_log};
use crate::catalog::{Catalog, OpenTables};
use crate::engine::follow::{beside_writer, replay_logs};
use crate::error::{Error, IoContext, Result};
use crate::fs::directory::{Directory, LOG, TABLE};
use crate::fs::table_files::{Access, TableFiles};
use crate::fs::{FileSystem, RealFs, is_url};
use crate::manifest::{KeyspaceEntry, Manifest, StoredManifest, TableEntry};
pub use crate::metrics::PostedMetrics;
use crate::metrics::post;
use crate::options::KeyspaceConfig;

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
    /// Its flushed range tombstones, oldest first.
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

/// A range tombstone. It deletes the versions older than `seq` of the keys from `low` up to but not including `high`.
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
    list_in(&read_only(path.as_ref(), Access::new(Arc::new(RealFs)))?)
}

/// Checks every byte of the store at `path`: its manifest, logs and tables, and that each key
/// passes its table's filters. Damage is reported in the result, and is no error.
pub fn verify(path: impl AsRef<Path>) -> Result<Verification> {
    verify_with(path.as_ref(), Access::new(Arc::new(RealFs)))
}

/// Whether a process has the store at `path` open for writing.
pub fn has_writer(path: impl AsRef<Path>) -> Result<bool> {
    post::has_writer(&*Directory::open(&(Arc::new(RealFs) as _), path.as_ref())?)
}

/// The [metrics](crate::Db::metrics) of the process that has the store at `path` open for writing.
/// `None` if there is no such process, or if it has yet to post any: it does so within about a
/// second of its first read or write. Those of a process that has died are never returned.
pub fn metrics(path: impl AsRef<Path>) -> Result<Option<PostedMetrics>> {
    post::read(&*Directory::open(&(Arc::new(RealFs) as _), path.as_ref())?)
}

fn read_only(path: &Path, access: Access) -> Result<Arc<TableFiles>> {
    Ok(TableFiles::new(
        Directory::open(&access.fs, path)?,
        Access { is_read_only: true, ..access },
        0,
    ))
}

pub(crate) fn verify_with(path: &Path, access: Access) -> Result<Verification> {
    let (files, mut found) = (read_only(path, access)?, Verification::default());
    let listing = match list_in(&files) {
        Err(error @ Error::Damaged { .. }) => {
            return Ok(Verification { problems: vec![error], ..found });
        }
        listing => listing?,
    };
    let check_logs = |stored: &StoredManifest| {
        found.problems.clone_from(&stored.problems);
        replay_logs(&files.directory, &stored.manifest, |used_bytes| used_bytes)
    };
    let log_problem = beside_writer(&files.directory, check_logs).err();
    found.problems.extend(log_problem);
    for listed in listing.keyspaces.into_iter().flat_map(|keyspace| keyspace.tables) {
        match listed.table.and_then(|table| Ok(table.verify().map(|()| table)?)) {
            Ok(table) => {
                found.tables += 1;
                found.entries += table.properties().entries;
                found.bytes += table.file_bytes();
            }
            // A request that fails says nothing of the table.
            Err(error)
                if is_url(path) && error.io_kind().is_some_and(|it| it != ErrorKind::NotFound) =>
            {
                return Err(error);
            }
            Err(error) => found.problems.push(error),
        }
    }
    Ok(found)
}

fn list_in(files: &Arc<TableFiles>) -> Result<Listing> {
    let (directory, mut tables, mut listing) =
        (&*files.directory, OpenTables::new(files, &Catalog::default()), None);
    // A table may be missing only because a writer has just compacted it away, so that is tried
    // again. If it stays missing, the listing says so.
    let tried = beside_writer(directory, |stored| {
        let latest = listing.insert(list_manifest(directory, &stored.manifest, &mut tables));
        let listed = latest.keyspaces.iter().flat_map(|keyspace| &keyspace.tables);
        listed.filter_map(|each| each.table.as_ref().err().cloned()).next().map_or(Ok(()), Err)
    });
    listing.ok_or_else(|| tried.expect_err("a try that succeeds makes a listing"))
}

fn list_manifest(directory: &Directory, manifest: &Manifest, tables: &mut OpenTables) -> Listing {
    Listing {
        keyspaces: manifest
            .keyspaces
            .values()
            .map(|entry| list_keyspace(directory, entry, tables))
            .collect(),
        logs: manifest.logs.iter().map(|log| directory.file_path(log.number, LOG)).collect(),
    }
}

fn list_keyspace(
    directory: &Directory,
    entry: &KeyspaceEntry,
    open: &mut OpenTables,
) -> KeyspaceListing {
    let mut tables = Vec::new();
    for (partition, runs) in entry.runs().into_iter().enumerate() {
        for (level, run) in runs.into_values().rev().enumerate() {
            let list = |listed: &TableEntry| TableListing {
                path: directory.file_path(listed.file.number, TABLE),
                partition,
                level,
                base_seq: listed.base_seq,
                table: open.open(listed).map(|stored| (*stored.table).clone()),
            };
            let mut run: Vec<_> = run.into_iter().map(list).collect();
            run.sort_by_cached_key(|listed| {
                listed.table.as_ref().ok().map(|table| table.properties().min_key.clone())
            });
            tables.append(&mut run);
        }
    }
    let range_deletes = entry.range_tombstones().map(|each| RangeDeleteListing {
        low: each.range.low,
        high: each.range.high,
        seq: each.seq,
    });
    KeyspaceListing {
        name: entry.settings.name.clone(),
        config: entry.settings.config.clone(),
        routing: entry.settings.routing.clone(),
        tables,
        range_deletes: range_deletes.collect(),
    }
}
