//! A file system in memory, which fails and crashes on demand.

mod contents;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard, RwLock};

use self::contents::{Change, Contents};
use super::{FileSystem, Identity, Source, WritableFile};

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
/// Directories can be renamed too, which is durable at once.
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
pub struct MemoryFs {
    shared: Arc<Shared>,
    /// The directories that this view holds: each one's path at that time, and its number.
    held: Vec<(PathBuf, u64)>,
}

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
    /// The addresses of the files that are locked.
    locked: BTreeSet<usize>,
}

#[derive(Clone)]
enum Node {
    Directory(u64),
    File(Arc<Mutex<Contents>>),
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
            path.parent().is_none() || matches!(self.current.get(path), Some(Node::Directory(_)));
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

    /// Gives the directory `from`, and all that is in it, the free name `to`.
    fn rename_directory(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.check_directory(to.parent().ok_or(ErrorKind::AlreadyExists)?)?;
        if self.current.contains_key(to) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let moved = |path: &Path| match path.strip_prefix(from) {
            Ok(rest) => to.join(rest).components().collect(),
            Err(_) => path.to_owned(),
        };
        for nodes in [&mut self.current, &mut self.durable] {
            *nodes = nodes.iter().map(|(path, node)| (moved(path), node.clone())).collect();
        }
        self.unsynced.iter_mut().flatten().for_each(|(path, _)| *path = moved(path));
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
        *self.shared.hook.write() = Some(Arc::new(hook));
    }

    /// Removes the hook.
    pub fn clear_hook(&self) {
        *self.shared.hook.write() = None;
    }

    /// A new file system with what a power cut at this moment might leave: all that was synced,
    /// and a selection of the other sectors, lengths and names that `seed` decides. Bytes that were
    /// being changed may also hold junk.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let share_kept = [0.0, 0.5, 0.9, 1.0];
        let (name_share, byte_share) = (share_kept[rng.usize(..4)], share_kept[rng.usize(..4)]);
        let junk_share = if rng.u8(..4) == 0 { 0.5 } else { 0.0 };
        let names = self.shared.names.lock();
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
        let (names, mut copy) = (self.shared.names.lock(), copier(Contents::clone));
        let [current, durable] = [&names.current, &names.durable]
            .map(|nodes| nodes.iter().map(|(path, node)| (path.clone(), copy(node))).collect());
        let mut unsynced = names.unsynced.clone();
        for node in unsynced.iter_mut().flatten().flat_map(|(_, node)| node) {
            *node = copy(node);
        }
        Self::with_names(Names { current, durable, unsynced, locked: BTreeSet::new() })
    }

    fn with_names(names: Names) -> Self {
        let shared = Arc::new(Shared { names: Mutex::new(names), hook: RwLock::default() });
        Self { shared, held: Vec::new() }
    }

    fn ask(&self, call: Call, path: &Path) -> io::Result<()> {
        let hook = self.shared.hook.read().clone();
        hook.map_or(Ok(()), |hook| hook(call, path))
    }

    /// Where `path` is now, if it means a held directory or a file in one.
    fn resolve(&self, names: &Names, path: &Path) -> PathBuf {
        let is_within = |held: &&(PathBuf, u64)| path == held.0 || path.parent() == Some(&held.0);
        let Some((old_path, number)) = self.held.iter().rfind(is_within) else {
            return path.into();
        };
        let is_it = |node: &Node| matches!(node, Node::Directory(other) if other == number);
        if names.current.get(old_path).is_some_and(is_it) {
            return path.into();
        }
        let (directory, _) =
            names.current.iter().find(|each| is_it(each.1)).expect("directories are never removed");
        path.file_name()
            .filter(|_| path != old_path)
            .map_or(directory.clone(), |name| directory.join(name))
    }

    /// Runs the hook, and then locks the names and resolves `path`, which the hook may have moved.
    fn begin(&self, call: Call, path: &Path) -> io::Result<(MutexGuard<'_, Names>, PathBuf)> {
        let resolved = self.resolve(&self.shared.names.lock(), path);
        self.ask(call, &resolved)?;
        let names = self.shared.names.lock();
        let resolved = self.resolve(&names, path);
        Ok((names, resolved))
    }

    fn existing(&self, call: Call, path: &Path) -> io::Result<Handle> {
        let (names, path) = self.begin(call, path)?;
        Ok(self.handle(&path, names.file(&path)?))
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
        Node::Directory(number) => Node::Directory(*number),
        Node::File(contents) => {
            let new = || Node::File(Arc::new(Mutex::new(copy(&contents.lock()))));
            copies.entry(Arc::as_ptr(contents)).or_insert_with(new).clone()
        }
    }
}

