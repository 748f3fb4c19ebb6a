//! A scan: the live keys of a range, in one direction, out of a merge of all that may hold them.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use skipstone_sstable::key::is_less;
use skipstone_sstable::{Direction, Version};

use super::merge::Merge;
pub(crate) use super::query::Query;
use super::seeks::Target;
use super::{Reader, Time};
use crate::dead_stretches::DeadStretch;
use crate::error::Result;
use crate::keys::{InlineKey, KeyRange, is_before, next_key};

/// A scan looks for a [dead stretch](crate::dead_stretches) at every so many dead entries in a row.
const STEPS_PER_LOOKUP: u64 = 4;
/// Fewer dead entries than this are quicker to step over than to remember.
const STEPS_TO_PROVE: u64 = 32;
/// The same where a stretch is known already, which shows that scans come back.
const STEPS_TO_RENEW: u64 = 6;
/// How many keys a seek tries stepping over before it searches.
const STEPS_BEFORE_SEEKING: usize = 3;

/// One end of a scan.
pub(crate) struct Scan {
    merge: Merge,
    direction: Direction,
    state: State,
    /// The dead stretch that the top key lies in. Inputs may have skipped the tombstones in it.
    stretch: Option<Arc<DeadStretch>>,
}

/// What the merge's top is.
#[derive(Clone, Copy, PartialEq)]
enum State {
    /// A live key that has not been returned.
    Waiting,
    /// The first key that was returned after a seek. Many scans want no other.
    TakenFirst,
    /// The key that was returned last.
    Taken,
    /// Nothing: the range has no more keys.
    Ended,
}

impl Scan {
    /// Finds the first live key, which the first [`Scan::advance`] then returns.
    #[inline]
    pub fn new(query: &Query, direction: Direction) -> Result<Self> {
        let mut scan = Self::unsought(query, direction)?;
        scan.restart(query, query.start(direction))?;
        Ok(scan)
    }

    /// As [`Scan::new`] and a first [`Scan::advance`], in `place`.
    #[inline(never)]
    pub fn begin(place: &mut Option<Self>, query: &Query, direction: Direction) -> Result<bool> {
        let scan = place.insert(Self::unsought(query, direction)?);
        scan.restart(query, query.start(direction))?;
        scan.advance(query)
    }

    #[inline(always)]
    fn unsought(query: &Query, direction: Direction) -> Result<Self> {
        let is_of_the_past = query.seq < query.view.min_read_seq;
        let mut inputs =
            query.inputs(direction, |input| !(is_of_the_past && input.is_newer_than(query.seq)))?;
        inputs.iter_mut().for_each(|input| input.read_only_as_of(query.seq));
        let merge = Merge::unsought(inputs, direction);
        Ok(Self { merge, direction, state: State::Ended, stretch: None })
    }

    /// Moves `scan` to the first live key of the range at or past `key`, or begins it there.
    pub fn seek(
        scan: &mut Option<Self>,
        query: &Query,
        direction: Direction,
        key: &[u8],
    ) -> Result<()> {
        let above: InlineKey;
        let from = match direction {
            Direction::Forward => key.max(&query.range.low),
            Direction::Backward => {
                above = key.iter().copied().chain([0]).collect();
                query.range.high.as_deref().map_or(&above[..], |high| high.min(&above))
            }
        };
        let Some(scan) = scan else {
            return scan.insert(Self::unsought(query, direction)?).restart(query, Some(from));
        };
        match scan.live_key() {
            Some(top) if top == key => scan.state = State::Waiting,
            Some(top) if is_before(top, Some(from), direction) => scan.seek_ahead(query, from)?,
            _ => scan.restart(query, Some(from))?,
        }
        Ok(())
    }

