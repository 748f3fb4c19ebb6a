//! Random operations give the same answers as a `BTreeMap`, under every configuration.
//!
//! `proptest` draws a list of operations, which is applied to both the store and the model. If
//! they disagree, the list is shrunk, and the test fails with the short replay and the keys that
//! differ. The seeds are fixed: `SKIPSTONE_SEEDS=n` runs n of them for each case instead of one.
//!
//! To test a new call, add a variant in [`ops`], give it a weight in [`strategies`], and say in
//! [`replay`] what it does to the store and to the model.

mod diff; // Comparing answers, and describing how they differ.
mod ops; // What a case is made of.
mod reference; // The model.
mod replay; // Applying a case to the store and the model.
mod shrink; // Making a failing case short.
mod strategies; // Drawing random cases.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, RngSeed, TestRunner};
use skipstone::{FilterPolicy, Routing};

use self::ops::{Background, Setup};
use self::strategies::{Keys, Options};
use crate::support::policies;

const OPS_PER_CASE: usize = 2000;

/// Checks one configuration, with background work in step with the operations and beside them.
fn check(first_seed: u64, policy: FilterPolicy, routing: &Routing, options: Options) {
    let rounds = std::env::var("SKIPSTONE_SEEDS")
        .map_or(1, |count| count.parse().expect("SKIPSTONE_SEEDS must be a whole number"));
    let keys = if routing.takes_any_key() { Keys::Any } else { Keys::DecimalIds };
    let op = strategies::op(keys, options);
    for round in 0..rounds {
        for (offset, background) in [(0, Background::InStep), (50, Background::Concurrent)] {
            let seed = first_seed + offset + 100 * round;
            let mut runner = TestRunner::new(Config {
                rng_seed: RngSeed::Fixed(seed),
                rng_algorithm: RngAlgorithm::XorShift,
                failure_persistence: None,
                ..Config::default()
            });
            let open = strategies::open().new_tree(&mut runner).unwrap().current();
            let range_filter = strategies::range_filter().new_tree(&mut runner).unwrap().current();
            let setup = Setup { policy, range_filter, routing: routing.clone(), open, background };
            let trees: Vec<_> =
                (0..OPS_PER_CASE).map(|_| op.new_tree(&mut runner).unwrap()).collect();
            let ops: Vec<_> = trees.iter().map(ValueTree::current).collect();
            println!("seed {seed}: {setup}");
            if let Err(failure) = replay::run(&setup, &ops) {
                panic!("seed {seed} {}", shrink::shrink(setup, trees, failure));
            }
        }
    }
}

#[test]
fn every_filter_policy_with_one_partition() {
    for (seed, policy) in (0..).zip(policies()) {
        check(seed, policy, &Routing::default(), Options::Fixed);
    }
}

#[test]
fn every_filter_policy_with_sixteen_partitions() {
    for (seed, policy) in (10..).zip(policies()) {
        check(seed, policy, &Routing::slots(16).unwrap(), Options::Fixed);
    }
}

#[test]
fn every_scheme_with_reshards_and_changing_options() {
    for (seed, routing) in (20..).zip(strategies::routings()) {
        check(seed, FilterPolicy::auto(), &routing, Options::Changing);
    }
}
