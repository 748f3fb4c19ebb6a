//! A file system in memory, which fails and crashes on demand.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use super::{FileSystem, Source, WritableFile};

/// A power cut keeps or loses each sector of an unsynced write on its own.
const SECTOR_BYTES: usize = 512;

/// A call that a [`MemoryFs`] is about to carry out, named after the method.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is a method of the traits in this module")]
pub enum Call {
    Create,
    Reopen,
    Open,
    Map,
    Read,
    Write,
    SetLen,
    Sync,
    Rename,
    HardLink,
    Remove,
    CreateDir,
    List,
    SyncDir,
    Lock,
}

type Hook = dyn Fn(Call, &Path) -> io::Result<()> + Send + Sync;

/// A file system in memory, for tests. Clones share the same files. Paths start at `/`.
///
/// ```
/// use skipstone::{Db, fs::MemoryFs};
///
/// let disk = MemoryFs::default();
/// let db = Db::builder("/db").file_system(disk.clone()).open()?;
/// db.keyspace("k")?.insert("synced", "survives")?;
///
/// let db = Db::builder("/db").file_system(disk.after_power_cut(7)).open()?;
/// assert!(db.keyspace("k")?.contains_key("synced")?);
/// # Ok::<(), skipstone::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct MemoryFs(Arc<Shared>);

#[derive(Default)]
struct Shared {
    names: Mutex<Names>,
    hook: RwLock<Option<Arc<Hook>>>,
}

#[derive(Default)]
struct Names {
    current: BTreeMap<PathBuf, Node>,
    durable: BTreeMap<PathBuf, Node>,
    /// Changes since their directory was synced. Each is atomic, and may touch two names.
    unsynced: Vec<Vec<(PathBuf, Option<Node>)>>,
    locked: BTreeSet<PathBuf>,
}

#[derive(Clone)]
enum Node {
    Directory,
    File(Arc<Mutex<Contents>>),
}

#[derive(Clone, Default)]
struct Contents {
    current: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    SetLen(usize),
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::SetLen(len) => bytes.resize(*len, 0),
            Self::Write(_, new) if new.is_empty() => {}
            Self::Write(at, new) => {
                bytes.resize(bytes.len().max(at + new.len()), 0);
                bytes[*at..at + new.len()].copy_from_slice(new);
            }
        }
    }
}

fn apply_names(names: &mut BTreeMap<PathBuf, Node>, change: &[(PathBuf, Option<Node>)]) {
    for (path, node) in change {
        match node {
            Some(node) => names.insert(path.clone(), node.clone()),
            None => names.remove(path),
        };
    }
}

impl Names {
    fn change(&mut self, change: Vec<(PathBuf, Option<Node>)>) {
        apply_names(&mut self.current, &change);
        self.unsynced.push(change);
    }

    fn check_directory(&self, path: &Path) -> io::Result<()> {
        let exists =
            path.parent().is_none() || matches!(self.current.get(path), Some(Node::Directory));
        if exists { Ok(()) } else { Err(ErrorKind::NotFound.into()) }
    }

    fn add(&mut self, path: &Path, node: Node) -> io::Result<()> {
        self.check_directory(path.parent().ok_or(ErrorKind::AlreadyExists)?)?;
        if self.current.contains_key(path) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.change(vec![(path.into(), Some(node))]);
        Ok(())
    }

    fn file(&self, path: &Path) -> io::Result<Arc<Mutex<Contents>>> {
        match self.current.get(path) {
            Some(Node::File(contents)) => Ok(contents.clone()),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }
}

impl MemoryFs {
    /// Runs `hook` before every call, to count calls, take a power cut, or fail the call with the
    /// hook's error. A failed write writes half of its bytes. A failed sync acts as on Linux: what
    /// it should have synced stays readable, and no later sync makes it durable.
    pub fn set_hook(&self, hook: impl Fn(Call, &Path) -> io::Result<()> + Send + Sync + 'static) {
        *self.0.hook.write() = Some(Arc::new(hook));
    }

