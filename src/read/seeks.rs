//! Seeking all the inputs of a merge at the same time.
//!
//! A seek is a chain of waits, for memory or for the disk. So every input takes one step of its seek
//! before any takes the next, and all that those steps will read is asked for first.

use skipstone_sstable::Seek;
use smallvec::SmallVec;

use super::input::Input;
use crate::error::Result;
use crate::skip::disk::DiskMonitor;

/// How much a cold scan reads ahead at its start, shared among the runs by their size. A disk reads
/// this much in little more time than one page, and it holds a hundred or two ordinary entries.
const COLD_START_PAGES: f64 = 6.0;

/// Where an input is to go.
pub(super) enum Target<'k> {
    Stay,
    /// As [`skipstone_sstable::Cursor::seek`].
    Key(Option<&'k [u8]>),
    /// Past its last key.
    End,
}

/// Moves each input to its `target`, and updates whether it `is_on_key`.
#[inline(always)]
pub(super) fn seek_all<'k>(
    inputs: &mut [Input],
    is_on_key: &mut [bool],
    disk: Option<&DiskMonitor>,
    target: impl Fn(&Input, bool) -> Target<'k>,
) -> Result<()> {
    let mut seeks = SmallVec::<[(usize, Option<&[u8]>, Seek); 12]>::new();
    for (at, (input, is_on_key)) in inputs.iter_mut().zip(&mut *is_on_key).enumerate() {
        match target(input, *is_on_key) {
            Target::Stay => {}
            Target::End => *is_on_key = false,
            Target::Key(key) => {
                let seek = input.begin_seek(key)?;
                match seek.outcome() {
                    Some(outcome) => *is_on_key = outcome,
                    None => seeks.push((at, key, seek)),
                }
            }
        }
    }
    if !seeks.is_empty() {
        finish(inputs, &mut seeks, disk)?;
        seeks.iter().for_each(|(at, _, seek)| is_on_key[*at] = seek.outcome() == Some(true));
    }
    Ok(())
}

/// Takes the seeks into tables to their ends. Each has its input's position and its key.
fn finish(
    inputs: &mut [Input],
    seeks: &mut [(usize, Option<&[u8]>, Seek)],
    disk: Option<&DiskMonitor>,
) -> Result<()> {
    let cold_bytes = (disk.is_some_and(DiskMonitor::is_cold))
        .then(|| seeks.iter().map(|each| inputs[each.0].run_bytes()).sum::<u64>());
    // The fewer the runs, the further a short scan gets in each.
    let pages = (6 / seeks.len()).min(3);
    while seeks.iter().any(|each| each.2.outcome().is_none()) {
        if let Some(total_bytes) = cold_bytes {
            for (at, _, seek) in &*seeks {
                let share = inputs[*at].run_bytes() as f64 / total_bytes as f64;
                let more_bytes = 4096 * (share * COLD_START_PAGES).round() as u64;
                inputs[*at].table_cursor().will_need_for(seek, more_bytes);
            }
        }
        for (at, _, seek) in &*seeks {
            inputs[*at].table_cursor().prefetch_for(seek, pages);
        }
        for (at, key, seek) in &mut *seeks {
            inputs[*at].table_cursor().continue_seek(seek, *key)?;
        }
    }
    disk.inspect(|disk| disk.count_blocks(seeks.len()));
    Ok(())
}
