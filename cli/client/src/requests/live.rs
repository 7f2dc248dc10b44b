//! Requests from a capture in pods and on nodes, as it runs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use nodescope_proto::v1::CaptureStart;
use nodescope_traffic::{Detail, Frame, Grouping, Report};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, timeout};

use super::study::{Filter, Study};
use crate::{
    address_names::{AddressSampler, Names},
    capture,
    capture::{Batch, Capture, Event},
    client::Client,
    error::{Error, Result},
    fan_out::CallId,
    target::{Selection, Target},
};

/// How long the start and the end each wait for the names of addresses. Packets are kept meanwhile.
const WAIT_FOR_NAMES: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(250);

/// What to capture.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The packet filter, the interfaces and so on, for every target.
    pub request: CaptureStart,
    /// It counts from when the first target starts.
    pub duration: Option<Duration>,
}

/// What a reader of [`Live`] should act on.
pub enum Update {
    /// Every target that existed at first has started or failed. These are the ones that run.
    Started(Vec<Arc<Target>>),
    /// The study may have more. It comes at least four times a second.
    Progress,
    /// A target has failed, and the results are incomplete. The others go on.
    Failed(Error),
}

#[derive(Default)]
struct Source {
    /// Of each of its interfaces.
    link_types: Vec<u32>,
    dropped: u64,
}

/// A running capture, whose packets go into a [`Study`]. Cancelling the client ends it, after the last packets.
pub struct Live {
    /// What has been found so far.
    pub study: Study,
    capture: Capture,
    client: Client,
    limit: Option<Duration>,
    sources: HashMap<CallId, Source>,
    names: Option<(Names, AddressSampler)>,
    began: Option<Instant>,
    ticks: Interval,
}

impl Live {
    /// Finds the targets, and starts to connect to them.
    pub async fn start(client: &Client, selection: &Selection, options: Options, study: Study) -> Result<Self> {
        let names = if selection.local { None } else { Some(Names::start(client.cluster().await?)) };
        let Options { request, duration } = options;
        let wanted =
            capture::Options { request, duration, wait: false, all_namespaces: client.config().all_namespaces };
        if let Some((names, _)) = &names {
            let _ = timeout(WAIT_FOR_NAMES, names.listed()).await;
        }
        let capture = Capture::start(client, selection, wanted).await?;
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            study,
            capture,
            client: client.clone(),
            limit: duration,
            sources: HashMap::new(),
            names,
            began: None,
            ticks,
        })
    }

    /// Whether any target's capture has begun.
    pub fn has_begun(&self) -> bool {
        self.began.is_some()
    }

    fn add_packets(&mut self, batch: &Batch) {
        let link_types = self.sources.get(&batch.source).map_or(&[][..], |source| &source.link_types);
        for packet in batch.packets() {
            self.study.add(&Frame {
                time: packet.nanoseconds,
                source: batch.source.0 as u32,
                interface: packet.interface,
                link_type: link_types.get(packet.interface as usize).copied().unwrap_or(u32::MAX),
                data: packet.data,
                wire_length: packet.wire_length,
            });
        }
    }

    fn collect(&mut self) {
        let Some((names, sampler)) = &mut self.names else { return self.study.collect(|_| {}) };
        for update in names.take_updates() {
            update.holder.inspect(|holder| self.study.names.name(update.address, holder.as_party()));
        }
        self.study.collect(|peers| {
            _ = sampler.offer([peers.client, peers.server].into_iter().chain(peers.translated).map(|end| end.ip()))
        });
    }

    fn on_event(&mut self, event: Event) -> Update {
        match event {
            Event::AllStarted(running) => return Update::Started(running),
            Event::Failed(error) => return Update::Failed(error),
            Event::Started { source, target, .. } => {
                self.began.get_or_insert_with(Instant::now);
                self.study.names.name_source(source.0 as u32, &target.label());
            }
            Event::Interface(source, interface) => {
                self.sources.entry(source).or_default().link_types.push(interface.link_type)
            }
            Event::Packets(batches) => batches.iter().for_each(|batch| self.add_packets(batch)),
            Event::Dropped(source, total) => {
                let before = std::mem::replace(&mut self.sources.entry(source).or_default().dropped, total);
                self.study.analyzer().count_dropped(total.saturating_sub(before));
            }
        }
        Update::Progress
    }

    /// `None` at the end, when [`Live::finish`] is due. It is cancel safe.
    pub async fn next(&mut self) -> Result<Option<Update>> {
        let was_running = !self.client.cancellation().is_cancelled();
        let update = tokio::select! {
            event = self.capture.next() => event?.map(|event| self.on_event(event)),
            _ = self.ticks.tick() => {
                self.capture.complete_until().into_iter().for_each(|now| self.study.analyzer().advance(now));
                Some(Update::Progress)
            }
        };
        if let Some(began) = self.began.filter(|_| was_running) {
            self.study.duration = began.elapsed().min(self.limit.unwrap_or(Duration::MAX));
        }
        self.collect();
        Ok(update)
    }

    /// Gives the requests that are still open their results.
    pub async fn finish(mut self) -> Study {
        self.study.analyzer().finish();
        self.collect();
        if let Some((_, sampler)) = &self.names {
            let _ = timeout(WAIT_FOR_NAMES, sampler.all_looked_up()).await;
        }
        self.collect();
        self.study
    }
}

/// Captures for so long, and returns the requests with their endpoints apart, and the errors of the targets that failed.
pub async fn sample(client: &Client, selection: &Selection, duration: Duration) -> Result<(Report, Vec<Error>)> {
    let options = Options { duration: Some(duration), ..Options::default() };
    let mut live = Live::start(client, selection, options, Study::new(Filter::default(), Detail::Route)).await?;
    let mut errors = Vec::new();
    while let Some(update) = live.next().await? {
        errors.extend(if let Update::Failed(error) = update { Some(error) } else { None });
    }
    if !live.has_begun() {
        return Err(errors.pop().unwrap_or_else(|| Error::new("no capture has begun")));
    }
    Ok((live.finish().await.report(Grouping::Endpoints), errors))
}
