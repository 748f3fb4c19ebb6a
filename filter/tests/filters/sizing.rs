//! Any two of keys, memory and rate give the third, and nonsense is refused.

use skipstone_filter::{Bloom, Error, Ribbon};

use crate::*;

#[test]
fn the_rate_falls_smoothly_from_1_to_32_bits() {
    for kind in KINDS {
        for tenths in 10..320 {
            let bits = f64::from(tenths) / 10.0;
            let step = kind.rate_at(bits) / kind.rate_at(bits + 0.1);
            // A Bloom filter takes its largest step where a key gets another line.
            assert!(step > 1.02 && step < 1.4, "{kind} at {bits} bits: {step}");
            assert!(
                kind.rate_at(bits) > 0.5_f64.powf(bits),
                "{kind} beats the bound at {bits} bits"
            );
        }
        assert_eq!([0.0, -1.0, f64::NAN].map(|bits| kind.rate_at(bits)), [1.0; 3]);
        assert!(kind.rate_at(1e-30) > 0.99 && kind.rate_at(f64::INFINITY) < 1e-9);
    }
}

#[test]
fn any_budget_is_used_in_full() {
    for kind in KINDS {
        for bits in [1.0, 1.3, 6.4, 8.0, 8.5, 17.7, 32.0] {
            let used = bits_per_key(&build(kind, 50_000, Target::BitsPerKey(bits)));
            assert!((used - bits).abs() < 0.02 + bits / 300.0, "{kind}: {used} bits, not {bits}");
        }
        let mut last_rate = 1.0;
        for bytes in (500..18_000).step_by(331) {
            let filter = build(kind, 5_000, Target::Bytes(bytes));
            assert!((bytes - 192..=bytes).contains(&filter.size_bytes()), "{kind} in {bytes}");
            assert!(filter.expected_rate() < last_rate * 1.1, "{kind} in {bytes}");
            last_rate = filter.expected_rate();
        }
    }
}

#[test]
fn sizing_on_paper_matches_a_real_filter() {
    for kind in KINDS {
        for (keys, rate) in [(2_000, 0.01), (60_000, 0.3), (60_000, 0.01), (60_000, 1e-6)] {
            let bytes = kind.bytes_for(keys, rate).unwrap();
            let real = build(kind, keys, Target::Rate(rate)).size_bytes();
            assert!(real.abs_diff(bytes) <= 128 + bytes / 500, "{kind}: {real} bytes, not {bytes}");
            let reached = build(kind, keys, Target::Bytes(bytes)).expected_rate();
            assert!((0.7..1.2).contains(&(reached / rate)), "{kind}: {reached}, not {rate}");
        }
    }
}

#[test]
fn each_two_give_the_third() {
    for kind in KINDS {
        for keys in [1, 1_000, 1_000_000, 10_000_000_000] {
            for rate in [0.5, 0.01, 1e-7] {
                let bytes = kind.bytes_for(keys, rate).unwrap();
                assert!(kind.rate_for(keys, bytes).unwrap() <= rate, "{kind} {keys} {rate}");
                let fit = kind.keys_for(bytes, rate).unwrap();
                assert!(
                    (keys..keys + 1_000 + keys / 10_000).contains(&fit),
                    "{kind} {keys} {rate}: {fit}"
                );
            }
        }
        let bits = kind.bits_per_key_for(0.01).unwrap();
        assert!((0.00999..=0.01).contains(&kind.rate_at(bits)));
    }
}

#[test]
fn bad_targets_are_refused_by_name() {
    let rates = [0.0, 1.0, -0.5, 2.0, 1e-300, f64::NAN, f64::INFINITY];
    let bits = [0.0, -1.0, 65.0, f64::NAN, f64::INFINITY];
    let cases = (rates.map(|rate| (Target::Rate(rate), "rate")).into_iter())
        .chain(bits.map(|bits| (Target::BitsPerKey(bits), "bits per key")))
        .chain([0, 127, usize::MAX].map(|bytes| (Target::Bytes(bytes), "bytes")));
    for (target, cause) in cases {
        let error = target.validate().unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(Bloom::with_capacity(10, target).unwrap_err(), error);
        for kind in KINDS {
            assert_eq!(Filter::build(kind, vec![1], target).unwrap_err(), error);
        }
    }
    for kind in KINDS {
        for rate in rates {
            assert!(kind.bytes_for(10, rate).is_err() && kind.keys_for(1_000, rate).is_err());
        }
    }
}

#[test]
fn impossible_sizes_are_refused() {
    for keys in [1 << 50, u64::MAX] {
        let error = Bloom::with_capacity(keys, Target::BitsPerKey(10.0)).unwrap_err();
        assert!(matches!(error, Error::TooLarge { .. }), "{error}");
        assert!(Bloom::with_capacity(keys, ONE_PERCENT).is_err());
        assert!(KINDS.iter().all(|kind| kind.bytes_for(keys, 0.01).is_err()));
    }
    let error = Ribbon::from_hashes(hashes(0..100_000), Target::Bytes(128)).unwrap_err();
    assert!(error.to_string().starts_with("128 bytes cannot hold"), "{error}");
}
