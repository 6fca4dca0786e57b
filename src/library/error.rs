//! The library's one error type.

use std::fmt::{self, Display};

use tokenmill_chat::reply::{Failure, GenerateError, SubmitError};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The model or context stays usable.
///
/// It displays as a message for people, causes included, whose wording may change. Programs
/// should match on [`Error::kind`].
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The model cannot be found, downloaded or read, or cannot be loaded with these settings.
    Load,
    /// An argument is empty, out of range or malformed.
    InvalidInput,
    /// An input does not fit [`Model::context_length`](crate::Model::context_length).
    TooLong,
    /// The model cannot do this, as when one that embeds is asked to chat.
    Unsupported,
    /// A [`Context`](crate::Context) has no room for a batch, or memory has none for a context.
    NoRoom,
    /// The work was accepted and broke off.
    Failed,
}

impl Error {
    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    // These are not `From`, which would make the internal types public.
    pub(super) fn refused(error: GenerateError) -> Self {
        use GenerateError::{FarTooLong, Media, NoTemplate, Submit, Unable};
        let kind = match &error {
            NoTemplate => {
                return ErrorKind::Unsupported
                    .because("this model has no chat template; use `Request::raw`");
            }
            Unable(_) => ErrorKind::Unsupported,
            FarTooLong { .. } | Submit(SubmitError::TooLong { .. }) => ErrorKind::TooLong,
            Submit(SubmitError::Stopped | SubmitError::QueueFull) => ErrorKind::Failed,
            Media { error, .. } if !error.is_clients() => ErrorKind::Failed,
            _ => ErrorKind::InvalidInput,
        };
        kind.because(error)
    }

    pub(super) fn broken_off(failure: Failure) -> Self {
        match failure {
            Failure::Unsatisfiable(_) => ErrorKind::InvalidInput.because(failure),
            Failure::Engine(_) | Failure::Busy => ErrorKind::Failed.because(failure),
        }
    }
}

impl ErrorKind {
    pub(super) fn because(self, cause: impl Display) -> Error {
        Error { kind: self, message: format!("{cause:#}") }
    }

    pub(super) fn unless(self, is_fine: bool, cause: impl Display) -> Result<()> {
        if is_fine { Ok(()) } else { Err(self.because(cause)) }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl std::error::Error for Error {}
