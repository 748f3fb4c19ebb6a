//! The vector kernels for x86-64. `portable` defines what each computes.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Columns, FIELD_SHIFTS, Line, Sectors};

pub(super) fn is_supported() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
pub(super) fn run<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// For each half of a line, with a sector in each 64-bit lane: which sectors `seed` uses, and which
/// bit of each.
#[inline]
#[target_feature(enable = "avx2")]
fn pick(seed: u64, sectors: &Sectors) -> ([__m256i; 2], [__m256i; 2]) {
    let shifts: [__m256i; 2] = cast(FIELD_SHIFTS);
    let (seeds, field) = (_mm256_set1_epi64x(seed as i64), _mm256_set1_epi64x(63));
    let bits = [
        _mm256_and_si256(_mm256_srlv_epi64(seeds, shifts[0]), field),
        _mm256_and_si256(_mm256_srlv_epi64(seeds, shifts[1]), field),
    ];
    (cast(*sectors.used.rotated_by(seed)), bits)
}

/// Whether `have` has every bit of `want`.
#[inline]
#[target_feature(enable = "avx2")]
fn covers(have: [__m256i; 2], want: [__m256i; 2]) -> bool {
    let low = _mm256_andnot_si256(have[0], want[0]);
    let missing = _mm256_or_si256(low, _mm256_andnot_si256(have[1], want[1]));
    _mm256_testz_si256(missing, missing) != 0
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn has_bits(line: &Line, seed: u64, sectors: &Sectors) -> bool {
    let (halves, (used, bits)): ([__m256i; 2], _) = (cast(*line), pick(seed, sectors));
    covers([_mm256_srlv_epi64(halves[0], bits[0]), _mm256_srlv_epi64(halves[1], bits[1])], used)
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn set_bits(line: &mut Line, seed: u64, sectors: &Sectors) -> bool {
    let (old, (used, bits)): ([__m256i; 2], _) = (cast(*line), pick(seed, sectors));
    let masks = [_mm256_sllv_epi64(used[0], bits[0]), _mm256_sllv_epi64(used[1], bits[1])];
    *line = cast([_mm256_or_si256(old[0], masks[0]), _mm256_or_si256(old[1], masks[1])]);
    covers(old, masks)
}

/// One column in each 16-bit lane. It needs only SSE2, so it inlines into any caller.
#[inline]
#[target_feature(enable = "sse2")]
pub(super) fn parities(blocks: [&Columns; 4], coefficient: u64) -> u32 {
    let quarters = _mm_cvtsi64_si128(coefficient as i64);
    let pairs = _mm_unpacklo_epi16(quarters, quarters);
    let a = _mm_and_si128(cast(*blocks[0]), _mm_shuffle_epi32::<0x00>(pairs));
    let b = _mm_and_si128(cast(*blocks[1]), _mm_shuffle_epi32::<0x55>(pairs));
    let c = _mm_and_si128(cast(*blocks[2]), _mm_shuffle_epi32::<0xAA>(pairs));
    let d = _mm_and_si128(cast(*blocks[3]), _mm_shuffle_epi32::<0xFF>(pairs));
    let mut sums = _mm_xor_si128(_mm_xor_si128(a, b), _mm_xor_si128(c, d));
    // Fold the parity of each 4 bits into the lowest of them. The multiplication then adds a lane's
    // four parities into its top bit, and `movemask` collects the top bits.
    sums = _mm_xor_si128(sums, _mm_srli_epi16::<2>(sums));
    sums = _mm_xor_si128(sums, _mm_srli_epi16::<1>(sums));
    sums = _mm_and_si128(sums, _mm_set1_epi16(0x1111));
    sums = _mm_mullo_epi16(sums, _mm_set1_epi16(0x8888_u16 as i16));
    _mm_movemask_epi8(_mm_packs_epi16(sums, _mm_setzero_si128())) as u32
}
