//! Runs work that a hung mount or a hung process may block for good, on threads that can be left behind.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// How long the kernel gets to answer what it normally answers at once.
pub const PATIENCE: Duration = Duration::from_secs(1);
/// Quick jobs run one after another. One that takes longer than this runs beside the next.
const HEAD_START: Duration = Duration::from_millis(10);
const MAX_STUCK_THREADS: usize = 512;

/// The threads left behind. A job is not tried again while its last try is stuck.
static STUCK: Mutex<BTreeMap<String, JoinHandle<()>>> = Mutex::new(BTreeMap::new());

/// Runs each job, and gives `None` for those that take longer than `patience`. A job's key says what it waits on.
pub fn all<T: Send + 'static>(
    patience: Duration,
    jobs: impl IntoIterator<Item = (String, impl FnOnce() -> T + Send + 'static)>,
) -> Vec<Option<T>> {
    let stuck = || STUCK.lock().unwrap_or_else(PoisonError::into_inner);
    stuck().retain(|_, thread| !thread.is_finished());
    let start = |(key, job): (String, _)| {
        if stuck().contains_key(&key) || stuck().len() >= MAX_STUCK_THREADS {
            return None;
        }
        let (sender, receiver) = mpsc::channel();
        let job: Box<dyn FnOnce() -> T + Send> = Box::new(job);
        let thread = thread::Builder::new().spawn(move || drop(sender.send(job()))).ok()?;
        let deadline = Instant::now() + patience;
        Some((receiver.recv_timeout(HEAD_START).ok(), receiver, deadline, key, thread))
    };
    let started: Vec<_> = jobs.into_iter().map(start).collect();
    let answers = started.into_iter().map(|job| {
        let (early, receiver, deadline, key, thread) = job?;
        let answer = early.or_else(|| receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok());
        if answer.is_none() {
            stuck().insert(key, thread);
        }
        answer
    });
    answers.collect()
}

pub fn one<T: Send + 'static>(key: String, job: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    all(PATIENCE, [(key, job)]).pop().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_job_is_left_behind_and_not_repeated_until_it_ends() {
        let (release, held) = mpsc::channel::<()>();
        assert_eq!(all(Duration::ZERO, [("test".into(), move || held.recv())]), [None]);
        let retry = || all(Duration::from_secs(60), [("test".into(), || 1)]);
        assert_eq!(retry(), [None]);
        drop(release);
        while retry() != [Some(1)] {
            thread::yield_now();
        }
    }
}
