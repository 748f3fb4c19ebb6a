//! The type of a list's keys and values, and how that is remembered.
//!
//! A keyspace or filter keeps a [`KeyFormat`] in its metadata, so that later commands read and
//! print its keys the same way unasked, and refuse keys that could never match.

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use skipstone::limits::MAX_KEY_BYTES;

use crate::key_type::hex::{digest_name, is_digest};
use crate::key_type::{KeyType, Lengths};

/// Marks metadata as ours, since a library user may keep their own there.
const MAGIC: &[u8] = b"skf1";
/// Each type's letter in the metadata.
const LETTERS: [(KeyType, u8); 5] = [
    (KeyType::Text, b't'),
    (KeyType::Hex, b'h'),
    (KeyType::Domain, b'n'),
    (KeyType::Ip, b'i'),
    (KeyType::Email, b'e'),
];
const TEXT_DIGESTS: u8 = b'd';

/// How bytes are printed: as hex, or else as text. Values have only these two types.
pub type Encoding = KeyType;

/// `--keys` and `--values`.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
pub struct EncodingArgs {
    /// The type of the keys [default: as they were loaded, or text]
    #[arg(long, value_name = "text|hex|domain|ip|email")]
    #[arg(ignore_case = true, hide_possible_values = true)]
    pub keys: Option<KeyType>,
    /// How values are written [default: as they were loaded, or text]
    #[arg(long, value_name = "text|hex", ignore_case = true, hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(["text", "hex"])
        .try_map(|name| <Encoding as clap::ValueEnum>::from_str(&name, true)))]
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

    /// The format to read in. Hex may spell text keys. All others are read as they were loaded.
    pub fn for_input(self, remembered: Option<KeyFormat>) -> Result<KeyFormat> {
        let (Some(asked), Some(old)) = (self.keys, remembered) else {
            return Ok(self.for_output(remembered));
        };
        let advice = format!("leave out --keys {asked}");
        match (old.keys, asked) {
            (KeyType::Text, KeyType::Hex) if old.text_digests => bail!(
                "the digests here were loaded as text, so hex would never match them; {advice}"
            ),
            (KeyType::Text, KeyType::Hex) => {}
            (KeyType::Hex, KeyType::Text) => {
                bail!("the keys here were loaded as hex, so text would never match them; {advice}")
            }
            (loaded, _) if loaded != asked => bail!(
                "the keys here were loaded as {loaded}, which may spell a key in another way; \
                 {advice}, or load the list again into a new keyspace"
            ),
            _ => {}
        }
        Ok(self.for_output(remembered))
    }
}

/// What is remembered about a set of keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyFormat {
    /// The type of the keys.
    pub keys: KeyType,
    /// How values are written, or `None` for a list of keys alone.
    pub values: Option<Encoding>,
    /// The length in bytes of every key, when the keys are digests.
    pub key_length: Option<usize>,
    /// Whether digests were loaded as text, at the user's word.
    pub text_digests: bool,
    /// The lengths of the blocks or domains. It may have more than are stored, and never fewer.
    pub parent_lengths: Lengths,
}

impl KeyFormat {
    /// The bytes to keep as a keyspace's or filter's metadata.
    pub fn to_metadata(self) -> Vec<u8> {
        let letter = |kind| LETTERS.iter().find(|it| Some(it.0) == kind).map_or(b'-', |it| it.1);
        let keys = if self.text_digests { TEXT_DIGESTS } else { letter(Some(self.keys)) };
        let length = self.key_length.and_then(|length| u16::try_from(length).ok()).unwrap_or(0);
        let mut metadata = [MAGIC, &[keys, letter(self.values)], &length.to_le_bytes()].concat();
        metadata.extend(self.parent_lengths.iter());
        metadata
    }

    /// Reads what [`to_metadata`](Self::to_metadata) wrote. `None` for any other bytes.
    pub fn from_metadata(metadata: &[u8]) -> Option<Self> {
        let (&[keys, values, low, high], lengths) =
            metadata.strip_prefix(MAGIC)?.split_first_chunk()?;
        let named = |letter| LETTERS.iter().find(|it| it.1 == letter).map(|it| it.0);
        let (length, text_digests) = (u16::from_le_bytes([low, high]), keys == TEXT_DIGESTS);
        Some(Self {
            keys: if text_digests { KeyType::Text } else { named(keys)? },
            values: named(values),
            key_length: (length > 0).then_some(length.into()),
            text_digests,
            parent_lengths: lengths.iter().copied().collect(),
        })
    }

    /// What to remember once keys in this format have joined others: the first choices stand.
    pub fn merged_into(self, remembered: Option<Self>) -> Self {
        remembered.map_or(self, |old| Self {
            values: old.values.or(self.values),
            text_digests: old.text_digests || self.text_digests,
            parent_lengths: old.parent_lengths.iter().chain(self.parent_lengths.iter()).collect(),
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
        self.keys == KeyType::Hex && is_digest(key)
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
            (KeyType::Hex, Some(name)) => format!("{} hex digits ({name})", 2 * length),
            (KeyType::Hex, None) => format!("{} hex digits", 2 * length),
            _ => format!("{length} bytes"),
        }
    }
}

/// Refuses digests that were read as hex, if they are meant for a list of text keys.
pub(crate) fn refuse_digests_among_text(remembered: Option<KeyFormat>) -> Result<()> {
    if remembered.is_some_and(|format| format.keys == KeyType::Text) {
        bail!(
            "the keys here were loaded as text, so hex digests would never match them; keep digests in a list of their own"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_metadata_never_changes_its_meaning() {
        let text = KeyFormat::default();
        let of = |keys, lengths: &[u8]| KeyFormat {
            keys,
            parent_lengths: lengths.iter().copied().collect(),
            ..text
        };
        for (metadata, format) in [
            (&b"skf1t-\0\0"[..], text),
            (
                b"skf1ht\x14\0",
                KeyFormat {
                    key_length: Some(20),
                    values: Some(KeyType::Text),
                    ..of(KeyType::Hex, &[])
                },
            ),
            (b"skf1dh\0\0", KeyFormat { text_digests: true, values: Some(KeyType::Hex), ..text }),
            (b"skf1n-\0\0\x02\x03", of(KeyType::Domain, &[2, 3])),
            (b"skf1i-\0\0\x00\x18\x9f", of(KeyType::Ip, &[0, 24, 159])),
            (b"skf1e-\0\0", of(KeyType::Email, &[])),
        ] {
            assert_eq!(KeyFormat::from_metadata(metadata), Some(format));
            assert_eq!(format.to_metadata(), metadata);
        }
        assert_eq!(KeyFormat::from_metadata(b"schema 7"), None);
    }
}
