//! How keys and values are written for people, as text or hex, and how that is remembered.
//!
//! A keyspace or filter file keeps a [`KeyFormat`] in its metadata, so that later commands read
//! and print its keys the same way unasked, and refuse digests of another length.

use anyhow::{Result, bail};
use skipstone::limits::MAX_KEY_BYTES;

use crate::escape::{escaped, quoted};

/// Marks metadata as ours, since a library user may keep their own there.
const MAGIC: &[u8] = b"skf1";

/// How bytes are written.
#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    /// As they are
    #[default]
    Text,
    /// Two hex digits a byte
    Hex,
}

impl Encoding {
    /// `bytes` for a report: hex, or text with its control codes escaped.
    pub fn show(self, bytes: &[u8]) -> String {
        match self {
            Self::Text => escaped(bytes),
            Self::Hex => const_hex::encode(bytes),
        }
    }

    /// `bytes` for JSON, exactly. Text that is not UTF-8 becomes `{"hex": "..."}`.
    pub fn json(self, bytes: &[u8]) -> serde_json::Value {
        match (self, str::from_utf8(bytes)) {
            (Self::Text, Ok(text)) => text.into(),
            (Self::Text, Err(_)) => serde_json::json!({"hex": const_hex::encode(bytes)}),
            (Self::Hex, _) => const_hex::encode(bytes).into(),
        }
    }

    /// The bytes that a command-line argument stands for.
    pub fn decode(self, argument: &std::ffi::OsStr) -> Result<Vec<u8>> {
        let text = argument.as_encoded_bytes();
        let mut bytes = text.to_vec();
        if self == Self::Hex {
            decode_hex(text.trim_ascii(), &mut bytes)?;
        }
        Ok(bytes)
    }
}

/// `--keys` and `--values`.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
pub struct EncodingArgs {
    /// How keys are written [default: as they were loaded, or text]
    #[arg(long, value_name = "text|hex", ignore_case = true, hide_possible_values = true)]
    pub keys: Option<Encoding>,
    /// How values are written [default: as they were loaded, or text]
    #[arg(long, value_name = "text|hex", ignore_case = true, hide_possible_values = true)]
    pub values: Option<Encoding>,
}

impl EncodingArgs {
    /// The format to print in: these flags, over what is remembered.
    pub fn for_output(self, remembered: Option<KeyFormat>) -> KeyFormat {
        let base = remembered.unwrap_or_default();
        KeyFormat {
            keys: self.keys.unwrap_or(base.keys),
            values: self.values.or(base.values),
            ..base
        }
    }

    /// The format to read in. Hex may spell text keys, but digests must be read as they were loaded.
    pub fn for_input(self, remembered: Option<KeyFormat>) -> Result<KeyFormat> {
        if self.keys == Some(Encoding::Text)
            && remembered.is_some_and(|format| format.keys == Encoding::Hex)
        {
            bail!(
                "the keys here were loaded as hex, so text would never match them; leave out --keys text"
            );
        }
        if self.keys == Some(Encoding::Hex) && remembered.is_some_and(|format| format.text_digests)
        {
            bail!(
                "the digests here were loaded as text, so hex would never match them; leave out --keys hex"
            );
        }
        Ok(self.for_output(remembered))
    }
}

/// What is remembered about a set of keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyFormat {
    /// How keys are written.
    pub keys: Encoding,
    /// How values are written, or `None` for a list of keys alone.
    pub values: Option<Encoding>,
    /// The length in bytes of every key, when the keys are digests.
    pub key_length: Option<usize>,
    /// Whether digests were loaded as text, at the user's word.
    pub text_digests: bool,
}

impl KeyFormat {
    /// The eight bytes to keep as a keyspace's or filter file's metadata.
    pub fn to_metadata(self) -> Vec<u8> {
        let letter = |encoding| if encoding == Encoding::Hex { b'h' } else { b't' };
        let keys = if self.text_digests { b'd' } else { letter(self.keys) };
        let length = self.key_length.and_then(|length| u16::try_from(length).ok()).unwrap_or(0);
        [MAGIC, &[keys, self.values.map_or(b'-', letter)], &length.to_le_bytes()].concat()
    }

    /// Reads what [`to_metadata`](Self::to_metadata) wrote. `None` for any other bytes.
    pub fn from_metadata(metadata: &[u8]) -> Option<Self> {
        let &[keys, values, low, high] = metadata.strip_prefix(MAGIC)? else { return None };
        let encoding = |letter| match letter {
            b't' | b'd' => Some(Encoding::Text),
            b'h' => Some(Encoding::Hex),
            _ => None,
        };
        let length = usize::from(u16::from_le_bytes([low, high]));
        Some(Self {
            keys: encoding(keys)?,
            values: encoding(values),
            key_length: (length > 0).then_some(length),
            text_digests: keys == b'd',
        })
    }

