//! `--prefix`, `--from` and `--to`, turned into one range of keys.

use std::ffi::{OsStr, OsString};

use anyhow::{Context, Result, bail};

use crate::key_type::{KeyType, hex};

#[derive(clap::Args)]
pub(crate) struct BoundsArgs {
    /// Only keys that start with this. In hex, any number of digits will do
    #[arg(long, value_name = "P")]
    prefix: Option<OsString>,
    /// Only keys from this one on
    #[arg(long, value_name = "A")]
    from: Option<OsString>,
    /// Only keys before this one
    #[arg(long, value_name = "B")]
    to: Option<OsString>,
    /// Stop after this many
    #[arg(long, value_name = "N", value_parser = crate::units::count)]
    pub limit: Option<u64>,
}

/// The keys from `low` up to but not including `high`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Bounds {
    pub low: Vec<u8>,
    pub high: Option<Vec<u8>>,
}

impl BoundsArgs {
    pub fn decode(&self, encoding: KeyType) -> Result<Bounds> {
        let mut bounds = Bounds::default();
        if let Some(prefix) = &self.prefix {
            bounds.low = padded(prefix, encoding, "0").context("--prefix")?;
            bounds.high = after_prefix(padded(prefix, encoding, "f")?);
        }
        let from = self
            .from
            .as_ref()
            .map(|from| padded(from, encoding, "0"))
            .transpose()
            .context("--from")?;
        let to =
            self.to.as_ref().map(|to| padded(to, encoding, "0")).transpose().context("--to")?;
        if to.is_some() && from > to {
            bail!("--from is after --to");
        }
        Ok(Bounds {
            low: bounds.low.max(from.unwrap_or_default()),
            high: bounds.high.into_iter().chain(to).min(),
        })
    }
}

impl Bounds {
    /// The prefix that these bounds amount to, if they do. A store can skip tables by it.
    pub fn as_prefix(&self) -> Option<&[u8]> {
        (after_prefix(self.low.clone()) == self.high).then_some(&self.low)
    }
}

/// Decodes `text`, filling out half a byte of hex with `digit`.
fn padded(text: &OsStr, encoding: KeyType, digit: &str) -> Result<Vec<u8>> {
    if !matches!(encoding, KeyType::Text | KeyType::Hex) {
        // A bound is only the start of a key, so it can't be parsed as one.
        return Ok(text.as_encoded_bytes().to_ascii_lowercase());
    }
    let digits = hex::strip_prefix(text.as_encoded_bytes());
    let mut text = text.to_owned();
    if encoding == KeyType::Hex && digits.len() % 2 == 1 && digits.iter().all(u8::is_ascii_hexdigit)
    {
        text.push(digit);
    }
    encoding.decode(&text)
}

/// The least key above all that start with `prefix`, if there is one.
fn after_prefix(mut prefix: Vec<u8>) -> Option<Vec<u8>> {
    prefix.truncate(1 + prefix.iter().rposition(|&byte| byte != 0xff)?);
    *prefix.last_mut()? += 1;
    Some(prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hex_prefix_may_end_in_half_a_byte() {
        let bounds = |prefix: &str| {
            let args =
                BoundsArgs { prefix: Some(prefix.into()), from: None, to: None, limit: None };
            args.decode(KeyType::Hex).unwrap()
        };
        assert_eq!(bounds("1A2"), Bounds { low: vec![0x1a, 0x20], high: Some(vec![0x1a, 0x30]) });
        assert_eq!(bounds("1af"), Bounds { low: vec![0x1a, 0xf0], high: Some(vec![0x1b]) });
        assert_eq!(bounds("f"), Bounds { low: vec![0xf0], high: None });
        assert_eq!(bounds("1a").as_prefix(), Some(&[0x1a][..]));
        assert_eq!(bounds("1").as_prefix(), None);
    }
}
