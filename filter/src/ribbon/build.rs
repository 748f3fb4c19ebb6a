//! Building a Ribbon: sort the keys, band them layer by layer, choose the columns, and solve.
//!
//! `PlainRibbon::build` in `plain.rs` shows the same steps with no threads and no tuning.

use std::num::NonZero;
use std::thread;

use super::band::{BUCKET_REACH_SLOTS, Matrix, Segment};
use super::layout::{BLOCK_SLOTS, BUCKET_SLOTS, Key, Layer, MAX_LAYERS, REACH_BLOCKS, THRESHOLDS};
use super::sort::sort_distinct;
use super::{Ribbon, parallel, sizing, solve};
use crate::format::{HEADER_BYTES, Header, Tag};
use crate::hash::hash_each;
use crate::memory::Buffer;
use crate::{Error, Kernel, Target};

/// Once this few keys are left, they go in a last layer that is made large enough to bump none.
const LAST_LAYER_KEYS: usize = 128;
/// The slots in a segment, which is the work that a thread takes at a time. Each segment wastes
/// about a bucket of slots.
const SEGMENT_SLOTS: usize = 1 << 20;
/// Starting a thread for fewer keys than this costs more than it saves.
const KEYS_PER_THREAD: usize = 1 << 19;
/// The code of the threshold that bumps every key of a bucket.
const BUMP_ALL: u8 = THRESHOLDS.len() as u8 - 1;

/// The trade between a Ribbon's size and its build time. Queries work the same way with either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effort {
    /// Fills nearly every slot.
    #[default]
    Compact,
    /// Leaves a few percent of the slots empty, and so builds sooner.
    Fast,
}

impl Effort {
    /// Below 1, a layer is overloaded: it bumps the keys left over, and almost no slot stays empty.
    fn slots_per_key(self) -> f64 {
        match self {
            Self::Compact => 0.93,
            Self::Fast => 1.04,
        }
    }
}

/// The settings for building a [`Ribbon`]. Only the target and the effort affect its bytes.
///
/// ```
/// use skipstone_filter::{Effort, Ribbon, Target};
///
/// let builder = Ribbon::builder(Target::BitsPerKey(7.5)).effort(Effort::Fast).threads(1);
/// let ribbon = builder.build_from_keys((0..10_000_u32).map(u32::to_le_bytes))?;
/// assert!(ribbon.contains(77_u32.to_le_bytes()));
/// # Ok::<(), skipstone_filter::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RibbonBuilder {
    target: Target,
    effort: Effort,
    threads: Option<usize>,
    kernel: Kernel,
}

impl RibbonBuilder {
    pub(super) fn new(target: Target) -> Self {
        Self { target, effort: Effort::default(), threads: None, kernel: Kernel::best() }
    }

    /// Trades space for build time.
    pub fn effort(self, effort: Effort) -> Self {
        Self { effort, ..self }
    }

    /// The most threads to use, the caller's included. By default a large filter uses every core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The kernel that builds the filter and then answers its queries.
    pub fn kernel(self, kernel: Kernel) -> Self {
        Self { kernel, ..self }
    }

    /// A filter of `keys`, which may repeat and come in any order.
    pub fn build_from_keys(
        self,
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Ribbon, Error> {
        self.build_from_hashes(hash_each(keys))
    }

    /// [`build_from_keys`](Self::build_from_keys) for keys that are already [hashed](crate::hash()).
    /// A `Vec` is reused, not copied.
    pub fn build_from_hashes(self, hashes: impl IntoIterator<Item = u64>) -> Result<Ribbon, Error> {
        self.target.validate()?;
        self.build(hashes.into_iter().map(|hash| Key::mix(hash).0).collect())
    }

    fn build(self, mut keys: Vec<u64>) -> Result<Ribbon, Error> {
        let threads = self.threads_for(keys.len());
        sort_distinct(&mut keys, threads)?;
        keys.shrink_to_fit();
        let count = keys.len() as u64;
        let Banding { layers, codes, mut matrix, .. } = Banding::of(keys, self, threads)?;

        // An empty filter bumps every hash and so never reads a slot. Give it just one column.
        let target = if count == 0 { Target::Rate(0.5) } else { self.target };
        let (layout, rate) = sizing::fit(&layers, &codes, target)?;
        let header = Header { tag: Tag::Ribbon, keys: count, rate: rate.min(count as f64) };

        let mut bytes = Buffer::try_zeroed(layout.size_bytes())?;
        layout.write(&codes, &mut bytes[HEADER_BYTES..]);
        let rows = matrix.rows(0..(layout.blocks() + REACH_BLOCKS) * BLOCK_SLOTS)?;
        self.kernel.run(
            #[inline(always)]
            |_| solve::solve(&rows, &layout, &mut bytes),
        );
        header.seal(&mut bytes);
        Ok(Ribbon { bytes: bytes.freeze(), layout, kernel: self.kernel, header })
    }

    fn threads_for(self, keys: usize) -> usize {
        match keys / KEYS_PER_THREAD {
            0 | 1 => 1,
            useful => useful.min(
                self.threads
                    .unwrap_or_else(|| thread::available_parallelism().map_or(1, NonZero::get)),
            ),
        }
    }
}

/// The layers banded so far. They lie end to end in one matrix. A layer's equations reach a little
/// way into the next layer, which can still use the slots that they left empty.
struct Banding {
    layers: Vec<Layer>,
    /// Each bucket's threshold code.
    codes: Vec<u8>,
    matrix: Matrix,
    kernel: Kernel,
    threads: usize,
}

impl Banding {
    /// Bands sorted, distinct keys.
    fn of(mut keys: Vec<u64>, settings: RibbonBuilder, threads: usize) -> Result<Self, Error> {
        let matrix = Matrix::new(keys.len() + keys.len() / 12 + 3 * BUCKET_REACH_SLOTS)?;
        let kernel = settings.kernel;
        let mut banding = Self { layers: Vec::new(), codes: Vec::new(), matrix, kernel, threads };
        if keys.is_empty() {
            banding.layers.push(Layer::after(&[], 1));
            banding.codes.push(BUMP_ALL);
        }
        while !keys.is_empty() {
            let layers_left = MAX_LAYERS - banding.layers.len();
            if layers_left == 0 {
                return Err(Error::Invalid(format!(
                    "these hashes are too alike to fit a Ribbon's {MAX_LAYERS} layers"
                )));
            }
            let should_end = keys.len() <= LAST_LAYER_KEYS || layers_left == 1;
            if should_end && banding.try_last_layer(&keys)? {
                break;
            }
            let slots = keys.len() as f64 * settings.effort.slots_per_key();
            keys = banding.add_layer(&keys, (slots as usize / BLOCK_SLOTS).max(1))?;
            keys.iter_mut().for_each(|key| *key = Key::mix(*key).0);
            sort_distinct(&mut keys, threads)?;
        }
        Ok(banding)
    }

