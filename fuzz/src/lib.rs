//! What the fuzz targets share.
//!
//! Each input is a whole file, in some targets behind a byte that says which. Under `cfg(fuzzing)` the store's checksum is always zero, so changed
//! bytes reach the decoders. Any result is fine but a panic, a hang or a huge allocation.

pub mod store;
pub mod tables;

use std::path::PathBuf;

/// A path for what must be on a real disk, in a folder of this process's own.
pub fn scratch(name: &str) -> PathBuf {
    let folder = std::env::temp_dir().join(format!("skipstone-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    folder.join(name)
}

/// Splits an input into the one of `choices` that its first byte picks, and the rest.
pub fn choose<'a, 'b, T>(choices: &'a [T], input: &'b [u8]) -> (&'a T, &'b [u8]) {
    let (&first, rest) = input.split_first().unwrap_or((&0, input));
    (&choices[usize::from(first) % choices.len()], rest)
}

/// For each of `choices`, an input that picks it, with the rest from `sample`.
pub fn sample_each<T>(choices: &[T], sample: impl Fn(&T) -> Vec<u8>) -> Vec<Vec<u8>> {
    (0..).zip(choices).map(|(first, choice)| [vec![first], sample(choice)].concat()).collect()
}

/// Mutates as libFuzzer does, but now and then starts again from one of `samples`. A run then
/// needs no stored corpus, which would go stale with each change of format.
pub fn mutate(samples: &[Vec<u8>], data: &mut [u8], len: usize, most: usize, seed: u32) -> usize {
    let sample = &samples[(seed >> 8) as usize % samples.len()];
    if (len < 4 || seed.is_multiple_of(251)) && sample.len() <= most {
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
