//! The catalog: which tables hold each keyspace's data. It is the manifest in memory, with its
//! tables open.
//!
//! ```text
//! Catalog ── a Layout for each keyspace ── Partitions ── Runs ── StoredTables
//! ```
//!
//! Nothing here changes in place. A flush or a compaction makes a new catalog that shares most of the
//! old one, so a reader that holds a [`View`](view::View) of the old one is never disturbed.

mod changes;
pub(crate) mod draft;
pub(crate) mod layout;
pub(crate) mod partition;
pub(crate) mod residency;
pub(crate) mod upkeep;
pub(crate) mod view;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use skipstone_sstable::Outline;

use self::layout::Layout;
use self::partition::Partition;
use crate::error::Result;
use crate::fs::table_files::TableFiles;
use crate::ids::FileId;
use crate::manifest::{KeyspaceEntry, Manifest, TableEntry};
use crate::range_tombstones::RangeTombstones;
use crate::run::{Run, StoredTable};

/// Everything that the store holds outside its memtables.
#[derive(Clone, Default)]
pub(crate) struct Catalog {
    /// Every write up to here is in the tables.
    pub flushed_seq: u64,
    pub next_keyspace_id: u32,
    /// The write-ahead logs that hold the later writes, oldest first.
    pub logs: Vec<FileId>,
    /// By ID.
    pub keyspaces: BTreeMap<u32, Arc<Layout>>,
}

impl Catalog {
    /// Opens the tables that `manifest` lists. One that is damaged or missing gets an
    /// [unreadable](skipstone_sstable::Table::unreadable) stand-in, so only the reads that need it fail.
    pub fn open(manifest: &Manifest, tables: &mut OpenTables) -> Result<Self> {
        tables.keep_only_listed(manifest);
        let flushed_seq = manifest.counters.flushed_seq;
        let open_keyspace =
            |(&id, entry)| Ok((id, Arc::new(tables.open_keyspace(entry, flushed_seq)?)));
        Ok(Self {
            flushed_seq,
            next_keyspace_id: manifest.counters.next_keyspace_id,
            logs: manifest.logs.clone(),
            keyspaces: manifest.keyspaces.iter().map(open_keyspace).collect::<Result<_>>()?,
        })
    }

    pub fn tables(&self) -> impl Iterator<Item = &StoredTable> {
        self.keyspaces.values().flat_map(|layout| layout.tables())
    }

    /// The tables that could not be opened.
    pub fn unreadable_tables(&self) -> impl Iterator<Item = &StoredTable> {
        self.tables().filter(|stored| stored.table.is_unreadable())
    }
}

/// Opens tables, each only once. Beside a writer, a reader may need several tries to open a whole
/// catalog, and this keeps what the earlier tries have opened.
pub(crate) struct OpenTables {
    files: Arc<TableFiles>,
    /// By file ID.
    open: HashMap<u64, StoredTable>,
}

impl OpenTables {
    /// Starts with the tables of `known` that are open.
    pub fn new(files: &Arc<TableFiles>, known: &Catalog) -> Self {
        let open = known.tables().filter(|stored| !stored.table.is_unreadable());
        let open = open.map(|table| (table.file.id.id, table.clone())).collect();
        Self { files: files.clone(), open }
    }

    fn keep_only_listed(&mut self, manifest: &Manifest) {
        let listed = manifest.tables().filter_map(|entry| self.open.remove_entry(&entry.file.id));
        self.open = listed.collect();
    }

    pub fn open(&mut self, entry: &TableEntry) -> Result<StoredTable> {
        if let Some(table) = self.open.get(&entry.file.id) {
            return Ok(table.clone());
        }
        let file = self.files.file(entry.file, true);
        let table = Arc::new(file.open()?);
        entry.check(&table)?;
        let stored =
            StoredTable { table, file, base_seq: entry.base_seq, applied_seq: entry.applied_seq };
        self.open.insert(entry.file.id, stored.clone());
        Ok(stored)
    }

    fn open_or_stand_in(&mut self, entry: &TableEntry, flushed_seq: u64) -> Result<StoredTable> {
        self.open(entry).or_else(|error| {
            let TableEntry { base_seq, applied_seq, .. } = *entry;
            let file = self.files.file(entry.file, true);
            let outline = entry.outline.clone().unwrap_or_else(|| Outline::unknown(flushed_seq));
            let table = file.unreadable(outline, error)?.into();
            Ok(StoredTable { table, file, base_seq, applied_seq })
        })
    }

    fn open_keyspace(&mut self, entry: &KeyspaceEntry, flushed_seq: u64) -> Result<Layout> {
        let mut partitions = Vec::new();
        for listed_runs in entry.runs() {
            let mut runs = Vec::new();
            for (number, listed) in listed_runs {
                let tables = listed.into_iter().map(|it| self.open_or_stand_in(it, flushed_seq));
                let mut tables = tables.collect::<Result<Vec<_>>>()?;
                // Format 1 has no outlines. A table that may hold any key gets a run of its own.
                let is_unbounded = |stored: &mut StoredTable| {
                    stored.table.is_unreadable() && !stored.table.outline().is_known()
                };
                for unbounded in tables.extract_if(.., is_unbounded) {
                    Run::push(&mut runs, number, vec![unbounded]);
                }
                if !Run::sort(&mut tables) {
                    return Err(Manifest::damaged(
                        &self.files.directory,
                        "the tables of a run overlap",
                    ));
                }
                Run::push(&mut runs, number, tables);
            }
            partitions.push(Arc::new(Partition::new(runs)));
        }
        Ok(Layout {
            name: entry.settings.name.as_str().into(),
            config: entry.settings.config.clone(),
            routing: entry.settings.routing.clone(),
            partitions,
            range_tombstones: RangeTombstones::new(entry.range_tombstones()),
        })
    }
}
