//! Ribbon's algorithm in its plain form. Read this first: the tests at the end check that the tuned
//! code in `band` and `solve` builds the very same filter.
//!
//! # The idea
//!
//! A Ribbon filter is an array of slots, each a few bits wide. A key's hash picks some of 64
//! neighbouring slots, and also gives the key a fingerprint. The slots are filled in so that, for
//! every key in the set, the XOR of its slots equals its fingerprint. A query works out that XOR.
//! For any other key it matches only by chance: once in 2^r times, if slots are r bits wide.
//!
//! So each key is an equation, the slots are the unknowns, and building the filter is solving the
//! equations. XOR is both addition and subtraction for bits, so the school method works:
//!
//! 1. **Banding** (Gaussian elimination) rewrites the equations until no two start at the same
//!    slot. Each is short, so a matrix of them is a narrow band, or ribbon, along the diagonal.
//! 2. **Back-substitution** goes from the last slot to the first. The equation that starts at a
//!    slot involves only later slots besides, and those are known by then.
//!
//! With three keys and four slots, `s0` to `s3`:
//!
//! ```text
//! equations            after banding                     back-substitution, from the bottom up
//! A: s0^s1^s3 = 5      row 0: s0^s1^s3 = 5   (A)         s0 = 5^s1^s3 = 7
//! B: s0^s2    = 3      row 1: s1^s2^s3 = 6   (B^A)       s1 = 6^s2^s3 = 2
//! C: s2^s3    = 4      row 2: s2^s3    = 4   (C)         s2 = 4^s3    = 4
//!                      row 3: empty                      s3 = 0, though any value would do
//! ```
//!
//! # Bumping
//!
//! As the slots fill, some equations no longer fit. Their keys are *bumped* to a second, smaller
//! layer of slots, which may bump some to a third. A query has to know which layer holds its key,
//! and a list of the bumped keys would be too large. Instead, each bucket of 128 positions stores
//! one of four thresholds, and all its keys at offsets below the threshold are bumped.
//!
//! # What the tuned code adds
//!
//! - `band` reduces four equations at once without branches, and numbers slots with a byte.
//! - `solve` works on one bit of every slot (a *column*) at a time, so that the XOR of 64 slots is
//!   an AND and a count of bits. It stores the result by column too, as `layout` describes.
//! - `build` chooses each layer's size. It also cuts a layer of over a million slots into segments
//!   for threads, and bumps one whole bucket between each two. This file leaves both out.

use super::layout::{BLOCK_SLOTS, BUCKET_SLOTS, Key, Layer, REACH_BLOCKS, THRESHOLDS};

/// Says that the XOR of some slots is `fingerprint`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Equation {
    /// The first slot that takes part.
    start: usize,
    /// If bit `i` is set, slot `start + i` takes part. So bit 0 is always set.
    coefficient: u64,
    fingerprint: u32,
}

impl Equation {
    /// A key's equation starts at the first slot of the block that holds the key's position.
    fn of(key: Key, layer: Layer) -> Self {
        let start = layer.block(layer.position(key)) * BLOCK_SLOTS;
        Self { start, coefficient: key.coefficient(), fingerprint: key.fingerprint() }
    }

    /// The XOR of the slots that take part.
    fn left_side(self, slots: &[u32]) -> u32 {
        let picked = (0..64).filter(|bit| self.coefficient >> bit & 1 == 1);
        picked.fold(0, |xor, bit| xor ^ slots[self.start + bit])
    }
}

/// Banding: stores `equation` so that row `i` is always the one equation that starts at slot `i`.
/// Returns the row that it took, or `None` if it does not fit.
fn add_equation(rows: &mut [Option<Equation>], mut equation: Equation) -> Option<usize> {
    while let Some(occupant) = rows[equation.start] {
        // The XOR of two true equations is true. Both have this first slot, so it cancels out.
        equation.coefficient ^= occupant.coefficient;
        equation.fingerprint ^= occupant.fingerprint;
        if equation.coefficient == 0 {
            // Every slot cancelled: the stored equations already decide what this one's slots give.
            return None;
        }
        let cancelled = equation.coefficient.trailing_zeros();
        equation.coefficient >>= cancelled;
        equation.start += cancelled as usize;
    }
    rows[equation.start] = Some(equation);
    Some(equation.start)
}

