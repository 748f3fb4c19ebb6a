//! Counting a keyspace's keys exactly.
//!
//! The oldest run of each partition, the *base*, holds most keys, and its tables know how many. So only
//! the newer data is read. Each key there adds one if it is live and takes one away if the base has it
//! too, which the base's filters nearly always tell without a seek.

use std::sync::Arc;

use skipstone_sstable::Direction;

use super::Reader;
use super::lookups::Lookups;
use super::scan::{Query, Scan};
use crate::catalog::layout::Layout;
use crate::catalog::partition::Partition;
use crate::catalog::view::View;
use crate::error::Result;
use crate::keys::ScanRange;
use crate::memtable::Memtable;
use crate::run::{Run, StoredTable};

/// How many keys are looked up in the base at once.
const BATCH_KEYS: usize = 1024;
/// About how many entries a scan passes in the time of one seek.
const ENTRIES_PER_SEEK: u64 = 8;

impl Reader<'_> {
    pub(super) fn count_keys(&self) -> Result<u64> {
        if let Some(count) = self.count_from_base()? {
            return Ok(count);
        }
        let query = Query::new(*self, ScanRange::default());
        let (mut scan, mut count) = (Scan::new(&query, Direction::Forward)?, 0);
        while scan.advance(&query)? {
            count += 1;
        }
        Ok(count)
    }

    /// The count, or `None` if the base has dead entries or a scan of everything would be quicker.
    fn count_from_base(&self) -> Result<Option<u64>> {
        let base = self.part(Vec::new(), |runs| &runs[..runs.len().min(1)]);
        let newer = self.part(self.view.memtables.clone(), |runs| &runs[runs.len().min(1)..]);
        let is_all_live = |stored: &StoredTable| {
            let table = stored.table.properties();
            table.deletes + table.expiring == 0 && stored.max_seq() <= self.seq
        };
        if self.view.has_range_tombstones()
            || !base.layout.tables().all(is_all_live)
            || 2 * newer.entries() > base.entries()
        {
            return Ok(None);
        }
        let mut merge = Query::new(Reader { view: &newer, ..*self }, ScanRange::default())
            .merge(Direction::Forward, |_| true)?;
        let (mut live, mut hidden) = (0, 0);
        let (mut keys, mut bytes, mut ends) = (0, Vec::new(), vec![0]);
        while let Some(input) = merge.top() {
            let (key, version) = input.entry_at(self.seq);
            if version.is_some() {
                live += u64::from(self.resolve(key, version, |_| ()).found().is_some());
                bytes.extend_from_slice(key);
                ends.push(bytes.len());
                merge.step_past_key()?;
            } else {
                merge.step()?;
            }
            if ends.len() > BATCH_KEYS || merge.top().is_none() {
                let batch: Vec<_> = ends.windows(2).map(|span| &bytes[span[0]..span[1]]).collect();
                Lookups::for_each_hit(&Reader { view: &base, ..*self }, &batch, |_, _| {
                    hidden += 1
                })?;
                keys += batch.len() as u64;
                (_, _) = (bytes.drain(..), ends.drain(1..));
                // At this rate, the seeks into the base would cost more than scanning it.
                let expected_seeks = hidden as f64 / keys.max(1) as f64 * newer.entries() as f64;
                if merge.top().is_some()
                    && ENTRIES_PER_SEEK * expected_seeks as u64 > base.entries()
                {
                    return Ok(None);
                }
            }
        }
        Ok(Some(base.entries() + live - hidden))
    }

    /// A view of `memtables`, and of the runs that `pick` takes from each partition.
    fn part(&self, memtables: Vec<Memtable>, pick: impl Fn(&[Run]) -> &[Run]) -> Arc<View> {
        // The lookups are not the user's, so they get statistics of their own.
        let uncounted = |run: &Run| Run { counts: Arc::default(), ..run.clone() };
        let partition = |whole: &Arc<Partition>| {
            Partition::new(pick(&whole.runs).iter().map(uncounted).collect()).into()
        };
        let layout = Layout {
            partitions: self.view.layout.partitions.iter().map(partition).collect(),
            ..(*self.view.layout).clone()
        };
        View::new(memtables, layout.into(), self.view.min_read_seq, self.view.disk.clone()).into()
    }
}
