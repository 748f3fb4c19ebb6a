//! Deciding which files make up the store, and where each of them is.
//!
//! The manifest says so, unless it is lost or the files show it to be an old copy or another store's.
//! Then a new one is [drawn up](super::draw_up). Files are known by the IDs in them, so one that has
//! been given another's name is found again.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use skipstone_sstable::Properties;

use super::draw_up::draw_up;
use super::{RepairReport, logs};
use crate::engine::unlisted;
use crate::error::{Error, IoContext, Result};
use crate::fs::directory::{Directory, LOG, TABLE};
use crate::ids::{FileId, StoreId};
use crate::manifest::{Manifest, Remnant, StoredManifest};
use crate::store::Store;
use crate::write::wal::LogHeader;

/// How a file's name starts while it is on its way to its own.
const MOVING: &str = "moving-";

pub(super) struct Listing {
    pub origin: Origin,
    /// The files that lie under other names, by ID: where each is, and where it belongs.
    misplaced: HashMap<u64, (PathBuf, PathBuf)>,
    /// The files that have the name of one of the store's, and are no part of it.
    impostors: Vec<PathBuf>,
    /// The other files that the repaired store will not need, apart from the damaged ones.
    pub leftovers: Vec<PathBuf>,
}

/// Where the manifest comes from.
pub(super) enum Origin {
    /// It was read as any opening reads it.
    Read(StoredManifest),
    /// None of its files would do as it is.
    PiecedTogether(Manifest),
    /// From the tables and logs alone, for a store with this new ID.
    DrawnUp(Manifest, StoreId),
}

/// A table or a log that is whole enough to say what it is.
pub(super) struct Identified {
    pub path: PathBuf,
    pub id: u64,
    /// `None` in format 1.
    pub store_id: Option<StoreId>,
    /// `None` for a log.
    pub properties: Option<Properties>,
}

impl Listing {
    pub fn find(store: &Store, report: &mut RepairReport) -> Result<Self> {
        let directory = &*store.directory;
        let files = identify_all(store)?;
        let problem = match StoredManifest::read(directory) {
            Ok(stored) => {
                match unless_damaged(leftovers_of(directory, &stored.manifest, &files))? {
                    Ok(leftovers) => {
                        report.problems.clone_from(&stored.problems);
                        return Ok(Self::new(
                            directory,
                            Origin::Read(stored),
                            leftovers,
                            &files,
                            report,
                        ));
                    }
                    Err(problem) => problem,
                }
            }
            Err(problem @ Error::Damaged { .. }) => problem,
            Err(error) => return Err(error),
        };
        report.problems.push(problem);
        let mut remnants = Remnant::all(directory)?;
        for at in (0..remnants.len()).filter(|&at| remnants[at].may_be_latest) {
            if let Ok(leftovers) =
                unless_damaged(leftovers_of(directory, &remnants[at].manifest, &files))?
            {
                let Remnant { manifest, is_whole, .. } = remnants.swap_remove(at);
                if !is_whole {
                    let last = manifest.edit_number;
                    report.unknowns.push(format!(
                        "whether the manifest had edits after number {last}; a load or a drop of a keyspace after that one is undone"
                    ));
                }
                return Ok(Self::new(
                    directory,
                    Origin::PiecedTogether(manifest),
                    leftovers,
                    &files,
                    report,
                ));
            }
        }
        let (manifest, store_id) = draw_up(directory, &files, &remnants, report)?;
        let leftovers = directory.numbered_files()?.into_iter().map(|file| file.1).collect();
        let listed: HashSet<u64> = manifest.files().map(|file| file.id).collect();
        let mut listing =
            Self::new(directory, Origin::DrawnUp(manifest, store_id), leftovers, &files, report);
        let unlisted = files.into_iter().filter(|file| !listed.contains(&file.id));
        listing.impostors.extend(unlisted.map(|file| file.path));
        listing.leftovers.extend(listing.misplaced.values().map(|(_, place)| place.clone()));
        Ok(listing)
    }

    fn new(
        directory: &Directory,
        origin: Origin,
        leftovers: Vec<PathBuf>,
        files: &[Identified],
        report: &mut RepairReport,
    ) -> Self {
        let mut listing =
            Self { origin, misplaced: HashMap::new(), impostors: Vec::new(), leftovers };
        let place =
            |file: FileId, extension| (file.id, directory.file_path(file.number, extension));
        let tables = listing.manifest().tables().map(|table| place(table.file, TABLE));
        let logs = listing.manifest().logs.iter().map(|&log| place(log, LOG));
        let mut places: HashMap<u64, PathBuf> = tables.chain(logs).collect();
        let (in_place, others): (Vec<_>, Vec<_>) =
            files.iter().partition(|file| places.get(&file.id) == Some(&file.path));
        let names: HashSet<PathBuf> = places.values().cloned().collect();
        in_place.iter().for_each(|file| drop(places.remove(&file.id)));
        for file in others {
            if let Some(place) = places.remove(&file.id) {
                let what = format!("it has been given the name {}", file.path.display());
                report.problems.push(Error::damaged(&place, 0, what));
                listing.leftovers.retain(|path| *path != file.path);
                listing.misplaced.insert(file.id, (file.path.clone(), place));
            } else if names.contains(&file.path) {
                listing.impostors.push(file.path.clone());
            }
        }
        listing
    }

