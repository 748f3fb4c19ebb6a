//! Sampling a table's entries, to estimate how many of them are of some kind.
//!
//! The table is divided into equal parts and one entry is drawn from each. The draws depend only on
//! the table's ID, so sampling it again reads the same few pages.

use std::borrow::Cow;

use skipstone_filter::hash;

use crate::block::Header;
use crate::entry::Entry;
use crate::error::Result;
use crate::index::BlockRef;
use crate::table::Table;

/// What the weights of a sample measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// The bytes that entries take. A large entry is likelier to be drawn.
    Bytes,
    /// The number of entries.
    Entries,
}

impl Table {
    /// Gives `visit` about `count` entries, or all if there are no more. Each comes with a weight: what
    /// it stands for, in proportion to the others.
    pub fn sample(
        &self,
        count: u64,
        measure: Measure,
        mut visit: impl FnMut(Entry, f64) -> Result<()>,
    ) -> Result<()> {
        let mut visit_block = |block: BlockRef, places: &[f64]| {
            let stored = self.file.read(block.range())?;
            let bytes = match self.is_compressed() {
                true => Cow::Owned(self.decompress(block, &stored)?.into()),
                false => stored,
            };
            let damaged = |damage| self.block_error(block, damage);
            let header = Header::read(&bytes, self.seed(block)).map_err(damaged)?;
            for (position, weight) in choose_in_block(&header, &bytes, places, measure) {
                visit(
                    header.entry(&bytes, header.span(&bytes, position), None).map_err(damaged)?,
                    weight,
                )?;
            }
            Ok(())
        };
        if count >= self.properties.entries {
            return (0..self.properties.blocks as usize)
                .try_for_each(|number| visit_block(self.index.block(&self.file, number)?, &[]));
        }
        let draw = |part: u64| {
            let within = hash(&self.id().wrapping_add(part).to_le_bytes()) as u32;
            self.locate((part as f64 + f64::from(within) / 2f64.powi(32)) / count as f64, measure)
        };
        let draws = (0..count).map(draw).collect::<Result<Vec<_>>>()?;
        draws.chunk_by(|a, b| a.0 == b.0).try_for_each(|same| {
            visit_block(same[0].0, &same.iter().map(|draw| draw.1).collect::<Vec<_>>())
        })
    }

    /// The block that lies `share` of the way through the table, and how far through it that is.
    fn locate(&self, share: f64, measure: Measure) -> Result<(BlockRef, f64)> {
        let blocks = self.properties.blocks as usize;
        let block = |number: usize| self.index.block(&self.file, number.min(blocks - 1));
        if measure == Measure::Entries {
            let place = share * blocks as f64;
            return Ok((block(place as usize)?, place.fract()));
        }
        let offset = share * self.properties.data_bytes as f64;
        let (mut low, mut high) = (0, blocks - 1);
        while low < high {
            let middle = low.midpoint(high);
            let is_before = block(middle)?.end as f64 <= offset;
            (low, high) = if is_before { (middle + 1, high) } else { (low, middle) };
        }
        let found = block(low)?;
        Ok((found, (offset - found.start as f64) / (found.end as f64 - found.start as f64)))
    }
}

/// The positions and weights of the entries at `places`, which ascend from 0 to 1. With none, of all.
fn choose_in_block(
    header: &Header,
    bytes: &[u8],
    places: &[f64],
    measure: Measure,
) -> Vec<(usize, f64)> {
    let span = |position| header.span(bytes, position);
    if places.is_empty() {
        let weight = |at| if measure == Measure::Bytes { span(at).len() as f64 } else { 1.0 };
        return (0..header.count).map(|position| (position, weight(position))).collect();
    }
    let (first, last) = (span(0).start, header.count - 1);
    let position_of = |&place: &f64| match measure {
        Measure::Entries => ((place * header.count as f64) as usize).min(last),
        Measure::Bytes => {
            let offset = first as f64 + place * (header.end as f64 - first as f64);
            (0..last).find(|&position| span(position).end as f64 > offset).unwrap_or(last)
        }
    };
    // Each block is as likely as any other, so an entry of a full one stands for more.
    let weight = if measure == Measure::Bytes { 1.0 } else { header.count as f64 };
    let positions: Vec<_> = places.iter().map(position_of).collect();
    positions.chunk_by(|a, b| a == b).map(|same| (same[0], weight * same.len() as f64)).collect()
}