/// Back-substitution: the slots' values that make every row true.
fn back_substitute(rows: &[Option<Equation>]) -> Vec<u32> {
    let mut slots = vec![0; rows.len()];
    for equation in rows.iter().flatten().rev() {
        // The first slot is still 0 and the others are final, so it takes whatever is missing.
        slots[equation.start] = equation.fingerprint ^ equation.left_side(&slots);
    }
    slots
}

fn offset_in_bucket(key: Key, layer: Layer) -> u8 {
    (layer.position(key) % BUCKET_SLOTS) as u8
}

/// Bands a bucket's sorted keys, and returns the threshold below which they are bumped.
///
/// The start of a bucket is the crowded part, because the bucket before it spills over into it. So
/// keys go in from the last to the first, and those that do not fit have the lowest offsets.
fn band_bucket(rows: &mut [Option<Equation>], layer: Layer, keys: &[Key]) -> u8 {
    let mut added = Vec::new();
    for &key in keys.iter().rev() {
        let offset = offset_in_bucket(key, layer);
        if let Some(row) = add_equation(rows, Equation::of(key, layer)) {
            added.push((offset, row));
            continue;
        }
        let threshold = THRESHOLDS.into_iter().find(|&threshold| offset < threshold).unwrap();
        // The threshold may also bump keys that did fit. They were added last, so no row that stays
        // was rewritten with theirs, and they can simply be erased.
        for (offset, row) in added {
            if offset < threshold {
                rows[row] = None;
            }
        }
        return threshold;
    }
    0
}

struct PlainRibbon {
    /// Each layer, with the threshold of each of its buckets.
    layers: Vec<(Layer, Vec<u8>)>,
    /// The slots of all layers, end to end, with room for a whole fingerprint in each.
    slots: Vec<u32>,
}

impl PlainRibbon {
    fn build(hashes: &[u64], layers: &[Layer]) -> Self {
        let blocks = layers.last().unwrap().end_block() + REACH_BLOCKS;
        let mut rows = vec![None; blocks * BLOCK_SLOTS];
        let mut waiting = hashes.to_vec();
        let mut banded = Vec::new();
        for &layer in layers {
            // Each layer mixes the hash again, so a bumped key gets an unrelated equation.
            let mut keys: Vec<Key> = waiting.drain(..).map(Key::mix).collect();
            keys.sort_by_key(|key| key.0); // This also sorts them by position.
            keys.dedup_by_key(|key| key.0);

            let mut buckets = vec![Vec::new(); layer.slots.div_ceil(BUCKET_SLOTS)];
            for key in keys {
                buckets[layer.position(key) / BUCKET_SLOTS].push(key);
            }
            let mut thresholds = Vec::new();
            for keys in buckets {
                let threshold = band_bucket(&mut rows, layer, &keys);
                let bumped = keys.iter().filter(|&&key| offset_in_bucket(key, layer) < threshold);
                waiting.extend(bumped.map(|key| key.0));
                thresholds.push(threshold);
            }
            banded.push((layer, thresholds));
        }
        assert!(waiting.is_empty(), "the last layer bumped {} keys", waiting.len());
        Self { layers: banded, slots: back_substitute(&rows) }
    }

    /// The hash's equation in the first layer that does not bump it.
    fn equation(&self, hash: u64) -> Option<Equation> {
        let mut key = Key(hash);
        self.layers.iter().find_map(|(layer, thresholds)| {
            key = Key::mix(key.0);
            let threshold = thresholds[layer.position(key) / BUCKET_SLOTS];
            (offset_in_bucket(key, *layer) >= threshold).then(|| Equation::of(key, *layer))
        })
    }

    /// A query. `slot_bits` says how many bits of each slot are kept, by where an equation starts.
    fn contains(&self, hash: u64, slot_bits: impl Fn(usize) -> usize) -> bool {
        self.equation(hash).is_some_and(|equation| {
            let wrong_bits = equation.left_side(&self.slots) ^ equation.fingerprint;
            wrong_bits.trailing_zeros() as usize >= slot_bits(equation.start)
        })
    }
}

mod tests {
    use super::*;
    use crate::{Effort, Kernel, Ribbon, Target, hash};

