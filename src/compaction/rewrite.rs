//! Merging sources into tables, and dropping the versions that nobody can see any more.

use std::ops::Range;

use skipstone_sstable::{Direction, Version};

use super::output::Output;
use crate::error::Result;
use crate::read::merge::Merge;
use crate::read::source::Source;
use crate::store::Store;
use crate::version::retention::Retention;

/// How often a rewrite looks whether the store is closing.
const KEYS_BETWEEN_CHECKS: u64 = 4096;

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
