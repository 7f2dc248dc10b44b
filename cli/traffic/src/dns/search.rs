//! Tells which queries are one lookup, going along the resolver's search path.
//!
//! The capture does not have the client's `resolv.conf`. So queries are joined only where their names prove it.

use crate::exchange::{Event, Exchange, Verdict};

/// No resolver has a longer search path.
const MAX_MISSES: usize = 32;

/// A query that has its result, and its name.
#[derive(Clone)]
pub struct Answered {
    pub name: String,
    pub exchange: Exchange,
}

/// The misses of what may be one lookup.
#[derive(Clone, Default)]
pub struct Search {
    misses: Vec<Answered>,
    /// The name that was asked for, once two queries have shown it.
    asked: Option<String>,
}

/// What stands after `start` and a dot, or nothing if the name is just that.
fn suffix_after<'a>(name: &'a str, start: &str) -> Option<&'a str> {
    name.strip_prefix(start).and_then(|rest| if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') })
}

/// The name that was asked for, if one of these is the other with a suffix, or if they have Kubernetes' first two:
/// `NAMESPACE.svc.DOMAIN` and `svc.DOMAIN`.
fn asked_name<'a>(earlier: &'a str, later: &'a str) -> Option<&'a str> {
    let by_cluster = || {
        let (asked, domain) = later.rsplit_once(".svc.")?;
        let namespace = suffix_after(earlier, asked)?.strip_suffix(domain)?.strip_suffix(".svc.")?;
        (!namespace.contains('.')).then_some(asked)
    };
    let by_suffix = |short: &'a str, long| suffix_after(long, short).filter(|it| !it.is_empty()).map(|_| short);
    by_cluster().or_else(|| by_suffix(later, earlier)).or_else(|| by_suffix(earlier, later))
}

/// How well a query fits as a search's next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// A later query may still prove it.
    Possible,
    Proved,
}

impl Search {
    /// When its last miss was answered.
    pub fn last_time(&self) -> u64 {
        self.misses.last().map_or(0, |miss| miss.exchange.start.saturating_add(miss.exchange.duration.unwrap_or(0)))
    }

    pub fn len(&self) -> usize {
        self.misses.len()
    }

    /// For a name with the same first label.
    pub fn fit(&self, name: &str) -> Option<Fit> {
        let last = self.misses.last().filter(|_| self.misses.iter().all(|miss| miss.name != name))?;
        match &self.asked {
            None if asked_name(&last.name, name).is_some() => Some(Fit::Proved),
            None => (!name.contains(".svc.")).then_some(Fit::Possible),
            // The cluster's suffixes come first, so after any other they begin a new lookup.
            Some(_) if name.contains(".svc.") && self.misses.len() > 2 => None,
            Some(asked) => {
                let is_first_again = |suffix: &str| suffix.contains(".svc.") && last.name != *asked;
                suffix_after(name, asked).filter(|suffix| !is_first_again(suffix)).map(|_| Fit::Proved)
            }
        }
    }

    /// Takes this name as the next that is tried.
    pub fn go_on(&mut self, name: &str) {
        if let (None, Some(last)) = (&self.asked, self.misses.last()) {
            self.asked = asked_name(&last.name, name).map(Into::into);
        }
    }

    /// Returns whether another query may follow.
    pub fn add_miss(&mut self, miss: Answered) -> bool {
        let was_last = self.asked.as_ref() == Some(&miss.name);
        self.misses.push(miss);
        !was_last && self.misses.len() < MAX_MISSES
    }

    /// Reports its queries. `last` is the one that ended it, unless that was a miss too.
    pub fn report(self, kind: &str, last: Option<Answered>, events: &mut Vec<Event>) {
        let count = self.misses.len() + usize::from(last.is_some());
        for (index, Answered { name, mut exchange }) in self.misses.into_iter().chain(last).enumerate() {
            let asked = self.asked.as_deref().filter(|asked| suffix_after(&name, asked).is_some());
            if asked.is_some() && index + 1 < count {
                exchange.verdict = Verdict::SearchMiss;
            }
            exchange.route = format!("{kind} {}", asked.unwrap_or(&name));
            exchange.request = Some(format!("{kind} {name}"));
            events.push(Event::Exchange(exchange));
        }
    }
}
