//! The one error type of the crate.

use std::io;
use std::path::{Path, PathBuf};

/// Why a call failed. A filter file is then as it was before.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument or item cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// A shard could not be sized or built.
    #[error(transparent)]
    Filter(#[from] skipstone_filter::Error),
    /// The system refused a read or write.
    #[error("{path}: {source}")]
    Io {
        /// The file, or the folder of a temporary one.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The path holds something else, which is never replaced or removed.
    #[error("{0} is not a filter file")]
    NotAFilter(PathBuf),
    /// The file is in a format that this release does not read.
    #[error("{path} needs a newer release of Skipstone: {feature}")]
    Unsupported {
        /// The file.
        path: PathBuf,
        /// What in it is unknown.
        feature: String,
    },
    /// The file has been changed or cut short, and must be built again.
    #[error("{path} is damaged at offset {offset}: {fault}")]
    Damaged {
        /// The file.
        path: PathBuf,
        /// Where the part that failed its check starts.
        offset: usize,
        /// The check that failed.
        fault: String,
    },
}

impl Error {
    /// The refusal to add to the Ribbon filter `name`.
    pub fn takes_no_items(name: impl std::fmt::Display) -> Self {
        Self::Invalid(format!(
            "{name} is a Ribbon filter, which takes no more keys; build it again with all of them"
        ))
    }
}

/// For `map_err`: names the path in an I/O error.
pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Error + Copy {
    move |source| Error::Io { path: path.to_owned(), source }
}
