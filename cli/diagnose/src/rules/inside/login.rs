//! A container whose credentials another service refuses.

use super::{
    config, services,
    symptom::{Phase, Symptom},
    working,
};
use crate::{
    cause::Cause,
    facts::{Container, Declared},
    finding::{Finding, Weight},
    object::Kind,
    rules::{log_line, selection},
    text::{contains_any, short_list},
};

const SAYS_REFUSED: [&str; 7] =
    [" 401", "=401", "unauthorized", "authentication failed", "access denied for", "wrongpass", "invalid credentials"];

/// Where its credentials come from.
fn credentials(container: Container) -> Vec<String> {
    let variables = config::effective(container).into_iter().filter(Declared::is_credential);
    let files = container.mounted_sources().filter(|(_, source)| source.kind == Kind::Secret);
    let variables = variables.map(|it| format!("variable {} from {}", it.name, it.origin()));
    variables.chain(files.map(|(mount, _)| container.describe_mount(mount))).collect()
}

/// The variables that hold a password from a Secret, each with a digest of that.
fn passwords(container: Container<'_>) -> Vec<(Declared<'_>, u64)> {
    let digest_of = |variable: &Declared<'_>| {
        let (source, key) = variable.source.filter(|_| contains_any(&variable.name, &["pass", "pwd"]))?;
        container.pod.facts.secret_digest(source.object()?, key)
    };
    let variables = config::effective(container).into_iter();
    variables.filter_map(|variable| digest_of(&variable).map(|digest| (variable, digest))).collect()
}

/// That its one password is not the server's one. With more on either side, it is not known which should match.
fn differing_password(client: Container, server: Container) -> Option<String> {
    let (of_client, of_server) = (passwords(client), passwords(server));
    let ([(own, own_digest)], [(theirs, their_digest)]) = (&of_client[..], &of_server[..]) else { return None };
    if own_digest == their_digest {
        return None;
    }
    Some(format!("its {}, from {}, differs from {}", own.name, own.origin(), theirs.origin()))
}

pub fn refused(symptom: &Symptom) -> Option<Finding> {
    let container = symptom.container;
    // A server logs the same of its clients.
    let is_own_call = |line: &&str| symptom.phase != Phase::Ready || working::is_about_own_call(line);
    let line = symptom.line_with(&SAYS_REFUSED).filter(is_own_call)?;
    let own = Some(credentials(container)).filter(|own| !own.is_empty())?;
    let named = services::mentioned(symptom);
    let servers = named.iter().filter_map(|(service, _)| selection::ready_pods(container.pod.facts, service).pop());
    let servers = Vec::from_iter(servers.flat_map(|pod| pod.containers()));
    let name = |server: Container| server.pod.facts.workload_of(server.pod.object).kind_and_name();
    let of_server = servers.iter().find_map(|&server| {
        let variables = config::effective(server);
        let finding = variables.iter().filter(|it| it.is_from_secret()).find_map(|it| config::flawed(server, it))?;
        let summary = format!("its login is refused: in {}, {}", name(server), finding.summary);
        Some(Finding { cause: Cause::LoginRefused, summary, ..finding })
    });
    let theirs = servers.iter().map(|&server| (name(server), credentials(server))).filter(|(_, all)| !all.is_empty());
    let of_both = || {
        let (server, how) =
            servers.iter().find_map(|&server| Some((name(server), differing_password(container, server)?)))?;
        let finding = Finding::new(Cause::LoginRefused, format!("its login is refused: {how}, which {server} has"));
        Some(finding.fix("if both are for the same user, correct the one that is out of date"))
    };
    let finding = of_server.or_else(of_both).unwrap_or_else(|| {
        Finding::new(Cause::LoginRefused, format!("its login is refused, with {}", short_list(own)))
            .with_evidence_from(
                theirs.map(|(server, all)| format!("{server}, which it calls, has {}", short_list(all))),
            )
            .fix("compare those credentials with the ones that the server expects")
    });
    Some(finding.with_evidence(log_line::quote(line)).weight(Weight::Likely))
}
