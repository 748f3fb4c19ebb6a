//! Merging sources into one stream in key order, with a tournament of losers.
//!
//! Each inner node of a binary tree over the sources holds the loser of the match played there.
//! When the winner moves on, only the matches on its way up are played again. A match compares two
//! integers, and looks at whole keys only if those are equal.

use std::cmp::Ordering;
use std::hint::select_unpredictable;

use skipstone_sstable::key::head;
use skipstone_sstable::{Direction, Leaf, Table};
use smallvec::SmallVec;

use super::source::Source;
use crate::error::Result;
use crate::keys::common_prefix;

/// A source in the tournament.
#[derive(Clone, Copy)]
struct Player {
    /// The head of its key, inverted if the merge goes backward, so that the least always wins.
    head: u64,
    /// Its position among the sources, with the flags below.
    tag: u32,
}

/// The source has run out.
const DONE: u32 = 1 << 31;
/// The player beat an older source that stands on the same key.
const HAS_TWIN: u32 = 1 << 30;

impl Player {
    #[inline(always)]
    fn source(self) -> usize {
        (self.tag & !(DONE | HAS_TWIN)) as usize
    }
}

/// Yields each source's keys in order. Sources that share a key come up newest first.
pub(crate) struct Merge {
    sources: Vec<Source>,
    /// The overall winner, and then the losers: node `n` has the children `2n` and `2n + 1`.
    tree: Vec<Player>,
    skip: usize,
    /// All ones if the merge goes backward.
    flip: u64,
}

impl Merge {
    /// Seeks each of `sources`, which are newest first, as [`Source::seek`] does.
    pub fn new(
        mut sources: Vec<Source>,
        direction: Direction,
        from: Option<&[u8]>,
    ) -> Result<Self> {
        if let Some(key) = from.filter(|key| !key.is_empty()) {
            prefetch_blocks(&sources, key, direction)?;
        }
        let stands: SmallVec<[bool; 16]> =
            sources.iter_mut().map(|source| source.seek(from)).collect::<Result<_>>()?;
        let mut stands = stands.into_iter();
        sources.retain(|_| stands.next() == Some(true));
        let count = sources.len();
        let mut merge = Self {
            skip: common_prefix(sources.iter().map(Source::common_prefix)).len(),
            flip: if direction == Direction::Forward { 0 } else { u64::MAX },
            tree: vec![Player { head: u64::MAX, tag: DONE }; count.max(1)],
            sources,
        };
        if count > 0 {
            merge.tree[0] = merge.play_below(1);
        }
        Ok(merge)
    }

    /// Plays all the matches under `node`, and returns its winner.
    fn play_below(&mut self, node: usize) -> Player {
        if let Some(source) = node.checked_sub(self.sources.len()) {
            return Player {
                head: head(self.sources[source].key(), self.skip) ^ self.flip,
                tag: source as u32,
            };
        }
        let players = (self.play_below(2 * node), self.play_below(2 * node + 1));
        let winner;
        (winner, self.tree[node]) = self.play(players.0, players.1);
        winner
    }

    /// The winner and the loser.
    #[inline(always)]
    fn play(&self, a: Player, b: Player) -> (Player, Player) {
        if a.head == b.head {
            return self.break_tie(a, b);
        }
        let a_wins = a.head < b.head;
        let pick = |wins, a: Player, b: Player| Player {
            head: select_unpredictable(wins, a.head, b.head),
            tag: select_unpredictable(wins, a.tag, b.tag),
        };
        (pick(a_wins, a, b), pick(a_wins, b, a))
    }

    #[inline(never)]
    fn break_tie(&self, a: Player, b: Player) -> (Player, Player) {
        if (a.tag | b.tag) & DONE != 0 {
            return if a.tag & DONE == 0 { (a, b) } else { (b, a) };
        }
        match self.sources[a.source()].key().cmp(self.sources[b.source()].key()) {
            Ordering::Equal => {
                let (newer, older) = if a.source() < b.source() { (a, b) } else { (b, a) };
                (Player { tag: newer.tag | HAS_TWIN, ..newer }, older)
            }
            order if order.is_lt() == (self.flip == 0) => (a, b),
            _ => (b, a),
        }
    }

    /// The source that stands on the next key.
    #[inline(always)]
    pub fn top(&self) -> Option<&Source> {
        let winner = self.tree[0];
        (winner.tag & DONE == 0).then(|| &self.sources[winner.source()])
    }

    /// Whether an older source stands on the same key as the top one.
    #[inline(always)]
    pub fn top_has_twin(&self) -> bool {
        self.tree[0].tag & HAS_TWIN != 0
    }

    /// Moves the top source to its next key.
    #[inline(always)]
    pub fn step(&mut self) -> Result<()> {
        let source = self.tree[0].source();
        let head = self.sources[source].step()?.map(|key| head(key, self.skip));
        self.replay(source, head);
        Ok(())
    }

    /// Moves past the top key, in every source that has it.
    #[inline(always)]
    pub fn step_past_key(&mut self) -> Result<()> {
        loop {
            let has_twin = self.top_has_twin();
            self.step()?;
            if !has_twin {
                return Ok(());
            }
        }
    }

    /// Moves the top source on as far as `key`, or with no key to its end.
    pub fn skip_to(&mut self, key: Option<&[u8]>) -> Result<()> {
        let source = self.tree[0].source();
        let stands = key.is_some() && self.sources[source].seek(key)?;
        self.replay(source, stands.then(|| head(self.sources[source].key(), self.skip)));
        Ok(())
    }

    #[inline(always)]
    fn replay(&mut self, source: usize, head: Option<u64>) {
        let mut winner = match head {
            Some(head) => Player { head: head ^ self.flip, tag: source as u32 },
            None => Player { head: u64::MAX, tag: source as u32 | DONE },
        };
        let mut node = (source + self.sources.len()) / 2;
        while node > 0 {
            (winner, self.tree[node]) = self.play(winner, self.tree[node]);
            node /= 2;
        }
        self.tree[0] = winner;
    }
}

/// Starts fetching each source's block for `key`, so that their seeks' cache misses overlap.
fn prefetch_blocks(sources: &[Source], key: &[u8], direction: Direction) -> Result<()> {
    let tables = sources.iter().filter_map(|source| source.table_for(key));
    let leaves: SmallVec<[_; 16]> =
        tables.map(|table| Ok((table, table.find_leaf(key)?))).collect::<Result<_>>()?;
    leaves.iter().for_each(|&(table, leaf)| table.prefetch_leaf(leaf));
    let find = |&(table, leaf): &(&Table, Leaf)| Ok(table.find_block(leaf, key)?);
    let blocks: SmallVec<[_; 16]> = leaves.iter().map(find).collect::<Result<_>>()?;
    // The fewer the sources, the further a short scan gets in each.
    let pages = (6 / leaves.len().max(1)).min(3);
    for ((table, _), block) in leaves.iter().zip(blocks) {
        table.prefetch_header(block);
        table.prefetch_pages_after(block, direction, pages);
    }
    Ok(())
}
