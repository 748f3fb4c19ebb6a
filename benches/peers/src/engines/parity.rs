//! parity-db: one column with a hash index, no compression, no statistics and no sync.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use parity_db::{Db, Options};

use super::{Engine, Pair, Reader};
use crate::os;
use crate::plan::{Contender, Setup};

const COLUMN: u8 = 0;
const UNORDERED: &str = "a hash index keeps no order";

/// An open parity-db database.
pub struct Parity(Db);

/// Whether entries are still moving from an outgrown index to a larger one.
fn is_reindexing(dir: &Path) -> Result<bool> {
    let is_index = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"index_");
    Ok(os::files(dir)?.iter().filter(|path| path.file_name().is_some_and(is_index)).count() > 1)
}

impl Engine for Parity {
    const IS_ORDERED: bool = false;

    /// parity-db has no call that waits for its background work. Closing finishes the commits but
    /// not the growth of the index, so it is given ever more time for that here.
    fn open(dir: &Path, _: Contender, _: &Setup) -> Result<Self> {
        let defaults = Options::with_columns(dir, 1);
        let options = Options { sync_wal: false, sync_data: false, stats: false, ..defaults };
        let mut wait = Duration::from_secs(1);
        loop {
            let db = Db::open_or_create(&options)?;
            if !is_reindexing(dir)? {
                return Ok(Parity(db));
            }
            std::thread::sleep(wait);
            wait *= 2;
        }
    }

    fn reader(&self) -> Result<impl Reader> {
        Ok(&self.0)
    }

    fn write_batch<'a>(&self, pairs: impl Iterator<Item = Pair<'a>>) -> Result<()> {
        Ok(self.0.commit(pairs.map(|(key, value)| (COLUMN, key, Some(value.to_vec()))))?)
    }

    fn remove_range(&self, _: &[u8], _: &[u8]) -> Result<()> {
        bail!(UNORDERED)
    }
}

impl Reader for &Db {
    fn get(&mut self, key: &[u8], found: impl FnOnce(Option<&[u8]>)) -> Result<()> {
        found(Db::get(self, COLUMN, key)?.as_deref());
        Ok(())
    }

    fn scan(&mut self, _: &[u8], _: usize, _: impl FnMut(Pair)) -> Result<()> {
        bail!(UNORDERED)
    }

    fn scan_range(&mut self, _: &[u8], _: &[u8], _: impl FnMut(Pair)) -> Result<()> {
        bail!(UNORDERED)
    }

    fn last_before(&mut self, _: &[u8], _: impl FnOnce(Pair)) -> Result<()> {
        bail!(UNORDERED)
    }
}
