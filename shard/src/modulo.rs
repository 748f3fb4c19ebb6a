//! The modulo schemes: a number taken from the whole key, modulo the partition count.
//!
//! Hash tags mean nothing here, so that keys land where any other program with the same rule puts
//! them. A split turns the class r mod N into r mod 2N and r + N mod 2N.

use crate::error::{Error, check_count};
use crate::splits::Splits;

/// How a key becomes a number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Number {
    Crc32,
    DecimalId,
    BigEndianId,
}

impl Number {
    #[inline]
    pub fn of(self, key: &[u8]) -> Result<u64, Error> {
        match self {
            Self::Crc32 => Ok(crc32fast::hash(key).into()),
            Self::DecimalId => {
                decimal(key).ok_or_else(|| not_an_id(key, "only decimal digits, below 2^64"))
            }
            Self::BigEndianId => (key.try_into().map(u64::from_be_bytes))
                .map_err(|_| not_an_id(key, "a big-endian integer of exactly 8 bytes")),
        }
    }
}

/// Unlike `str::parse`, this takes bytes and refuses a sign.
#[inline]
fn decimal(key: &[u8]) -> Option<u64> {
    key.first()?;
    key.iter().try_fold(0u64, |id, &byte| {
        id.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into())
    })
}

#[cold]
fn not_an_id(key: &[u8], expected: &'static str) -> Error {
    Error::NotAnId { key: key.to_vec(), expected }
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Modulo {
    pub number: Number,
    pub modulus: usize,
    pub splits: Splits,
}

impl Modulo {
    pub fn new(number: Number, modulus: usize) -> Result<Self, Error> {
        check_count(modulus)?;
        Ok(Self { number, modulus, splits: Splits::default() })
    }

    pub fn partitions(&self) -> usize {
        self.modulus + self.splits.pairs().len()
    }

    #[inline]
    pub fn partition_of(&self, key: &[u8]) -> Result<usize, Error> {
        let (number, modulus) = (self.number.of(key)?, self.modulus as u64);
        Ok(self.splits.follow((number % modulus) as usize, number / modulus))
    }

    pub fn split(mut self, partition: usize) -> Result<Self, Error> {
        check_count(self.partitions() + 1)?;
        self.splits.push(partition, self.partitions())?;
        Ok(self)
    }

    /// The partition of `next` with the same class of numbers.
    pub fn keeps(&self, next: &Self, partition: usize) -> Option<usize> {
        let (residue, modulus) = self.class(partition);
        let base = next.modulus as u64;
        let heir = next.splits.follow((residue % base) as usize, residue / base);
        (self.number == next.number && next.class(heir) == (residue, modulus)).then_some(heir)
    }

    /// The residue and the modulus of the numbers in a partition.
    fn class(&self, partition: usize) -> (u64, u64) {
        let (share, base) = (self.splits.share(partition), self.modulus as u64);
        (share.root as u64 + share.bits * base, base << share.depth)
    }
}
