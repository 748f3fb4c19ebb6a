//! Crashes, failing disks, damaged files, races and limits. `docs/reliability.md` states what they
//! must show.
//!
//! `cargo test` runs a quick share. `scripts/reliability.sh` runs the long form: it sets
//! `SKIPSTONE_LONG`, which makes the seeded tests go on for longer, and adds the ignored ones.

mod simulation;
mod support;
#[path = "../this_test/mod.rs"]
mod this_test;

mod backups;
mod crashes;
mod damage;
mod full_disk;
mod growth;
mod identity;
mod io_errors;
mod limits;
mod log_tail;
mod mapped_log;
mod other_processes;
mod repair;
mod shortages;
mod threads;
