//! The answer: rows, the endpoints that stand out among them, and what they leave out.

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use nodescope_proto::units::{self, count};
use serde::Serialize;

use crate::exchange::{Coverage, Protocol, Side};

/// Fewer requests or failures than this say nothing about an endpoint.
const LEAST_EVIDENCE: u64 = 3;
/// How many times more often it must fail than the others, or how many times slower it must be.
const STANDS_OUT_BY: f64 = 5.0;
const LEAST_DELAY_MICROSECONDS: u64 = 50_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct BySide {
    pub client: u64,
    pub server: u64,
}

impl BySide {
    pub(crate) fn of(&mut self, side: Side) -> &mut u64 {
        if side == Side::Client { &mut self.client } else { &mut self.server }
    }

    fn merge(&mut self, other: Self) {
        self.client += other.client;
        self.server += other.server;
    }
}

/// What went wrong on TCP connections after their handshakes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Faults {
    pub retransmits: u64,
    pub zero_windows: BySide,
    pub resets: BySide,
}

impl Faults {
    pub(crate) fn merge(&mut self, other: &Self) {
        self.retransmits += other.retransmits;
        self.zero_windows.merge(other.zero_windows);
        self.resets.merge(other.resets);
    }

    fn total(&self) -> u64 {
        self.retransmits + [self.zero_windows, self.resets].iter().map(|it| it.client + it.server).sum::<u64>()
    }
}

/// The requests of one client to one server for one route. For TCP, they are the attempts to connect.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub protocol: Protocol,
    pub client: String,
    pub server: String,
    pub port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    pub route: String,
    pub count: u64,
    pub per_second: Option<f64>,
    pub failed: u64,
    /// Of those, the ones that are not the caller's own doing.
    pub server_errors: u64,
    /// Of those, the ones that a dropped packet could explain too.
    #[serde(skip)]
    pub unanswered: u64,
    pub statuses: BTreeMap<String, u64>,
    pub p50_microseconds: Option<u64>,
    pub p99_microseconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search_misses: Option<u64>,
    #[serde(flatten)]
    pub faults: Option<Faults>,
}

impl Item {
    pub fn has_trouble(&self) -> bool {
        self.failed > 0 || self.faults.is_some_and(|faults| faults.total() > 0)
    }

    pub(crate) fn order(&self) -> impl Ord + use<'_> {
        let amounts = (self.failed, self.faults.map_or(0, |faults| faults.total()), self.count);
        (Reverse(amounts), self.protocol, &self.server, self.port, &self.route, &self.client, &self.endpoint)
    }

    /// As `200×12 503×9`, the most frequent first.
    pub fn statuses_in_words(&self) -> String {
        let mut statuses = Vec::from_iter(self.statuses.iter().map(|(status, count)| (status.as_str(), *count)));
        if let Some(misses @ 1..) = self.search_misses {
            statuses
                .iter_mut()
                .filter(|(status, _)| *status == "NXDOMAIN")
                .for_each(|(_, count)| *count -= misses.min(*count));
        }
        statuses.retain(|(_, count)| *count > 0);
        statuses.sort_by_key(|(_, count)| Reverse(*count));
        statuses.extend(self.search_misses.filter(|misses| *misses > 0).map(|misses| ("search miss", misses)));
        Vec::from_iter(statuses.iter().map(|(status, count)| format!("{status}×{count}"))).join(", ")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", tag = "kind")]
pub enum Trouble {
    Fails { failed: u64, count: u64, others_failed: u64, others_count: u64 },
    Slow { p50_microseconds: u64, others_p50_microseconds: u64 },
}

/// An endpoint that does worse on a route than the other endpoints of its server.
#[derive(Clone, Debug, Serialize)]
pub struct Outlier {
    pub endpoint: String,
    pub server: String,
    pub route: String,
    #[serde(flatten)]
    pub trouble: Trouble,
}

impl fmt::Display for Outlier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { endpoint, route, .. } = self;
        match self.trouble {
            Trouble::Fails { failed, count, others_failed, others_count } => write!(
                f,
                "{endpoint} fails {failed} of {count} for {route}, and the other endpoints {others_failed} of {others_count}"
            ),
            Trouble::Slow { p50_microseconds, others_p50_microseconds } => {
                let [own, others] = [p50_microseconds, others_p50_microseconds].map(units::microseconds);
                write!(f, "{endpoint} takes {own} for {route}, and the other endpoints {others}")
            }
        }
    }
}

/// One endpoint on one route, over all its clients.
#[derive(Clone, Copy, Default)]
struct Record {
    count: u64,
    failed: u64,
    /// `None` if it had too few requests.
    p50: Option<u64>,
}

