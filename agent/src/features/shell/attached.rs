//! A shell whose client stays connected: passes input, signals and output between the two.

use std::{future::pending, sync::Arc, time::Duration};

use futures::TryStreamExt;
use nodescope_proto::{
    MAX_STDIN_QUEUE_BYTES, STDIN_QUEUE_BYTES, TIMED_OUT,
    v1::{Exit, RunRequest, RunResponse, RunStart, RunStarted, Terminal, run_request, run_response::Event as Reply},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::{Semaphore, SemaphorePermit},
};

use super::{
    entry,
    input::Input,
    output::{Event, Leftovers, Output},
    recorder::{Recorder, TerminalEvent},
    recording::Recordings,
};
use crate::{
    access::sessions::session::Session,
    error::{Context, Error, Result},
    features::streams::{Requests, Sender},
};

/// The most input that is passed to the command in one write.
const INPUT_CHUNK_BYTES: usize = 128 << 10;

/// Passes on the client's input, signals and changes of window size. Input goes through a queue, so that signals can
/// overtake it.
async fn forward_input(
    session: &Session,
    mut requests: Requests<RunRequest>,
    mut input: Input,
    recorder: Option<&Recorder>,
    acknowledge_to: Option<&Sender<RunResponse>>,
) -> Result<()> {
    let control = input.control();
    let terminal = input.terminal();
    // Bounded in bytes, however small the messages that bring them.
    let (mut queued, mut queue) = tokio::io::duplex(MAX_STDIN_QUEUE_BYTES);
    let room = Semaphore::new(STDIN_QUEUE_BYTES);
    let read = async {
        // A stream that breaks must not look like the end of input, or the command would act on half of it.
        while let Some(request) = requests.try_next().await? {
            match request.event {
                Some(run_request::Event::Stdin(bytes)) => {
                    session.count_in(bytes.len());
                    for chunk in bytes.chunks(INPUT_CHUNK_BYTES) {
                        let taken = room.acquire_many(chunk.len() as u32).await;
                        // This fails only for input that comes after its end.
                        if queue.write_all(chunk).await.is_ok() {
                            let _ = taken.map(SemaphorePermit::forget);
                        }
                    }
                }
                Some(run_request::Event::StdinEnd(_)) => queue.shutdown().await.context("end the input")?,
                Some(run_request::Event::Resize(size)) => {
                    let _ = terminal.as_ref().map(|terminal| terminal.resize(size));
                    if let Some(recorder) = recorder {
                        recorder.record(TerminalEvent::Resize(size)).await;
                    }
                }
                Some(run_request::Event::Signal(number)) => control.signal(number.cast_signed()),
                Some(run_request::Event::Start(_)) => return Err(Error::invalid_argument("`start` was sent twice")),
                None => {}
            }
        }
        queue.shutdown().await.context("end the input")?;
        pending().await
    };
    let write = async {
        let mut chunk = Vec::with_capacity(INPUT_CHUNK_BYTES);
        while queued.read_buf(&mut chunk).await.context("read the input")? > 0 {
            input.write(&chunk).await;
            room.add_permits(chunk.len());
            if let Some(sender) = acknowledge_to {
                sender.send(RunResponse { event: Some(Reply::StdinTaken(chunk.len() as u32)) }).await?;
                let more = session.claim_widening();
                if more > 0 {
                    room.add_permits(more as usize);
                    sender.send(RunResponse { event: Some(Reply::StdinQueueGrown(more)) }).await?;
                }
            }
            chunk.clear();
        }
        input.close().await;
        pending().await
    };
    tokio::select! {
        outcome = read => outcome,
        outcome = write => outcome,
    }
}

/// Passes on all output, and returns the status.
async fn forward_output(
    session: &Session,
    output: &mut Output,
    sender: &Sender<RunResponse>,
    recorder: Option<&Recorder>,
) -> Result<u8> {
    loop {
        let (events, outcome) = match output.next().await {
            Ok(event) => (vec![event], Ok(())),
            Err(error) => (output.remainder().collect(), Err(error)),
        };
        for event in events {
            if let Event::Stdout(bytes) | Event::Stderr(bytes) = &event {
                session.count_out(bytes.len());
                if let Some(recorder) = recorder {
                    recorder.record(TerminalEvent::Output(bytes.clone())).await;
                }
            }
            let reply = match event {
                Event::Stdout(bytes) => Reply::Stdout(bytes),
                Event::Stderr(bytes) => Reply::Stderr(bytes),
                Event::Notice(text) => Reply::Notice(text),
                Event::Started => continue,
                Event::Exit(status) => return Ok(status),
            };
            sender.send(RunResponse { event: Some(reply) }).await?;
        }
        outcome?;
    }
}

/// `None` if this terminal cannot be recorded.
async fn start_recorder(session: &Session, recordings: Arc<Recordings>, terminal: Terminal) -> Option<Recorder> {
    let record = session.record.clone();
    let open = move || recordings.start(&record, &terminal.term, terminal.size.unwrap_or_default());
    let started = Recorder::start(open).await;
    started.inspect_err(|error| tracing::warn!(session = session.record.id, "cannot record: {error}")).ok()
}

/// `recordings` is `None` if the agent records no terminals.
pub async fn run(
    session: Arc<Session>,
    start: RunStart,
    recordings: Option<Arc<Recordings>>,
    requests: Requests<RunRequest>,
    sender: Sender<RunResponse>,
) -> Result<()> {
    let reply = |event| sender.send(RunResponse { event: Some(event) });
    let (input, mut output) = entry::launch(&session, &start, Leftovers::WaitWhileWorking).await?;
    if session.pod().is_some() {
        output.wait_for_start().await?;
    }
    reply(Reply::Started(RunStarted { session_id: session.record.id.clone() })).await?;

    let recorder = match recordings.zip(start.terminal) {
        Some((recordings, terminal)) => start_recorder(&session, recordings, terminal).await,
        None => None,
    };
    if recorder.is_some() {
        reply(Reply::Notice("this terminal is recorded on the node".into())).await?;
    }

    let control = input.control();
    let mut timed_out = false;
    let time_limit = async {
        if start.timeout_ms > 0 {
            tokio::time::sleep(Duration::from_millis(start.timeout_ms)).await;
            timed_out = true;
            control.hang_up();
        }
        pending().await
    };
    let status = tokio::select! {
        status = forward_output(&session, &mut output, &sender, recorder.as_ref()) => status,
        Err(error) = forward_input(&session, requests, input, recorder.as_ref(), start.acknowledge_stdin.then_some(&sender)) => Err(error),
        () = time_limit => Ok(TIMED_OUT),
    };
    if let Some(recorder) = recorder {
        recorder.finish().await;
    }
    // After a hang-up the supervisor reports no status, which `forward_output` takes for a failure.
    let status = u32::from(if timed_out { TIMED_OUT } else { status? });
    let _ = session.exit_status.set(status);
    reply(Reply::Exit(Exit { status, timed_out })).await
}
