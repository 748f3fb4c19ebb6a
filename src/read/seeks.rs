//! Seeking all the inputs of a merge at the same time.
//!
//! A seek is a chain of waits, for memory or for the disk. So every input takes one step of its seek
//! before any takes the next, and all that those steps will read is asked for first.

use skipstone_sstable::Cursor;
use smallvec::SmallVec;

use super::input::{Input, Seek};
use crate::error::Result;
use crate::skip::disk::DiskMonitor;

/// How much a cold scan reads ahead at its start, shared among the runs by their size. A disk reads
/// this much in little more time than one page, and it holds a hundred or two ordinary entries.
const COLD_START_PAGES: f64 = 7.0;

/// Where an input is to go.
pub(super) enum Target<'k> {
    Stay,
    /// As [`skipstone_sstable::Cursor::seek`].
    Key(Option<&'k [u8]>),
    /// Past its last key.
    End,
}

/// A seek into a table that is under way.
struct Pending<'a> {
    cursor: &'a mut Cursor,
    key: Option<&'a [u8]>,
    is_on_key: &'a mut bool,
    /// The size of its run, if reads are reaching the disk.
    run_bytes: u64,
}

/// Moves each input to its `target`, and updates whether it `is_on_key`.
#[inline(always)]
pub(super) fn seek_all<'k>(
    inputs: &mut [Input],
    is_on_key: &mut [bool],
    disk: Option<&DiskMonitor>,
    target: impl Fn(&Input, bool) -> Target<'k>,
) -> Result<()> {
    let is_cold = disk.is_some_and(DiskMonitor::is_cold);
    let mut seeks = SmallVec::<[Pending; 16]>::new();
    for (input, is_on_key) in inputs.iter_mut().zip(is_on_key) {
        match target(input, *is_on_key) {
            Target::Stay => {}
            Target::End => *is_on_key = false,
            Target::Key(key) => {
                let run_bytes = if is_cold { input.run_bytes() } else { 0 };
                match input.begin_seek(key) {
                    Seek::Done(outcome) => *is_on_key = outcome,
                    Seek::InTable(cursor) => {
                        seeks.push(Pending { cursor, key, is_on_key, run_bytes })
                    }
                }
            }
        }
    }
    finish(&mut seeks, is_cold)?;
    disk.inspect(|disk| disk.count_blocks(seeks.len()));
    Ok(())
}

fn finish(mut seeks: &mut [Pending], is_cold: bool) -> Result<()> {
    let total_bytes: u64 = seeks.iter().map(|seek| seek.run_bytes).sum();
    while !seeks.is_empty() {
        let mut left = 0;
        for at in 0..seeks.len() {
            let seek = &mut seeks[at];
            match seek.cursor.continue_seek(seek.key)? {
                Some(outcome) => *seek.is_on_key = outcome,
                None => {
                    if left != at {
                        seeks.swap(left, at);
                    }
                    left += 1;
                }
            }
        }
        seeks = &mut seeks[..left];
        for seek in seeks.iter().filter(|_| is_cold) {
            let share = seek.run_bytes as f64 / total_bytes as f64;
            seek.cursor.will_need_for_seek(4096 * (share * COLD_START_PAGES).round() as u64);
        }
        seeks.iter().for_each(|seek| seek.cursor.prefetch_page_for_seek());
        seeks.iter().for_each(|seek| seek.cursor.prefetch_for_seek());
    }
    Ok(())
}
