//! The catalog: the manifest with its tables open.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::KeyspaceVersion;
use super::manifest::{KeyspaceEntry, Manifest, TableEntry};
use super::tree::{Run, StoredTable, Tree};
use crate::directory::{Directory, FileId, MANIFEST, TableName};
use crate::error::{Error, Result};
use crate::range_deletes::RangeDeletes;

/// Everything that the store holds outside its memtables.
#[derive(Clone, Default)]
pub(crate) struct Catalog {
    /// Every write up to here is in the tables.
    pub flushed_seq: u64,
    /// Every write up to here is in the tables or was synced in the logs.
    pub durable_seq: u64,
    pub next_keyspace_id: u32,
    /// Oldest first.
    pub logs: Vec<FileId>,
    pub keyspaces: BTreeMap<u32, Arc<KeyspaceVersion>>,
}

impl Catalog {
    /// Opens the tables of `manifest`, other than those already open in `known`.
    pub fn open(directory: &Arc<Directory>, manifest: &Manifest, known: &Self) -> Result<Self> {
        let known: HashMap<u64, &StoredTable> =
            known.tables().map(|each| (each.name.file.id, each)).collect();
        let open_table = |entry: &TableEntry| {
            if let Some(&table) = known.get(&entry.file.id) {
                return Ok(table.clone());
            }
            let name = TableName::new(directory, entry.file, true);
            let table = Arc::new(directory.open_table(name.clone())?);
            Ok(StoredTable { table, name, base_seq: entry.base_seq, swept_seq: entry.swept_seq })
        };
        let open_run = |tables: &Vec<TableEntry>| {
            let tables: Vec<_> = tables.iter().map(open_table).collect::<Result<_>>()?;
            if !tables.is_sorted_by(|a, b| a.max_key() < b.min_key()) {
                let path = directory.path.join(MANIFEST);
                return Err(Error::damaged(&path, 0, "the tables of a run overlap"));
            }
            Ok(Run::new(tables))
        };
        let open_tree = |runs: &Vec<_>| {
            Ok(Arc::new(Tree::new(runs.iter().map(open_run).collect::<Result<_>>()?)))
        };
        let open_keyspace = |entry: &KeyspaceEntry| {
            let version = KeyspaceVersion {
                name: entry.name.as_str().into(),
                config: entry.config.clone(),
                routing: entry.routing.clone(),
                trees: entry.partitions.iter().map(open_tree).collect::<Result<_>>()?,
                range_deletes: RangeDeletes::new(entry.range_deletes.iter().cloned()),
            };
            Ok((entry.id, Arc::new(version)))
        };
        Ok(Self {
            flushed_seq: manifest.flushed_seq,
            durable_seq: manifest.durable_seq,
            next_keyspace_id: manifest.next_keyspace_id,
            logs: manifest.logs.clone(),
            keyspaces: manifest.keyspaces.iter().map(open_keyspace).collect::<Result<_>>()?,
        })
    }

    pub fn to_manifest(&self, next_file_number: u64, time_ms: u64) -> Manifest {
        let table = |each: &StoredTable| TableEntry {
            file: each.name.file,
            base_seq: each.base_seq,
            swept_seq: each.swept_seq,
        };
        let runs = |tree: &Arc<Tree>| {
            tree.runs.iter().map(|run| run.tables.iter().map(table).collect()).collect()
        };
        let keyspace = |(&id, version): (&u32, &Arc<KeyspaceVersion>)| KeyspaceEntry {
            id,
            name: version.name.to_string(),
            config: version.config.clone(),
            routing: version.routing.clone(),
            partitions: version.trees.iter().map(runs).collect(),
            range_deletes: version.range_deletes.iter().cloned().collect(),
        };
        Manifest {
            flushed_seq: self.flushed_seq,
            durable_seq: self.durable_seq,
            next_file_number,
            next_keyspace_id: self.next_keyspace_id,
            time_ms,
            logs: self.logs.clone(),
            keyspaces: self.keyspaces.iter().map(keyspace).collect(),
        }
    }

    pub fn tables(&self) -> impl Iterator<Item = &StoredTable> {
        self.keyspaces.values().flat_map(|version| version.tables())
    }

    /// The keyspace's version, to edit, unless the keyspace has been dropped.
    pub fn version_mut(&mut self, id: u32) -> Option<&mut KeyspaceVersion> {
        self.keyspaces.get_mut(&id).map(Arc::make_mut)
    }

    /// Keeps as many filters and indexes in memory as fit in `allowance_bytes`, and leaves the rest
    /// to be probed in their files. Returns the memory used.
    ///
    /// Small runs come first: a lookup asks every run, so they spare the most reads per byte.
    pub fn fit_in_memory(&mut self, allowance_bytes: usize) -> Result<usize> {
        let mut tables = Vec::new();
        for run in self.keyspaces.values().flat_map(|version| version.runs()) {
            let run_entries = run.entries();
            tables.extend(run.tables.iter().map(|each| (run_entries, each)));
        }
        tables.sort_by_key(|(run_entries, each)| (*run_entries, each.name.file.number));
        let (mut used_bytes, mut misplaced) = (0, HashSet::new());
        for (_, StoredTable { table, .. }) in tables {
            let bytes = table.filter_bytes() + table.index_bytes();
            let fits = used_bytes + bytes <= allowance_bytes;
            used_bytes += if fits { bytes } else { 0 };
            if fits != table.is_resident() {
                misplaced.insert(table.id());
            }
        }

        let is_misplaced = |each: &StoredTable| misplaced.contains(&each.table.id());
        let place = |each: &StoredTable| {
            if !is_misplaced(each) {
                return Ok(each.clone());
            }
            match each.table.with_residency(!each.table.is_resident()).map_err(Error::from) {
                Ok(table) => Ok(StoredTable { table: Arc::new(table), ..each.clone() }),
                // The reads that need the damaged page will say so, and the others still work.
                Err(error @ Error::Damaged { .. }) => {
                    tracing::error!(%error, "a filter or index cannot be loaded");
                    Ok(each.clone())
                }
                Err(error) => Err(error),
            }
        };
        let place_run = |run: &Run| {
            Ok(Run { tables: run.tables.iter().map(place).collect::<Result<_>>()?, ..run.clone() })
        };
        for version in
            self.keyspaces.values_mut().filter(|version| version.tables().any(is_misplaced))
        {
            for tree in &mut Arc::make_mut(version).trees {
                if tree.runs.iter().any(|run| run.tables.iter().any(is_misplaced)) {
                    *tree = Arc::new(
                        tree.with_runs(tree.runs.iter().map(place_run).collect::<Result<_>>()?),
                    );
                }
            }
        }
        Ok(used_bytes)
    }
}
