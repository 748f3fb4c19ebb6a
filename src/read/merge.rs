//! Merging inputs into one stream in key order, with a loser tree.
//!
//! The inputs play a knockout tournament, in which the smaller key wins. Each inner node of a binary
//! tree over them holds the loser of the match played there.
//! When the winner moves on, only the matches on its way up are played again. A match compares two
//! [heads](crate::heads), and looks at whole keys only if those are equal.

use std::cmp::Ordering;
use std::hint::select_unpredictable;

use skipstone_sstable::Direction;
use skipstone_sstable::key::head;
use smallvec::SmallVec;

use super::input::Input;
use super::seeks::{Target, seek_all};
use crate::error::Result;
use crate::keys::common_prefix;
use crate::skip::disk::DiskMonitor;

/// How much of the inputs is fetched when a scan gets going: in all, and at least for each.
const PREFETCH_BYTES: usize = 8 << 10;
const MIN_PREFETCH_BYTES: usize = 384;

/// An input in the tournament.
#[derive(Clone, Copy)]
struct Player {
    /// The head of its key, inverted if the merge goes backward, so that the least always wins.
    head: u64,
    /// Its position among the inputs, with the flags below.
    input_and_flags: u32,
}

/// The input has run out.
const DONE: u32 = 1 << 31;
/// The player beat an older input that is on the same key.
const HAS_OLDER: u32 = 1 << 30;

impl Player {
    /// With no `head`, the input has run out.
    #[inline(always)]
    fn new(input: usize, head: Option<u64>) -> Self {
        match head {
            Some(head) => Self { head, input_and_flags: input as u32 },
            None => Self { head: u64::MAX, input_and_flags: input as u32 | DONE },
        }
    }

    #[inline(always)]
    fn input(self) -> usize {
        (self.input_and_flags & !(DONE | HAS_OLDER)) as usize
    }
}

/// Yields each input's keys in order. Inputs that share a key come up newest first.
pub(crate) struct Merge {
    inputs: Vec<Input>,
    /// The overall winner, and then the losers: node `n` has the children `2n` and `2n + 1`.
    tree: Vec<Player>,
    /// The length of the prefix that all keys share.
    prefix_len: usize,
    /// All ones if the merge goes backward.
    flip: u64,
}

impl Merge {
    /// Seeks each of `inputs`, which are newest first, as [`skipstone_sstable::Cursor::seek`] does.
    pub fn new(inputs: Vec<Input>, direction: Direction, from: Option<&[u8]>) -> Result<Self> {
        let mut merge = Self::unsought(inputs, direction);
        merge.seek(None, |_, _| Target::Key(from))?;
        merge.prefetch_ahead();
        Ok(merge)
    }

    /// A merge that is on no key until [`Merge::seek`].
    #[inline]
    pub(super) fn unsought(inputs: Vec<Input>, direction: Direction) -> Self {
        Self {
            prefix_len: common_prefix(inputs.iter().map(Input::common_prefix)).len(),
            flip: if direction == Direction::Forward { 0 } else { u64::MAX },
            tree: (0..inputs.len()).map(|input| Player::new(input, None)).collect(),
            inputs,
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    /// Moves each input to its `target`, which is told whether the input is on a key now.
    #[inline(always)]
    pub(super) fn seek<'k>(
        &mut self,
        disk: Option<&DiskMonitor>,
        target: impl Fn(&Input, bool) -> Target<'k>,
    ) -> Result<()> {
        let mut is_on_key = SmallVec::<[bool; 128]>::from_elem(false, self.inputs.len());
        self.tree
            .iter()
            .for_each(|player| is_on_key[player.input()] = player.input_and_flags & DONE == 0);
        seek_all(&mut self.inputs, &mut is_on_key, disk, target)?;
        if !self.is_empty() {
            self.tree[0] = self.play_below(1, &is_on_key);
        }
        Ok(())
    }

    /// Starts fetching what the first steps after a seek will read.
    #[inline(never)]
    pub(super) fn prefetch_ahead(&self) {
        let most_bytes = (PREFETCH_BYTES / self.inputs.len().max(1)).max(MIN_PREFETCH_BYTES);
        // The fewer the inputs, the further a short scan gets in each.
        let pages = (6 / self.inputs.len().max(1)).min(3);
        self.inputs.iter().for_each(|input| input.prefetch_ahead(most_bytes, pages));
    }

    /// Plays all the matches under `node`, and returns its winner.
    fn play_below(&mut self, node: usize, is_on_key: &[bool]) -> Player {
        if let Some(input) = node.checked_sub(self.inputs.len()) {
            let key = is_on_key[input].then(|| self.inputs[input].key());
            return Player::new(input, key.map(|key| head(key, self.prefix_len) ^ self.flip));
        }
        let players =
            (self.play_below(2 * node, is_on_key), self.play_below(2 * node + 1, is_on_key));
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
            input_and_flags: select_unpredictable(wins, a.input_and_flags, b.input_and_flags),
        };
        (pick(a_wins, a, b), pick(a_wins, b, a))
    }

    #[inline(never)]
    fn break_tie(&self, a: Player, b: Player) -> (Player, Player) {
        if (a.input_and_flags | b.input_and_flags) & DONE != 0 {
            return if a.input_and_flags & DONE == 0 { (a, b) } else { (b, a) };
        }
        match self.inputs[a.input()].key().cmp(self.inputs[b.input()].key()) {
            Ordering::Equal => {
                let (newer, older) = if a.input() < b.input() { (a, b) } else { (b, a) };
                (Player { input_and_flags: newer.input_and_flags | HAS_OLDER, ..newer }, older)
            }
            order if order.is_lt() == (self.flip == 0) => (a, b),
            _ => (b, a),
        }
    }

    /// The input that is on the next key.
    #[inline(always)]
    pub fn top(&self) -> Option<&Input> {
        let winner = *self.tree.first()?;
        (winner.input_and_flags & DONE == 0).then(|| &self.inputs[winner.input()])
    }

    /// Whether an older input is on the same key as the top one.
    #[inline(always)]
    pub fn top_has_older(&self) -> bool {
        self.tree[0].input_and_flags & HAS_OLDER != 0
    }

    /// Moves the top input to its next key.
    #[inline(always)]
    pub fn step(&mut self) -> Result<()> {
        let input = self.tree[0].input();
        let head = self.inputs[input].step()?.map(|key| head(key, self.prefix_len));
        self.play_up(input, head);
        Ok(())
    }

    /// Moves past the top key, in every input that has it.
    #[inline(always)]
    pub fn step_past_key(&mut self) -> Result<()> {
        loop {
            let has_older = self.top_has_older();
            self.step()?;
            if !has_older {
                return Ok(());
            }
        }
    }

    /// Moves the top input on, as [`Input::skip_older`] does.
    pub fn skip_older(&mut self, seq: u64, until: Option<&[u8]>) -> Result<()> {
        let input = self.tree[0].input();
        let is_on_key = self.inputs[input].skip_older(seq, until)?;
        self.play_up(input, is_on_key.then(|| head(self.inputs[input].key(), self.prefix_len)));
        Ok(())
    }

    #[inline(always)]
    fn play_up(&mut self, input: usize, head: Option<u64>) {
        let mut winner = Player::new(input, head.map(|head| head ^ self.flip));
        let mut node = (input + self.inputs.len()) / 2;
        while node > 0 {
            (winner, self.tree[node]) = self.play(winner, self.tree[node]);
            node /= 2;
        }
        self.tree[0] = winner;
    }
}
