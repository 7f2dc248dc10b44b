//! Feeds a capture's events to the sink, and says how it went.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use nodescope_client::{
    Client,
    capture::{Capture, Event, Names},
    error::{Error, Kind, Result},
    target::Target,
};
use nodescope_proto::units::count;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::{
    options::Capture as Flags,
    sink::{Input, Sink, SourceInfo},
    status_line::{StatusLine, last_line},
};
use crate::{signals::Stops, status::FAILED};

/// How long output waits for the names of addresses. Packets are kept meanwhile.
const WAIT_FOR_NAMES: Duration = Duration::from_secs(1);
const COUNTER_INTERVAL: Duration = Duration::from_millis(100);

fn suggest_waiting(error: Error) -> Error {
    let hint = error.hint.iter().map(|hint| format!("{hint}\n")).collect::<String>() + "or wait for it with --wait";
    if error.kind == Kind::NotFound { error.hint(hint) } else { error }
}

async fn start(client: &Client, flags: &Flags) -> Result<Capture> {
    let start = async |all_namespaces| Capture::start(client, &flags.selection, flags.options(all_namespaces)).await;
    if !flags.dash_a_means_payloads(client.config()) {
        return start(client.config().all_namespaces).await;
    }
    // The user may also have meant all namespaces by it, so those are searched if the name is not found.
    match start(false).await {
        Err(error) if error.kind == Kind::NotFound => start(true).await.map_err(|_| error),
        capture => capture,
    }
}

struct Run<'a> {
    flags: &'a Flags,
    capture: Capture,
    sink: Sink,
    status: StatusLine,
    /// Whether any source has started. Until then no file is touched.
    has_begun: bool,
    /// The targets that ran once all had started or failed, until that is announced.
    unannounced: Option<Vec<Arc<Target>>>,
    is_announced: bool,
    failures: usize,
}

impl Run<'_> {
    fn fail(&mut self, error: &Error) {
        self.failures += 1;
        self.status.error(error);
    }

    fn on_event(&mut self, event: Event) {
        match event {
            Event::Started { source, target, node, started } => {
                self.has_begun = true;
                self.sink.send(Input::Source(source, SourceInfo::new(target.label(), node, started)));
            }
            Event::AllStarted(running) => self.unannounced = Some(running),
            Event::Interface(source, interface) => self.sink.send(Input::Interface(source, interface)),
            Event::Packets(batches) => self.sink.send(Input::Packets(batches)),
            Event::Dropped(source, dropped) => self.sink.send(Input::Dropped(source, dropped)),
            Event::Failed(error) => self.fail(&error),
        }
    }

    /// Scripts wait for this line, so it comes only once the output is open too.
    fn announce(&mut self) {
        let Some(running) = self.unannounced.take_if(|_| self.sink.is_open()) else { return };
        self.is_announced = true;
        match &running[..] {
            [] => {}
            [one] => self.status.notice(format_args!("capturing in {one}; Ctrl-C stops")),
            many => self.status.notice(format_args!("capturing in {}; Ctrl-C stops", count(many.len(), "target"))),
        }
    }

    fn show_counter(&self) {
        if self.is_announced {
            let dropped = self.capture.drops().map(|(_, dropped)| dropped).sum();
            self.status.count(self.sink.totals(), dropped, self.capture.running_targets());
        }
    }

    /// The first signal asks the agents for their last packets, and the second gives up on them.
    async fn feed_sink(&mut self, client: &Client, mut names: Option<Names>, stops: &mut Stops) -> Result<()> {
        let mut names_listed = pin!(timeout(WAIT_FOR_NAMES, OptionFuture::from(names.as_ref().map(Names::listed))));
        let mut has_names = false;
        let mut signals = 0;
        let mut counter_ticks = interval(COUNTER_INTERVAL);
        counter_ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut event = None;
            tokio::select! {
                next = self.capture.next() => match next? {
                    Some(next) => event = Some(next),
                    None => return Ok(()),
                },
                _ = &mut names_listed, if !has_names => has_names = true,
                _ = counter_ticks.tick() => self.show_counter(),
                _ = stops.next(), if signals < 2 => {
                    client.cancellation().cancel();
                    signals += 1;
                    if signals == 2 {
                        self.fail(&Error::new("stopped before the last packets had arrived"));
                        self.capture.end_now();
                    }
                }
            }
            // Names go first, since they may be those of the packets in this event.
            let found = names.as_mut().map(Names::take_found).unwrap_or_default();
            if !found.is_empty() {
                self.sink.send(Input::Names(found));
            }
            event.into_iter().for_each(|event| self.on_event(event));
            if has_names && self.has_begun {
                self.sink.open(self.flags)?;
            }
            self.announce();
        }
    }

    async fn finish(mut self, stops: &mut Stops) -> Result<u8> {
        match (self.has_begun, self.failures) {
            (false, 0) => return Err(Error::new("stopped before any capture had begun")),
            (false, _) => return Ok(FAILED),
            (true, _) => self.sink.open(self.flags)?,
        }
        let outcome = tokio::select! {
            outcome = self.sink.finish() => outcome,
            _ = stops.next() => return Err(Error::new("stopped before the last packets were written")),
        };
        outcome.errors.iter().for_each(|error| self.fail(error));
        let captured = outcome.kept.unwrap_or(self.sink.totals().packets);
        if captured == 0 && self.failures == 0 {
            self.status.warning("no packet matched; check the filter and the interface");
        }
        outcome.remarks.iter().for_each(|remark| self.status.notice(remark));
        let with_node = |target: &Target| match target.proto.as_pod() {
            Some(_) => format!("{target} on {}", target.its_node()),
            None => target.to_string(),
        };
        let drops = self.capture.drops().map(|(target, dropped)| (with_node(target), dropped)).collect();
        self.status.notice(last_line(captured, drops, self.failures));
        Ok(if self.failures > 0 { FAILED } else { 0 })
    }
}

pub async fn run(client: &Client, flags: &Flags) -> Result<u8> {
    let status = StatusLine::new(flags.prints_lines());
    let client = client.with_notices(status.around(client.notices()));
    let mut stops = Stops::listen()?;
    let capture = tokio::select! {
        capture = start(&client, flags) => capture.map_err(suggest_waiting)?,
        stop = stops.next() => return Ok(stop.status()),
    };
    let wants_names = !flags.selection.local && !flags.no_names;
    let (names, sampler) = if wants_names { Some(Names::start(client.cluster().await?)) } else { None }.unzip();
    let sink = Sink::new(client.cancellation().clone(), sampler);
    let mut run =
        Run { flags, capture, sink, status, has_begun: false, unannounced: None, is_announced: false, failures: 0 };
    let fed = run.feed_sink(&client, names, &mut stops).await;
    run.status.clear();
    fed?;
    run.finish(&mut stops).await
}
