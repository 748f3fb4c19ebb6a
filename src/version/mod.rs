//! Versions: immutable descriptions of which tables hold a keyspace's data.
//!
//! ```text
//! Catalog ── KeyspaceVersions ── a Tree for each partition ── Runs ── StoredTables
//! ```
//!
//! Nothing here changes in place. A flush, compaction, ingest or reshard makes a new [`Catalog`]
//! that shares most of the old one, and [`Store::publish`](crate::store::Store::publish) writes it
//! to the manifest and then shows it to readers.

pub(crate) mod catalog;
pub(crate) mod manifest;
pub(crate) mod retention;
pub(crate) mod skip_index;
pub(crate) mod tree;
pub(crate) mod view;

use std::sync::Arc;

use skipstone_shard::Routing;

pub(crate) use self::catalog::Catalog;
use self::tree::{Run, StoredTable, Tree};
use crate::error::Result;
use crate::options::KeyspaceConfig;
use crate::range_deletes::{RangeDelete, RangeDeletes};

/// One keyspace's settings and tables.
#[derive(Clone)]
pub(crate) struct KeyspaceVersion {
    pub name: Arc<str>,
    pub config: KeyspaceConfig,
    pub routing: Routing,
    /// One for each partition. A tree knows nothing of the routing.
    pub trees: Vec<Arc<Tree>>,
    /// The flushed range deletes that may still cover something in a table.
    pub range_deletes: RangeDeletes,
}

impl KeyspaceVersion {
    pub fn empty(name: Arc<str>, config: KeyspaceConfig, routing: Routing) -> Self {
        let trees = (0..routing.partitions()).map(|_| Arc::new(Tree::new(Vec::new()))).collect();
        Self { name, config, routing, trees, range_deletes: RangeDeletes::default() }
    }

    /// The same settings and routing, with no data.
    pub fn emptied(&self) -> Self {
        Self::empty(self.name.clone(), self.config.clone(), self.routing.clone())
    }

    /// The partition of `key`, or an error if the keyspace cannot hold such a key.
    #[inline]
    pub fn partition_of(&self, key: &[u8]) -> Result<usize> {
        self.config.check_key(key)?;
        Ok(self.routing.partition_of(key)?)
    }

    #[inline]
    pub fn tree_for(&self, key: &[u8]) -> Result<&Tree> {
        Ok(&self.trees[self.partition_of(key)?])
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.trees.iter().flat_map(|tree| &tree.runs)
    }

    pub fn tables(&self) -> impl Iterator<Item = &StoredTable> {
        self.runs().flat_map(|run| run.tables.iter())
    }

    /// Adds a newest run to each partition that has tables in `tables`, and range deletes that are
    /// newer than the others.
    pub fn add<'a>(
        &mut self,
        tables: Vec<Vec<StoredTable>>,
        deletes: impl Iterator<Item = &'a RangeDelete>,
    ) {
        for (tree, tables) in
            self.trees.iter_mut().zip(tables).filter(|(_, tables)| !tables.is_empty())
        {
            *tree = Arc::new(
                tree.with_runs(tree.runs.iter().cloned().chain([Run::new(tables)]).collect()),
            );
        }
        let new: Vec<_> = deletes.cloned().collect();
        if !new.is_empty() {
            self.range_deletes = RangeDeletes::new(self.range_deletes.iter().cloned().chain(new));
        }
        self.forget_spent_deletes();
    }

    /// Drops the range deletes that no table can hold anything for.
    pub fn forget_spent_deletes(&mut self) {
        let is_needed = |delete: &&RangeDelete| {
            self.runs().any(|run| {
                run.tables[run.overlapping(&delete.range)]
                    .iter()
                    .any(|table| table.predates(delete.seq))
            })
        };
        if !self.range_deletes.iter().all(|delete| is_needed(&delete)) {
            self.range_deletes =
                RangeDeletes::new(self.range_deletes.iter().filter(is_needed).cloned());
        }
    }
}
