//! Independent jobs shared among a few threads.

use std::sync::Mutex;
use std::thread;

/// Does every job on up to `threads` threads, the caller's among them. One thread spawns nothing.
pub(super) fn for_each<J: Send>(threads: usize, jobs: Vec<J>, work: impl Fn(J) + Sync) {
    let threads = threads.min(jobs.len());
    let queue = Mutex::new(jobs.into_iter());
    let next = || queue.lock().expect("no job runs under the lock").next();
    let drain = || std::iter::from_fn(next).for_each(&work);
    thread::scope(|scope| {
        for _ in 1..threads {
            // If the system refuses a thread, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
}
