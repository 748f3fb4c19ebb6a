//! Maps the keys of a segment to numbered cells, keeping their order.
//!
//! What follows the prefix that the keys share is their tail. Each position in the tails is a
//! column, with its own alphabet. A byte's rank in that alphabet is a digit, and the digits are read
//! as one mixed-radix number. So hex digits, decimal digits and fixed separators waste no cells.
//! A tail that ends early is padded with the digit 0.
//!
//! The last column's digits are merged into fewer parts, to fit the budget. No cell ever straddles
//! two values of an earlier column, so an absent ID shares none with the IDs beside it.

/// The most columns that a grid has.
pub(super) const MAX_COLUMNS: usize = 32;
/// With fewer numbers than this, one more column cannot overflow.
const MAX_NUMBERS: u64 = 1 << 55;
/// An alphabet's gap lies about this byte, which has the digits below it and the letters above.
const GAP_BYTE: u8 = b'@';

/// How an upper bound treats the keys that equal it or start with it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Excluded,
    Included,
    /// Every key that starts with the bound is included.
    Prefix,
}

/// The bytes that a column may hold: a run of values with at most one gap in it.
#[derive(Clone, Copy)]
struct Alphabet {
    min: u8,
    max: u8,
    gap_start: u8,
    gap_len: u8,
}

impl From<[u8; 4]> for Alphabet {
    #[inline(always)]
    fn from([min, max, gap_start, gap_len]: [u8; 4]) -> Self {
        Self { min, max, gap_start, gap_len }
    }
}

impl Alphabet {
    #[inline(always)]
    fn radix(self) -> u64 {
        u64::from(self.max.wrapping_sub(self.min).wrapping_sub(self.gap_len)) + 1
    }

    /// How many of its bytes are less than `byte`, which is at most `max`.
    #[inline(always)]
    fn rank(self, byte: u8) -> u8 {
        let skipped = byte.saturating_sub(self.gap_start).min(self.gap_len);
        byte.saturating_sub(self.min).wrapping_sub(skipped)
    }

    #[inline(always)]
    fn contains(self, byte: u8) -> bool {
        (byte >= self.min)
            & (byte <= self.max)
            & (byte.wrapping_sub(self.gap_start) >= self.gap_len)
    }

    /// The digit in column `at` of a tail that the alphabet was made from.
    #[inline(always)]
    fn digit(self, tail: &[u8], at: usize) -> u64 {
        self.rank(tail.get(at).copied().unwrap_or(0)).into()
    }
}

/// The alphabets of all the columns that a segment's grid could use.
pub(super) struct Columns {
    alphabets: [[u8; 4]; MAX_COLUMNS],
    shortest_tail: u8,
}

impl Columns {
    /// Each of `tails` is a tail's length, and bytes that start with it.
    #[inline(always)]
    pub fn of<'a>(tails: impl Iterator<Item = (usize, &'a [u8; MAX_COLUMNS])>) -> Self {
        const MASKS: [[u8; MAX_COLUMNS]; 2] = [[0xff; MAX_COLUMNS], [0; MAX_COLUMNS]];
        let (mut min, mut max) = ([u8::MAX; MAX_COLUMNS], [0; MAX_COLUMNS]);
        // Counting up from `GAP_BYTE` and wrapping round, the least and greatest flank the gap.
        let (mut above, mut below) = (min, max);
        let mut shortest_tail = usize::MAX;
        for (len, bytes) in tails {
            shortest_tail = shortest_tail.min(len);
            let mask = &MASKS.as_flattened()[MAX_COLUMNS.saturating_sub(len)..][..MAX_COLUMNS];
            for at in 0..MAX_COLUMNS {
                let turned = bytes[at].wrapping_sub(GAP_BYTE);
                min[at] = min[at].min(bytes[at] | !mask[at]);
                max[at] = max[at].max(bytes[at] & mask[at]);
                above[at] = above[at].min(turned | !mask[at]);
                below[at] = below[at].max(turned & mask[at]);
            }
        }
        let alphabets = std::array::from_fn(|at| {
            if min[at] < GAP_BYTE && GAP_BYTE <= max[at] {
                let gap_start = below[at].wrapping_add(GAP_BYTE) + 1;
                [min[at], max[at], gap_start, above[at] + GAP_BYTE - gap_start]
            } else {
                // A column that no tail reaches has the one byte 0.
                [min[at].min(max[at]), max[at], 0, 0]
            }
        });
        Self { alphabets, shortest_tail: shortest_tail as u8 }
    }

    /// The finest grid that has at most `cells` from the tail `first` to the tail `last`.
    pub fn grid(&self, first: &[u8], last: &[u8], cells: u64) -> Grid<'_> {
        let grid = |columns, parts| Grid {
            alphabets: &self.alphabets[..columns],
            parts,
            shortest_tail: self.shortest_tail,
        };
        let (mut finest, mut low, mut high) = (grid(1, 1), 0, 0);
        for (at, alphabet) in self.alphabets.into_iter().map(Alphabet::from).enumerate() {
            let (radix, most_parts) = (alphabet.radix(), cells / (high - low + 1));
            low = low * radix + alphabet.digit(first, at);
            high = high * radix + alphabet.digit(last, at);
            let parts = if high - low < cells { radix } else { most_parts };
            if parts > 1 {
                finest = grid(at + 1, parts as u32);
            }
            if parts < radix || high >= MAX_NUMBERS {
                break;
            }
        }
        finest
    }
}

