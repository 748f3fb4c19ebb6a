//! The crate's scenarios, one to a module, and the seeded generators that they share.

mod bytes;
mod plan;
mod reshape;
mod schemes;
mod slots;
mod text;

use fastrand::Rng;
use skipstone_shard::{Error, Pin, Routing};

fn parse(scheme: &str, partitions: impl Into<Option<usize>>) -> Routing {
    Routing::parse(scheme, partitions).unwrap()
}

fn route(routing: &Routing, key: impl AsRef<[u8]>) -> usize {
    routing.partition_of(key.as_ref()).unwrap()
}

/// Keys of eight decimal digits, which every scheme takes.
fn id_keys(count: usize) -> Vec<String> {
    let mut rng = Rng::with_seed(7);
    (0..count).map(|_| format!("{:08}", rng.u32(..100_000_000))).collect()
}

fn counts(routing: &Routing, keys: &[String]) -> Vec<usize> {
    let mut counts = vec![0; routing.partitions()];
    keys.iter().for_each(|key| counts[route(routing, key)] += 1);
    counts
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

/// Any scheme, after a few random changes. Pinned tags are among the first of [`id_keys`].
fn random_routing(rng: &mut Rng) -> Routing {
    let schemes = ["slots", "slots:37", "hash", "id", "id-be64", "digest-hex", "ring:3"];
    let fresh = parse(rng.choice(schemes).unwrap(), rng.usize(1..7));
    (0..rng.usize(..5)).fold(fresh, |routing, _| random_change(rng, &routing))
}

fn random_change(rng: &mut Rng, routing: &Routing) -> Routing {
    let partition = rng.usize(..routing.partitions());
    let (key, slot) = (id_keys(4).swap_remove(rng.usize(..4)), rng.u16(..30));
    let next = match rng.usize(..5) {
        _ if routing.boundaries().is_some() => routing.split_at(rng.u16(..).to_string()),
        0 | 1 => routing.resized(rng.usize(1..9)),
        2 => routing.split(partition),
        3 => routing.pinned([(Pin::Tag(key.into()), partition)]),
        _ => routing.pinned([(Pin::Slots(slot..=slot + 3), partition)]),
    };
    next.unwrap_or_else(|_| routing.clone())
}
