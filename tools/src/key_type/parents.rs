//! Keys that hold other keys: a CIDR block its addresses, and a domain its subdomains.
//!
//! A store finds only exact keys. So a check also looks up each parent that the key could have,
//! longest first. A keyspace remembers which lengths its keys have, and no others are looked up.

use super::KeyType;
use super::ip::Block;
use crate::strings::Strings;

/// IPv6's prefix lengths are numbered after the 32 of IPv4.
const FIRST_IPV6: u8 = 32;

/// A set of lengths: the numbers of labels of domains, or the prefix lengths of blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lengths([u128; 2]);

impl Lengths {
    /// For keys of which nothing is known.
    pub const ALL: Self = Self([u128::MAX; 2]);

    /// Adds the length of a stored key, if it can be a parent.
    #[inline]
    pub fn note(&mut self, keys: KeyType, key: &[u8]) {
        if keys == KeyType::Domain {
            self.insert(1 + key.iter().filter(|&&byte| byte == b'.').count() as u8);
        } else if keys.is_block(key)
            && let Ok(block) = Block::parse(key)
        {
            self.insert(first_of_family(block) + block.length);
        }
    }

    /// Adds `key` to `found`, and then each of its parents that has one of these lengths, longest
    /// first.
    #[inline]
    pub(crate) fn candidates(&self, keys: KeyType, key: &[u8], found: &mut Strings) {
        found.push(key);
        if *self != Self::default() {
            self.parents(keys, key, found);
        }
    }

    fn parents(&self, keys: KeyType, key: &[u8], found: &mut Strings) {
        if keys == KeyType::Domain {
            let dots = || (0..key.len()).filter(|&at| key[at] == b'.');
            for (dot, labels) in dots().zip((1..=dots().count() as u8).rev()) {
                if self.contains(labels) {
                    found.push(&key[dot + 1..]);
                }
            }
        } else if keys == KeyType::Ip
            && let Ok(block) = Block::parse(key)
        {
            let first = first_of_family(block);
            for length in (0..block.length).rev().filter(|length| self.contains(first + length)) {
                found.push_with(|bytes| block.widened_to(length).write(bytes));
            }
        }
    }

    /// The lengths in rising order.
    pub fn iter(self) -> impl Iterator<Item = u8> {
        (0..=u8::MAX).filter(move |&length| self.contains(length))
    }

    fn contains(&self, length: u8) -> bool {
        self.0[usize::from(length / 128)] >> (length % 128) & 1 == 1
    }

    fn insert(&mut self, length: u8) {
        self.0[usize::from(length / 128)] |= 1 << (length % 128);
    }
}

impl FromIterator<u8> for Lengths {
    fn from_iter<I: IntoIterator<Item = u8>>(lengths: I) -> Self {
        let mut set = Self::default();
        lengths.into_iter().for_each(|length| set.insert(length));
        set
    }
}

fn first_of_family(block: Block) -> u8 {
    if block.address.is_ipv4() { 0 } else { FIRST_IPV6 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parents(keys: KeyType, listed: &[&str], key: &str) -> Vec<String> {
        let (mut lengths, mut found) = (Lengths::default(), Strings::default());
        listed.iter().for_each(|key| lengths.note(keys, key.as_bytes()));
        lengths.candidates(keys, key.as_bytes(), &mut found);
        found.iter().skip(1).map(|parent| keys.show(parent)).collect()
    }

    #[test]
    fn only_the_lengths_in_use_are_looked_up() {
        let blocks = ["10.0.0.0/8", "192.0.2.0/25", "0.0.0.0/0", "192.0.2.1", "2001:db8::/32"];
        let of = |key| parents(KeyType::Ip, &blocks, key);
        assert_eq!(of("198.51.100.200"), ["198.51.100.128/25", "198.0.0.0/8", "0.0.0.0/0"]);
        assert_eq!(of("198.0.0.0/8"), ["0.0.0.0/0"]);
        assert_eq!(of("2001:db8:1::5"), ["2001:db8::/32"]);
        let names = parents(KeyType::Domain, &["a.example", "a.b.c.example"], "v.w.x.y.example");
        assert_eq!(names, ["w.x.y.example", "y.example"]);
    }
}
