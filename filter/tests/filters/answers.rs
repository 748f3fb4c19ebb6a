//! No stored key is ever missed, and every way of asking gives the same answer.

use skipstone_filter::{Bloom, Effort, Kernel, Ribbon};

use crate::*;

/// One line and several; part of a group of columns, whole groups, and mixed widths across a group's end.
const TARGETS: [Target; 9] = [
    Target::Rate(0.7),
    Target::Rate(0.2),
    ONE_PERCENT,
    Target::Rate(1.0 / 256.0),
    Target::Rate(0.003),
    Target::Rate(1e-5),
    Target::Rate(1e-9),
    Target::BitsPerKey(64.0),
    Target::Bytes(5_000),
];

#[test]
fn every_small_set_is_found() {
    for kind in KINDS {
        for keys in (0..400).chain((400..6_000).step_by(97)) {
            let target = TARGETS[keys as usize % TARGETS.len()];
            let stored = hashes(keys << 20..(keys << 20) + keys);
            let filter = Filter::build(kind, stored.clone(), target).unwrap();
            assert_eq!(filter.keys(), keys);
            assert!(
                stored.iter().all(|&hash| filter.contains_hash(hash)),
                "{kind} {keys} {target:?}"
            );
        }
    }
}

#[test]
fn hashes_that_share_a_position_at_every_size_make_a_small_ribbon() {
    // This undoes the Ribbon's mixing, so that its first layer sees the keys 0, 1, 2 and so on.
    const MULTIPLIER: u64 = 0xD1B5_4A32_D192_ED03;
    let inverse = (0..6).fold(1_u64, |guess, _| {
        guess.wrapping_mul(2_u64.wrapping_sub(MULTIPLIER.wrapping_mul(guess)))
    });
    for keys in [64, 65, 100, 128, 129, 1_000_u64] {
        let products = (0..keys).map(|key| key.wrapping_mul(inverse));
        let stored: Vec<u64> = products.map(|product| product ^ product >> 32).collect();
        let filter = Filter::build(Kind::Ribbon, stored.clone(), ONE_PERCENT).unwrap();
        let filter = Filter::from_bytes(filter.to_bytes()).unwrap();
        assert_eq!(maybes(filter.contains_hashes(&stored)), stored.len());
        assert!(bits_per_key(&filter) < 40.0, "{keys}: {}", filter.size_bytes());
    }
}

#[test]
fn an_empty_filter_says_no_to_everything() {
    for kind in KINDS {
        for target in TARGETS {
            let filter = Filter::from_bytes(build(kind, 0, target).to_bytes()).unwrap();
            assert_eq!(filter.expected_rate(), 0.0);
            assert_eq!(maybes(filter.contains_hashes(&absent(2_000))), 0);
            assert!(!filter.contains_hash(0) && !filter.contains(""));
        }
    }
}

#[test]
fn repeats_and_order_change_nothing() {
    for kind in KINDS {
        for (keys, extra) in [(1, 50_000), (5_000, 1), (5_000, 40_000)] {
            let once = hashes(0..keys);
            let repeated = once.iter().rev().cycle().take(once.len() + extra).copied().collect();
            let filter = Filter::build(kind, repeated, ONE_PERCENT).unwrap();
            assert_eq!(filter.keys(), keys);
            assert_eq!(
                filter.to_bytes(),
                build(kind, keys, ONE_PERCENT).to_bytes(),
                "{kind} {keys}"
            );
        }
    }
}

