//! The terminal, while `top` has all of it.

use std::io::{self, IsTerminal, Read, Write};

use crossterm::{cursor, execute, queue, terminal};
use tokio::sync::mpsc;

use crate::{error::Result, output::write_failed};

/// Dropping this gives the terminal back as it was.
pub struct Screen {
    keys: mpsc::Receiver<u8>,
}

impl Screen {
    /// `None` unless both input and output are a terminal.
    pub fn take() -> Result<Option<Self>> {
        if !io::stdout().is_terminal() || !io::stdin().is_terminal() {
            return Ok(None);
        }
        let (sender, keys) = mpsc::channel(8);
        terminal::enable_raw_mode()?;
        let screen = Self { keys };
        execute!(io::stdout(), terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)?;
        std::thread::Builder::new().spawn(move || {
            io::stdin().lock().bytes().map_while(io::Result::ok).try_for_each(|key| sender.blocking_send(key))
        })?;
        Ok(Some(screen))
    }

    /// `None` once the terminal is gone.
    pub async fn key(&mut self) -> Option<u8> {
        self.keys.recv().await
    }

    /// Shows as many lines as fit.
    pub fn draw(&self, text: &str) -> Result<()> {
        let height = terminal::size().ok().map(|(_, rows)| rows).filter(|&rows| rows > 0).unwrap_or(24);
        let draw = || {
            let mut frame = Vec::new();
            for (row, line) in (0..height).zip(text.lines().chain(std::iter::repeat(""))) {
                queue!(frame, cursor::MoveTo(0, row), terminal::Clear(terminal::ClearType::CurrentLine))?;
                anstream::AutoStream::new(&mut frame, anstream::AutoStream::choice(&io::stdout()))
                    .write_all(line.as_bytes())?;
            }
            io::stdout().write_all(&frame).and_then(|()| io::stdout().flush())
        };
        draw().map_err(write_failed)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), cursor::Show, terminal::EnableLineWrap, terminal::LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
