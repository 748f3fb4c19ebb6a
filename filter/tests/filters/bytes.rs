//! The serialised form: fixed for good, used in place, and safe to read whatever it holds.

use skipstone_filter::memory::Buffer;
use skipstone_filter::{Bloom, Bytes, Error, Ribbon, ScalableBloom};

use crate::*;

fn scalable(keys: u64) -> ScalableBloom {
    let mut filter = ScalableBloom::new(40, 0.01).unwrap();
    hashes(0..keys).into_iter().for_each(|hash| _ = filter.insert_hash(hash).unwrap());
    filter
}

fn samples() -> [Bytes; 4] {
    let [bloom, ribbon] = KINDS.map(|kind| build(kind, 1_200, ONE_PERCENT).to_bytes());
    [
        bloom,
        ribbon,
        build(Kind::Ribbon, 200, Target::Rate(1e-4)).to_bytes(),
        scalable(200).to_bytes(),
    ]
}

/// Loads `bytes` in every way, and works whatever loads. Returns whether a checked loader took them.
fn exercise(bytes: Vec<u8>) -> bool {
    let (bytes, asked) = (Bytes::from(bytes), hashes(0..300));
    if let Ok(shape) = shape_of(&bytes) {
        asked.iter().for_each(|&hash| _ = probe(&shape, &bytes, hash));
    }
    let filter = Filter::from_bytes(bytes.clone()).map(|filter| {
        let single: Vec<bool> = asked.iter().map(|&hash| filter.contains_hash(hash)).collect();
        assert_eq!(filter.contains_hashes(&asked), single);
    });
    let scalable = ScalableBloom::from_bytes(bytes).map(|mut filter| {
        filter.set_max_bytes(1 << 20);
        absent(300).into_iter().for_each(|hash| _ = filter.insert_hash(hash));
        assert!(filter.keys() <= filter.capacity() && filter.expected_rate() <= 1.0);
    });
    filter.is_ok() || scalable.is_ok()
}

/// Makes the checksum fit, as someone who crafts bytes would.
fn reseal(bytes: &mut [u8]) {
    let checksum = crc32fast::hash(&bytes[8..]);
    bytes[4..8].copy_from_slice(&checksum.to_le_bytes());
}

/// A change here breaks every stored filter, and so needs a new format version.
#[test]
fn hashes_and_bytes_never_change() {
    let keys: Vec<Vec<u8>> =
        (0..=17).map(|len| (0..len).map(|at| 0xFF - 7 * at).collect()).collect();
    let key_hashes: Vec<u64> = keys.iter().map(|key| hash(key)).collect();
    assert_eq!(key_hashes[0], 0x2D06_8005_38D3_94C2, "XXH3's published hash of no bytes");

    let all_hashes: Vec<u8> = key_hashes.iter().flat_map(|hash| hash.to_le_bytes()).collect();
    let mut digests = vec![hash(&all_hashes)];
    for kind in KINDS {
        for target in [ONE_PERCENT, Target::Rate(1e-6)] {
            let stored = [key_hashes.clone(), hashes(0..3_000)].concat();
            digests.push(hash(&Filter::build(kind, stored, target).unwrap().to_bytes()));
        }
    }
    digests.push(hash(&scalable(500).to_bytes()));
    let golden = [
        0x0BCB_9E48_EF4D_0438,
        0x63E7_C766_8333_766C,
        0x49A2_E179_CBC9_ACC4,
        0x36B3_D96A_AA63_79C4,
        0xBAB7_BFFC_4041_9F3D,
        0xA8DE_87B4_F0AC_A465,
    ];
    assert_eq!(digests, golden);
}

