//! `sstdump properties`, `layout` and `verify`.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};
use skipstone_sstable::Table;

use super::tables::{Source, TableArgs};
use crate::output::{Output, Status};
use crate::progress::Progress;
use crate::report::{Columns, bar, count, percent, ratio, size, time, verdict};

pub(super) fn properties(args: &TableArgs, out: &mut Output) -> Result<Status> {
    let mut tables = args.open()?;
    let reports = tables.each(|source, table| Ok(source.json(properties_of(source, table))))?;
    if args.json.wanted {
        return tables.finish_json(reports, out);
    }
    for (index, report) in reports.iter().enumerate() {
        let mut list = Columns::new(&["", ""]);
        for (name, value) in report.as_object().into_iter().flatten() {
            let text = match (value, value.as_u64()) {
                (Value::Null, _) => continue,
                (Value::String(text), _) => text.clone(),
                (_, Some(bytes)) if name.ends_with("_bytes") => size(bytes),
                (_, Some(milliseconds)) if name.ends_with("_ms") => time(milliseconds),
                (_, Some(number)) => count(number),
                _ => value.to_string(),
            };
            list.row(&[&name.trim_end_matches("_ms").replace('_', " "), &text]);
        }
        write!(out, "{}{list}", if index > 0 { "\n" } else { "" })?;
    }
    Ok(tables.status())
}

fn properties_of(source: &Source, table: &Table) -> Value {
    let said = table.properties();
    let range = table.range_filter().map(|_| "range".to_owned());
    let filters: Vec<_> = table.filters().iter().map(super::filters::name).chain(range).collect();
    json!({
        "id": format!("{:016x}", table.id()),
        "entries": said.entries,
        "deletes": said.deletes,
        "older_versions": said.older_versions,
        "expiring": said.expiring,
        "quarter_expired_ms": said.quarter_expired_ms,
        "first_key": source.format.keys.json(&said.min_key),
        "last_key": source.format.keys.json(&said.max_key),
        "lowest_sequence": said.min_seq.max(source.base_seq),
        "highest_sequence": said.max_seq.max(source.base_seq),
        "blocks": said.blocks,
        "compression": format!("{:?}", said.compression).to_lowercase(),
        "filters": if filters.is_empty() { "none".to_owned() } else { filters.join(", ") },
        "key_bytes": said.key_bytes,
        "value_bytes": said.value_bytes,
        "index_bytes": table.index_bytes(),
        "filter_bytes": table.filter_bytes(),
        "file_bytes": table.file_bytes(),
    })
}

pub(super) fn layout(args: &TableArgs, out: &mut Output) -> Result<Status> {
    let mut tables = args.open()?;
    let mut gap = "";
    let reports = tables.each(|source, table| {
        let mut rows = Columns::new(&["section", ">offset", ">bytes", ">share", ""]);
        let mut sections = Vec::new();
        for part in table.layout() {
            let share = ratio(part.bytes, table.file_bytes());
            rows.row(&[&part.name, &count(part.offset), &count(part.bytes), &percent(share), &bar(share)]);
            sections.push(json!({"name": part.name, "offset": part.offset, "bytes": part.bytes, "share": share}));
        }
        if !args.json.wanted {
            write!(out, "{}{source}\n{rows}", std::mem::replace(&mut gap, "\n"))?;
        }
        Ok(source.json(json!({"file_bytes": table.file_bytes(), "sections": sections})))
    })?;
    if args.json.wanted { tables.finish_json(reports, out) } else { Ok(tables.status()) }
}

pub(super) fn verify(args: &TableArgs, out: &mut Output) -> Result<Status> {
    let mut tables = args.open()?;
    let progress = Progress::bytes("verifying", Some(tables.total_bytes()));
    let (mut bytes, mut entries) = (0, 0);
    let reports = tables.each(|source, table| {
        table.verify()?;
        bytes += table.file_bytes();
        entries += table.properties().entries;
        progress.set(bytes);
        Ok(source
            .json(json!({"entries": table.properties().entries, "file_bytes": table.file_bytes()})))
    })?;
    drop(progress);
    if args.json.wanted {
        return tables.finish_json(reports, out);
    }
    writeln!(out, "{}", verdict(tables.errors.len(), reports.len() as u64, entries, bytes))?;
    Ok(tables.status())
}
