//! `--duration` for a command that follows several targets.

use std::{cell::RefCell, collections::HashSet, time::Duration};

use tokio::sync::Notify;

use crate::{error::Error, signals::time_limit, target::Target};

/// It counts from the first answer, so that connecting cannot use it up.
#[derive(Default)]
pub struct Period {
    heard: RefCell<HashSet<String>>,
    first: Notify,
}

impl Period {
    /// The target has answered, or has failed.
    pub fn hear(&self, target: &Target) {
        self.heard.borrow_mut().insert(target.to_string());
        self.first.notify_one();
    }

    /// Returns, once `length` is over, an error for each target that was never heard.
    pub async fn end<'a>(&self, length: Option<Duration>, targets: &'a [Target]) -> Vec<(&'a Target, Error)> {
        self.first.notified().await;
        time_limit(length).await;
        let late = || Error::new("it had not answered when --duration was over").hint("give it a longer one");
        let silent = targets.iter().filter(|target| !self.heard.borrow().contains(&target.to_string()));
        silent.map(|target| (target, late())).collect()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_starts_with_the_first_answer_and_names_the_silent() {
        let (period, targets) = (Period::default(), ["quick", "slow"].map(Target::node));
        let mut end = Box::pin(period.end(Some(Duration::from_secs(1)), &targets));
        assert!(tokio::time::timeout(Duration::from_secs(60), &mut end).await.is_err());
        period.hear(&targets[0]);
        assert!((&mut end).now_or_never().is_none());
        assert_eq!(Vec::from_iter(end.await.iter().map(|(target, _)| target.to_string())), ["node slow"]);
    }
}
