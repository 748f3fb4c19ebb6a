//! The stored form is stable, compact and safe to read from anywhere.

use fastrand::Rng;
use skipstone_shard::{Error, Routing};

use crate::{assert_refused, id_keys, parse, random_routing, route};

#[test]
fn the_layout_is_the_documented_one() {
    let split = |scheme| parse(scheme, 2).split(1).unwrap();
    for (routing, layout) in [
        (parse("slots", 2), "01 00 0200 02000000 ff1f0000 ff3f0100 0000"),
        (parse("table:4:{a}=0,2-3=1", 2), "01 00 0200 02000000 01000000 03000180 0100 010061 0000"),
        (split("hash"), "01 01 0300 0100 01000200"),
        (parse("id", 10), "01 02 0a00 0000"),
        (parse("id-be64", 10), "01 03 0a00 0000"),
        (parse("ranges:g,no", 3), "01 04 0300 010067 02006e6f"),
        (parse("ring:9:a,b=2", 2), "01 05 0200 09000000 010061 01000000 010062 02000000 0000"),
    ] {
        assert_eq!(const_hex::encode(routing.to_bytes()), layout.replace(' ', ""), "{routing}");
    }
}

/// A ring is stored by its names, so a change to how it is built would strand stored keys.
#[test]
fn a_ring_routes_as_documented() {
    use xxhash_rust::xxh3::xxh3_64_with_seed as xxh3;
    let routing = parse("ring:5:a,b=3,c", None);
    let mut points = Vec::new();
    for (node, (name, count)) in [("a", 5), ("b", 15), ("c", 5)].into_iter().enumerate() {
        points.extend((0..count).map(|seed| (xxh3(name.as_bytes(), seed) >> 32, node)));
    }
    points.sort_unstable();
    for key in id_keys(5_000) {
        let position = xxh3(key.as_bytes(), 0x7965_6b20_676e_6972) >> 32;
        let point = points.iter().find(|point| point.0 >= position).unwrap_or(&points[0]);
        assert_eq!(route(&routing, &key), point.1);
    }
}

#[test]
fn a_resharded_slot_map_stays_small() {
    let routing = [5, 16, 3].iter().fold(parse("slots", 4), |r, &n| r.resized(n).unwrap());
    assert!(routing.to_bytes().len() < 150);
}

#[test]
fn every_routing_survives_storage_and_no_part_of_one_does() {
    let mut rng = Rng::with_seed(5);
    for _ in 0..300 {
        let routing = random_routing(&mut rng);
        let bytes = routing.to_bytes();
        assert_eq!(Routing::from_bytes(&bytes), Ok(routing));
        for length in 0..bytes.len() {
            assert!(matches!(Routing::from_bytes(&bytes[..length]), Err(Error::Corrupt(_))));
        }
        assert_refused(Routing::from_bytes(&[&bytes[..], &[0]].concat()), "stray");
    }
}

#[test]
fn damaged_bytes_give_an_error_or_a_sound_routing() {
    let (mut rng, keys) = (Rng::with_seed(6), id_keys(20));
    let (mut refused, mut sound) = (0, 0);
    for _ in 0..300 {
        let intact = random_routing(&mut rng).to_bytes();
        for _ in 0..30 {
            let mut bytes = intact.clone();
            for _ in 0..rng.usize(1..3) {
                let values = [0, 1, 2, 255, rng.u8(..)];
                bytes[rng.usize(..intact.len())] = rng.choice(values).unwrap();
            }
            let Ok(routing) = Routing::from_bytes(&bytes) else {
                refused += 1;
                continue;
            };
            sound += 1;
            assert!(keys.iter().all(|key| route(&routing, key) < routing.partitions()));
            assert!(routing.keeps_partition(&routing, 0).is_none_or(|heir| heir == 0));
            assert!(routing.resized(2).ok().is_none_or(|next| next.partitions() == 2));
        }
    }
    assert!(refused > 1_000 && sound > 1_000, "{refused} refused, {sound} sound");
}

#[test]
fn false_sizes_and_newer_versions_are_named() {
    let read =
        |layout: &str| Routing::from_bytes(&const_hex::decode(layout.replace(' ', "")).unwrap());
    assert_refused(read("01 00 0100 ffffffff"), "cut short");
    assert_refused(read("01 05 0100 ffffffff 010061 ffffffff 0000"), "over the limit");
    assert_refused(read("01 09 0100"), "unknown scheme 9");
    assert_refused(read("02 00 0100"), "format version 2");
}
