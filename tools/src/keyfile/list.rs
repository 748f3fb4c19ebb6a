//! Finds the keys of a line by their type, where no column was named.

use anyhow::{Result, bail};

use super::table::has_comment_mark;
use crate::escape::quoted;
use crate::key_type::{KeyType, hex, trim};
use crate::strings::Strings;

const CHOOSE_A_COLUMN: &str = "if the file has columns, choose one with --key-column";
const WHOLE_NAMES: &str = r"^\|\|[^*/]*\^(\$(important|all))?\s*$";

/// Adds the keys of `line` to `found`. A comment has none.
pub(super) fn read(
    keys: KeyType,
    line: &[u8],
    key: &mut Vec<u8>,
    found: &mut Strings,
) -> Result<()> {
    let mut found = |text: &[u8]| match keys.parse(text, key).map(|()| found.push(key)) {
        Err(error) if text.iter().any(|it| b"\t,;|: ".contains(it)) => {
            bail!("{error}; {CHOOSE_A_COLUMN}")
        }
        parsed => parsed,
    };
    if keys == KeyType::Text {
        return found(line);
    }
    let mut line = trim(line);
    // A spreadsheet pads its rows with empty cells.
    while let [rest @ .., b',' | b';' | b'\t' | b' '] = line {
        line = rest;
    }
    match (keys, line) {
        (_, []) | (KeyType::Domain, [b'!', ..]) => Ok(()),
        _ if has_comment_mark(line) => refuse_marked_row(keys, line),
        (KeyType::Hex, _) => found(only_digest(unquoted(line))?),
        (KeyType::Domain, [b'[', .., b']']) if !keys.accepts(&line[1..line.len() - 1]) => Ok(()),
        _ if has_key_in_remark(keys, line) => {
            bail!("{} has more than one key; {CHOOSE_A_COLUMN}", quoted(line))
        }
        (KeyType::Domain, _) => domains(line, found),
        (KeyType::Email, _) => found(without_display_name(unquoted(without_remark(line)))),
        _ => found(unquoted(without_remark(line))),
    }
}

pub(super) fn first_key(keys: KeyType, line: &[u8]) -> Result<Option<Vec<u8>>> {
    let mut found = Strings::default();
    read(keys, line, &mut Vec::new(), &mut found).map(|()| found.get(0).map(<[u8]>::to_vec))
}

/// Whether a line that holds no key can't be a damaged one either, and so may be a title.
pub(super) fn may_be_title(keys: KeyType, line: &[u8]) -> bool {
    let has = |test: fn(&[u8]) -> bool| line.windows(3).any(test);
    match keys {
        KeyType::Text => false,
        KeyType::Hex => words(line).all(|word| word.len() < 16),
        KeyType::Email => !line.contains(&b'@'),
        KeyType::Domain if matches!(line, [b'|' | b'@' | b'/', ..]) => false,
        KeyType::Domain => !has(|it| it[1] == b'.' && !b" ,;\"0123456789".contains(&it[2])),
        KeyType::Ip => [b'.', b':'].iter().all(|it| line.split(|byte| byte == it).count() < 3),
    }
}

/// `#1 hit.mp3,DIGEST` and `;DIGEST;3` start as comments do, and to skip them could lose a key.
fn refuse_marked_row(keys: KeyType, line: &[u8]) -> Result<()> {
    let mut cells = line[1..].split(|byte| b",;|".contains(byte)).map(unquoted);
    let is_key =
        |it| keys.accepts(it) && (keys != KeyType::Hex || hex::digest_length(it).is_some());
    let is_row = (cells.clone().count() > 1 && cells.any(is_key))
        || (keys == KeyType::Hex && line.split(u8::is_ascii_whitespace).skip(1).any(is_key));
    if is_row && line.get(1) != Some(&b' ') {
        bail!("{} may be a comment or a row; {CHOOSE_A_COLUMN}", quoted(line));
    }
    Ok(())
}

