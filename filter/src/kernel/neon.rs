//! The vector kernels for 64-bit ARM. `portable` defines what each computes.

use std::arch::aarch64::*;

use bytemuck::cast;

use super::{Columns, FIELD_SHIFTS, Line, Sectors};

/// A line as four vectors, with a sector in each 64-bit lane.
type Quarters = [uint64x2_t; 4];

/// The lanes are read straight from little-endian bytes.
pub(super) fn is_supported() -> bool {
    cfg!(target_endian = "little") && std::arch::is_aarch64_feature_detected!("neon")
}

/// A line with just the bits that `seed` picks.
#[inline]
#[target_feature(enable = "neon")]
fn pick(seed: u64, sectors: &Sectors) -> Quarters {
    // NEON shifts right by shifting left by a negative count.
    let shifts: [int64x2_t; 4] = cast(FIELD_SHIFTS.map(u64::wrapping_neg));
    let used: Quarters = cast(*sectors.used.rotated_by(seed));
    let (seeds, field) = (vdupq_n_u64(seed), vdupq_n_u64(63));
    let quarter = |index: usize| {
        let bits = vandq_u64(vshlq_u64(seeds, shifts[index]), field);
        vshlq_u64(used[index], vreinterpretq_s64_u64(bits))
    };
    [quarter(0), quarter(1), quarter(2), quarter(3)]
}

/// Whether `have` has every bit of `want`.
#[inline]
#[target_feature(enable = "neon")]
fn covers(have: Quarters, want: Quarters) -> bool {
    let lacks = |index: usize| vbicq_u64(want[index], have[index]);
    let missing = vorrq_u64(vorrq_u64(lacks(0), lacks(1)), vorrq_u64(lacks(2), lacks(3)));
    vmaxvq_u32(vreinterpretq_u32_u64(missing)) == 0
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn has_bits(line: &Line, seed: u64, sectors: &Sectors) -> bool {
    covers(cast(*line), pick(seed, sectors))
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn set_bits(line: &mut Line, seed: u64, sectors: &Sectors) -> bool {
    let (old, masks): (Quarters, _) = (cast(*line), pick(seed, sectors));
    let new = |index: usize| vorrq_u64(old[index], masks[index]);
    *line = cast([new(0), new(1), new(2), new(3)]);
    covers(old, masks)
}

/// One column in each 16-bit lane.
#[inline]
#[target_feature(enable = "neon")]
pub(super) fn parities(blocks: [&Columns; 4], coefficient: u64) -> u32 {
    const COLUMN_BITS: [u16; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
    let quarters = vcreate_u16(coefficient);
    let a = vandq_u16(cast(*blocks[0]), vdupq_lane_u16::<0>(quarters));
    let b = vandq_u16(cast(*blocks[1]), vdupq_lane_u16::<1>(quarters));
    let c = vandq_u16(cast(*blocks[2]), vdupq_lane_u16::<2>(quarters));
    let d = vandq_u16(cast(*blocks[3]), vdupq_lane_u16::<3>(quarters));
    let sums = veorq_u16(veorq_u16(a, b), veorq_u16(c, d));
    // Count the ones in each lane. Each odd count then adds its column's bit to the answer.
    let counts = vpaddlq_u8(vcntq_u8(vreinterpretq_u8_u16(sums)));
    let is_odd = vtstq_u16(counts, vdupq_n_u16(1));
    vaddvq_u16(vandq_u16(is_odd, cast(COLUMN_BITS))).into()
}
