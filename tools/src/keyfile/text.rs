//! Any line at all can be read as a text key, and would later be "not on the list". So unless the
//! user has said `--keys text`, what is plainly something else is refused.

use anyhow::{Result, bail, ensure};

use super::cells::{Cells, Separator};
use super::detect::sample;
use super::list::{first_key, only_digest};
use super::table::Table;
use crate::escape::quoted;
use crate::key_type::{KeyType, hex, is_blank};

const OR_TEXT: &str = "or --keys text to take the keys as they stand";
const TYPES: [KeyType; 3] = [KeyType::Ip, KeyType::Email, KeyType::Domain];

fn most<T>(items: &[T], test: impl Fn(&T) -> bool) -> bool {
    2 * items.iter().filter(|item| test(item)).count() > items.len()
}

/// Refuses what is no list at all, whatever its keys' type.
pub(super) fn refuse_other_files(head: &[&[u8]]) -> Result<()> {
    // A stray NUL occurs in real password lists. In binary files they are everywhere.
    let with_nul = head.iter().filter(|line| line.contains(&0)).count();
    let is_text = with_nul == 0 || !(head[0].contains(&0) || 4 * with_nul > head.len());
    ensure!(is_text, "this holds NUL bytes; if it is UTF-16 text, say --encoding utf-16le");
    let first = sample(head).first().map_or(Vec::new(), |it| it.trim_ascii().to_ascii_lowercase());
    let is_page =
        [&b"<!doctype html"[..], b"<html", b"<?xml"].iter().any(|it| first.starts_with(it));
    ensure!(!is_page, "this is a web page (HTML or XML) and not a list; did a download fail?");
    Ok(())
}

/// Refuses `rows` if their `keys` are digests of this length, or are plainly not what is meant.
/// Otherwise gives the type that most of the keys would have.
pub(super) fn refuse_misreading(
    table: Option<Table>,
    rows: &[&[u8]],
    keys: &[Vec<u8>],
    digest_length: Option<usize>,
) -> Result<Option<KeyType>> {
    let cut_digest = |key: &Vec<u8>| hex::missing_prefix(key.split(|&it| it == b':').next()?);
    let cause = match (digest_length.and_then(hex::digest_name), table) {
        (Some(kind), _) => Some(format!("the keys look like {kind} digests; say --keys hex")),
        _ if most(keys, |key| cut_digest(key).is_some()) => keys.iter().find_map(cut_digest),
        (_, Some(table)) => unnamed_header(&table, rows),
        (_, None) => structure(rows),
    };
    let likely = TYPES.into_iter().find(|kind| most(keys, |key| kind.accepts(key)));
    cause.map_or(Ok(likely), |cause| bail!("{cause}, {OR_TEXT}"))
}

