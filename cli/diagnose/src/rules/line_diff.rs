//! Says in a few words how two versions of a ConfigMap or of a script differ.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use nodescope_proto::mask;

const MAX_LINES: usize = 2;
const MAX_QUOTED_CHARS: usize = 120;

/// A value of one line stands behind its key, which is what tells a password from a setting.
fn masked_text(key: &str, value: Option<&String>) -> String {
    match value.map(|value| value.trim()) {
        None => String::new(),
        Some(value) if value.contains('\n') => mask::text(value).into_owned(),
        Some(value) => format!("{key}={}", mask::Masker::default().named(key, value)),
    }
}

/// The lines that only the first has, quoted. `None` if there are none.
fn only_in(one: &str, other: &str) -> Option<String> {
    let others = HashSet::<&str>::from_iter(other.lines().map(str::trim));
    let lines = Vec::from_iter(one.lines().map(str::trim).filter(|line| !line.is_empty() && !others.contains(line)));
    let quote = |line: &&str| format!("`{}`", &line[..line.floor_char_boundary(MAX_QUOTED_CHARS)]);
    let more = lines.len().checked_sub(MAX_LINES).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    let shown = Vec::from_iter(lines.iter().take(MAX_LINES).map(quote)).join(", ");
    (!lines.is_empty()).then(|| shown + &more.unwrap_or_default())
}

/// As in "`read_only=off` became `read_only=on`". The texts must be masked already.
pub fn of_texts(old: &str, new: &str) -> Option<String> {
    match (only_in(old, new), only_in(new, old)) {
        (Some(removed), Some(added)) => Some(format!("{removed} became {added}")),
        (Some(removed), None) => Some(format!("{removed} was removed")),
        (None, added) => Some(format!("{} was added", added?)),
    }
}

/// The same for the first key that differs. This masks what it quotes.
pub fn describe(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Option<String> {
    let keys = BTreeSet::from_iter(old.keys().chain(new.keys()));
    keys.into_iter()
        .filter(|key| old.get(*key) != new.get(*key))
        .find_map(|key| of_texts(&masked_text(key, old.get(key)), &masked_text(key, new.get(key))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_that_differ_are_quoted_and_credentials_are_not() {
        let diff = |key: &str, old: &str, new: &str| {
            let data = |value: &str| BTreeMap::from([(key.to_owned(), value.to_owned())]);
            describe(&data(old), &data(new))
        };
        assert_eq!(diff("db.conf", "a=1\nro=off\n", "a=1\nro=on\n").unwrap(), "`ro=off` became `ro=on`");
        assert_eq!(diff("db.conf", "a=1\nb=2\nc=3", "a=1\nc=3").unwrap(), "`b=2` was removed");
        assert_eq!(diff("DB_PASSWORD", "hunter2x", "hunter3x"), None);
        assert_eq!(diff("url", "db://a:hunter2x@one", "db://a:hunter2x@two").unwrap().matches("hunter").count(), 0);
    }
}
