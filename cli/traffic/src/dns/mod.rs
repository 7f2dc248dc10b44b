//! Pairs DNS queries with their answers.

mod message;
mod search;

use std::net::IpAddr;

use foldhash::HashMap;

pub use self::message::{MAX_QUESTION_BYTES, Message};
use self::{
    message::Question,
    search::{Answered, Search},
};
use crate::{
    exchange::{Coverage, Event, Exchange, MILLISECOND, Peers, Protocol, SECOND, Verdict, status},
    frame::{Packet, Place},
};

/// Resolvers give up on a query after half of this.
const TIMEOUT: u64 = 10 * SECOND;
/// How long after a query its copies may come, and after a miss the next query of its search.
const SOON: u64 = 500 * MILLISECOND;
/// For the queries and the misses that are held, together.
const MAX_HELD: usize = 30_000;
/// Of queries with one id and name, and of one client's searches for one name.
const MAX_ALIKE: usize = 128;

struct Query {
    peers: Peers,
    time: u64,
    place: Place,
    ip_id: u16,
    /// The misses before it. `None` once it is answered, and kept only so that its copies are known.
    search: Option<Search>,
}

impl Query {
    fn is_copied_by(&self, packet: &Packet) -> bool {
        let is_in_same_place =
            (self.place, self.peers.client, self.peers.server) == (packet.place, packet.from, packet.to);
        let is_same_sender = self.peers.client == packet.from && !packet.from.ip().is_loopback();
        let is_same_packet = self.ip_id == packet.ip_id && (self.ip_id > 1 || is_same_sender || is_in_same_place);
        is_same_packet && self.time.abs_diff(packet.time) < if is_in_same_place { 10 * MILLISECOND } else { SOON }
    }

    fn exchange(&self) -> Exchange {
        Exchange::new(Protocol::Dns, self.peers, self.time, String::new())
    }
}

/// A client, a type, and a name's first label.
type SearchKey = (IpAddr, String, String);

fn search_key(client: IpAddr, question: &Question) -> SearchKey {
    (client, question.kind.clone(), question.name.split('.').next().unwrap_or_default().into())
}

#[derive(Default)]
pub struct Lookups {
    queries: HashMap<Question, Vec<Query>>,
    /// Those whose next query has not come yet.
    searches: HashMap<SearchKey, Vec<Search>>,
    /// No less than how many queries and misses there are.
    held: usize,
}

impl Lookups {
    pub fn len(&self) -> usize {
        self.held
    }

    /// The search that this query goes on with, or a new one.
    fn search_for(&mut self, packet: &Packet, question: &Question) -> Search {
        let Some(waiting) = self.searches.get_mut(&search_key(packet.from.ip(), question)) else {
            return Search::default();
        };
        let recent = waiting.iter().enumerate().filter(|(_, search)| search.last_time().abs_diff(packet.time) < SOON);
        let best = recent.filter_map(|(index, search)| Some((search.fit(&question.name)?, index))).max();
        let mut search = best.map(|(_, index)| waiting.remove(index)).unwrap_or_default();
        search.go_on(&question.name);
        search
    }

    fn add_query(&mut self, packet: &Packet, question: Question, events: &mut Vec<Event>, coverage: &mut Coverage) {
        let alike = self.queries.get_mut(&question).map(Vec::as_mut_slice).unwrap_or_default();
        if let Some(original) = alike.iter_mut().rfind(|query| query.is_copied_by(packet)) {
            original.peers.translated =
                Some(packet.to).filter(|to| *to != original.peers.server).or(original.peers.translated);
            return;
        }
        if self.held >= MAX_HELD {
            self.make_room(events, coverage);
        }
        let peers = Peers { client: packet.from, server: packet.to, translated: None, source: packet.place.source };
        let search = Some(self.search_for(packet, &question));
        let alike = self.queries.entry(question.clone()).or_insert_with(|| Vec::with_capacity(1));
        if alike.len() >= MAX_ALIKE {
            let oldest = alike.remove(alike.iter().position(|query| query.search.is_none()).unwrap_or(0));
            coverage.forgotten += u64::from(oldest.search.is_some());
            report_unanswered(&question, &oldest, oldest.exchange(), events);
        }
        alike.push(Query { peers, time: packet.time, place: packet.place, ip_id: packet.ip_id, search });
        self.held += 1;
    }