impl Record {
    /// `all` includes this one, and `usual_p50` is the middle of the other endpoints' medians.
    fn trouble(&self, all: &Self, usual_p50: Option<u64>) -> Option<Trouble> {
        let Self { count, failed, .. } = *self;
        let (others_count, others_failed) = (all.count - count, all.failed - failed);
        let share = |failed: u64, count: u64| failed as f64 / count as f64;
        // The others must have had requests enough that as bad an endpoint would have failed some.
        let is_telling = share(failed, count) * others_count as f64 >= LEAST_EVIDENCE as f64;
        if failed >= LEAST_EVIDENCE
            && is_telling
            && share(failed, count) >= STANDS_OUT_BY * share(others_failed, others_count)
        {
            return Some(Trouble::Fails { failed, count, others_failed, others_count });
        }
        let (own, usual) = self.p50.zip(usual_p50)?;
        (own as f64 >= STANDS_OUT_BY * usual as f64 && own.saturating_sub(usual) >= LEAST_DELAY_MICROSECONDS)
            .then_some(Trouble::Slow { p50_microseconds: own, others_p50_microseconds: usual })
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub items: Vec<Item>,
    pub outliers: Vec<Outlier>,
    /// How long the capture lasted.
    pub duration_seconds: f64,
    pub coverage: Coverage,
    /// Whether rows were merged into `(other)` for lack of room.
    pub has_merged_rows: bool,
}

impl Report {
    /// The failures of a row that no dropped packet can have made up.
    pub fn sure_server_errors(&self, item: &Item) -> u64 {
        item.server_errors.saturating_sub(if self.coverage.dropped_packets > 0 { item.unanswered } else { 0 })
    }

    /// `by_endpoint` has a row for each endpoint and route. Each endpoint is named once, for its worst route.
    pub fn find_outliers(&mut self, by_endpoint: &[Item]) {
        let mut routes = BTreeMap::<_, BTreeMap<&str, Record>>::new();
        for item in by_endpoint {
            let Some(endpoint) = &item.endpoint else { continue };
            let record = routes
                .entry((&item.server, item.port, item.protocol, &item.route))
                .or_default()
                .entry(endpoint)
                .or_default();
            record.count += item.count;
            record.failed += self.sure_server_errors(item);
            record.p50 = item.p50_microseconds.filter(|_| item.count >= LEAST_EVIDENCE);
        }
        let mut found = Vec::new();
        for ((server, _, _, route), endpoints) in routes {
            let sum = |part: fn(&Record) -> u64| endpoints.values().map(part).sum();
            let all = Record { count: sum(|it| it.count), failed: sum(|it| it.failed), ..Record::default() };
            let mut medians = Vec::from_iter(endpoints.values().filter_map(|it| it.p50));
            medians.sort_unstable();
            // Only one in the slower half can stand out, so it is as if the slowest were left out.
            let usual = medians.len().checked_sub(2).map(|last_other| medians[last_other / 2]);
            for (endpoint, record) in &endpoints {
                let outlier = |trouble| Outlier {
                    endpoint: (*endpoint).into(),
                    server: server.clone(),
                    route: route.clone(),
                    trouble,
                };
                found.extend(record.trouble(&all, usual).map(outlier));
            }
        }
        found.sort_by_key(|outlier| match outlier.trouble {
            Trouble::Fails { failed, .. } => Reverse((failed, 0)),
            Trouble::Slow { p50_microseconds, .. } => Reverse((0, p50_microseconds)),
        });
        let mut named = std::collections::BTreeSet::new();
        found.retain(|outlier| named.insert(outlier.endpoint.clone()));
        self.outliers = found;
    }

    /// What the rows leave out, a sentence for each kind.
    pub fn caveats(&self) -> Vec<String> {
        let coverage = &self.coverage;
        let counted = [
            (
                coverage.dropped_packets,
                "packet",
                "dropped by the capture, so requests are missing, and \"no answer\" may be a dropped answer",
            ),
            (
                coverage.missing_bytes,
                "byte",
                "of connections not in the capture, by a drop, a filter or the snap length",
            ),
            (coverage.unreadable_packets, "packet", "damaged, or of an unknown link type"),
            (coverage.unreadable_messages, "message", "malformed, or with more than 128 KiB of headers"),
            (coverage.answers_without_request, "answer", "left out, whose request is not in the capture"),
            (
                coverage.unknown_statuses,
                "answer",
                "with a status that cannot be read, since the capture lacks earlier headers of its HTTP/2 connection",
            ),
            (coverage.encrypted_connections, "connection", "encrypted: only the TLS handshake can be read"),
            (
                coverage.unread_connections,
                "connection",
                "in another protocol, or not picked up midway: only TCP's own faults are shown",
            ),
            (coverage.forgotten, "connection", "or lookups given up, to keep memory bounded"),
        ];
        let lines = counted.into_iter().filter(|(number, ..)| *number > 0);
        let lines = lines.map(|(number, noun, what)| format!("{} {what}", count(number, noun)));
        lines
            .chain(
                self.has_merged_rows.then(|| "there were too many rows, so later ones are added up as (other)".into()),
            )
            .collect()
    }
}
