//! A keyspace's memtables, as tables of a copy of the store.
//!
//! A *layer* is one run for each partition, with the writes from where the layer beneath ends up to
//! some sequence number. A checkpoint has one. A backup that is refreshed keeps those that it has and
//! adds one for the writes since, so it does not copy the same memtables again and again.
//!
//! A store that loses unsynced writes gives their sequence numbers to others. So a layer is kept only
//! if a fingerprint shows that the memtables would give just the same one today.

use skipstone_filter::hash;
use skipstone_sstable::{Direction, Version};

use crate::catalog::layout::Layout;
use crate::catalog::view::View;
use crate::compaction::output::{Output, filter_plan_on_top};
use crate::compaction::sink::Destination;
use crate::error::Result;
use crate::fields::store_fields;
use crate::read::input::Input;
use crate::read::merge::Merge;
use crate::run::StoredTable;
use crate::store::Store;

/// Past this, the newest layers are written again as one.
const MAX_LAYERS: usize = 8;

#[derive(Clone)]
pub(super) struct Layer {
    pub keyspace_id: u32,
    last_seq: u64,
    fingerprint: u64,
    /// The IDs of its tables.
    pub file_ids: Vec<u64>,
}

store_fields!(Layer: keyspace_id, last_seq, fingerprint, file_ids);

pub(super) struct OpenLayer {
    pub layer: Layer,
    /// Each partition's, in key order.
    pub tables: Vec<Vec<StoredTable>>,
}

impl OpenLayer {
    fn entries(&self) -> u64 {
        self.tables.iter().flatten().map(StoredTable::entries).sum()
    }
}

pub(super) struct Memtables<'a> {
    pub store: &'a Store,
    pub keyspace_id: u32,
    pub view: &'a View,
}

impl Memtables<'_> {
    /// The keyspace's layout with its writes up to `seq` on top, and the layers that hold those.
    pub fn lay_down(
        &self,
        seq: u64,
        earlier: Vec<OpenLayer>,
        destination: Destination,
    ) -> Result<(Layout, Vec<Layer>)> {
        let (mut layout, mut layers) = ((*self.view.layout).clone(), Vec::<Layer>::new());
        for OpenLayer { layer, tables } in self.worth_keeping(earlier, seq)? {
            layout.add(tables, std::iter::empty());
            layers.push(layer);
        }
        let after = layers.last().map_or(0, |layer| layer.last_seq);
        let (entries, fingerprint) = self.survey(after, seq)?;
        let filters = filter_plan_on_top(self.store, &layout, entries);
        let mut output = Output::new(self.store, destination, &layout, filters);
        output.applied_seq = seq;
        self.for_each(after, seq, |key, version| output.add(key, [version]))?;
        let tables = output.finish()?;
        tables.iter().flatten().try_for_each(|stored| stored.table.verify())?;
        if entries > 0 {
            let file_ids = tables.iter().flatten().map(|stored| stored.file.id.id).collect();
            layers.push(Layer {
                keyspace_id: self.keyspace_id,
                last_seq: seq,
                fingerprint,
                file_ids,
            });
        }
        let memtables = self.view.memtables.iter().rev();
        let tombstones = memtables.flat_map(|memtable| memtable.range_tombstones.iter());
        layout.add(tables, tombstones.filter(|tombstone| tombstone.seq <= seq));
        Ok((layout, layers))
    }

    /// The oldest of `layers` that are still right, and leave room for one more.
    fn worth_keeping(&self, layers: Vec<OpenLayer>, seq: u64) -> Result<Vec<OpenLayer>> {
        let (mut kept, mut after) = (Vec::new(), 0);
        for open in layers {
            let Layer { last_seq, fingerprint, .. } = open.layer;
            if last_seq > seq || self.survey(after, last_seq)?.1 != fingerprint {
                break;
            }
            after = last_seq;
            kept.push(open);
        }
        if kept.len() >= MAX_LAYERS && self.survey(after, seq)?.0 > 0 {
            // Each layer that goes is at most as large as those above it together, so none is
            // written again for the sake of much smaller ones.
            let mut above = kept.pop().map_or(0, |newest| newest.entries());
            while let Some(layer) = kept.pop_if(|layer| layer.entries() <= above) {
                above += layer.entries();
            }
        }
        Ok(kept)
    }

    /// How many entries the layer between the two sequence numbers has, and its fingerprint.
    fn survey(&self, after: u64, through: u64) -> Result<(u64, u64)> {
        let (mut entries, mut fingerprint) = (0, 0);
        self.for_each(after, through, |key, Version { seq, kind }| {
            let value = kind.value().map_or(0, hash);
            let parts = [fingerprint, hash(key), seq, value, kind.expires_ms().unwrap_or(u64::MAX)];
            (entries, fingerprint) =
                (entries + 1, hash(parts.map(u64::to_le_bytes).as_flattened()));
            Ok(())
        })?;
        Ok((entries, fingerprint))
    }

    /// Visits each key's newest version up to `through`, unless that is not later than `after` or a
    /// range tombstone has covered it by then.
    fn for_each(
        &self,
        after: u64,
        through: u64,
        mut visit: impl FnMut(&[u8], Version) -> Result<()>,
    ) -> Result<()> {
        let memtables = self.view.memtables.iter();
        let inputs =
            memtables.flat_map(|memtable| Input::of_memtable(memtable, Direction::Forward));
        let mut merge = Merge::new(inputs.collect(), Direction::Forward, None)?;
        while let Some(input) = merge.top() {
            let (key, Some(version)) = input.entry_at(through) else {
                merge.step()?;
                continue;
            };
            if version.seq > after && self.view.covering(key, version.seq, through).is_none() {
                visit(key, version)?;
            }
            merge.step_past_key()?;
        }
        Ok(())
    }
}
