//! Warns of an agent that is older than this program.

use std::fmt::Display;

use nodescope_proto::VERSION;

use crate::notices::Notices;

/// The major and minor numbers. A patch release adds no field, so its number does not matter.
fn feature_release(version: &str) -> Vec<u64> {
    version.split('.').take(2).map_while(|number| number.parse().ok()).collect()
}

pub fn is_older(version: &str) -> bool {
    feature_release(version) < feature_release(VERSION)
}

/// An older agent refuses a method that it does not know, but silently ignores a new field of a method that it does.
pub fn warn_if_older(notices: &Notices, agent: impl Display, version: &str, remedy: &str) {
    if is_older(version) {
        let warning = format!(
            "{agent} is version {version}, older than this program, {VERSION}, and ignores newer flags; {remedy}"
        );
        notices.warn_once("older agent", warning);
    }
}
