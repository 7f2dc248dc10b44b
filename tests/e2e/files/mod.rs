//! `shell`, `cp` and `disk` on what is not running: containers that have exited, and claims.

mod claims;
mod exited;

use nodescope_tests::{Lab, wait_until};

fn until_phase(lab: &Lab, pod: &str, phase: &str) {
    wait_until(phase, || lab.get(&format!("pod/{pod}"), ".status.phase") == phase);
}