#[test]
fn bytes_are_used_in_place_at_any_alignment() {
    let asked = hashes(0..4_000);
    for kind in KINDS {
        let built = build(kind, 2_000, ONE_PERCENT);
        for offset in [0, 1, 7, 33] {
            let bytes =
                Bytes::from([&vec![0; offset][..], &built.to_bytes()].concat()).slice(offset..);
            let loaded = Filter::from_bytes(bytes.clone()).unwrap();
            assert_eq!(loaded.clone().to_bytes().as_ptr(), bytes.as_ptr());
            assert_eq!(loaded.contains_hashes(&asked), built.contains_hashes(&asked));
            assert_eq!(
                (loaded.kind(), loaded.keys(), loaded.size_bytes()),
                (kind, 2_000, bytes.len())
            );
            assert_eq!(loaded.expected_rate(), built.expected_rate());
        }
    }
}

#[test]
fn any_flipped_byte_and_any_other_length_is_an_error() {
    for sample in samples() {
        assert!(exercise(sample.to_vec()));
        assert!(!exercise([&sample[..], &[0; 64]].concat()));
        for at in 0..sample.len() {
            let mut flipped = sample.to_vec();
            flipped[at] ^= 1 << (at % 8);
            assert!(!exercise(flipped), "byte {at} flipped");
            assert!(!exercise(sample[..at].to_vec()), "cut at {at}");
        }
    }
}

#[test]
fn crafted_bytes_with_a_good_checksum_never_panic() {
    for sample in samples() {
        let mut refused = 0;
        for at in 8..140 {
            for (value, width) in
                [(0, 1), (1, 1), (9, 1), (33, 1), (0xFF, 1), (0, 8), (0xFF, 4), (0xFF, 8)]
            {
                let mut crafted = sample.to_vec();
                crafted[at..at + width].fill(value);
                reseal(&mut crafted);
                refused += usize::from(!exercise(crafted));
            }
        }
        assert!(refused > 100);
        for len in 8..sample.len().min(200) {
            let mut cut = sample[..len].to_vec();
            reseal(&mut cut);
            assert!(!exercise(cut), "cut at {len}");
        }
    }
}

#[test]
fn a_small_scalable_filter_cannot_claim_a_vast_capacity() {
    // It has a bit for each of 1,000 keys, but not the eight that its rate needs.
    for capacity in [1_000, 1_u64 << 36] {
        let mut crafted = scalable(10).to_bytes().to_vec();
        crafted[26..34].copy_from_slice(&capacity.to_le_bytes());
        reseal(&mut crafted);
        let error = ScalableBloom::from_bytes(crafted.into()).unwrap_err();
        assert_eq!(error, Error::Damaged("a sub-filter does not match its capacity"));
    }
}

#[test]
fn another_kind_or_version_is_named() {
    let [bloom, ribbon, _, scalable] = samples();
    let mut newer = bloom.to_vec();
    newer[8] = 2;
    for (error, cause) in [
        (Ribbon::from_bytes(bloom).unwrap_err(), "a Bloom filter, not a Ribbon"),
        (Bloom::from_bytes(ribbon).unwrap_err(), "a Ribbon filter, not a Bloom"),
        (Filter::from_bytes(scalable).unwrap_err(), "a ScalableBloom filter"),
        (Filter::from_bytes(newer.into()).unwrap_err(), "format version 2"),
        (
            Filter::from_bytes("a list of keys".into()).unwrap_err(),
            "do not start as a Skipstone filter",
        ),
    ] {
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn buffers_are_zeroed_aligned_and_frozen_in_place() {
    for len in [0, 1, 64, 4_097, 2 << 20, (4 << 20) - 1] {
        let mut buffer = Buffer::zeroed(len);
        assert!(buffer.len() == len && buffer.as_ptr().addr().is_multiple_of(64));
        assert!(buffer.iter().all(|&byte| byte == 0));
        buffer.fill(7);
        let (copy, at) = (buffer.clone(), buffer.as_ptr());
        let frozen = buffer.freeze();
        assert!(frozen == copy[..] && (len == 0 || frozen.as_ptr() == at));
    }
    assert_eq!(
        Buffer::try_zeroed(usize::MAX).unwrap_err(),
        Error::OutOfMemory { bytes: usize::MAX }
    );
}
