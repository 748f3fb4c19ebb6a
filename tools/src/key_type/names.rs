//! Domain names and e-mail addresses. Each function appends the stored form, or says what is wrong.

use email_address::EmailAddress;
use idna::AsciiDenyList;
use unicode_normalization::UnicodeNormalization;

/// All punctuation but `-`, `.` and `_`. Host names may not have `_`, but listed names do.
const NOT_IN_NAMES: AsciiDenyList = AsciiDenyList::new(true, "!\"#$%&'()*+,/:;<=>?@[\\]^`{|}~");
const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

/// Lower case, in Punycode as UTS 46 has it, and with no dot at the end.
pub(super) fn domain(text: &[u8], key: &mut Vec<u8>) -> Result<(), &'static str> {
    // Most names are as IDNA would leave them, and this is several times quicker at seeing so.
    let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_');
    let mapped;
    let name = if text.iter().fold(true, |all, &byte| all & is_plain(byte)) && !has_punycode(text) {
        text
    } else {
        mapped = idna::domain_to_ascii_cow(text, NOT_IN_NAMES).map_err(|_| match text {
            [b'*', b'.', ..] => "list the parent with no *., and use check --subdomains",
            _ => "it has a character that no name may have",
        })?;
        mapped.as_bytes()
    };
    let name = name.strip_suffix(b".").unwrap_or(name);
    let labels = || name.rsplit(|&byte| byte == b'.');
    if name.len() > MAX_NAME_BYTES || labels().any(|it| it.is_empty() || it.len() > MAX_LABEL_BYTES)
    {
        return Err("a name has labels of 1 to 63 characters, and 253 characters in all");
    }
    // A title or a total is one word, and a number or an address ends in digits.
    if !labels().next().is_some_and(|last| last.len() < name.len() && last[0].is_ascii_alphabetic())
    {
        return Err("it does not end in a dot and a top-level domain");
    }
    key.extend_from_slice(name);
    Ok(())
}

fn has_punycode(name: &[u8]) -> bool {
    memchr::memchr_iter(b'-', name).any(|at| name[..at].ends_with(b"xn-"))
}

/// Lower case and NFC before the `@`, and a domain name after it.
pub(super) fn email(text: &[u8], key: &mut Vec<u8>) -> Result<(), &'static str> {
    let text = str::from_utf8(text).map_err(|_| "it is not UTF-8; see --encoding")?;
    let text = text.strip_prefix("mailto:").unwrap_or(text);
    let (mailbox, host) = text.rsplit_once('@').ok_or("it has no @")?;
    // What is checked is what will be stored: NFC turns some characters into ASCII punctuation.
    let normalised = (!mailbox.is_ascii()).then(|| String::from_iter(mailbox.to_lowercase().nfc()));
    let mailbox = normalised.as_deref().unwrap_or(mailbox);
    // The standard allows these, but in a list they are a comment's mark or a separator.
    let is_misread = mailbox.starts_with(['#', '"']) || mailbox.contains('|');
    let hides = !mailbox.is_ascii() && mailbox.contains(super::is_blank);
    if is_misread || hides || !EmailAddress::is_valid_local_part(mailbox) {
        return Err("what stands before the @ is not a mailbox's name");
    }
    key.extend(mailbox.bytes().map(|byte| byte.to_ascii_lowercase()));
    key.push(b'@');
    domain(host.as_bytes(), key).map_err(|_| "what follows the @ is not a domain name")
}
