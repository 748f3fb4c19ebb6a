//! The keys and values that every engine is given.
//!
//! Entry number `id` has a 64-bit *code*, and its key and value are pure functions of that code.
//! Keys sort as their codes do, so a sorted list of codes says what any scan must return.

use std::io::Write;

use rand::{RngCore, SeedableRng, rngs::SmallRng};
use serde::{Deserialize, Serialize};

/// IDs from here up are never written, so their keys are absent.
const ABSENT_IDS: u64 = 1 << 40;

/// Values are windows into a pool of this many starting points.
const POOL_BYTES: usize = 1 << 20;

// Each list is sorted, and no word starts another, so URLs keep their codes' order.
const HOSTS: [&str; 4] = [
    "https://archive.example.com/collections/public/",
    "https://assets.example.com/static/releases/current/",
    "https://www.example.com/catalogue/departments/",
    "https://www.example.com/customers/accounts/documents/",
];
const FOLDERS: [&str; 8] =
    ["audio/", "books/", "drafts/", "images/", "invoices/", "maps/", "reports/", "video/"];

const USER_FILES: [&str; 4] = ["address", "orders", "profile", "settings"];

const CACHE_NAMESPACE: &str = "timeline:ranking:impressions:v12";

/// The numbers in [`Shape::Padded`] keys are shuffled in blocks of two to this power.
const SHUFFLED_BITS: u32 = 26;

/// What keys look like.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    /// 16 random bytes.
    Random,
    /// 16 random bytes, where an absent key differs from a stored one only in its last byte.
    NearMiss,
    /// 32 random bytes.
    Digest,
    /// URLs of about 80 bytes that share long prefixes.
    Url,
    /// `users/ID/FILE`, with a random ID of 19 digits and four files for each.
    Path,
    /// Big-endian even integers, written in order. The odd ones between them are absent.
    Sequential,
    /// As in RocksDB's `db_bench`: a small big-endian integer, and the digit 0 up to 48 bytes. They
    /// are written in random order.
    Padded,
    /// 66 bytes of text: a namespace that all share, and two random IDs in hex.
    Namespaced,
}

/// The SplitMix64 finaliser: a bijection, so distinct IDs get distinct codes.
pub fn mix(mut x: u64) -> u64 {
    x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// A bijection that scrambles the low [`SHUFFLED_BITS`] of `id`, and keeps the others.
fn shuffle(id: u64) -> u64 {
    let mask = (1 << SHUFFLED_BITS) - 1;
    let scramble = |low: u64, odd: u64| (low ^ low >> (SHUFFLED_BITS / 2)).wrapping_mul(odd) & mask;
    id & !mask | [0x1ce4_e5b9, 0x1331_11eb, 0x7f4a_7c15].into_iter().fold(id & mask, scramble)
}

impl Shape {
    /// The code of entry number `id`.
    pub fn code(self, id: u64) -> u64 {
        match self {
            Shape::Sequential => id * 2,
            Shape::Padded => shuffle(id),
            Shape::Path => mix(id / 4) & !3 | (id % 4),
            _ => mix(id),
        }
    }

    /// A code that is never stored.
    pub fn absent_code(self, random: u32) -> u64 {
        self.code(ABSENT_IDS + u64::from(random))
    }

    /// Whether the keys are text, and so not spread evenly over all byte strings.
    #[cfg(feature = "rocksdb")]
    pub fn is_text(self) -> bool {
        matches!(self, Shape::Url | Shape::Path | Shape::Namespaced)
    }

    /// The bounds of all keys with the same ID as the key with this code: the same user in a path,
    /// the same URL or cache key, or else the same first eight bytes.
    pub fn range_of_id(self, code: u64) -> [Vec<u8>; 2] {
        let mut low = self.key(code);
        match self {
            Shape::Path => low.truncate(low.len() - USER_FILES[code as usize % 4].len()),
            Shape::Url | Shape::Namespaced => {}
            _ => low.truncate(8),
        }
        let mut high = low.clone();
        while high.pop_if(|byte| *byte == u8::MAX).is_some() {}
        *high.last_mut().expect("no code is all ones") += 1;
        [low, high]
    }

    /// The key with this code.
    pub fn key(self, code: u64) -> Vec<u8> {
        let mut key = Vec::new();
        self.append_key(code, &mut key);
        key
    }

    /// Appends the key with this code to `out`.
    pub fn append_key(self, code: u64, out: &mut Vec<u8>) {
        let words = match self {
            Shape::Url => return append_url(code, out),
            Shape::Path => return append_path(code, out),
            Shape::Padded => return append_padded(code, out),
            Shape::Namespaced => return append_namespaced(code, out),
            Shape::Sequential => 1,
            Shape::Random | Shape::NearMiss => 2,
            Shape::Digest => 4,
        };
        let mut word = code;
        for _ in 0..words {
            out.extend_from_slice(&word.to_be_bytes());
            word = mix(!word);
        }
    }
}

fn append_url(code: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(HOSTS[(code >> 62) as usize].as_bytes());
    out.extend_from_slice(FOLDERS[(code >> 59) as usize % 8].as_bytes());
    out.extend_from_slice(FOLDERS[(code >> 56) as usize % 8].as_bytes());
    out.extend_from_slice(b"item-");
    append_hex(code, 14, out);
}

fn append_hex(word: u64, digits: u32, out: &mut Vec<u8>) {
    out.extend((0..digits).rev().map(|at| b"0123456789abcdef"[(word >> (4 * at)) as usize % 16]));
}

fn append_padded(code: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(&code.to_be_bytes());
    out.extend_from_slice(&[b'0'; 40]);
}

fn append_namespaced(code: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(CACHE_NAMESPACE.as_bytes());
    for id in [code, mix(!code)] {
        out.push(b':');
        append_hex(id, 16, out);
    }
}

fn append_path(code: u64, out: &mut Vec<u8>) {
    let written = write!(out, "users/{:019}/{}", code / 4, USER_FILES[code as usize % 4]);
    written.expect("a vector takes any write");
}

/// Keys packed end to end, made ahead of a timed loop.
pub struct Keys {
    shape: Shape,
    bytes: Vec<u8>,
    lengths: Vec<u8>,
}

impl Keys {
    /// An empty list.
    pub fn new(shape: Shape) -> Self {
        Keys { shape, bytes: Vec::new(), lengths: Vec::new() }
    }

    /// Adds the key with this code.
    pub fn push(&mut self, code: u64) {
        let start = self.bytes.len();
        self.shape.append_key(code, &mut self.bytes);
        self.lengths.push((self.bytes.len() - start) as u8);
    }

    /// Adds a key that is never stored, and that lies among the stored ones.
    pub fn push_absent(&mut self, stored_id: u64, random: u32) {
        let flip = match self.shape {
            Shape::NearMiss => (random % 255) as u8 + 1,
            Shape::Sequential | Shape::Padded => 1,
            _ => return self.push(self.shape.absent_code(random)),
        };
        self.push(self.shape.code(stored_id));
        *self.bytes.last_mut().expect("a key was just added") ^= flip;
    }

    /// The keys, in the order they were added.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let mut rest = &self.bytes[..];
        self.lengths.iter().map(move |&length| {
            let key;
            (key, rest) = rest.split_at(length.into());
            key
        })
    }
}

