//! Fetching the first block of each run of a scan at the same time. It changes only the speed.
//!
//! A scan seeks into its runs one after another, and each seek waits for memory or for the disk. If
//! all the blocks are asked for first, those waits overlap.

use skipstone_sstable::{Direction, Leaf, Table};
use smallvec::SmallVec;

use super::input::Input;
use crate::error::Result;
use crate::skip::disk::DiskMonitor;

/// How much a cold scan reads ahead at its start, shared among the runs by their size. A disk reads
/// this much in little more time than one page, and it holds a hundred or two ordinary entries.
const COLD_START_BYTES: u64 = 24 << 10;

/// An input's table, and the leaf of its index that the scan starts under.
struct Start<'a> {
    input: &'a Input,
    table: &'a Table,
    key: &'a [u8],
    leaf: Leaf,
}

/// Starts fetching what a seek of each of `inputs` to `from` will read.
pub(super) fn fetch(
    inputs: &[Input],
    from: Option<&[u8]>,
    direction: Direction,
    disk: &DiskMonitor,
) -> Result<()> {
    let is_cold = disk.is_cold();
    let mut starts = SmallVec::<[Start; 16]>::new();
    for input in inputs {
        let Some(table) = input.table_for(from).filter(|table| is_cold || table.is_resident())
        else {
            continue;
        };
        let (min_key, max_key) = (&table.properties().min_key[..], &table.properties().max_key[..]);
        let key = from.map_or(max_key, |key| key.clamp(min_key, max_key));
        starts.push(Start { input, table, key, leaf: table.find_leaf(key)? });
    }
    if is_cold {
        starts.iter().for_each(|start| start.table.will_need_leaf(start.leaf));
    }
    starts.iter().for_each(|start| start.table.prefetch_leaf(start.leaf));
    let find_block = |start: &Start| Ok(start.table.find_block(start.leaf, start.key)?);
    let blocks: SmallVec<[_; 16]> = starts.iter().map(find_block).collect::<Result<_>>()?;

    if is_cold {
        let total_bytes: u64 = starts.iter().map(|start| start.input.run_bytes()).sum();
        for (start, &block) in starts.iter().zip(&blocks) {
            let share = start.input.run_bytes() as f64 / total_bytes as f64;
            start.table.will_need_from(block, direction, (share * COLD_START_BYTES as f64) as u64);
        }
    }
    // The fewer the runs, the further a short scan gets in each.
    let pages = (6 / starts.len().max(1)).min(3);
    for (start, &block) in starts.iter().zip(&blocks) {
        start.table.prefetch_header(block);
        start.table.prefetch_pages_after(block, direction, pages);
    }
    disk.count_blocks(starts.len());
    Ok(())
}
