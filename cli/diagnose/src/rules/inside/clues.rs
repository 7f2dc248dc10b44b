//! Picks paths, addresses, host names and variables out of a line of a log.

use std::{net::IpAddr, sync::LazyLock};

use regex::Regex;

use crate::text::contains_any;

/// A line may be megabytes long, and says what matters at its start.
const MAX_BYTES: usize = 2000;

/// The first group of each match. The patterns are fixed, and a test compiles each.
macro_rules! matches_of {
    ($pattern:expr, $line:expr) => {{
        static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new($pattern).ok());
        let start = &$line[..$line.floor_char_boundary(MAX_BYTES)];
        let groups = PATTERN.iter().flat_map(move |pattern| pattern.captures_iter(start));
        groups.filter_map(|groups| Some(groups.iter().skip(1).flatten().next()?.as_str()))
    }};
}

/// The errno that a line reports for a file.
pub fn file_error(line: &str) -> Option<&'static str> {
    let errors: [(&[&str], &str); 7] = [
        (&["read-only file", "erofs"], "EROFS"),
        (&["permission denied", "eacces", "not readable", "not writable", "operation not permitted"], "EACCES"),
        (&["no space left", "enospc"], "ENOSPC"),
        (&["is a directory", "eisdir"], "EISDIR"),
        (&["not a directory", "enotdir"], "ENOTDIR"),
        (&["no such file", "not found", "does not exist", "nonexistent", "enoent", "missing", "notfound"], "ENOENT"),
        (&["exists", "already", "eexist", "locked", "another instance"], "EEXIST"),
    ];
    errors.into_iter().find(|(phrases, _)| contains_any(line, phrases)).map(|(_, error)| error)
}

