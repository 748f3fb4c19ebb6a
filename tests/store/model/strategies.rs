//! How operations are drawn, and how often each one comes.

use std::ops::Bound;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::Union;
use skipstone::shard::Pin;
use skipstone::{Compression, PrefixRule, ReadMode, Routing};

use super::ops::{At, Bounds, Expect, IngestEnd, Key, Op, Open, Order, Read, Space, Value, Write};
use super::ops::{RangeFilterBits, Step, TransactionStep};
use crate::support::policies;

/// Which keys the routing accepts.
#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    Any,
    DecimalIds,
}

/// Whether a case may change its keyspaces' routing, filters and compression.
#[derive(Clone, Copy, PartialEq)]
pub enum Options {
    Fixed,
    Changing,
}

/// The weights add up to about 2,000.
pub fn op(keys: Keys, options: Options) -> BoxedStrategy<Op> {
    let mut choices = vec![
        (1120, (space(), at(), read(keys)).prop_map(|(s, at, read)| Op::Read(s, at, read)).boxed()),
        (480, (space(), write(keys, 1)).prop_map(|(s, write)| Op::Write(s, write)).boxed()),
        (80, vec((select(&Space::BOTH), write(keys, 3)), 0..30).prop_map(Op::Batch).boxed()),
        (60, (space(), pairs(keys, 20)).prop_map(|(s, new)| Op::InsertIfAbsent(s, new)).boxed()),
        (60, compare_and_swap(keys).boxed()),
        (30, change_expiry(keys).boxed()),
        (
            15,
            (space(), key(keys), option::of(value()))
                .prop_map(|(s, key, new)| Op::Update(s, key, new))
                .boxed(),
        ),
        (25, vec((space(), transaction_step(keys)), 1..14).prop_map(Op::Transaction).boxed()),
        (8, pop(keys).boxed()),
        (20, (0..30u64).prop_map(Op::AdvanceClockMs).boxed()),
        (10, Just(Op::TakeSnapshot).boxed()),
        (10, (0..4usize).prop_map(Op::DropSnapshot).boxed()),
        (10, (space(), order()).prop_map(|(s, order)| Op::StartScan(s, order)).boxed()),
        (10, Just(Op::FinishScans).boxed()),
        (8, space().prop_map(Op::Flush).boxed()),
        (6, ingest(keys).boxed()),
        (4, space().prop_map(Op::Compact).boxed()),
        (4, Just(Op::WaitUntilIdle).boxed()),
        (4, open().prop_map(Op::Reopen).boxed()),
        (2, Just(Op::CheckCheckpoint).boxed()),
        (6, Just(Op::CheckReadOnly).boxed()),
    ];
    match options {
        Options::Fixed => choices.push((10, move_slots().boxed())),
        Options::Changing => choices.extend([
            (4, move_slots().boxed()),
            (4, reshard(keys).boxed()),
            (2, set_options().boxed()),
        ]),
    }
    Union::new_weighted(choices).boxed()
}

pub fn open() -> impl Strategy<Value = Open> {
    // The small budget leaves some filters and indexes in their files.
    (select(&[ReadMode::Pread, ReadMode::Mmap]), select(&[1024, 16]))
        .prop_map(|(read_mode, budget_kib)| Open { read_mode, budget_kib })
}

pub fn range_filter() -> impl Strategy<Value = RangeFilterBits> {
    select(&[None, Some(4.0), Some(10.0), Some(20.0)])
}

pub fn routings() -> Vec<Routing> {
    let all = [
        Routing::slots(5),
        Routing::slots_with_count(2048, 3),
        Routing::hash_modulo(4),
        Routing::id_modulo(10),
        Routing::ranges(["3", "a/long/shared/prefix/5", "k3", "{t2}"]),
        Routing::even_ring(3, 16),
        Routing::slots(3).and_then(|routing| routing.pinned([(Pin::Tag(b"t1".into()), 2)])),
    ];
    all.into_iter().map(Result::unwrap).collect()
}

