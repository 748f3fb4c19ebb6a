//! The stretches of objects that have been asked for, and their bytes once those have come.
//!
//! This does for a bucket what the page cache does for a disk: a hint starts a request, and the read
//! that follows finds its bytes here. The oldest pieces make room for new ones.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::failure::Failure;

const CAPACITY_BYTES: u64 = 64 << 20;
/// A longer stretch is split, so that its parts come in parallel.
const MAX_PIECE_BYTES: u64 = 4 << 20;
/// What keeping track of a piece takes.
const OVERHEAD_BYTES: u64 = 256;
/// Two stretches are asked for as one if no more than this lies between them.
const MAX_GAP_BYTES: u64 = 16 << 10;

/// What one request fetches.
pub struct Piece {
    pub object: Arc<str>,
    pub range: Range<u64>,
    pub bytes: OnceLock<Result<Box<[u8]>, Failure>>,
}

impl Piece {
    fn weight(&self) -> u64 {
        self.range.end - self.range.start + OVERHEAD_BYTES
    }
}

#[derive(Default)]
pub struct Pieces {
    /// Each object's pieces by their start. They don't overlap.
    by_object: HashMap<Arc<str>, BTreeMap<u64, Arc<Piece>>>,
    /// Oldest first. Some may have been replaced or forgotten, and still count.
    queue: VecDeque<Arc<Piece>>,
    weight: u64,
}

/// Why a stretch is wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// It is left out if there is no room.
    Hint,
    Read,
}

/// `ranges`, which are in order, with neighbours joined.
pub fn join(ranges: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut joined = ranges.to_vec();
    joined.dedup_by(|next, last| {
        let is_near = next.start <= last.end + MAX_GAP_BYTES;
        last.end = if is_near { last.end.max(next.end) } else { last.end };
        is_near
    });
    joined
}

impl Pieces {
    /// The pieces that make up `range`, in order. Those that are new are also given to `fetch`.
    pub fn cover(
        &mut self,
        object: &Arc<str>,
        range: Range<u64>,
        need: Need,
        mut fetch: impl FnMut(Arc<Piece>),
    ) -> Vec<Arc<Piece>> {
        let (mut cover, mut at) = (Vec::new(), range.start);
        while at < range.end {
            let piece = match self.find(object, at) {
                Ok(piece) => piece,
                Err(next_start) => {
                    let range = at..range.end.min(next_start).min(at + MAX_PIECE_BYTES);
                    let piece =
                        Arc::new(Piece { object: object.clone(), range, bytes: OnceLock::new() });
                    if !self.keep(&piece) && need == Need::Hint {
                        break;
                    }
                    fetch(piece.clone());
                    piece
                }
            };
            at = piece.range.end;
            cover.push(piece);
        }
        cover
    }

    /// The piece that holds the byte `at`, or else where the next one starts. One that has failed is
    /// dropped, so that its bytes are asked for anew.
    fn find(&mut self, object: &str, at: u64) -> Result<Arc<Piece>, u64> {
        let pieces = self.by_object.get_mut(object).ok_or(u64::MAX)?;
        let before = pieces.range(..=at).next_back().map(|(_, piece)| piece.clone());
        if let Some(piece) = before.filter(|piece| at < piece.range.end) {
            if piece.bytes.get().is_none_or(Result::is_ok) {
                return Ok(piece);
            }
            pieces.remove(&piece.range.start);
        }
        Err(pieces.range(at..).next().map_or(u64::MAX, |(&start, _)| start))
    }

    /// Keeps `piece`, unless the room is taken by pieces that are still on their way.
    fn keep(&mut self, piece: &Arc<Piece>) -> bool {
        while self.weight + piece.weight() > CAPACITY_BYTES {
            let Some(oldest) = self.queue.pop_front_if(|it| it.bytes.get().is_some()) else {
                return false;
            };
            self.weight -= oldest.weight();
            let Some(pieces) = self.by_object.get_mut(&oldest.object) else { continue };
            if pieces.get(&oldest.range.start).is_some_and(|kept| Arc::ptr_eq(kept, &oldest)) {
                pieces.remove(&oldest.range.start);
            }
            if pieces.is_empty() {
                self.by_object.remove(&oldest.object);
            }
        }
        self.weight += piece.weight();
        self.queue.push_back(piece.clone());
        let pieces = self.by_object.entry(piece.object.clone()).or_default();
        pieces.insert(piece.range.start, piece.clone());
        true
    }

    pub fn forget(&mut self, object: &str) {
        self.by_object.remove(object);
    }

    /// How far a scan may ask ahead. The objects that are being read share a quarter of the room, so
    /// that a merge of many does not push out its own pieces before it has come to them.
    pub fn read_ahead_bytes(&self) -> u64 {
        (CAPACITY_BYTES / 4 / self.by_object.len().max(1) as u64).max(128 << 10)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stretches that are fetched for `range`. They come at once, unless `outcome` is `None`.
    fn ask(
        pieces: &mut Pieces,
        range: Range<u64>,
        need: Need,
        outcome: Option<bool>,
    ) -> Vec<(u64, u64)> {
        let mut fetched = Vec::new();
        pieces.cover(&"table".into(), range, need, |piece| {
            fetched.push((piece.range.start, piece.range.end));
            if let Some(is_ok) = outcome {
                piece.bytes.get_or_init(|| is_ok.then(Box::default).ok_or(Failure::other("lost")));
            }
        });
        fetched
    }

    #[test]
    fn only_gaps_and_failures_are_fetched() {
        let pieces = &mut Pieces::default();
        ask(pieces, 10..20, Need::Hint, Some(true));
        ask(pieces, 30..40, Need::Hint, None);
        ask(pieces, 50..60, Need::Hint, Some(false));
        assert_eq!(ask(pieces, 0..60, Need::Read, None), [(0, 10), (20, 30), (40, 50), (50, 60)]);
        assert_eq!(ask(pieces, 5..55, Need::Read, None), []);
        assert_eq!(join(&[0..10, 5..8, 4000..5000, 90_000..90_001]), [0..5000, 90_000..90_001]);
    }

    #[test]
    fn hints_stop_at_the_capacity_and_reads_do_not() {
        let pieces = &mut Pieces::default();
        assert_eq!(ask(pieces, 0..1 << 30, Need::Hint, None).len(), 15);
        assert_eq!(ask(pieces, 1 << 30..2 << 30, Need::Read, None).len(), 256);
        let pieces = &mut Pieces::default();
        assert_eq!(ask(pieces, 0..1 << 30, Need::Hint, Some(true)).len(), 256);
        assert_eq!(pieces.by_object["table"].len(), 15);
    }
}
