//! Remembering damage from one process to the next.
//!
//! Opening a table reads little of it, so a new process would know nothing of the damage that the last
//! one met. A writer therefore notes those tables' IDs in the file `DAMAGED`. The note is only a hint:
//! a table is verified before it is reported, so one that has been put right is forgotten.

use std::path::PathBuf;

use crate::fields::Stored;
use crate::fs::frame::{frame, unframe};
use crate::run::StoredTable;
use crate::store::Store;

const MAGIC: &[u8; 8] = b"SKIPDMG\n";

#[derive(Default)]
pub(super) struct DamageNote {
    /// What the file says, once it has been read.
    noted: Option<Vec<u64>>,
    is_checked: bool,
}

fn path(store: &Store) -> PathBuf {
    store.directory.path.join("DAMAGED")
}

impl DamageNote {
    fn noted(&mut self, store: &Store) -> &[u64] {
        self.noted.get_or_insert_with(|| {
            let path = path(store);
            let decode = |bytes: Vec<u8>| unframe(&path, MAGIC, &bytes, |_, input| Vec::get(input));
            store.directory.read(&path).and_then(decode).unwrap_or_default()
        })
    }

    /// The first time, reads the noted tables up to their damage, which marks them again.
    pub fn check(&mut self, store: &Store) {
        if !std::mem::replace(&mut self.is_checked, true) && !self.noted(store).is_empty() {
            let noted = self.noted(store);
            for view in store.views().values() {
                let tables = view.layout.tables().filter(|it| noted.contains(&it.file.id.id));
                tables.for_each(|stored| _ = stored.table.verify());
            }
        }
    }

    /// Brings the file up to date. If that fails, the damage is found again when it is next read.
    pub fn save(&mut self, store: &Store) {
        let (is_checked, views) = (self.is_checked, store.views());
        let noted = self.noted(store);
        let is_suspect = |stored: &&StoredTable| match stored.file.damage() {
            Some(_) => !stored.table.is_unreadable(),
            None => !is_checked && noted.contains(&stored.file.id.id),
        };
        let tables = views.values().flat_map(|view| view.layout.tables());
        let ids: Vec<u64> = tables.filter(is_suspect).map(|stored| stored.file.id.id).collect();
        if ids == noted || store.health.check_not_failed().is_err() {
            return;
        }
        if ids.is_empty() {
            store.directory.discard(&path(store));
        } else if store.directory.replace(&path(store), &frame(MAGIC, &ids.to_bytes())).is_err() {
            return;
        }
        self.noted = Some(ids);
    }
}
