//! Splits the requests on one name into the lives of the objects that bore it, and finds what ended each.

use super::Actor;
use crate::{
    event::{Event, Owner, State, Verb},
    object::Object,
};

/// A request that began this soon after a delete may have overtaken it.
const RACE_SECONDS: i64 = 1;
/// A pod that is still written to this long after a sweep was not in it. Grace periods are seldom longer.
const GRACE_SECONDS: i64 = 600;

pub struct Life<'a> {
    pub object: Object,
    pub uid: Option<&'a str>,
    pub events: Vec<&'a Event>,
}

/// The first request that made an object go.
#[derive(Clone, Copy)]
pub struct Removal<'a> {
    pub event: &'a Event,
    /// The request names this object, and is known to have succeeded.
    pub proven: bool,
}

/// The kubelet deletes a pod only after someone else has.
pub fn finishes(event: &Event) -> bool {
    event.took_effect()
        && event.verb == Verb::Delete
        && event.object.is("pods")
        && matches!(Actor::behind(event), Actor::Kubelet(_))
}

fn is_nameless(event: &Event) -> bool {
    event.verb == Verb::DeleteCollection && event.items.is_none()
}

/// Whether a collection delete may have taken the object of this name.
fn may_hold(collection: &Event, name: &str) -> bool {
    let terms = collection.selector.iter().flat_map(|selector| selector.split(','));
    let mut names =
        terms.filter_map(|term| term.strip_prefix("metadata.name=")).map(|name| name.trim_start_matches('='));
    collection.state_of(name).is_some() || (is_nameless(collection) && names.all(|only| only == name))
}

pub fn lives<'a>(object: &Object, own: &'a [Event], collections: &'a [Event]) -> Vec<Life<'a>> {
    let mut events: Vec<_> =
        own.iter().chain(collections.iter().filter(|event| may_hold(event, &object.name))).collect();
    events.sort_by_key(|event| (event.time.is_none(), event.time));
    let mut lives: Vec<Life<'a>> = Vec::new();
    let (mut ended, mut existed, mut absent) = (false, false, false);
    for event in events {
        if is_nameless(event) && (absent || ended) {
            continue;
        }
        absent = (absent && !event.took_effect()) || (event.code == Some(404) && event.subresource.is_empty());

        let shows_it = event.took_effect() && !is_nameless(event);
        let uid = event.uid_of(&object.name).filter(|_| shows_it);
        let is_new = lives.last().is_none_or(|life| match life.uid.zip(uid) {
            Some((known, own)) => known != own,
            None => (existed && event.creates()) || (ended && shows_it && event.removes() && !finishes(event)),
        });
        if is_new {
            lives.push(Life { object: object.clone(), uid: None, events: Vec::new() });
            (ended, existed) = (false, false);
        }
        if let Some(life) = lives.last_mut() {
            // A sweep before the object was made did not take it.
            life.events.retain(|earlier| !(event.creates() && is_nameless(earlier)));
            life.uid = life.uid.or(uid);
            life.events.push(event);
        }
        existed |= shows_it;
        ended |= shows_it && (event.removed_at_once || finishes(event));
    }
    lives
}

impl<'a> Life<'a> {
    pub fn states(&self) -> impl DoubleEndedIterator<Item = &'a State> {
        self.events.iter().filter_map(|event| event.state_of(&self.object.name))
    }

    pub fn owners(&self) -> &'a [Owner] {
        self.states().rev().map(|state| &state.owners[..]).find(|owners| !owners.is_empty()).unwrap_or_default()
    }

    pub fn node(&self) -> Option<&'a str> {
        let kubelet = |event: &&'a Event| if let Actor::Kubelet(node) = Actor::behind(event) { node } else { None };
        self.states().find_map(|state| state.node.as_deref()).or_else(|| self.events.iter().find_map(kubelet))
    }

    pub fn after(&self, event: &Event) -> impl Iterator<Item = &'a Event> {
        self.events.iter().copied().skip_while(move |own| !std::ptr::eq(*own, event)).skip(1)
    }

    /// Whether the object was still there well after a request that should have removed it.
    fn outlived(&self, request: &Event, seconds: i64) -> bool {
        let shows_it =
            |later: &&Event| later.took_effect() && !is_nameless(later) && later.subresource != Event::PREEMPTED;
        self.after(request)
            .filter(shows_it)
            .any(|later| later.removed_at_once || later.after(request).as_secs() >= seconds)
    }

    /// At Metadata level, kubectl's dry run looks like a real delete. Only what comes after gives it away.
    pub fn was_probably_dry_run(&self, event: &Event) -> bool {
        event.took_effect() && event.removed_at_once && !event.has_request && self.outlived(event, RACE_SECONDS)
    }

    pub fn removal(&self) -> Option<Removal<'a>> {
        let requests = || self.events.iter().copied().filter(|event| event.removes());
        let named =
            requests().find(|event| event.took_effect() && !is_nameless(event) && !self.was_probably_dry_run(event));
        if let Some(event) = named.filter(|event| !finishes(event)) {
            return Some(Removal { event, proven: true });
        }
        let patience = if self.object.is("pods") { GRACE_SECONDS } else { RACE_SECONDS };
        let swept = |event: &Event| {
            is_nameless(event) && event.took_effect() && (event.selector.is_none() || !self.outlived(event, patience))
        };
        // The kubelet's delete shows that a request with no logged answer did succeed.
        let unanswered =
            |event: &Event| named.is_some() && event.outcome_unknown() && Actor::behind(event) == Actor::Other;
        let before_the_end = requests().take_while(|event| named.is_none_or(|end| !std::ptr::eq(end, *event)));
        let mut unproven = before_the_end.filter(|event| swept(event) || unanswered(event));
        let unproven = unproven.next().map(|event| Removal { event, proven: false });
        unproven.or(named.map(|event| Removal { event, proven: true }))
    }

    /// The edit after which a terminating object had no finalizer left.
    pub fn release(&self) -> Option<&'a Event> {
        let releases = |state: &State| state.terminating && state.finalizers.is_empty();
        let is_edit = |event: &&Event| event.edits() && event.state.as_deref().is_some_and(releases);
        // A pod has no finalizers to begin with, and is edited while it waits for its kubelet.
        let held = !self.object.is("pods") || self.states().any(|state| !state.finalizers.is_empty());
        self.events.iter().copied().find(is_edit).filter(|_| held)
    }
}
