//! One command on many targets.

use std::future::pending;

use bytes::Bytes;
use futures::{
    FutureExt, Stream,
    future::{BoxFuture, Shared},
};
use nodescope_link::http2::Channel;
use tokio::sync::SetOnce;

use super::{
    one::start_with,
    options::Options,
    session::{Input, Output},
};
use crate::{
    client::Client,
    error::{Error, Result},
    fan_out::try_each,
    target::Target,
};

/// What every target of [`run_many`] gets: the command, its input, and perhaps a signal.
pub struct Broadcast {
    options: Options,
    stdin: Shared<BoxFuture<'static, Result<Bytes>>>,
    signal: SetOnce<u32>,
}

impl Broadcast {
    /// `stdin` gives the whole input, and is used only if [`Options::stdin`] is set. It is awaited while the commands
    /// already run, so that one which needs no input does not wait for it.
    pub fn new(options: Options, stdin: impl Future<Output = Result<Bytes>> + Send + 'static) -> Self {
        Self { options, stdin: stdin.boxed().shared(), signal: SetOnce::new() }
    }

    /// Sends a signal to the commands that are running, and starts no others. Only the first call counts.
    pub fn signal(&self, number: u32) {
        let _ = self.signal.set(number);
    }

    /// Returns only if the input cannot be read.
    async fn send_stdin(&self, input: &Input) -> Result<()> {
        input.write(self.stdin.clone().await?).await;
        input.end().await;
        pending().await
    }

    async fn run_on<T>(
        &self,
        client: &Client,
        target: &Target,
        channel: Result<Channel>,
        receive: &impl AsyncFn(&Target, Output) -> Result<T>,
    ) -> Result<T> {
        if self.signal.initialized() {
            return Err(Error::new("it was not started, because of the signal"));
        }
        let (input, output) = start_with(client, target, channel, &self.options).await?;
        let forward_signal = async {
            input.signal(*self.signal.wait().await).await;
            pending().await
        };
        tokio::select! {
            outcome = receive(target, output) => outcome,
            never = forward_signal => never,
            Err(error) = self.send_stdin(&input), if self.options.stdin => Err(error),
        }
    }
}

/// Runs a command on `parallel` targets at a time. `receive` reads one target's output, and its results come as the
/// commands end.
pub fn run_many<'a, T: 'a>(
    client: &'a Client,
    targets: &'a [Target],
    parallel: usize,
    command: &'a Broadcast,
    receive: &'a impl AsyncFn(&Target, Output) -> Result<T>,
) -> impl Stream<Item = (&'a Target, Result<T>)> {
    try_each(client, targets, parallel, move |target, channel| command.run_on(client, target, channel, receive))
}
