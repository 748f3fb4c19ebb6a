//! Asking a filter that is not in memory, by reading only the few bytes that a key needs.

use crate::Kind;
use crate::bloom::{self, LINE_BYTES};
use crate::error::{Error, ensure};
use crate::format::Header;
use crate::kernel::{Columns, Kernel, Sectors};
use crate::ribbon::{self, MAX_WINDOW_BYTES, Window};

/// What it takes to find a key in a serialised [`Filter`](crate::Filter) that stays on disk.
///
/// A filter's checksum covers all its bytes, so a `Shape` cannot check it. The caller must vouch for
/// what it reads. Wrong bytes can give wrong answers, but no panic and no read out of range.
#[derive(Clone, Debug)]
pub struct Shape {
    header: Header,
    layout: Layout,
    kernel: Kernel,
}

#[derive(Clone, Debug)]
enum Layout {
    Bloom(bloom::Layout),
    /// With as many of the thresholds' codes as the prefix held.
    Ribbon(ribbon::Layout, Box<[u8]>),
}

impl Shape {
    /// How much of a filter's start [`parse`](Self::parse) needs. It holds all the thresholds of a
    /// Ribbon of up to about 480,000 keys.
    pub const PREFIX_BYTES: usize = 1000;

    /// Reads the first `min(total_len, PREFIX_BYTES)` bytes of a filter that has `total_len`.
    pub fn parse(prefix: &[u8], total_len: usize) -> Result<Self, Error> {
        ensure(prefix.len() >= total_len.min(Self::PREFIX_BYTES), "they are cut short")?;
        let mut fields = prefix;
        let header = Header::read(&mut fields)?;
        let layout = match Kind::of(header)? {
            Kind::Bloom => Layout::Bloom(bloom::Layout::read(fields, total_len)?),
            Kind::Ribbon => {
                let layout = ribbon::Layout::read(fields, total_len)?;
                let codes = prefix[layout.codes_at..layout.blocks_at.min(prefix.len())].into();
                Layout::Ribbon(layout, codes)
            }
        };
        Ok(Self { header, layout, kernel: Kernel::best() })
    }

    /// Which kind of filter this is.
    pub fn kind(&self) -> Kind {
        match self.layout {
            Layout::Bloom(_) => Kind::Bloom,
            Layout::Ribbon(..) => Kind::Ribbon,
        }
    }

    /// The number of keys.
    pub fn keys(&self) -> u64 {
        self.header.keys
    }

    /// The share of absent keys that get a "maybe".
    pub fn expected_rate(&self) -> f64 {
        self.header.rate
    }

    /// The filter's answer for `hash`. `read(offset, buffer)` fills `buffer` from that offset of the
    /// filter's bytes.
    ///
    /// A Bloom filter takes one read for each of the key's lines, which is one at ordinary rates. A
    /// Ribbon takes one, after one for each threshold that lies beyond the prefix.
    pub fn contains_hash_with<E>(
        &self,
        hash: u64,
        mut read: impl FnMut(usize, &mut [u8]) -> Result<(), E>,
    ) -> Result<bool, E> {
        match &self.layout {
            Layout::Bloom(layout) => {
                let mut line = [0; LINE_BYTES];
                for probe in layout.probes_of(hash) {
                    read(probe.line * LINE_BYTES, &mut line)?;
                    if !self.kernel.has_bits(&line, probe.seed, Sectors::of(layout.probes)) {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            Layout::Ribbon(layout, codes) => {
                let found = layout.locate(hash, |index| match codes.get(index) {
                    Some(&byte) => Ok(byte),
                    None => {
                        let mut byte = [0];
                        read(layout.codes_at + index, &mut byte).map(|()| byte[0])
                    }
                })?;
                let Some((block, key)) = found else { return Ok(false) };
                let window = layout.window(block);
                let mut blocks = [0; MAX_WINDOW_BYTES + size_of::<Columns>()];
                if window.columns > 0 {
                    read(window.offset, &mut blocks[..window.len()])?;
                }
                Ok(Window { offset: 0, ..window }.satisfies(self.kernel, &blocks, key))
            }
        }
    }
}