/// The source of all values. Handing one out copies nothing, so it can be done while timing.
pub struct Values {
    pool: Vec<u8>,
    first_length: usize,
    /// The lengths that an updated value may have, all equally likely.
    later_lengths: Vec<u16>,
}

impl Values {
    /// Values of `first_length` bytes. An update picks one of `later_lengths`, if there are any.
    /// Every 25 random bytes are repeated once, for zstd to find.
    pub fn new(first_length: usize, later_lengths: Vec<u16>) -> Self {
        let longest = later_lengths.iter().map(|&it| it.into()).fold(first_length, usize::max);
        let mut random = SmallRng::seed_from_u64(0);
        let mut pool = Vec::new();
        while pool.len() < POOL_BYTES + longest {
            let mut piece = [0; 25];
            random.fill_bytes(&mut piece);
            pool.extend(piece.iter().chain(&piece));
        }
        Values { pool, first_length, later_lengths }
    }

    /// The value of the entry with this code, after `version` updates.
    #[inline]
    pub fn get(&self, code: u64, version: u32) -> &[u8] {
        let random = mix(code ^ u64::from(version).rotate_right(16)) as usize;
        let length = match self.later_lengths.len() {
            choices @ 1.. if version > 0 => {
                self.later_lengths[random / POOL_BYTES % choices].into()
            }
            _ => self.first_length,
        };
        &self.pool[random % POOL_BYTES..][..length]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::{BTreeSet, HashSet};

    const SHAPES: [Shape; 8] = [
        Shape::Random,
        Shape::NearMiss,
        Shape::Digest,
        Shape::Url,
        Shape::Path,
        Shape::Sequential,
        Shape::Padded,
        Shape::Namespaced,
    ];

    #[test]
    fn keys_sort_as_their_codes_do() {
        for shape in SHAPES {
            let mut codes: Vec<u64> = (0..5000).map(|id| shape.code(id)).collect();
            codes.sort_unstable();
            assert!(codes.iter().map(|&code| shape.key(code)).is_sorted_by(|a, b| a < b));
        }
    }

    #[test]
    fn the_range_of_an_id_holds_its_keys_and_no_others() {
        for shape in SHAPES {
            let stored: BTreeSet<_> = (0..5000).map(|id| shape.key(shape.code(id))).collect();
            let count = |[low, high]: [Vec<u8>; 2]| stored.range(low..high).count();
            let keys_of_id = if shape == Shape::Path { 4 } else { 1 };
            for id in 0..5000 {
                assert_eq!(count(shape.range_of_id(shape.code(id))), keys_of_id, "{shape:?}");
                assert_eq!(count(shape.range_of_id(shape.absent_code(id as u32))), 0, "{shape:?}");
            }
        }
    }

    #[test]
    fn absent_keys_are_not_stored() {
        for shape in SHAPES {
            let stored: HashSet<_> = (0..5000).map(|id| shape.key(shape.code(id))).collect();
            let mut absent = Keys::new(shape);
            (0..5000).for_each(|id| absent.push_absent(id, id as u32));
            assert!(absent.iter().all(|key| !stored.contains(key)), "{shape:?}");
        }
    }
}
