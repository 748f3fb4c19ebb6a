//! What a case is made of: a [`Setup`] and a list of [`Op`]s, which print as the replay.
//!
//! Every operation is valid in every state, so any of them can be left out while shrinking.

use std::fmt;
use std::ops::Bound;

use skipstone::{Compression, FilterPolicy, PrefixRule, ReadMode, Routing};

#[derive(Clone, Debug)]
pub enum Op {
    Write(Space, Write),
    Batch(Vec<(Space, Write)>),
    InsertIfAbsent(Space, Vec<(Key, Value)>),
    /// The last field is the new value. `None` removes the key.
    CompareAndSwap(Space, Key, Expect, Option<Value>),
    InsertIfAbsentWithTtlMs(Space, Key, Value, u64),
    /// Sets what is left of the key's life. `None` makes it permanent.
    ExpireMs(Space, Key, Option<u64>),
    /// Finds the first key from one end and removes it, so many times, as a queue does.
    Pop(Space, Bounds, Order, usize),
    /// Pushes the pairs to an ingestion, makes an ordinary write, and then ends the ingestion.
    Ingest(Space, Vec<(Key, Value)>, Write, IngestEnd),

    /// Replaces the key's value with `update`, or with `None` removes it.
    Update(Space, Key, Option<Value>),
    /// Takes these steps in a transaction, and commits it.
    Transaction(Vec<(Space, TransactionStep)>),

    Read(Space, At, Read),
    TakeSnapshot,
    /// Counts as [`At::Snapshot`] does.
    DropSnapshot(usize),
    /// Starts a scan of the whole keyspace, which `FinishScans` reads later.
    StartScan(Space, Order),
    FinishScans,
    AdvanceClockMs(u64),

    Flush(Space),
    Compact(Space),
    WaitUntilIdle,
    Reopen(Open),
    CheckCheckpoint,
    /// Opens the store read-only, and catches up a reader that was opened earlier.
    CheckReadOnly,
    /// Reshards, and then splits the first partition if the scheme can choose where.
    ReshardAndSplit(Space, Routing),
    SetOptions(Space, FilterPolicy, Option<PrefixRule>, RangeFilterBits, Compression),
    /// Moves a first slot and some more to the other keyspace. The numbers wrap round to fit.
    MoveSlots(Space, u16, u16),
}

#[derive(Clone, Debug)]
pub enum TransactionStep {
    Read(Read),
    Write(Write),
    /// Something that happens outside the transaction while it is open.
    Meanwhile(Box<Op>),
}

/// A write that can stand alone or be part of a batch.
#[derive(Clone, Debug)]
pub enum Write {
    Insert(Key, Value),
    InsertWithTtlMs(Key, Value, u64),
    Remove(Key),
    RemovePrefix(Key),
    RemoveRange(Bounds),
    Clear,
}

#[derive(Clone, Debug)]
pub enum Read {
    /// Also checks `is_empty`.
    Len,
    /// Also checks `contains_key`, `ttl` and `explain`.
    Get(Key),
    /// Also checks `multi_contains`.
    MultiGet(Vec<Key>),
    Range(Bounds, Order),
    Prefix(Key, Order),
    /// Moves about in a range, which is reversed if the flag is set.
    Walk(Bounds, bool, Vec<Step>),
}

#[derive(Clone, Debug)]
pub enum Step {
    Next,
    NextBack,
    Seek(Key),
}

pub type RangeFilterBits = Option<f64>;

/// One of the store's two keyspaces.
#[derive(Clone, Copy, Debug)]
pub enum Space {
    Main,
    Side,
}

impl Space {
    pub const BOTH: [Self; 2] = [Self::Main, Self::Side];

    pub fn name(self) -> &'static str {
        ["main", "side"][self as usize]
    }

    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }
}

/// Which state of the store a read sees.
#[derive(Clone, Copy, Debug)]
pub enum At {
    Latest,
    /// Counts from the oldest open snapshot, and wraps round. With none open, it means `Latest`.
    Snapshot(usize),
}

/// Which end of a scan each entry is taken from.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    Forward,
    Backward,
    /// The bits are read in a circle, and a 1 takes from the back.
    BothEnds(u32),
}

impl Order {
    pub fn is_from_back(self, step: u32) -> bool {
        match self {
            Self::Forward => false,
            Self::Backward => true,
            Self::BothEnds(bits) => bits.rotate_right(step) & 1 == 1,
        }
    }
}

/// The value that a compare-and-swap expects to find.
#[derive(Clone, Copy, Debug)]
pub enum Expect {
    /// Whatever the model holds, so that the swap succeeds.
    Current,
    Absent,
    Value(Value),
}

#[derive(Clone, Copy, Debug)]
pub enum IngestEnd {
    Commit,
    CommitReplacing,
    Abandon,
}

pub type Bounds = (Bound<Key>, Bound<Key>);

/// Bytes that print as text.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub Vec<u8>);

impl AsRef<[u8]> for Key {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\"{}\"", self.0.escape_ascii())
    }
}

/// One byte, repeated. It prints as `"a"*12`.
#[derive(Clone, Copy)]
pub struct Value {
    pub byte: u8,
    pub len: usize,
}

impl Value {
    pub fn bytes(self) -> Vec<u8> {
        vec![self.byte; self.len]
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\"{}\"*{}", self.byte.escape_ascii(), self.len)
    }
}

/// The settings that may change each time that the store is opened.
#[derive(Clone, Copy, Debug)]
pub struct Open {
    pub read_mode: ReadMode,
    pub budget_kib: usize,
}

/// When flushes and compactions run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Background {
    /// Between operations, each of which waits for the work that it caused. Replays are repeatable.
    InStep,
    /// Beside the operations, as in real use. This finds races, but a replay may go differently.
    Concurrent,
}

/// How the store is made, before the first operation.
#[derive(Clone)]
pub struct Setup {
    pub policy: FilterPolicy,
    pub range_filter: RangeFilterBits,
    pub routing: Routing,
    pub open: Open,
    pub background: Background,
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { policy, range_filter, routing, open, background } = self;
        write!(
            f,
            "{routing}; {policy:?}; range filter {range_filter:?}; {open:?}; background work {background:?}"
        )
    }
}
