//! The range filter: no false negatives, its rates and sizes, and its bytes.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use fastrand::Rng;
use skipstone_filter::{Bytes, Error, Filter, RangeFilter, Ribbon, hash};

use crate::ONE_PERCENT;
use crate::key_sets::{Key, KeySet, RECIPES, starting_with, word};

/// What a filter may take beyond its bits per key.
const FIXED_BYTES: f64 = 1024.0;

/// Sorted keys that grow from one another, over a few bytes or all, in clusters of any size.
fn awkward_keys(rng: &mut Rng, count: usize) -> Vec<Key> {
    let alphabets: [&[u8]; 6] =
        [b"\0", b"\0\xff", b"\0\x01\xfe\xff", b"0123456789abcdef", b"/?@A", &[]];
    let alphabet = alphabets[rng.usize(..alphabets.len())];
    let byte = |rng: &mut Rng| rng.choice(alphabet).copied().unwrap_or_else(|| rng.u8(..));
    let run =
        |rng: &mut Rng| vec![byte(rng); [0, 0, 1, 2, 7, 8, 31, 33, 120, 250][rng.usize(..10)]];
    let (root, mut keys) = (run(rng), Vec::<Key>::new());
    let (largest_cluster, is_ragged) = (1 << rng.u32(..13), rng.bool());
    while keys.len() < count {
        let mut stem = rng.choice(&keys).filter(|_| rng.bool()).unwrap_or(&root).clone();
        if rng.u8(..4) == 0 {
            stem.truncate(rng.usize(..=stem.len()));
        }
        stem.extend((0..rng.usize(..4)).map(|_| byte(rng)));
        stem.extend(run(rng));
        let len = rng.usize(..12);
        for _ in 0..rng.usize(1..=largest_cluster).min(count - keys.len()) {
            let len = if is_ragged { rng.usize(..=len) } else { len };
            keys.push(stem.iter().copied().chain((0..len).map(|_| byte(rng))).collect());
        }
    }
    keys.sort();
    keys
}

/// A key like `key`, often with a byte that no stored key has there.
fn near(rng: &mut Rng, key: &[u8]) -> Key {
    let mut key = key.to_vec();
    for _ in 0..rng.usize(..3) {
        let reach = if rng.bool() { 4 } else { key.len() };
        let at = key.len().saturating_sub(rng.usize(..=reach));
        match (rng.u8(..5), key.get_mut(at)) {
            (0, _) => key.truncate(at),
            (1, Some(byte)) => *byte = byte.wrapping_add([1, 255][rng.usize(..2)]),
            (2, Some(byte)) => *byte = rng.u8(..),
            _ => key.extend(vec![[0, 0xff, rng.u8(..)][rng.usize(..3)]; rng.usize(1..4)]),
        }
    }
    key
}

fn any_bound<'k>(rng: &mut Rng, key: &'k [u8]) -> Bound<&'k [u8]> {
    match rng.u8(..21) {
        0 => Unbounded,
        1..=10 => Included(key),
        _ => Excluded(key),
    }
}

fn holds(keys: &[Key], low: Bound<&[u8]>, high: Bound<&[u8]>) -> bool {
    let is_within = |high, key: &[u8]| RangeBounds::<[u8]>::contains(&(low, high), key);
    let first = keys.partition_point(|key| !is_within(Unbounded, key));
    keys.get(first).is_some_and(|key| is_within(high, key))
}

/// Asks for each of the sorted `keys` and for ranges about them. Returns how many were ruled out,
/// not counting those that end before they start.
fn check(rng: &mut Rng, keys: &[Key], bits: f64, case: &str) -> usize {
    let filter = RangeFilter::from_keys(keys, bits).unwrap();
    let most = bits * keys.len() as f64 / 8.0 + FIXED_BYTES;
    assert!(filter.size_bytes() as f64 <= most, "{case}: {} bytes", filter.size_bytes());
    let mut ruled_out = 0;
    for at in (0..keys.len()).cycle().take(keys.len().max(300)) {
        let key = &keys[at][..];
        assert!(filter.may_contain_range(Included(key), Included(key)), "{case}: {key:?}");
        let prefix = &key[..key.len().saturating_sub(rng.usize(..14))];
        assert!(filter.may_contain_prefix(prefix), "{case}: prefix {prefix:?}");

        let other = &keys[(at + rng.usize(..2)).min(keys.len() - 1)];
        let (low, high) = (near(rng, key), near(rng, other));
        let is_ordered = low < high;
        let (low, high) = (any_bound(rng, &low), any_bound(rng, &high));
        let probe = filter.locate(low, high);
        probe.prefetch();
        if !probe.may_contain() {
            assert!(!holds(keys, low, high), "{case}: {low:?} to {high:?}");
            ruled_out += usize::from(is_ordered);
        }
    }
    ruled_out
}