    /// Seeks every input to `from`. One that has only dead entries from there on goes straight to
    /// the end of their stretch.
    fn restart(&mut self, query: &Query, from: Option<&[u8]>) -> Result<()> {
        if self.merge.is_empty() {
            return Ok(());
        }
        let direction = self.direction;
        let first_key = match direction {
            Direction::Forward => Included(from.unwrap_or_default()),
            Direction::Backward => from.map_or(Unbounded, Excluded),
        };
        self.stretch = query.view.dead_stretches.find(first_key, query.seq, query.time_ms);
        let stretch =
            self.stretch.as_ref().map(|it| (it.skips_up_to(query.seq), it.range.end(direction)));
        self.merge.seek(Some(&query.view.disk), |input, _| match stretch {
            Some((seq, end)) if input.is_older_between(seq, from, end) => {
                end.map_or(Target::End, |end| Target::Key(Some(end)))
            }
            _ => Target::Key(from),
        })?;
        self.wait_on_live_key(query, from)
    }

    /// Moves only the inputs that are behind `from`.
    fn seek_ahead(&mut self, query: &Query, from: &[u8]) -> Result<()> {
        let (direction, from) = (self.direction, Some(from));
        let is_behind =
            |merge: &Merge| merge.top().is_some_and(|top| is_before(top.key(), from, direction));
        for _ in 0..STEPS_BEFORE_SEEKING {
            if is_behind(&self.merge) {
                self.merge.step_past_key()?;
            }
        }
        if is_behind(&self.merge) {
            self.merge.seek(Some(&query.view.disk), |input, is_on_key| {
                match is_on_key && is_before(input.key(), from, direction) {
                    true => Target::Key(from),
                    false => Target::Stay,
                }
            })?;
        }
        self.wait_on_live_key(query, from)
    }

    #[inline(always)]
    fn wait_on_live_key(&mut self, query: &Query, from: Option<&[u8]>) -> Result<()> {
        let is_on_key = self.settle(query, Some(from))?;
        self.state = if is_on_key { State::Waiting } else { State::Ended };
        Ok(())
    }

    /// Moves to the next live key, and returns whether there is one.
    #[inline(always)]
    pub fn advance(&mut self, query: &Query) -> Result<bool> {
        match self.state {
            State::Taken => {}
            State::TakenFirst => self.merge.prefetch_ahead(),
            State::Waiting => {
                self.state = State::TakenFirst;
                return Ok(true);
            }
            State::Ended => return Ok(false),
        }
        self.state = State::Ended;
        self.merge.step_past_key()?;
        let is_on_key = self.settle(query, None)?;
        if is_on_key {
            self.state = State::Taken;
        }
        Ok(is_on_key)
    }

    /// Moves on until the top is a live key, and returns whether the range has one. `sought` is
    /// where the merge has just been sought to, if it has.
    #[inline(always)]
    fn settle(&mut self, query: &Query, sought: Option<Option<&[u8]>>) -> Result<bool> {
        // Most entries are a plain value in a table, and need no more thought than this.
        match self.merge.top().and_then(|input| input.plain_at(query.seq)) {
            Some(cursor) if !query.view.has_range_tombstones() && self.stretch.is_none() => {
                Ok(self.is_in_range(query, || cursor.key()))
            }
            _ => self.find_live(query, sought),
        }
    }