/// Absolute paths, and where the line reports a file's error also relative ones that are plainly files.
pub fn paths(line: &str) -> Vec<&str> {
    // A shell starts its messages with the script's own path and a line number.
    let script = matches_of!(r"^(/\S+): (?:line )?\d+: ", line).next();
    let absolute =
        matches_of!(r#"(?:^|[\s'"`=(\[])(/[\w.@+-][^\s'"`,;:)\]]*)"#, line).map(|path| path.trim_end_matches('.'));
    let relative = matches_of!(r#"['"`]([\w.-]+(?:/[\w.-]+)+|[\w-]+\.[a-z]{2,5})['"`]|open ([\w.-][\w./-]*): "#, line);
    let is_request = contains_any(line, &["get /", "post /", "put /", "head /"]);
    let absolute = absolute.filter(|path| Some(*path) != script && !is_request);
    absolute.chain(relative.filter(|_| file_error(line).is_some())).collect()
}

/// The paths that a shell script loops on until they exist.
pub fn awaited_paths(script: &str) -> Vec<&str> {
    matches_of!(r#"(?:until|while) +(?:! +)?(?:\[\[?|test) +(?:! +)?-[a-zS] +["']?(/[\w./@+-]+)"#, script).collect()
}

/// The paths that a shell script writes to or makes.
pub fn written_paths(script: &str) -> Vec<&str> {
    matches_of!(r#"(?:>|\bmkdir(?: -p)? |\btouch |\btee(?: -a)? ) *["']?(/[\w./@+-]*[\w+-])(?:["'\s;)&]|$)"#, script)
        .collect()
}

/// The address in a value such as Kubernetes gives the variable `NAME_PORT` for each Service.
pub fn service_link(line: &str) -> Option<&str> {
    matches_of!(r"\b(?:tcp|udp)://\[?([\da-f.:]+?)\]?:\d+", line).next()
}

/// Whether its name is that of a file which marks a running instance.
pub fn is_lock(path: &str) -> bool {
    contains_any(path, &["lock", "pid", "lck", ".sock"])
}

/// The absolute paths in a shell script, with its variables filled in. One that has an unknown variable is left out.
pub fn script_paths<'a>(script: &str, value_of: impl Fn(&str) -> Option<&'a str>) -> Vec<String> {
    let fill_in = |path: &str| {
        let mut parts = path.split('$');
        let start = parts.next()?.to_owned();
        parts.try_fold(start, |filled, part| {
            let part = part.trim_start_matches('{');
            let (name, rest) =
                part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()));
            Some(filled + value_of(name)? + rest.trim_start_matches('}'))
        })
    };
    let paths = matches_of!(r#"(?:^|[\s'"=<])(/[\w./@+${}*-]+)"#, script);
    paths.filter(|path| !path.contains('*')).filter_map(fill_in).collect()
}

fn with_port(text: &str) -> (&str, Option<u16>) {
    let split = text.rsplit_once(':').and_then(|(host, port)| Some((host, Some(port.parse().ok()?))));
    split.unwrap_or((text, None))
}

/// The addresses in a line, but for those that a server gives as its client's.
pub fn addresses(line: &str) -> Vec<(IpAddr, Option<u16>)> {
    let clients =
        Vec::from_iter(matches_of!(r#"(?i)\b(?:client(?:_?ip)?|remote_?addr)"?[=:] ?"?\[?(?:::ffff:)?([\d.]+)"#, line));
    let found = matches_of!(r"(\b\d{1,3}(?:\.\d{1,3}){3}\b(?::\d+)?|\[[0-9a-fA-F:]+\]:\d+|\blocalhost:\d+)", line)
        .map(with_port);
    let address = |host: &str| host.trim_matches(['[', ']']).replace("localhost", "127.0.0.1").parse().ok();
    let port_in_words = || matches_of!(r"\bport (\d+)", line).next()?.parse().ok();
    found
        .filter(|(host, _)| !clients.contains(host))
        .filter_map(|(host, port)| Some((address(host)?, port.or_else(port_in_words))))
        .collect()
}

/// A name that the line says could not be resolved.
pub fn unresolved_name(line: &str) -> Option<(&str, Option<u16>)> {
    const UNRESOLVED: &str = concat!(
        r#"(?i)(?:bad address|resolve host(?:name)?|translate host name|unknownhostexception|unknown host|enotfound|"#,
        r#"eai_again|host not found in upstream|no such host):? ['"]?([a-z0-9][\w.:-]*)|"#,
        // Programs also resolve placeholders and dependencies, so what follows must look like a name.
        r#"(?:can't|cannot|could not|failed to) resolve:? (?:['"]([a-z0-9][\w.:-]*)|([a-z0-9]+[.-]\w[\w.:-]*))|"#,
        // Go's words. Programs look up much else.
        r"lookup ([\w.-]+)(?: on \S+:\d+: |: (?:no such host|i/o timeout|temporary failure|try again|server misbehav))",
    );
    matches_of!(UNRESOLVED, line).next().map(|name| with_port(name.trim_end_matches([':', '.'])))
}

/// What may be the name of a variable.
pub fn variables(line: &str) -> Vec<&str> {
    let levels = ["FATAL", "ERROR", "WARN", "WARNING", "INFO", "DEBUG", "CRITICAL", "PANIC", "HTTP", "UTC"];
    matches_of!(r"\b([A-Z][A-Z0-9_]{2,})\b", line).filter(|word| !levels.contains(word)).collect()
}

/// What stands in quotes, or ends the line after a colon.
pub fn values(line: &str) -> Vec<&str> {
    matches_of!(r#"'([^']+)'|"([^"]+)"|[:=] ?([^\s:=]+)\s*$"#, line).collect()
}

/// The port in a message about a failed bind.
pub fn port(line: &str) -> Option<u16> {
    matches_of!(r"(?:port |\.\d+:|[\]:* ]:)(\d{2,5})\b", line).last()?.parse().ok()
}

/// The length of a queue, as in `depth=12` or `"lag": 300`.
pub fn backlog(line: &str) -> Option<u64> {
    matches_of!(
        r#"(?i-u)(?:depth|backlog|\blag|_lag|\bpending|\bunacked|queue_size|queue_length)"?[=:] ?(\d+)\b"#,
        line
    )
    .next()?
    .parse()
    .ok()
}

/// Whether it has an HTTP status of 400 or more.
pub fn has_http_error(line: &str) -> bool {
    has_server_error(line)
        || matches_of!(r"(?:HTTP/[\d.]+|(?i-u:status|http)(?: code)?[=:]?) ?([45]\d\d)\b", line).next().is_some()
}

/// Whether it is a line of an access log, or of a client, with an HTTP status from 500 to 504.
pub fn has_server_error(line: &str) -> bool {
    contains_any(line, &["get ", "post ", "put ", "http", "status", "response"])
        && matches_of!(r#"[\s=:"](50[0234])(?:[\s,"}]|$)"#, line).next().is_some()
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_log_clues() {
        assert_eq!(paths("/app/run: line 3: can't create /data/a.log: Read-only file system"), ["/data/a.log"]);
        assert_eq!(paths("FileNotFoundError: No such file or directory: 'conf/app.ini' http://a/b"), ["conf/app.ini"]);
        assert_eq!(addresses("10:11:12 dial tcp 10.0.0.7:5432: refused"), [([10, 0, 0, 7].into(), Some(5432))]);
        assert_eq!(unresolved_name("wget: bad address 'db.shop:80'"), Some(("db.shop", Some(80))));
        assert_eq!(unresolved_name("dial tcp: lookup db on 10.0.0.10:53: no such host"), Some(("db", None)));
        assert_eq!(
            unresolved_name("Failed to resolve 'db' ([Errno -2] Name or service not known)"),
            Some(("db", None))
        );
        assert_eq!(unresolved_name("curl: (6) Could not resolve host: db"), Some(("db", None)));
        for other in ["stock lookup failed: 401 Unauthorized", "Could not resolve placeholder 'db.url' in value"] {
            assert_eq!(unresolved_name(other), None);
        }
        assert_eq!(awaited_paths("until [ -f /run/ok ]; do :; done; while [ ! -S '/a.sock' ]"), ["/run/ok", "/a.sock"]);
        assert_eq!(written_paths("mkdir -p /a && echo 1 >>/a/b; cat /c > /d/$x"), ["/a", "/a/b"]);
        assert_eq!(
            script_paths("cat /in/${N}a /in/$N.csv /in/$X /in/*", |name| (name == "N").then_some("0")),
            ["/in/0a", "/in/0.csv"]
        );
        assert_eq!(service_link("invalid literal for int(): 'tcp://10.0.0.7:80'"), Some("10.0.0.7"));
        assert_eq!(variables("FATAL KeyError: 'DB_URL'"), ["DB_URL"]);
        assert_eq!(values("invalid number 'four'"), ["four"]);
        assert_eq!(["10:11:12 listen tcp :8080: bind: in use", "10:11:12 bind: in use"].map(port), [Some(8080), None]);
        assert_eq!(["GET /cart 503 2ms", "GET /cart 200 5031"].map(has_server_error), [true, false]);
        assert_eq!(["queue=a depth=12 acked=1", r#"{"lag": 3}"#, "flag=1"].map(backlog), [Some(12), Some(3), None]);
        assert_eq!(
            ["error: HTTP/1.0 403 Forbidden", "status=429", "order 404"].map(has_http_error),
            [true, true, false]
        );
        fuzz(["open /a/b: dial [::1]:80 bad address 'x:1' A_B='é'"]).text(|line| {
            let found = paths(line).into_iter().chain(variables(line)).chain(values(line));
            assert!(found.chain(unresolved_name(line).map(|it| it.0)).all(|part| line.contains(part)));
            assert!(addresses(line).len() <= line.len() && (port(line).is_none() || line.len() > 2));
        });
    }
}

#[test]
fn a_servers_client_is_not_one_of_its_dependencies() {
    assert_eq!(addresses("authentication failed principal=geo client=[::ffff:10.1.2.3]"), []);
    let nginx = r#"connect() failed, client: 10.1.2.3, upstream: "http://10.0.0.7:80/""#;
    assert_eq!(addresses(nginx), [([10, 0, 0, 7].into(), Some(80))]);
}
