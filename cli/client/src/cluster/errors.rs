//! Turns the API server's refusals into errors with a next step.

use bytes::Bytes;
use http::Response;
use kube::core::Status;

use crate::error::{ApiReason, Error, Kind, root_cause};

fn reason_of(status: &Status) -> Option<ApiReason> {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    match status.reason.as_str() {
        "AlreadyExists" => Some(ApiReason::AlreadyExists),
        "Conflict" => Some(ApiReason::Conflict),
        _ => causes.any(|cause| cause.reason == "NamespaceTerminating").then_some(ApiReason::NamespaceTerminating),
    }
}

fn from_status(code: u16, status: &Status) -> Error {
    Error { api_reason: reason_of(status), ..from_code(code, &status.message) }
}

fn from_code(code: u16, message: &str) -> Error {
    let error = Error::new(message.trim());
    match code {
        401 => Error::new("the API server does not accept your credentials")
            .hint("log in again, or choose another --context"),
        403 => error.kind(Kind::Forbidden),
        404 => error.kind(Kind::NotFound),
        400 if error.message.contains("HTTP request to an HTTPS server") => {
            error.hint("begin the kubeconfig's server with https://")
        }
        429 => Error::new(format!("the API server is overloaded: {error}"))
            .kind(Kind::NoApiServer)
            .hint("try again shortly"),
        _ if error.message.is_empty() => Error::new(format!("the API server answered {code}")),
        _ => error,
    }
}

/// The error in an unsuccessful answer, with the message that the server put in its body.
pub fn refusal(answer: &Response<Bytes>) -> Error {
    let body = answer.body();
    let code = answer.status().as_u16();
    match serde_json::from_slice::<Status>(body) {
        Ok(status) => from_status(code, &status),
        Err(_) => from_code(code, &String::from_utf8_lossy(&body[..body.len().min(500)])),
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => from_status(status.code, &status),
            kube::Error::Service(error) => {
                error.downcast().map_or_else(|other| Self::new(root_cause(&*other)), |ours| *ours)
            }
            other => Self::new(root_cause(&other)),
        }
    }
}
