//! Posting a writer's metrics in the store's directory, where other processes can read them.
//!
//! A thread looks at the metrics once a second, and replaces the file `METRICS` if they have changed.
//! It is never synced, and a close removes it. A killed process leaves it behind, so it counts only
//! while its writer holds the lock on `METRICS.lock`. The store's own lock would not do: a reader
//! that tests a lock holds it for a moment, and that would turn a starting writer away.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::collect::Collector;
use super::{Metrics, PostedMetrics};
use crate::clock::{Clock, SystemClock};
use crate::error::{Error, IoContext, Result};
use crate::fields::Stored;
use crate::fs::directory::Directory;
use crate::fs::frame::{frame, unframe};

const POSTED: &str = "METRICS";
const DRAFT: &str = "METRICS.tmp";
const LIVE: &str = "METRICS.lock";
/// Its last letter changes whenever the figures do.
const MAGIC: &[u8; 8] = b"SKIPMTA\n";

const TICK: Duration = Duration::from_secs(1);
/// While writes go on, garbage is sampled at most once in so many ticks.
const BUSY_TICKS: u32 = 30;

/// The thread that posts. Dropping this ends it, and removes its files.
pub(crate) struct Poster {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Poster {
    /// `None` on a file system that no other process can see.
    pub fn start(collector: &Arc<Collector>) -> Result<Option<Self>> {
        let directory = collector.writer.store.directory.clone();
        let is_locked = directory.fs().is_locked(&directory.path.join(LIVE));
        if is_locked.is_err_and(|error| error.kind() == io::ErrorKind::Unsupported) {
            return Ok(None);
        }
        let ((stop, stopped), collector) = (mpsc::channel(), collector.clone());
        let mut board = Board { directory: directory.clone(), lock: None, posted: None };
        board.claim();
        let thread = std::thread::Builder::new().name("skipstone-stats".into()).spawn(move || {
            let sequences = &collector.writer.store.sequences;
            let (mut ticks, mut last_seq, mut is_in_use) = (0u32, sequences.logged(), false);
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                ticks = ticks.wrapping_add(1);
                board.claim();
                // What a store that was only opened holds, others can see for themselves.
                is_in_use = is_in_use || has_counted_anything(&collector.collect(false));
                let seq = sequences.logged();
                let is_quiet = std::mem::replace(&mut last_seq, seq) == seq;
                if is_in_use {
                    board.post(collector.collect(is_quiet || ticks % BUSY_TICKS == 0));
                    collector.note_damage();
                }
            }
        });
        Ok(Some(Self { stop, thread: Some(thread.doing("start a thread for", &directory.path)?) }))
    }
}

impl Drop for Poster {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        self.thread.take().map(JoinHandle::join);
    }
}

fn has_counted_anything(now: &Metrics) -> bool {
    let reads = now.lookups + now.scan_seeks + now.scan_seeks_saved;
    let bytes = now.user_bytes + now.flush_bytes + now.ingest_bytes + now.compaction_bytes;
    reads + bytes + now.background_errors > 0 || !now.damaged_tables.is_empty()
}

/// A writer's hold on the files. No failure here is one of the store's: it is tried again at the next tick.
struct Board {
    directory: Arc<Directory>,
    lock: Option<Box<dyn Send + Sync>>,
    /// What the file holds.
    posted: Option<Metrics>,
}

impl Board {
    fn remove(&self, name: &str) -> bool {
        let removed = self.directory.fs().remove(&self.directory.path.join(name));
        removed.err().is_none_or(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// Takes the lock, once an earlier writer's figures are gone. Its lock file goes too, since
    /// that may be a hard link to another store's.
    fn claim(&mut self) {
        if self.lock.is_none() && self.remove(POSTED) && self.remove(LIVE) {
            self.lock = self.directory.fs().lock(&self.directory.path.join(LIVE)).ok();
        }
    }

    fn post(&mut self, metrics: Metrics) {
        if self.lock.is_none() || self.posted.as_ref() == Some(&metrics) {
            return;
        }
        let (pid, time_ms) = (std::process::id().into(), SystemClock.now_ms());
        let posted = PostedMetrics { pid, time_ms, metrics };
        let bytes = frame(MAGIC, &posted.to_bytes());
        // Old figures would pass for those of an idle store, and on a full disk their room is needed.
        let written = self.write(&bytes).or_else(|_| {
            self.remove(POSTED);
            self.write(&bytes)
        });
        self.posted = written.is_ok().then_some(posted.metrics);
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let (fs, draft) = (self.directory.fs(), self.directory.path.join(DRAFT));
        let written = fs.create(&draft).and_then(|file| file.write_at(bytes, 0));
        let renamed = written.and_then(|()| fs.rename(&draft, &self.directory.path.join(POSTED)));
        renamed.inspect_err(|_| _ = self.remove(DRAFT))
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        self.remove(POSTED);
        self.lock = None;
        self.remove(LIVE);
    }
}

/// Whether a writer has the store open.
pub(crate) fn has_writer(directory: &Directory) -> Result<bool> {
    let path = directory.path.join(LIVE);
    match directory.fs().is_locked(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        is_locked => is_locked.doing("test the lock on", &path),
    }
}

/// What the writer that has the store open has posted, if there is one and it has.
pub(crate) fn read(directory: &Directory) -> Result<Option<PostedMetrics>> {
    let path = directory.path.join(POSTED);
    // The lock is tested first. Whatever is read after that was posted by its holder, or a later one.
    let bytes = if has_writer(directory)? { directory.read_if_present(&path)? } else { None };
    let decode = |bytes: Vec<u8>| match bytes.get(..MAGIC.len()) {
        Some(magic) if magic != MAGIC && magic[..6] == MAGIC[..6] => {
            let what = "the store's writer is of another release, with other metrics".into();
            Err(Error::Unsupported { path: path.clone(), what })
        }
        _ => unframe(&path, MAGIC, &bytes, |_, input| PostedMetrics::get(input)),
    };
    bytes.map(decode).transpose()
}
