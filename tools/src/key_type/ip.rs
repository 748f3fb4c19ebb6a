//! IP addresses and CIDR blocks.
//!
//! An address is stored in the form of RFC 5952, with an IPv4-mapped one as IPv4. A block is its
//! first address, a slash and its prefix length. A block of one address is that address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

/// The addresses that share the first `length` bits of `address`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Block {
    pub address: IpAddr,
    pub length: u8,
}

/// Appends the stored form, or says what is wrong.
pub(super) fn parse(text: &[u8], key: &mut Vec<u8>) -> Result<(), &'static str> {
    Block::parse(text).map(|block| block.write(key))
}

impl Block {
    pub fn parse(text: &[u8]) -> Result<Self, &'static str> {
        const FORMS: &str = "write it as 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32";
        if let Some(address) = parse_groups(text) {
            let address = address.to_canonical();
            return Ok(Self { address, length: bits(address) });
        }
        let text = str::from_utf8(text).map_err(|_| FORMS)?;
        let (address, length) = match memchr::memchr(b'/', text.as_bytes()) {
            Some(slash) => (&text[..slash], Some(&text[slash + 1..])),
            None => (text, None),
        };
        let address: IpAddr = address.parse().map_err(|_| FORMS)?;
        let length = match length.map(|digits| (digits.parse(), digits.starts_with('+'))) {
            None => bits(address),
            Some((Ok(length), false)) if length <= bits(address) => length,
            Some(_) => return Err("its prefix length is not a number up to 32, or 128 for IPv6"),
        };
        let block = Self { address, length };
        if block.widened_to(length) != block {
            return Err("it has bits set past its prefix, so it may mean one address or the block");
        }
        let plain = address.to_canonical();
        Ok(Self { address: plain, length: length - (bits(address) - bits(plain)) })
    }

    /// The block of this prefix length that holds this one.
    pub fn widened_to(self, length: u8) -> Self {
        let mask = !u128::MAX.unbounded_shr(length.into());
        let address = match self.address {
            IpAddr::V4(address) => (address & Ipv4Addr::from_bits((mask >> 96) as u32)).into(),
            IpAddr::V6(address) => (address & Ipv6Addr::from_bits(mask)).into(),
        };
        Self { address, length }
    }

    /// Appends what `Display` would. Going through `fmt` takes longer than the lookup does.
    pub fn write(self, key: &mut Vec<u8>) {
        match self.address {
            IpAddr::V4(address) => address.octets().into_iter().for_each(|it| write_octet(it, key)),
            IpAddr::V6(address) => write_groups(address.segments(), key),
        }
        key.pop();
        if self.length < bits(self.address) {
            key.push(b'/');
            write_octet(self.length, key);
            key.pop();
        }
    }
}

/// Reads an IPv6 address that is only groups of hex, and leaves all else to the standard library.
/// That tries for an IPv4 address at every group, which made it a third of the time of a load.
fn parse_groups(text: &[u8]) -> Option<Ipv6Addr> {
    text.iter().take(5).find(|&&byte| byte == b':')?;
    let (mut groups, mut count, mut gap) = ([0_u16; 8], 0, None);
    // A `::` at either end would split into two empty groups, where one is to stand for the gap.
    let start = usize::from(text[0] == b':');
    let end = text.len() - usize::from(text.ends_with(b":"));
    if (start == 1 && !text.starts_with(b"::")) || (end < text.len() && !text.ends_with(b"::")) {
        return None;
    }
    for group in text[start..end].split(|&byte| byte == b':') {
        if group.is_empty() && gap.replace(count).is_none() {
            continue;
        }
        let is_hex = group.iter().fold(true, |all, byte| all & byte.is_ascii_hexdigit());
        let slot = groups.get_mut(count).filter(|_| is_hex && (1..=4).contains(&group.len()))?;
        *slot =
            group.iter().fold(0, |sum, &digit| sum << 4 | u16::from(digit % 16 + digit / 64 * 9));
        count += 1;
    }
    groups[gap.unwrap_or(count)..].rotate_right(8 - count);
    (gap.is_some() == (count < 8)).then(|| groups.into())
}

/// Appends the digits and a dot.
fn write_octet(octet: u8, key: &mut Vec<u8>) {
    let text = [b'0' + octet / 100, b'0' + octet / 10 % 10, b'0' + octet % 10, b'.'];
    write_last(text, 2 + usize::from(octet >= 10) + usize::from(octet >= 100), key);
}

/// Appends each group and a colon. The first of the longest runs of zero groups becomes `::`.
fn write_groups(groups: [u16; 8], key: &mut Vec<u8>) {
    let zeros_from = |start: usize| start..(start..8).find(|&at| groups[at] != 0).unwrap_or(8);
    let longest = (0..8).rev().map(zeros_from).max_by_key(Range::len);
    let gap = longest.filter(|run| run.len() > 1).unwrap_or(8..8);
    for (at, group) in groups.into_iter().enumerate() {
        if gap.contains(&at) {
            // At either end of the address, no neighbour gives the gap its other colon.
            key.extend([0, gap.start, 7].into_iter().filter(|&edge| edge == at).map(|_| b':'));
        } else {
            let digits =
                [12, 8, 4, 0].map(|shift| b"0123456789abcdef"[usize::from(group >> shift & 15)]);
            write_last(digits, 4 - (group | 1).leading_zeros() as usize / 4, key);
            key.push(b':');
        }
    }
}

/// Appends the last `count` bytes of `text`, with no branch on the count to mispredict.
fn write_last(text: [u8; 4], count: usize, key: &mut Vec<u8>) {
    let end = key.len() + count;
    key.extend_from_slice(&(u32::from_le_bytes(text) >> (8 * (4 - count))).to_le_bytes());
    key.truncate(end);
}

fn bits(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_read_as_the_standard_library_reads_them() {
        const PIECES: [&str; 10] =
            [":", "0:", "f:", "Ab1:", "ffff:", "0db8:", "9", "7:", "12345", "g"];
        let (mut random, mut valid) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..100_000 {
            let text: String =
                (0..random.usize(..11)).map(|_| PIECES[random.usize(..10)]).collect();
            assert_eq!(parse_groups(text.as_bytes()), text.parse().ok(), "{text}");
            valid += usize::from(text.parse::<Ipv6Addr>().is_ok());
        }
        assert!(valid > 1000, "{valid}");
    }

    #[test]
    fn addresses_are_written_as_the_standard_library_writes_them() {
        let mut random = fastrand::Rng::with_seed(1);
        for zeros in 0..=u8::MAX {
            let group =
                |at| u16::from(zeros >> at & 1) * (random.u16(1..0xffff) >> random.u8(..16)).max(1);
            let six = Ipv6Addr::from(std::array::from_fn::<u16, 8, _>(group));
            for address in [IpAddr::from(six), IpAddr::from([zeros, 0, 255, !zeros])] {
                for (length, suffix) in [(bits(address), ""), (17, "/17")] {
                    let mut text = Vec::new();
                    Block { address, length }.write(&mut text);
                    assert_eq!(str::from_utf8(&text).unwrap(), format!("{address}{suffix}"));
                }
            }
        }
    }
}