fn check_seeds(seeds: std::ops::Range<u64>) {
    let mut ruled_out = 0;
    for seed in seeds {
        let rng = &mut Rng::with_seed(seed);
        let most = [3, 10, 60, 300, 1500, 10_000][seed as usize % 6];
        let (count, bits) = (rng.usize(1..=most), [4.0, 6.5, 10.0, 16.0, 64.0][rng.usize(..5)]);
        let keys = awkward_keys(rng, count);
        ruled_out += check(rng, &keys, bits, &format!("seed {seed}"));
    }
    assert!(ruled_out > 5_000, "only {ruled_out} ranges were ruled out");
}

#[test]
fn no_range_that_holds_an_awkward_key_is_ruled_out() {
    check_seeds(0..600);
}

#[test]
#[ignore = "a long run"]
fn no_range_is_wrongly_ruled_out_under_many_more_seeds() {
    check_seeds(600..5_000);
}

#[test]
fn every_range_over_short_keys_is_answered_safely() {
    let strings = |bytes: &[u8]| {
        let mut all = vec![Key::new()];
        for at in 0..1 + bytes.len() {
            all.extend(
                bytes.iter().map(|&byte| [&all[at][..], &[byte]].concat()).collect::<Vec<_>>(),
            );
        }
        all.sort();
        all
    };
    let (stored, asked) = (strings(b"\x001a\xff"), strings(b"\x00\x011@a\xff"));
    let rng = &mut Rng::with_seed(0);
    for _ in 0..150 {
        let one_in = rng.u8(1..8);
        let keys: Vec<_> = stored.iter().filter(|_| rng.u8(..one_in) == 0).cloned().collect();
        let filter = RangeFilter::from_keys(&keys, 10.0).unwrap();
        let all = || asked.iter().flat_map(|key| [Included(&key[..]), Excluded(&key[..])]);
        for (low, high) in all().flat_map(|low| all().map(move |high| (low, high))) {
            let is_safe = filter.may_contain_range(low, high) || !holds(&keys, low, high);
            assert!(is_safe, "{low:?} to {high:?} of {keys:?}");
        }
    }
}

#[test]
fn the_longest_keys_are_found() {
    let (rng, mut keys) = (&mut Rng::with_seed(0), vec![Key::new()]);
    for fill in [0, b'k', 0xff] {
        for len in [254, 255, 256, 257, 65_535] {
            keys.extend([0, b'k', 0xff].map(|last| [vec![fill; len - 1], vec![last]].concat()));
        }
    }
    keys.sort();
    check(rng, &keys, 10.0, "long keys");
    assert!(!RangeFilter::from_keys(&keys[1..4], 10.0).unwrap().may_contain_prefix(&[1; 65_535]));
}

#[test]
fn common_keys_get_their_rates_within_the_budget() {
    // The last recipe has no rate here: it is one that the filter cannot help.
    let most_percent = [0.55, 0.55, 0.55, 0.05, 0.0, 0.05, 65.0, 0.6, 0.6, 0.6, 0.65, 17.0];
    for ((name, make), most_percent) in RECIPES.into_iter().zip(most_percent) {
        let set = make(60_000);
        let filter = RangeFilter::from_keys(&set.keys, 10.0).unwrap();
        let (percent, bits) = (100.0 * set.rate(&filter), bits_per_key(&filter));
        assert!(bits <= 10.03, "{name}: {bits} bits a key");
        check(&mut Rng::with_seed(0), &set.keys, 10.0, name);
        assert!(percent <= most_percent, "{name}: {percent}%");
    }
}

fn bits_per_key(filter: &RangeFilter) -> f64 {
    filter.size_bytes() as f64 * 8.0 / filter.keys() as f64
}

#[test]
fn some_absent_words_are_ruled_out() {
    let rng = &mut Rng::with_seed(0);
    let keys = (0..60_000).map(|_| word(rng).into_bytes()).collect();
    let set = KeySet::new(keys, (0..).map(|_| starting_with(word(rng).into())));
    let rate = set.rate(&RangeFilter::from_keys(&set.keys, 10.0).unwrap());
    assert!(rate < 0.08, "{rate}");
}

#[test]
fn each_added_bit_about_halves_the_rate() {
    let set = RECIPES[0].1(60_000);
    for bits in [4.0, 6.0, 8.5, 12.0] {
        let rate = set.rate(&RangeFilter::from_keys(&set.keys, bits).unwrap());
        assert!(rate < 1.4 * (2.0 - bits).exp2(), "{rate} at {bits} bits");
    }
}

