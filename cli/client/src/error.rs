//! An error says what failed, on what, and what to do next.

use std::{fmt, io};

use nodescope_link::http2::read_failure;
use nodescope_proto::{hint::Hinted, mask};
use serde::{Serialize, Serializer, ser::SerializeStruct};
use tonic::{Code, Status};

/// What every operation returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What callers may need to tell apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// Any failure that has no kind of its own.
    #[default]
    Other,
    /// The object, container, file or session does not exist.
    NotFound,
    /// The API server or an agent has refused the user.
    Forbidden,
    /// No installed agent answers on a Linux node. An agent that answers with a refusal is `Forbidden`.
    NoAgent,
    /// The API server is out of reach or overloaded, so nothing is known about the node or its agent.
    NoApiServer,
    /// No agent can start a process in the container, and `pods/exec` may.
    OnlyByExec,
    /// An agent's answer was cut off.
    ConnectionLost,
    /// The reader of standard output has gone, which is no failure.
    ClosedPipe,
}

/// The API server's own reason for a refusal, where that says more than the [`Kind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiReason {
    /// An object of that name exists.
    AlreadyExists,
    /// The object has changed, or is not the one that a precondition names.
    Conflict,
    /// The namespace is being deleted, and takes no new object.
    NamespaceTerminating,
}

/// Why an operation failed.
#[derive(Clone, Debug)]
pub struct Error {
    /// What failed, on what, and why. It may quote the cluster, so mask and escape it before it is shown.
    pub message: String,
    /// What to do next, in one or more lines.
    pub hint: Option<String>,
    /// What sort of failure it is.
    pub kind: Kind,
    /// Set if the API server refused a request for one of these reasons.
    pub api_reason: Option<ApiReason>,
}

impl Error {
    /// An error with no hint, of [`Kind::Other`].
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, kind: Kind::Other, api_reason: None }
    }

    /// Adds the next step.
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Sets the kind.
    pub fn kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// Whether it is of [`Kind::ClosedPipe`].
    pub fn is_closed_pipe(&self) -> bool {
        self.kind == Kind::ClosedPipe
    }

    /// Whether an agent or the API server was out of reach, so that another try may succeed.
    pub fn is_passing(&self) -> bool {
        matches!(self.kind, Kind::ConnectionLost | Kind::NoAgent | Kind::NoApiServer)
    }

    /// The hint. A refusal has one even if it brought none.
    pub fn next_step(&self) -> Option<&str> {
        let ask = "ask a cluster administrator; see your rights with: kubectl auth can-i --list";
        self.hint.as_deref().or((self.kind == Kind::Forbidden).then_some(ask))
    }
}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Error", 2)?;
        fields.serialize_field("message", &mask::text(&self.message))?;
        fields.serialize_field("hint", &self.next_step().map(mask::text))?;
        fields.end()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Adds what was being done to an error.
pub trait Context<T> {
    /// Puts what was being done before the cause, as in "cannot capture in pod shop/cart: …".
    fn context(self, doing: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, doing: impl fmt::Display) -> Result<T> {
        self.map_err(Into::into).map_err(|error| Error { message: format!("{doing}: {}", error.message), ..error })
    }
}

/// The innermost error, which is the one that names the cause.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().map(ToString::to_string).unwrap_or_default()
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(error.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::new(error.to_string())
    }
}

impl From<http::Error> for Error {
    fn from(error: http::Error) -> Self {
        Self::new(error.to_string())
    }
}

/// For a stream from an agent that ends before its last message.
pub fn connection_lost(cause: impl fmt::Display) -> Error {
    Error::new(format!("the connection to the agent was lost: {cause}"))
        .hint("check the agent with: nodescope doctor")
        .kind(Kind::ConnectionLost)
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        // A status that the agent sent has no source. One that stands for a broken connection does.
        if let Some(source) = std::error::Error::source(&status) {
            // A handshake may end only after the first call has been sent.
            let of_handshake = read_failure(source).and_then(|failure| failure.get_ref()?.downcast_ref::<Self>());
            return of_handshake.cloned().unwrap_or_else(|| connection_lost(root_cause(source)));
        }
        let error = Self { hint: status.hint(), ..Self::new(status.message()) };
        match status.code() {
            _ if status.is_only_by_exec() => error.kind(Kind::OnlyByExec),
            _ if status.is_restarting() => error.kind(Kind::ConnectionLost),
            Code::NotFound => error.kind(Kind::NotFound),
            Code::PermissionDenied => error.kind(Kind::Forbidden),
            Code::Unimplemented => error.hint("upgrade the agents: nodescope install --image REF"),
            _ => error,
        }
    }
}

#[test]
fn an_agent_that_lacks_a_method_is_to_be_upgraded() {
    let error = Error::from(Status::unimplemented("no such method"));
    assert_eq!(error.next_step(), Some("upgrade the agents: nodescope install --image REF"));
}
