//! A table on a terminal that is redrawn, and the keys that are pressed meanwhile.

use std::{
    io,
    io::{IsTerminal, Read, Write},
};

use crossterm::terminal;
use nodescope_client::{Client, Notice, Notices, error::Result};
use ratatui::{buffer::Buffer, layout::Rect, text::Text, widgets::Widget};
use tokio::sync::{mpsc, watch};

use super::{screen, table::Table, text, write_failed};

pub const CONTROL_C: u8 = 3;

/// The terminal in raw mode, on its alternate screen. Dropping this gives it back as it was.
pub struct LiveScreen {
    keys: mpsc::Receiver<u8>,
}

fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(write_failed)
}

/// A client whose latest informational notice is kept for the screen, where printing it would garble the table.
pub fn with_notices_held(client: &Client) -> (Client, watch::Receiver<Option<String>>) {
    let (hold, held) = watch::channel(None);
    let printed = client.notices().clone();
    let notices = Notices::new(move |notice| match notice {
        Notice::Info(message) => drop(hold.send_replace(Some(message))),
        other => printed.send(other),
    });
    (client.with_notices(notices), held)
}

impl LiveScreen {
    /// Whether both input and output are a terminal.
    pub fn is_possible() -> bool {
        io::stdout().is_terminal() && io::stdin().is_terminal()
    }

    pub fn open() -> Result<Self> {
        let (sender, keys) = mpsc::channel(8);
        terminal::enable_raw_mode()?;
        let live = Self { keys };
        write(&screen::enter()?)?;
        std::thread::Builder::new().spawn(move || {
            io::stdin().lock().bytes().map_while(io::Result::ok).try_for_each(|key| sender.blocking_send(key))
        })?;
        Ok(live)
    }

    /// `None` once the terminal is gone.
    pub async fn key(&mut self) -> Option<u8> {
        self.keys.recv().await
    }

    /// Shows the lines of `header`, and as much of the table below them as fits.
    pub fn draw(&self, header: &[String], table: &Table) -> Result<()> {
        let area = screen::area();
        let mut frame = Buffer::empty(area);
        let wrapped = Vec::from_iter(header.iter().map(|line| text::wrap(line, area.width.into()))).join("\n");
        Text::from(wrapped.as_str()).render(area, &mut frame);
        let header_rows = wrapped.lines().count().min(area.height.into()) as u16;
        let below = Rect { y: header_rows, height: area.height - header_rows, ..area };
        screen::draw_table(table, below, &mut frame, super::stdout_has_colour());
        write(&screen::paint(&frame)?)
    }
}

impl Drop for LiveScreen {
    fn drop(&mut self) {
        let _ = screen::leave().and_then(|bytes| write(&bytes));
        let _ = terminal::disable_raw_mode();
    }
}
