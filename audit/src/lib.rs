//! Reads Kubernetes audit logs, and traces a deletion back to whoever began it.
//!
//! `read` cuts bytes into records, `formats` turns a record into an [`Event`], `interest` says which events to keep,
//! and `trace` is a pure function from those to an answer. [`Logs`] drives them.

mod event;
mod formats;
mod interest;
mod logs;
mod object;
mod read;
mod report;
mod store;
mod trace;

pub use logs::{Error, Filter, Logs, Progress};
pub use object::{Object, Subject};
pub use read::{MAX_DEPTH, MAX_RECORD_BYTES};
pub use report::{Answer, Attempt, Coverage, Deletion, Failure, Lead, Listing, Request, Step, Verdict, Write, clock};
