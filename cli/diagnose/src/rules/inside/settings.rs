//! Finds the setting that an error is about, by its name. What it quotes is masked.

use super::config;
use crate::{facts::Container, rules::log_line};

/// One variable, or one line of a mounted ConfigMap.
struct Setting {
    name: String,
    /// Masked.
    value: String,
    origin: String,
}

impl Setting {
    fn describe(&self) -> String {
        format!("{} has `{}={}`", self.origin, self.name, log_line::cut(&self.value))
    }
}

/// Reads `name=value`, `name: value` and `name value`.
fn name_and_value(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.trim().split_once(['=', ' '])?;
    let (name, value) = (name.trim_matches(['"', ':']), value.trim_matches([' ', '=', ':', ',', ';']));
    let is_name = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-.".contains(letter));
    (is_name && !name.is_empty() && !value.is_empty() && !value.contains(['$', ' '])).then_some((name, value))
}

fn all(container: Container) -> Vec<Setting> {
    let masker = &container.pod.object.masker;
    let setting = |name: &str, value: &str, origin| Setting {
        name: name.into(),
        value: masker.named(name, value).into(),
        origin,
    };
    let variables = config::effective(container).into_iter().filter(|variable| !variable.is_from_secret());
    let mut found = Vec::from_iter(variables.filter_map(|it| Some(setting(&it.name, it.value?, it.origin()))));
    for (_, source) in container.mounted_sources() {
        for key in source.keys().into_iter().flatten() {
            let text = masker.named(key, source.value(key).unwrap_or_default().trim());
            let whole = Some((key, &*text)).filter(|_| !text.is_empty() && !text.contains(['\n', '=', ' ', ':']));
            let lines = text.lines().filter_map(name_and_value).chain(whole);
            found.extend(lines.map(|(name, value)| setting(name, value, format!("key {key} of {source}"))));
        }
    }
    found
}

fn words(text: &str) -> Vec<String> {
    text.split(|letter: char| !letter.is_ascii_alphabetic())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

/// The setting whose name ends in two words that stand in the line, as `db_read_only` does in "a read-only transaction".
pub fn named_in(container: Container, line: &str) -> Option<String> {
    let said = words(line);
    let is_said = |setting: &&Setting| {
        words(&setting.name).last_chunk::<2>().is_some_and(|ending| said.windows(2).any(|pair| pair == ending))
    };
    all(container).iter().find(is_said).map(Setting::describe)
}

/// The settings whose names, in lower case and without separators, have one of these.
pub fn about(container: Container, topics: &[&str]) -> Vec<String> {
    let is_about = |setting: &&Setting| topics.iter().any(|topic| words(&setting.name).concat().contains(topic));
    all(container).iter().filter(is_about).take(2).map(Setting::describe).collect()
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_settings() {
        let lines = ["read_only = on", r#"  "max-conns": 5,"#, "maxmemory 1mb", "db:5432:app:hunter2", "echo a b"];
        let expected = [Some(("read_only", "on")), Some(("max-conns", "5")), Some(("maxmemory", "1mb")), None, None];
        assert_eq!(lines.map(name_and_value), expected);
        fuzz(lines).text(|line| assert!(name_and_value(line).is_none_or(|(name, _)| !name.contains(' '))));
    }
}
