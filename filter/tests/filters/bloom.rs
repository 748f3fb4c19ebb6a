//! What only a Bloom filter does: inserts, unions, and estimates from its bits.

use skipstone_filter::Bloom;

use crate::*;

fn filled(numbers: Range<u64>, target: Target) -> Bloom {
    let mut bloom = Bloom::with_capacity(20_000, target).unwrap();
    bloom.insert_hashes(&hashes(numbers));
    bloom
}

#[test]
fn an_insert_says_whether_the_key_was_new() {
    for target in [ONE_PERCENT, Target::Rate(1e-6)] {
        let mut bloom = Bloom::with_capacity(20_000, target).unwrap();
        let mut new = 0;
        for hash in hashes(0..20_000) {
            let maybe = bloom.contains_hash(hash);
            assert_eq!(bloom.insert_hash(hash), !maybe);
            assert!(!bloom.insert_hash(hash));
            new += u64::from(!maybe);
        }
        assert!(new > 19_900 && bloom.keys() == new);
        assert_eq!(bloom.to_bytes(), filled(0..20_000, target).to_bytes());
        assert_eq!(bloom.insert_hashes(&hashes(0..1_000)), 0);
    }
}

#[test]
fn inserts_after_loading_leave_the_bytes_and_clones_alone() {
    let bytes = filled(0..5_000, ONE_PERCENT).to_bytes();
    let mut loaded = Bloom::from_bytes(bytes.clone()).unwrap();
    let before = loaded.clone();
    hashes(5_000..20_000).into_iter().for_each(|hash| _ = loaded.insert_hash(hash));
    assert_eq!(loaded.to_bytes(), filled(0..20_000, ONE_PERCENT).to_bytes());
    assert_eq!(before.to_bytes(), filled(0..5_000, ONE_PERCENT).to_bytes());
    assert!(Bloom::from_bytes(bytes).is_ok() && loaded.expected_rate() > before.expected_rate());
}

#[test]
fn a_union_holds_both_sets_and_needs_one_shape() {
    let mut union = Bloom::from_bytes(filled(0..12_000, ONE_PERCENT).to_bytes()).unwrap();
    union.union(&filled(8_000..20_000, ONE_PERCENT)).unwrap();
    let bytes = union.to_bytes();
    assert_eq!(bytes[64..], filled(0..20_000, ONE_PERCENT).to_bytes()[64..]);
    assert!(union.estimated_keys().abs_diff(20_000) < 300);

    let error = union.union(&filled(0..10, Target::Rate(0.02))).unwrap_err();
    assert!(error.to_string().contains("one shape"), "{error}");
    assert_eq!(union.to_bytes(), bytes);
}

#[test]
fn fill_count_and_rate_are_right_from_empty_to_overfull() {
    for target in [Target::Rate(0.2), ONE_PERCENT, Target::Rate(1e-5)] {
        for keys in [0, 2_000, 20_000, 60_000] {
            let bloom = filled(0..keys, target);
            let ones: u32 = bloom.to_bytes()[64..].iter().map(|byte| byte.count_ones()).sum();
            let bits = 8.0 * (bloom.size_bytes() - 64) as f64;
            assert!((bloom.fill() - f64::from(ones) / bits).abs() < 1e-9);
            assert!(bloom.estimated_keys().abs_diff(keys) <= keys / 40, "{keys} {target:?}");
            let case = format!("{keys} {target:?}");
            assert_rate(bloom.contains_hashes(&absent(200_000)), bloom.expected_rate(), &case);
        }
    }
}
