//! The random IDs that tell one store, or one file, from every other.

use std::hash::{BuildHasher, RandomState};

/// A number that nothing else has. What a fuzzer finds must happen again in another process, so
/// there it depends on `salt` alone.
pub(crate) fn random_id(salt: u64) -> u64 {
    if cfg!(fuzzing) { salt } else { RandomState::new().hash_one((salt, std::process::id())) }
}

/// A table or a log: the number in its name, and the random ID that seeds its checksums. The
/// manifest holds both, so a file that was swapped for another is found out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileId {
    pub number: u64,
    pub id: u64,
}

/// A store's ID, which its manifest, logs and tables carry.
///
/// The high half is chosen when a store is created, and is shared by its checkpoints and copies,
/// since those inherit its files. The low half is each one's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StoreId(pub u128);

impl StoreId {
    pub fn new() -> Self {
        Self(u128::from(random_id(0)) << 64).for_a_copy()
    }

    /// A new ID for a checkpoint or a copy of this store.
    pub fn for_a_copy(self) -> Self {
        Self(self.0 >> 64 << 64 | u128::from(random_id(self.0 as u64 ^ 1)))
    }

    /// Whether the two are one store, or go back to one by copying.
    pub fn is_related_to(self, other: Self) -> bool {
        self.0 >> 64 == other.0 >> 64
    }
}
