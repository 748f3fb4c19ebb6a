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

use self::layout::Layout;
use self::partition::Partition;
use crate::error::{Error, Result};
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
    /// Opens the tables that `manifest` lists.
    pub fn open(manifest: &Manifest, tables: &mut OpenTables) -> Result<Self> {
        tables.keep_only_listed(manifest);
        let open_keyspace = |(&id, entry)| Ok((id, Arc::new(tables.open_keyspace(entry)?)));
        Ok(Self {
            flushed_seq: manifest.counters.flushed_seq,
            next_keyspace_id: manifest.counters.next_keyspace_id,
            logs: manifest.logs.clone(),
            keyspaces: manifest.keyspaces.iter().map(open_keyspace).collect::<Result<_>>()?,
        })
    }

    pub fn tables(&self) -> impl Iterator<Item = &StoredTable> {
        self.keyspaces.values().flat_map(|layout| layout.tables())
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
    /// Starts with the tables of `known`.
    pub fn new(files: &Arc<TableFiles>, known: &Catalog) -> Self {
        let open = known.tables().map(|table| (table.file.id.id, table.clone())).collect();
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
        let stored =
            StoredTable { table, file, base_seq: entry.base_seq, applied_seq: entry.applied_seq };
        if entry.extent.as_ref().is_some_and(|listed| *listed != changes::extent(&stored)) {
            return Err(Error::damaged(
                &stored.file.path(),
                0,
                "its size or keys are not those in the manifest",
            ));
        }
        self.open.insert(entry.file.id, stored.clone());
        Ok(stored)
    }

    fn open_keyspace(&mut self, entry: &KeyspaceEntry) -> Result<Layout> {
        let mut partitions = Vec::new();
        for listed_runs in entry.runs() {
            let mut runs = Vec::new();
            for (number, listed) in listed_runs {
                let mut tables =
                    listed.into_iter().map(|table| self.open(table)).collect::<Result<Vec<_>>>()?;
                if !Run::sort(&mut tables) {
                    return Err(Manifest::damaged(
                        &self.files.directory,
                        "the tables of a run overlap",
                    ));
                }
                runs.push(Run::new(number, tables));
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
