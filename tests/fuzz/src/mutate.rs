//! Makes one change to an input: to its bytes or, where it is JSON, to its values.

use fastrand::Rng;
use serde_json::{Value, json};

const MARKS: &[&str] = &[
    "{", "}", "[", "]", "(", ")", "\"", "\\", "/", "..", ":", ",", "=", "%", "#", "@", "$", "-", " ", "\t", "\n",
    "\r\n", "\0", "\x1b[2J", "\u{9b}", "\u{202e}", "\u{feff}", "é", "İ", "日", "𝄞",
];

const NUMBERS: &[&str] = &[
    "0",
    "-1",
    "+1",
    "255",
    "256",
    "65536",
    "2147483647",
    "4294967295",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "18446744073709551616",
    "1e308",
    "0.5",
];

/// The ends of what a timestamp can hold.
const TIMES: &[&str] = &["-009999-01-02T01:59:59Z", "1970-01-01T00:00:00Z", "9999-12-30T22:00:00.999999999Z"];

#[derive(Clone)]
pub struct Mutator {
    pub samples: Vec<Vec<u8>>,
    pub words: Vec<String>,
}

fn pick<'a, T>(items: &'a [T], random: &mut Rng) -> &'a T {
    &items[random.usize(..items.len())]
}

/// A short stretch, which may be empty.
fn stretch(length: usize, random: &mut Rng) -> std::ops::Range<usize> {
    let (start, longest) = (random.usize(..=length), 1 << random.u8(..7));
    start..length.min(start + random.usize(..=longest))
}

fn document(bytes: &[u8]) -> Option<Value> {
    serde_json::from_slice(bytes).ok().filter(|value: &Value| value.is_object() || value.is_array())
}

/// The JSON Pointer of a value inside `value`, most often a leaf.
fn somewhere(mut value: &Value, random: &mut Rng) -> String {
    let mut pointer = String::new();
    loop {
        let child = match value {
            Value::Object(fields) => random.choice(fields).map(|(name, child)| (name.clone(), child)),
            Value::Array(items) => random.choice(items.iter().enumerate()).map(|(at, child)| (at.to_string(), child)),
            _ => None,
        };
        let Some((name, child)) = child.filter(|_| pointer.is_empty() || random.u8(..8) > 0) else { return pointer };
        pointer = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
        value = child;
    }
}

impl Mutator {
    pub fn mutate(&self, input: &mut Vec<u8>, random: &mut Rng) {
        let at = random.usize(..=input.len());
        let start = input[..at].iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline + 1);
        let end = input[at..].iter().position(|&byte| byte == b'\n').map_or(input.len(), |newline| at + newline);
        // Damage to the bytes of JSON seldom leaves it JSON.
        match document(&input[start..end]).filter(|_| random.u8(..8) > 0) {
            Some(mut value) => {
                self.change_value(&mut value, random);
                input.splice(start..end, value.to_string().into_bytes());
            }
            None => self.change_bytes(input, random),
        }
    }

    fn word(&self, random: &mut Rng) -> &str {
        if !self.words.is_empty() && random.bool() {
            pick::<String>(&self.words, random)
        } else {
            pick::<&str>(MARKS, random)
        }
    }

    fn change_bytes(&self, input: &mut Vec<u8>, random: &mut Rng) {
        let here = stretch(input.len(), random);
        let (at, rest) = (here.start, &input[here.start..]);
        let overwriting = |bytes: Vec<u8>| (at..input.len().min(at + bytes.len()), bytes);
        let (replaced, with) = match random.u8(..10) {
            0 => (here, Vec::new()),
            1 => (at..input.len(), Vec::new()),
            2 => overwriting(vec![random.u8(..)]),
            3 => overwriting(vec![*pick(&[0, 1, 0x7f, 0x80, 0xff], random); 1 << random.u8(..4)]),
            4 => (at..at, input[here].repeat(1 << random.u8(..6))),
            5 => (at..at, self.word(random).into()),
            6 => (here, self.word(random).into()),
            7 => {
                let other = pick(&self.samples, random);
                (here, other[stretch(other.len(), random)].to_vec())
            }
            _ => {
                let start = at + rest.iter().take_while(|byte| !byte.is_ascii_digit()).count();
                let digits = input[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                (start..start + digits, pick(NUMBERS, random).as_bytes().to_vec())
            }
        };
        input.splice(replaced, with);
    }

    fn change_value(&self, whole: &mut Value, random: &mut Rng) {
        let other = random.bool().then(|| document(pick(&self.samples, random).as_slice())).flatten();
        let pointer = somewhere(other.as_ref().unwrap_or(whole), random);
        if let Some(value) = other.as_ref().and_then(|other| other.pointer(&pointer)) {
            // Another sample's field, in the place that it has there.
            let (parent, name) = pointer.rsplit_once('/').unwrap_or_default();
            match whole.pointer_mut(parent) {
                Some(Value::Object(fields)) => return drop(fields.insert(name.replace("~1", "/"), value.clone())),
                Some(Value::Array(items)) => return items.push(value.clone()),
                _ => {}
            }
        }
        let pointer = somewhere(whole, random);
        let Some(value) = whole.pointer_mut(&pointer) else { return };
        match (random.u8(..6), &mut *value) {
            (0..4, Value::String(text)) if text.ends_with('Z') => *text = (*pick(TIMES, random)).into(),
            (0, Value::String(text)) => *text = self.word(random).into(),
            (1..5, Value::String(text)) => {
                let mut bytes = std::mem::take(text).into_bytes();
                self.change_bytes(&mut bytes, random);
                *text = String::from_utf8_lossy(&bytes).into();
            }
            (0..5, Value::Number(_)) => {
                *value = serde_json::from_slice(pick(NUMBERS, random).as_bytes()).unwrap_or_default()
            }
            (0..5, Value::Bool(holds)) => *holds = !*holds,
            (0..2, Value::Array(items)) => random.shuffle(items),
            (2..4, Value::Array(items)) => items.extend_from_within(stretch(items.len(), random)),
            (0..4, Value::Object(fields)) => fields.retain(|_, _| random.u8(..4) > 0),
            _ => {
                *value =
                    pick(&[json!(null), json!(i64::MAX), json!("é"), json!([]), json!([[]]), json!({})], random).clone()
            }
        }
    }
}
