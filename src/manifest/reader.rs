//! Reading the manifest from whichever of its files are good.

use std::path::{Path, PathBuf};

use super::Manifest;
use super::files::{COPIES, MARKER, MARKER_MAGIC, Marker, MarkerFile, replay_copy};
use crate::error::{Error, Result};
use crate::fs::directory::Directory;
use crate::fs::foreign;
use crate::ids::StoreId;

/// The manifest, and the state that its files were found in.
pub(crate) struct StoredManifest {
    pub manifest: Manifest,
    /// The damage that the other files made up for.
    pub problems: Vec<Error>,
    /// The marker, if it is this store's.
    pub(super) marker: Option<Marker>,
    /// The path and bytes of the copy that was used, unless the marker confirms that both are synced.
    pub(super) unconfirmed_copy: Option<(PathBuf, Vec<u8>)>,
}

/// One of the two copies, replayed.
struct Replayed {
    path: PathBuf,
    bytes: Vec<u8>,
    manifest: Manifest,
    /// Where its whole records end.
    end: usize,
}

impl Replayed {
    fn is_whole(&self) -> bool {
        self.end == self.bytes.len()
    }
}

impl StoredManifest {
    /// The marker and the two copies.
    pub fn paths(directory: &Directory) -> [PathBuf; 3] {
        [MARKER, COPIES[0], COPIES[1]].map(|name| directory.path.join(name))
    }

    /// Whether the directory holds a store, even a damaged one. It fails for another engine's folder.
    pub fn is_in(directory: &Directory) -> Result<bool> {
        let names = directory.names()?;
        let has = |name: &str| names.iter().any(|other| other == name);
        let marker = directory.path.join(MARKER);
        // A store of format 1 has no copies, and other engines have a `MANIFEST` too.
        let has_our_marker =
            || Ok::<_, Error>(has(MARKER) && directory.read(&marker)?.starts_with(MARKER_MAGIC));
        match foreign::engine_of(&names) {
            _ if COPIES.into_iter().any(has) => Ok(true),
            Some(engine) if !has_our_marker()? => Err(Error::InvalidInput(format!(
                "{} looks like a database of {engine}, and not a Skipstone store",
                directory.path.display()
            ))),
            _ => Ok(has(MARKER) || !directory.numbered_files()?.is_empty()),
        }
    }

    /// The directory's manifest, or `None` if it holds no store.
    pub fn find(directory: &Directory) -> Result<Option<Self>> {
        Self::is_in(directory)?.then(|| Self::read_files(directory)).transpose()
    }

    /// As [`StoredManifest::find`], where there must be a store.
    pub fn read(directory: &Directory) -> Result<Self> {
        // Listing a large directory is slow, so that is left until the files have failed.
        Self::read_files(directory).or_else(|error| match error {
            Error::Damaged { .. } if !Self::is_in(directory)? => {
                Err(Error::no_store(&directory.path))
            }
            _ => Err(error),
        })
    }

    /// The files are read in the reverse of the order in which they are written. So even beside a
    /// writer, each must have come at least as far as the one that was read before it.
    fn read_files(directory: &Directory) -> Result<Self> {
        let mut problems = Vec::new();
        let marker = match read_file(directory, MARKER, &mut problems, |path, bytes| {
            MarkerFile::decode(path, &bytes)
        })? {
            Some(MarkerFile::Format1(manifest)) => {
                return Ok(Self { manifest, problems, marker: None, unconfirmed_copy: None });
            }
            Some(MarkerFile::Marker(marker)) => Some(marker),
            None => None,
        };
        let mut copies = Vec::new();
        for name in COPIES.into_iter().rev() {
            copies.extend(read_file(directory, name, &mut problems, |path, bytes| {
                let (manifest, end) = replay_copy(path, &bytes)?;
                Ok(Replayed { path: path.into(), bytes, manifest, end })
            })?);
        }

        let ids = copies.iter().filter_map(|copy| copy.manifest.store_id());
        let store_id =
            majority(&ids.chain(marker.map(|marker| marker.store_id)).collect::<Vec<_>>());
        let foreign = |path: &Path| Error::damaged(path, 0, "it is another store's");
        let others = copies.extract_if(.., |copy| copy.manifest.store_id() != store_id);
        problems.extend(others.map(|copy| foreign(&copy.path)));
        if marker.is_some_and(|marker| Some(marker.store_id) != store_id) {
            problems.push(foreign(&directory.path.join(MARKER)));
        }
        let marker = marker.filter(|marker| Some(marker.store_id) == store_id);

        let mut newest_edit = marker.map_or(0, |marker| marker.edit_number);
        for copy in &copies {
            if copy.manifest.edit_number < newest_edit {
                let what = format!("it ends before edit {newest_edit}, which was synced");
                problems.push(Error::damaged(&copy.path, copy.end as u64, what));
            }
            newest_edit = newest_edit.max(copy.manifest.edit_number);
        }
        let is_confirmed = marker.is_some_and(|marker| marker.edit_number == newest_edit)
            && matches!(&copies[..], [b, a] if a.bytes == b.bytes);
        // One copy is synced before the other is touched, so a crash leaves one of them whole.
        let is_good = |copy: &Replayed| copy.is_whole() && copy.manifest.edit_number == newest_edit;
        let Some(Replayed { path, bytes, mut manifest, .. }) = copies.into_iter().find(is_good)
        else {
            let torn = || Manifest::damaged(directory, "neither copy of the manifest is whole");
            return Err(problems.into_iter().next().unwrap_or_else(torn));
        };
        marker.inspect(|marker| manifest.learn_from(marker));
        Ok(Self {
            manifest,
            problems,
            marker,
            unconfirmed_copy: (!is_confirmed).then_some((path, bytes)),
        })
    }
}

/// Reads and decodes one file. If it is missing or damaged, that goes into `problems`.
fn read_file<T>(
    directory: &Directory,
    name: &str,
    problems: &mut Vec<Error>,
    decode: impl FnOnce(&Path, Vec<u8>) -> Result<T>,
) -> Result<Option<T>> {
    let path = directory.path.join(name);
    let bytes =
        directory.read_if_present(&path)?.ok_or_else(|| Error::damaged(&path, 0, "it is missing"));
    match bytes.and_then(|bytes| decode(&path, bytes)) {
        Err(problem @ Error::Damaged { .. }) => {
            problems.push(problem);
            Ok(None)
        }
        decoded => decoded.map(Some),
    }
}

/// The ID that more than half of the files carry.
fn majority(ids: &[StoreId]) -> Option<StoreId> {
    ids.iter().copied().find(|id| 2 * ids.iter().filter(|other| *other == id).count() > ids.len())
}
