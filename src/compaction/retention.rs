//! The snapshot rule: which versions of a key a rewrite must keep.
//!
//! A reader at sequence number `r` sees the newest version at or below `r`. The readers are the live
//! snapshots, and one at the newest write, which stands for all present and future reads. For each,
//! exactly one version of a key is needed, and a version that no reader sees can be dropped:
//!
//! ```text
//! versions   9     7  6     3  2
//! readers  now   8        5          9 is kept for now, 7 for 8, and 3 for 5. 6 and 2 go.
//! ```

use skipstone_sstable::Version;

use crate::catalog::view::View;
use crate::range_tombstones::RangeTombstones;
use crate::store::Store;

/// Who may still read what.
#[derive(Clone)]
pub(crate) struct Retention {
    /// The present. Versions after this are not part of the rewrite.
    pub newest_seq: u64,
    /// The sequence numbers of the snapshots before `newest_seq`, ascending.
    pub snapshots: Vec<u64>,
    /// No reader's clock shows an earlier time.
    pub time_ms: u64,
    /// All those up to `newest_seq` that may cover something in the inputs.
    pub range_tombstones: RangeTombstones,
    /// Whether nothing older lies beneath the inputs, so that a tombstone has nothing else to hide.
    pub is_bottom: bool,
}

/// The answer of [`Retention::keep`].
pub(crate) struct Kept<'v> {
    /// What to write in the version's place.
    pub version: Option<Version<'v>>,
    /// The newest reader that is too old to see it, whose version is the next one to keep.
    pub next_reader: Option<u64>,
}

/// Whether a rewrite that judged expiry at `time_ms` may be published. If the clock has been put back
/// since, it has dropped values that are alive again, and must be done again.
pub(crate) fn is_past(store: &Store, time_ms: u64) -> bool {
    let (snapshots, now_ms) = store.snapshots();
    time_ms <= now_ms && snapshots.iter().all(|moment| time_ms <= moment.time_ms)
}

impl Retention {
    /// Keeps each key's newest version up to `newest_seq`, as it is.
    pub fn newest_only(newest_seq: u64) -> Self {
        Self {
            newest_seq,
            snapshots: Vec::new(),
            time_ms: 0,
            range_tombstones: RangeTombstones::default(),
            is_bottom: false,
        }
    }

    /// Keeps what the store's readers need of the versions up to `newest_seq`.
    pub fn for_readers(store: &Store, newest_seq: u64, range_tombstones: &RangeTombstones) -> Self {
        let (moments, now_ms) = store.snapshots();
        let mut snapshots: Vec<u64> =
            moments.iter().map(|moment| moment.seq).take_while(|&seq| seq < newest_seq).collect();
        snapshots.dedup();
        Self {
            newest_seq,
            snapshots,
            time_ms: moments.iter().map(|moment| moment.time_ms).fold(now_ms, u64::min),
            range_tombstones: range_tombstones.clone(),
            is_bottom: false,
        }
    }

    /// Keeps what the store's readers need of the tables in `view`.
    pub fn for_tables(store: &Store, view: &View) -> Self {
        Self::for_readers(store, view.min_read_seq, &view.layout.range_tombstones)
    }

    /// Every reader sees all the writes up to here.
    pub fn oldest_reader(&self) -> u64 {
        self.snapshots.first().copied().unwrap_or(self.newest_seq)
    }

    /// The oldest reader that sees the write at `seq`, or a later one.
    pub fn first_reader(&self, seq: u64) -> u64 {
        let too_old = self.snapshots.partition_point(|&snapshot| snapshot < seq);
        self.snapshots.get(too_old).copied().unwrap_or(self.newest_seq)
    }

    /// The rule, for a version that some reader sees.
    ///
    /// Take the oldest reader that is new enough to see it. If a range tombstone hides it from that
    /// reader, it hides it from every newer one too, so it can go. A value that has expired must go on
    /// hiding the older versions, so it becomes a tombstone.
    #[inline(always)]
    pub fn keep<'v>(&self, key: &[u8], version: Version<'v>) -> Kept<'v> {
        let (too_old, seeing) =
            self.snapshots.split_at(self.snapshots.partition_point(|&seq| seq < version.seq));
        let first_reader = seeing.first().copied().unwrap_or(self.newest_seq);
        let kept = if self.range_tombstones.covering(key, version.seq, first_reader).is_some() {
            None
        } else if version.kind.expires_ms().is_some_and(|expiry| expiry <= self.time_ms) {
            Some(Version::tombstone(version.seq))
        } else {
            Some(version)
        };
        Kept { version: kept, next_reader: too_old.last().copied() }
    }

    /// Whether a key's oldest kept version can go too: a tombstone with nothing beneath it to hide.
    #[inline(always)]
    pub fn hides_nothing(&self, oldest: &Version) -> bool {
        self.is_bottom && oldest.is_tombstone()
    }
}
