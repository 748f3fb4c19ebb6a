//! `sstdump log`: the batches in write-ahead logs, which hold the writes that are in no table yet.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;
use skipstone::inspect::{self, Log, LogBatch, LogPart, LogWrite};
use skipstone_sstable::Version;

use super::scan::{version_json, version_text};
use super::tables::{Source, TableArgs};
use crate::escape::{escaped, quoted};
use crate::output::{Output, Status, note};

pub(super) fn run(args: &TableArgs, out: &mut Output) -> Result<Status> {
    let (mut has_printed, mut has_damage) = (false, false);
    let mut report = |error: skipstone::Error| {
        note(format_args!("error: {error}"));
        has_damage = true;
    };
    for path in &args.path {
        for path in logs_at(path)? {
            let Ok(log) = inspect::read_log(&path).map_err(&mut report) else { continue };
            if let Some(name) = &args.keyspace
                && !log.keyspaces.values().any(|keyspace| keyspace.0 == *name)
            {
                bail!(
                    "no manifest beside {} has a keyspace {}",
                    path.display(),
                    quoted(name.as_bytes())
                );
            }
            let source = args.unlisted(&path);
            for part in log.parts() {
                match part {
                    LogPart::Batch(batch) => has_printed |= print(args, &log, &source, batch, out)?,
                    LogPart::Damage(error) => {
                        // So that on a terminal it stands between the batches that it lies between.
                        out.flush()?;
                        report(error);
                    }
                    LogPart::Torn(offset) => {
                        out.flush()?;
                        note(format_args!(
                            "{} breaks off at offset {offset}, as after a crash; an opening drops the writes from there on",
                            source.name
                        ));
                    }
                }
            }
        }
    }
    Ok(if has_damage { Status::Damaged } else { Status::found(has_printed) })
}

/// A file, or the logs of a folder, oldest first. No manifest is needed.
fn logs_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.metadata().with_context(|| path.display().to_string())?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut logs = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    logs.retain(|path| path.extension().is_some_and(|extension| extension == "wal"));
    logs.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    if logs.is_empty() {
        note(format_args!("{} has no logs", path.display()));
    }
    Ok(logs)
}

/// Returns whether the batch has a write to print.
fn print(
    args: &TableArgs,
    log: &Log,
    source: &Source,
    batch: LogBatch,
    out: &mut Output,
) -> Result<bool> {
    let LogBatch { offset, first_seq, durable_seq, writes, .. } = batch;
    let (mut lines, mut objects) = (Vec::new(), Vec::new());
    for (seq, (id, write)) in (first_seq..).zip(writes) {
        let (name, metadata) = log.keyspaces.get(&id).map(|it| (&it.0, &it.1.metadata[..])).unzip();
        if args.keyspace.is_some() && args.keyspace.as_ref() != name {
            continue;
        }
        let format = args.format(metadata.unwrap_or_default());
        let (keys, source) = (format.keys, source.in_format(format));
        if args.json.wanted {
            let mut object = match &write {
                &LogWrite::Key(key, kind) => {
                    let mut object = version_json(Version { seq, kind }, &source);
                    object["key"] = keys.json(key);
                    object
                }
                LogWrite::RangeDelete(low, high) => {
                    let to = high.as_ref().map(|high| keys.json(high));
                    json!({"sequence": seq, "kind": "range_delete", "from": keys.json(low), "to": to})
                }
            };
            (object["keyspace"], object["keyspace_id"]) = (json!(name), json!(id));
            objects.push(object);
            continue;
        }
        let (key, words) = match &write {
            &LogWrite::Key(key, kind) => (key, version_text(Version { seq, kind }, &source)),
            LogWrite::RangeDelete(low, high) => {
                let end =
                    high.as_ref().map_or("on".into(), |high| format!("up to {}", keys.show(high)));
                (&low[..], vec![format!("#{seq}"), "range delete".into(), end])
            }
        };
        let keyspace =
            name.map_or_else(|| format!("keyspace {id}"), |name| escaped(name.as_bytes()));
        lines.push(format!("{keyspace}\t{}\t{}", keys.show(key), words.join("\t")));
    }
    if !objects.is_empty() {
        out.json_line(&json!({"log": source.name, "offset": offset, "synced": durable_seq, "writes": objects}))?;
    } else if !lines.is_empty() {
        writeln!(out, "# {source}, batch at offset {offset}\n{}", lines.join("\n"))?;
    }
    Ok(!objects.is_empty() || !lines.is_empty())
}