    /// Removes the hook.
    pub fn clear_hook(&self) {
        *self.0.hook.write() = None;
    }

    /// A new file system with what a power cut at this moment might leave: all that was synced,
    /// and a selection of the other sectors, lengths and names that `seed` decides. Bytes that were
    /// being changed may also hold junk.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let share_kept = [0.0, 0.5, 0.9, 1.0];
        let (name_share, byte_share) = (share_kept[rng.usize(..4)], share_kept[rng.usize(..4)]);
        let junk_share = if rng.u8(..4) == 0 { 0.5 } else { 0.0 };
        let names = self.0.names.lock();
        let mut left = names.durable.clone();
        for change in names.unsynced.iter().filter(|_| rng.f64() < name_share) {
            apply_names(&mut left, change);
        }
        let mut copy = copier(|contents| {
            let bytes = contents.after_power_cut(&mut rng, byte_share, junk_share);
            Contents { current: bytes.clone(), durable: bytes, unsynced: vec![] }
        });
        let mut survivors = Names::default();
        for (path, node) in &left {
            // This fails for what lay in a directory that was lost.
            let _ = survivors.add(path, copy(node));
        }
        survivors.durable = survivors.current.clone();
        survivors.unsynced.clear();
        Self::with_names(survivors)
    }

    /// A new file system as it would be if the process were killed at this moment. Nothing is lost
    /// and no lock is held, and what was not synced is still at the mercy of a power cut.
    pub fn after_kill(&self) -> Self {
        let (names, mut copy) = (self.0.names.lock(), copier(Contents::clone));
        let [current, durable] = [&names.current, &names.durable]
            .map(|nodes| nodes.iter().map(|(path, node)| (path.clone(), copy(node))).collect());
        let mut unsynced = names.unsynced.clone();
        for node in unsynced.iter_mut().flatten().flat_map(|(_, node)| node) {
            *node = copy(node);
        }
        Self::with_names(Names { current, durable, unsynced, locked: BTreeSet::new() })
    }

    fn with_names(names: Names) -> Self {
        Self(Arc::new(Shared { names: Mutex::new(names), hook: RwLock::default() }))
    }

    fn ask(&self, call: Call, path: &Path) -> io::Result<()> {
        let hook = self.0.hook.read().clone();
        hook.map_or(Ok(()), |hook| hook(call, path))
    }

    fn names(&self, call: Call, path: &Path) -> io::Result<parking_lot::MutexGuard<'_, Names>> {
        self.ask(call, path).map(|()| self.0.names.lock())
    }

    fn handle(&self, path: &Path, contents: Arc<Mutex<Contents>>) -> Handle {
        let size = contents.lock().current.len() as u64;
        Handle { fs: self.clone(), path: path.into(), contents, size }
    }
}

/// Copies nodes with `copy`, so that the names of one file still share one file.
fn copier(mut copy: impl FnMut(&Contents) -> Contents) -> impl FnMut(&Node) -> Node {
    let mut copies = HashMap::new();
    move |node| match node {
        Node::Directory => Node::Directory,
        Node::File(contents) => {
            let new = || Node::File(Arc::new(Mutex::new(copy(&contents.lock()))));
            copies.entry(Arc::as_ptr(contents)).or_insert_with(new).clone()
        }
    }
}

impl Contents {
    fn after_power_cut(&self, rng: &mut fastrand::Rng, share: f64, junk_share: f64) -> Vec<u8> {
        let mut bytes = self.durable.clone();
        for change in &self.unsynced {
            let Change::Write(start, written) = change else {
                (rng.f64() < share).then(|| change.apply(&mut bytes));
                continue;
            };
            let (first, rest) =
                written.split_at(written.len().min(SECTOR_BYTES - start % SECTOR_BYTES));
            let mut at = *start;
            for sector in [first].into_iter().chain(rest.chunks(SECTOR_BYTES)) {
                if rng.f64() < share {
                    Change::Write(at, sector.to_vec()).apply(&mut bytes);
                } else if rng.f64() < junk_share {
                    let pairs = bytes.iter_mut().skip(at).zip(sector);
                    pairs.filter(|(old, new)| *old != *new).for_each(|(old, _)| *old = rng.u8(..));
                }
                at += sector.len();
            }
        }
        bytes
    }
}

