//! Why a table could not be read. Every error names the file.

use std::io;
use std::path::PathBuf;

/// The result of reading a table.
pub type Result<T> = std::result::Result<T, Box<Error>>;

/// Why a table could not be read. It travels boxed, which keeps results small on the hot path.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused a read.
    #[error("{}: cannot read at offset {offset}: {source}", path.display())]
    Io {
        /// The table's file.
        path: PathBuf,
        /// Where the read began.
        offset: u64,
        /// What the operating system said.
        source: io::Error,
    },
    /// The bytes are not the ones that were written.
    #[error("{} is damaged at offset {offset}: {what}", path.display())]
    Damaged {
        /// The table's file.
        path: PathBuf,
        /// Where the damaged part begins.
        offset: u64,
        /// What is wrong with it.
        what: String,
    },
    /// The table is whole, but needs a newer release or a feature that this build lacks.
    #[error("{} cannot be read by this build: {what}", path.display())]
    Unsupported {
        /// The table's file.
        path: PathBuf,
        /// What it needs.
        what: String,
    },
}
