//! Picks the values of environment variables that must be masked.
//!
//! The agent cannot tell which variables came from a Secret, and their names need not say so. So every value is masked,
//! unless it is clearly harmless, as a path or a port is.

use super::{
    find_by_pattern, names,
    names::{Sensitivity, is_listed},
    shape,
};

/// Variables that the system, a shell or a login sets.
const SYSTEM_VARIABLES: &str = "_ PATH HOME PWD OLDPWD SHELL TERM LANG LANGUAGE LC_ALL LC_CTYPE TZ USER LOGNAME HOSTNAME \
    EDITOR PAGER TMPDIR SUDO_USER SUDO_COMMAND SSH_AUTH_SOCK SSH_ORIGINAL_COMMAND BASH_EXECUTION_STRING POD_UID container";
/// Common values of settings, such as log levels.
const SETTINGS: &str = "trace debug info notice warn warning error fatal production prod development staging test \
    json text auto default always never localhost http https grpc";
/// A variable whose name ends in one of these words holds a host. The other `*_NAMES` lists work the same way.
const HOST_NAMES: &str = "host hosts hostname nodename server servers addr address endpoint domain";
const PRIVATE_DOMAINS: &str = "svc local localhost internal lan";
const USUAL_PORTS: &str = "53 80 443 2379 3306 4317 5432 5672 6379 6443 8080 8443 9090 9092 9200 11211 27017";
const FOLDER_NAMES: &str = "dir directory folder home root file";
const LABEL_NAMES: &str = "namespace version region zone";
/// A variable such as `POD_NAME` holds a name that Kubernetes shows anyway.
const NAMED_THINGS: &str = "pod node host container cluster app service";
const NUMBER_NAMES: &str = "timeout interval size bytes limit count max min seconds ms uid gid pid";
const OPTION_NAMES: &str = "opts options args flags";

/// Whether a value is surely an address. Looking like one is not enough: so do `admin:12345`, `correct.horse.io`, and a
/// URL with a key in its path.
fn is_plainly_address(last_word: &[u8], value: &[u8]) -> bool {
    let text = String::from_utf8_lossy(value);
    let is_plain = match text.split_once("://") {
        Some((_, rest)) => {
            rest.split('/').skip(1).all(|part| part.len() < 4 || !part.contains(|c: char| c.is_ascii_digit()))
        }
        None => {
            let (host, port) = text.rsplit_once(':').unwrap_or((&text, ""));
            let has_no_name = !host.contains(|c: char| c.is_ascii_alphabetic()) || host.contains(':');
            let domain = host.rsplit('.').next().unwrap_or_default();
            has_no_name
                || is_listed(PRIVATE_DOMAINS, domain.as_bytes())
                || is_listed(USUAL_PORTS, port.as_bytes())
                || is_listed("url uri", last_word)
        }
    };
    is_plain && shape::is_address(value)
}

fn is_harmless_item(last_word: &[u8], value: &[u8]) -> bool {
    let is_label = || value.iter().all(|&byte| byte.is_ascii_lowercase() || b"-_.0123456789".contains(&byte));
    shape::is_placeholder(value)
        || shape::is_quantity(value)
        || is_plainly_address(last_word, value)
        || is_listed(SETTINGS, value)
        || shape::is_path(value) && (shape::is_readable(value) || is_listed(FOLDER_NAMES, last_word))
        || is_listed(HOST_NAMES, last_word) && shape::is_host(value)
        || is_listed(LABEL_NAMES, last_word) && is_label() && shape::is_readable(value)
        || is_listed(NUMBER_NAMES, last_word) && value.iter().all(u8::is_ascii_digit)
}

fn is_harmless(name: &[u8], value: &[u8]) -> bool {
    if names::sensitivity(name) >= Sensitivity::Token {
        return shape::is_placeholder(value) || shape::is_path(value) && shape::is_readable(value);
    }
    let mut from_end = names::words(name).rev();
    let last_word = from_end.next().unwrap_or_default();
    if last_word.eq_ignore_ascii_case(b"name") && from_end.next().is_some_and(|word| is_listed(NAMED_THINGS, word)) {
        return shape::is_host(value);
    }
    value.split(|&byte| byte == b',').all(|item| is_harmless_item(last_word, item))
}

fn split_at_equals(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let sign = text.iter().position(|&byte| byte == b'=')?;
    Some((&text[..sign], &text[sign + 1..]))
}

/// The value, and the forms that it takes on its way into a command line.
pub fn variants(value: &[u8]) -> Vec<Vec<u8>> {
    let mut variants = vec![value.to_vec()];
    // A shell splits an unquoted value into words.
    if value.iter().any(u8::is_ascii_whitespace) {
        variants.push(words(value).collect::<Vec<_>>().join(&b' '));
    }
    // A script may take the password out of a URL.
    variants.extend(find_by_pattern(value).into_iter().map(|span| value[span].to_vec()));
    variants
}

fn words(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// The flags in a variable such as `JAVA_OPTS` are no secret. Each of their values is judged by itself.
fn in_options(options: &[u8]) -> Vec<Vec<u8>> {
    let mut values = Vec::from_iter(find_by_pattern(options).into_iter().map(|span| options[span].to_vec()));
    let mut flag: &[u8] = b"";
    for word in words(options) {
        let (name, value) = match split_at_equals(word) {
            Some(setting) if word.starts_with(b"-") => setting,
            None if word.starts_with(b"-") => {
                flag = word;
                continue;
            }
            _ => (std::mem::take(&mut flag), word),
        };
        if !is_harmless(name, value) && !shape::is_plain_name(value) {
            values.push(value.to_vec());
        }
    }
    values
}

/// Whether one of a variable's [`sensitive_values`] looks like a plain name, and is a credential by the variable's name
/// or by its place in the value.
pub fn is_plain_credential(variable: &[u8], sensitive: &[u8]) -> bool {
    shape::is_plain_name(sensitive)
        && split_at_equals(variable).is_some_and(|(name, value)| {
            names::sensitivity(name) > Sensitivity::None || value.trim_ascii() != sensitive
        })
}

/// What to mask for one `NAME=VALUE`.
pub fn sensitive_values(variable: &[u8]) -> Vec<Vec<u8>> {
    let Some((name, value)) = split_at_equals(variable) else { return Vec::new() };
    // A Secret that was made from a file often ends with a newline.
    let value = value.trim_ascii();
    let is_system = SYSTEM_VARIABLES.split(' ').any(|system| system.as_bytes() == name);
    if is_system || is_harmless(name, value) {
        Vec::new()
    } else if value.starts_with(b"-")
        && names::words(name).next_back().is_some_and(|last| is_listed(OPTION_NAMES, last))
    {
        in_options(value)
    } else {
        variants(value)
    }
}
