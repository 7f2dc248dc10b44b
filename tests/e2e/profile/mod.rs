//! `profile`, on programs whose hot functions are known. `make test-vm` runs these on node9.

mod files;
mod runtimes;
mod targets;
mod waits;

use nodescope_tests::{Lab, subject};
use serde_json::{Value, json};

/// Enough samples for a share to be within some points.
const BRIEFLY: &str = "--duration 3s --frequency 499";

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
        let folded = Self(text.lines().map(line).collect());
        assert!(folded.samples(|_| true) >= 50, "too few samples: {text}");
        folded
    }

    fn of(lab: &Lab, arguments: &str) -> Self {
        Self::parse(&lab.nodescope(&format!("profile {arguments} {BRIEFLY} -w -")).ok())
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