#[test]
fn a_long_shared_prefix_is_paid_for_once() {
    let mut set = RECIPES[0].1(60_000);
    for key in set.keys.iter_mut().chain(set.empty.as_flattened_mut()) {
        key.splice(..0, [b'p'; 200]);
    }
    let rate = set.rate(&RangeFilter::from_keys(&set.keys, 10.0).unwrap());
    assert!(rate < 0.0055, "{rate}");
}

#[test]
fn ranges_that_can_hold_nothing_are_ruled_out() {
    let empty = RangeFilter::from_keys([""; 0], 10.0).unwrap();
    assert!(!empty.may_contain_range(Unbounded, Unbounded) && !empty.may_contain_prefix(b""));
    let filter = RangeFilter::from_keys(["m", "k", "m"], 10.0).unwrap();
    assert_eq!(filter.keys(), 2);
    let [k, m] = [&b"k"[..], b"m"];
    for (low, high) in [
        (Included(m), Included(k)),
        (Included(k), Excluded(k)),
        (Excluded(k), Included(k)),
        (Unbounded, Excluded(k)),
        (Included(b"n"), Unbounded),
    ] {
        assert!(!filter.may_contain_range(low, high), "{low:?} to {high:?}");
    }
}

#[test]
fn bad_input_is_refused_and_changes_nothing() {
    for bits in [3.9, 64.1, -1.0, f64::NAN] {
        let error = RangeFilter::builder(bits).unwrap_err().to_string();
        assert!(error.contains("from 4 to 64 bits per key"), "{error}");
    }
    let mut builder = RangeFilter::builder(10.0).unwrap();
    builder.add(b"bb").unwrap();
    for lower in ["", "b", "ba", "azz"] {
        let error = builder.add(lower.as_bytes()).unwrap_err().to_string();
        assert!(error.contains("ascending order"), "{error}");
    }
    builder.add(b"c").unwrap();
    let expected = RangeFilter::from_keys(["bb", "c"], 10.0).unwrap();
    assert_eq!(builder.finish().unwrap().to_bytes(), expected.to_bytes());
}

/// Keys that make several segments, and the bytes of their filter.
fn sample() -> (Vec<Key>, Bytes) {
    let key = |n: u64| format!("{}/series/{}", n % 3, hash(&n.to_le_bytes())).into_bytes();
    let keys: Vec<_> = (0..1200).map(key).chain([vec![], b"1/t".into()]).collect();
    let bytes = RangeFilter::from_keys(&keys, 10.0).unwrap().to_bytes();
    (keys, bytes)
}

#[test]
fn bytes_are_stable_and_are_used_in_place() {
    let (keys, bytes) = sample();
    assert_eq!(hash(&bytes), 7644966001856944415, "the format has changed");
    let unaligned = Bytes::from([&[0], &bytes[..]].concat()).slice(1..);
    let loaded = RangeFilter::from_bytes(unaligned.clone()).unwrap();
    assert_eq!(loaded.to_bytes().as_ptr(), unaligned.as_ptr());
    assert!(keys.iter().all(|key| loaded.may_contain_prefix(key)));

    let ribbon = Ribbon::from_keys(&keys, ONE_PERCENT).unwrap().to_bytes();
    assert!(matches!(RangeFilter::from_bytes(ribbon), Err(Error::Unsupported(_))));
    assert!(matches!(Filter::from_bytes(bytes), Err(Error::Unsupported(_))));
}

#[test]
fn damage_is_an_error_and_never_a_panic() {
    let (keys, bytes) = sample();
    let resealed = |mut bytes: Vec<u8>| {
        if let Some((start, checked)) = bytes.split_first_chunk_mut::<8>() {
            start[4..].copy_from_slice(&crc32fast::hash(checked).to_le_bytes());
        }
        RangeFilter::from_bytes(bytes.into())
    };
    for at in 0..bytes.len() {
        assert!(resealed(bytes[..at].into()).is_err(), "cut at {at}");
        for flip in [1, 0x10, 0x80, 0xff] {
            let mut damaged = bytes.to_vec();
            damaged[at] ^= flip;
            assert!(RangeFilter::from_bytes(damaged.clone().into()).is_err(), "byte {at}");
            // With a checksum that matches, the answers may be wrong, but there must be answers.
            let Ok(filter) = resealed(damaged) else { continue };
            for key in keys.iter().step_by(23) {
                filter.locate_prefix(key).prefetch();
                filter.may_contain_prefix(key);
                filter.may_contain_range(Included(&key[..key.len() / 2]), Excluded(key));
            }
        }
    }
}
