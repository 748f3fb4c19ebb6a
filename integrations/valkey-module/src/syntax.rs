//! A command's arguments, as `COMMAND DOCS` shows them and as the server counts them.

use std::ffi::CStr;

/// What a client sends for an argument.
#[derive(Clone, Copy)]
pub enum Kind {
    Key,
    String,
    Integer,
    Double,
    /// Only the argument's token.
    Token,
    /// Any one of these.
    OneOf(&'static [Argument]),
}

#[derive(Clone, Copy)]
pub struct Argument {
    pub name: &'static CStr,
    pub kind: Kind,
    /// The word that comes before its value.
    pub token: Option<&'static CStr>,
    pub is_optional: bool,
    pub repeats: bool,
}

impl Argument {
    pub const fn new(name: &'static CStr, kind: Kind) -> Self {
        Self { name, kind, token: None, is_optional: false, repeats: false }
    }

    /// A fixed word, with no value.
    pub const fn word(name: &'static CStr, token: &'static CStr) -> Self {
        Self::new(name, Kind::Token).after(token)
    }

    pub const fn after(self, token: &'static CStr) -> Self {
        Self { token: Some(token), ..self }
    }

    pub const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    pub const fn repeated(self) -> Self {
        Self { repeats: true, ..self }
    }

    fn words(&self) -> i32 {
        i32::from(self.token.is_some()) + i32::from(!matches!(self.kind, Kind::Token))
    }
}

/// The fewest words that a command has, with its name. The number is negative if it may have more.
pub fn arity(arguments: &[Argument]) -> i32 {
    let required = arguments.iter().filter(|it| !it.is_optional);
    let least = 1 + required.map(Argument::words).sum::<i32>();
    if arguments.iter().any(|it| it.is_optional || it.repeats) { -least } else { least }
}
