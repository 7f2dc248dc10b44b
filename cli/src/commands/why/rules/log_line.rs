//! Picks the line of a log that explains a crash.

use super::mentions;

/// Lines before these are about something that the program survived.
const LAST_LINES: usize = 30;
const MAX_QUOTED_CHARS: usize = 240;

/// Stack frames, and other lines that only follow the one that matters.
fn is_trailer(line: &str) -> bool {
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
fn gravity(line: &str) -> u8 {
    let lower = line.to_lowercase();
    let words: Vec<_> =
        lower.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect();
    let has = |signs: &[&str]| words.iter().any(|word| signs.contains(word));
    let level = words
        .iter()
        .take(14)
        .find(|word| matches!(**word, "info" | "debug" | "trace" | "warn" | "warning" | "error" | "fatal"));
    let klog = line
        .as_bytes()
        .split_first()
        .filter(|(_, rest)| rest.get(..4).is_some_and(|date| date.iter().all(u8::is_ascii_digit)));
    let names_exception = line
        .split([' ', ':'])
        .any(|word| word.len() > 9 && word.ends_with("Exception") || word.len() > 5 && word.ends_with("Error"));
    match klog.map(|(letter, _)| *letter) {
        Some(b'F') => 3,
        Some(b'E') => 2,
        Some(b'I' | b'W') => 0,
        _ if level.is_some_and(|level| !matches!(*level, "error" | "fatal")) => 0,
        _ if has(&["fatal", "panic", "panicked", "emerg", "critical"])
            || lower.starts_with("caused by")
            || names_exception =>
        {
            3
        }
        _ if mentions(line, &["0 errors", "no errors", "error=nil", "error=<nil>", "\"error\":null"]) => 0,
        _ if remedy(line).is_some() => 2,
        _ if has(&[
            "error",
            "err",
            "exception",
            "failed",
            "cannot",
            "unable",
            "invalid",
            "missing",
            "required",
            "unknown",
        ]) =>
        {
            2
        }
        _ if mentions(line, &["can't", "could not", "couldn't", "not set", "segmentation fault", "assertion"]) => 2,
        _ => 0,
    }
}

/// `None` if no line reports a fault.
pub fn explaining(log: &[String]) -> Option<&str> {
    let lines = log.iter().enumerate().rev().filter(|(_, line)| !is_trailer(line)).take(LAST_LINES);
    // Of equally grave lines, one that names a known fault beats a later "exiting due to errors".
    let merit = |(place, line): &(usize, &String)| (gravity(line), remedy(line).is_some(), *place);
    let (place, line) = lines.max_by_key(merit).filter(|(_, line)| gravity(line) > 0)?;
    // Rust puts a panic's message on the next line.
    let continued = log.get(place + 1).filter(|_| line.contains("panicked at") && line.ends_with(':'));
    Some(continued.unwrap_or(line))
}

pub fn remedy(line: &str) -> Option<&'static str> {
    let remedies: [(&[&str], &str); 10] = [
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
        (&["read-only file system"], "mount an emptyDir where it writes"),
        (&["permission denied", "operation not permitted", "eacces"], "check its runAsUser, fsGroup and capabilities"),
        (&["no space left"], "free or enlarge the volume"),
        (&["too many open files"], "look for a leak of descriptors, and check the node's inotify limits"),
        (&["outofmemoryerror", "heap out of memory"], "its own heap limit is too low"),
        (&["x509:", "certificate verify failed"], "check the certificate and the CAs that it trusts"),
        (&["no such file or directory", ": not found"], "check the path, the image and the mounts"),
    ];
    remedies.into_iter().find(|(signs, _)| mentions(line, signs)).map(|(_, remedy)| remedy)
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
        .rfind(|line| !is_trailer(line))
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
    fn a_quotation_is_plain_and_short() {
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
