//! Resizing and splitting move what they promise, and `keeps_partition` never claims too much.

use fastrand::Rng;
use skipstone_shard::Routing;

use crate::{assert_refused, counts, id_keys, parse, random_change, random_routing, route};

fn owners(routing: &Routing) -> Vec<usize> {
    let mut owners = vec![usize::MAX; routing.slot_count().unwrap()];
    for partition in 0..routing.partitions() {
        let slots = routing.slots_of(partition).unwrap().into_iter().flatten();
        slots.for_each(|slot| owners[usize::from(slot)] = partition);
    }
    owners
}

#[test]
fn slots_stay_even_and_move_only_from_the_old_to_the_new() {
    let mut rng = Rng::with_seed(3);
    let mut routing = parse("slots", 4);
    for partitions in [5, 16, 3].into_iter().chain((0..40).map(|_| rng.usize(1..70))) {
        let next = routing.resized(partitions).unwrap();
        let mut sizes = vec![0; partitions];
        for (from, to) in owners(&routing).into_iter().zip(owners(&next)) {
            assert!(from == to || from >= partitions || to >= routing.partitions());
            sizes[to] += 1;
        }
        assert!(
            sizes.iter().all(|size| (16384 / partitions..=16384 / partitions + 1).contains(size))
        );
        assert_eq!(next.resized(partitions).unwrap(), next);
        routing = next;
    }
}

#[test]
fn a_growing_ring_moves_keys_only_to_the_new_node() {
    let small = parse("ring:a=2,node-3=2,c=2", None);
    let large = small.resized(4).unwrap();
    assert_eq!(large, parse("ring:a=2,node-3=2,c=2,node-4=2", None));
    assert_eq!(large.resized(3).unwrap(), small);
    for key in id_keys(5_000) {
        assert!([route(&small, &key), 3].contains(&route(&large, &key)));
    }
}

#[test]
fn a_split_halves_one_partition_and_keeps_the_rest() {
    let keys = id_keys(30_000);
    for scheme in ["slots", "hash", "id", "ring"] {
        let mut routing = parse(scheme, 3);
        for hot in [1, 3, 1, 0] {
            let (next, new) = (routing.split(hot).unwrap(), routing.partitions());
            for key in &keys {
                let (from, to) = (route(&routing, key), route(&next, key));
                assert!(from == to || (from, to) == (hot, new), "{scheme}");
            }
            let sizes = counts(&next, &keys);
            assert!(sizes[hot].abs_diff(sizes[new]) < sizes[hot] / 10, "{scheme}: {sizes:?}");
            for partition in 0..=new {
                let kept = (partition != hot && partition != new).then_some(partition);
                assert_eq!(routing.keeps_partition(&next, partition), kept, "{scheme}");
            }
            routing = next;
        }
    }
}

#[test]
fn splitting_stops_when_nothing_is_left_to_halve() {
    for (scheme, times, cause) in [("slots", 14, "under two"), ("hash", 22, "halved 22 times")] {
        let routing = (0..times).fold(parse(scheme, 1), |routing, _| routing.split(0).unwrap());
        assert_refused(routing.split(0), cause);
    }
    assert_refused(parse("slots", 2).split(2), "no partition 2");
}

#[test]
fn ranges_change_only_by_boundaries() {
    let routing = parse("ranges:g,t", None);
    let next = routing.split_at("n").unwrap();
    assert_eq!(next, parse("ranges:g,n,t", None));
    assert_eq!([0, 1, 2].map(|p| routing.keeps_partition(&next, p)), [Some(0), None, Some(3)]);
    assert_refused(routing.resized(4), "give the new boundaries");
    assert_refused(routing.split(0), "give the new boundary");
    assert_refused(routing.split_at("g"), "already a boundary");
    assert_refused(parse("slots", 2).split_at("g"), "only key ranges");
}

#[test]
fn pins_outlast_resizes_and_splits() {
    let table = parse("table:{acme}=2,16000-16383=1", 4);
    for next in [table.resized(3), table.resized(40), table.split(1), table.split(2)] {
        let next = next.unwrap();
        assert_eq!(route(&next, "{acme}:1"), 2);
        assert_eq!(next.partitions_for_slots(16000..=16383), Ok(vec![1]));
    }
    assert_refused(table.resized(2), "pinned to partition 2");
}

#[test]
fn one_partition_is_kept_unless_its_keys_need_checking() {
    assert_eq!(parse("id", 1).keeps_partition(&parse("ring", 1), 0), Some(0));
    assert_eq!(parse("ring", 1).keeps_partition(&parse("id", 1), 0), None);
}

#[test]
fn a_kept_partition_has_exactly_the_same_keys() {
    let (mut rng, keys) = (Rng::with_seed(4), id_keys(500));
    let mut claims = 0;
    for _ in 0..2_000 {
        let old = random_routing(&mut rng);
        let new = if rng.bool() { random_change(&mut rng, &old) } else { random_routing(&mut rng) };
        let moves: Vec<_> = keys.iter().map(|key| (route(&old, key), route(&new, key))).collect();
        for partition in 0..old.partitions() {
            let Some(heir) = old.keeps_partition(&new, partition) else { continue };
            claims += usize::from(old != new);
            let agree = moves.iter().all(|&(from, to)| (from == partition) == (to == heir));
            assert!(agree, "partition {partition} of {old} is not {heir} of {new}");
        }
    }
    assert!(claims > 1_000, "only {claims} claims were checked");
}
