//! Picks the line of a log that explains a crash.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::contains_any;

/// Lines before these are about something that the program survived.
const LAST_LINES: usize = 30;
const MAX_QUOTED_CHARS: usize = 240;

/// Stack frames, and other lines that only follow the one that matters.
pub fn is_trace_line(line: &str) -> bool {
    let text = line.trim_start();
    let starts = [
        "at ",
        "File \"",
        "goroutine ",
        "created by ",
        "from /",
        "... ",
        "Traceback (",
        "note: run with",
        "stack backtrace",
        "exit status ",
        "Node.js v",
        "[signal ",
    ];
    let is_go_frame =
        text.ends_with(')') && text.split_once('(').is_some_and(|(name, _)| name.contains('.') && !name.contains(' '));
    let is_indented = line.starts_with(['\t', ' ']) && !text.starts_with("Caused by");
    !text.contains(char::is_alphabetic)
        || is_indented
        || is_go_frame
        || starts.iter().any(|start| text.starts_with(start))
}

/// How surely a line reports what ended the program.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    Harmless,
    /// A warning that something fails.
    Warning,
    Error,
    Fatal,
}

/// A log level is looked for among this many words, which leaves room for a time and a logger's name.
const LEVEL_WITHIN_WORDS: usize = 14;
const ERROR_WORDS: [&str; 10] =
    ["error", "err", "exception", "failed", "cannot", "unable", "invalid", "missing", "required", "unknown"];
const WARNING_PHRASES: [&str; 10] =
    ["fail", "drop", "skipp", "reject", "retry", "timeout", "lost", "abort", "giving up", "unavailable"];
const ERROR_PHRASES: [&str; 16] = [
    "can't",
    "could not",
    "couldn't",
    "not set",
    "must be",
    "undefined",
    "segmentation fault",
    "assertion",
    "not found",
    "unauthorized",
    "forbidden",
    "denied",
    "unreachable",
    "timed out",
    "refus",
    "is a directory",
];

/// The level of a line in klog's format, which starts with a letter and the date, as in `E0102`.
fn klog_severity(line: &str) -> Option<Severity> {
    let (letter, rest) = line.as_bytes().split_first()?;
    if !rest.get(..4)?.iter().all(u8::is_ascii_digit) {
        return None;
    }
    match letter {
        b'F' => Some(Severity::Fatal),
        b'E' => Some(Severity::Error),
        b'I' | b'W' => Some(Severity::Harmless),
        _ => None,
    }
}

fn severity(line: &str) -> Severity {
    if let Some(severity) = klog_severity(line) {
        return severity;
    }
    let lower = line.to_lowercase();
    let words: Vec<_> =
        lower.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect();
    let has_word = |wanted: &[&str]| words.iter().any(|word| wanted.contains(word));
    let level = words
        .iter()
        .take(LEVEL_WITHIN_WORDS)
        .find(|word| matches!(**word, "info" | "debug" | "trace" | "warn" | "warning" | "error" | "fatal"));
    let names_exception = line
        .split([' ', ':'])
        .any(|word| word.len() > 9 && word.ends_with("Exception") || word.len() > 5 && word.ends_with("Error"));
    let denies_error = contains_any(line, &["0 errors", "no errors", "error=nil", "error=<nil>", "\"error\":null"]);
    let says_fault =
        || !denies_error && (remedy(line).is_some() || has_word(&ERROR_WORDS) || contains_any(line, &ERROR_PHRASES));
    if level.is_some_and(|level| level.starts_with("warn")) && (says_fault() || contains_any(line, &WARNING_PHRASES)) {
        Severity::Warning
    } else if level.is_some_and(|level| !matches!(*level, "error" | "fatal")) {
        Severity::Harmless
    } else if has_word(&["fatal", "panic", "panicked", "emerg", "critical"])
        || lower.starts_with("caused by")
        || names_exception
    {
        Severity::Fatal
    } else if says_fault() {
        Severity::Error
    } else {
        Severity::Harmless
    }
}