/// What whole lines have in them, if that is more than a key.
fn structure(rows: &[&[u8]]) -> Option<String> {
    const DIGESTS: &str = "the lines hold digests; say --keys hex (and --key-column, if several)";
    // `user:DIGEST` is a likely key, and `DIGEST:count` is not.
    let holds_digest = |line: &&[u8]| match only_digest(line) {
        Ok(part) if part.len() == line.len() => false,
        Ok(part) if line.starts_with(part) && line[part.len()] == b':' => true,
        _ => line.iter().any(|byte| b" \t,;|\"".contains(byte)),
    };
    let hold = |&keys: &KeyType| {
        let read = |line| first_key(keys, line).map(|key| key.map(|_| !keys.accepts(line)));
        let lines = Vec::from_iter(rows.iter().filter_map(|it| read(it).unwrap_or(Some(false))));
        most(&lines, |&has_more_than_a_key| has_more_than_a_key)
    };
    let first = rows.first().copied().unwrap_or_default();
    let is_json = matches!(first, [b'{' | b'[', rest @ ..] if matches!(rest.trim_ascii(), [] | [b'"' | b'{', ..]));
    let is_server_reply = matches!(first, [b'<', b'!' | b'a'..=b'z' | b'A'..=b'Z', .., b'>'])
        || matches!(rows, [[b'4' | b'5', b'0'..=b'9', b'0'..=b'9', b':' | b' ', ..]]);
    let starts_with_key = |line: &&[u8]| {
        let end = line.trim_ascii_end().iter().position(|byte| b" \t,;|".contains(byte));
        end.is_some_and(|end| TYPES.iter().any(|kind| kind.accepts(&line[..end])))
    };
    let is_wildcard = |line: &&[u8]| line.starts_with(b"*.") && KeyType::Domain.accepts(&line[2..]);
    let splits = |by| most(rows, |line| Cells::of(line, by).len() > 1);
    let is_quoted_or_counted = |line: &&[u8]| {
        let after_count = line.trim_ascii().iter().find(|byte| !byte.is_ascii_digit());
        matches!((line, after_count), ([b'"', .., b'"'], _) | ([b' ', ..], Some(b' ')))
    };
    let marks = &Separator::FIRM[..if rows.len() > 1 { 4 } else { 1 }];
    Some(match TYPES.into_iter().find(hold) {
        _ if most(rows, holds_digest) => DIGESTS.into(),
        Some(keys) => format!("each line holds {} and more; say --keys {keys}", keys.noun()),
        _ if is_json => "this is JSON; pick a field with jq -r".into(),
        _ if is_server_reply => "this looks like a server's error page; download it again".into(),
        _ if most(rows, is_wildcard) => {
            "the names start with '*.'; cut that off and say --keys domain".into()
        }
        _ if marks.iter().copied().any(splits)
            || most(rows, is_quoted_or_counted)
            || most(rows, starts_with_key) =>
        {
            "this looks like a table; choose a column with --key-column".into()
        }
        _ => return None,
    })
}

/// A first row seems to be a header if it alone has a word in a column of numbers.
fn unnamed_header(table: &Table, rows: &[&[u8]]) -> Option<String> {
    let rows = Vec::from_iter(rows.iter().map(|line| table.cells(line)));
    let (first, rest) = rows.split_first().filter(|_| table.header_line == 0 && rows.len() > 1)?;
    let is_word = |cell: &[u8]| cell.iter().any(u8::is_ascii_alphabetic);
    let is_number = |cell: &[u8]| cell.iter().any(u8::is_ascii_digit) && !is_word(cell);
    let is_numeric = |column| rest.iter().all(|cells| cells.get(column).is_some_and(is_number));
    let name = quoted(first.get(table.key_column)?);
    let is_header = first.iter().enumerate().any(|(at, cell)| is_word(cell) && is_numeric(at));
    is_header.then(|| format!("the first row may be a header; say --key-column {name}"))
}

/// Why a key may not match as the user expects. Password lists hold such keys on purpose, so they
/// are kept as they are. Only a block among addresses is an error.
pub(super) fn remark(
    key: &[u8],
    likely: Option<KeyType>,
    buffer: &mut Vec<u8>,
) -> Result<Option<&'static str>> {
    const SPACES: &str = "has spaces around its key, and they are kept as part of it";
    const COMMENT: &str = "is a key, although it starts with #; --key-column 1- skips comments";
    const INVISIBLE: &str = "has an invisible character, which is kept as part of its key";
    const UNLIKE: &str = "is kept, although it is no name or address like the others; see --keys";
    const SPELLING: &str = "differs in letter case or spelling from the usual form, so as text it \
        matches only itself; see --keys domain, ip and email";
    let parses = likely.map(|keys| keys.parse(key, buffer).is_ok());
    let is_block = parses == Some(true) && likely.is_some_and(|keys| keys.is_block(buffer));
    ensure!(!is_block, "{} is a CIDR block; say --keys ip, {OR_TEXT}", quoted(key));
    let is_hidden = |it: char| it == '\r' || (!it.is_ascii() && is_blank(it));
    Ok(match str::from_utf8(key) {
        Err(_) => Some("is not UTF-8, and is taken byte for byte; see --encoding"),
        _ if key.trim_ascii().len() != key.len() => Some(SPACES),
        _ if key.starts_with(b"# ") => Some(COMMENT),
        Ok(text) if text.contains(is_hidden) => Some(INVISIBLE),
        _ if parses == Some(false) => Some(UNLIKE),
        _ => parses.filter(|_| key != buffer).map(|_| SPELLING),
    })
}