    /// Ends the latest open query between these peers. `result` gives its exchange a status.
    fn finish(
        &mut self,
        question: Question,
        peers: Peers,
        result: impl FnOnce(Exchange) -> Exchange,
        events: &mut Vec<Event>,
    ) {
        let is_meant =
            |query: &&mut Query| query.search.is_some() && Peers { translated: None, ..query.peers } == peers;
        let Some(query) = self.queries.get_mut(&question).and_then(|alike| alike.iter_mut().rfind(is_meant)) else {
            return;
        };
        let mut search = query.search.take().unwrap_or_default();
        let answered = Answered { name: question.name.clone(), exchange: result(query.exchange()) };
        if answered.exchange.status != "NXDOMAIN" {
            return search.report(&question.kind, Some(answered), events);
        }
        if !search.add_miss(answered) {
            return search.report(&question.kind, None, events);
        }
        let waiting = self.searches.entry(search_key(peers.client.ip(), &question)).or_default();
        if waiting.len() >= MAX_ALIKE {
            waiting.remove(0).report(&question.kind, None, events);
        }
        waiting.push(search);
        self.held += 1;
    }

    pub fn add(&mut self, packet: &Packet, message: Message, events: &mut Vec<Event>, coverage: &mut Coverage) {
        let Some(result) = message.result else { return self.add_query(packet, message.question, events, coverage) };
        coverage.answers_without_request += u64::from(!self.queries.contains_key(&message.question));
        let verdict = match result {
            "NOERROR" => Verdict::Fine,
            "NXDOMAIN" => Verdict::Rejected,
            _ => Verdict::Failed,
        };
        let peers = Peers { client: packet.to, server: packet.from, translated: None, source: packet.place.source };
        self.finish(
            message.question,
            peers,
            |query| query.with_status(result, verdict).answered_at(packet.time),
            events,
        );
    }

    /// ICMP has said that `packet` did not arrive.
    pub fn refuse(&mut self, packet: &Packet, status: &'static str, events: &mut Vec<Event>) {
        let Some(message) = Message::read(packet.payload).filter(|message| !message.is_answer()) else { return };
        let peers = Peers { client: packet.from, server: packet.to, translated: None, source: packet.place.source };
        self.finish(message.question, peers, |query| query.failed_at(packet.time, status), events);
    }

    /// Keeps the queries that `keeps` wants, and the searches that were last answered after `since`.
    fn retain(
        &mut self,
        since: u64,
        events: &mut Vec<Event>,
        mut keeps: impl FnMut(&Question, &Query, &mut Vec<Event>) -> bool,
    ) {
        self.searches.retain(|(_, kind, _), waiting| {
            waiting
                .extract_if(.., |search| search.last_time() <= since)
                .for_each(|search| search.report(kind, None, events));
            !waiting.is_empty()
        });
        self.queries.retain(|question, alike| {
            alike.retain(|query| keeps(question, query, events));
            !alike.is_empty()
        });
        let queries = self.queries.values().flatten().map(|query| 1 + query.search.as_ref().map_or(0, Search::len));
        self.held = queries.chain(self.searches.values().flatten().map(Search::len)).sum();
    }

    pub fn sweep(&mut self, now: u64, events: &mut Vec<Event>) {
        self.retain(now.saturating_sub(SOON), events, |question, query, events| {
            let is_kept = now.saturating_sub(query.time) < if query.search.is_some() { TIMEOUT } else { 4 * SOON };
            if !is_kept {
                report_unanswered(question, query, query.exchange().waiting_at(now, status::NO_ANSWER), events);
            }
            is_kept
        });
    }

    /// Drops the older half of what is held. If that is queries with no answer yet, they are counted.
    fn make_room(&mut self, events: &mut Vec<Event>, coverage: &mut Coverage) {
        let mut times = Vec::from_iter(self.queries.values().flatten().map(|query| query.time));
        times.extend(self.searches.values().flatten().map(Search::last_time));
        times.sort_unstable();
        let middle = times.get(times.len() / 2).copied().unwrap_or(u64::MAX);
        self.retain(middle, events, |_, query, _| query.search.is_some() || query.time > middle);
        if self.held >= MAX_HELD / 4 * 3 {
            self.retain(u64::MAX, events, |question, query, events| {
                if query.time <= middle {
                    coverage.forgotten += 1;
                    report_unanswered(question, query, query.exchange(), events);
                }
                query.time > middle
            });
        }
    }

    pub fn report_open(&self, now: u64, events: &mut Vec<Event>) {
        for ((_, kind, _), waiting) in &self.searches {
            waiting.iter().for_each(|search| search.clone().report(kind, None, events));
        }
        for (question, alike) in &self.queries {
            for query in alike {
                report_unanswered(question, query, query.exchange().waiting_at(now, status::NO_ANSWER), events);
            }
        }
    }
}

/// Does nothing for a query that has had its answer.
fn report_unanswered(question: &Question, query: &Query, exchange: Exchange, events: &mut Vec<Event>) {
    if let Some(search) = query.search.clone() {
        search.report(&question.kind, Some(Answered { name: question.name.clone(), exchange }), events);
    }
}
