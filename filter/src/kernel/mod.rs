//! The innermost steps of a query, in a portable form and a vector form that agree bit for bit.
#![allow(unsafe_code)]

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::LazyLock;
use std::{array, fmt};

/// A cache line of a Bloom filter: eight sectors, each a little-endian 64-bit word.
pub(crate) type Line = [u8; 64];
/// Eight columns of a Ribbon block: for each, a little-endian word with one bit for each of 16 slots.
pub(crate) type Columns = [u8; 16];

/// Where in a seed lie the 6 bits that pick each sector's bit. Its top 3 bits pick the sectors.
const FIELD_SHIFTS: [u64; 8] = [13, 19, 25, 31, 37, 43, 49, 55];

/// In how many of a line's sectors a key has a bit. They are neighbours, counted round in a ring.
#[repr(align(64))]
pub(crate) struct Sectors {
    /// 1 for a sector that is used and 0 for one that is not.
    used: Ring,
    /// The opposite, which spares the portable kernel an instruction a sector.
    unused: Ring,
}

/// A flag for each sector, twice round, so that any turn of the ring is a slice.
struct Ring([u64; 16]);

impl Sectors {
    /// `count` is from 1 to 8.
    pub fn of(count: u8) -> &'static Self {
        static ALL: LazyLock<[Sectors; 8]> = LazyLock::new(|| {
            array::from_fn(|last| {
                let used = array::from_fn(|sector| u64::from(sector % 8 <= last));
                Sectors { used: Ring(used), unused: Ring(used.map(|flag| flag ^ 1)) }
            })
        });
        &ALL[usize::from(count) - 1]
    }
}

impl Ring {
    #[inline(always)]
    fn turned_by(&self, seed: u64) -> &[u64; 8] {
        self.0[(seed >> 61) as usize..].first_chunk().expect("a turn of at most 7")
    }
}

/// The instructions that a filter runs on. Every kernel gives the same answers and the same bytes.
///
/// Filters choose [`Kernel::best`] themselves. Name one only to compare them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel(Isa);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Isa {
    Portable,
    /// Made only after `x86::is_supported` has said yes, which every `unsafe` below relies on.
    #[cfg(target_arch = "x86_64")]
    Avx2,
}

impl Kernel {
    /// Plain Rust, for any CPU.
    pub const PORTABLE: Self = Self(Isa::Portable);

    /// The fastest kernel that this CPU runs.
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if x86::is_supported() {
            return Self(Isa::Avx2);
        }
        Self::PORTABLE
    }

    /// Runs a loop compiled for this kernel's instructions, choosing once rather than at each step.
    /// Mark `work`, and what it calls, `#[inline(always)]`.
    #[inline(always)]
    pub(crate) fn run<R>(self, work: impl FnOnce(Self) -> R) -> R {
        match self.0 {
            Isa::Portable => work(Self::PORTABLE),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the CPU has these instructions; see `Isa::Avx2`.
            Isa::Avx2 => unsafe {
                x86::run(
                    #[inline(always)]
                    || work(Self(Isa::Avx2)),
                )
            },
        }
    }

    /// Whether `line` has every bit that `seed` picks.
    #[inline(always)]
    pub(crate) fn has_bits(self, line: &Line, seed: u64, sectors: &Sectors) -> bool {
        match self.0 {
            Isa::Portable => portable::has_bits(line, seed, sectors),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the CPU has these instructions; see `Isa::Avx2`.
            Isa::Avx2 => unsafe { x86::has_bits(line, seed, sectors) },
        }
    }

    /// Sets the bits that `seed` picks, and returns whether they were all set already.
    #[inline(always)]
    pub(crate) fn set_bits(self, line: &mut Line, seed: u64, sectors: &Sectors) -> bool {
        match self.0 {
            Isa::Portable => portable::set_bits(line, seed, sectors),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the CPU has these instructions; see `Isa::Avx2`.
            Isa::Avx2 => unsafe { x86::set_bits(line, seed, sectors) },
        }
    }

    /// For each of eight columns, the XOR of the slots that `coefficient` picks from four blocks.
    #[inline(always)]
    pub(crate) fn parities(self, blocks: [&Columns; 4], coefficient: u64) -> u32 {
        match self.0 {
            Isa::Portable => portable::parities(blocks, coefficient),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: every x86-64 CPU has SSE2.
            Isa::Avx2 => unsafe { x86::parities(blocks, coefficient) },
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self.0 {
            Isa::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => "avx2",
        })
    }
}
