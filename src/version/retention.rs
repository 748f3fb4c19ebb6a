//! Which versions of a key a rewrite must keep.

use skipstone_sstable::Version;

use crate::range_deletes::RangeDeletes;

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
    pub fn keep<'v>(
        &self,
        key: &[u8],
        version: Version<'v>,
        last_reader: u64,
    ) -> Option<Version<'v>> {
        if !self.range_deletes.is_empty()
            && self.range_deletes.covering(key, version.seq, last_reader).is_some()
        {
            return None;
        }
        let has_expired = version.expires_ms.is_some_and(|expiry| expiry <= self.time_ms);
        Some(if has_expired { Version::delete(version.seq) } else { version })
    }
}
