//! Filters what the analyzer finds, and adds it up or hands it on.

use std::time::Duration;

use jiff::Timestamp;
use nodescope_proto::mask;
use nodescope_traffic::{
    Analyzer, BySide, Detail, Directory, Event, Exchange, Frame, Grouping, Item, Protocol, Report, Tally, Verdict,
    status,
};
use serde::Serialize;

/// Which requests count. With both set, a request must pass both.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter {
    /// Only those that failed.
    pub failed: bool,
    /// Only those that took longer than this, or waited longer for no answer.
    pub slower: Option<Duration>,
}

impl Filter {
    /// A row of connections may have faults, and no connect that has passed. Of those, a reset is a failure.
    fn keeps_row(&self, item: &Item) -> bool {
        let has_reset = item.faults.is_some_and(|faults| faults.resets != BySide::default());
        item.count > 0 || self.slower.is_none() && (!self.failed || has_reset)
    }

    fn keeps(&self, event: &Event) -> bool {
        match event {
            Event::Fault(..) => true,
            Event::Exchange(exchange) => {
                let took = exchange.duration.map(Duration::from_nanos);
                (!self.failed || exchange.verdict.is_failure()) && self.slower.is_none_or(|least| took > Some(least))
            }
        }
    }
}

/// One request, by name.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// When it began. `None` in a file that has no times.
    pub time: Option<Timestamp>,
    /// What it was sent in.
    pub protocol: Protocol,
    /// A workload, a pod, a node or an address.
    pub client: String,
    /// The same, or a Service.
    pub server: String,
    /// The server's.
    pub port: u16,
    /// The pod that answered, as far as it is known.
    pub endpoint: String,
    /// The client's address and port.
    pub client_address: String,
    /// What it is counted under.
    pub route: String,
    /// The same unfolded, with no values unless they are revealed.
    pub request: String,
    /// Its protocol's own, or why it has none.
    pub status: String,
    /// Whether that is a failure.
    pub failed: bool,
    /// Whether the resolver only tried this name, on its way along the search path.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub search_miss: bool,
    /// To the end of its answer, or for as long as it had none.
    pub duration_microseconds: Option<u64>,
    /// Headers and parameters, if they are revealed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
}

/// The requests of one capture, so far.
pub struct Study {
    analyzer: Analyzer,
    pub(super) names: Directory,
    tally: Tally,
    filter: Filter,
    detail: Detail,
    requests: Vec<Request>,
    /// How long the capture has lasted.
    pub(super) duration: Duration,
}

impl Study {
    /// With more `detail` than routes, the requests are kept for [`Study::take_requests`].
    pub fn new(filter: Filter, detail: Detail) -> Self {
        let (names, tally, requests, duration) = Default::default();
        Self { analyzer: Analyzer::new(detail), names, tally, filter, detail, requests, duration }
    }

    fn request(exchange: &Exchange, names: &Directory, detail: Detail) -> Request {
        let parties = names.parties(&exchange.peers);
        let request = exchange.request.as_ref().unwrap_or(&exchange.route);
        Request {
            time: Timestamp::from_nanosecond(exchange.start.into()).ok().filter(|_| exchange.start != 0),
            protocol: exchange.protocol,
            client: parties.client.to_string(),
            server: parties.server.to_string(),
            port: parties.port,
            endpoint: parties.endpoint.to_string(),
            client_address: exchange.peers.client.to_string(),
            route: mask::text(&exchange.route).into(),
            request: if detail == Detail::Revealed { request.clone() } else { mask::text(request).into() },
            status: exchange.status.to_string(),
            failed: exchange.verdict.is_failure(),
            search_miss: exchange.verdict == Verdict::SearchMiss,
            duration_microseconds: exchange.duration.map(|nanoseconds| nanoseconds / 1000),
            details: exchange.revealed.clone(),
        }
    }

    /// Takes in what the analyzer has found. `seen` is told the address of each peer.
    pub(super) fn collect(&mut self, mut seen: impl FnMut(&nodescope_traffic::Peers)) {
        for event in self.analyzer.take_events().filter(|event| self.filter.keeps(event)) {
            let (Event::Exchange(Exchange { peers, .. }) | Event::Fault(peers, _)) = &event;
            seen(peers);
            if let Event::Exchange(exchange) = &event
                && self.detail != Detail::Route
                // Every connection begins with one, so a connect is worth a line only if it stands out.
                && (exchange.status != status::CONNECTED || self.filter.slower.is_some())
            {
                self.requests.push(Self::request(exchange, &self.names, self.detail));
            }
            self.tally.add(event, &self.names);
        }
    }

    pub(super) fn analyzer(&mut self) -> &mut Analyzer {
        &mut self.analyzer
    }

    pub(super) fn add(&mut self, frame: &Frame) {
        self.analyzer.add(frame);
    }

    /// The requests that have ended since the last call.
    pub fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.requests)
    }

    pub(super) fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// The table so far. It includes the requests that have long been waiting, which may still get an answer.
    pub fn report(&self, grouping: Grouping) -> Report {
        let is_overdue = |event: &Event| matches!(event, Event::Exchange(it) if it.verdict.is_failure());
        let mut overdue =
            self.analyzer.unfinished().into_iter().filter(|it| is_overdue(it) && self.filter.keeps(it)).peekable();
        let mut tally = std::borrow::Cow::Borrowed(&self.tally);
        if overdue.peek().is_some() {
            overdue.for_each(|event| tally.to_mut().add(event, &self.names));
        }
        let seconds = self.duration.as_secs_f64();
        let mut report = Report {
            items: tally
                .items(&self.names, grouping, seconds)
                .into_iter()
                .filter(|it| self.filter.keeps_row(it))
                .collect(),
            outliers: Vec::new(),
            duration_seconds: seconds,
            coverage: self.analyzer.coverage(),
            has_merged_rows: tally.has_overflowed(),
        };
        // Among only the failed or the slow requests, every endpoint looks alike.
        if !self.filter.failed && self.filter.slower.is_none() {
            report.find_outliers(&tally.items(&self.names, Grouping::EndpointsAlone, seconds));
        }
        report
    }
}
