//! Merging sources into tables, and dropping the versions that nobody can see any more.

use std::ops::Range;

use skipstone_sstable::{Direction, Version};

use super::output::Output;
use crate::error::Result;
use crate::range_deletes::RangeDeletes;
use crate::read::merge::Merge;
use crate::read::source::Source;
use crate::store::Store;

/// How often a rewrite looks whether the store is closing.
const KEYS_BETWEEN_CHECKS: u64 = 4096;

/// Who may still read what.
#[derive(Clone)]
pub(crate) struct Retention {
    /// Versions after this are not part of the rewrite. `range_deletes` has all deletes up to it.
    pub newest_seq: u64,
    /// The sequence numbers of the snapshots before `newest_seq`, ascending.
    pub snapshots: Vec<u64>,
    /// No reader's clock shows an earlier time.
    pub time_ms: u64,
    /// Whether there is a snapshot at all, whose end may free more.
    pub has_snapshots: bool,
    pub range_deletes: RangeDeletes,
    /// Whether nothing older lies beneath the sources, so that deletes have nothing left to hide.
    pub is_bottom: bool,
}

impl Retention {
    /// Keeps each key's newest version as it is.
    pub fn newest_only(newest_seq: u64) -> Self {
        Self {
            newest_seq,
            snapshots: Vec::new(),
            time_ms: 0,
            has_snapshots: false,
            range_deletes: RangeDeletes::default(),
            is_bottom: false,
        }
    }

    /// Every reader sees all writes up to here.
    pub fn horizon(&self) -> u64 {
        self.snapshots.first().copied().unwrap_or(self.newest_seq)
    }

    /// What to write for the version that readers up to `last_reader` see, if anything.
    #[inline(always)]
    fn keep<'v>(&self, key: &[u8], version: Version<'v>, last_reader: u64) -> Option<Version<'v>> {
        if !self.range_deletes.is_empty()
            && self.range_deletes.covering(key, version.seq, last_reader).is_some()
        {
            return None;
        }
        let has_expired = version.expires_ms.is_some_and(|expiry| expiry <= self.time_ms);
        Some(if has_expired { Version::delete(version.seq) } else { version })
    }
}

/// Writes what `retention` keeps of `sources`, which are newest first, to `output`.
pub(crate) fn rewrite(
    store: &Store,
    sources: Vec<Source>,
    retention: &Retention,
    output: &mut Output,
) -> Result<()> {
    rewrite_reporting(store, sources, retention, output, &mut |_| {})
}

/// As [`rewrite`], and tells `progress` now and then how many keys it has been through.
pub(crate) fn rewrite_reporting(
    store: &Store,
    sources: Vec<Source>,
    retention: &Retention,
    output: &mut Output,
    progress: &mut dyn FnMut(u64),
) -> Result<()> {
    let mut merge = Merge::new(sources, Direction::Forward, None)?;
    let (horizon, mut history, mut keys) = (retention.horizon(), History::default(), 0);
    while let Some(source) = merge.top() {
        match source.entry_at(retention.newest_seq) {
            // The common case: every reader sees this version, so the older ones are of no use.
            (key, Some(version)) if version.seq <= horizon => {
                let kept = retention.keep(key, version, horizon);
                if let Some(version) =
                    kept.filter(|version| version.value.is_some() || !retention.is_bottom)
                {
                    output.add(key, [version])?;
                }
                merge.step_past_key()?;
            }
            _ => history.gather(&mut merge, retention)?.write_to(output)?,
        }
        keys += 1;
        if keys % KEYS_BETWEEN_CHECKS == 0 {
            store.work.check_not_cancelled()?;
            progress(keys);
        }
    }
    Ok(())
}

/// Copies of the versions of one key that snapshots need, since the sources move on.
#[derive(Default)]
struct History {
    key: Vec<u8>,
    values: Vec<u8>,
    versions: Vec<(Version<'static>, Range<usize>)>,
}

impl History {
    /// Takes the top key out of `merge`, with the version that each reader sees.
    fn gather(&mut self, merge: &mut Merge, retention: &Retention) -> Result<&Self> {
        self.values.clear();
        self.versions.clear();
        merge.top().expect("there is a top key").key().clone_into(&mut self.key);
        // The readers that have no version yet are `reader` and the `older` snapshots.
        let (mut reader, mut older) = (Some(retention.newest_seq), &retention.snapshots[..]);
        loop {
            let source = merge.top().expect("a twin was promised");
            while let Some(version) = reader.and_then(|seq| source.entry_at(seq).1) {
                let (blind, seeing) =
                    older.split_at(older.partition_point(|&seq| seq < version.seq));
                let first_reader = seeing.first().copied().or(reader).expect("a reader saw it");
                if let Some(kept) = retention.keep(&self.key, version, first_reader) {
                    let start = self.values.len();
                    self.values.extend_from_slice(kept.value.unwrap_or_default());
                    let bare = Version {
                        value: kept.value.map(|_| &[][..]),
                        seq: kept.seq,
                        expires_ms: kept.expires_ms,
                    };
                    self.versions.push((bare, start..self.values.len()));
                }
                (reader, older) =
                    blind.split_last().map_or((None, blind), |(&last, rest)| (Some(last), rest));
            }
            let has_twin = merge.top_has_twin();
            merge.step()?;
            if !has_twin {
                break;
            }
        }
        while retention.is_bottom
            && self.versions.pop_if(|(version, _)| version.value.is_none()).is_some()
        {}
        Ok(self)
    }

    fn write_to(&self, output: &mut Output) -> Result<()> {
        if self.versions.is_empty() {
            return Ok(());
        }
        let with_value = |(version, at): &(Version, Range<usize>)| Version {
            seq: version.seq,
            value: version.value.map(|_| &self.values[at.clone()]),
            expires_ms: version.expires_ms,
        };
        output.add(&self.key, self.versions.iter().map(with_value))
    }
}
