//! Says in a few words how two versions of a ConfigMap or of a script differ.

use std::collections::{BTreeMap, BTreeSet};

use nodescope_proto::{mask::Masker, units::count};

const MAX_LINES: usize = 2;
const MAX_QUOTED_BYTES: usize = 120;
/// Of a long line, this much is quoted before the first difference.
const CONTEXT_BYTES: usize = 30;

/// Each line from byte `from` on, with an ellipsis where it is cut.
fn quote(lines: &[&str], from: usize) -> String {
    let quote = |line: &&str| {
        let start = if line.len() > MAX_QUOTED_BYTES { line.floor_char_boundary(from) } else { 0 };
        let end = line.floor_char_boundary(start + MAX_QUOTED_BYTES);
        let ellipsis = |is_cut| if is_cut { "…" } else { "" };
        format!("`{}{}{}`", ellipsis(start > 0), &line[start..end], ellipsis(end < line.len()))
    };
    let more = (lines.len() > MAX_LINES).then(|| format!(" and {} more", lines.len() - MAX_LINES));
    Vec::from_iter(lines.iter().take(MAX_LINES).map(quote)).join(", ") + &more.unwrap_or_default()
}

/// The lines that `one` has more often than `other`.
fn surplus<'a>(one: &'a str, other: &str) -> Vec<&'a str> {
    let mut unmatched = BTreeMap::<&str, usize>::new();
    other.lines().for_each(|line| *unmatched.entry(line.trim()).or_default() += 1);
    let has_no_match = |line: &&str| match unmatched.get_mut(*line).filter(|left| **left > 0) {
        Some(left) => {
            *left -= 1;
            false
        }
        None => !line.is_empty(),
    };
    one.lines().map(str::trim).filter(has_no_match).collect()
}

/// As in "`read_only=off` became `read_only=on`". The texts must be masked already.
pub fn of_texts(old: &str, new: &str) -> Option<String> {
    let (removed, added) = (surplus(old, new), surplus(new, old));
    match (removed.first(), added.first()) {
        (Some(before), Some(after)) => {
            let shared = before.bytes().zip(after.bytes()).take_while(|(one, other)| one == other).count();
            let from = shared.saturating_sub(CONTEXT_BYTES);
            Some(format!("{} became {}", quote(&removed, from), quote(&added, from)))
        }
        (Some(_), None) => Some(format!("{} was removed", quote(&removed, 0))),
        (None, Some(_)) => Some(format!("{} was added", quote(&added, 0))),
        (None, None) => None,
    }
}

/// The same for the first key that differs. This masks what it quotes.
pub fn of_data(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>, masker: &Masker) -> Option<String> {
    let keys = BTreeSet::from_iter(old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)));
    let others = (keys.len() > 1).then(|| format!(", and {} changed", count(keys.len() - 1, "more key")));
    let of_key = |key: &&String| {
        let masked =
            |data: &BTreeMap<String, String>| masker.named(key, data.get(*key).map_or("", |it| it.trim())).into_owned();
        Some(format!("{} in key {key}", of_texts(&masked(old), &masked(new))?))
    };
    Some(keys.iter().find_map(of_key)? + &others.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_that_differ_are_quoted_and_credentials_are_not() {
        let masker = Masker::default().with_environment([&b"DB_PASSWORD=Zq8xK2mPw9"[..]]);
        let diff = |key: &str, old: &str, new: &str| {
            let data = |value: &str| BTreeMap::from([(key.to_owned(), value.to_owned())]);
            of_data(&data(old), &data(new), &masker).unwrap_or_default()
        };
        assert_eq!(diff("db", "a=1\nro=off\n", "a=1\nro=on\n"), "`ro=off` became `ro=on` in key db");
        assert_eq!(diff("db", "a=1\nb=2\nc=3", "a=1\nc=3"), "`b=2` was removed in key db");
        assert_eq!(of_texts("-t\n30\n-r\n5", "-t\n5\n-r\n5").unwrap(), "`30` became `5`");
        let long = |end: &str| "x".repeat(200) + end;
        assert!(of_texts(&long("old"), &long("new")).unwrap().ends_with("xnew`"));
        assert_eq!(diff("DB_PASSWORD", "hunter2x\na", "hunter3x\nb"), "");
        assert!(!diff("url", "db://a:hunter2x@one", "db://a:hunter2x@two").contains("hunter"));
        assert!(!diff("users", "", "\"app\" \"Zq8xK2mPw9\"").contains("Zq8x"));
    }
}