impl FileSystem for MemoryFs {
    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        let contents = Arc::<Mutex<Contents>>::default();
        self.names(Call::Create, path)?.add(path, Node::File(contents.clone()))?;
        Ok(Box::new(self.handle(path, contents)))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(self.handle(path, self.names(Call::Reopen, path)?.file(path)?)))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        Ok(Arc::new(self.handle(path, self.names(Call::Open, path)?.file(path)?)))
    }

    fn map(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        let contents = self.names(Call::Map, path)?.file(path)?;
        Ok(Arc::new(Bytes::from(contents.lock().current.clone())))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut names = self.names(Call::Rename, from)?;
        let node = Node::File(names.file(from)?);
        names.change(vec![(from.into(), None), (to.into(), Some(node))]);
        Ok(())
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut names = self.names(Call::HardLink, to)?;
        let node = Node::File(names.file(from)?);
        names.add(to, node)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut names = self.names(Call::Remove, path)?;
        names.file(path)?;
        names.change(vec![(path.into(), None)]);
        Ok(())
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.names(Call::CreateDir, path)?.add(path, Node::Directory)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let names = self.names(Call::List, path)?;
        names.check_directory(path)?;
        let inside = names.current.keys().filter(|name| name.parent() == Some(path));
        Ok(inside.filter_map(|name| Some(name.file_name()?.to_string_lossy().into())).collect())
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let names = &mut *self.names(Call::SyncDir, path)?;
        names.check_directory(path)?;
        for change in names.unsynced.extract_if(.., |change| change[0].0.parent() == Some(path)) {
            apply_names(&mut names.durable, &change);
        }
        Ok(())
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let mut names = self.names(Call::Lock, path)?;
        if names.file(path).is_err() {
            names.add(path, Node::File(Arc::default()))?;
        }
        if !names.locked.insert(path.into()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(Lock(self.clone(), path.into())))
    }
}

struct Lock(MemoryFs, PathBuf);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.0.names.lock().locked.remove(&self.1);
    }
}

struct Handle {
    fs: MemoryFs,
    path: PathBuf,
    contents: Arc<Mutex<Contents>>,
    size: u64,
}

impl Handle {
    /// Changes hold the lock on the names too, so that a power cut sees one instant of all files.
    fn update(&self, update: impl FnOnce(&mut Contents)) {
        let _instant = self.fs.0.names.lock();
        update(&mut self.contents.lock());
    }

    fn change(&self, change: Change) {
        self.update(|contents| {
            change.apply(&mut contents.current);
            contents.unsynced.push(change);
        });
    }
}

impl WritableFile for Handle {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let result = self.fs.ask(Call::Write, &self.path);
        let written = if result.is_ok() { bytes } else { &bytes[..bytes.len() / 2] };
        self.change(Change::Write(offset as usize, written.to_vec()));
        result
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.fs.ask(Call::SetLen, &self.path).map(|()| self.change(Change::SetLen(len as usize)))
    }

    fn sync(&self) -> io::Result<()> {
        let result = self.fs.ask(Call::Sync, &self.path);
        self.update(|contents| {
            for change in contents.unsynced.drain(..).filter(|_| result.is_ok()) {
                change.apply(&mut contents.durable);
            }
        });
        result
    }
}

impl Source for Handle {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.fs.ask(Call::Read, &self.path)?;
        let contents = self.contents.lock();
        io::Read::read_exact(
            &mut contents.current.get(offset as usize..).unwrap_or_default(),
            buffer,
        )
    }
}
