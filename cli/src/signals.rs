//! The signals that ask the program to stop, on every platform.

use crate::error::Result;

/// The values are the signals' numbers on Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    #[cfg_attr(not(unix), allow(dead_code))]
    Hangup = 1,
    Interrupt = 2,
    #[cfg_attr(not(unix), allow(dead_code))]
    Quit = 3,
    Terminate = 15,
}

impl Stop {
    /// The status of a program that this signal ended.
    pub fn status(self) -> u8 {
        128 + self as u8
    }
}

/// Once this exists, these signals no longer end the program by themselves.
pub struct Stops(futures::stream::SelectAll<futures::stream::BoxStream<'static, Stop>>);

impl Stops {
    pub fn listen() -> Result<Self> {
        use futures::{StreamExt, stream};
        macro_rules! as_stream {
            ($listener:expr, $stop:expr) => {{
                let mut listener = $listener?;
                stream::poll_fn(move |cx| listener.poll_recv(cx)).map(|()| $stop).boxed()
            }};
        }
        #[cfg(unix)]
        let streams = {
            use tokio::signal::unix::{SignalKind, signal};
            [
                as_stream!(signal(SignalKind::hangup()), Stop::Hangup),
                as_stream!(signal(SignalKind::interrupt()), Stop::Interrupt),
                as_stream!(signal(SignalKind::quit()), Stop::Quit),
                as_stream!(signal(SignalKind::terminate()), Stop::Terminate),
            ]
        };
        #[cfg(windows)]
        let streams = {
            use tokio::signal::windows::{ctrl_c, ctrl_close};
            [as_stream!(ctrl_c(), Stop::Interrupt), as_stream!(ctrl_close(), Stop::Terminate)]
        };
        Ok(Self(stream::select_all(streams)))
    }

    pub async fn next(&mut self) -> Stop {
        futures::StreamExt::next(&mut self.0).await.unwrap_or(Stop::Terminate)
    }
}
