//! The crate's one error type, and the checks that several schemes share.
//!
//! Whatever a user supplied goes through [`Quoted`], so a message is always one short line of text.

use std::fmt;

use crate::MAX_PARTITIONS;

/// The longest boundary, pinned tag or node name. Every manifest carries them all.
pub(crate) const MAX_NAME_BYTES: usize = 1024;

/// Why a key could not be routed, or a routing could not be made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The scheme routes by integer ID, and this key is not one.
    NotAnId {
        /// The refused key.
        key: Vec<u8>,
        /// What an ID looks like under the scheme.
        expected: &'static str,
    },
    /// Two keys that had to share a slot do not.
    CrossSlot {
        /// The first key, and the first to differ from it.
        keys: [Vec<u8>; 2],
        /// Their slots.
        slots: [u16; 2],
    },
    /// An argument is malformed or out of range.
    Invalid(String),
    /// The scheme cannot do what was asked. The message says what to do instead.
    Unsupported(String),
    /// The bytes are not a stored routing.
    Corrupt(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAnId { key, expected } => {
                write!(f, "key {} is not an ID: expected {expected}", Quoted(key))
            }
            Self::CrossSlot { keys: [a, b], slots: [slot_a, slot_b] } => write!(
                f,
                "key {} is in slot {slot_a} but {} is in slot {slot_b}: give them one {{hash tag}}",
                Quoted(a),
                Quoted(b)
            ),
            Self::Invalid(message) | Self::Unsupported(message) => f.write_str(message),
            Self::Corrupt(message) => write!(f, "damaged routing: {message}"),
        }
    }
}

impl std::error::Error for Error {}

/// Shows a user's bytes in quotes, escaped and cut short.
pub(crate) struct Quoted<'a>(pub &'a [u8]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_BYTES: usize = 64;
        let (shown, hidden) = self.0.split_at(self.0.len().min(SHOWN_BYTES));
        write!(f, "\"{}\"", shown.escape_ascii())?;
        if !hidden.is_empty() {
            write!(f, "... ({} bytes)", self.0.len())?;
        }
        Ok(())
    }
}

/// Returns [`Error::Invalid`] with the message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

pub(crate) fn check_count(partitions: usize) -> Result<(), Error> {
    ensure!(
        (1..=MAX_PARTITIONS).contains(&partitions),
        "the partition count must be from 1 to {MAX_PARTITIONS}, not {partitions}"
    );
    Ok(())
}

pub(crate) fn check_partition(partition: usize, partitions: usize) -> Result<(), Error> {
    ensure!(
        partition < partitions,
        "there is no partition {partition}: they are numbered 0 to {}",
        partitions - 1
    );
    Ok(())
}

pub(crate) fn check_name(what: &str, name: &[u8]) -> Result<(), Error> {
    ensure!(
        (1..=MAX_NAME_BYTES).contains(&name.len()),
        "a {what} must have 1 to {MAX_NAME_BYTES} bytes, not {}",
        name.len()
    );
    Ok(())
}
