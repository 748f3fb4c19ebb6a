//! The vector kernels for x86-64. `portable` defines what each computes.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Columns, Line, Salts};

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

/// All eight probes at once, one in each 32-bit lane.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn has_bits(line: &Line, seed: u32, salts: &Salts) -> bool {
    let [low, high]: [__m256i; 2] = cast(*line);
    let products = _mm256_mullo_epi32(_mm256_set1_epi32(seed as i32), cast(*salts));
    // From the top, a product has 1 bit for the half of the line, 3 for the word and 5 for the bit.
    let index = _mm256_srli_epi32::<28>(products);
    let words = _mm256_blendv_ps(
        cast(_mm256_permutevar8x32_epi32(low, index)),
        cast(_mm256_permutevar8x32_epi32(high, index)),
        cast(products),
    );
    let bit = _mm256_and_si256(_mm256_srli_epi32::<23>(products), _mm256_set1_epi32(31));
    _mm256_testc_si256(cast(words), _mm256_sllv_epi32(_mm256_set1_epi32(1), bit)) != 0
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
    // Fold each lane's parity into its sign, and collect the signs.
    sums = _mm_xor_si128(sums, _mm_slli_epi16::<8>(sums));
    sums = _mm_xor_si128(sums, _mm_slli_epi16::<4>(sums));
    sums = _mm_xor_si128(sums, _mm_slli_epi16::<2>(sums));
    sums = _mm_xor_si128(sums, _mm_slli_epi16::<1>(sums));
    _mm_movemask_epi8(_mm_packs_epi16(sums, _mm_setzero_si128())) as u32
}
