//! Splitting for the schemes that have no slots to hand over: modulo and the ring.
//!
//! The scheme's own rule picks a partition and leaves some bits of the key's number unused. Each
//! split of that partition then spends one bit, which sends the key on to the new half or leaves it.

use crate::error::{Error, check_partition, ensure};

/// A CRC32 divided by the largest modulus has 22 bits left to spend.
const MAX_DEPTH: u32 = 22;

/// Pairs of a parent and the partition that took half of it, oldest first.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Splits(Vec<(u16, u16)>);

/// A partition holds the keys that the rule gives to `root` and whose low `depth` spare bits
/// equal `bits`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Share {
    pub root: usize,
    pub depth: u32,
    pub bits: u64,
}

impl Splits {
    pub fn pairs(&self) -> &[(u16, u16)] {
        &self.0
    }

    /// Records that `child`, the new last partition, takes half of `parent`.
    pub fn push(&mut self, parent: usize, child: usize) -> Result<(), Error> {
        check_partition(parent, child)?;
        ensure!(
            self.share(parent).depth < MAX_DEPTH,
            "partition {parent} has been halved {MAX_DEPTH} times, which is the limit"
        );
        self.0.push((parent as u16, child as u16));
        Ok(())
    }

    /// Where a key ends up that the scheme's own rule gave to `partition`.
    #[inline]
    pub fn follow(&self, mut partition: usize, mut spare_bits: u64) -> usize {
        for &(parent, child) in &self.0 {
            if usize::from(parent) == partition {
                if spare_bits & 1 == 1 {
                    partition = child.into();
                }
                spare_bits >>= 1;
            }
        }
        partition
    }

    pub fn share(&self, partition: usize) -> Share {
        // Walking back in time meets the highest bit first.
        let mut share = Share { root: partition, depth: 0, bits: 0 };
        for &(parent, child) in self.0.iter().rev() {
            let moved = usize::from(child) == share.root;
            if moved || usize::from(parent) == share.root {
                let bits = share.bits << 1 | u64::from(moved);
                share = Share { root: parent.into(), depth: share.depth + 1, bits };
            }
        }
        share
    }
}
