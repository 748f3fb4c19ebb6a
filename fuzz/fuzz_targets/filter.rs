//! A filter of any kind, loaded or asked in place. One that loads must hold what is added to it.
#![no_main]

use std::ops::Bound::{Excluded, Included, Unbounded};

use skipstone_filter::{
    Bloom, Bytes, Error, Filter, Kind, RangeFilter, ScalableBloom, Shape, Target, hash,
};

skipstone_fuzz::target!(samples, read);

fn hashes(count: u32) -> Vec<u64> {
    (0..count).map(|number| hash(&number.to_le_bytes())).collect()
}

/// Keys in three clusters, which become segments of their own once they are large.
fn range_keys(count: u32) -> impl Iterator<Item = Vec<u8>> {
    hashes(count).into_iter().map(|hash| format!("{}/series/{hash:x}", hash % 3).into_bytes())
}

fn samples() -> Vec<Vec<u8>> {
    let mut samples = Vec::new();
    for kind in [Kind::Bloom, Kind::Ribbon] {
        for (keys, rate) in [(0, 0.1), (5, 0.01), (100, 1e-7), (3000, 0.3)] {
            samples.push(Filter::build(kind, hashes(keys), Target::Rate(rate)).unwrap().to_bytes());
        }
    }
    let mut scalable = ScalableBloom::new(4, 0.01).unwrap();
    for hashes in hashes(20).chunks(10) {
        hashes.iter().for_each(|&hash| drop(scalable.insert_hash(hash)));
        samples.push(scalable.to_bytes());
    }
    for (keys, bits) in [(0, 10.0), (1, 10.0), (40, 64.0), (400, 10.0), (2000, 4.0)] {
        samples.push(RangeFilter::from_keys(range_keys(keys), bits).unwrap().to_bytes());
    }
    samples.into_iter().map(Vec::from).collect()
}

fn read(bytes: &[u8]) -> Result<(), Error> {
    let (mut sealed, hashes) = (bytes.to_vec(), hashes(24));
    if let Some((start, checked)) = sealed.split_first_chunk_mut::<8>() {
        start[4..].copy_from_slice(&crc32fast::hash(checked).to_le_bytes());
    }
    let sealed = Bytes::from(sealed);
    if let Ok(filter) = RangeFilter::from_bytes(sealed.clone()) {
        // Pieces of the filter's own bytes make bounds that match its stored prefixes.
        for key in range_keys(24).chain(bytes.chunks(32).take(8).map(Vec::from)) {
            let start = &key[..key.len() * 2 / 3];
            filter.locate_prefix(start).prefetch();
            filter.may_contain_prefix(&key);
            filter.may_contain_range(Included(start), Excluded(&key));
            filter.may_contain_range(Excluded(&key), Unbounded);
        }
    }
    if let Ok(mut scalable) = ScalableBloom::from_bytes(sealed.clone()) {
        scalable.set_max_bytes(1 << 20);
        for &hash in &hashes {
            assert!(scalable.insert_hash(hash).is_err() || scalable.contains_hash(hash));
        }
        let _ = (scalable.capacity(), scalable.keys(), scalable.fill(), scalable.expected_rate());
        ScalableBloom::from_bytes(scalable.to_bytes()).expect("it loads what it saved");
    }

    let shape = Shape::parse(&sealed[..sealed.len().min(Shape::PREFIX_BYTES)], sealed.len())?;
    let copy = |at: usize, out: &mut [u8]| {
        out.copy_from_slice(&sealed[at..at + out.len()]);
        Ok::<_, Error>(())
    };
    let in_place: Result<Vec<_>, _> =
        hashes.iter().map(|&hash| shape.contains_hash_with(hash, copy)).collect();
    let filter = Filter::from_bytes(sealed.clone())?;
    let singly: Vec<_> = hashes.iter().map(|&hash| filter.contains_hash(hash)).collect();
    assert_eq!([&in_place?, &filter.contains_hashes(&hashes)], [&singly; 2]);

    let mut bloom = Bloom::from_bytes(sealed)?;
    bloom.insert_hashes(&hashes);
    assert!(!bloom.contains_hashes(&hashes).contains(&false));
    let _ = (bloom.estimated_keys(), bloom.expected_rate());
    Bloom::from_bytes(bloom.to_bytes()).expect("it loads what it saved");
    Ok(())
}
