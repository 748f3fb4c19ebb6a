//! A scalable filter keeps its overall rate, or refuses cleanly.

use skipstone_filter::{Error, ScalableBloom};

use crate::*;

/// Inserts until all are in or one is refused, and checks that a refusal changed nothing.
fn fill(filter: &mut ScalableBloom, numbers: Range<u64>) -> Result<(), Error> {
    let offered = hashes(numbers);
    let refusal = offered
        .iter()
        .enumerate()
        .find_map(|(at, &hash)| Some((at, filter.insert_hash(hash).err()?)));
    let taken = refusal.as_ref().map_or(offered.len(), |&(at, _)| at);
    assert_eq!(maybes(filter.contains_hashes(&offered[..taken])), taken);
    let Some((_, error)) = refusal else { return Ok(()) };
    let before = filter.to_bytes();
    assert_eq!(filter.insert_hash(offered[taken]), Err(error.clone()));
    assert_eq!(filter.insert_hash(offered[0]), Ok(false));
    assert!(!filter.contains_hash(offered[taken]) && filter.to_bytes() == before);
    Err(error)
}

#[track_caller]
fn assert_rate_holds(filter: &ScalableBloom) {
    let (expected, target) = (filter.expected_rate(), filter.target_rate());
    assert!(expected <= target, "{expected} is over {target}");
    assert_rate(filter.contains_hashes(&absent(100_000)), expected, "scalable");
}

#[test]
fn the_rate_holds_at_a_thousand_times_the_capacity() {
    for (capacity, rate, expansion) in
        [(1, 0.01, 2), (100, 0.01, 2), (100, 0.5, 2), (200, 0.001, 4)]
    {
        let mut filter =
            ScalableBloom::builder(capacity, rate).expansion(expansion).build().unwrap();
        fill(&mut filter, 0..1_000 * capacity).unwrap();
        assert_rate_holds(&filter);
    }
}

#[test]
fn growth_goes_on_when_the_rate_cannot_be_halved() {
    for (capacity, rate, expansion) in [(100, 0.01, 1), (1, 1e-12, 2)] {
        let mut filter =
            ScalableBloom::builder(capacity, rate).expansion(expansion).build().unwrap();
        fill(&mut filter, 0..6_000).unwrap();
        let [.., before, last] = filter.sub_filters() else { panic!("it did not grow") };
        assert!(last.target_rate >= before.target_rate);
        assert!(ScalableBloom::from_bytes(filter.to_bytes()).unwrap().expected_rate() <= rate);
    }
}

#[test]
fn growth_that_cannot_keep_the_rate_or_the_speed_is_refused() {
    for (rate, expansion, cause) in [(1e-13, 2, "64-bit hashes"), (0.01, 1, "1024 sub-filters")] {
        let mut filter = ScalableBloom::builder(1, rate).expansion(expansion).build().unwrap();
        let error = fill(&mut filter, 0..5_000).unwrap_err();
        assert!(matches!(&error, Error::Invalid(why) if why.contains(cause)), "{error}");
        assert!(ScalableBloom::from_bytes(filter.to_bytes()).unwrap().expected_rate() <= rate);
    }
}

#[test]
fn a_non_scaling_filter_stops_at_its_capacity() {
    for rate in [0.9, 0.3, 0.01, 1e-12] {
        let mut filter = ScalableBloom::builder(5_000, rate).non_scaling().build().unwrap();
        assert_eq!(fill(&mut filter, 0..50_000), Err(Error::Full { capacity: 5_000 }));
        assert_eq!((filter.keys(), filter.fill(), filter.expansion()), (5_000, 1.0, None));
        assert_rate_holds(&ScalableBloom::from_bytes(filter.to_bytes()).unwrap());
    }
}

#[test]
fn it_reports_each_sub_filter() {
    let mut filter = ScalableBloom::builder(100, 0.0001).expansion(3).build().unwrap();
    assert_eq!((filter.insert("ash"), filter.insert("ash")), (Ok(true), Ok(false)));
    fill(&mut filter, 0..649).unwrap();
    let seen: Vec<_> = filter
        .sub_filters()
        .iter()
        .map(|it| (it.capacity, it.bloom.keys(), it.target_rate))
        .collect();
    assert_eq!(seen, [(100, 100, 0.00005), (300, 300, 0.000025), (900, 250, 0.0000125)]);
    assert_eq!((filter.capacity(), filter.keys(), filter.fill()), (1_300, 650, 0.5));
    assert_eq!((filter.expansion(), filter.size_bytes()), (Some(3), filter.to_bytes().len()));
    assert_eq!(filter.contains_many(["oak", "ash"]), [false, true]);
}

#[test]
fn the_size_limit_is_checked_before_allocating() {
    let vast = ScalableBloom::builder(100_000_000_000, 0.01).max_bytes(1 << 20).build();
    assert!(matches!(vast, Err(Error::TooLarge { limit: 1_048_576, .. })));

    let mut filter = ScalableBloom::builder(100, 0.01).max_bytes(10_000).build().unwrap();
    let Err(Error::TooLarge { bytes, limit: 10_000 }) = fill(&mut filter, 0..50_000) else {
        panic!("grew to {} bytes", filter.size_bytes());
    };
    filter.set_max_bytes(bytes as usize);
    fill(&mut filter, 60_000..60_010).unwrap();
    assert_eq!(filter.size_bytes() as u64, bytes);
}

#[test]
fn a_reloaded_filter_goes_on_exactly_as_the_original() {
    let mut original = ScalableBloom::new(50, 0.01).unwrap();
    let mut reloaded = original.clone();
    for batch in 0..40 {
        reloaded = ScalableBloom::from_bytes(reloaded.try_to_bytes().unwrap()).unwrap();
        if batch % 2 == 0 {
            reloaded = reloaded.try_clone().unwrap();
        }
        for hash in hashes(batch * 50..batch * 50 + 60) {
            assert_eq!(reloaded.insert_hash(hash), original.insert_hash(hash));
        }
    }
    assert_eq!(reloaded.to_bytes(), original.to_bytes());
}

#[test]
fn bad_settings_are_refused() {
    for rate in [0.0, 1.0, -0.1, f64::NAN, 1e-300, f64::MIN_POSITIVE / 4e15] {
        assert!(matches!(ScalableBloom::new(100, rate), Err(Error::Invalid(_))), "{rate}");
    }
    assert!(ScalableBloom::builder(100, 0.01).expansion(32_769).build().is_err());
    assert!(ScalableBloom::new(0, 0.01).is_err() && ScalableBloom::new(u64::MAX, 0.01).is_err());
}
