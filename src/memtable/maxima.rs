//! Finding the next number above a threshold in a long list, without reading those between.

use skipstone_sstable::Direction;

const FANOUT: usize = 16;

/// The greatest of each group of numbers, the greatest of each group of those, and so on.
pub(super) struct Maxima(Vec<Vec<u32>>);

impl Maxima {
    pub fn new<T>(items: &[T], number: impl Fn(&T) -> u32) -> Self {
        fn level<T>(below: &[T], number: impl Fn(&T) -> u32) -> Option<Vec<u32>> {
            let greatest = |group: &[T]| group.iter().map(&number).fold(0, u32::max);
            (below.len() > FANOUT).then(|| below.chunks(FANOUT).map(greatest).collect())
        }
        Self(std::iter::successors(level(items, number), |below| level(below, |&it| it)).collect())
    }

    /// The nearest position from `start` on whose number is above `threshold`. `number_at` gives
    /// the `len` numbers that this was made from.
    pub fn next_above(
        &self,
        threshold: u32,
        start: usize,
        direction: Direction,
        len: usize,
        number_at: impl Fn(usize) -> u32,
    ) -> Option<usize> {
        let get = |level: usize, at: usize| match level.checked_sub(1) {
            None => (at < len).then(|| number_at(at)),
            Some(level) => self.0[level].get(at).copied(),
        };
        let len_of = |level: usize| level.checked_sub(1).map_or(len, |level| self.0[level].len());
        let is_forward = direction == Direction::Forward;
        let (stride, entry) = if is_forward { (1, 0) } else { (-1, FANOUT - 1) };
        let (mut level, mut at) = (0, start);
        loop {
            if get(level, at)? <= threshold {
                at = at.checked_add_signed(stride)?;
                // At the edge of a group, one number above it stands for it all.
                if at % FANOUT == entry && level < self.0.len() {
                    (level, at) = (level + 1, at / FANOUT);
                }
            } else if level == 0 {
                return Some(at);
            } else {
                level -= 1;
                at = (at * FANOUT + entry).min(len_of(level) - 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn it_finds_what_a_walk_finds_and_reads_two_groups_at_most() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in [1, 16, 17, 256, 257, 5000] {
            let numbers: Vec<u32> = (0..len).map(|_| rng.u32(..).trailing_zeros()).collect();
            let maxima = Maxima::new(&numbers, |&number| number);
            for (start, threshold) in (0..300).map(|_| (rng.usize(..len), rng.u32(..14))) {
                let is_above = |at: &usize| numbers[*at] > threshold;
                for (direction, walked) in [
                    (Direction::Forward, (start..len).find(is_above)),
                    (Direction::Backward, (0..=start).rfind(is_above)),
                ] {
                    let reads = Cell::new(0);
                    let read = |at: usize| {
                        reads.update(|reads| reads + 1);
                        numbers[at]
                    };
                    assert_eq!(maxima.next_above(threshold, start, direction, len, read), walked);
                    assert!(reads.get() <= 2 * FANOUT);
                }
            }
        }
    }
}
