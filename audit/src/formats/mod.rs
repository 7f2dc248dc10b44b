//! From a record, in any provider's wrapping, to an event.

mod glance;
mod legacy;
mod native;
mod providers;
mod pruned;
mod salvage;
mod uri;

use jiff::Timestamp;
use memchr::memmem;
use serde_json::Value;
pub use uri::Path;

use crate::{
    read::{self, Fault, MAX_RECORD_BYTES, Record, Window},
    store::Store,
};

/// A shipper's wrapper around a container log's wrapper around an event is three deep.
const MAX_WRAPPERS: u8 = 6;

/// Reads one file's records into a store.
pub struct Reader<'a> {
    store: &'a mut Store,
    glance: glance::Glancer,
    legacy: legacy::Requests,
    /// The pieces so far of a line that a container runtime split.
    partial: Vec<u8>,
    wrappers: u8,
    /// The time on the wrapper, for an event that was cut before its own.
    wrapper_time: Option<Timestamp>,
}

fn looks_like_an_event(bytes: &[u8]) -> bool {
    ["auditID", "stageTimestamp", "protoPayload"].iter().any(|key| memmem::find(bytes, key.as_bytes()).is_some())
}

impl<'a> Reader<'a> {
    pub fn new(store: &'a mut Store) -> Self {
        let (glance, legacy, partial) = Default::default();
        Self { store, glance, legacy, partial, wrappers: 0, wrapper_time: None }
    }

    pub fn take(&mut self, record: Record<'_>) -> Result<(), Fault> {
        match record {
            Record::Json(bytes) => self.json(bytes),
            Record::Text(line) => self.text(line),
            Record::Cut(bytes) => {
                self.cut(bytes);
                Ok(())
            }
        }
    }

    pub fn finish(self) {
        self.store.tally.unreadable += u64::from(!self.partial.is_empty());
    }

    fn json(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        if let Some(glance) = self.glance.at(bytes)
            && !self.store.interest.may_want(glance.verb, &glance.path, bytes)
        {
            self.store.count(glance.verb, glance.path.group, glance.path.resource);
            self.store.note_time_text(glance.time);
            return Ok(());
        }
        match pruned::parse(bytes) {
            Some(value) => self.value(value),
            None => {
                self.cut(bytes);
                Ok(())
            }
        }
    }

    fn value(&mut self, value: Value) -> Result<(), Fault> {
        let value = providers::to_native(value);
        if let Some(mut event) = native::event(&value) {
            event.time = event.time.or(self.wrapper_time);
            self.store.add(event);
            return Ok(());
        }
        let time = providers::wrapper_time(&value);
        let is_event = value.get("auditID").is_some();
        match providers::contents(value) {
            Some(Value::String(text)) => {
                let outer = std::mem::replace(&mut self.wrapper_time, time);
                self.nested(text.into_bytes())?;
                self.wrapper_time = outer;
            }
            Some(inner) => self.value(inner)?,
            None if is_event => self.store.tally.unreadable += 1,
            None => self.store.tally.foreign += 1,
        }
        Ok(())
    }

    fn nested(&mut self, bytes: Vec<u8>) -> Result<(), Fault> {
        if self.wrappers == MAX_WRAPPERS {
            self.store.tally.unreadable += 1;
            return Ok(());
        }
        self.wrappers += 1;
        let outcome = read::split(&mut Window::of(bytes), &mut |record| self.take(record));
        self.wrappers -= 1;
        outcome
    }

    /// Counts a damaged record, and keeps what can be saved of it.
    fn cut(&mut self, bytes: &[u8]) {
        let saved = salvage::close(bytes).and_then(|closed| pruned::parse(&closed));
        let saved = saved.and_then(|value| native::event(&providers::to_native(value)));
        self.store.tally.unreadable += 1;
        if let Some(mut event) = saved.filter(|event| !event.user.is_empty()) {
            event.time = event.time.or(self.wrapper_time);
            // The options, which may ask for a dry run, and the list of items may have lost their ends.
            (event.has_request, event.items, event.state) = (false, None, None);
            self.store.tally.salvaged += 1;
            self.store.add(event);
        }
    }

    fn text(&mut self, line: &[u8]) -> Result<(), Fault> {
        let mut words = line.splitn(4, |byte| *byte == b' ').skip(1);
        if let (Some(b"stdout" | b"stderr"), Some(tag @ (b"P" | b"F")), Some(rest)) =
            (words.next(), words.next(), words.next())
        {
            self.partial.extend_from_slice(rest.strip_suffix(b"\n").unwrap_or(rest));
            if self.partial.len() > MAX_RECORD_BYTES {
                return Err(Fault::TooLong);
            }
            let whole = (tag == b"F").then(|| std::mem::take(&mut self.partial));
            return whole.map_or(Ok(()), |whole| self.nested(whole));
        }
        let brace = memchr::memchr(b'{', line).unwrap_or(line.len());
        let (prefix, json) = line.split_at(brace);
        if memmem::find(prefix, b" AUDIT: ").is_some() {
            match self.legacy.read(&String::from_utf8_lossy(line)).as_ref().and_then(native::event) {
                Some(event) => self.store.add(event),
                None => self.store.tally.unreadable += 1,
            }
        } else if !looks_like_an_event(line) {
            self.store.tally.foreign += 1;
        } else if json.starts_with(b"{\"\"") {
            // A cell of a CSV file.
            self.first_object(String::from_utf8_lossy(json).replace("\"\"", "\"").as_bytes())?;
        } else if let Some(text) = json.starts_with(b"{\\\"").then(|| quoted(line)).flatten() {
            self.nested(text.into_bytes())?;
        } else if json.is_empty() || memmem::find(prefix, b"\":").is_some() {
            // The end of a record whose start is missing.
            self.store.tally.unreadable += 1;
        } else {
            self.nested(json.to_vec())?;
        }
        Ok(())
    }

    fn first_object(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<serde::de::IgnoredAny>();
        let length = values.next().and_then(Result::ok).map_or(bytes.len(), |_| values.byte_offset());
        self.nested(bytes[..length].to_vec())
    }
}

/// A line that is one JSON string, as jq prints without `-r`.
fn quoted(line: &[u8]) -> Option<String> {
    serde_json::Deserializer::from_slice(line).into_iter().next()?.ok()
}