    pub fn manifest(&self) -> &Manifest {
        match &self.origin {
            Origin::Read(stored) => &stored.manifest,
            Origin::PiecedTogether(manifest) | Origin::DrawnUp(manifest, _) => manifest,
        }
    }

    /// Where a listed file is until [`Listing::put_files_in_place`].
    pub fn path_of(&self, directory: &Directory, file: FileId, extension: &str) -> PathBuf {
        let own = || directory.file_path(file.number, extension);
        self.misplaced.get(&file.id).map_or_else(own, |(path, _)| path.clone())
    }

    /// The files that [`Listing::put_files_in_place`] removes, renames or replaces.
    pub fn displaced(&self) -> impl Iterator<Item = &PathBuf> {
        self.impostors.iter().chain(self.misplaced.values().flat_map(|(path, place)| [path, place]))
    }

    /// Two files may have each other's names, so all give up theirs before any takes its own.
    pub fn put_files_in_place(&self, directory: &Directory) -> Result<()> {
        let rename = |from: &Path, to: &Path| directory.fs().rename(from, to).doing("rename", from);
        let moving = |id: u64| directory.path.join(format!("{MOVING}{id:016x}"));
        self.impostors.iter().for_each(|path| directory.discard(path));
        for (&id, (path, _)) in self.misplaced.iter().filter(|each| each.1.0 != moving(*each.0)) {
            rename(path, &moving(id))?;
        }
        directory.sync()?;
        self.misplaced.iter().try_for_each(|(&id, (_, place))| rename(&moving(id), place))?;
        directory.sync()
    }
}

/// Parts damage, which a repair works around, from the errors that end it.
pub(super) fn unless_damaged<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if !matches!(error, Error::Damaged { .. }) => Err(error),
        result => Ok(result),
    }
}

/// The tables and logs under any of the names that a store's files have.
fn identify_all(store: &Store) -> Result<Vec<Identified>> {
    let directory = &store.directory;
    let mut paths: Vec<_> = directory.numbered_files()?.into_iter().map(|file| file.1).collect();
    paths.sort();
    paths.extend(StoredManifest::paths(directory));
    let moving = directory.names()?.into_iter().filter(|name| name.starts_with(MOVING));
    paths.extend(moving.map(|name| directory.path.join(name)));
    let mut files = Vec::new();
    for path in paths {
        // A log comes first, since its last value may well be a table.
        if let Ok(LogHeader { id, store_id, .. }) =
            unless_damaged(LogHeader::of_file(directory, &path))?
        {
            files.push(Identified { path, id, store_id, properties: None });
        } else if let Ok(table) = unless_damaged(store.table_files.open_at(&path))? {
            let properties = table.properties().clone();
            let store_id = properties.owner.map(|owner| StoreId(owner.store_id));
            files.push(Identified { path, id: table.id(), store_id, properties: Some(properties) });
        }
    }
    Ok(files)
}

/// What a crash has left beside the files of `manifest`. It fails as damage if `files` show that the
/// manifest is an old copy or another store's.
fn leftovers_of(
    directory: &Directory,
    manifest: &Manifest,
    files: &[Identified],
) -> Result<Vec<PathBuf>> {
    let listed: HashSet<u64> = manifest.files().map(|file| file.id).collect();
    let is_ours = |file: &Identified| {
        let ids = file.store_id.zip(manifest.store_id());
        listed.contains(&file.id) || ids.is_some_and(|(theirs, ours)| theirs.is_related_to(ours))
    };
    // One stranger may be the file that is out of place.
    if files.len() > 1 && !files.iter().any(is_ours) {
        return Err(Manifest::outdated_by(directory, &files[0].path));
    }
    for log in files.iter().filter(|file| file.properties.is_none() && listed.contains(&file.id)) {
        let last = logs::keyspaces_in(log.id, &directory.read(&log.path)?).pop_last();
        if last.is_some_and(|id| id >= manifest.counters.next_keyspace_id) {
            return Err(Manifest::outdated_by(directory, &log.path));
        }
    }
    Ok(unlisted::find(directory, manifest)?.garbage)
}
