//! Making `fork` safe.
//!
//! A child has only the thread that forked. A writable store is useless without its own threads, so
//! its handles notice the fork and refuse. A read-only store and a filter go on working, provided that
//! no thread was inside them at the time. A call that holds the GIL cannot be, and a fork waits for
//! those that have released it.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use pyo3::prelude::*;

static GENERATION: AtomicU64 = AtomicU64::new(0);
static DELAYS: AtomicUsize = AtomicUsize::new(0);

/// A number that differs between a process and all its descendants.
#[inline(always)]
pub fn generation() -> u64 {
    GENERATION.load(Relaxed)
}

/// Runs `work` without the GIL, and makes a fork wait for it. `work` must not take the GIL, which
/// the forking thread holds.
pub fn detach<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
    struct Delay;
    impl Drop for Delay {
        fn drop(&mut self) {
            DELAYS.fetch_sub(1, Release);
        }
    }
    DELAYS.fetch_add(1, Acquire);
    py.detach(|| {
        let _delay = Delay;
        work()
    })
}

/// Starts watching for forks. Python's own hooks would not do: it may switch threads after the first,
/// and frees objects in the child before the second.
pub fn watch() -> std::io::Result<()> {
    #[cfg(unix)]
    {
        extern "C" fn before() {
            while DELAYS.load(Acquire) > 0 {
                std::thread::sleep(std::time::Duration::from_micros(100));
            }
        }
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Relaxed);
        }
        // SAFETY: the hooks only use atomics and sleep, and Python never unloads a module.
        let errno = unsafe { libc::pthread_atfork(Some(before), None, Some(in_child)) };
        if errno != 0 {
            return Err(std::io::Error::from_raw_os_error(errno));
        }
    }
    Ok(())
}
