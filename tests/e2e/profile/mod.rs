//! `profile`, on programs whose hot functions are known. `make test-vm` runs these on node9.

mod files;
mod runtimes;
mod targets;
mod waits;

use nodescope_tests::{Lab, subject, wait_until};
use serde_json::{Value, json};

const BRIEFLY: &str = "--duration 2s --frequency 999";
/// With this many, a share is within 10 points of the truth but for one time in 10,000.
const ENOUGH_SAMPLES: u64 = 400;

/// Starts the pod `app`.
fn start(lab: &Lab, command: &str) {
    subject::start(lab, "app", command, json!({}));
}

/// Stacks, outermost first and joined by `;`, with their samples.
#[derive(Debug)]
struct Folded(Vec<(String, u64)>);

impl Folded {
    fn parse(text: &str) -> Self {
        let line =
            |line: &str| line.rsplit_once(' ').map(|(stack, count)| (stack.into(), count.parse().unwrap())).unwrap();
        Self(text.lines().map(line).collect())
    }

    /// On a loaded machine a program gets little time, so this may take several profiles.
    fn of(lab: &Lab, arguments: &str) -> Self {
        let mut all = Self(Vec::new());
        wait_until("enough samples", || {
            all.0.extend(Self::parse(&lab.nodescope(&format!("profile {arguments} {BRIEFLY} -w -")).ok()).0);
            all.samples(|_| true) >= ENOUGH_SAMPLES
        });
        all
    }

    fn samples(&self, fits: impl Fn(&str) -> bool) -> u64 {
        self.0.iter().filter(|(stack, _)| fits(stack)).map(|(_, count)| count).sum()
    }

    /// The percentage of the samples whose stack has all of these, in this order.
    fn share(&self, parts: &[&str]) -> u64 {
        let has_all = |stack: &str| parts.iter().try_fold(stack, |rest, part| Some(rest.split_once(part)?.1)).is_some();
        100 * self.samples(has_all) / self.samples(|_| true)
    }

    #[track_caller]
    fn expect(&self, parts: &[&str], percent: std::ops::RangeInclusive<u64>) {
        let share = self.share(parts);
        assert!(percent.contains(&share), "{parts:?} has {share}%, and not {percent:?}: {self:#?}");
    }
}

fn report(lab: &Lab, arguments: &str) -> Value {
    lab.nodescope(&format!("profile {arguments} {BRIEFLY} -o json")).json()
}