/// The map from tails to cells. One read from wrong bytes gives wrong cells, but never panics.
#[derive(Clone, Copy)]
pub(super) struct Grid<'a> {
    /// One or more.
    pub alphabets: &'a [[u8; 4]],
    /// How many parts the last column's digits are merged into: from 1 to its radix.
    pub parts: u32,
    pub shortest_tail: u8,
}

const BATCH_COLUMNS: usize = 4;

/// Some columns of a grid as tables, for numbering many tails.
pub(super) struct Batch {
    /// The last column comes first.
    pub columns: [usize; BATCH_COLUMNS],
    /// What each byte in each column adds to a tail's number, modulo 2^32.
    values: [[u32; 256]; BATCH_COLUMNS],
}

impl Batch {
    /// What the columns add for the tail that is the first `len` of `bytes`.
    #[inline(always)]
    pub fn value(&self, bytes: &[u8; MAX_COLUMNS], len: usize) -> u32 {
        self.columns.iter().zip(&self.values).fold(0, |sum, (&at, values)| {
            let byte = std::hint::select_unpredictable(at < len, bytes[at % MAX_COLUMNS], 0);
            sum.wrapping_add(values[usize::from(byte)])
        })
    }
}

/// The digits of the first few columns, and the number that they make.
#[derive(Clone, Copy, Default)]
pub(super) struct Digits {
    columns: usize,
    number: u64,
    /// The number before the last digit was added.
    upper: u64,
    last: u64,
}

impl Digits {
    #[inline(always)]
    fn push(&mut self, alphabet: Alphabet, digit: u64) {
        let number = self.number.wrapping_mul(alphabet.radix()).wrapping_add(digit);
        *self = Self { columns: self.columns + 1, number, upper: self.number, last: digit };
    }
}

