//! Where stores are: in folders that go when their worker does, or on a shelf.
//!
//! A shelved store has been loaded, checked and closed, and no row changes what it holds. Rows work
//! on copies, so a shelf that is kept serves any number of runs.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::plan::{Case, Contender, Row, Setup, State};
use crate::results::Sample;
use crate::worker::{Request, Worker};
use crate::{name_of, os};

/// A store's directory.
pub enum Folder {
    /// It is deleted when this is dropped.
    Temporary(TempDir),
    /// It stays.
    Lasting(PathBuf),
}

impl Folder {
    /// An empty temporary folder beneath `parent`.
    pub fn new(parent: &Path) -> Result<Self> {
        let made = TempDir::with_prefix_in("skipstone-peers-", parent);
        made.map(Folder::Temporary)
            .with_context(|| format!("cannot make a directory in {}", parent.display()))
    }

    /// A temporary copy, beneath `parent`, of a store that is idle or closed.
    pub fn copy_of(store: &Path, parent: &Path) -> Result<Self> {
        let folder = Folder::new(parent)?;
        copy_files(store, folder.path())?;
        os::write_back();
        Ok(folder)
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        match self {
            Folder::Temporary(dir) => dir.path(),
            Folder::Lasting(path) => path,
        }
    }
}

/// An LSM's tables never change, so within a file system they are linked and not copied. The two
/// stores then read the same pages of the page cache.
fn copy_files(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let path = entry?.path();
        let copy = to.join(path.strip_prefix(from)?);
        let is_table = path.extension().is_some_and(|end| end == "sst") || from.ends_with("tables");
        if path.is_dir() {
            fs::create_dir(&copy)?;
            copy_files(&path, &copy)?;
        } else if !is_table || fs::hard_link(&path, &copy).is_err() {
            // Unlike `fs::copy`, `cp` keeps holes, and most of LMDB's file is one.
            let status = Command::new("cp").arg("--").args([&path, &copy]).status()?;
            ensure!(status.success(), "cannot copy {}", path.display());
        }
    }
    Ok(())
}

/// A directory of loaded stores, each named for its engine and its data.
pub struct Shelf {
    folder: Folder,
    /// Whether Skipstone's stores from earlier runs are replaced.
    reload: bool,
    /// The stores that this run has loaded.
    fresh: HashSet<PathBuf>,
}

impl Shelf {
    /// A shelf in `dir`, which may have stores from earlier runs.
    pub fn lasting(dir: &Path, reload: bool) -> Result<Self> {
        fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        Ok(Shelf { folder: Folder::Lasting(dir.into()), reload, fresh: HashSet::new() })
    }

    /// A shelf beneath `parent`, for this run alone.
    pub fn temporary(parent: &Path) -> Result<Self> {
        Ok(Shelf { folder: Folder::new(parent)?, reload: false, fresh: HashSet::new() })
    }

    /// Deletes a temporary shelf's stores. It is called after each case, which may have used them up.
    pub fn clear_if_temporary(&mut self) -> Result<()> {
        if self.is_temporary() {
            self.fresh.drain().try_for_each(fs::remove_dir_all)?;
        }
        Ok(())
    }

    /// Where the store that `contender` reads in `case` belongs.
    pub fn place(&self, case: &Case, contender: Contender) -> PathBuf {
        let Setup { shape, entries, value_bytes, tight, .. } = load_setup(case, contender);
        let (engine, state) = (name_of(&contender.loaded_as()), name_of(&case.states[0]));
        let split = if tight { "-split-filters" } else { "" };
        let name = format!("{engine}-{shape:?}-{entries}x{value_bytes}-{state}{split}");
        self.folder.path().join(name.to_lowercase())
    }

    /// Loads the contender's store, unless it is there and its load is not among the rows. Returns
    /// the figures of the load, if there was one.
    pub fn stock(&mut self, case: &Case, contender: Contender) -> Result<Option<Sample>> {
        let place = self.place(case, contender);
        let is_stale = self.reload && contender.is_skipstone() && !self.fresh.contains(&place);
        if place.exists() {
            if !is_stale && !case.runs_any(contender, Row::is_load) {
                return Ok(None);
            }
            fs::remove_dir_all(&place)?;
        }
        let (start, folder) = (Instant::now(), Folder::new(self.folder.path())?);
        let mut worker = Worker::start(contender.loaded_as(), load_setup(case, contender), folder)?;
        let sample = worker.ask(Request::Load(Row::LoadBatches))?;
        if case.states[0] == State::Flushed {
            worker.ask(Request::Flush)?;
        }
        for request in [Request::Close, Request::Open, Request::Verify, Request::Close] {
            worker.ask(request)?;
        }
        // Only a whole store gets its name, so an interrupted load is never taken for one.
        fs::rename(worker.dir(), &place)?;
        eprintln!("  loaded {} in {:.0} s", place.display(), start.elapsed().as_secs_f64());
        self.fresh.insert(place);
        Ok(Some(sample))
    }

    /// A folder in which the contender may run the case's rows, on a store that is in stock.
    pub fn lend(&self, case: &Case, contender: Contender) -> Result<Folder> {
        let place = self.place(case, contender);
        // These have no tables to link, and reading them changes nothing.
        let is_dear =
            matches!(contender, Contender::Lmdb | Contender::ParityDb | Contender::Device);
        let writes = case.runs_any(contender, |row| row == Row::ColdInsertIfAbsent);
        if is_dear && (!writes || self.is_temporary()) {
            return Ok(Folder::Lasting(place));
        }
        Folder::copy_of(&place, self.folder.path())
    }

    fn is_temporary(&self) -> bool {
        matches!(self.folder, Folder::Temporary(_))
    }
}

/// A load has all the memory that it wants. A tight budget changes only the files of the engines
/// that must split their filters and indexes to cache them in parts.
fn load_setup(case: &Case, contender: Contender) -> Setup {
    let splits = matches!(contender, Contender::RocksdbCache | Contender::Fjall);
    Setup { free_memory_bytes: None, tight: case.setup.tight && splits, ..case.setup }
}
