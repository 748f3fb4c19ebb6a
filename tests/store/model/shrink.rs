//! Turns a failing case of thousands of operations into a short one that still fails.
//!
//! `proptest` shrinks the keys, values and lists inside each operation. Its own way of shortening
//! a list is to try dropping each element once, which here would take thousands of long replays
//! and stop early. So the list is shortened by delta debugging: drop halves, then quarters, and so
//! on down to single operations, and start again for as long as that helps.

use std::fmt;
use std::ops::Range;

use proptest::strategy::ValueTree;
use skipstone::Routing;

use super::ops::{Background, Op, Setup, Space};
use super::replay::{self, Failure};

/// Shrinking stops once it has replayed this many operations in all.
const MOST_OPS_REPLAYED: usize = 400_000;
/// Opening, checking and closing a store costs about as much as this many operations.
const OPS_PER_OPENING: usize = 20;
/// A race gets this many chances to show itself again.
const CONCURRENT_TRIES: usize = 3;

/// An operation, with the means to propose simpler forms of it.
pub type OpTree = Box<dyn ValueTree<Value = Op>>;

/// The simplest case that has been seen to fail. It prints as the test's failure message.
pub struct FailingCase {
    setup: Setup,
    ops: Vec<Op>,
    /// One for each of `ops`. It is `None` once there is nothing more to propose.
    trees: Vec<Option<OpTree>>,
    failure: Failure,
    ops_replayed: usize,
}

pub fn shrink(setup: Setup, trees: Vec<OpTree>, failure: Failure) -> FailingCase {
    let ops = trees.iter().map(ValueTree::current).collect();
    let trees = trees.into_iter().map(Some).collect();
    let mut case = FailingCase { setup, ops, trees, failure, ops_replayed: 0 };
    case.shorten();
    case.add_flushes();
    case.simplify_each_op();
    case.shorten();
    case
}

impl FailingCase {
    /// Replays a candidate, and if it fails makes it the current case.
    fn adopt_if_failing(&mut self, setup: Setup, ops: Vec<Op>) -> bool {
        let tries = if setup.background == Background::InStep { 1 } else { CONCURRENT_TRIES };
        for _ in 0..tries {
            if self.ops_replayed >= MOST_OPS_REPLAYED {
                break;
            }
            self.ops_replayed += OPS_PER_OPENING + ops.len();
            if let Err(failure) = replay::run(&setup, &ops) {
                (self.setup, self.ops, self.failure) = (setup, ops, failure);
                return true;
            }
        }
        false
    }

    /// Replaces a range of the operations with one or none, if the case still fails then.
    fn try_replacing(&mut self, range: Range<usize>, with: Option<Op>) -> bool {
        let (mut ops, no_tree) = (self.ops.clone(), with.as_ref().map(|_| None));
        ops.splice(range.clone(), with);
        let is_adopted = self.adopt_if_failing(self.setup.clone(), ops);
        if is_adopted {
            self.trees.splice(range, no_tree);
        }
        is_adopted
    }

    fn shorten(&mut self) {
        loop {
            self.ops.truncate(self.failure.passed + 1);
            self.trees.truncate(self.ops.len());
            let len_before = self.ops.len();
            self.simplify_setup();
            let mut chunk = len_before.next_power_of_two();
            while chunk > 0 {
                self.drop_chunks(chunk);
                chunk /= 2;
            }
            if self.ops.len() == len_before {
                return;
            }
        }
    }

    /// Tries to do without each stretch of `chunk` operations.
    fn drop_chunks(&mut self, chunk: usize) {
        let mut end = self.ops.len();
        while end > 0 {
            let range = end.saturating_sub(chunk)..end;
            end = range.start;
            // Many writes are often needed only to fill the memtable, and one flush does as well.
            if !self.try_replacing(range.clone(), None) && range.len() > 1 {
                self.try_replacing(range, Some(Op::Flush(Space::Main)));
            }
        }
    }

    /// Puts a flush after each list of writes where the case still fails with one. The list can then
    /// lose the writes that only filled the memtable.
    fn add_flushes(&mut self) {
        for index in (0..self.ops.len()).rev() {
            if matches!(self.ops[index], Op::Batch(_) | Op::InsertIfAbsent(..)) {
                self.try_replacing(index + 1..index + 1, Some(Op::Flush(Space::Main)));
            }
        }
    }

    /// Prefers a repeatable case, and one partition.
    fn simplify_setup(&mut self) {
        if self.setup.background != Background::InStep {
            let setup = Setup { background: Background::InStep, ..self.setup.clone() };
            self.adopt_if_failing(setup, self.ops.clone());
        }
        if self.setup.routing != Routing::default() {
            let setup = Setup { routing: Routing::default(), ..self.setup.clone() };
            self.adopt_if_failing(setup, self.ops.clone());
        }
    }

    /// Lets `proptest` search for the simplest form of each operation that still fails.
    fn simplify_each_op(&mut self) {
        for index in 0..self.ops.len() {
            let Some(mut tree) = self.trees[index].take() else { continue };
            let mut has_proposal = tree.simplify();
            while has_proposal && self.ops_replayed < MOST_OPS_REPLAYED {
                let still_fails = self.try_replacing(index..index + 1, Some(tree.current()));
                has_proposal = if still_fails { tree.simplify() } else { tree.complicate() };
            }
        }
    }
}

impl fmt::Display for FailingCase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // Scripts look for "shrunk to N operations".
        writeln!(f, "failed, and was shrunk to {} operations", self.ops.len())?;
        writeln!(f, "setup: {}", self.setup)?;
        for (number, op) in (1..).zip(&self.ops) {
            writeln!(f, "{number:4}. {op:?}")?;
        }
        match self.failure.passed {
            passed if passed < self.ops.len() => write!(f, "at operation {}: ", passed + 1)?,
            _ => write!(f, "in the closing checks: ")?,
        }
        f.write_str(&self.failure.message)
    }
}
