//! Describes what the runtime gave a container. Of a variable's value, only what is odd about it is told.

use base64::{Engine, prelude::BASE64_STANDARD};
use nodescope_proto::v1::{ContainerSetup, ValueFlaw, VariableFacts};

use crate::pods::container_config::ContainerConfig;

/// A namespace with many Services gives each container thousands.
const MAX_VARIABLES: usize = 2000;

fn has_reference(value: &str) -> bool {
    let is_name = |name: &str| {
        name.len() > 1 && name.bytes().all(|byte| byte.is_ascii_uppercase() || b"_0123456789".contains(&byte))
    };
    let mut after_dollars = value.split('$').skip(1);
    after_dollars.any(|rest| match rest.strip_prefix(['(', '{']) {
        Some(rest) => rest.split_once([')', '}']).is_some_and(|(name, _)| is_name(name)),
        None => rest.split(['/', ':']).next().is_some_and(|name| is_name(name) && name.contains('_')),
    })
}

fn is_base64_of_text(value: &str) -> bool {
    let is_text = |bytes: Vec<u8>| bytes.trim_ascii_end().iter().all(|byte| byte.is_ascii_graphic() || *byte == b' ');
    value.len() >= 8 && BASE64_STANDARD.decode(value).is_ok_and(is_text)
}

fn flaw(value: &str) -> ValueFlaw {
    let line = value.trim_end_matches(['\n', '\r']);
    let is_in = |quote| value.len() > 1 && value.starts_with(quote) && value.ends_with(quote);
    match () {
        () if value.is_empty() => ValueFlaw::Empty,
        // A certificate or a script.
        () if line.contains('\n') => ValueFlaw::Unspecified,
        () if line != value => ValueFlaw::LineEnd,
        () if value.trim() != value => ValueFlaw::Space,
        () if is_in('"') || is_in('\'') => ValueFlaw::Quotes,
        () if has_reference(value) => ValueFlaw::Reference,
        () if value.starts_with("tcp://") || value.starts_with("udp://") => ValueFlaw::ServiceLink,
        () if is_base64_of_text(value) => ValueFlaw::Base64,
        () => ValueFlaw::Unspecified,
    }
}

pub fn describe(container: &str, config: &ContainerConfig) -> ContainerSetup {
    let process = &config.oci.process;
    let variable = |(name, value): (&str, &str)| VariableFacts { name: name.into(), flaw: flaw(value).into() };
    let variables = process.env.iter().filter_map(|it| it.split_once('=')).take(MAX_VARIABLES).map(variable);
    let other_groups = process.user.additional_gids.iter().copied().filter(|group| *group != process.user.gid);
    ContainerSetup {
        container: container.into(),
        uid: process.user.uid,
        groups: [process.user.gid].into_iter().chain(other_groups).collect(),
        variables: variables.collect(),
        capabilities: process.capabilities.bounding.clone(),
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_values() {
        use ValueFlaw::*;
        let cases = [
            ("hunter2\n", LineEnd),
            ("-----BEGIN\nx\n", Unspecified),
            ("'db'", Quotes),
            ("http://$(DB_HOST):80", Reference),
            ("$DB_HOST:80", Reference),
            ("pa$$word", Unspecified),
            ("aHVudGVyMg==", Base64),
            ("postgres", Unspecified),
        ];
        cases.iter().for_each(|(value, expected)| assert_eq!(flaw(value), *expected, "{value}"));
        fuzz(cases.map(|(value, _)| value)).text(|value| assert_eq!(flaw(value) == Empty, value.is_empty()));
    }
}
