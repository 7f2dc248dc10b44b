//! What is known of one session, and its lines in the agent's log.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use nodescope_proto::{mask, v1, v1::Target};
use ring::rand::{SystemRandom, generate};
use tokio::sync::SetOnce;

use crate::{
    error::{Error, ErrorKind, Result},
    metrics::METRICS,
};

/// How much of a command line or filter is kept for the log and the list of sessions.
const MAX_DETAIL_BYTES: usize = 8 << 10;
/// The same limit for a refused call's command, and for any call's options.
const SHORT_DETAIL_BYTES: usize = 256;

pub struct SessionRecord {
    pub id: String,
    pub user: String,
    pub kind: &'static str,
    pub target: Target,
    pub detail: Vec<String>,
    pub options: String,
    pub bytes_in: AtomicU64,
    pub bytes_out: AtomicU64,
    pub(super) started: Instant,
    /// Only a detached session has one.
    deadline: OnceLock<Instant>,
    ended: SetOnce<Error>,
}

fn shorten(detail: Vec<String>, mut room: usize) -> Vec<String> {
    let mut kept = Vec::new();
    for word in detail {
        if word.len() >= room {
            kept.push(format!("{}…", &word[..word.floor_char_boundary(room)]));
            break;
        }
        room -= word.len() + 1;
        kept.push(word);
    }
    kept
}

/// The log and the list of sessions have more readers than the caller, so neither ever holds a credential.
fn masked_and_shortened(words: &[String], room: usize) -> Vec<String> {
    // This runs before the caller's right is checked, so its cost is bounded. The margin keeps a credential that
    // crosses the final cut whole.
    let words = shorten(words.into(), room + MAX_DETAIL_BYTES);
    shorten(mask::arguments(&words), room)
}

fn quoted(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_else(|_| words.join(" "))
}

/// One line of the log. Every line has the same fields for who did what to which target.
macro_rules! log_line {
    ($record:expr, $event:expr, $detail:expr $(, $($more:tt)+)?) => {{
        let record = $record;
        let pod = record.target.as_pod();
        tracing::info!(
            event = $event,
            session = record.id,
            user = record.user,
            call = record.kind,
            target = record.target.to_string(),
            namespace = pod.map(|pod| &pod.namespace),
            pod = pod.map(|pod| &pod.name),
            detail = quoted($detail),
            options = record.options,
            $($($more)+)?
        )
    }};
}

impl SessionRecord {
    pub fn new(user: &str, kind: &'static str, target: Target, detail: Vec<String>) -> Result<Self> {
        let random = generate::<[u8; 6]>(&SystemRandom::new())
            .map_err(|_| Error::internal("the kernel gave the agent no random numbers"))?;
        Ok(Self {
            id: hex::encode(random.expose()),
            user: user.into(),
            kind,
            target,
            detail: masked_and_shortened(&detail, MAX_DETAIL_BYTES),
            options: String::new(),
            bytes_in: 0.into(),
            bytes_out: 0.into(),
            started: Instant::now(),
            deadline: OnceLock::new(),
            ended: SetOnce::new(),
        })
    }

    pub fn with_options(self, options: &[String]) -> Self {
        Self { options: quoted(&masked_and_shortened(options, SHORT_DETAIL_BYTES)), ..self }
    }

    pub(super) fn set_deadline(&self, time: Duration) {
        let _ = self.deadline.set(Instant::now() + time);
    }

    /// `None` unless the session is detached.
    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.get().map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    fn age_ms(&self) -> u64 {
        self.started.elapsed().as_millis().try_into().unwrap_or(u64::MAX)
    }

    pub fn describe(&self) -> v1::Session {
        v1::Session {
            id: self.id.clone(),
            user: self.user.clone(),
            kind: self.kind.into(),
            target: Some(self.target.clone()),
            detail: self.detail.clone(),
            options: self.options.clone(),
            age_ms: self.age_ms(),
            time_left_ms: self.time_left().map(|time| time.as_millis() as u64),
            bytes_in: self.bytes_in.load(Relaxed),
            bytes_out: self.bytes_out.load(Relaxed),
        }
    }

    pub fn count_out(&self, bytes: usize) {
        self.bytes_out.fetch_add(bytes as u64, Relaxed);
    }

    pub fn end(&self, reason: Error) {
        let _ = self.ended.set(reason);
    }

    pub async fn ended(&self) -> Error {
        self.ended.wait().await.clone()
    }

    pub(super) fn log_start(&self) {
        METRICS.call_started(self.kind);
        log_line!(self, "start", &self.detail);
    }

    pub(super) fn log_refusal(&self, error: Error) -> Error {
        let status = if error.kind == ErrorKind::PermissionDenied { "denied" } else { "failed" };
        METRICS.call_refused(self.kind);
        log_line!(self, "refused", &shorten(self.detail.clone(), SHORT_DETAIL_BYTES), status, error = error.message);
        error.logged()
    }

    pub(super) fn log_end(&self, outcome: &Result<()>, exit_status: Option<u32>) {
        let error = outcome.as_ref().err();
        let status = match error.map(|error| error.kind) {
            None => "ok",
            Some(ErrorKind::PermissionDenied | ErrorKind::Unauthenticated) => "denied",
            Some(ErrorKind::Aborted | ErrorKind::ShuttingDown) => "ended",
            Some(ErrorKind::Cancelled) => "abandoned",
            Some(_) => "failed",
        };
        METRICS.call_ended(self.kind, status, self.bytes_in.load(Relaxed), self.bytes_out.load(Relaxed));
        log_line!(
            self,
            "end",
            &self.detail,
            status,
            exitStatus = exit_status,
            error = error.map(|error| &error.message),
            durationMs = self.age_ms(),
            bytesIn = self.bytes_in.load(Relaxed),
            bytesOut = self.bytes_out.load(Relaxed),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_masked_before_the_command_is_cut() {
        let command = ["x".repeat(MAX_DETAIL_BYTES - 14), "a://b:hunter2hunter2@c".into()];
        assert!(!masked_and_shortened(&command, MAX_DETAIL_BYTES).concat().contains("hunt"));
    }

    #[test]
    fn a_long_command_is_cut_between_characters_and_marked() {
        let kept = shorten(vec!["sh".into(), "é".repeat(MAX_DETAIL_BYTES), "later".into()], MAX_DETAIL_BYTES);
        assert_eq!(kept.len(), 2);
        assert!(kept[1].ends_with("é…") && kept[1].len() <= MAX_DETAIL_BYTES);
    }
}