    /// Adds a layer of `blocks`, and returns the keys that it bumped.
    fn add_layer(&mut self, mut keys: &[u64], blocks: usize) -> Result<Vec<u64>, Error> {
        let layer = Layer::after(&self.layers, blocks);
        self.layers.push(layer);
        self.codes.resize(layer.end_bucket(), 0);
        let mut codes = &mut self.codes[layer.first_bucket..];
        let mut rows = self.matrix.rows(slots_reached(layer))?;
        let mut bumped = vec![Vec::new(); layer.slots.div_ceil(SEGMENT_SLOTS)];

        // Cut segments off the end. Between two lies a bucket that bumps all its keys, so that the
        // equations of the first end before those of the second begin.
        let mut segments = Vec::new();
        for (index, bumped) in bumped.iter_mut().enumerate().rev() {
            let start = index * SEGMENT_SLOTS;
            let mut keys_from = |position| {
                let at = keys.partition_point(|&key| layer.position(Key(key)) < position);
                keys.split_off(at..).expect("an index in range")
            };
            let keys = keys_from(start);
            let own_codes = codes.split_off_mut(start / BUCKET_SLOTS..).expect("a bucket in range");
            if let Some(gap) = codes.split_off_last_mut() {
                *gap = BUMP_ALL;
                bumped.extend_from_slice(keys_from(start - BUCKET_SLOTS));
            }
            let rows = rows.split_off(start);
            segments.push(Segment { layer, start, rows, keys, codes: own_codes, bumped });
        }
        let kernel = self.kernel;
        parallel::for_each(self.threads, segments, |segment| {
            kernel.run(
                #[inline(always)]
                |_| segment.band(),
            );
        });
        Ok(bumped.concat())
    }

    /// Adds the smallest layer that takes all of `keys`, or returns false and adds none.
    ///
    /// It gives up at about four slots a key. Keys that still do not fit probably have such similar
    /// hashes that they would collide at any size. The caller then bumps them, which mixes their
    /// hashes again.
    fn try_last_layer(&mut self, keys: &[u64]) -> Result<bool, Error> {
        let most_blocks = 4 * keys.len() / BLOCK_SLOTS + 16;
        let mut blocks = (keys.len() / BLOCK_SLOTS).saturating_sub(REACH_BLOCKS).max(1);
        while blocks <= most_blocks {
            let layer = Layer::after(&self.layers, blocks);
            let fitted = self.matrix.rows(slots_reached(layer))?.keep_if(|rows| {
                let (codes, mut bumped) =
                    (&mut vec![0; layer.slots.div_ceil(BUCKET_SLOTS)], Vec::new());
                Segment { layer, start: 0, rows, keys, codes, bumped: &mut bumped }.band();
                bumped.is_empty()
            });
            if fitted {
                self.layers.push(layer);
                self.codes.resize(layer.end_bucket(), 0);
                return Ok(true);
            }
            blocks += 1 + blocks / 16;
        }
        Ok(false)
    }
}

/// The rows that banding `layer` may touch.
fn slots_reached(layer: Layer) -> std::ops::Range<usize> {
    layer.first_block * BLOCK_SLOTS..layer.end_block() * BLOCK_SLOTS + BUCKET_REACH_SLOTS
}
