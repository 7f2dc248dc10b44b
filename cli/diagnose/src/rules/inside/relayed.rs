//! Errors that a container only passes on from a server that it calls.

use super::{
    clues, services, settings,
    symptom::{Phase, Symptom, repeated_errors},
    working,
};
use crate::{
    cause::Cause,
    facts::Container,
    finding::{Finding, Lead, Weight},
    rules::{log_line, selection},
    text::contains_any,
};

/// What a database, a cache or a gateway tells a client about itself.
struct ServerError {
    phrases: &'static [&'static str],
    meaning: &'static str,
    /// Parts of the names of the server's settings that bear on it.
    topics: &'static [&'static str],
    fix: &'static str,
}

const SERVER_ERRORS: &[ServerError] = &[
    ServerError {
        phrases: &["oom command not allowed"],
        meaning: "has reached its maxmemory, and evicts nothing",
        topics: &["maxmemory"],
        fix: "raise that server's maxmemory, or give it a maxmemory-policy that evicts",
    },
    ServerError {
        phrases: &[
            "against a read only replica",
            "in a read-only transaction",
            "--read-only option",
            "--super-read-only option",
        ],
        meaning: "is read-only, as a replica is",
        topics: &["readonly"],
        fix: "send its writes to the primary, or make that server writable",
    },
    ServerError {
        phrases: &["misconf redis is configured to save"],
        meaning: "cannot save to its disk",
        topics: &[],
        fix: "check that server's volume and its log",
    },
    ServerError {
        phrases: &[
            "unknown column",
            "no such column",
            "no such table",
            "undefinedcolumn",
            "undefinedtable",
            "\" does not exist at character",
            "sqlstate 42703",
            "sqlstate 42p01",
        ],
        meaning: "has another schema than it expects",
        topics: &["schema"],
        fix: "run the migration that is missing, or go back to the code that fits the schema",
    },
    ServerError {
        phrases: &[
            "not authorized on",
            "permission denied for table",
            "permission denied for schema",
            "permission denied for database",
            "command denied to user",
            "noperm ",
        ],
        meaning: "denies its user a right that it needs",
        topics: &["role", "grant", "privilege"],
        fix: "grant that user the right on that server",
    },
    ServerError {
        phrases: &["usernotfound", "could not find user \""],
        meaning: "does not have its user",
        topics: &[],
        fix: "create that user on that server",
    },
    ServerError {
        phrases: &["reached maximum value of sequence", "integer out of range", "out of range value for column"],
        meaning: "has a number that has outgrown its column",
        topics: &[],
        fix: "widen that column and its sequence, as to bigint",
    },
    ServerError {
        phrases: &["lock wait timeout", "due to lock timeout", "could not obtain lock"],
        meaning: "has a lock that another transaction keeps",
        topics: &[],
        fix: "find the transaction that holds the lock, on that server",
    },
    ServerError {
        phrases: &["429 too many requests", "status=429", "status 429", "http 429"],
        meaning: "limits the rate of its requests",
        topics: &["ratelimit", "rps", "perminute", "persecond", "maxreq"],
        fix: "send fewer requests, or raise that server's limit",
    },
];

fn server_error_in(line: &str) -> Option<&'static ServerError> {
    // PostgreSQL's way to say it.
    let lacks_column = contains_any(line, &["column \"", "relation \""]) && line.contains("does not exist");
    let line = if lacks_column { "unknown column" } else { line };
    SERVER_ERRORS.iter().find(|error| contains_any(line, error.phrases))
}

fn settings_on(server: Container, error: &ServerError) -> String {
    String::from_iter(settings::about(server, error.topics).iter().map(|setting| format!("; {setting}")))
}

/// An error that only a server gives. The server itself often logs nothing.
pub fn judge(symptom: &Symptom) -> Option<Finding> {
    // A gateway logs the same status for its own clients.
    let is_from_server = |line: &&&str| {
        !clues::has_http_error(line) || symptom.phase != Phase::Ready || working::is_about_own_call(line)
    };
    let (line, error) =
        symptom.lines.iter().filter(is_from_server).find_map(|line| Some((line, server_error_in(line)?)))?;
    let (server, link, settings) = match &services::mentioned(symptom)[..] {
        _ if symptom.tolerates_failures() => return None,
        [(service, link)] => {
            let servers = selection::ready_pods(symptom.container.pod.facts, service).pop().into_iter();
            let settings = servers.flat_map(|pod| pod.containers()).map(|server| settings_on(server, error));
            (format!("the server behind {}", service.kind_and_name()), Some(link.clone()), settings.collect())
        }
        // Then it may be the server, and this the fault of one of its clients.
        [] => return None,
        _ => ("a server that it calls".into(), None, String::new()),
    };
    let detail = if settings.is_empty() { format!(": {}", log_line::cut(line)) } else { settings };
    let finding = Finding::new(Cause::ServerError, format!("{server} {}{detail}", error.meaning));
    Some(finding.with_evidence(log_line::quote(line)).with_evidence_from(link).fix(error.fix).weight(Weight::Likely))
}

/// The error that it keeps logging, as a [`Lead`].
pub fn as_lead(container: Container) -> Option<Finding> {
    let (line, _) = repeated_errors(container.log()).into_iter().find(|(line, _)| log_line::is_error(line))?;
    let known = server_error_in(line);
    let settings = known.map(|error| settings_on(container, error)).filter(|settings| !settings.is_empty());
    let settings = settings.or_else(|| Some(format!("; {}", settings::named_in(container, line)?))).unwrap_or_default();
    let summary = format!("{container} answers its callers with an error: {}{settings}", log_line::cut(line));
    let fix = format!("{}: {}", known.map_or("deal with that error", |error| error.fix), working::read_log(container));
    let finding = Finding::new(Cause::ServerError, summary).with_evidence(log_line::quote(line));
    Some(finding.fix(fix).into_lead(Lead::Error))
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
    let is_told_of_failure = |line: &String| working::is_about_own_call(line) && clues::has_http_error(line);
    if caller.evidence.iter().chain([&caller.summary]).any(is_told_of_failure) {
        return true;
    }
    let own = words(lead.evidence.first().map_or("", String::as_str));
    let Some(ending) = own.last_chunk::<WORDS>() else { return false };
    caller.evidence.iter().chain([&caller.summary]).any(|line| words(line).windows(WORDS).any(|run| run == ending))
}
