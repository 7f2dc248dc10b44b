//! Keeps text from a cluster, a node or a file from acting on the user's terminal.

use std::{borrow::Cow, fmt::Write};

pub use nodescope_proto::json::from_bytes;
use unicode_width::UnicodeWidthStr;

/// Control characters, and those that reorder or break the text around them.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with unsafe characters spelled out.
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        let _ = match c {
            '\n' | '\r' | '\t' => write!(escaped, "{}", c.escape_default()),
            _ if c.is_ascii_control() => write!(escaped, "\\x{:02x}", u32::from(c)),
            _ if is_unsafe(c) => write!(escaped, "{}", c.escape_unicode()),
            _ => escaped.write_char(c),
        };
    }
    escaped.into()
}

/// Breaks a line between words so that it fits `width`, and indents what follows.
pub fn wrap(line: &str, width: usize) -> String {
    const INDENT: &str = "\n  ";
    if line.len() <= width {
        return line.into();
    }
    let mut wrapped = String::new();
    let mut used = 0;
    for (index, word) in line.split(' ').enumerate() {
        let gap = if index == 0 {
            ""
        } else if used + 1 + word.width() > width {
            INDENT
        } else {
            " "
        };
        used = if gap == INDENT { INDENT.len() - 1 } else { used + gap.len() } + word.width();
        wrapped.extend([gap, word]);
    }
    wrapped
}

/// JSON with the unsafe characters that serde_json leaves as they are escaped too.
pub fn escape_json(json: String) -> String {
    let left_raw = |c: char| c >= '\x7f' && is_unsafe(c);
    if !json.contains(left_raw) {
        return json;
    }
    json.chars().map(|c| if left_raw(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::{assert_harmless, fuzz};
    use nodescope_proto::quote::command_line;

    use super::*;

    #[test]
    fn nothing_that_a_terminal_acts_on_gets_through() {
        let hostile = from_bytes(b"a\x1b[2J\n\xc2\x9b\xe2\x80\xae\xffz \xc3\xa9");
        assert_eq!(escape(&hostile), r"a\x1b[2J\n\u{9b}\u{202e}\xffz é");
        let json = escape_json(serde_json::to_string(&hostile).unwrap());
        assert!(!json.contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), hostile);
    }

    #[test]
    fn fuzz_escaping() {
        fuzz([b"a\x1b[2J\n\xc2\x9b\xe2\x80\xae\xffz \xc3\xa9 'b c'"]).bytes(|bytes| {
            let text = from_bytes(bytes);
            let escaped = escape(&text);
            let json = escape_json(serde_json::to_string(&text).unwrap());
            assert_harmless(&format!("{escaped}{json}"));
            assert!(!escaped.contains(['\n', '\x1b']) && escape(&escaped) == escaped);
            assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
            let words = Vec::from_iter(text.split([' ', '\0']));
            assert_eq!(shlex::split(&command_line(&words)).unwrap(), words);
        });
    }
}
