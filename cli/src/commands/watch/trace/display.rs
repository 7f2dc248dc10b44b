//! Shows snapshots: redrawn in place on a terminal, and appended otherwise.

use std::{collections::HashMap, env, io, io::IsTerminal};

use anstream::{AutoStream, adapter::strip_str};
use jiff::Timestamp;
use nodescope_client::{
    error::Result,
    watch::trace::{Health, Snapshot},
    watcher::now,
};
use ratatui::{buffer::Buffer, layout::Rect, text::Text, widgets::Widget};
use serde::Serialize;

use crate::{
    output,
    output::{
        Backlog, Format, Pump, Syntax, WhenBehind, screen, trace,
        trace::{Line, Row},
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    InPlace,
    Appended,
    Data(Syntax),
}

#[derive(Serialize)]
struct JsonLine<'a> {
    time: Timestamp,
    #[serde(flatten)]
    snapshot: &'a Snapshot,
}

pub struct Display {
    /// What the next [`Display::draw`] shows.
    pub snapshot: Snapshot,
    shown: Snapshot,
    mode: Mode,
    backlog: Backlog,
    /// The terminal's size when it was last drawn on. `None` until the alternate screen is in use.
    area: Option<Rect>,
}

impl Display {
    pub fn new(format: Format, when_behind: WhenBehind) -> Result<Self> {
        let is_terminal = io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb");
        let (mode, stdout) = match format {
            Format::Data(syntax) => (Mode::Data(syntax), anstream::stdout()),
            // The cursor has to move even where colour is not wanted.
            Format::Text if is_terminal => (Mode::InPlace, AutoStream::always(io::stdout())),
            Format::Text => (Mode::Appended, anstream::stdout()),
        };
        let backlog = Backlog::new(Pump::to(stdout)?, when_behind);
        Ok(Self { snapshot: Snapshot::default(), shown: Snapshot::default(), mode, backlog, area: None })
    }

    /// Only the trees and notes that changed, under the time.
    fn appended(&self) -> String {
        let before: HashMap<_, _> = self.shown.items.iter().map(|item| (&item.uid, item)).collect();
        let after: HashMap<_, _> = self.snapshot.items.iter().map(|item| (&item.uid, item)).collect();
        let gone = self.shown.items.iter().filter(|item| !after.contains_key(&item.uid));
        let new_notes = self.snapshot.notes.iter().filter(|note| !self.shown.notes.contains(note));
        let changed = self.snapshot.items.iter().filter(|item| before.get(&item.uid) != Some(item));
        let mut lines: Vec<_> = gone.map(|item| Line::note(&format!("{} is gone", item.identity))).collect();
        lines.extend(new_notes.map(|note| Line::note(note)));
        lines.extend(changed.flat_map(trace::lines));
        let text: String = lines.iter().flat_map(|line| line.rows(usize::MAX)).map(|row| row.to_string()).collect();
        if text.is_empty() { text } else { format!("{:.3}\n{text}\n", now()) }
    }

    /// The notes and every tree, with those that are not ready first.
    fn rows(&self, columns: u16) -> Vec<Row> {
        let mut items = Vec::from_iter(&self.snapshot.items);
        items.sort_by_key(|item| item.health == Health::Ready);
        let notes = self.snapshot.notes.iter().map(|note| Line::note(note));
        notes.chain(items.into_iter().flat_map(trace::lines)).flat_map(|line| line.rows(columns.into())).collect()
    }

    fn full_screen(&self, area: Rect) -> Result<Vec<u8>> {
        let mut rows = self.rows(area.width);
        if rows.len() > area.height.into() {
            let hidden = rows.split_off(usize::from(area.height) - 1).len();
            rows.extend(Line::note(&format!("({hidden} more lines)")).rows(area.width.into()));
        }
        let colour = output::stdout_has_colour();
        let mut frame = Buffer::empty(area);
        Text::from_iter(rows.iter().map(|row| row.for_screen(colour))).render(area, &mut frame);
        screen::paint(&frame)
    }

    /// Shows the snapshot, if it or the terminal's size has changed.
    pub async fn draw(&mut self) -> Result<()> {
        let has_changed = self.snapshot != self.shown;
        let bytes = match self.mode {
            Mode::InPlace if has_changed || self.area.is_some_and(|area| area != screen::area()) => {
                let area = screen::area();
                let enter = if self.area.replace(area).is_none() { screen::enter()? } else { Vec::new() };
                [enter, self.full_screen(area)?].concat()
            }
            Mode::Appended if has_changed => self.appended().into(),
            Mode::Data(syntax) if has_changed => {
                syntax.line(&JsonLine { time: now(), snapshot: &self.snapshot })?.into()
            }
            _ => return Ok(()),
        };
        self.shown.clone_from(&self.snapshot);
        self.backlog.write(bytes).await
    }

    /// On a terminal, this goes back to the ordinary screen and prints the last snapshot there, whole.
    pub async fn finish(self) -> Result<()> {
        if self.area.is_some() {
            let text: String = self.rows(screen::area().width).iter().map(Row::to_string).collect();
            let text = if output::stdout_has_colour() { text } else { strip_str(&text).to_string() };
            // If this fails, finishing says why.
            let _ = self.backlog.write([screen::leave()?, text.into()].concat()).await;
        }
        self.backlog.finish().await
    }
}
