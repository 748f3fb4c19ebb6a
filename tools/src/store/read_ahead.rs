//! Reading a keyspace's tables through, for a check that will touch much of them.
//!
//! A hit on a cold table waits for one page, and the disk reads dozens in order in that time. So
//! once the hits may have cost as much as reading everything, a thread does that. It only warms the
//! page cache, so its errors don't matter.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use skipstone::{Keyspace, inspect};

use crate::check::Answer;

/// About what a disk reads in order in the time of one read at random.
const BYTES_PER_SEEK: u64 = 128 << 10;

pub(super) struct ReadAhead {
    /// The store and the keyspace's name, until the reading starts.
    waiting: Option<(PathBuf, String)>,
    hits_left: u64,
}

impl ReadAhead {
    pub fn new(store: &Path, keyspace: &Keyspace) -> Self {
        Self::within(available_memory_bytes().unwrap_or(0), store, keyspace)
    }

    /// Tables that can't stay in memory would only push out the pages that are of use.
    fn within(memory_bytes: u64, store: &Path, keyspace: &Keyspace) -> Self {
        let bytes = keyspace.stats().disk_bytes;
        let can_stay = bytes < memory_bytes / 2 && !skipstone::fs::is_url(store);
        Self {
            waiting: can_stay.then(|| (store.into(), keyspace.name().into())),
            hits_left: bytes / BYTES_PER_SEEK + 1,
        }
    }

    /// Counts the hits among `answers`, and hands them back.
    pub fn note<A: Answer>(&mut self, answers: Vec<A>) -> Vec<A> {
        let hits = answers.iter().filter(|answer| answer.is_present()).count();
        self.hits_left = self.hits_left.saturating_sub(hits as u64);
        if let Some((store, name)) = self.waiting.take_if(|_| self.hits_left == 0) {
            drop(std::thread::Builder::new().spawn(move || read_tables(&store, &name)));
        }
        answers
    }
}

/// Only Linux says.
fn available_memory_bytes() -> Option<u64> {
    let figures = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kib = figures.split_once("MemAvailable:")?.1.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? << 10)
}

fn read_tables(store: &Path, name: &str) -> anyhow::Result<()> {
    let keyspaces = inspect::list(store)?.keyspaces.into_iter();
    for table in keyspaces.filter(|each| each.name == name).flat_map(|each| each.tables) {
        // A writer may have compacted it away.
        if let Ok(file) = File::open(table.path) {
            io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut io::sink())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_enough_hits_and_memory_start_the_reading() {
        let folder = tempfile::tempdir().unwrap();
        let db = skipstone::Db::open(&folder).unwrap();
        let keyspace = db.keyspace("k").unwrap();
        keyspace.ingest((0..10u8).map(|key| ([key], [0; BYTES_PER_SEEK as usize]))).unwrap();
        assert!(ReadAhead::within(2 << 20, folder.path(), &keyspace).waiting.is_none());
        let mut ahead = ReadAhead::within(4 << 20, folder.path(), &keyspace);
        assert_eq!(ahead.note(vec![false; 1000]), [false; 1000]);
        ahead.note(vec![true; 10]);
        assert!(ahead.waiting.is_some());
        ahead.note(vec![true]);
        assert!(ahead.waiting.is_none());
    }
}
