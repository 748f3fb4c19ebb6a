//! Each scheme sends keys where its definition says.

use fastrand::Rng;
use skipstone_shard::{MAX_PARTITIONS, Node, Pin, Routing, slot};

use crate::{assert_refused, counts, id_keys, parse, route};

#[test]
fn partition_counts_have_limits() {
    for scheme in ["slots", "hash", "id", "id-be64", "digest", "digest-hex", "ring"] {
        let largest = parse(scheme, MAX_PARTITIONS);
        assert_eq!(largest.partitions(), MAX_PARTITIONS);
        assert!(largest.split(0).is_err() && largest.split_at("00001").is_err());
        for count in [0, MAX_PARTITIONS + 1, usize::MAX] {
            assert_refused(Routing::parse(scheme, count), "from 1 to 1024");
        }
    }
    assert_refused(Routing::ranges((0u32..).map(u32::to_be_bytes)), "more than 1023");
    assert_refused(Routing::slots_with_count(4, 5), "4 slots cannot fill 5");
    assert_refused(Routing::slots_with_count(65537, 1), "from 1 to 65536");
}

#[test]
fn fresh_slots_lie_in_even_stretches() {
    let routing = parse("slots", 3);
    let owned: Vec<_> = (0..3).flat_map(|p| routing.slots_of(p).unwrap()).collect();
    assert_eq!(owned, [0..=5460, 5461..=10922, 10923..=16383]);
    for key in id_keys(1_000) {
        assert!(owned[route(&routing, &key)].contains(&slot(&key)));
    }
    assert_eq!(routing.partitions_for_slots(5460..=5461), Ok(vec![0, 1]));
    assert_refused(routing.partitions_for_slots(0..=16384), "no slot 16384");
}

#[test]
fn hash_modulo_is_crc32_of_the_whole_key() {
    assert_eq!(route(&parse("hash", 1000), "123456789"), 0xcbf4_3926 % 1000);
    assert_eq!(parse("hash", 4).partition_for_prefix(b"{a}"), None);
    assert_eq!(parse("hash", 4).slot_of(b"a"), None);
}

#[test]
fn ids_route_by_their_value() {
    let decimal = parse("id", 10);
    for (key, partition) in [("2023007", 7), ("0", 0), ("0013", 3), ("18446744073709551615", 5)] {
        assert_eq!(route(&decimal, key), partition);
    }
    assert_eq!(route(&parse("id-be64", 10), 2023007u64.to_be_bytes()), 7);
}

#[test]
fn a_key_that_is_no_id_is_refused_even_with_one_partition() {
    for partitions in [1, 10] {
        for key in ["", "-1", "+1", " 1", "1.0", "1a", "٣", "18446744073709551616"] {
            assert_refused(parse("id", partitions).partition_of(key.as_bytes()), "is not an ID");
            assert_refused(parse("id", partitions).check_key(key.as_bytes()), "is not an ID");
        }
        assert_refused(parse("id-be64", partitions).check_key(b"1234567"), "exactly 8 bytes");
    }
}

#[test]
fn keys_in_messages_are_escaped_and_short() {
    let routing = parse("id", 2);
    assert_refused(routing.check_key(b"\x1b[2J\n\xff"), r#""\x1b[2J\n\xff""#);
    let message = routing.check_key(&[b'x'; 100_000]).unwrap_err().to_string();
    assert!(message.len() < 200 && message.contains("100000 bytes"), "{message}");
}

/// Short keys over few byte values, half of them behind a shared stem, so that ties are common.
fn crowded_key(rng: &mut Rng) -> Vec<u8> {
    let stem = vec![1; rng.choice([0, 7]).unwrap()];
    let tail = (0..rng.usize(..4)).map(|_| rng.choice([0, 1, 255]).unwrap());
    stem.into_iter().chain(tail).collect()
}

#[test]
fn ranges_agree_with_plain_comparison() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..2_000 {
        let drawn = (0..rng.usize(..9)).map(|_| crowded_key(&mut rng));
        let cuts = std::collections::BTreeSet::from_iter(drawn.filter(|key| !key.is_empty()));
        let routing = Routing::ranges(&cuts).unwrap();
        let (low, high) = (crowded_key(&mut rng), crowded_key(&mut rng));
        let first = cuts.iter().filter(|&cut| *cut <= low).count();
        assert_eq!(route(&routing, &low), first);

        let inside = cuts.iter().filter(|&cut| low < *cut && *cut < high).count();
        let visited = if low < high { inside + 1 } else { 0 };
        assert_eq!(routing.partitions_for_range(&low, Some(&high)), first..first + visited);
        assert_eq!(routing.partitions_for_range(&low, None), first..cuts.len() + 1);

        let last = route(&routing, [&low[..], &[255; 12]].concat());
        assert_eq!(routing.partition_for_prefix(&low), (first == last).then_some(first));
    }
}

