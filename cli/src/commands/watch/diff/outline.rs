//! A value as lines in the manner of YAML, for people to read.

use serde_json::Value;

/// On one line. A string is quoted where it could be taken for something else.
pub fn scalar(value: &Value) -> String {
    let Value::String(text) = value else { return value.to_string() };
    let plain = !text.is_empty()
        && text.trim() == text
        && !text.starts_with(['"', '|'])
        && !text.contains(char::is_control)
        && !matches!(text.as_str(), "true" | "false" | "null" | "{}" | "[]")
        && text.parse::<f64>().is_err();
    if plain { text.clone() } else { value.to_string() }
}

/// Whether it takes more than the line that names it.
pub fn is_block(value: &Value) -> bool {
    match value {
        Value::Object(fields) => !fields.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::String(text) => text.contains('\n'),
        _ => false,
    }
}

fn indented(lines: Vec<String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("  {line}"))
}

fn lines(value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) if is_block(value) => {
            fields.iter().flat_map(|(name, value)| field(name, value)).collect()
        }
        Value::Array(items) if is_block(value) => {
            let item = |item| {
                let marked = |(index, line)| format!("{} {line}", if index == 0 { '-' } else { ' ' });
                lines(item).into_iter().enumerate().map(marked)
            };
            items.iter().flat_map(item).collect()
        }
        Value::String(text) if is_block(value) => text.split_terminator('\n').map(Into::into).collect(),
        _ => vec![scalar(value)],
    }
}

pub fn field(name: &str, value: &Value) -> Vec<String> {
    if !is_block(value) {
        return vec![format!("{name}: {}", scalar(value))];
    }
    let opening = format!("{name}:{}", if value.is_string() { " |" } else { "" });
    std::iter::once(opening).chain(indented(lines(value))).collect()
}