/// Whether a line reports a fault, and not at the level of a warning or below.
pub fn is_error(line: &str) -> bool {
    !is_trace_line(line) && severity(line) > Severity::Warning
}

/// The same, or a warning that something fails.
pub fn is_complaint(line: &str) -> bool {
    !is_trace_line(line) && severity(line) > Severity::Harmless
}

/// The line that most likely says why the program ended. `None` if no line reports a fault.
pub fn explaining(log: &[String]) -> Option<&str> {
    let lines = log.iter().enumerate().rev().filter(|(_, line)| !is_trace_line(line)).take(LAST_LINES);
    // Of equally severe lines, one that names a known fault beats a later "exiting due to errors".
    let score = |(place, line): &(usize, &String)| (severity(line), remedy(line).is_some(), *place);
    let (place, line) = lines.max_by_key(score).filter(|(_, line)| severity(line) > Severity::Warning)?;
    // Rust puts a panic's message on the next line.
    let continued = log.get(place + 1).filter(|_| line.contains("panicked at") && line.ends_with(':'));
    Some(continued.unwrap_or(line))
}

/// The same for a program that still runs, whose latest error counts for more than one that it met as it started.
pub fn explaining_now(log: &[String]) -> Option<&str> {
    const LATEST_LINES: usize = 4;
    explaining(&log[log.len().saturating_sub(LATEST_LINES)..]).or_else(|| explaining(log))
}

/// What to do about a well-known error that this line reports.
pub fn remedy(line: &str) -> Option<&'static str> {
    let remedies: [(&[&str], &str); 12] = [
        (
            &[
                "no such host",
                "bad address",
                "name resolution",
                "unknownhost",
                "enotfound",
                "name or service not known",
            ],
            "a name does not resolve: try it with `nodescope reach`",
        ),
        (
            &["connection refused", "econnrefused", "i/o timeout", "connection timed out", "no route to host"],
            "something that it depends on does not answer: try it with `nodescope reach`",
        ),
        (
            &["address already in use", "address in use", "eaddrinuse"],
            "its port is taken, by another container of the pod or, with hostNetwork, on the node",
        ),
        (
            &["assign requested address", "eaddrnotavail"],
            "it has no local port left, or binds an address that is not its own",
        ),
        (&["can't fork", "cannot fork", "cannot allocate memory"], "check its limits on memory and processes"),
        (&["read-only file system"], "mount an emptyDir where it writes"),
        (&["permission denied", "operation not permitted", "eacces"], "check its runAsUser, fsGroup and capabilities"),
        (&["no space left"], "free or enlarge the volume"),
        (&["too many open files"], "look for a leak of descriptors, and check the node's inotify limits"),
        (&["outofmemoryerror", "heap out of memory"], "its own heap limit is too low"),
        (&["x509:", "certificate verify failed"], "check the certificate and the CAs that it trusts"),
        (&["no such file or directory", ": not found"], "check the path, the image and the mounts"),
    ];
    remedies.into_iter().find(|(phrases, _)| contains_any(line, phrases)).map(|(_, remedy)| remedy)
}

/// Of a line in JSON, the message and the error without the other fields. Any other line as it is.
pub fn message(line: &str) -> String {
    let Ok(serde_json::Value::Object(fields)) = serde_json::from_str(line) else { return line.into() };
    Vec::from_iter(["msg", "message", "error", "err"].iter().filter_map(|name| fields.get(*name)?.as_str())).join(": ")
}

