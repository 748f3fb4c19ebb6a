//! Why a request failed, in words that are safe to print.
//!
//! A server's error page can quote the access key and the session token. So of its answer, only the
//! status and the error code are kept.

use std::error::Error;
use std::io::{self, ErrorKind};

/// Unlike an [`io::Error`], it can be handed to all who wait for one request.
#[derive(Clone, Debug)]
pub struct Failure {
    /// `NotFound` means that there is no such object, and `AlreadyExists` that a write's condition failed.
    pub kind: ErrorKind,
    pub message: String,
}

impl Failure {
    pub fn other(message: &str) -> Self {
        Self { kind: ErrorKind::Other, message: message.into() }
    }

    fn of(kind: ErrorKind, error: &(dyn Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        let cause = causes.last().expect("the error is the first").to_string();
        // This is how `object_store` starts the message that has a server's page in it.
        let Some(answer) = cause.strip_prefix("Server returned ") else {
            return Self { kind, message: format!("the request failed: {cause}") };
        };
        let status = between(answer, "status code: ", ":").unwrap_or("with an error");
        let code = between(answer, "<Code>", "<").filter(|it| it.chars().all(char::is_alphabetic));
        Self {
            kind: if code == Some("NoSuchBucket") { ErrorKind::Other } else { kind },
            message: format!("the server answered {status}")
                + &code.map(|code| format!(" ({code})")).unwrap_or_default(),
        }
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error::*;
        let kind = match error {
            NotFound { .. } => ErrorKind::NotFound,
            AlreadyExists { .. } | Precondition { .. } => ErrorKind::AlreadyExists,
            PermissionDenied { .. } | Unauthenticated { .. } => ErrorKind::PermissionDenied,
            _ => ErrorKind::Other,
        };
        Self::of(kind, &error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        error
            .downcast::<object_store::Error>()
            .map_or_else(|other| Self::of(other.kind(), &other), Self::from)
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        Self::new(failure.kind, failure.message)
    }
}
