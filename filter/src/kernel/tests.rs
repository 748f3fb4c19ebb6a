//! The best kernel of this CPU against the portable one, routine by routine.

use super::*;

#[test]
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
fn arm_runs_on_neon() {
    assert_eq!(Kernel::best().to_string(), "neon");
}

#[test]
fn a_line_gets_the_same_bits_and_each_of_them_counts() {
    let (best, mut random) = (Kernel::best(), fastrand::Rng::with_seed(1));
    for count in 1..=8 {
        let sectors = Sectors::of(count);
        for seed in [0, u64::MAX].into_iter().chain((0..500).map(|_| random.u64(..))) {
            let mut noise = [0; 64];
            fastrand::Rng::with_seed(seed).fill(&mut noise);
            for before in [[0; 64], noise, [0xFF; 64]] {
                let outcome = |kernel: Kernel| {
                    let mut line = before;
                    let had = kernel.has_bits(&line, seed, sectors);
                    (had, kernel.set_bits(&mut line, seed, sectors), line)
                };
                assert_eq!(outcome(best), outcome(Kernel::PORTABLE), "{count} of {seed:#x}");
            }

            let mut picked = [0; 64];
            Kernel::PORTABLE.set_bits(&mut picked, seed, sectors);
            assert!(best.has_bits(&picked, seed, sectors));
            for byte in (0..64).filter(|&byte| picked[byte] != 0) {
                let mut line = [0xFF; 64];
                line[byte] ^= picked[byte];
                assert!(!best.has_bits(&line, seed, sectors), "{count} of {seed:#x}");
                assert!(!best.set_bits(&mut line, seed, sectors), "{count} of {seed:#x}");
            }
        }
    }
}

#[test]
fn blocks_have_the_same_parities() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..200 {
        let mut blocks = [[0; 16]; 4];
        random.fill(blocks.as_flattened_mut());
        let single_slots = (0..64).map(|slot| 1 << slot);
        for coefficient in single_slots.chain([0, u64::MAX, random.u64(..), random.u64(..)]) {
            let [best, portable] = [Kernel::best(), Kernel::PORTABLE]
                .map(|kernel| kernel.parities(blocks.each_ref(), coefficient));
            assert_eq!(best, portable, "{coefficient:#x} of {blocks:x?}");
        }
    }
}
