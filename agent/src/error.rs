//! Why a call failed, in words for the person who made it.

use std::{fmt::Display, io};

/// Each has the name of the gRPC status code that it becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request is wrong, whatever the state of the node.
    InvalidArgument,
    /// The target, or something that the request names in it, does not exist.
    NotFound,
    /// The target or the node is not in a state that allows the call.
    FailedPrecondition,
    /// As `FailedPrecondition`: nothing was run, because the container's runtime is unknown or has refused.
    RuntimeUnusable,
    /// The caller's key no longer identifies them.
    Unauthenticated,
    /// The caller lacks a right.
    PermissionDenied,
    /// A limit was reached.
    ResourceExhausted,
    /// Something that the agent depends on did not answer.
    Unavailable,
    /// A user or the agent ended the session.
    Aborted,
    /// As `Aborted`, because the agent is shutting down.
    ShuttingDown,
    /// The client went away.
    Cancelled,
    /// A system call failed, or the agent has a bug.
    Internal,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// What to do next.
    pub hint: Option<String>,
    /// Whether the agent's log has it, or will when its session ends.
    pub is_logged: bool,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None, is_logged: false }
    }

    pub fn invalid_argument(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn failed_precondition(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::FailedPrecondition, message)
    }

    pub fn runtime_unusable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::RuntimeUnusable, message)
    }

    pub fn unauthenticated(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unauthenticated, message)
    }

    pub fn permission_denied(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::PermissionDenied, message)
    }

    pub fn resource_exhausted(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::ResourceExhausted, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn aborted(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Aborted, message)
    }

    pub fn cancelled(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Cancelled, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// What the caller is told when its call panicked.
    pub fn panicked() -> Self {
        Self::internal("the agent hit a bug: see its log")
    }

    pub fn shutting_down() -> Self {
        Self::new(ErrorKind::ShuttingDown, "the agent is shutting down").hint("try again once it has restarted")
    }

    pub fn client_gone() -> Self {
        Self::cancelled("the client went away")
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Marks it as logged, so that the router does not log it a second time.
    pub fn logged(self) -> Self {
        Self { is_logged: true, ..self }
    }
}

pub trait Context<T> {
    /// Names the operation that a system error interrupted, as in "cannot open the terminal: …".
    fn context(self, operation: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn context(self, operation: impl Display) -> Result<T> {
        self.map_err(|error| Error::internal(format!("cannot {operation}: {}", error.into())))
    }
}
