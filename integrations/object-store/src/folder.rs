//! One version of a backup, as a directory that the store can read and write.
//!
//! Writing changes only this view, and uploads tables under names that no reader knows. So nothing needs
//! a lock or a sync: none of it has happened until it is [published](crate::publish).
//!
//! Other paths lead to the local disk, where a restore or a checkpoint puts its copy.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use skipstone::fs::{FileSystem, RealFs, Source, WritableFile};

use crate::client::Client;
use crate::contents::{self, Contents, Fetched, TableObject, new_object_name};
use crate::table::TableSource;
use crate::upload::Upload;

/// Clones are the same view.
#[derive(Clone)]
pub struct Folder {
    client: Arc<Client>,
    is_writable: bool,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By name. `None` until the contents have been fetched.
    files: Option<Files>,
    /// The entity tag of the contents that they came from.
    tag: Option<String>,
    /// The objects that this view has begun to write.
    uploaded: Vec<String>,
}

type Files = BTreeMap<String, File>;

#[derive(Clone)]
struct File(Arc<Mutex<Stored>>);

enum Stored {
    Small(Bytes),
    /// A table that is being written. It is completed when it is first read.
    Uploading(Box<Upload>),
    Table(Arc<TableObject>),
}

fn files_of(contents: Contents) -> Files {
    let small = contents.small_files.into_iter().map(|(name, it)| (name, Stored::Small(it)));
    let tables = contents.tables.into_iter().map(|(name, it)| (name, Stored::Table(it)));
    small.chain(tables).map(|(name, stored)| (name, File(Arc::new(stored.into())))).collect()
}

impl Folder {
    /// A view that moves to the newest version whenever the store asks.
    pub fn to_read(client: &Arc<Client>) -> Self {
        Self { client: client.clone(), is_writable: false, state: Arc::default() }
    }

    /// A draft of the version after `contents`.
    pub fn to_write(client: &Arc<Client>, contents: Contents) -> Self {
        let state = State { files: Some(files_of(contents)), ..State::default() };
        Self { client: client.clone(), is_writable: true, state: Arc::new(state.into()) }
    }

    /// What the view holds now.
    pub fn contents(&self) -> io::Result<Contents> {
        let mut contents = Contents::default();
        for (name, file) in self.files()?.iter() {
            match &*file.complete()? {
                Stored::Small(bytes) => {
                    drop(contents.small_files.insert(name.clone(), bytes.clone()))
                }
                Stored::Table(table) => drop(contents.tables.insert(name.clone(), table.clone())),
                Stored::Uploading(_) => unreachable!("it is complete"),
            }
        }
        Ok(contents)
    }

    pub fn uploaded(&self) -> Vec<String> {
        self.state.lock().uploaded.clone()
    }

    fn is_own(&self, directory: &Path) -> bool {
        directory == Path::new(&self.client.location.url)
    }

    fn files(&self) -> io::Result<MappedMutexGuard<'_, Files>> {
        if self.state.lock().files.is_none() {
            self.refresh()?;
        }
        Ok(MutexGuard::map(self.state.lock(), |state| state.files.get_or_insert_default()))
    }

    fn file(&self, path: &Path) -> io::Result<File> {
        self.files()?.get(name_of(path)).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn check_is_writable(&self) -> io::Result<()> {
        let refusal = "a store in object storage can only be opened read-only";
        self.is_writable
            .then_some(())
            .ok_or_else(|| io::Error::new(ErrorKind::ReadOnlyFilesystem, refusal))
    }

    fn take(&self, path: &Path) -> io::Result<File> {
        self.check_is_writable()?;
        self.files()?.remove(name_of(path)).ok_or(ErrorKind::NotFound.into())
    }
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

impl FileSystem for Folder {
    fn refresh(&self) -> skipstone::Result<()> {
        let mut state = self.state.lock();
        let (contents, tag) = match contents::fetch(&self.client, state.tag.clone())? {
            Fetched::Unchanged => return Ok(()),
            Fetched::Missing => (Contents::default(), None),
            Fetched::New(bytes, meta) => {
                (Contents::decode(&self.client.location.url, &bytes)?, meta.e_tag)
            }
        };
        (state.files, state.tag) = (Some(files_of(contents)), tag);
        Ok(())
    }

    fn list(&self, _path: &Path) -> io::Result<Vec<String>> {
        Ok(self.files()?.keys().cloned().collect())
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        Ok(match &*self.file(path)?.complete()? {
            Stored::Small(bytes) => Arc::new(bytes.clone()),
            Stored::Table(object) => Arc::new(TableSource::new(&self.client, object.clone())),
            Stored::Uploading(_) => unreachable!("it is complete"),
        })
    }

    fn map(&self, path: &Path) -> io::Result<Arc<dyn Source>> {
        self.open(path)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        self.check_is_writable()?;
        if self.file(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let stored = match name_of(path).split_once(".sst") {
            Some((number, _)) => {
                let name = new_object_name(number);
                self.state.lock().uploaded.push(name.clone());
                Stored::Uploading(Upload::start(&self.client, &name)?.into())
            }
            None => Stored::Small(Bytes::new()),
        };
        let file = File(Arc::new(stored.into()));
        self.files()?.insert(name_of(path).into(), file.clone());
        Ok(Box::new(file))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn WritableFile>> {
        self.check_is_writable()?;
        Ok(Box::new(self.file(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let file = self.take(from)?;
        self.files()?.insert(name_of(to).into(), file);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.take(path).map(drop)
    }

    fn hard_link(&self, _from: &Path, _to: &Path) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn sync_dir(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }

    fn lock(&self, _path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        self.check_is_writable().map(|()| Box::new(()) as _)
    }

    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        if self.is_own(path) { Ok(path.into()) } else { RealFs.absolute(path) }
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        if self.is_own(path) { self.check_is_writable() } else { RealFs.create_dir(path) }
    }

    fn hold_dir(&self, path: &Path) -> io::Result<Option<Arc<dyn FileSystem>>> {
        if self.is_own(path) {
            return Ok(None);
        }
        Ok(Some(RealFs.hold_dir(path)?.unwrap_or_else(|| Arc::new(RealFs))))
    }
}

impl File {
    fn complete(&self) -> io::Result<MutexGuard<'_, Stored>> {
        let mut stored = self.0.lock();
        if let Stored::Uploading(upload) = &mut *stored {
            *stored = Stored::Table(upload.finish()?);
        }
        Ok(stored)
    }
}

impl WritableFile for File {
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        match &mut *self.0.lock() {
            Stored::Uploading(upload) => upload.write_at(bytes, offset),
            Stored::Small(old) if offset == old.len() as u64 => {
                *old = [old, bytes].concat().into();
                Ok(())
            }
            _ => Err(ErrorKind::Unsupported.into()),
        }
    }

    fn set_len(&self, _len: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
