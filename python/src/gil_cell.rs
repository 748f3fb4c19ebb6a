//! A readers-writer lock that costs a call that holds the GIL one plain load.
//!
//! The GIL already keeps such calls apart, so only those that release it are counted. They are counted
//! in while they still hold it, and need no GIL to be counted out. So a waiter can keep the GIL, which
//! stops others from overtaking it.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use pyo3::prelude::*;

use crate::fork;

const READER: isize = 1;
const WRITER: isize = -1;

/// A value that threads share. The closures that it is lent to must not call Python or use the cell.
pub struct GilCell<T> {
    value: UnsafeCell<T>,
    /// The sum of [`READER`] and [`WRITER`] over the calls that are using it without the GIL.
    detached: AtomicIsize,
}

// SAFETY: the methods below lend the value as an `RwLock` would.
unsafe impl<T: Send + Sync> Sync for GilCell<T> {}

/// Counts a call out when it is dropped.
struct Turn<'a>(&'a AtomicIsize, isize);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Release);
    }
}

impl<T: Send + Sync> GilCell<T> {
    pub fn new(value: T) -> Self {
        Self { value: value.into(), detached: AtomicIsize::new(0) }
    }

    #[inline(always)]
    fn wait_until(&self, _py: Python<'_>, is_free: impl Fn(isize) -> bool) {
        while !is_free(self.detached.load(Acquire)) {
            std::hint::cold_path();
            std::thread::yield_now();
        }
    }

    #[inline(always)]
    pub fn read<R>(&self, py: Python<'_>, read: impl FnOnce(&T) -> R + Send) -> R {
        self.wait_until(py, |detached| detached != WRITER);
        // SAFETY: there is no writer, and none can start while this thread holds the GIL.
        read(unsafe { &*self.value.get() })
    }

    #[inline(always)]
    pub fn write<R>(&self, py: Python<'_>, write: impl FnOnce(&mut T) -> R + Send) -> R {
        self.wait_until(py, |detached| detached == 0);
        // SAFETY: there is no other user, and none can start while this thread holds the GIL.
        write(unsafe { &mut *self.value.get() })
    }

    pub fn read_detached<R: Send>(&self, py: Python<'_>, read: impl FnOnce(&T) -> R + Send) -> R {
        self.wait_until(py, |detached| detached != WRITER);
        // SAFETY: there is no writer, and none can start during the turn.
        self.take_turn(py, READER, || read(unsafe { &*self.value.get() }))
    }

    pub fn write_detached<R: Send>(
        &self,
        py: Python<'_>,
        write: impl FnOnce(&mut T) -> R + Send,
    ) -> R {
        self.wait_until(py, |detached| detached == 0);
        // SAFETY: there is no other user, and none can start during the turn.
        self.take_turn(py, WRITER, || write(unsafe { &mut *self.value.get() }))
    }

    fn take_turn<R: Send>(
        &self,
        py: Python<'_>,
        role: isize,
        work: impl FnOnce() -> R + Send,
    ) -> R {
        self.detached.fetch_add(role, Relaxed);
        fork::detach(py, || {
            let _turn = Turn(&self.detached, role);
            work()
        })
    }
}
