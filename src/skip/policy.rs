//! The `auto` policy: how many filter bits a new run gets, and of which kind.
//!
//! A false positive costs one seek whatever the size of the run, while a bit per key costs memory
//! in proportion to it. So for a given memory, false seeks are fewest when each run's rate is
//! proportional to its size (Dayan, Athanassoulis and Idreos, "Monkey", 2017).

use skipstone_filter::{Kind, Target};
use skipstone_sstable::Properties;

use crate::options::FilterPolicy;
use crate::run::Run;

const AVERAGE_BITS: f64 = 10.0;
/// Filters are never rebuilt, so the largest run takes less than the average, and leaves the rest for
/// the smaller runs that will follow.
const LARGEST_RUN_BITS: f64 = 9.4;
/// From this many keys a probe misses the cache whatever its kind, so the largest run takes the
/// smaller Ribbon. At these bits that has a third of the Bloom filter's false positives, too.
const RIBBON_ENTRIES: f64 = 16e6;
const RIBBON_BITS: f64 = 8.0;
const BITS_RANGE: (f64, f64) = (8.0, 20.0);
/// What dividing a Bloom filter's rate by e costs, in bits per key, at these sizes.
const BITS_PER_FACTOR_E: f64 = 2.4;
/// By how much a new run may push the average over its target, when the others have left nothing.
const EXCESS_BITS: f64 = 0.04;

/// What the policy needs to know of the store.
#[derive(Clone, Default)]
pub(crate) struct FilterPlan {
    /// About how many keys each new run will have.
    pub run_entries: u64,
    /// For each new run, the runs that will stand beside it.
    pub other_runs: Vec<Vec<RunShare>>,
    /// Whether the run is meant to stay alone, and need not leave bits for later ones.
    pub stays_alone: bool,
    /// The keys in all tables of the store.
    pub store_entries: u64,
    /// Whether the new tables' keys come on top of those, and are not just being rewritten.
    pub adds_entries: bool,
    pub budget_bytes: usize,
}

/// A run's keys, and the filter bits that they have in all.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub entries: f64,
    pub bits: f64,
}

/// What the policy knows of a run. It keeps none of the run's files from being deleted.
#[derive(Clone)]
pub(crate) struct RunShare {
    pub(super) share: Share,
    /// The same for its tables that have a range filter.
    pub(super) range_filters: Share,
    min_key: Vec<u8>,
    max_key: Vec<u8>,
}

impl RunShare {
    pub fn of(run: &Run) -> Self {
        let filters = run.tables.iter().flat_map(|each| each.table.key_filters());
        let bits = filters.map(|filter| 8.0 * filter.size_bytes() as f64).sum();
        let mut range_filters = Share { entries: 0.0, bits: 0.0 };
        for stored in run.tables.iter() {
            if let Some(filter) = stored.table.range_filter() {
                range_filters.entries += stored.entries() as f64;
                range_filters.bits += 8.0 * filter.size_bytes() as f64;
            }
        }
        Self {
            range_filters,
            share: Share { entries: run.entries() as f64, bits },
            min_key: run.tables[0].min_key().into(),
            max_key: run.tables[run.tables.len() - 1].max_key().into(),
        }
    }
}

impl FilterPlan {
    /// The filters for the table `next`, which follows `written` keys of its run.
    pub fn choose(
        &mut self,
        policy: FilterPolicy,
        partition: usize,
        written: u64,
        next: &Properties,
    ) -> Vec<(Kind, Target)> {
        self.store_entries += if self.adds_entries { next.entries } else { 0 };
        policy.fixed_filters().unwrap_or_else(|| {
            // A run that lies elsewhere in the key space is never asked along with this table.
            let runs = self.other_runs.get(partition).into_iter().flatten();
            let beside =
                runs.filter(|run| run.min_key <= next.max_key && next.min_key <= run.max_key);
            let others: Vec<Share> = beside.map(|run| run.share).collect();
            let entries = self.run_entries.max(written + next.entries) as f64;
            let is_largest = others.iter().all(|other| other.entries <= entries);
            let leaves_room = is_largest && !self.stays_alone;
            let bits = bits_per_key(entries, &others, leaves_room);
            let is_short_of_memory =
                self.store_entries as f64 * AVERAGE_BITS / 8.0 > self.budget_bytes as f64 / 4.0;
            vec![if is_largest && is_short_of_memory {
                (Kind::Ribbon, Target::Rate(Kind::Bloom.rate_at(bits)))
            } else if leaves_room && entries >= RIBBON_ENTRIES {
                (Kind::Ribbon, Target::BitsPerKey(RIBBON_BITS))
            } else {
                (Kind::Bloom, Target::BitsPerKey(bits))
            }]
        })
    }
}

/// The bits per key for a run of `entries` keys beside `others`.
fn bits_per_key(entries: f64, others: &[Share], leaves_room: bool) -> f64 {
    let sizes = || others.iter().map(|other| other.entries).chain([entries]);
    let total: f64 = sizes().sum();
    let mean_log_size = sizes().map(|size| size * size.ln()).sum::<f64>() / total;
    let ideal = AVERAGE_BITS + BITS_PER_FACTOR_E * (mean_log_size - entries.ln());

    let their_entries = total - entries;
    let saved = AVERAGE_BITS * their_entries - others.iter().map(|other| other.bits).sum::<f64>();
    // Half of what was saved is left for the runs that come later.
    let affordable = AVERAGE_BITS + (saved / 2.0).max(EXCESS_BITS * their_entries) / entries;
    let most = if leaves_room && others.iter().all(|other| 2.0 * other.entries <= entries) {
        LARGEST_RUN_BITS
    } else {
        affordable
    };
    ideal.min(most).clamp(BITS_RANGE.0, BITS_RANGE.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_run_takes_a_ribbon_unless_it_stays_alone() {
        let kind = |run_entries, stays_alone| {
            let mut plan = FilterPlan {
                run_entries,
                stays_alone,
                budget_bytes: 1 << 30,
                ..Default::default()
            };
            plan.choose(FilterPolicy::Auto, 0, 0, &Properties::default())[0].0
        };
        let kinds = [kind(15_000_000, false), kind(16_000_000, false), kind(16_000_000, true)];
        assert_eq!(kinds, [Kind::Bloom, Kind::Ribbon, Kind::Bloom]);
    }

    #[test]
    fn runs_written_largest_first_beat_an_even_share_on_no_more_memory() {
        for sizes in [&[8e6, 1e6, 1e6, 1e6][..], &[64e6, 16e6, 4e6, 1e6, 1e6], &[1e8, 1e5, 1e5]] {
            let mut runs: Vec<Share> = Vec::new();
            for &entries in sizes {
                let bits = entries * bits_per_key(entries, &runs, runs.is_empty());
                runs.push(Share { entries, bits });
            }
            let total_bits: f64 = runs.iter().map(|run| run.bits).sum();
            assert!(total_bits <= AVERAGE_BITS * sizes.iter().sum::<f64>());
            let false_seeks: f64 =
                runs.iter().map(|run| Kind::Bloom.rate_at(run.bits / run.entries)).sum();
            let even = sizes.len() as f64 * Kind::Bloom.rate_at(AVERAGE_BITS);
            assert!(false_seeks < 0.8 * even, "{false_seeks} against {even} for {sizes:?}");
        }
    }
}
