//! Claims: keeping other threads from writing while a user's closure decides what to write.
//!
//! The write lock cannot do that, since the closure may call the store or take long. A claim holds up
//! only the writes that it covers, and never those of its own thread. Claims that overlap are granted
//! in the order that they were made, so each gets its turn.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, Thread};

use parking_lot::Mutex;

use super::commit::{WriteLock, Writer};
use super::ops::{Op, Ops};
use crate::error::{Error, Result};

/// The writes that a claim holds up.
#[derive(Clone, PartialEq)]
pub(crate) enum Scope {
    /// Those to one key of the keyspace with this ID.
    Key(u32, Vec<u8>),
    Store,
}

impl Scope {
    pub fn covers(&self, keyspace: u32, op: &Op) -> bool {
        let Self::Key(claimed_keyspace, claimed) = self else { return true };
        *claimed_keyspace == keyspace
            && match op {
                Op::Set(key, _) => key == claimed,
                Op::DeleteRange(range) => range.contains(claimed),
            }
    }

    pub fn covers_any(&self, ops: &Ops) -> bool {
        ops.iter().any(|(keyspace, op)| self.covers(keyspace, &op))
    }

    /// Whether it covers any write to the keyspace.
    pub fn touches(&self, keyspace: u32) -> bool {
        !matches!(self, Self::Key(claimed, _) if *claimed != keyspace)
    }

    fn overlaps(&self, other: &Self) -> bool {
        *self == Self::Store || *other == Self::Store || self == other
    }
}

#[derive(Default)]
pub(crate) struct Claims {
    queue: Mutex<Queue>,
    /// Whether the queue holds any, so that an ordinary write need not lock it.
    has_any: AtomicBool,
}

impl Claims {
    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }
}

#[derive(Default)]
struct Queue {
    /// Oldest first.
    entries: Vec<Entry>,
    next_ticket: u64,
}

struct Entry {
    ticket: u64,
    scope: Scope,
    thread: Thread,
    is_granted: bool,
    /// Whether it only keeps a held-up writer's place in the queue. That holds up no other write.
    is_turn: bool,
}

impl Entry {
    fn holds_up(&self, is_in_the_way: impl Fn(&Scope) -> bool) -> bool {
        self.is_granted && !self.is_turn && is_in_the_way(&self.scope)
    }
}

impl Queue {
    /// The scope of a claim that this thread must wait for, among those that `is_in_the_way`.
    ///
    /// A thread that holds a claim goes ahead of those that are waiting, perhaps for that very claim.
    /// It never waits for one that is granted, since two threads could then wait for each other.
    fn obstacle(&self, is_in_the_way: impl Fn(&Entry) -> bool) -> Result<Option<Scope>> {
        let me = thread::current().id();
        let holds_one = self.entries.iter().any(|entry| entry.thread.id() == me);
        let mut others = self.entries.iter().filter(|entry| entry.thread.id() != me);
        match others.find(|entry| (entry.is_granted || !holds_one) && is_in_the_way(entry)) {
            Some(_) if holds_one => Err(Error::Conflict(
                "a write inside `update` or `transact` needs a key that another thread is updating"
                    .into(),
            )),
            found => Ok(found.map(|entry| entry.scope.clone())),
        }
    }

    /// Grants each waiting claim that overlaps no granted one and no older one.
    fn grant_waiting(&mut self) {
        for at in 0..self.entries.len() {
            let entry = &self.entries[at];
            let is_ahead = |other: &&Entry| other.ticket < entry.ticket || other.is_granted;
            if !entry.is_granted
                && !self
                    .entries
                    .iter()
                    .filter(is_ahead)
                    .any(|other| other.scope.overlaps(&entry.scope))
            {
                entry.thread.unpark();
                self.entries[at].is_granted = true;
            }
        }
    }
}

/// A claim that has been granted. Dropping it gives it up.
pub(crate) struct Claim<'a> {
    claims: &'a Claims,
    ticket: u64,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut queue = self.claims.queue.lock();
        queue.entries.retain(|entry| entry.ticket != self.ticket);
        queue.grant_waiting();
        self.claims.has_any.store(!queue.entries.is_empty(), Relaxed);
    }
}

impl Writer {
    /// Waits until no other thread can write what `scope` covers, until the result is dropped.
    pub fn claim(&self, scope: Scope) -> Result<Claim<'_>> {
        let claim = self.queue_for(scope, false)?;
        // A write that took the lock before the claim was granted has ended once the lock is free.
        drop(self.lock()?);
        Ok(claim)
    }

    fn queue_for(&self, scope: Scope, is_turn: bool) -> Result<Claim<'_>> {
        let mut queue = self.claims.queue.lock();
        let (ticket, is_granted) =
            (queue.next_ticket, queue.obstacle(|other| other.scope.overlaps(&scope))?.is_none());
        queue.next_ticket += 1;
        queue.entries.push(Entry { ticket, scope, thread: thread::current(), is_granted, is_turn });
        self.claims.has_any.store(true, Relaxed);
        while queue.entries.iter().any(|entry| entry.ticket == ticket && !entry.is_granted) {
            parking_lot::MutexGuard::unlocked(&mut queue, thread::park);
        }
        Ok(Claim { claims: &self.claims, ticket })
    }

    /// Takes the write lock, once no other thread has a claim whose scope `is_in_the_way`.
    #[inline]
    pub fn lock_unclaimed(&self, is_in_the_way: impl Fn(&Scope) -> bool) -> Result<WriteLock<'_>> {
        let lock = self.lock()?;
        if self.claims.has_any() { self.wait_for_claims(lock, &is_in_the_way) } else { Ok(lock) }
    }

    /// A writer that is held up joins the queue, to get its turn: first for what it met, and if it
    /// then meets another claim, for the whole store.
    #[cold]
    fn wait_for_claims<'a>(
        &'a self,
        lock: WriteLock<'a>,
        is_in_the_way: &dyn Fn(&Scope) -> bool,
    ) -> Result<WriteLock<'a>> {
        let obstacle = || self.claims.queue.lock().obstacle(|claim| claim.holds_up(is_in_the_way));
        let Some(scope) = obstacle()? else { return Ok(lock) };
        drop(lock);
        {
            let _turn = self.queue_for(scope, true)?;
            let lock = self.lock()?;
            if obstacle().is_ok() {
                return Ok(lock);
            }
        }
        let _turn = self.queue_for(Scope::Store, true)?;
        self.lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_granted_claim_holds_a_write_up() {
        let other = thread::spawn(thread::current).join().unwrap();
        let is_held_up = |(is_granted, is_turn)| {
            let thread = other.clone();
            let entry = Entry { ticket: 0, scope: Scope::Store, thread, is_granted, is_turn };
            let queue = Queue { entries: vec![entry], next_ticket: 1 };
            queue.obstacle(|claim| claim.holds_up(|_| true)).unwrap().is_some()
        };
        // If a turn did, writers that had once been held up would hold each other up for ever.
        let claims = [(true, false), (false, false), (true, true), (false, true)];
        assert_eq!(claims.map(is_held_up), [true, false, false, false]);
    }
}
