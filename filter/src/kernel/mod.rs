//! The innermost steps of a query, in a portable form and SIMD forms that agree bit for bit.
//!
//! A *kernel* is one such set of routines. `has_bits` and `set_bits` work on a line of a Bloom
//! filter (see `bloom/layout.rs`), and `parities` on the blocks of a Ribbon (see
//! `ribbon/layout.rs`).
#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::LazyLock;
use std::{array, fmt};

/// A cache line of a Bloom filter: eight sectors, each a little-endian 64-bit word.
pub(crate) type Line = [u8; 64];
/// Eight columns of a Ribbon block: for each, a little-endian word with one bit for each of 16
/// slots.
pub(crate) type Columns = [u8; 16];

/// A key's bit in sector `i` is number `seed >> FIELD_SHIFTS[i] & 63`. The seed's top 3 bits pick
/// which sectors the key uses.
const FIELD_SHIFTS: [u64; 8] = [13, 19, 25, 31, 37, 43, 49, 55];

/// Which of a line's eight sectors a key uses: a fixed number of neighbouring ones, wrapping round
/// from the last to the first. The key's seed rotates this pattern.
#[repr(align(64))]
pub(crate) struct Sectors {
    /// 1 for a sector that is used and 0 for one that is not.
    used: SectorFlags,
    /// The opposite, which spares the portable kernel an instruction a sector.
    unused: SectorFlags,
}

/// A flag for each sector, stored twice over, so that any rotation of the eight is a slice.
struct SectorFlags([u64; 16]);

impl Sectors {
    /// The pattern for keys that use `count` sectors, from 1 to 8.
    pub fn of(count: u8) -> &'static Self {
        static ALL: LazyLock<[Sectors; 8]> = LazyLock::new(|| {
            array::from_fn(|last| {
                let used = array::from_fn(|sector| u64::from(sector % 8 <= last));
                Sectors { used: SectorFlags(used), unused: SectorFlags(used.map(|flag| flag ^ 1)) }
            })
        });
        &ALL[usize::from(count) - 1]
    }
}

impl SectorFlags {
    #[inline(always)]
    fn rotated_by(&self, seed: u64) -> &[u64; 8] {
        self.0[(seed >> 61) as usize..].first_chunk().expect("a rotation of at most 7")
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
    /// Likewise made only after `neon::is_supported` has said yes.
    #[cfg(target_arch = "aarch64")]
    Neon,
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
        #[cfg(target_arch = "aarch64")]
        if neon::is_supported() {
            return Self(Isa::Neon);
        }
        Self::PORTABLE
    }

    /// Runs `work` compiled for this kernel's instructions, so that a loop chooses its kernel once
    /// and not at each step. Only inlined code gets those instructions, so mark `work`, and what it
    /// calls, `#[inline(always)]`.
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
            // All code for this architecture is compiled with NEON.
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => work(Self(Isa::Neon)),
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
            #[cfg(target_arch = "aarch64")]
            // SAFETY: the CPU has these instructions; see `Isa::Neon`.
            Isa::Neon => unsafe { neon::has_bits(line, seed, sectors) },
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
            #[cfg(target_arch = "aarch64")]
            // SAFETY: the CPU has these instructions; see `Isa::Neon`.
            Isa::Neon => unsafe { neon::set_bits(line, seed, sectors) },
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
            #[cfg(target_arch = "aarch64")]
            // SAFETY: the CPU has these instructions; see `Isa::Neon`.
            Isa::Neon => unsafe { neon::parities(blocks, coefficient) },
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self.0 {
            Isa::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => "neon",
        })
    }
}
