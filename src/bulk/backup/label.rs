//! A backup's label: whose backup it is, and what its manifest said when the backup left it.
//!
//! A program that writes to a backup changes its manifest and not its label, which gives it away.

use std::path::Path;

use crate::bulk::layers::Layer;
use crate::error::Result;
use crate::fields::{Stored, store_fields};
use crate::fs::frame::{frame, unframe};
use crate::ids::StoreId;

const MAGIC: &[u8; 8] = b"SKIPBAK\n";

pub(super) struct Label {
    pub origin: Origin,
    /// `None` until the first backup is complete.
    pub current: Option<Edition>,
    /// The edition that is being switched to. After a crash, the manifest may be either's.
    pub next: Option<Edition>,
}

/// The store that is backed up.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// `None` in format 1.
    pub store_id: Option<StoreId>,
    /// The [identity](crate::fs::directory::Directory::identity) of its directory.
    pub home: u64,
    /// Stands for the last repair that lost data, or is 0.
    pub last_loss: u64,
}

/// What one refresh left.
#[derive(Clone)]
pub(super) struct Edition {
    /// That of the edit which builds the backup from nothing.
    pub fingerprint: u64,
    /// How far the store's manifest had come.
    pub source_edit_number: u64,
    pub layers: Vec<Layer>,
}

store_fields!(Label: origin, current, next);
store_fields!(Origin: store_id, home, last_loss);
store_fields!(Edition: fingerprint, source_edit_number, layers);

impl Label {
    pub fn encode(&self) -> Vec<u8> {
        frame(MAGIC, &self.to_bytes())
    }

    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self> {
        unframe(path, MAGIC, bytes, |_, input| Self::get(input))
    }
}

impl Origin {
    /// Whether it is the store that was `before`. The first writer gives a copy, or a store of format
    /// 1, an ID of its own where it lies, and it is the same store after that.
    pub fn continues(self, before: Self) -> bool {
        let is_in_place = self.home == before.home && self.home != 0;
        match (before.store_id, self.store_id) {
            (Some(old), Some(new)) => old == new || (is_in_place && old.is_related_to(new)),
            (Some(_), None) => false,
            (None, _) => is_in_place,
        }
    }
}
