//! An even sample of a stream of keys, in bounded memory: reservoir sampling.
//!
//! The draws are hashes of the key's position, so one input always gives one sample.

use xxhash_rust::xxh3::xxh3_64;

use crate::ranges::boundary_part;

const CAPACITY: usize = 1 << 15;

#[derive(Debug, Default)]
pub(super) struct Sample {
    keys: Vec<Vec<u8>>,
    seen: u64,
}

impl Sample {
    pub fn add(&mut self, key: &[u8]) {
        self.seen += 1;
        if self.keys.len() < CAPACITY {
            return self.keys.push(boundary_part(key).to_vec());
        }
        let draw = xxh3_64(&self.seen.to_le_bytes()) % self.seen;
        if draw < CAPACITY as u64 {
            boundary_part(key).clone_into(&mut self.keys[draw as usize]);
        }
    }

    pub fn keys(&self) -> &[Vec<u8>] {
        &self.keys
    }

    pub fn seen(&self) -> u64 {
        self.seen
    }
}