#[test]
fn digests_route_by_their_leading_digit() {
    let [binary, lower, upper] = ["digest", "digest-hex", "digest-upper-hex"].map(|s| parse(s, 16));
    for byte in 0..=255u8 {
        let digit = usize::from(byte >> 4);
        assert_eq!(route(&binary, [byte, 0]), digit);
        assert_eq!(route(&lower, format!("{byte:02x}")), digit);
        assert_eq!(route(&upper, format!("{byte:02X}")), digit);
        assert_eq!(lower.partition_for_prefix(format!("{digit:x}").as_bytes()), Some(digit));
    }
}

#[test]
fn a_sample_is_cut_evenly_or_as_near_as_repeats_allow() {
    let keys = id_keys(1_000);
    assert_eq!(counts(&Routing::ranges_from_sample(&keys, 4).unwrap(), &keys), [250; 4]);
    for sample in [["", "", "", "", "b", "c"], ["a", "b", "c", "c", "c", "c"]] {
        assert_eq!(Routing::ranges_from_sample(&sample, 3), Routing::ranges(["b", "c"]));
        assert_refused(Routing::ranges_from_sample(&sample, 4), "the sample has 3");
    }
}

#[test]
fn a_prefix_with_a_whole_tag_fixes_the_partition() {
    for routing in [parse("slots", 16), parse("ring", 16), parse("table:{acme}=9", 16)] {
        let home = route(&routing, "acme");
        assert_eq!(routing.partition_for_prefix(b"x{acme}"), Some(home));
        assert_eq!(route(&routing, "x{acme}{other}"), home);
        for open in ["", "acme", "{acme", "{}{acme}"] {
            assert_eq!(routing.partition_for_prefix(open.as_bytes()), None);
        }
        assert_eq!(routing.partitions_for_range(b"a", Some(b"b")), 0..16);
    }
}

#[test]
fn a_pinned_tag_leaves_the_rest_of_its_slot_alone() {
    let plain = parse("slots", 4);
    let (shared, neighbour) = (slot("user:102"), plain.tag_for_slot(slot("user:102")).unwrap());
    let table = plain.pinned([(Pin::Tag("user:102".into()), 2)]).unwrap();
    assert_eq!((route(&table, "{user:102}x"), route(&table, &neighbour)), (2, 0));
    assert_eq!(table.partitions_for_slots(shared..=shared), Ok(vec![0, 2]));

    let table = table.pinned([(Pin::Slots(shared..=shared), 3)]).unwrap();
    assert_eq!((route(&table, "{user:102}x"), route(&table, &neighbour)), (2, 3));
    assert_refused(plain.pinned([(Pin::Tag("{a}".into()), 0)]), "without braces");
    assert_refused(parse("ring", 2).pinned([]), "needs hash slots");
}

#[test]
fn a_ring_shares_keys_by_weight() {
    let shares = counts(&parse("ring:1000:a,b=2,c=5", None), &id_keys(40_000));
    for (share, expected) in shares.into_iter().zip([5_000, 10_000, 25_000]) {
        assert!(share.abs_diff(expected) < expected / 10, "{share} for {expected}");
    }
    assert_refused(Routing::ring([Node::new("a", u32::MAX)], u32::MAX), "over the limit");
}

#[test]
fn a_ring_follows_names_and_a_lost_node_gives_up_only_its_own_keys() {
    let (full, reduced) = (parse("ring:a,b,c,d", None), parse("ring:d,a,c", None));
    for key in id_keys(5_000) {
        let [before, after] = [&full, &reduced].map(|r| r.nodes().unwrap()[route(r, &key)].name());
        assert!(before == after || before == "b");
    }
}

/// The store's filters place keys by unseeded XXH3, and need it even within each partition.
#[test]
fn a_ring_partition_is_no_slice_of_the_filter_hash() {
    let routing = parse("ring:1", 8);
    let mut seen = [[false; 16]; 8];
    for key in id_keys(50_000) {
        let sector = xxhash_rust::xxh3::xxh3_64(key.as_bytes()) >> 60;
        seen[route(&routing, &key)][sector as usize] = true;
    }
    assert_eq!(seen, [[true; 16]; 8]);
}
