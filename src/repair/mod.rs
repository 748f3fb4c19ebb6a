//! Repair: making a damaged store whole again, with all of its data that can still be read.
//!
//! It first surveys the store and changes nothing, which is all that a dry run does:
//!
//! 1. The [manifest](listing) is read, pieced together, or else drawn up anew from the files.
//! 2. Each of the [tables] is verified, and the gaps of a damaged one are found.
//! 3. The [logs] are read on past any damage.
//!
//! Then it links what it will replace into a [folder](set_aside), writes new tables, and switches to
//! them in one edit of the manifest. A repair that is killed before that edit has lost nothing, and
//! the next one starts over.

mod draw_up;
mod listing;
mod logs;
mod report;
mod set_aside;
mod tables;

use std::collections::BTreeSet;
use std::path::Path;

pub use self::report::{LostRange, LostWrites, RepairReport};

use self::listing::{Listing, Origin};
use self::logs::LogSurvey;
use self::tables::TableSurvey;
use crate::bulk::backup;
use crate::catalog::{Catalog, OpenTables};
use crate::compaction::sink::Destination;
use crate::engine::Opening;
use crate::error::{Error, Result};
use crate::fs::directory::{Directory, LOCK};
use crate::ids::StoreId;
use crate::manifest::{Edit, ManifestWriter, StoredManifest};
use crate::store::Store;

/// Repairs the store at `path`, which must not be open for writing, and says what was lost.
///
/// It keeps all that can be read of the tables and logs, and leaves a store that
/// [verifies](crate::inspect::verify). Where a key's newest version may be lost, the key is left absent,
/// so that no older value shows. The files that it replaces go into a folder `set-aside-N` within the
/// store, along with the report. A whole store is left as it is.
///
/// [`Builder::repair_dry_run`](crate::Builder::repair_dry_run) makes the report and changes nothing.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # drop(skipstone::Db::open(&dir)?);
/// let report = skipstone::repair(&dir)?;
/// for lost in &report.lost_ranges {
///     println!("fetch {:?} to {:?} of {} again", lost.low, lost.high, lost.keyspace);
/// }
/// assert!(report.is_lossless());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn repair(path: impl AsRef<Path>) -> Result<RepairReport> {
    crate::Db::builder(path).repair()
}

/// With read-only access, it is a dry run.
pub(crate) fn repair_with(opening: Opening, path: &Path) -> Result<RepairReport> {
    let Opening { access, budget, clock, .. } = opening;
    let store = Store::new(Directory::open(&access.fs, path)?, access, budget, clock);
    let directory = &store.directory;
    if !StoredManifest::is_in(directory)? {
        return Err(Error::no_store(&directory.path));
    }
    let names = directory.names()?;
    let _lock = match store.is_read_only() {
        // A dry run makes no lock file, and works on a disk that takes no writes.
        true if !names.iter().any(|name| name == LOCK) => None,
        true => directory.lock().map(Some).or_else(|error| match error {
            Error::Io { .. } => Ok(None),
            _ => Err(error),
        })?,
        false => Some(directory.lock()?),
    };

    let earlier_reports = set_aside::earlier_reports(directory, &names);
    let mut report = RepairReport { earlier_reports, ..Default::default() };
    let listing = Listing::find(&store, &mut report)?;
    let tables = TableSurvey::of(&store, &listing, &mut report)?;
    let logs = LogSurvey::of(directory, &listing, &mut report)?;
    if !report.is_lossless() && names.iter().any(|name| name == crate::bulk::export::LABEL) {
        let path = directory.path.display();
        return Err(Error::InvalidInput(format!(
            "{path} is an export that has lost keys, and must not pass for a whole one; export it again"
        )));
    }
    if !store.is_read_only() && !report.problems.is_empty() {
        carry_out(&store, listing, &tables, &logs, &mut report).map_err(Error::of_another_store)?;
    }
    Ok(report)
}

fn carry_out(
    store: &Store,
    listing: Listing,
    tables: &TableSurvey,
    logs: &LogSurvey,
    report: &mut RepairReport,
) -> Result<()> {
    let (directory, manifest) = (&store.directory, listing.manifest());
    let replaced: BTreeSet<_> =
        tables.files().chain(logs.files()).chain(&listing.leftovers).collect();
    let kept = replaced.iter().copied().chain(listing.displaced()).chain(tables.hidden_files());
    set_aside::keep(directory, kept, report)?;
    if !report.is_lossless() {
        backup::note_loss(directory)?;
    }
    let numbers = directory.numbered_files()?.into_iter().map(|(number, _)| number + 1);
    directory.use_numbers_from(numbers.fold(manifest.counters.next_file_number, u64::max));
    listing.put_files_in_place(directory)?;

    let mut open = OpenTables::new(&store.table_files, &Catalog::default());
    let before = Catalog::open(manifest, &mut open)?;
    let (empty, time_ms) = (Catalog::default(), manifest.closed_at_ms);
    let edit = |old: &Catalog, new: &Catalog| Edit {
        number: manifest.edit_number,
        ..new.edit_from(old, manifest.counters.durable_seq, directory.next_number())
    };
    let create = |id, state| ManifestWriter::create(directory, id, &edit(&empty, state), time_ms);
    // New tables carry the store's ID, so a manifest is mended or upgraded before they are written.
    let (store_id, writer) = match &listing.origin {
        Origin::Read(stored) => {
            let writer =
                ManifestWriter::resume(directory, stored, || edit(&empty, &before), time_ms)?;
            (writer.store_id(), Some(writer))
        }
        Origin::PiecedTogether(_) => {
            let store_id = match manifest.store_id() {
                Some(own) if manifest.is_at_home(directory.identity()?) => own,
                original => original.map_or_else(StoreId::new, StoreId::for_a_copy),
            };
            (store_id, Some(create(store_id, &before)?))
        }
        Origin::DrawnUp(_, store_id) => (*store_id, None),
    };

    let destination =
        |id| Destination::in_another_store(&store.table_files, store_id, manifest.edit_number, id);
    let mut after = before.clone();
    report.hidden_keys = Some(tables.rewrite(store, &mut after, &destination)?);
    if writer.is_none() {
        tables::merge_by_sequence(store, &mut after, &destination)?;
    }
    logs.flush(store, &mut after, &destination)?;
    // Even after an error the edit may have happened, so the new tables must stay.
    after.tables().for_each(|stored| stored.file.set_listed(true));
    let durable_seq = manifest.counters.durable_seq.max(after.flushed_seq);
    match writer {
        Some(mut writer) => {
            let missed_copy = writer.append(edit(&before, &after), || edit(&empty, &before))?;
            missed_copy.map_or(Ok(()), Err)?;
            writer.close(durable_seq, time_ms, false)?;
        }
        None => drop(create(store_id, &after)?),
    }
    for (_, path) in directory.numbered_files()? {
        if replaced.contains(&path) {
            directory.discard(&path);
        }
    }
    directory.sync()
}
