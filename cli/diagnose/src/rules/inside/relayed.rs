//! Errors that a container only passes on from a server that it calls.

use super::{
    clues, services,
    symptom::{Symptom, repeated_errors},
    working,
};
use crate::{
    cause::Cause,
    facts::Container,
    finding::{Finding, Lead, Weight},
    rules::log_line,
};

/// What Redis, PostgreSQL and MySQL tell a client about themselves, what that means, and the fix.
const SERVERS_WORDS: [(&[&str], &str, &str); 3] = [
    (
        &["oom command not allowed"],
        "has reached its maxmemory, and evicts nothing",
        "raise that server's maxmemory, or give it a maxmemory-policy that evicts",
    ),
    (
        &[
            "against a read only replica",
            "in a read-only transaction",
            "--read-only option",
            "--super-read-only option",
        ],
        "is read-only, as a replica is",
        "send its writes to the primary, or make that server writable",
    ),
    (&["misconf redis is configured to save"], "cannot save to its disk", "check that server's volume and its log"),
];

/// An error that only a server gives. The server itself often logs nothing.
pub fn judge(symptom: &Symptom) -> Option<Finding> {
    let (line, meaning, fix) =
        SERVERS_WORDS.iter().find_map(|(phrases, meaning, fix)| Some((symptom.line_with(phrases)?, meaning, fix)))?;
    let (server, link) = match &services::mentioned(symptom)[..] {
        [(service, link)] => (format!("the server behind {}", service.kind_and_name()), Some(link.clone())),
        // Then it may be the server, and this the fault of one of its clients.
        [] => return None,
        _ => ("a server that it calls".into(), None),
    };
    let finding = Finding::new(Cause::ServerError, format!("{server} {meaning}")).with_evidence(log_line::quote(line));
    Some(finding.with_evidence_from(link).fix(*fix).weight(Weight::Likely))
}

pub fn as_lead(container: Container) -> Option<Finding> {
    let (line, _) = repeated_errors(container.log()).into_iter().find(|(line, _)| log_line::is_error(line))?;
    let summary = format!("{container} answers its callers with an error: {}", log_line::cut(line));
    let command = working::read_log(container);
    let finding = Finding::new(Cause::ServerError, summary).with_evidence(log_line::quote(line));
    Some(finding.fix(format!("deal with that error: {command}")).into_lead(Lead::Error))
}

/// Whether the caller's finding quotes how the lead's error ends, or an HTTP status that stands for such an error.
pub fn is_passed_on(lead: &Finding, caller: &Finding) -> bool {
    /// Fewer would match "connection refused" and its like.
    const WORDS: usize = 5;
    let words = |text: &'_ str| {
        Vec::from_iter(
            text.split(|letter: char| !letter.is_alphabetic()).filter(|word| word.len() > 1).map(String::from),
        )
    };
    let is_told_of_failure = |line: &String| working::is_about_own_call(line) && clues::has_server_error(line);
    if caller.evidence.iter().chain([&caller.summary]).any(is_told_of_failure) {
        return true;
    }
    let own = words(lead.evidence.first().map_or("", String::as_str));
    let Some(ending) = own.last_chunk::<WORDS>() else { return false };
    caller.evidence.iter().chain([&caller.summary]).any(|line| words(line).windows(WORDS).any(|run| run == ending))
}
