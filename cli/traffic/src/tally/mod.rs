//! Adds exchanges up by client, server and route, in bounded memory.

mod latencies;

use std::{borrow::Cow, collections::BTreeMap};

use foldhash::{HashMap, HashSet};
use nodescope_proto::mask;

use self::latencies::Latencies;
use crate::{
    exchange::{CONNECT, Event, Exchange, Fault, Protocol, Verdict, status},
    names::{Directory, Parties, Who},
    report::{Faults, Item},
};

/// Past this many rows, new ones lose their client. Then they lose their route, and at last their server.
const MAX_ROWS: usize = 3000;
const MORE_ROWS_FOR_EACH_STEP: usize = 500;
/// A path with more names below it than this has names for identifiers, as `/users/NAME` does.
const MAX_NAMES_IN_FOLDER: usize = 100;
const MAX_STATUSES: usize = 64;
const OTHER: &str = "(other)";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    /// A server's pods are added up.
    #[default]
    Workloads,
    Endpoints,
    /// The same, with their clients added up.
    EndpointsAlone,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    protocol: Protocol,
    parties: Parties,
    route: String,
}

#[derive(Clone, Default)]
struct Row {
    count: u64,
    failed: u64,
    server_errors: u64,
    unanswered: u64,
    search_misses: u64,
    statuses: BTreeMap<Cow<'static, str>, u64>,
    latencies: Latencies,
    faults: Faults,
}

impl Row {
    fn count_status(&mut self, status: Cow<'static, str>, count: u64) {
        let has_room = self.statuses.len() < MAX_STATUSES || self.statuses.contains_key(&status);
        *self.statuses.entry(if has_room { status } else { OTHER.into() }).or_default() += count;
    }

    fn add(&mut self, exchange: Exchange) {
        self.count += 1;
        self.failed += u64::from(exchange.verdict.is_failure());
        self.server_errors += u64::from(exchange.verdict == Verdict::Failed);
        let is_unanswered = [status::NO_ANSWER, status::TIMED_OUT].contains(&&*exchange.status);
        self.unanswered += u64::from(is_unanswered && exchange.verdict == Verdict::Failed);
        self.search_misses += u64::from(exchange.verdict == Verdict::SearchMiss);
        if let Some(duration) = exchange.duration.filter(|_| exchange.is_answered) {
            self.latencies.add(duration / 1000);
        }
        self.count_status(exchange.status, 1);
    }

    fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.failed += other.failed;
        self.server_errors += other.server_errors;
        self.unanswered += other.unanswered;
        self.search_misses += other.search_misses;
        other.statuses.iter().for_each(|(status, count)| self.count_status(status.clone(), *count));
        self.latencies.merge(&other.latencies);
        self.faults.merge(&other.faults);
    }
}

#[derive(Clone, Default)]
pub struct Tally {
    rows: HashMap<Key, Row>,
    /// By a server and the start of a route, the names that have followed that.
    folders: HashMap<(Who, String), HashSet<String>>,
    /// Whether rows have been merged for lack of room.
    has_overflowed: bool,
}

impl Tally {
    /// Folds the parts of a path that are one name too many in their folder.
    fn fold_crowded(&mut self, key: &mut Key) {
        let mut parts = key.route.split('/');
        let mut folded = String::from(parts.next().unwrap_or_default());
        for (depth, part) in parts.enumerate() {
            let folder = (key.parties.server.clone(), folded.clone());
            let may_remember = depth < 8 && self.rows.len() < MAX_ROWS;
            let is_kept = match self.folders.get_mut(&folder) {
                Some(names) if names.len() >= MAX_NAMES_IN_FOLDER => names.contains(part),
                _ if may_remember => {
                    self.folders.entry(folder).or_default().insert(part.into());
                    true
                }
                _ => true,
            };
            folded.extend(["/", if is_kept { part } else { "{other}" }]);
        }
        key.route = folded;
    }

    fn row(&mut self, mut key: Key) -> &mut Row {
        if !self.rows.contains_key(&key) && matches!(key.protocol, Protocol::Http | Protocol::Http2) {
            self.fold_crowded(&mut key);
        }
        let other = || Who::Named(OTHER.into());
        for step in 0..3 {
            if self.rows.len() < MAX_ROWS + step * MORE_ROWS_FOR_EACH_STEP || self.rows.contains_key(&key) {
                break;
            }
            self.has_overflowed = true;
            match step {
                0 => key.parties.client = other(),
                1 => key.route = OTHER.into(),
                _ => key.parties = Parties { client: other(), server: other(), port: 0, endpoint: other() },
            }
        }
        self.rows.entry(key).or_default()
    }

    pub fn add(&mut self, event: Event, names: &Directory) {
        match event {
            Event::Exchange(mut exchange) => {
                let route = std::mem::take(&mut exchange.route);
                let key = Key { protocol: exchange.protocol, parties: names.parties(&exchange.peers), route };
                match self.rows.get_mut(&key) {
                    Some(row) => row.add(exchange),
                    None => self.row(key).add(exchange),
                }
            }
            Event::Fault(peers, fault) => {
                let key = Key { protocol: Protocol::Tcp, parties: names.parties(&peers), route: CONNECT.into() };
                let faults = &mut self.row(key).faults;
                *match fault {
                    Fault::Retransmit => &mut faults.retransmits,
                    Fault::ZeroWindow(side) => faults.zero_windows.of(side),
                    Fault::Reset(side) => faults.resets.of(side),
                } += 1;
            }
        }
    }

    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    /// The rows, the worst first. `seconds` is how long the capture has lasted.
    pub fn items(&self, names: &Directory, grouping: Grouping, seconds: f64) -> Vec<Item> {
        let mut merged = HashMap::<Key, Row>::default();
        for (key, row) in &self.rows {
            let mut parties = names.renamed(&key.parties);
            match grouping {
                Grouping::Workloads => parties.endpoint = parties.server.clone(),
                Grouping::Endpoints => {}
                Grouping::EndpointsAlone => parties.client = Who::Named(OTHER.into()),
            }
            merged.entry(Key { parties, ..key.clone() }).or_default().merge(row);
        }
        let item = |(key, mut row): (Key, Row)| Item {
            protocol: key.protocol,
            client: key.parties.client.to_string(),
            server: key.parties.server.to_string(),
            port: key.parties.port,
            endpoint: (grouping != Grouping::Workloads).then(|| key.parties.endpoint.to_string()),
            route: mask::text(&key.route).into(),
            count: row.count,
            per_second: (seconds > 0.0).then(|| row.count as f64 / seconds),
            failed: row.failed,
            server_errors: row.server_errors,
            unanswered: row.unanswered,
            p50_microseconds: row.latencies.percentile(50),
            p99_microseconds: row.latencies.percentile(99),
            statuses: row.statuses.into_iter().map(|(status, count)| (status.into(), count)).collect(),
            search_misses: (key.protocol == Protocol::Dns).then_some(row.search_misses),
            faults: (key.protocol == Protocol::Tcp).then_some(row.faults),
        };
        let mut items = Vec::from_iter(merged.into_iter().map(item));
        items.sort_by(|one, other| one.order().cmp(&other.order()));
        items
    }
}
