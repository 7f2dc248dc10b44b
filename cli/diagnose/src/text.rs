//! Reads the messages of Kubernetes and of applications, and writes the lists that findings quote.

use std::collections::BTreeMap;

/// Whether the text has one of these lower-case phrases, in any case.
pub fn contains_any(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// What stands between the first `start` and the next `end`, or the end of the text.
pub fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}

/// The last of a chain of Go errors, which is written as `outer: inner: innermost`.
pub fn innermost_error(message: &str) -> &str {
    message.trim().trim_end_matches(": unknown").rsplit(": ").next().unwrap_or_default()
}

/// `Reason: message`, or whichever of the two is not empty.
pub fn reason_and_message(reason: &str, message: &str) -> String {
    let parts = [reason, message.trim()];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

/// The first five items, and how many more there are.
pub fn short_list(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 5;
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_at_checked(SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

/// Those of `names` that may be what was meant.
pub fn near_misses<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    names.into_iter().filter(|name| nodescope_proto::similar::is_near_miss(wanted, name)).collect()
}

/// A quantity such as `500m` or `2Gi`, in cores, bytes or pieces.
pub fn quantity(text: &str) -> Option<f64> {
    match text.strip_suffix('m') {
        Some(thousandths) => Some(thousandths.parse::<f64>().ok()? / 1000.0),
        None => text.parse().ok().or(parse_size::parse_size(text).ok().map(|size| size as f64)),
    }
}

/// Labels or resource requests, as `a=1,b=2`.
pub fn key_values(map: &BTreeMap<String, String>) -> String {
    map.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",")
}
