//! What the fuzz targets share.
//!
//! Each input is a whole file. Under `cfg(fuzzing)` the store's checksum is always zero, so changed
//! bytes reach the decoders. Any result is fine but a panic, a hang or a huge allocation.

pub mod store;

/// Mutates as libFuzzer does, but now and then starts again from one of `samples`. A run then
/// needs no stored corpus, which would go stale with each change of format.
pub fn mutate(samples: &[Vec<u8>], data: &mut [u8], len: usize, most: usize, seed: u32) -> usize {
    let sample = &samples[(seed >> 8) as usize % samples.len()];
    if (len < 16 || seed.is_multiple_of(251)) && sample.len() <= most {
        data[..sample.len()].copy_from_slice(sample);
        return sample.len();
    }
    // Offsets hold a file together, so most changes keep its length.
    let most = if seed.is_multiple_of(4) || len == 0 { most } else { len.min(most) };
    libfuzzer_sys::fuzzer_mutate(data, len, most)
}

/// Makes a fuzz target of a function that returns sample files, and one that reads a file.
#[macro_export]
macro_rules! target {
    ($samples:expr, $read:expr) => {
        static SAMPLES: std::sync::LazyLock<Vec<Vec<u8>>> = std::sync::LazyLock::new($samples);

        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, most: usize, seed: u32| {
            $crate::mutate(&SAMPLES, data, len, most, seed)
        });
        libfuzzer_sys::fuzz_target!(|data: &[u8]| {
            let _ = $read(data);
        });
    };
}
