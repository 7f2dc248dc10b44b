//! The events that were kept from one reading of the logs, and counts of all that were read.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{
    event::{Event, Verb},
    formats::Path,
    interest::Interest,
    object::Object,
    report::Coverage,
};

/// Two API servers that log one request, as for an aggregated API, stamp it well within this many seconds.
const SAME_REQUEST_SECONDS: i64 = 60;
/// The length of the API server's own timestamps, which sort as text.
const STAMP_BYTES: usize = "2025-01-01T00:00:00.000000Z".len();

pub struct Store {
    pub interest: Interest,
    pub tally: Coverage,
    /// In order of time, once `settle` has run. A collection delete is filed under an empty name.
    pub events: BTreeMap<Object, Vec<Event>>,
    /// Only the last successful read of an object matters: it shows that the object was still there.
    last_reads: BTreeMap<Object, Event>,
    span: Option<[[u8; STAMP_BYTES]; 2]>,
}

impl Store {
    pub fn new(interest: Interest) -> Self {
        Self { interest, tally: Coverage::default(), events: BTreeMap::new(), last_reads: BTreeMap::new(), span: None }
    }

    pub fn count(&mut self, verb: Verb, group: &str, resource: &str) {
        self.tally.events += 1;
        if self.interest.subject.has_kind(group, resource) {
            self.tally.events_of_kind += 1;
            self.tally.deletes_of_kind += u64::from(verb.removes(""));
        }
    }

    fn note_time(&mut self, time: Option<Timestamp>) {
        self.tally.from = self.tally.from.into_iter().chain(time).min();
        self.tally.until = self.tally.until.max(time);
    }

    pub fn note_time_text(&mut self, text: &[u8]) {
        match <[u8; STAMP_BYTES]>::try_from(text) {
            Ok(stamp @ [b'1' | b'2', .., b'Z']) => {
                let [first, last] = self.span.unwrap_or([stamp; 2]);
                self.span = Some([first.min(stamp), last.max(stamp)]);
            }
            _ => self.note_time(parse_time(text)),
        }
    }

    pub fn add(&mut self, event: Event) {
        self.count(event.verb, &event.object.group, &event.object.resource);
        self.note_time(event.time);
        if !self.interest.wants(event.verb, &Path::of(&event.object, &event.subresource)) {
            return;
        }
        if event.verb == Verb::Get {
            if event.took_effect() && self.last_reads.get(&event.object).is_none_or(|last| last.time < event.time) {
                self.last_reads.insert(event.object.clone(), event);
            }
        } else if event.verb == Verb::DeleteCollection || !event.object.name.is_empty() {
            for item in event.items.iter().flatten() {
                self.events.entry(Object { name: item.name.clone(), ..event.object.clone() }).or_default();
            }
            self.events.entry(event.object.clone()).or_default().push(event);
        }
    }

    /// Merges the records of each request, and puts the requests in order.
    pub fn settle(&mut self) {
        for stamp in self.span.take().into_iter().flatten() {
            self.note_time(parse_time(&stamp));
        }
        for (object, read) in std::mem::take(&mut self.last_reads) {
            self.events.entry(object).or_default().push(read);
        }
        for events in self.events.values_mut() {
            // Events with no time at all keep the order of the file.
            if events.iter().any(|event| event.time.is_some()) {
                events.sort_by(|one, other| (&one.id, one.time).cmp(&(&other.id, other.time)));
            }
            events.dedup_by(|later, kept| {
                let same = is_same_request(later, kept);
                let time = kept.time.or(later.time);
                if same && later.detail() > kept.detail() {
                    std::mem::swap(later, kept);
                }
                kept.time = if same { time } else { kept.time };
                same
            });
            events.sort_by_key(|event| (event.time.is_none(), event.time));
        }
    }
}

fn parse_time(text: &[u8]) -> Option<Timestamp> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// A client may choose its own audit ID, so the ID alone must not let one request hide another.
fn is_same_request(one: &Event, other: &Event) -> bool {
    let both_ended = one.code.is_some() && other.code.is_some();
    (&one.id, &one.user, one.verb, &one.subresource) == (&other.id, &other.user, other.verb, &other.subresource)
        && one.after(other).as_secs() < if one.id.is_empty() { 1 } else { SAME_REQUEST_SECONDS }
        && !(both_ended && one.code != other.code)
        && !(both_ended && one.time != other.time && one.dry_run != other.dry_run)
}
