//! `sstdump scan`: the versions in each table, as they are stored.
//!
//! This is for reading, so text is always escaped and one version is one line. `skipstone scan`
//! gives output that loads back.

use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};
use skipstone_sstable::{Cursor, Direction, Version};

use super::tables::{Source, TableArgs};
use crate::bounds::BoundsArgs;

use crate::output::{Output, Status};
use crate::report::time;

pub(super) fn run(args: &TableArgs, bounds: &BoundsArgs, out: &mut Output) -> Result<Status> {
    let mut tables = args.open()?;
    tables.keep_where_valid(|format| bounds.decode(format.keys).map(drop))?;
    let limit = bounds.limit.unwrap_or(u64::MAX);
    let (mut printed, mut damage) = (0, Vec::new());
    tables.each(|source, table| {
        let (bounds, format) = (bounds.decode(source.format.keys)?, source.format);
        let printed_before = printed;
        let mut cursor = Cursor::new(Arc::clone(table), Direction::Forward).without_cache();
        let mut moved = cursor.seek(Some(&bounds.low));
        while printed < limit {
            match moved {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => {
                    damage.push(error.into());
                    moved = cursor.skip_block();
                    continue;
                }
            }
            let key = cursor.entry().key();
            if bounds.high.as_deref().is_some_and(|high| key >= high) {
                break;
            }
            if *key < *bounds.low {
                // A damaged index spoiled the seek, so the scan began too early.
                moved = cursor.step();
                continue;
            }
            if printed == printed_before && !args.json.wanted {
                writeln!(out, "# {source}")?;
            }
            for version in cursor.entry().versions() {
                if args.json.wanted {
                    let mut record = source.json(version_json(version, source));
                    record["key"] = format.keys.json(key);
                    out.json_line(&record)?;
                } else {
                    writeln!(
                        out,
                        "{}\t{}",
                        format.keys.show(key),
                        version_text(version, source).join("\t")
                    )?;
                }
            }
            printed += 1;
            moved = cursor.step();
        }
        Ok(())
    })?;
    damage.into_iter().for_each(|error| tables.report(&error));
    for delete in &tables.range_deletes {
        if bounds.decode(delete.format.keys).is_ok_and(|bounds| delete.overlaps(&bounds)) {
            if args.json.wanted {
                out.json_line(&delete.json())?
            } else {
                writeln!(out, "# {delete}")?
            }
        }
    }
    Ok(tables.status_having_found(printed > 0))
}

/// The sequence number, what the write did, its value and its expiry.
pub(super) fn version_text(version: Version, source: &Source) -> Vec<String> {
    let mut words =
        vec![format!("#{}", version.seq.max(source.base_seq)), kind(version).to_owned()];
    words.extend(
        version
            .kind
            .value()
            .filter(|value| !value.is_empty())
            .map(|value| source.format.values.unwrap_or_default().show(value)),
    );
    words.extend(version.kind.expires_ms().map(|expiry| format!("expires {}", time(expiry))));
    words
}

pub(super) fn version_json(version: Version, source: &Source) -> Value {
    let value =
        version.kind.value().map(|value| source.format.values.unwrap_or_default().json(value));
    json!({"sequence": version.seq.max(source.base_seq), "kind": kind(version), "value": value, "expires_ms": version.kind.expires_ms()})
}

fn kind(version: Version) -> &'static str {
    if version.is_tombstone() { "delete" } else { "put" }
}