impl FileSystem for MemoryFs {
    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        let (mut names, path) = self.begin(Call::Create, path)?;
        let contents = Arc::<Mutex<Contents>>::default();
        names.add(&path, Node::File(contents.clone()))?;
        Ok(Box::new(self.handle(&path, contents)))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(self.existing(Call::Reopen, path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        Ok(Arc::new(self.existing(Call::Open, path)?))
    }

    fn map(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        Ok(Arc::new(Bytes::from(self.existing(Call::Map, path)?.contents.lock().current.clone())))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (mut names, from) = self.begin(Call::Rename, from)?;
        if names.check_directory(&from).is_ok() {
            return names.rename_directory(&from, to);
        }
        let (to, node) = (self.resolve(&names, to), Node::File(names.file(&from)?));
        names.change(vec![(from, None), (to, Some(node))]);
        Ok(())
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (mut names, to) = self.begin(Call::HardLink, to)?;
        let node = Node::File(names.file(&self.resolve(&names, from))?);
        names.add(&to, node)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let (mut names, path) = self.begin(Call::Remove, path)?;
        names.file(&path)?;
        names.change(vec![(path, None)]);
        Ok(())
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);
        self.ask(Call::CreateDir, path)?;
        self.shared.names.lock().add(path, Node::Directory(NEXT_NUMBER.fetch_add(1, Relaxed)))
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let (names, path) = self.begin(Call::List, path)?;
        names.check_directory(&path)?;
        let inside = names.current.keys().filter(|name| name.parent() == Some(&path));
        Ok(inside.filter_map(|name| Some(name.file_name()?.to_string_lossy().into())).collect())
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let (mut names, path) = self.begin(Call::SyncDir, path)?;
        names.check_directory(&path)?;
        let Names { unsynced, durable, .. } = &mut *names;
        for change in unsynced.extract_if(.., |change| change[0].0.parent() == Some(&path)) {
            apply_names(durable, &change);
        }
        Ok(())
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let (mut names, path) = self.begin(Call::Lock, path)?;
        if names.file(&path).is_err() {
            names.add(&path, Node::File(Arc::default()))?;
        }
        let file = names.file(&path)?;
        if !names.locked.insert(Arc::as_ptr(&file).addr()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(Lock(self.clone(), file)))
    }

    /// The hook sees this as a [`Call::List`].
    fn hold_dir(&self, path: &Path) -> io::Result<Option<Arc<dyn FileSystem>>> {
        self.ask(Call::List, path)?;
        let (names, mut holding) = (self.shared.names.lock(), self.clone());
        names.check_directory(path)?;
        if let Some(Node::Directory(number)) = names.current.get(path) {
            holding.held.push((path.into(), *number));
        }
        Ok(Some(Arc::new(holding)))
    }

    fn identify(&self, path: &Path) -> io::Result<Identity> {
        let names = self.shared.names.lock();
        Ok(match names.current.get(&self.resolve(&names, path)) {
            Some(Node::Directory(number)) => Identity { number: *number, has_other_names: false },
            Some(Node::File(file)) => {
                let is_it =
                    |node: &&Node| matches!(node, Node::File(other) if Arc::ptr_eq(file, other));
                let has_other_names = names.current.values().filter(is_it).count() > 1;
                Identity { number: Arc::as_ptr(file).addr() as u64, has_other_names }
            }
            None if path.parent().is_none() => Identity::default(),
            None => return Err(ErrorKind::NotFound.into()),
        })
    }
}

struct Lock(MemoryFs, Arc<Mutex<Contents>>);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.shared.names.lock().locked.remove(&Arc::as_ptr(&self.1).addr());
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
        let _instant = self.fs.shared.names.lock();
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
