//! Merging inputs into one stream in key order, with a loser tree.
//!
//! The inputs play a knockout tournament, in which the smaller key wins. Each inner node of a binary
//! tree over them holds the loser of the match played there.
//! When the winner moves on, only the matches on its way up are played again. A match compares two
//! integers, and looks at whole keys only if those are equal.

use std::cmp::Ordering;
use std::hint::select_unpredictable;

use skipstone_sstable::Direction;
use skipstone_sstable::key::head;
use smallvec::SmallVec;

use super::input::Input;
use crate::error::Result;
use crate::keys::common_prefix;

/// An input in the tournament.
#[derive(Clone, Copy)]
struct Player {
    /// The head of its key, inverted if the merge goes backward, so that the least always wins.
    head: u64,
    /// Its position among the inputs, with the flags below.
    tag: u32,
}

/// The input has run out.
const DONE: u32 = 1 << 31;
/// The player beat an older input that is on the same key.
const HAS_OLDER: u32 = 1 << 30;

impl Player {
    #[inline(always)]
    fn input(self) -> usize {
        (self.tag & !(DONE | HAS_OLDER)) as usize
    }
}

/// Yields each input's keys in order. Sources that share a key come up newest first.
pub(crate) struct Merge {
    inputs: Vec<Input>,
    /// The overall winner, and then the losers: node `n` has the children `2n` and `2n + 1`.
    tree: Vec<Player>,
    /// The length of the prefix that all keys share.
    skip: usize,
    /// All ones if the merge goes backward.
    flip: u64,
}

impl Merge {
    /// Seeks each of `inputs`, which are newest first, as [`Input::seek`] does.
    pub fn new(mut inputs: Vec<Input>, direction: Direction, from: Option<&[u8]>) -> Result<Self> {
        let is_on_key: SmallVec<[bool; 16]> =
            inputs.iter_mut().map(|input| input.seek(from)).collect::<Result<_>>()?;
        let mut is_on_key = is_on_key.into_iter();
        inputs.retain(|_| is_on_key.next() == Some(true));
        let count = inputs.len();
        let mut merge = Self {
            skip: common_prefix(inputs.iter().map(Input::common_prefix)).len(),
            flip: if direction == Direction::Forward { 0 } else { u64::MAX },
            tree: vec![Player { head: u64::MAX, tag: DONE }; count.max(1)],
            inputs,
        };
        if count > 0 {
            merge.tree[0] = merge.play_below(1);
        }
        Ok(merge)
    }

    /// Plays all the matches under `node`, and returns its winner.
    fn play_below(&mut self, node: usize) -> Player {
        if let Some(input) = node.checked_sub(self.inputs.len()) {
            return Player {
                head: head(self.inputs[input].key(), self.skip) ^ self.flip,
                tag: input as u32,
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
        match self.inputs[a.input()].key().cmp(self.inputs[b.input()].key()) {
            Ordering::Equal => {
                let (newer, older) = if a.input() < b.input() { (a, b) } else { (b, a) };
                (Player { tag: newer.tag | HAS_OLDER, ..newer }, older)
            }
            order if order.is_lt() == (self.flip == 0) => (a, b),
            _ => (b, a),
        }
    }

    /// The input that is on the next key.
    #[inline(always)]
    pub fn top(&self) -> Option<&Input> {
        let winner = self.tree[0];
        (winner.tag & DONE == 0).then(|| &self.inputs[winner.input()])
    }

    /// Whether an older input is on the same key as the top one.
    #[inline(always)]
    pub fn top_has_older(&self) -> bool {
        self.tree[0].tag & HAS_OLDER != 0
    }

    /// Moves the top input to its next key.
    #[inline(always)]
    pub fn step(&mut self) -> Result<()> {
        let input = self.tree[0].input();
        let head = self.inputs[input].step()?.map(|key| head(key, self.skip));
        self.replay(input, head);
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

    /// Moves the top input on as far as `key`, or with no key to its end.
    pub fn skip_to(&mut self, key: Option<&[u8]>) -> Result<()> {
        let input = self.tree[0].input();
        let is_on_key = key.is_some() && self.inputs[input].seek(key)?;
        self.replay(input, is_on_key.then(|| head(self.inputs[input].key(), self.skip)));
        Ok(())
    }

    #[inline(always)]
    fn replay(&mut self, input: usize, head: Option<u64>) {
        let mut winner = match head {
            Some(head) => Player { head: head ^ self.flip, tag: input as u32 },
            None => Player { head: u64::MAX, tag: input as u32 | DONE },
        };
        let mut node = (input + self.inputs.len()) / 2;
        while node > 0 {
            (winner, self.tree[node]) = self.play(winner, self.tree[node]);
            node /= 2;
        }
        self.tree[0] = winner;
    }
}
