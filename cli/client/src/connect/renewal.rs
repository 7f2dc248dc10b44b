//! Proves the caller's identity again for as long as a connection is open. Without that, the agent ends its calls.
//!
//! The proof travels on a short connection of its own. So it cannot queue behind a stalled stream, and it works
//! for `proxy`, which only passes bytes on.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use nodescope_link::{handshake::KeyExpiry, tunnel::Io};
use nodescope_proto::{units, v1::Admission};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    handshake::{Admitted, Dialer},
    installed::AgentPod,
};
use crate::{config::Route, notices::Notices};

/// The pause after a renewal has failed.
const RETRY_PAUSE: Duration = Duration::from_secs(15);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// Connections that renew within this time of each other share one new key.
const KEY_SHARING: Duration = Duration::from_secs(30);

const RENEWALS_FAIL: &str = "renewals fail";

/// The connection to keep alive.
pub struct Renewer {
    pub dialer: Arc<Dialer>,
    pub agent: AgentPod,
    pub route: Option<Route>,
    pub notices: Notices,
}

impl Renewer {
    /// Renews after a third of the time that is left, which leaves the rest for further tries.
    async fn run(self, admission: Admission) {
        let mut expires = Instant::now() + admission.key_time_left();
        let mut longest_pause = Duration::MAX;
        while Instant::now() < expires {
            let pause = (expires.saturating_duration_since(Instant::now()) / 3).clamp(SHORTEST_PAUSE, longest_pause);
            sleep(pause).await;
            // A key that is younger than the pause cannot be the one that this connection has shown already.
            let max_key_age = KEY_SHARING.min(pause / 2);
            match self.dialer.renew(&self.agent, self.route, &admission.connection_id, max_key_age).await {
                Ok(time_left) => {
                    expires = Instant::now() + time_left;
                    longest_pause = Duration::MAX;
                    self.notices.resolve(RENEWALS_FAIL);
                }
                Err(error) => {
                    longest_pause = RETRY_PAUSE;
                    self.notices.warn_once(RENEWALS_FAIL, format_args!(
                            "cannot prove your identity again to node {}: {error}; its calls end in {} unless a later try works",
                            self.agent.node,
                            units::age(expires.saturating_duration_since(Instant::now()))
                        ));
                }
            }
        }
    }

    /// Renews the stream until it is dropped. An agent that sent no id neither takes renewals nor needs them.
    pub fn keep_alive(self, Admitted { stream, admission }: Admitted) -> Box<dyn Io> {
        let is_renewable = !admission.connection_id.is_empty();
        let _task = is_renewable.then(|| AbortOnDropHandle::new(tokio::spawn(self.run(admission))));
        Box::new(Renewed { stream, _task })
    }
}

/// A stream to an agent, with the task that renews it.
struct Renewed<S> {
    stream: S,
    _task: Option<AbortOnDropHandle<()>>,
}

impl<S: Io> AsyncRead for Renewed<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: Io> AsyncWrite for Renewed<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
