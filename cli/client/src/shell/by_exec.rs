//! Runs a command by `pods/exec`, and speaks for it as an agent would.

use std::{future::pending, time::Duration};

use bytes::Bytes;
use nodescope_proto::{
    TIMED_OUT,
    v1::{Exit, RunRequest, RunResponse, run_request::Event as Order, run_response::Event as Reply},
};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use super::{
    options::Options,
    session::{Input, Output},
};
use crate::{
    error::{Error, Result},
    pod_exec::{Container, end_marker::EndMarker, missing_utilities, spool},
    pods::{remote_command, remote_command::Outputs},
    stdio::Stream,
};

const SIGHUP: u32 = 1;
const SIGKILL: u32 = 9;
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(10);

struct Session {
    container: Container,
    /// `None` for a terminal in an image that cannot run the script.
    marker: Option<EndMarker>,
    replies: mpsc::Sender<Result<RunResponse>>,
}

impl Session {
    async fn reply(&self, reply: Reply) {
        let _ = self.replies.send(Ok(RunResponse { event: Some(reply) })).await;
    }

    async fn signal(&self, number: u32) -> Result<()> {
        let Some(marker) = &self.marker else { return Ok(()) };
        marker.signal(&self.container, number).await
    }

    /// Returns only on a failure. Input goes through a queue, so that signals can overtake it.
    async fn forward_input(
        &self,
        mut orders: mpsc::Receiver<RunRequest>,
        input: remote_command::Input,
    ) -> Result<Exit> {
        // The sender keeps to what has been acknowledged. `None` is the end.
        let (queue, mut queued) = mpsc::unbounded_channel::<Option<Bytes>>();
        let dispatch = async {
            while let Some(order) = orders.recv().await {
                match order.event {
                    Some(Order::Stdin(bytes)) => drop(queue.send(Some(bytes))),
                    Some(Order::StdinEnd(_)) => drop(queue.send(None)),
                    Some(Order::Resize(size)) => input.resize(size).await,
                    Some(Order::Signal(number)) => self.signal(number).await?,
                    Some(Order::Start(_)) | None => {}
                }
            }
            Ok(())
        };
        let write = async {
            while let Some(bytes) = queued.recv().await.flatten() {
                input.write(&bytes).await;
                self.reply(Reply::StdinTaken(bytes.len() as u32)).await;
            }
            input.end().await
        };
        tokio::try_join!(dispatch, write)?;
        pending().await
    }

    async fn forward_output(&self, mut output: remote_command::Output) -> Result<Exit> {
        let (out, mut pieces) = mpsc::channel(2);
        let drain = async move {
            match &self.marker {
                Some(marker) => marker.drain(&mut output, &out).await,
                None => spool::drain(&mut output, &out).await,
            }
        };
        let pass_on = async {
            while let Some((stream, bytes)) = pieces.recv().await {
                self.reply(if stream == Stream::Out { Reply::Stdout(bytes) } else { Reply::Stderr(bytes) }).await;
            }
        };
        Ok(Exit { status: tokio::join!(drain, pass_on).0?.into(), timed_out: false })
    }
}

/// `pods/exec` has no other user and no further rights, so `options` must ask for neither.
pub(crate) async fn start(container: Container, options: &Options) -> Result<(Input, Output)> {
    let words: Result<Vec<_>, _> = options.command.iter().map(|word| String::from_utf8(word.to_vec())).collect();
    let words = words.map_err(|_| Error::new("it takes only a command that is UTF-8"))?;
    let words = if words.is_empty() { vec!["sh".into()] } else { words };
    let outputs = if options.terminal.is_some() { Outputs::Terminal } else { Outputs::Separate };
    let marker = container.find_shell().await?.map(|shell| EndMarker::new(shell, outputs));
    if marker.is_none() && (outputs != Outputs::Terminal || options.command.is_empty()) {
        container.require_pod().await?;
        let Container { pod, name, .. } = &container;
        let hint =
            format!("bring a shell along: nodescope -n {} debug {} -it --target {name}", pod.namespace, pod.name);
        return Err(Error::new(format!("nothing was run, since {}", missing_utilities())).hint(hint));
    }
    let command = marker.as_ref().map_or_else(|| words.clone(), |marker| marker.wrap(&words));
    let (input, output) = container.exec(&command, options.stdin, outputs).await?;
    if let Some(size) = options.terminal.as_ref().and_then(|terminal| terminal.size) {
        input.resize(size).await;
    }
    let (requests, orders) = mpsc::channel(2);
    let (replies, received) = mpsc::channel(2);
    let session = Session { container, marker, replies };
    let time_limit = options.timeout.filter(|limit| !limit.is_zero());
    let (cleanup, closing) = (session.container.cluster.cleanup.clone(), CancellationToken::new());
    let is_closing = closing.clone();
    let running = tokio::spawn(async move {
        let run = async {
            let exit = tokio::select! {
                exit = session.forward_output(output) => exit,
                failure = session.forward_input(orders, input) => failure,
                () = sleep(time_limit.unwrap_or_default()), if time_limit.is_some() => {
                    session.signal(SIGKILL).await.map(|()| Exit { status: TIMED_OUT.into(), timed_out: true })
                }
            };
            let exit = match exit {
                Ok(exit) => Ok(RunResponse { event: Some(Reply::Exit(exit)) }),
                Err(error) => session.container.require_pod().await.and(Err(error)),
            };
            let _ = session.replies.send(exit).await;
        };
        let is_abandoned = tokio::select! {
            biased;
            () = run => false,
            () = session.replies.closed() => true,
            () = is_closing.cancelled() => true,
        };
        if is_abandoned {
            let _ = session.signal(SIGHUP).await;
        }
        // The runtime ends nothing when its client goes: neither the script, nor what the command has left.
        let _ = session.signal(SIGKILL).await;
    });
    cleanup.add(async move {
        closing.cancel();
        let _ = timeout(CLEANUP_TIMEOUT, running).await;
    });
    let input = Input::new(requests);
    let output = Output::new(ReceiverStream::new(received), &input, options);
    Ok((input, output))
}