    /// What to remember once keys in this format have joined others: the first choices stand.
    pub fn merged_into(self, remembered: Option<Self>) -> Self {
        remembered.map_or(self, |old| Self {
            values: old.values.or(self.values),
            text_digests: old.text_digests || self.text_digests,
            ..old
        })
    }

    /// Decodes and checks a key given on the command line.
    pub fn decode_key(self, argument: &std::ffi::OsStr) -> Result<Vec<u8>> {
        let key = self.keys.decode(argument)?;
        self.check_key(&key)?;
        Ok(key)
    }

    /// Whether a key that was read in this format looks like a digest.
    pub(crate) fn is_digest(self, key: &[u8]) -> bool {
        self.keys == Encoding::Hex && digest_name(key.len()).is_some() && !is_text(key)
    }

    /// Refuses a key of the wrong length, which could never be found.
    #[inline]
    pub fn check_key(self, key: &[u8]) -> Result<()> {
        match self.key_length {
            Some(length) if length != key.len() => {
                bail!(
                    "this key has {}, but the others have {}",
                    self.describe(key.len()),
                    self.describe(length)
                )
            }
            _ if key.len() > MAX_KEY_BYTES => {
                bail!("this key has {} bytes, and the limit is {MAX_KEY_BYTES}", key.len())
            }
            _ => Ok(()),
        }
    }

    fn describe(self, length: usize) -> String {
        match (self.keys, digest_name(length)) {
            (Encoding::Text, _) => format!("{length} bytes"),
            (Encoding::Hex, Some(name)) => format!("{} hex digits ({name})", 2 * length),
            (Encoding::Hex, None) => format!("{} hex digits", 2 * length),
        }
    }
}

/// The best-known digest of this many bytes.
pub(crate) fn digest_name(length: usize) -> Option<&'static str> {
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

/// Whether `key` is text. Text that was printed in hex is no digest, whatever its length.
pub(crate) fn is_text(key: &[u8]) -> bool {
    let is_ordinary = |character: char| !character.is_control() || character.is_ascii_whitespace();
    str::from_utf8(key).is_ok_and(|text| text.chars().all(is_ordinary))
}

/// Refuses digests that were read as hex, if they are meant for a list of text keys.
pub(crate) fn refuse_digests_among_text(remembered: Option<KeyFormat>) -> Result<()> {
    if remembered.is_some_and(|format| format.keys == Encoding::Text) {
        bail!(
            "the keys here were loaded as text, so hex digests would never match them; keep digests in a list of their own"
        );
    }
    Ok(())
}

/// `text` without any `0x`.
pub(crate) fn strip_hex_prefix(text: &[u8]) -> &[u8] {
    if let [b'0', b'x' | b'X', digits @ ..] = text { digits } else { text }
}

/// The digits of `text`, if it is whole bytes of hex.
pub(crate) fn hex_digits(text: &[u8]) -> Option<&[u8]> {
    let digits = strip_hex_prefix(text.trim_ascii());
    (digits.len().is_multiple_of(2) && const_hex::check_raw(digits)).then_some(digits)
}

/// Decodes hex in either case, with or without `0x`.
#[inline]
pub(crate) fn decode_hex(text: &[u8], into: &mut Vec<u8>) -> Result<()> {
    let digits = strip_hex_prefix(text);
    into.resize(digits.len() / 2, 0);
    if const_hex::decode_to_slice(digits, into).is_ok() {
        return Ok(());
    }
    match digits.iter().position(|byte| !byte.is_ascii_hexdigit()) {
        Some(index) => {
            let culprit =
                String::from_utf8_lossy(&digits[index..]).chars().next().unwrap_or_default();
            let place = index + 1 + text.len() - digits.len();
            bail!("{} is not hex: character {place} is {culprit:?}", quoted(text))
        }
        None => bail!("{} has an odd number of hex digits, {}", quoted(text), digits.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_survive_as_metadata() {
        for format in [
            KeyFormat::default(),
            KeyFormat {
                keys: Encoding::Hex,
                values: None,
                key_length: Some(20),
                text_digests: false,
            },
            KeyFormat {
                keys: Encoding::Text,
                values: Some(Encoding::Hex),
                key_length: None,
                text_digests: true,
            },
        ] {
            assert_eq!(KeyFormat::from_metadata(&format.to_metadata()), Some(format));
        }
        assert_eq!(KeyFormat::from_metadata(b"schema 7"), None);
    }
}