    #[inline(always)]
    fn is_in_range<'k>(&self, query: &Query, key: impl Fn() -> &'k [u8]) -> bool {
        let range = &query.range;
        match self.direction {
            Direction::Forward => range.high.as_ref().is_none_or(|high| is_less(key(), high)),
            Direction::Backward => range.low.is_empty() || !is_less(key(), &range.low),
        }
    }

    #[inline(never)]
    fn find_live(&mut self, query: &Query, sought: Option<Option<&[u8]>>) -> Result<bool> {
        let reader = Reader { view: &query.view, seq: query.seq, time: Time::Fixed(query.time_ms) };
        let (stretches, direction) = (&query.view.dead_stretches, self.direction);
        let (mut steps, mut steps_to_prove, mut first_dead) = (0, STEPS_TO_PROVE, InlineKey::new());
        let live_key = loop {
            if self.stretch.is_some() {
                steps_to_prove = STEPS_TO_RENEW;
            }
            let Some(input) = self.merge.top() else { break None };
            let (key, version) = input.entry_at(query.seq);
            if !self.is_in_range(query, || key) {
                break None;
            }
            self.stretch.take_if(|it| !is_before(key, it.range.end(direction), direction));
            let is_proved_dead = self
                .stretch
                .as_ref()
                .zip(version)
                .is_some_and(|(it, version)| version.seq <= it.seq);
            if !is_proved_dead && reader.resolve(key, version, |_| ()).found().is_some() {
                break Some(key);
            }
            steps += 1;
            if steps == STEPS_PER_LOOKUP {
                first_dead = InlineKey::from_slice(key);
                // Going backward, a seek ends below its key.
                first_dead.extend((direction == Direction::Backward).then_some(0));
            }
            if steps % STEPS_PER_LOOKUP == 0 && self.stretch.is_none() {
                self.stretch = stretches.find(Included(key), query.seq, query.time_ms);
            }
            self.pass_over(query)?;
        };
        if steps > 0 {
            stretches.steps.mine().add(steps);
        }
        // A scan that leaves out partitions proves nothing about their keys.
        if steps >= steps_to_prove && query.skips_partition.is_empty() {
            let range = dead_range(query, direction, sought.unwrap_or(Some(&first_dead)), live_key);
            if !range.is_empty() {
                stretches.add(range, query.seq, query.time_ms, || query.view.entries());
            }
        }
        Ok(live_key.is_some())
    }

    /// Deals with a top entry that is dead or too new to see. If a dead stretch or a range tombstone
    /// covers it, its input skips all that they cover.
    fn pass_over(&mut self, query: &Query) -> Result<()> {
        let input = self.merge.top().expect("there is a top entry");
        let (key, version) = input.entry_at(query.seq);
        let written = version.map_or(u64::MAX, |version| version.seq);
        let stretch = self.stretch.as_ref().map(|it| (it.skips_up_to(query.seq), &it.range));
        let covering = stretch.filter(|&(seq, _)| written <= seq).or_else(|| {
            let tombstone = query.view.covering(key, written, query.seq)?;
            Some((tombstone.seq - 1, &tombstone.range))
        });
        match covering {
            Some((seq, range)) => self.merge.skip_older(seq, range.end(self.direction)),
            None if version.is_none() => self.merge.step(),
            None => self.merge.step_past_key(),
        }
    }

    /// The live key that the scan is on, whether it has been returned or not.
    #[inline]
    fn live_key(&self) -> Option<&[u8]> {
        Some(self.merge.top().filter(|_| self.state != State::Ended)?.key())
    }

    /// Whether the scan has yet to come to the live key `key`, or to return it.
    #[inline(never)]
    pub fn has_ahead(&self, key: &[u8]) -> bool {
        self.live_key().is_some_and(|top| match top == key {
            true => self.state == State::Waiting,
            false => (top < key) == (self.direction == Direction::Forward),
        })
    }

    /// Undoes the last successful [`Scan::advance`].
    pub fn put_back(&mut self) {
        self.state = State::Waiting;
    }

    /// The entry that the last successful [`Scan::advance`] found.
    #[inline(never)]
    pub fn current(&self, query: &Query) -> Option<(&[u8], Version<'_>)> {
        let is_taken = matches!(self.state, State::Taken | State::TakenFirst);
        let (key, version) = self.merge.top().filter(|_| is_taken)?.entry_at(query.seq);
        Some((key, version?))
    }

    /// The key and the value of [`Scan::current`], right after a successful [`Scan::advance`].
    #[inline(always)]
    pub fn current_pair(&self, query: &Query) -> Option<(&[u8], &[u8])> {
        match self.merge.top()?.plain_at(query.seq) {
            Some(cursor) => Some(cursor.plain_entry()),
            None => {
                self.current(query).and_then(|(key, version)| Some((key, version.kind.value()?)))
            }
        }
    }
}

/// The keys that a scan has passed between a seek to `from` and `live_key`, or the end of its range.
fn dead_range(
    query: &Query,
    direction: Direction,
    from: Option<&[u8]>,
    live_key: Option<&[u8]>,
) -> KeyRange {
    match direction {
        Direction::Forward => KeyRange {
            low: from.unwrap_or_default().into(),
            high: live_key.or(query.range.high.as_deref()).map(Vec::from),
        },
        Direction::Backward => KeyRange {
            low: live_key.map_or_else(|| query.range.low.to_vec(), next_key),
            high: from.map(Vec::from),
        },
    }
}
