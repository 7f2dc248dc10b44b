//! `--count` and `--watch`: a line for each run as it ends, and then a summary.

use std::time::{Duration, Instant};

use futures::StreamExt;
use nodescope_client::{
    Client,
    error::Result,
    follow::{Event, Events},
    probe::{ProbeKind, ProbeResult, Progress, Settings},
};
use nodescope_proto::{json::word, v1::ProbeOutcome};

use super::tally::{HEADINGS, Tally};
use crate::{
    output,
    output::{Backlog, Cell, Format, Pump, Table, WhenBehind, probe},
    signals::Stops,
    status::FOUND_FAULT,
};

/// One probe's runs so far, in whichever pods.
struct Series {
    container: String,
    kind: ProbeKind,
    tally: Tally,
    /// The settings and the outcome of the latest run.
    latest: Option<(Settings, ProbeOutcome)>,
}

pub struct Report {
    format: Format,
    interval: Duration,
    series: Vec<Series>,
    found_fault: bool,
}

impl Report {
    pub fn new(format: Format, interval: Duration) -> Self {
        Self { format, interval, series: Vec::new(), found_fault: false }
    }

    fn series_of(&mut self, container: &str, kind: ProbeKind) -> &mut Series {
        let known = self.series.iter().position(|series| series.container == container && series.kind == kind);
        let index = known.unwrap_or_else(|| {
            self.series.push(Series { container: container.into(), kind, tally: Tally::default(), latest: None });
            self.series.len() - 1
        });
        &mut self.series[index]
    }

    /// Counts a result, and returns its lines.
    fn record(&mut self, result: &ProbeResult) -> Result<String> {
        self.found_fault |= result.is_fault();
        let mut has_changed = false;
        if let Some(run) = &result.run {
            let series = self.series_of(&result.container, result.probe);
            series.tally.add(&run.attempt, Instant::now());
            let before = series.latest.replace((run.settings, run.attempt.outcome()));
            has_changed = before.is_none_or(|(_, outcome)| outcome != run.attempt.outcome());
        }
        Ok(match self.format {
            Format::Data(syntax) => syntax.line(result)?,
            Format::Text if has_changed && result.is_fault() => probe::line(result) + &probe::details(result),
            Format::Text => probe::line(result),
        })
    }

    /// Prints runs until the stream ends or fails.
    async fn print_runs(&mut self, mut events: Events<Progress>, backlog: &Backlog) -> Result<()> {
        while let Some(event) = events.next().await {
            match event {
                Event::Item(_, Progress::Scheduled { container, kind, handler }) => {
                    output::notice(format_args!("{container} {kind}: {} every {:?}", word(handler), self.interval));
                    // The summary lists the probes in this order, whichever of them ends first.
                    self.series_of(&container, kind);
                }
                Event::Item(_, Progress::Result(result)) => backlog.write(self.record(&result)?).await?,
                Event::Failed(failure) => return Err(failure.error),
                Event::Started(_) | Event::Late(_) | Event::Ended(_) => {}
            }
        }
        Ok(())
    }

    /// Returns whether any probe was run.
    fn print_summary(&self) -> Result<bool> {
        let ran = Vec::from_iter(self.series.iter().filter_map(|series| Some((series, series.latest?.0))));
        let row = |(series, settings): &(&Series, Settings)| {
            let name = [Cell::new(&series.container), Cell::new(series.kind)];
            Vec::from_iter(name.into_iter().chain(series.tally.cells(settings)))
        };
        match self.format {
            Format::Text if ran.is_empty() => {}
            Format::Text => output::print(format_args!("\n{}", Table::new(&HEADINGS).rows(ran.iter().map(row))))?,
            Format::Data(_) => {
                for (Series { container, kind, tally, .. }, settings) in &ran {
                    output::notice(format_args!("{container} {kind}: {}", tally.verdict(settings)));
                }
            }
        }
        Ok(!ran.is_empty())
    }

    /// A signal is how `--watch` ends, but it cuts `--count` short.
    pub async fn run(mut self, client: &Client, events: Events<Progress>, is_counted: bool) -> Result<u8> {
        let backlog = Backlog::new(Pump::to(anstream::stdout())?, WhenBehind::Buffer);
        let mut stops = Stops::listen()?;
        let (outcome, signal) =
            match stops.cancel_on_signal(client.cancellation(), self.print_runs(events, &backlog)).await {
                Ok(ended) => ended,
                Err(stop) => return Ok(stop.status()),
            };
        tokio::select! {
            written = backlog.finish() => written?,
            stop = stops.next_or_after_drain(signal) => return Ok(stop.status()),
        }
        let any_ran = self.print_summary()?;
        outcome?;
        Ok(match signal {
            _ if self.found_fault => FOUND_FAULT,
            Some(stop) if is_counted || !any_ran => stop.status(),
            _ => 0,
        })
    }
}
