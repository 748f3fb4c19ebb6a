//! Seeded keys of common shapes, with empty ranges to ask of them. The benchmark uses them too.

use std::ops::Bound;

use fastrand::Rng;
use skipstone_filter::{RangeFilter, hash};

pub type Key = Vec<u8>;

/// The keys from the first up to, but not including, the second.
pub type Span = [Key; 2];

/// A name, and a function from about how many keys are wanted to the set.
pub type Recipe = (&'static str, fn(usize) -> KeySet);

pub const RECIPES: [Recipe; 13] = [
    ("raw digests, a fresh 8-byte prefix", |count| fresh(count, 8, |rng| digest(rng).into())),
    ("hex digests, a fresh 16-digit prefix", |count| {
        fresh(count, 16, |rng| format!("{:032x}", u128::from_be_bytes(digest(rng))).into())
    }),
    ("`user/ID/item`, decimal IDs, 1 item each", |count| paths(count, 1, decimal_id)),
    ("`user/ID/item`, decimal IDs, 1 to 9 items", |count| paths(count, 9, decimal_id)),
    ("`user/ID/item`, half of all IDs in use", |count| {
        paths(count, 3, move |rng| format!("{:08}", rng.usize(..count * 3 / 4)))
    }),
    ("`user/ID/item`, UUIDs, 1 to 9 items", |count| paths(count, 9, uuid)),
    ("URLs, an absent page", urls),
    ("numbered series of 1,000 points", |count| series(count, 1000, numbered)),
    ("numbered series of 100 points", |count| series(count, 100, numbered)),
    ("numbered series of 20 points", |count| series(count, 20, numbered)),
    ("hashed series of 1,000 points", |count| series(count, 1000, hashed)),
    ("hashed series of 100 points", |count| series(count, 100, hashed)),
    ("hashed series of 20 points", |count| series(count, 20, hashed)),
];

const QUERIES: usize = 200_000;

pub struct KeySet {
    /// Sorted and distinct.
    pub keys: Vec<Key>,
    /// Ranges that hold no key.
    pub empty: Vec<Span>,
}

impl KeySet {
    /// Keeps those of `spans` that are empty.
    pub fn new(mut keys: Vec<Key>, spans: impl Iterator<Item = Span>) -> Self {
        keys.sort_unstable();
        keys.dedup();
        let is_empty = |[low, high]: &Span| {
            keys.get(keys.partition_point(|key| key < low)).is_none_or(|key| key >= high)
        };
        Self { empty: spans.take(QUERIES.min(keys.len())).filter(is_empty).collect(), keys }
    }

    /// The share of the empty ranges to which `filter` says "maybe".
    pub fn rate(&self, filter: &RangeFilter) -> f64 {
        let is_maybe = |span: &&Span| {
            let (low, high) = bounds(span);
            filter.may_contain_range(low, high)
        };
        self.empty.iter().filter(is_maybe).count() as f64 / self.empty.len() as f64
    }
}

pub fn bounds([low, high]: &Span) -> (Bound<&[u8]>, Bound<&[u8]>) {
    (Bound::Included(low), Bound::Excluded(high))
}

/// The keys that start with `prefix`, which is not all 0xff.
pub fn starting_with(prefix: Key) -> Span {
    let last = prefix.iter().rposition(|&byte| byte < 0xff).expect("a byte below 0xff");
    let end = [&prefix[..last], &[prefix[last] + 1]].concat();
    [prefix, end]
}

fn digest(rng: &mut Rng) -> [u8; 16] {
    rng.u128(..).to_be_bytes()
}

fn fresh(count: usize, prefix_len: usize, draw: fn(&mut Rng) -> Key) -> KeySet {
    let rng = &mut Rng::with_seed(1);
    let keys = (0..count).map(|_| draw(rng)).collect();
    KeySet::new(keys, (0..).map(|_| starting_with(draw(rng)[..prefix_len].into())))
}

fn decimal_id(rng: &mut Rng) -> String {
    rng.u64(..10_000_000_000).to_string()
}

fn uuid(rng: &mut Rng) -> String {
    let [a, b, c] = [rng.u16(..), rng.u16(0x4000..0x5000), rng.u16(0x8000..0xc000)];
    format!("{:08x}-{a:04x}-{b:04x}-{c:04x}-{:012x}", rng.u32(..), rng.u64(..1 << 48))
}

/// Users with up to `most_items` keys each, asked for all the keys of an absent user.
fn paths(count: usize, most_items: usize, id: impl Fn(&mut Rng) -> String) -> KeySet {
    const ITEMS: [&str; 9] =
        ["avatar", "cart", "email", "likes", "name", "orders", "posts", "profile", "settings"];
    let (rng, mut keys) = (&mut Rng::with_seed(2), Vec::new());
    while keys.len() < count {
        let (id, first) = (id(rng), rng.usize(..ITEMS.len()));
        let items = ITEMS.iter().cycle().skip(first).take(rng.usize(1..=most_items));
        keys.extend(items.map(|item| format!("user/{id}/{item}").into_bytes()));
    }
    KeySet::new(keys, (0..).map(|_| starting_with(format!("user/{}/", id(rng)).into())))
}

/// A made-up word of two to four syllables.
pub fn word(rng: &mut Rng) -> String {
    let syllables = rng.usize(2..=4);
    let mut letter = |letters: &[u8]| char::from(letters[rng.usize(..letters.len())]);
    (0..syllables).flat_map(|_| [letter(b"bcdfghklmnprstvw"), letter(b"aeiou")]).collect()
}

/// Made-up pages on hosts whose sizes follow Zipf's law, asked for other pages drawn alike.
fn urls(count: usize) -> KeySet {
    let rng = &mut Rng::with_seed(3);
    let hosts: Vec<_> = (0..count / 20).map(|_| word(rng)).collect();
    let mut url = || {
        let host = &hosts[(hosts.len() as f64).powf(rng.f64()) as usize - 1];
        let section = ["blog", "docs", "news", "products"][rng.usize(..4)];
        format!("https://www.{host}.example/{section}/{}-{}", word(rng), word(rng)).into_bytes()
    };
    let keys = (0..count).map(|_| url()).collect();
    KeySet::new(keys, (0..).map(|_| starting_with(url())))
}

fn numbered(series: usize) -> String {
    format!("sensor-{series:06}")
}

fn hashed(series: usize) -> String {
    format!("{:016x}", hash(&(series as u64).to_le_bytes()))
}

/// `name/milliseconds`, with points at random times, an hour apart on average. The ranges are
/// windows of a second in one series.
fn series(count: usize, points: usize, name: fn(usize) -> String) -> KeySet {
    const START_MS: u64 = 1_767_225_600_000;
    let (rng, times) = (&mut Rng::with_seed(4), START_MS..START_MS + points as u64 * 3_600_000);
    let key = |series, time: u64| format!("{}/{time}", name(series)).into_bytes();
    let keys = (0..count).map(|number| key(number / points, rng.u64(times.clone()))).collect();
    let window = |_| {
        let (series, time) = (rng.usize(..count / points), rng.u64(times.clone()));
        [key(series, time), key(series, time + 1000)]
    };
    KeySet::new(keys, (0..).map(window))
}