#[test]
fn single_batched_portable_and_shape_queries_agree() {
    let asked = [hashes(0..1_500), absent(6_000), hashes(0..10), vec![0, u64::MAX]].concat();
    for kind in KINDS {
        for target in TARGETS {
            let filter = build(kind, 3_000, target);
            let portable = match filter.clone() {
                Filter::Bloom(bloom) => Filter::Bloom(bloom.with_kernel(Kernel::PORTABLE)),
                Filter::Ribbon(ribbon) => Filter::Ribbon(ribbon.with_kernel(Kernel::PORTABLE)),
                _ => unreachable!(),
            };
            let bytes = filter.to_bytes();
            let shape = shape_of(&bytes).unwrap();
            let right: Vec<bool> =
                asked.iter().map(|&hash| probe(&shape, &bytes, hash).0).collect();
            for filter in [filter, portable] {
                asked.iter().for_each(|&hash| filter.prefetch_hash(hash));
                let single: Vec<bool> =
                    asked.iter().map(|&hash| filter.contains_hash(hash)).collect();
                assert_eq!(single, right, "{kind} {target:?}");
                for len in [0, 1, 63, 64, 65, 256, 257, asked.len()] {
                    assert_eq!(
                        filter.contains_hashes(&asked[..len]),
                        right[..len],
                        "{kind} {target:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_batch_of_short_repeated_and_absent_keys_keeps_its_order() {
    let key = |number: usize| {
        "k".repeat(number % 5) + &"0".repeat(number % 3) + &(number % 700).to_string()
    };
    let asked: Vec<String> = (0..2_048).map(key).chain([String::new()]).collect();
    for kind in KINDS {
        let stored = asked.iter().step_by(2).map(|key| hash(key.as_bytes())).collect();
        let filter = Filter::build(kind, stored, Target::Rate(1e-9)).unwrap();
        let right: Vec<bool> =
            asked.iter().map(|key| asked.iter().step_by(2).any(|it| it == key)).collect();
        assert_eq!(filter.contains_many(&asked), right);
        assert_eq!(filter.contains_many(&asked[..2_048]), right[..2_048]);
    }
}

#[test]
fn every_kernel_builds_the_same_bytes() {
    let stored = hashes(0..5_000);
    for target in TARGETS {
        let [best, portable] = [Kernel::best(), Kernel::PORTABLE].map(|kernel| {
            let ribbon = Ribbon::builder(target).kernel(kernel).build_from_hashes(stored.clone());
            let mut bloom = Bloom::with_capacity(5_000, target).unwrap().with_kernel(kernel);
            bloom.insert_hashes(&stored[..4_000]);
            let new: Vec<bool> =
                stored[3_900..].iter().map(|&hash| bloom.insert_hash(hash)).collect();
            (ribbon.unwrap().to_bytes(), bloom.to_bytes(), new)
        });
        assert_eq!(best, portable, "{target:?}");
    }
}

/// Large enough for two segments, and for thresholds beyond a shape's prefix.
#[test]
fn threads_build_the_same_large_ribbon() {
    let stored = hashes(0..1_200_000);
    let on =
        |threads| Ribbon::builder(ONE_PERCENT).threads(threads).build_from_hashes(stored.clone());
    let ribbon = on(3).unwrap();
    let bytes = ribbon.to_bytes();
    assert_eq!(bytes, on(1).unwrap().to_bytes());
    assert_eq!(maybes(ribbon.contains_hashes(&stored)), stored.len());

    let shape = shape_of(&bytes).unwrap();
    for &hash in stored[..5_000].iter().chain(&absent(5_000)) {
        assert_eq!(probe(&shape, &bytes, hash).0, ribbon.contains_hash(hash));
    }
}

#[test]
fn a_shape_takes_one_read_and_passes_on_its_error() {
    for kind in KINDS {
        let filter = build(kind, 50_000, ONE_PERCENT);
        let bytes = filter.to_bytes();
        let shape = shape_of(&bytes).unwrap();
        assert_eq!((shape.kind(), shape.keys()), (kind, 50_000));
        assert_eq!(shape.expected_rate(), filter.expected_rate());
        assert!(absent(2_000).into_iter().all(|hash| probe(&shape, &bytes, hash).1 == 1));
        assert_eq!(shape.contains_hash_with(7, |_, _| Err("unreadable")), Err("unreadable"));
    }
}

#[test]
fn fast_effort_costs_a_few_percent() {
    let stored = hashes(0..100_000);
    let [compact, fast] = [Effort::Compact, Effort::Fast].map(|effort| {
        Ribbon::builder(ONE_PERCENT).effort(effort).build_from_hashes(stored.clone()).unwrap()
    });
    let extra = fast.size_bytes() as f64 / compact.size_bytes() as f64;
    assert!((1.02..1.05).contains(&extra), "{extra}");
    assert_eq!(maybes(fast.contains_hashes(&stored)), stored.len());
    assert_rate(fast.contains_hashes(&absent(200_000)), 0.01, "fast effort");
}

#[test]
fn filters_cross_threads() {
    fn shareable<T: Clone + Send + Sync + 'static>() {}
    shareable::<(Filter, Shape, skipstone_filter::ScalableBloom, skipstone_filter::Error)>();
    let filter = build(Kind::Bloom, 10, ONE_PERCENT);
    assert!(std::thread::spawn(move || filter.contains(3_u64.to_le_bytes())).join().unwrap());
}
