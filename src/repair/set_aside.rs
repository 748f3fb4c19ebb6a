//! The folders `set-aside-1`, `set-aside-2` and so on, in which each repair keeps its report and the
//! files that it replaces. The store never looks into them.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::RepairReport;
use crate::error::Result;
use crate::fs::directory::Directory;
use crate::manifest::StoredManifest;

const FOLDER: &str = "set-aside-";
const REPORT: &str = "REPORT";

fn folder_numbers(names: &[String]) -> BTreeSet<u32> {
    names.iter().filter_map(|name| name.strip_prefix(FOLDER)?.parse().ok()).collect()
}

fn folder_path(directory: &Directory, number: u64) -> PathBuf {
    directory.path.join(format!("{FOLDER}{number}"))
}

/// Oldest first. `names` are those in `directory`.
pub(super) fn earlier_reports(directory: &Directory, names: &[String]) -> Vec<PathBuf> {
    let numbers = folder_numbers(names).into_iter();
    let reports = numbers.map(|number| folder_path(directory, number.into()).join(REPORT));
    reports.filter(|path| directory.fs().open(path).is_ok()).collect()
}

/// Durably gives a new folder the `report`, the manifest, and each of `files` that is there. The store
/// keeps its own names for them.
pub(super) fn keep<'a>(
    directory: &Directory,
    files: impl Iterator<Item = &'a PathBuf>,
    report: &mut RepairReport,
) -> Result<()> {
    let last = folder_numbers(&directory.names()?).pop_last().map_or(0, u64::from);
    let folder = Directory::create(directory.fs(), &folder_path(directory, last + 1))?;
    let place = |path: &Path| folder.path.join(path.file_name().unwrap_or_default());
    let copy = |path: &Path| match directory.read_if_present(path)? {
        Some(bytes) => folder.replace(&place(path), &bytes).map(drop),
        None => Ok(()),
    };
    // A link would not do for the manifest, which may be written to in place.
    let manifest = StoredManifest::paths(directory);
    manifest.iter().try_for_each(|path| copy(path))?;
    for path in files.filter(|path| !manifest.contains(path)).collect::<BTreeSet<_>>() {
        match folder.fs().hard_link(path, &place(path)) {
            Err(error) if error.kind() != ErrorKind::NotFound => copy(path)?,
            _ => {}
        }
    }
    // Only a folder that is complete has a report.
    folder.sync()?;
    folder.replace(&folder.path.join(REPORT), report.to_string().as_bytes())?;
    folder.sync()?;
    report.set_aside = Some(folder.path.clone());
    directory.sync()
}