/// The duration that a line gives, as in `took 1.5s` or `duration_ms=1500`.
pub fn milliseconds(line: &str) -> Option<u32> {
    static DURATION: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(?-u)[ =:"(](\d+(?:\.\d+)?) ?(ms|s)\b|_ms"?[=:] ?(\d+)"#).ok());
    let found = DURATION.as_ref()?.captures(line)?;
    let number: f64 = found.get(1).or(found.get(3))?.as_str().parse().ok()?;
    Some((if found.get(2).is_some_and(|unit| unit.as_str() == "s") { number * 1000.0 } else { number }) as u32)
}

/// Without colour codes, and no longer than a few lines of a terminal.
pub fn cut(line: &str) -> String {
    let plain = anstream::adapter::strip_str(line.trim()).to_string();
    match plain.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}…", &plain[..end]),
        None => plain,
    }
}

pub fn quote(line: &str) -> String {
    format!("log: {}", cut(line))
}

/// The last line that says anything, as evidence.
pub fn latest(log: &[String]) -> Option<String> {
    log.iter()
        .rfind(|line| !is_trace_line(line))
        .or(log.iter().rfind(|line| !line.trim().is_empty()))
        .map(|line| format!("the log ends with: {}", cut(line)))
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn the_line_that_explains_is_picked_from_each_runtimes_way_of_dying() {
        for (log, expected) in [
            (
                "starting\npanic: nil map\n\ngoroutine 1 [running]:\nmain.(*errorSet).add(0x0)\n\t/src/error.go:9 +0x1d\nexit status 2",
                Some("panic: nil map"),
            ),
            (
                "Traceback (most recent call last):\n  File \"a.py\", line 1\n    raise error\nKeyError: 'DB_URL'",
                Some("KeyError: 'DB_URL'"),
            ),
            (
                "Exception in thread \"main\" a.BeanException: x\n\tat a.B(B.java:1)\nCaused by: java.io.IOException: bad key\n\t... 3 more",
                Some("Caused by: java.io.IOException: bad key"),
            ),
            (
                "thread 'main' panicked at src/main.rs:2:5:\nno config\nnote: run with `RUST_BACKTRACE=1`",
                Some("no config"),
            ),
            (
                "{\"level\":\"error\",\"msg\":\"no schema\"}\n{\"level\":\"info\",\"msg\":\"failed jobs flushed\"}",
                Some("{\"level\":\"error\",\"msg\":\"no schema\"}"),
            ),
            (
                "F0102 10:00:00 1 main.go:1] no lease\nI0102 10:00:01 1 main.go:2] error handler stopped",
                Some("F0102 10:00:00 1 main.go:1] no lease"),
            ),
            (
                "dial tcp 10.0.0.1:5432: connection refused\nstart failed",
                Some("dial tcp 10.0.0.1:5432: connection refused"),
            ),
            ("WARN cannot read the cache\nchecked 3 files, 0 errors\nbye", None),
            ("", None),
        ] {
            let log: Vec<_> = log.lines().map(String::from).collect();
            assert_eq!(explaining(&log), expected);
        }
    }

    #[test]
    fn a_duration_is_read_and_a_quotation_is_plain_and_short() {
        let timed = ["GET /a 200 took 1.5s", r#"{"duration_ms":70}"#, "12:00:01 GET /v2s 200 3 ms", "GET /5s 200"];
        assert_eq!(timed.map(milliseconds), [Some(1500), Some(70), Some(3), None]);
        assert_eq!(cut("\x1b[31mred\x1b[0m"), "red");
        assert_eq!(cut(&"é".repeat(1000)).chars().count(), MAX_QUOTED_CHARS + 1);
    }

    #[test]
    fn fuzz_logs() {
        let rust = "thread 'main' panicked at a.rs:2:5:\n\x1b[31mno config\nnote: run with";
        fuzz([rust, "E0102 10:00:00 1 a.go:1] connection refused\n\tat a.B(B.java:1)\nCaused by: a.IOException"])
            .rounds(200)
            .text(|log| {
                let log = Vec::from_iter(log.lines().map(String::from));
                for evidence in explaining(&log).map(quote).into_iter().chain(latest(&log)) {
                    assert!(evidence.chars().count() < MAX_QUOTED_CHARS + 30 && !evidence.contains('\x1b'));
                }
            });
    }
}
