//! Hex keys, and the digests among them.

use anyhow::{Result, bail};

use crate::escape::quoted;

/// The best-known digest of this many bytes.
pub fn digest_name(length: usize) -> Option<&'static str> {
    Some(match length {
        16 => "MD5",
        20 => "SHA-1",
        28 => "SHA-224",
        32 => "SHA-256",
        48 => "SHA-384",
        64 => "SHA-512",
        _ => return None,
    })
}

/// The length in bytes of the digest that `text` spells, if it spells one.
pub fn digest_length(text: &[u8]) -> Option<usize> {
    digits(text).map(|digits| digits.len() / 2).filter(|&length| digest_name(length).is_some())
}

/// Whether `key` looks like a digest. Text that was printed in hex is none, whatever its length.
pub fn is_digest(key: &[u8]) -> bool {
    let is_ordinary = |character: char| !character.is_control() || character.is_ascii_whitespace();
    let is_text = str::from_utf8(key).is_ok_and(|text| text.chars().all(is_ordinary));
    digest_name(key.len()).is_some() && !is_text
}

/// `text` without any `0x`.
pub fn strip_prefix(text: &[u8]) -> &[u8] {
    if let [b'0', b'x' | b'X', digits @ ..] = text { digits } else { text }
}

/// The digits of `text`, if it is whole bytes of hex.
#[inline]
pub fn digits(text: &[u8]) -> Option<&[u8]> {
    let digits = strip_prefix(text.trim_ascii());
    (digits.len().is_multiple_of(2) && const_hex::check_raw(digits)).then_some(digits)
}

/// What to say if `text` is the end of a digest. A service that gives out a list by ranges names
/// each part after the first five digits, and leaves them out of its lines.
pub fn missing_prefix(text: &[u8]) -> Option<String> {
    let is_short = matches!(text.len(), 27 | 35) && text.iter().all(u8::is_ascii_hexdigit);
    is_short.then(|| {
        format!(
            "{} has {} hex digits, so 5 digits of a digest are missing; if they are the file's \
             name, put them back with sed 's/^/DIGITS/' FILE, and say --keys hex",
            quoted(text),
            text.len()
        )
    })
}

/// Decodes `text` if it is the digits of `length` bytes and nothing else.
#[inline]
pub fn decode_bare(text: &[u8], length: Option<usize>, into: &mut Vec<u8>) -> bool {
    length.filter(|length| 2 * length == text.len()).is_some_and(|length| {
        into.resize(length, 0);
        const_hex::decode_to_slice(text, into).is_ok()
    })
}

/// Decodes hex in either case, with or without `0x`.
#[inline]
pub fn decode(text: &[u8], into: &mut Vec<u8>) -> Result<()> {
    let digits = strip_prefix(text);
    into.resize(digits.len() / 2, 0);
    if const_hex::decode_to_slice(digits, into).is_ok() {
        return Ok(());
    }
    let word = text.split(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or(text);
    match (missing_prefix(word), digits.iter().position(|byte| !byte.is_ascii_hexdigit())) {
        (Some(message), _) => bail!(message),
        (None, Some(index)) => {
            let culprit =
                String::from_utf8_lossy(&digits[index..]).chars().next().unwrap_or_default();
            let place = index + 1 + text.len() - digits.len();
            bail!("{} is not hex: character {place} is {culprit:?}", quoted(text))
        }
        (None, None) => bail!("{} has an odd number of hex digits, {}", quoted(text), digits.len()),
    }
}
