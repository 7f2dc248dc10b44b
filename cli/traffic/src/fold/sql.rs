//! SQL statements. A parser would fail on one that is cut short, and hiding its values must not.

use memchr::memmem;
use nodescope_proto::json::from_bytes;

use super::{MAX_ROUTE_BYTES, cut};

fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$".contains(byte) || !byte.is_ascii()
}

/// The length of the string that begins here. `None` if its end is not there, or depends on the server's settings.
fn string_length(sql: &[u8], has_escapes: bool) -> Option<usize> {
    let mut at = 1;
    loop {
        at += match &sql[at..] {
            [b'\\', _, ..] if has_escapes => 2,
            [] | [b'\\', b'\'', ..] => return None,
            [b'\'', b'\'', ..] => 2,
            [b'\'', ..] => return Some(at + 1),
            _ => 1,
        };
    }
}

/// Comments nest.
fn comment_length(sql: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        (at, depth) = match sql.get(at..at + 2)? {
            b"/*" => (at + 2, depth + 1),
            b"*/" => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

/// The next token's length, and what stands for it. `None` if it does not end.
fn token(sql: &[u8]) -> Option<(usize, &[u8])> {
    let run =
        |from: usize, is_part: fn(&u8) -> bool| from + sql[from..].iter().take_while(|byte| is_part(byte)).count();
    let kept = |length| Some((length, &sql[..length]));
    match sql {
        [b'\'', ..] => Some((string_length(sql, false)?, b"?")),
        [b'e' | b'E', b'\'', ..] => Some((1 + string_length(&sql[1..], true)?, b"?")),
        [b'"', rest @ ..] => kept(memchr::memchr(b'"', rest)? + 2),
        [b'-', b'-', ..] => Some((run(0, |byte| !b"\r\n".contains(byte)), b" ")),
        [b'/', b'*', ..] => Some((comment_length(sql)?, b" ")),
        [b'$', b'0'..=b'9', ..] => Some((run(1, u8::is_ascii_digit), b"?")),
        [b'$', ..] => {
            let tag =
                sql.get(..=run(1, |byte| is_word_byte(byte) && *byte != b'$')).filter(|tag| tag.ends_with(b"$"))?;
            Some((memmem::find(&sql[tag.len()..], tag)? + 2 * tag.len(), b"?"))
        }
        [b'0'..=b'9', ..] | [b'.' | b'-', b'0'..=b'9', ..] => {
            Some((run(1, |it| it.is_ascii_alphanumeric() || b"._".contains(it)), b"?"))
        }
        [first, ..] if first.is_ascii_whitespace() => Some((1, b" ")),
        [first, ..] if is_word_byte(first) => kept(run(0, is_word_byte)),
        _ => kept(1),
    }
}

/// `SELECT * FROM t WHERE a = 'x' AND b IN (1, 2)` is `SELECT * FROM t WHERE a = ? AND b IN (?)`.
pub fn statement(mut sql: &[u8], mut is_cut: bool) -> String {
    let mut folded = Vec::new();
    while !sql.is_empty() && folded.len() <= MAX_ROUTE_BYTES + 16 {
        let Some((length, text)) = token(sql) else {
            is_cut = true;
            break;
        };
        sql = &sql[length..];
        if text != b" " || !(folded.is_empty() || folded.ends_with(b" ")) {
            folded.extend(text);
        }
        for (list, one) in [(&b"?, ?"[..], 1), (b"?,?", 1), (b"(?), (?)", 3), (b"(?),(?)", 3)] {
            if folded.ends_with(list) {
                folded.truncate(folded.len() - list.len() + one);
            }
        }
    }
    let text = from_bytes(&folded).trim_end_matches([' ', ';']).to_owned();
    cut(match (is_cut, text.is_empty()) {
        (true, _) => text + "…",
        (false, true) => "(empty)".into(),
        (false, false) => text,
    })
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    const CASES: [(&str, &str); 9] = [
        ("select 1 -- it's\r, 'a\nsecret'", "select ? , ?"),
        (
            "select  *\n from t2 where a = 'it''s secret' and b in (1, -2.5e3,$3);",
            "select * from t2 where a = ? and b in (?)",
        ),
        ("insert into \"T 1\" values (1, E'a\\'secret'), (2, $x$secret$$$x$)", "insert into \"T 1\" values (?)"),
        ("/* secret /* secret */ secret */ select 1 -- secret", "select ?"),
        ("alter role a password 'secret", "alter role a password…"),
        ("select 'a\\' secret '", "select…"),
        ("do $$ secret", "do…"),
        ("select a$b, x'0f' from t", "select a$b, x? from t"),
        (" ;", "(empty)"),
    ];

    #[test]
    fn no_value_is_left_in_a_statement() {
        for (sql, folded) in CASES {
            assert_eq!(statement(sql.as_bytes(), false), folded);
            assert!((0..sql.len()).all(|end| !statement(&sql.as_bytes()[..end], true).contains("secret")), "{sql}");
        }
    }

    #[test]
    fn fuzz_statements() {
        fuzz(CASES.map(|(sql, _)| sql)).bytes(|sql| assert!(statement(sql, false).len() <= MAX_ROUTE_BYTES + 3));
    }
}
