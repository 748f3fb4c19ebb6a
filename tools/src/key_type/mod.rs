//! What a key is. Each type brings a key to one spelling, and rejects what isn't one.
//!
//! Hex is stored as the bytes that it spells. The other types are stored as text, so that any
//! program can read them.

pub(crate) mod hex;
mod ip;
mod names;
mod parents;

use std::ffi::OsStr;
use std::fmt;

use anyhow::{Result, anyhow};

pub use self::parents::Lengths;
use crate::escape::{escaped, is_invisible, quoted};

/// The types of key.
#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyType {
    /// Bytes, as they are
    #[default]
    Text,
    /// Two hex digits a byte
    Hex,
    /// A domain name
    Domain,
    /// An IP address or a CIDR block
    Ip,
    /// An e-mail address
    Email,
}

impl KeyType {
    /// Puts the bytes to store for `text` in `key`, in place of what was there.
    #[inline]
    pub fn parse(self, text: &[u8], key: &mut Vec<u8>) -> Result<()> {
        let parse = match self {
            Self::Text => {
                text.clone_into(key);
                return Ok(());
            }
            Self::Hex => return hex::decode(trim(text), key),
            Self::Domain => names::domain,
            Self::Ip => ip::parse,
            Self::Email => names::email,
        };
        key.clear();
        parse(trim(text), key)
            .map_err(|cause| anyhow!("{} is not {}: {cause}", quoted(text), self.noun()))
    }

    /// Whether `text` is a key of this type.
    pub fn accepts(self, text: &[u8]) -> bool {
        self.parse(text, &mut Vec::new()).is_ok()
    }

    /// The bytes that a command-line argument stands for.
    pub fn decode(self, argument: &OsStr) -> Result<Vec<u8>> {
        let mut key = Vec::new();
        self.parse(argument.as_encoded_bytes(), &mut key).map(|()| key)
    }

    /// `bytes` for a report: hex, or text with its control codes escaped.
    pub fn show(self, bytes: &[u8]) -> String {
        if self == Self::Hex { const_hex::encode(bytes) } else { escaped(bytes) }
    }

    /// `bytes` for JSON, exactly. Text that is not UTF-8 becomes `{"hex": "..."}`.
    pub fn json(self, bytes: &[u8]) -> serde_json::Value {
        match (self, str::from_utf8(bytes)) {
            (Self::Hex, _) => const_hex::encode(bytes).into(),
            (_, Ok(text)) => text.into(),
            (_, Err(_)) => serde_json::json!({"hex": const_hex::encode(bytes)}),
        }
    }

    /// Whether a stored key is a CIDR block.
    pub(crate) fn is_block(self, key: &[u8]) -> bool {
        self == Self::Ip && key.contains(&b'/')
    }

    /// What a message calls one key.
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Hex => "hex",
            Self::Domain => "a domain name",
            Self::Ip => "an IP address or block",
            Self::Email => "an e-mail address",
        }
    }
}

/// The name that `--keys` takes.
impl fmt::Display for KeyType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(clap::ValueEnum::to_possible_value(self).expect("none is skipped").get_name())
    }
}

/// `text` without the spaces and invisible marks that copying from a page leaves around it.
#[inline]
pub(crate) fn trim(text: &[u8]) -> &[u8] {
    let text = text.trim_ascii();
    if [text.first(), text.last()].into_iter().flatten().all(u8::is_ascii) {
        return text;
    }
    str::from_utf8(text).map_or(text, |text| text.trim_matches(is_blank).as_bytes())
}

/// Whether a character is a space, or can't be seen at all.
pub(crate) fn is_blank(character: char) -> bool {
    character.is_whitespace() || is_invisible(character)
}

#[cfg(test)]
mod tests {
    use super::KeyType::{Domain, Email, Ip};

    #[test]
    fn every_spelling_of_a_key_becomes_one() {
        for (keys, stored, spellings) in [
            (
                Domain,
                "ads.example",
                &["ADS.Example.", "\u{200b}ads.example\u{a0}", "ａｄｓ。example"][..],
            ),
            (Domain, "xn--bcher-kva.example", &["Bücher.example", "bu\u{308}cher.example"]),
            (Domain, "_dmarc.r3---a.example", &[]),
            (Ip, "192.0.2.7", &["192.0.2.7/32", "::FFFF:192.0.2.7", "::ffff:c000:207/128"]),
            (Ip, "192.0.2.0/24", &["::ffff:192.0.2.0/120"]),
            (Ip, "2001:db8::1", &["2001:0DB8:0:0:0:0:0:0001", "2001:db8::1/128"]),
            (Ip, "2001:db8::/32", &["2001:DB8:0::/32"]),
            (Ip, "0.0.0.0/0", &[]),
            (Ip, "::/0", &[]),
            (Email, "a.b+c@mail.example", &["A.B+C@Mail.Example", "mailto:a.b+c@mail.example"]),
            (Email, "zoë@xn--bcher-kva.example", &["ZOE\u{308}@bücher.example"]),
        ] {
            for spelling in spellings.iter().chain([&stored]) {
                assert_eq!(
                    keys.decode(spelling.as_ref()).unwrap(),
                    stored.as_bytes(),
                    "{spelling}"
                );
            }
        }
    }

    #[test]
    fn what_is_not_a_key_is_rejected() {
        let long = format!("{}.example", "a".repeat(64));
        for (keys, texts) in [
            (
                Domain,
                &["", "Total", "Total.", "a..example", ".a.example", "*.a.example", &long][..],
            ),
            (Domain, &["192.0.2.7", "a b.example", "a.example/x", "a.example:80", "a@b.example"]),
            (Ip, &["192.0.2", "192.0.2.256", "192.000.002.007", "192.0.2.7:80", "fe80::1%lo"]),
            (Ip, &["192.0.2.7/24", "192.0.2.0/33", "192.0.2.0/", "192.0.2.0/+24", "::1/64"]),
            (
                Email,
                &["Lee", "a@b", "@b.example", "a b@c.example", "a@b@c.example", "1|a@b.example"],
            ),
            // Their stored forms would have a semicolon, and more than 64 bytes before the @.
            (Email, &["a\u{37e}b@c.example", &format!("{}@c.example", "İ".repeat(32))]),
            (Email, &["a\u{200b}b@c.example", "a..b@c.example", "a@b.example:secret"]),
        ] {
            texts.iter().for_each(|text| assert!(!keys.accepts(text.as_bytes()), "{text}"));
        }
    }
}