    #[test]
    fn the_worked_example_is_right() {
        let equation =
            |start, coefficient, fingerprint| Equation { start, coefficient, fingerprint };
        let (a, b, c) = (equation(0, 0b1011, 5), equation(0, 0b101, 3), equation(2, 0b11, 4));
        let mut rows = [None; 4];
        assert_eq!([a, b, c].map(|each| add_equation(&mut rows, each)), [0, 1, 2].map(Some));
        assert_eq!(rows, [Some(a), Some(equation(1, 0b111, 6)), Some(c), None]);
        assert_eq!(back_substitute(&rows), [7, 2, 4, 0]);
        // The rows already say that s1 is 2, so an equation that needs it to be 1 does not fit.
        assert_eq!(add_equation(&mut rows, equation(1, 0b1, 1)), None);
    }

    fn hashes(numbers: std::ops::Range<u32>) -> Vec<u64> {
        numbers.map(|number| hash(&number.to_le_bytes())).collect()
    }

    fn assert_same_thresholds(tuned: &Ribbon, plain: &PlainRibbon, case: &str) {
        let thresholds = plain.layers.iter().flat_map(|(_, thresholds)| thresholds);
        for (bucket, &expected) in thresholds.enumerate() {
            let code = tuned.bytes[tuned.layout.codes_at + bucket / 4] >> (2 * (bucket % 4)) & 3;
            assert_eq!(THRESHOLDS[usize::from(code)], expected, "{case}: bucket {bucket}");
        }
    }

    /// Reads every block as a query would, so the blocks that are stored twice are checked twice.
    fn assert_same_slots(tuned: &Ribbon, plain: &PlainRibbon, case: &str) {
        for first_block in 0..tuned.layout.blocks() {
            let window = tuned.layout.window(first_block);
            let words = tuned.bytes[window.offset..][..window.len()].as_chunks().0;
            for (index, &word) in words.iter().enumerate() {
                let (block, column) =
                    (first_block + index / window.columns, index % window.columns);
                let slots = &plain.slots[block * BLOCK_SLOTS..][..BLOCK_SLOTS];
                let expected = slots.iter().rfold(0, |word, slot| word << 1 | slot >> column & 1);
                let found = u32::from(u16::from_le_bytes(word));
                assert_eq!(found, expected, "{case}: block {block}, column {column}");
            }
        }
    }

    #[test]
    fn the_tuned_build_gives_the_same_filter_as_the_plain_one() {
        let absent = hashes(1 << 20..(1 << 20) + 1000);
        let mut thresholds_seen = std::collections::BTreeSet::new();
        // These all fall in the front half of the first layer, so it bumps whole buckets.
        let mut crowded = hashes(0..4000);
        crowded.retain(|&hash| Key::mix(hash).0 < 1 << 63);
        let even = [1, 50, 129, 1000, 20_000].map(|count| hashes(0..count));
        for present in even.into_iter().chain([crowded]) {
            let count = present.len();
            for (effort, kernel) in [Effort::Compact, Effort::Fast]
                .into_iter()
                .flat_map(|effort| [(effort, Kernel::PORTABLE), (effort, Kernel::best())])
            {
                // From 2 columns to 30, with and without narrow blocks.
                for rate in [0.25, 0.01, 1e-4, 1e-9] {
                    let case = format!("{count} keys, {effort:?}, {kernel}, rate {rate}");
                    let builder = Ribbon::builder(Target::Rate(rate)).effort(effort).kernel(kernel);
                    let tuned = builder.build_from_hashes(present.clone()).unwrap();
                    let plain = PlainRibbon::build(&present, &tuned.layout.layers);
                    assert_same_thresholds(&tuned, &plain, &case);
                    assert_same_slots(&tuned, &plain, &case);

                    let slot_bits = |start| tuned.layout.window(start / BLOCK_SLOTS).columns;
                    assert!(present.iter().all(|&hash| plain.contains(hash, slot_bits)), "{case}");
                    for &hash in &absent {
                        let expected = plain.contains(hash, slot_bits);
                        assert_eq!(tuned.contains_hash(hash), expected, "{case}: hash {hash}");
                    }
                    thresholds_seen.extend(plain.layers.into_iter().flat_map(|layer| layer.1));
                }
            }
        }
        assert!(thresholds_seen.into_iter().eq(THRESHOLDS), "some threshold was never tested");
    }
}
