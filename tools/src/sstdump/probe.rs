//! `sstdump probe`: each table's verdict on a key, beside the truth.
//!
//! Unlike a lookup, it asks every table and seeks into each, whatever its filters say.

use std::ffi::OsStr;
use std::io::Write;

use anyhow::{Result, ensure};
use serde_json::json;

use super::scan::{version_json, version_text};
use super::tables::TableArgs;
use crate::output::{Output, Status};
use crate::report::Columns;

/// How much of a value a row shows. `--json` has all of it.
const VALUE_CHARACTERS: usize = 100;

pub(super) fn run(key: &OsStr, args: &TableArgs, out: &mut Output) -> Result<Status> {
    let mut tables = args.open()?;
    tables.keep_where_valid(|format| format.decode_key(key).map(drop))?;
    let mut rows = Columns::new(&["table", "place", "filters say", "truth"]);
    let mut is_anywhere = false;
    let reports = tables.each(|source, table| {
        let key = source.format.decode_key(key)?;
        let hash = skipstone_filter::hash(&key);
        let in_range = (&table.properties().min_key..=&table.properties().max_key).contains(&&key);
        let (mut words, mut answers) = (Vec::new(), Vec::new());
        for filter in table.key_filters() {
            let (kind, maybe) = (super::filters::name(filter), table.ask(filter, hash)?);
            words.push(format!("{kind} {}", if maybe { "maybe" } else { "no" }));
            answers.push(json!({"kind": kind, "maybe": maybe}));
        }
        let maybe = table.may_contain(hash)?;
        let found = table.get(&key, hash, |entry| {
            let newest = entry.versions().next().expect("an entry has a version");
            let words: Vec<_> = version_text(newest, source).into_iter().map(shortened).collect();
            (words.join(" "), version_json(newest, source))
        })?;
        ensure!(
            maybe || found.is_none(),
            "{} is damaged: a filter denies a key that it holds",
            table.path().display()
        );
        is_anywhere |= found.is_some();

        let is_false_positive = in_range && maybe && found.is_none() && !answers.is_empty();
        let truth = match &found {
            Some((text, _)) => format!("present: {text}"),
            None if !in_range => "absent: outside the key range".to_owned(),
            None if is_false_positive => "absent: a false positive".to_owned(),
            None => "absent".to_owned(),
        };
        let verdict = if words.is_empty() { "no filter".to_owned() } else { words.join(", ") };
        rows.row(&[&source.name, &source.place(), &verdict, &truth]);
        Ok(source.json(json!({
            "in_range": in_range, "filters": answers, "maybe": maybe, "present": found.is_some(),
            "false_positive": is_false_positive, "newest": found.map(|(_, json)| json),
        })))
    })?;
    tables
        .range_deletes
        .retain(|delete| delete.format.decode_key(key).is_ok_and(|key| delete.covers(&key)));
    if args.json.wanted {
        tables.finish_json(reports, out)?;
    } else {
        write!(out, "{rows}")?;
        tables.range_deletes.iter().try_for_each(|delete| writeln!(out, "{delete}"))?;
    }
    Ok(tables.status_having_found(is_anywhere))
}

fn shortened(text: String) -> String {
    match text.char_indices().nth(VALUE_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}
