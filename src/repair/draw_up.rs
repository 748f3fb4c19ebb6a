//! Drawing up a manifest from the tables and logs, when the store's own is lost.
//!
//! The files don't say what ranges were deleted, or which tables a crash left behind. So the result may
//! hold deleted values, and must not pass for the store as it was. Each keyspace therefore gets a name
//! that starts with `recovered`, and a program that asks for its old one finds nothing wrong there.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use skipstone_shard::Routing;
use skipstone_sstable::Properties;

use super::listing::Identified;
use super::{RepairReport, logs};
use crate::error::Result;
use crate::fs::directory::Directory;
use crate::ids::{FileId, StoreId};
use crate::limits::MAX_NAME_BYTES;
use crate::manifest::{Change, Counters, Edit, KeyspaceSettings, Manifest, Remnant, TableEntry};
use crate::write::wal::{self, LogHeader};

const RECOVERED: &str = "recovered";
/// The keyspace for tables of format 1, which don't say whose they are. No store has counted so far.
const UNKNOWN_KEYSPACE: u32 = 1 << 30;

/// The manifest, in which each table is a run of its own, and a new ID for the store.
pub(super) fn draw_up(
    directory: &Directory,
    files: &[Identified],
    remnants: &[Remnant],
    report: &mut RepairReport,
) -> Result<(Manifest, StoreId)> {
    let store_id = commonest_store(files);
    let is_ours =
        |id: Option<StoreId>| id.zip(store_id).is_none_or(|(id, ours)| id.is_related_to(ours));
    let by_path: HashMap<_, _> = files.iter().map(|file| (&file.path, file)).collect();
    let (mut numbered, mut seen) = (directory.numbered_files()?, HashSet::new());
    numbered.sort();
    let (mut tables, mut log_files, mut keyspaces) = (Vec::new(), Vec::new(), BTreeSet::new());
    let mut first_logged = None;
    for (number, path) in &numbered {
        let Some(found) = by_path.get(path).filter(|file| is_ours(file.store_id)) else {
            report
                .unknowns
                .push(format!("what {} is part of, so it is only set aside", path.display()));
            continue;
        };
        let file = FileId { number: *number, id: found.id };
        if !seen.insert(file.id) {
            continue;
        }
        if let Some(properties) = &found.properties {
            keyspaces.extend(properties.owner.map(|owner| owner.keyspace_id));
            tables.push((file, properties));
        } else {
            let bytes = directory.read(path)?;
            let first = wal::records(LogHeader::assumed(file.id, &bytes), &bytes).next();
            first_logged = first_logged.or(first.map(|record| record.first_seq));
            keyspaces.append(&mut logs::keyspaces_in(file.id, &bytes));
            log_files.push(file);
        }
    }
    report.unknowns.push(format!(
        "the manifest's keyspaces, options and range deletes, and which loads were finished and when; so what the files hold is in keyspaces named '{RECOVERED}...', which may have values that were deleted or replaced"
    ));
    let only = keyspaces.first().copied().filter(|_| keyspaces.len() == 1);
    let unowned = only.unwrap_or(UNKNOWN_KEYSPACE);
    if tables.iter().any(|table| table.1.owner.is_none()) {
        keyspaces.insert(unowned);
        report.unknowns.push(
            "which keyspace each table of format 1 is of; they are merged into one, where a key that several had keeps its latest value".into(),
        );
    }

    let old = remnants
        .iter()
        .map(|it| &it.manifest)
        .find(|it| store_id.is_some() && it.store_id().is_some() && is_ours(it.store_id()));
    let mut names = HashSet::new();
    let mut changes = Vec::new();
    for &id in &keyspaces {
        changes.push((id, Change::Settings(settings(id, old, &mut names).into())));
    }
    let mut ordered: Vec<_> = tables.iter().zip(base_sequences(&tables)).collect();
    ordered.sort_by_key(|((file, properties), base)| (properties.max_seq.max(*base), file.number));
    let last_seq =
        ordered.last().map_or(0, |((_, properties), base)| properties.max_seq.max(*base));
    for (run, (&(file, properties), base_seq)) in (0..).zip(ordered) {
        let entry = TableEntry { file, partition: 0, run, base_seq, applied_seq: 0, outline: None };
        let keyspace = properties.owner.map_or(unowned, |owner| owner.keyspace_id);
        changes.push((keyspace, Change::PutTable(entry)));
    }
    let counters = Counters {
        flushed_seq: first_logged.map_or(last_seq, |seq: u64| seq.saturating_sub(1)),
        durable_seq: 0,
        next_file_number: numbered.last().map_or(1, |file| file.0 + 1),
        next_keyspace_id: keyspaces.last().map_or(0, |id| id.saturating_add(1)),
    };
    let number = tables.iter().map(|table| edit_number(table.1)).max().unwrap_or(0) + 1;
    let manifest = Manifest::from_state(Edit { number, counters, logs: log_files, changes });
    Ok((manifest, store_id.map_or_else(StoreId::new, StoreId::for_a_copy)))
}

/// The store that most files are of, or of its copies.
fn commonest_store(files: &[Identified]) -> Option<StoreId> {
    let mut ids: Vec<_> = files.iter().filter_map(|file| file.store_id).collect();
    ids.sort_by_key(|id| id.0);
    ids.chunk_by(|a, b| a.is_related_to(*b)).max_by_key(|same| same.len()).map(|same| same[0])
}

/// A keyspace's settings, with the name and options that an `old` manifest has for it, if any.
fn settings(id: u32, old: Option<&Manifest>, taken: &mut HashSet<String>) -> KeyspaceSettings {
    let old = old.and_then(|manifest| manifest.keyspaces.get(&id)).map(|entry| &entry.settings);
    let named = old.map(|old| match old.name.starts_with(RECOVERED) {
        true => old.name.clone(),
        false => format!("{RECOVERED}-{}", old.name),
    });
    let mut name = named.filter(|name| name.len() < MAX_NAME_BYTES).unwrap_or_else(|| match id {
        UNKNOWN_KEYSPACE => RECOVERED.into(),
        _ => format!("{RECOVERED}-{id}"),
    });
    while !taken.insert(name.clone()) {
        name.push('+');
    }
    let config = old.map(|old| old.config.clone()).unwrap_or_default();
    KeyspaceSettings { name, config, routing: Routing::default() }
}

fn edit_number(properties: &Properties) -> u64 {
    properties.owner.map_or(0, |owner| owner.edit_number)
}

/// The entries of a bulk load have no sequence number of their own. A load is taken to come after all
/// tables that were begun no later: by the manifest's edit, or in format 1 by the file's number.
fn base_sequences(tables: &[(FileId, &Properties)]) -> Vec<u64> {
    let begun = |(file, properties): &(FileId, &Properties)| match properties.owner {
        Some(owner) => (true, owner.edit_number),
        None => (false, file.number),
    };
    let mut newest = BTreeMap::<_, u64>::new();
    for table in tables {
        let seq = newest.entry(begun(table)).or_default();
        *seq = table.1.max_seq.max(*seq);
    }
    newest.values_mut().fold(0, |before, seq| {
        *seq = before.max(*seq);
        *seq
    });
    let base = |table: &(FileId, &Properties)| match table.1.max_seq {
        0 => newest[&begun(table)] + 1,
        _ => 0,
    };
    tables.iter().map(base).collect()
}
