//! What `-o` chooses: text for a person, or the same data as JSON or as YAML.

use clap::{ValueEnum, builder::PossibleValue};
use nodescope_client::error::{Error, Result};
use serde::Serialize;

use super::text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Data(Syntax),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Json,
    Yaml,
}

impl Format {
    pub const JSON: Self = Self::Data(Syntax::Json);

    pub fn is_data(self) -> bool {
        self != Self::Text
    }
}

impl ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Text, Self::JSON, Self::Data(Syntax::Yaml)]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::Text => "text",
            Self::Data(Syntax::Json) => "json",
            Self::Data(Syntax::Yaml) => "yaml",
        }))
    }
}

impl Syntax {
    /// One document, with its newline.
    pub fn document(self, document: &impl Serialize) -> Result<String> {
        let json = || Ok(text::escape_json(serde_json::to_string_pretty(document)?) + "\n");
        if self == Self::Json {
            return json();
        }
        let yaml =
            serde_saphyr::to_string(&serde_json::to_value(document)?).map_err(|error| Error::new(error.to_string()))?;
        // The crate writes some characters as they are that would act on a terminal. JSON is YAML too.
        if yaml.split('\n').all(|line| text::escape(line) == line) { Ok(yaml) } else { json() }
    }

    /// One item of a stream: a line of JSON, or a document of YAML.
    pub fn line(self, item: &impl Serialize) -> Result<String> {
        match self {
            Self::Json => Ok(text::escape_json(serde_json::to_string(item)?) + "\n"),
            Self::Yaml => Ok(format!("---\n{}", self.document(item)?)),
        }
    }

    pub fn print(self, document: &impl Serialize) -> Result<()> {
        super::print(self.document(document)?)
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::{assert_harmless, fuzz};
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn fuzz_yaml() {
        fuzz(["no", "1e3", "a: b # c", " lead\ntwo\n\n", "\x1b[2J\u{202e}", "---", "012", "~"]).text(|text| {
            let document = json!({"items": [{"key": text}], text: 1});
            let yaml = Syntax::Yaml.line(&document).unwrap();
            assert_harmless(&yaml);
            assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), document, "{yaml}");
        });
    }
}