/// Writes of one key are made `single_key_factor` times as likely. A batch has many writes, and
/// without this its range deletes would keep the store almost empty.
fn write(keys: Keys, single_key_factor: u32) -> impl Strategy<Value = Write> {
    prop_oneof![
        330 * single_key_factor => (key(keys), value()).prop_map(|(k, v)| Write::Insert(k, v)),
        85 * single_key_factor => key(keys).prop_map(Write::Remove),
        70 * single_key_factor => (key(keys), value(), 0..100u64)
            .prop_map(|(k, v, ttl_ms)| Write::InsertWithTtlMs(k, v, ttl_ms)),
        10 => prefix(keys).prop_map(Write::RemovePrefix),
        4 => bounds(keys).prop_map(Write::RemoveRange),
        1 => Just(Write::Clear),
    ]
}

fn read(keys: Keys) -> impl Strategy<Value = Read> {
    let common = prop_oneof![
        key(keys).prop_map(Read::Get),
        vec(key(keys), 1..80).prop_map(Read::MultiGet),
        (bounds(keys), order()).prop_map(|(bounds, order)| Read::Range(bounds, order)),
        (prefix(keys), order()).prop_map(|(prefix, order)| Read::Prefix(prefix, order)),
        (bounds(keys), any::<bool>(), vec(step(keys), 1..30))
            .prop_map(|(bounds, is_reversed, steps)| Read::Walk(bounds, is_reversed, steps)),
    ];
    prop_oneof![20 => common, 1 => Just(Read::Len)]
}

fn transaction_step(keys: Keys) -> impl Strategy<Value = TransactionStep> {
    let meanwhile = prop_oneof![
        10 => (space(), write(keys, 1)).prop_map(|(s, write)| Op::Write(s, write)),
        2 => space().prop_map(Op::Flush),
        1 => space().prop_map(Op::Compact),
    ];
    prop_oneof![
        6 => read(keys).prop_map(TransactionStep::Read),
        4 => write(keys, 1).prop_map(TransactionStep::Write),
        1 => bounds(keys).prop_map(|bounds| TransactionStep::Write(Write::RemoveRange(bounds))),
        2 => meanwhile.prop_map(|op| TransactionStep::Meanwhile(op.into())),
    ]
}

fn step(keys: Keys) -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => Just(Step::Next),
        2 => Just(Step::NextBack),
        2 => key(keys).prop_map(Step::Seek),
        1 => prefix(keys).prop_map(Step::Seek),
    ]
}

fn change_expiry(keys: Keys) -> impl Strategy<Value = Op> {
    prop_oneof![
        (space(), key(keys), value(), 0..100u64)
            .prop_map(|(s, key, value, ms)| Op::InsertIfAbsentWithTtlMs(s, key, value, ms)),
        (space(), key(keys), option::of(0..100u64))
            .prop_map(|(s, key, ms)| Op::ExpireMs(s, key, ms)),
    ]
}

fn pop(keys: Keys) -> impl Strategy<Value = Op> {
    let bounds = prop_oneof![bounds(keys), Just((Bound::Unbounded, Bound::Unbounded))];
    (space(), bounds, order(), 0..80usize)
        .prop_map(|(space, bounds, order, count)| Op::Pop(space, bounds, order, count))
}

fn compare_and_swap(keys: Keys) -> impl Strategy<Value = Op> {
    let expect =
        prop_oneof![Just(Expect::Current), Just(Expect::Absent), value().prop_map(Expect::Value)];
    (space(), key(keys), expect, option::of(value()))
        .prop_map(|(space, key, expect, new)| Op::CompareAndSwap(space, key, expect, new))
}

/// None, half or all of the pairs come in order.
fn ingest(keys: Keys) -> impl Strategy<Value = Op> {
    let pairs = (pairs(keys, 400), 0..=2usize).prop_map(|(mut pairs, halves)| {
        let sorted = pairs.len() * halves / 2;
        pairs[..sorted].sort_by(|a, b| a.0.cmp(&b.0));
        pairs
    });
    let end = prop_oneof![
        4 => Just(IngestEnd::Commit),
        1 => Just(IngestEnd::CommitReplacing),
        1 => Just(IngestEnd::Abandon),
    ];
    (space(), pairs, write(keys, 1), end)
        .prop_map(|(space, pairs, write, end)| Op::Ingest(space, pairs, write, end))
}