impl Grid<'_> {
    /// The number of a tail that the grid was made from.
    pub fn number(self, tail: &[u8]) -> u64 {
        self.start(Digits::default(), tail)
    }

    /// Calls `add` with the columns that vary, a few at a time.
    #[inline(always)]
    pub fn for_each_batch(self, mut add: impl FnMut(&Batch)) {
        const EMPTY: Batch =
            Batch { columns: [0; BATCH_COLUMNS], values: [[0; 256]; BATCH_COLUMNS] };
        let (mut batch, mut filled, mut weight) = (EMPTY, 0, 1u32);
        for (at, alphabet) in self.alphabets.iter().map(|&it| Alphabet::from(it)).enumerate().rev()
        {
            let is_last = at + 1 == self.alphabets.len();
            let radix = if is_last { self.parts } else { alphabet.radix() as u32 };
            if radix == 1 {
                continue;
            }
            if filled == BATCH_COLUMNS {
                add(&batch);
                (batch, filled) = (EMPTY, 0);
            }
            batch.columns[filled] = at;
            for byte in alphabet.min..=alphabet.max {
                let digit = alphabet.rank(byte).into();
                let digit = if is_last { self.part(digit) } else { digit };
                batch.values[filled][usize::from(byte)] = weight.wrapping_mul(digit as u32);
            }
            (filled, weight) = (filled + 1, weight.wrapping_mul(radix));
        }
        add(&batch);
    }

    /// Goes on from `digits` through `tail`, for as long as its bytes are in the alphabets.
    #[inline(always)]
    pub fn read(self, mut digits: Digits, tail: &[u8]) -> Digits {
        while let (Some(&alphabet), Some(&byte)) =
            (self.alphabets.get(digits.columns), tail.get(digits.columns))
        {
            let alphabet = Alphabet::from(alphabet);
            if !alphabet.contains(byte) {
                break;
            }
            digits.push(alphabet, alphabet.rank(byte).into());
        }
        digits
    }

    /// The first cell in which a key can be at or above `low`. `known` was read from a start of it.
    #[inline(always)]
    pub fn start(self, known: Digits, low: &[u8]) -> u64 {
        let (Digits { upper, last, .. }, _) = self.place(known, low, End::Included);
        upper.wrapping_mul(self.parts.into()).wrapping_add(self.part(last))
    }

    /// The first cell from which no key can be within the upper bound `high`.
    #[inline(always)]
    pub fn end(self, known: Digits, high: &[u8], end: End) -> u64 {
        let (Digits { upper, last, .. }, is_included) = self.place(known, high, end);
        let parts =
            (last + u64::from(is_included)).checked_sub(1).map_or(0, |it| self.part(it) + 1);
        upper.wrapping_mul(self.parts.into()).wrapping_add(parts)
    }

    /// The digits of a bound, in every column. Keys with a lower number are below the bound, and
    /// keys with a higher one are above it. The flag says whether a key with the very same number
    /// may be within an upper bound.
    ///
    /// A byte outside its alphabet counts as the next one that is in it, followed by zeros. Past the
    /// whole alphabet the digit is the radix, which carries.
    #[inline(always)]
    fn place(self, known: Digits, tail: &[u8], end: End) -> (Digits, bool) {
        let mut digits = self.read(known, tail);
        let matched = digits.columns;
        // A key that stops within the matched bytes is padded to the same number as the bound.
        let may_stop_by = |len| usize::from(self.shortest_tail) <= len;
        let alphabet = self.alphabets.get(matched).map(|&it| Alphabet::from(it));
        let is_included = match (alphabet, tail.get(matched), end) {
            (None, Some(_), _) | (None, None, End::Prefix) => return (digits, true),
            (_, None, End::Included) => may_stop_by(matched),
            (_, None, End::Excluded) => matched > 0 && may_stop_by(matched - 1),
            (Some(alphabet), Some(&byte), _) if byte <= alphabet.max => {
                digits.push(alphabet, alphabet.rank(byte).into());
                byte < alphabet.min && may_stop_by(matched)
            }
            (Some(alphabet), ..) => {
                digits.push(alphabet, alphabet.radix());
                false
            }
        };
        for &alphabet in &self.alphabets[digits.columns..] {
            digits.push(alphabet.into(), 0);
        }
        (digits, is_included)
    }

    /// Which part a digit of the last column is in: `digit × parts / radix`, rounded down.
    #[inline(always)]
    fn part(self, digit: u64) -> u64 {
        let radix = Alphabet::from(self.alphabets[self.alphabets.len() - 1]).radix();
        (digit * u64::from(self.parts) * u64::from(RECIPROCALS[radix as usize - 1])) >> 24
    }
}

/// 2^24 over each radix from 1, rounded up. That divides any number up to 2^16 exactly.
static RECIPROCALS: [u32; 256] = {
    let (mut all, mut at) = ([0; 256], 0);
    while at < all.len() {
        all[at] = (1u32 << 24).div_ceil(at as u32 + 1);
        at += 1;
    }
    all
};
