//! The innermost steps of a query, in a portable form and a vector form that agree bit for bit.
#![allow(unsafe_code)]

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::fmt;

pub(crate) use portable::set_bits;

/// A cache line of a Bloom filter. Bit `i` is bit `i % 8` of byte `i / 8`.
pub(crate) type Line = [u8; 64];
/// The multipliers that turn a key's seed into its bits in a line: the top 9 bits of each product.
pub(crate) type Salts = [u32; 8];
/// Eight columns of a Ribbon block: for each, a little-endian word with one bit for each of 16 slots.
pub(crate) type Columns = [u8; 16];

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

    /// Whether `line` has every bit that `seed` and `salts` pick.
    #[inline(always)]
    pub(crate) fn has_bits(self, line: &Line, seed: u32, salts: &Salts) -> bool {
        match self.0 {
            Isa::Portable => portable::has_bits(line, seed, salts),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the CPU has these instructions; see `Isa::Avx2`.
            Isa::Avx2 => unsafe { x86::has_bits(line, seed, salts) },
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
