//! What a command answers, apart from the protocol version that carries it.

use std::borrow::Cow;
use std::ffi::CStr;

use skipstone_filter::{Bytes, Error};

pub enum Reply {
    Ok,
    Null,
    Integer(u64),
    /// 0 or 1 in RESP2.
    Bool(bool),
    Bytes(Bytes),
    Array(Vec<Reply>),
    /// A flat array of names and values in RESP2.
    Map(Vec<(&'static CStr, Reply)>),
    /// An error as an element of an array.
    Refused(Refusal),
}

/// An error reply. Its text never includes a client's bytes.
pub enum Refusal {
    WrongArity,
    Message(Cow<'static, str>),
}

pub const NOT_FOUND: &str = "ERR not found";
pub const ITEM_EXISTS: &str = "ERR item exists";
pub const BAD_DATA: &str = "ERR received bad data";
pub const WRONG_TYPE: &str = "WRONGTYPE Operation against a key holding the wrong kind of value";

impl From<&'static str> for Refusal {
    fn from(message: &'static str) -> Self {
        Self::Message(message.into())
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Message(match error {
            Error::Full { .. } => "ERR non scaling filter is full".into(),
            Error::Damaged(_) => BAD_DATA.into(),
            Error::Unsupported(what) => format!("{BAD_DATA}: {what}").into(),
            Error::TooLarge { .. } => format!("ERR {error} (skipstone.max-filter-bytes)").into(),
            _ => format!("ERR {error}").into(),
        })
    }
}
