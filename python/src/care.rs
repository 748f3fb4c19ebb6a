//! Looking after a store by its path, without opening it.

use std::path::PathBuf;

use pyo3::prelude::*;
use serde_json::json;
use skipstone_object_store::Remote;

use crate::convert::{optional_bytes, report};
use crate::db::builder_at;
use crate::error::OrRaise;

fn texts(things: impl IntoIterator<Item: ToString>) -> Vec<String> {
    things.into_iter().map(|thing| thing.to_string()).collect()
}

/// Checks every byte of the store at `path`. It is whole if the report's `problems` is empty.
#[pyfunction]
pub fn verify(py: Python<'_>, path: PathBuf) -> PyResult<Bound<'_, PyAny>> {
    let builder = builder_at(&path)?;
    let found = py.detach(|| builder.verify()).or_raise()?;
    let fields = json!({
        "tables": found.tables,
        "entries": found.entries,
        "bytes": found.bytes,
        "problems": texts(&found.problems),
    });
    report(py, &fields, None)
}

/// Makes a store in `path`, which must be new or empty, from the backup `source`, and verifies it.
///
/// `source` is a folder or "s3://BUCKET/PATH".
#[pyfunction]
pub fn restore(py: Python<'_>, source: PathBuf, path: PathBuf) -> PyResult<Bound<'_, PyAny>> {
    let target = skipstone::Db::builder(path);
    let restore = || match Remote::if_url(&source)? {
        Some(remote) => remote.restore(target),
        None => target.restore_from(source),
    };
    report(py, &py.detach(restore).or_raise()?, None)
}

/// Mends the damaged store at `path`, which must be closed, and reports what was lost.
///
/// With `dry_run` it changes nothing. Print the report to read it.
#[pyfunction]
#[pyo3(signature = (path, *, dry_run=false))]
pub fn repair(py: Python<'_>, path: PathBuf, dry_run: bool) -> PyResult<Bound<'_, PyAny>> {
    let builder = skipstone::Db::builder(path);
    let done = py.detach(|| if dry_run { builder.repair_dry_run() } else { builder.repair() });
    let done = done.or_raise()?;
    let ranges = done.lost_ranges.iter().map(|lost| {
        json!({
            "keyspace": lost.keyspace,
            "partition": lost.partition,
            "keys": lost.keys,
            "hides_all_older": lost.hides_all_older,
            "file": lost.file.to_string_lossy(),
        })
    });
    let writes = done.lost_writes.iter();
    let writes = writes.map(|lost| json!({"first_seq": lost.first_seq, "last_seq": lost.last_seq}));
    let fields = json!({
        "is_lossless": done.is_lossless(),
        "problems": texts(&done.problems),
        "lost_ranges": Vec::from_iter(ranges),
        "lost_writes": Vec::from_iter(writes),
        "unknowns": done.unknowns,
        "hidden_keys": done.hidden_keys,
        "set_aside": done.set_aside.as_ref().map(|path| path.to_string_lossy()),
        "earlier_reports": texts(done.earlier_reports.iter().map(|path| path.display())),
    });
    let report = report(py, &fields, Some(done.to_string()))?;
    // JSON has no bytes.
    for (fields, lost) in report.get_item("lost_ranges")?.try_iter()?.zip(&done.lost_ranges) {
        let fields = fields?;
        fields.set_item("low", &lost.low)?;
        fields.set_item("high", optional_bytes(py, lost.high.as_ref()))?;
    }
    Ok(report)
}
