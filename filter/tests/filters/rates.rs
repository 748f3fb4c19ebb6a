//! Measured rates follow the advertised ones, in the space that is promised.

use crate::*;

type Family = (&'static str, fn(u64) -> u64);

/// Numbers to hashes, as users' keys and users' own weak hashes come.
const FAMILIES: [Family; 6] = [
    ("random keys", |n| hash(&hash(&n.to_le_bytes()).to_le_bytes())),
    ("sequential keys", |n| hash(&n.to_be_bytes())),
    ("related keys", |n| hash(format!("https://example.org/users/{n}/profile").as_bytes())),
    ("integers as hashes", |n| n),
    ("shifted integers as hashes", |n| n << 40),
    ("one shard's hashes", |n| hash(&n.to_le_bytes()) >> 8 & !0xFF),
];

#[test]
fn the_measured_rate_is_the_expected_one_at_every_size() {
    for (family, hash_of) in FAMILIES {
        let asked: Vec<u64> = (1 << 23..).take(60_000).map(hash_of).collect();
        for keys in [1, 10, 100, 1_000, 30_000] {
            let stored: Vec<u64> = (0..keys).map(hash_of).collect();
            for kind in KINDS {
                for bits in [2.0, 3.5, 6.4, 10.0, 18.0, 30.0] {
                    let filter =
                        Filter::build(kind, stored.clone(), Target::BitsPerKey(bits)).unwrap();
                    let case = format!("{kind}, {keys} {family}, {bits} bits");
                    assert_eq!(maybes(filter.contains_hashes(&stored)), stored.len(), "{case}");
                    assert_rate(filter.contains_hashes(&asked), filter.expected_rate(), &case);
                    if keys == 30_000 {
                        let ratio = filter.expected_rate() / kind.rate_at(bits);
                        // Integers spread more evenly than chance, which helps a Bloom filter.
                        assert!((0.6..1.15).contains(&ratio), "{case}: {ratio} times the curve");
                    }
                }
            }
        }
    }
}

#[test]
fn a_million_keys_meet_the_space_targets() {
    let asked = absent(2_000_000);
    let bloom = build(Kind::Bloom, 1_000_000, Target::BitsPerKey(10.0));
    assert!(bits_per_key(&bloom) < 10.01);
    assert!(maybes(bloom.contains_hashes(&asked)) <= asked.len() / 100);

    let ribbon = build(Kind::Ribbon, 1_000_000, ONE_PERCENT);
    assert!(bits_per_key(&ribbon) <= 6.76 && ribbon.expected_rate() <= 0.01);
    assert_rate(ribbon.contains_hashes(&asked), 0.01, "Ribbon at 1%");
}

#[test]
fn a_ribbon_of_whole_bits_is_within_half_a_percent_of_the_bound() {
    for bits in [7, 8, 13, 16, 29] {
        let rate = 0.5_f64.powi(bits);
        let ribbon = build(Kind::Ribbon, 100_000, Target::Rate(rate));
        assert_eq!(ribbon.expected_rate(), rate);
        assert!(bits_per_key(&ribbon) <= 1.005 * f64::from(bits), "{}", bits_per_key(&ribbon));
    }
}

#[test]
fn small_ribbons_are_far_smaller_than_small_blooms() {
    let small = (1_500..7_000).step_by(83).map(|keys| (keys, 0.75));
    for (keys, most) in small.chain((19_000..21_000).step_by(211).map(|keys| (keys, 0.70))) {
        let [bloom, ribbon] = KINDS.map(|kind| build(kind, keys, ONE_PERCENT));
        assert!(bloom.expected_rate() <= 0.01 && ribbon.expected_rate() <= 0.01, "{keys} keys");
        assert!(bloom.expected_rate() > 0.008 && ribbon.expected_rate() > 0.0098, "{keys} keys");
        let ratio = ribbon.size_bytes() as f64 / bloom.size_bytes() as f64;
        assert!(ratio <= most, "{keys} keys: {ratio}");
    }
}

#[test]
fn low_rates_hold() {
    let asked = absent(3_000_000);
    for kind in KINDS {
        for rate in [1e-3, 1e-4, 2e-5] {
            let filter = build(kind, 100_000, Target::Rate(rate));
            assert_rate(filter.contains_hashes(&asked), rate, &format!("{kind} at {rate}"));
        }
    }
}

/// A table with both filters relies on this.
#[test]
fn the_two_kinds_err_independently() {
    let [bloom, ribbon] = KINDS.map(|kind| build(kind, 20_000, Target::Rate(0.1)));
    let both = |hash| bloom.contains_hash(hash) && ribbon.contains_hash(hash);
    let rate = bloom.expected_rate() * ribbon.expected_rate();
    assert_rate(absent(300_000).into_iter().map(both).collect(), rate, "both");
}
