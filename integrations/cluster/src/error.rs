//! The one error type of the crate. No message includes the password.

use redis::{ErrorKind, RedisError};
use skipstone_filter::Kind;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address cannot be used. It is not quoted, in case it holds a password.
    #[error("bad address: {0}")]
    Address(&'static str),
    /// An argument or item cannot be used, or a temporary file failed.
    #[error(transparent)]
    Local(#[from] skipstone_sharded::Error),
    /// No filter has this name.
    #[error("there is no filter named {0}")]
    NotFound(String),
    /// No server answered for this, though it was tried until the address's patience ran out.
    #[error("cannot reach {what}: {source}")]
    Unreachable {
        /// The key or the server.
        what: String,
        /// The last failure.
        source: RedisError,
    },
    /// A server answered with an error, or with something that makes no sense.
    #[error("{what}: {source}{}", advice(.source))]
    Refused {
        /// The key or the server.
        what: String,
        /// What it said.
        source: RedisError,
    },
    /// A server lacks a command that this kind of filter needs.
    #[error("{node} has no {command} command; {}", needs(*.kind))]
    MissingCommand {
        /// The server.
        node: String,
        /// The command.
        command: &'static str,
        /// The kind of filter.
        kind: Kind,
    },
    /// A primary has the write, but not all its replicas had it when the address's patience ran out.
    /// It is safe to repeat the call.
    #[error(
        "only {confirmed} of the {replicas} replicas of {node} confirmed the write, so a failover \
         could lose it; try again once they have caught up"
    )]
    Unreplicated {
        /// The primary.
        node: String,
        /// How many of its replicas have the write.
        confirmed: usize,
        /// How many it has.
        replicas: usize,
    },
    /// A build was still under way when the address's patience ran out, and will discard the items.
    #[error(
        "{0} is being built again, which will discard what is added now; add once that is done"
    )]
    Rebuilding(String),
    /// A build stalled or was cut off while it read its input, so adds did not wait for it.
    #[error(
        "the build of {0} lost its lease, and could have discarded keys that were added since; build it again"
    )]
    LeaseLost(String),
    /// A shard has gone, or has lost items. The filter must be built again.
    #[error("shard {key} {fault}; build the filter again")]
    ShardLost {
        /// The shard's key.
        key: String,
        /// What is wrong with it.
        fault: String,
    },
    /// A build failed its last check, so readers stay with the filter that they had.
    #[error("the new filter was not put to use: {0}")]
    Incomplete(String),
    /// A build succeeded, but could not delete an older generation. The next build or drop will.
    #[error("the new filter is in use, but an old one still takes memory: {0}")]
    Untidy(Box<Error>),
    /// The stored layout is damaged, from a newer release, or somebody else's hash.
    #[error("cannot read the layout in {key}: {fault}")]
    Layout {
        /// The key that holds it.
        key: String,
        /// What is wrong with it.
        fault: String,
    },
    /// The filter was dropped or built anew by someone else, in a way that undoes this call.
    #[error("{0} was dropped or built again meanwhile")]
    Superseded(String),
}

impl Error {
    pub(crate) fn refused(what: &str, source: impl Into<RedisError>) -> Self {
        Self::Refused { what: what.to_owned(), source: source.into() }
    }
}

impl From<skipstone_filter::Error> for Error {
    fn from(error: skipstone_filter::Error) -> Self {
        Self::Local(error.into())
    }
}

fn needs(kind: Kind) -> &'static str {
    match kind {
        Kind::Bloom => "the server needs a module with the BF.* commands",
        _ => "a Ribbon needs Skipstone's own module",
    }
}

fn advice(error: &RedisError) -> String {
    let advice = match error.detail() {
        // A server quotes the arguments of a command that it lacks, and they need not be text.
        _ if error.kind() == ErrorKind::Parse => {
            "the server may lack a BF.* command, or may not be Valkey or Redis"
        }
        Some(detail) if detail.starts_with("unknown command 'BF.") => needs(Kind::Bloom),
        Some("received bad data") => needs(Kind::Ribbon),
        _ => return String::new(),
    };
    format!("; {advice}")
}
