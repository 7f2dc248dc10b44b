//! Warns of an agent that is older than this program.

use std::{fmt::Display, sync::Once};

use nodescope_proto::VERSION;

use crate::output;

/// A patch release adds nothing that an agent could miss.
fn feature_release(version: &str) -> Vec<u64> {
    version.split('.').take(2).map_while(|number| number.parse().ok()).collect()
}

/// An agent refuses a method that it does not know, but passes over such a field in silence.
pub fn warn_if_older(agent: impl Display, version: &str, remedy: &str) {
    static WARNED: Once = Once::new();
    if feature_release(version) < feature_release(VERSION) {
        WARNED.call_once(|| {
            output::overall_warning(format_args!(
                "{agent} is version {version}, older than this program, {VERSION}, and ignores newer flags; {remedy}"
            ));
        });
    }
}
