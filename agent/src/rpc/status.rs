//! Turns the agent's errors into gRPC statuses.

use std::sync::Arc;

use nodescope_proto::{hint::Hinted, mask};
use tonic::{Code, Status};

use crate::error::{Error, ErrorKind};

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.kind {
            ErrorKind::InvalidArgument => Code::InvalidArgument,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::FailedPrecondition | ErrorKind::RuntimeUnusable => Code::FailedPrecondition,
            ErrorKind::Unauthenticated => Code::Unauthenticated,
            ErrorKind::PermissionDenied => Code::PermissionDenied,
            ErrorKind::ResourceExhausted => Code::ResourceExhausted,
            ErrorKind::Unavailable => Code::Unavailable,
            ErrorKind::Aborted | ErrorKind::ShuttingDown => Code::Aborted,
            ErrorKind::Cancelled => Code::Cancelled,
            ErrorKind::Internal => Code::Internal,
        };
        let message = mask::text(&error.message);
        // A status travels in a header, and headers have a size limit.
        let mut status = Status::new(code, &message[..message.floor_char_boundary(2000)]);
        // The source is not sent. The router reads it, to see whether the error is logged.
        status.set_source(Arc::new(error.clone()));
        let status = match error.kind {
            ErrorKind::RuntimeUnusable => status.only_by_exec(),
            ErrorKind::ShuttingDown => status.restarting(),
            _ => status,
        };
        error.hint.into_iter().fold(status, Status::with_hint)
    }
}
