//! Makes users' bytes safe to show: no key can move the cursor, recolour or reorder a terminal.

use std::fmt::Write;

/// How much of a line a message quotes.
const QUOTED_BYTES: usize = 100;

/// `bytes` as text, with `\xNN` for each byte that is not part of a visible character. A backslash
/// is doubled, so that different keys never look alike.
pub fn escaped(bytes: &[u8]) -> String {
    escape_with(bytes, |character| match character {
        '\\' => Some("\\\\"),
        '\t' => Some("\\t"),
        '\n' => Some("\\n"),
        '\r' => Some("\\r"),
        _ => None,
    })
}

/// A whole line or message made safe. Its tabs and backslashes stay as they are.
pub fn harmless(bytes: &[u8]) -> String {
    escape_with(bytes, |character| (character == '\t').then_some("\t"))
}

/// The same JSON, with `\u` escapes for the invisible characters that JSON lets through.
pub(crate) fn harmless_json(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && is_invisible(character) {
            text += &format!("\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
}

/// The start of `bytes`, escaped and in quotes, for a message.
pub fn quoted(bytes: &[u8]) -> String {
    let ellipsis = if bytes.len() > QUOTED_BYTES { "..." } else { "" };
    format!("'{}{ellipsis}'", escaped(&bytes[..bytes.len().min(QUOTED_BYTES)]))
}

fn escape_with(bytes: &[u8], replacement: impl Fn(char) -> Option<&'static str>) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match replacement(character) {
                Some(replacement) => text.push_str(replacement),
                None if is_invisible(character) => {
                    push_hex(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes())
                }
                None => text.push(character),
            }
        }
        push_hex(&mut text, chunk.invalid());
    }
    text
}

fn push_hex(text: &mut String, bytes: &[u8]) {
    for byte in bytes {
        write!(text, "\\x{byte:02x}").expect("a string takes any text");
    }
}

/// Control characters, and the marks that have no width or change the direction of text.
pub(crate) fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_visible_characters_pass() {
        assert_eq!(escaped("größe 1".as_bytes()), "größe 1");
        assert_eq!(escaped(b"\x1b[2J\xff\\x\t\n"), r"\x1b[2J\xff\\x\t\n");
        assert_eq!(escaped("\u{9b}a\u{202e}".as_bytes()), r"\xc2\x9ba\xe2\x80\xae");
        assert_eq!(harmless(b"C:\\a\tb\x07\n"), "C:\\a\tb\\x07\\x0a");
    }
}