/// In `a.example ; b.example`, what seems a remark is another key.
fn has_key_in_remark(keys: KeyType, line: &[u8]) -> bool {
    memchr::memchr(b';', line).is_some() && {
        let remark = line[without_remark(line).len()..].trim_ascii_start().strip_prefix(b";");
        remark.is_some_and(|it| it.split(|&byte| byte == b';').any(|it| keys.accepts(trim(it))))
    }
}

/// The one digest in a line. Failing that, the whole line must be hex.
pub(super) fn only_digest(line: &[u8]) -> Result<&[u8]> {
    if hex::digits(line).is_some() {
        return Ok(line);
    }
    let mut digests = words(line).filter(|word| hex::digest_length(word).is_some());
    let Some(first) = digests.next() else { return Ok(line) };
    if digests.any(|other| !other.eq_ignore_ascii_case(first)) {
        let advice = if line[0] == b'{' { "pick a field with jq -r" } else { CHOOSE_A_COLUMN };
        bail!("{} holds more than one digest; {advice}", quoted(line));
    }
    Ok(first)
}

/// The names in a line of a plain list, a hosts file or an Adblock list.
fn domains(line: &[u8], mut found: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let body = unquoted(without_remark(line));
    // In `a.example##.banner`, what seems a remark makes it a rule that only hides part of a page.
    let hides =
        matches!(line.get(body.len()..), Some([b'#', b'#' | b'@' | b'?' | b'$' | b'%', ..]));
    if hides || matches!(body, [b'|' | b'@' | b'/', ..]) {
        let ends: [&[u8]; 3] = [b"^", b"^$important", b"^$all"];
        let name = ends.iter().find_map(|end| body.strip_prefix(b"||")?.strip_suffix(*end));
        return match name.filter(|name| !hides && !name.contains(&b'*')) {
            Some(name) => found(name),
            None => bail!(
                "{} is an Adblock rule that does not block a whole name; \
                 to keep only those that do, pipe the file through grep -E '{WHOLE_NAMES}'",
                quoted(line)
            ),
        };
    }
    let Some(blank) = memchr::memchr2(b' ', b'\t', body) else { return found(body) };
    let address = body[..blank].split(|&byte| byte == b'%').next().unwrap_or_default();
    if !matches!(address, b"0.0.0.0" | b"127.0.0.1") && !KeyType::Ip.accepts(address) {
        return found(body);
    }
    // A hosts file starts with names of the machine itself, which are no part of the list.
    let is_own_address = address.starts_with(b"127.") && address != b"127.0.0.1";
    let is_listed = |name: &&[u8]| match *name {
        b"" | b"0.0.0.0" | b"local" | b"broadcasthost" | b"localhost.localdomain" => false,
        _ if name.contains(&b'.') => true,
        _ => !(is_own_address || name.starts_with(b"localhost") || name.starts_with(b"ip6-")),
    };
    body[blank..].split(u8::is_ascii_whitespace).filter(is_listed).try_for_each(found)
}

/// A remark starts with `#`, or with `;` after a space. `#` inside an e-mail address starts none.
fn without_remark(line: &[u8]) -> &[u8] {
    let start = memchr::memchr2_iter(b'#', b';', line).find(|&at| {
        line[..at].last().is_some_and(u8::is_ascii_whitespace)
            || (line[at] == b'#' && !line[at..].contains(&b'@'))
            || line[at..].starts_with(b"#@#")
    });
    line[..start.unwrap_or(line.len())].trim_ascii_end()
}

/// The address in `Ann Lee <ann@mail.example>`.
fn without_display_name(line: &[u8]) -> &[u8] {
    match (memchr::memchr(b'<', line), line) {
        (Some(at), [inner @ .., b'>']) if !line[..at].contains(&b'@') => &inner[at + 1..],
        _ => line,
    }
}

fn unquoted(text: &[u8]) -> &[u8] {
    if let [b'"', inner @ .., b'"'] = text { inner } else { text }
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| !byte.is_ascii_alphanumeric())
}