fn move_slots() -> impl Strategy<Value = Op> {
    (space(), 0..16384u16, 0..2048u16).prop_map(|(s, first, more)| Op::MoveSlots(s, first, more))
}

fn reshard(keys: Keys) -> impl Strategy<Value = Op> {
    let mut routings = routings();
    routings.retain(|routing| keys == Keys::DecimalIds || routing.takes_any_key());
    (space(), select(routings)).prop_map(|(space, routing)| Op::ReshardAndSplit(space, routing))
}

fn set_options() -> impl Strategy<Value = Op> {
    let rules = &[PrefixRule::Fixed(2), PrefixRule::Fixed(4), PrefixRule::Delimiter(b':')];
    // Every build draws from two, so that a seed gives the same case with and without zstd.
    let packed =
        if Compression::Zstd.is_available() { Compression::Zstd } else { Compression::None };
    let compression = select(vec![Compression::None, packed]);
    let rule = option::weighted(0.75, select(rules));
    (space(), select(policies().to_vec()), rule, range_filter(), compression)
        .prop_map(|(s, policy, rule, bits, packing)| Op::SetOptions(s, policy, rule, bits, packing))
}

fn space() -> impl Strategy<Value = Space> {
    select(&[Space::Main, Space::Main, Space::Main, Space::Side])
}

fn at() -> impl Strategy<Value = At> {
    prop_oneof![Just(At::Latest), (0..4usize).prop_map(At::Snapshot)]
}

fn order() -> impl Strategy<Value = Order> {
    prop_oneof![Just(Order::Forward), Just(Order::Backward), any::<u32>().prop_map(Order::BothEnds)]
}

/// Half of the keys come from a few hot ones, which gather many versions.
fn key(keys: Keys) -> impl Strategy<Value = Key> {
    (0..4u8, any::<bool>(), 0..300usize).prop_map(move |(shape, is_hot, drawn)| {
        let number = if is_hot { drawn % 10 } else { drawn };
        Key(match shape {
            _ if keys == Keys::DecimalIds => (number * 7).to_string().into(),
            0 => format!("k{}:{number}", number % 7).into(),
            1 => format!("{{t{}}}:{number}", number % 5).into(),
            2 => format!("a/long/shared/prefix/{number}").into(),
            // Up to three of the least, a middling and the greatest byte. It may be empty.
            _ => [4, 12, 36][..drawn % 4].iter().map(|by| b"\0k\xff"[drawn / by % 3]).collect(),
        })
    })
}

/// A key with up to half of it cut off.
fn prefix(keys: Keys) -> impl Strategy<Value = Key> {
    (key(keys), 0..60usize).prop_map(|(Key(mut bytes), cut)| {
        bytes.truncate(bytes.len() - cut % (bytes.len().div_ceil(2) + 1));
        Key(bytes)
    })
}

/// The start may lie after the end.
fn bounds(keys: Keys) -> impl Strategy<Value = Bounds> {
    let bound = || {
        (0..9u8, key(keys)).prop_map(|(kind, key)| match kind {
            0 => Bound::Unbounded,
            1..5 => Bound::Included(key),
            _ => Bound::Excluded(key),
        })
    };
    (bound(), bound())
}

/// One value in fifty is larger than a block and than the memtable.
fn value() -> impl Strategy<Value = Value> {
    (any::<u8>(), prop::bool::weighted(0.02), 0..40usize).prop_map(|(byte, is_large, len)| Value {
        byte: byte.wrapping_add(b'a'), // So that it shrinks towards a letter.
        len: if is_large { 5000 } else { len },
    })
}

fn pairs(keys: Keys, most: usize) -> impl Strategy<Value = Vec<(Key, Value)>> {
    vec((key(keys), value()), 0..most)
}
