use std::{
    ffi::OsString,
    future::pending,
    os::unix::ffi::OsStringExt,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use nodescope_proto::v1::{
    Entry, Exit, GetImageCommandRequest, GetImageCommandResponse, RunRequest, RunResponse, RunStart, RunStarted,
    run_request, run_response::Event as Reply, shell_service_server::ShellService,
};
use nodescope_proto::{STDIN_QUEUE_BYTES, TIMED_OUT};
use tokio::sync::{Semaphore, mpsc};
use tonic::{Request, Response, Streaming};

use super::{Answer, Handlers, Replies, Sender, client_gone, first_message, from_gate, no_start, stream, target};
use crate::{
    fault::{Kind, Result},
    node::{TargetNetwork, View, image},
    session::{Call, Session, recording::Recording},
    shell::{self, Destination, Event, Input, Output, Program, container::Overrides},
};

const QUEUED_INPUT_MESSAGES: usize = 4096;
/// More words than this never fit in the record.
const RECORDED_WORDS: usize = 8 << 10;

struct Recorder(Mutex<Option<Recording>>);

impl Recorder {
    fn with(&self, write: impl FnOnce(&mut Recording)) {
        if let Some(recording) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            tokio::task::block_in_place(|| write(recording));
        }
    }
}

async fn destination(session: &Arc<Session>, start: &RunStart) -> Result<Destination> {
    let overrides =
        Overrides { user: Some(start.user.clone()).filter(|user| !user.is_empty()), privileged: start.privileged };
    let entry =
        Entry::try_from(start.entry).map_err(|_| Kind::Invalid.because("this agent does not know that way in"))?;
    match (session.pod(), entry) {
        (Some(pod), Entry::Unspecified) => target::container(session, pod, overrides).await,
        _ if overrides.user.is_some() => Err(Kind::Invalid.because("--user applies to containers only")),
        (None, Entry::Unspecified) => Ok(Destination::Node),
        (None, Entry::Chroot) => Ok(Destination::NodeByChroot),
        (Some(_), Entry::PodNetwork) => {
            session.require_node("--net runs the node's own programs as root").await?;
            let found = TargetNetwork::find(&target::view(session).await?).await?;
            Ok(Destination::NodeInNetwork(found.in_use()?.network.file))
        }
        (None, Entry::PodNetwork) => Err(Kind::Invalid.because("--net applies to pods only")),
        (Some(_), Entry::Chroot) => Err(Kind::Invalid.because("--chroot applies to nodes only")),
    }
}

/// Acts on the client's requests. Input goes through a queue, so that signals can overtake it.
async fn feed(
    session: &Session,
    mut requests: Streaming<RunRequest>,
    mut input: Input,
    recorder: &Recorder,
    acknowledge_to: Option<&Sender<RunResponse>>,
) -> Result<()> {
    let (control, terminal, room) = (input.control(), input.terminal(), Semaphore::new(STDIN_QUEUE_BYTES));
    let (queue, mut queued) = mpsc::channel(QUEUED_INPUT_MESSAGES);
    let read = async {
        let mut queue = Some(queue);
        // A stream that breaks must not look like the end of input, or the command would act on half of it.
        while let Some(request) = requests.message().await.map_err(|_| client_gone())? {
            match (request.event, &queue) {
                (Some(run_request::Event::Stdin(bytes)), Some(queue)) => {
                    session.count_in(bytes.len());
                    let place = room.acquire_many(bytes.len().min(STDIN_QUEUE_BYTES) as u32).await;
                    // Copied, because a few bytes may hold a whole receive buffer in memory.
                    let _ = queue.send((bytes.to_vec(), place)).await;
                }
                (Some(run_request::Event::StdinEnd(_)), _) => queue = None,
                (Some(run_request::Event::Resize(size)), _) => {
                    recorder.with(|recording| recording.resize(size));
                    let _ = terminal.as_ref().map(|terminal| terminal.resize(size));
                }
                (Some(run_request::Event::Signal(number)), _) => control.signal(number.cast_signed()),
                (Some(run_request::Event::Start(_)), _) => return Err(Kind::Invalid.because("`start` was sent twice")),
                _ => {}
            }
        }
        // tonic reports a cancelled call as the end of the stream. This lets the cancellation be seen first.
        tokio::time::sleep(Duration::from_millis(100)).await;
        drop(queue);
        pending().await
    };
    let write = async {
        while let Some((bytes, place)) = queued.recv().await {
            input.write(&bytes).await;
            drop(place);
            if let Some(sender) = acknowledge_to {
                sender.send(RunResponse { event: Some(Reply::StdinTaken(bytes.len() as u32)) }).await?;
            }
        }
        input.close().await;
        pending().await
    };
    tokio::select! {
        outcome = read => outcome,
        outcome = write => outcome,
    }
}

/// What gives a session more than, or something other than, a plain one has.
fn options(start: &RunStart) -> impl Iterator<Item = String> {
    let flags = [
        (start.entry() == Entry::Chroot, "--chroot"),
        (start.entry() == Entry::PodNetwork, "--net"),
        (start.privileged, "--privileged"),
        (start.terminal.is_some(), "--tty"),
        (!start.user.is_empty(), "--user"),
        (!start.user.is_empty(), &start.user),
    ];
    flags.into_iter().filter(|(given, _)| *given).map(|(_, word)| word.into())
}

/// Passes on all output, and returns the status.
async fn relay(
    session: &Session,
    output: &mut Output,
    sender: &Sender<RunResponse>,
    recorder: &Recorder,
) -> Result<u8> {
    loop {
        let (events, outcome) = match output.next().await {
            Ok(event) => (vec![event], Ok(())),
            Err(fault) => (output.remainder().collect(), Err(fault)),
        };
        for event in events {
            if let Event::Stdout(bytes) | Event::Stderr(bytes) = &event {
                session.count_out(bytes.len());
                recorder.with(|recording| recording.output(bytes));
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

async fn run(
    session: Arc<Session>,
    start: RunStart,
    requests: Streaming<RunRequest>,
    sender: Sender<RunResponse>,
) -> Result<()> {
    let reply = |event| sender.send(RunResponse { event: Some(event) });
    let request = shell::Request {
        session_id: session.entry.id.clone(),
        destination: destination(&session, &start).await?,
        command: start.command.iter().map(|word| OsString::from_vec(word.to_vec())).collect(),
        program: Program::First,
        terminal: start.terminal.clone(),
    };
    let (input, mut output) = shell::start(&session.agent().node.host, request).await?;
    session.announce();
    reply(Reply::Started(RunStarted { session_id: session.entry.id.clone() })).await?;

    let mut recording = None;
    if let Some((recordings, terminal)) = session.agent().recordings.as_ref().zip(start.terminal) {
        let size = terminal.size.unwrap_or_default();
        match tokio::task::block_in_place(|| recordings.start(&session.entry, &terminal.term, size)) {
            Ok(started) => recording = Some(started),
            Err(error) => tracing::warn!(session = session.entry.id, "cannot record: {error}"),
        }
    }
    if recording.is_some() {
        reply(Reply::Notice("this terminal is recorded on the node".into())).await?;
    }
    let recorder = Recorder(Mutex::new(recording));

    let (control, mut timed_out) = (input.control(), false);
    let time_limit = async {
        if start.timeout_ms > 0 {
            tokio::time::sleep(Duration::from_millis(start.timeout_ms)).await;
            timed_out = true;
            control.hang_up();
        }
        pending().await
    };
    let status = tokio::select! {
        status = relay(&session, &mut output, &sender, &recorder) => status,
        Err(fault) = feed(&session, requests, input, &recorder, start.acknowledge_stdin.then_some(&sender)) => Err(fault),
        () = time_limit => Ok(TIMED_OUT),
    };
    // After a hang-up the supervisor reports no status, which `relay` takes for a failure.
    let status = u32::from(if timed_out { TIMED_OUT } else { status? });
    let _ = session.exit_status.set(status);
    reply(Reply::Exit(Exit { status, timed_out })).await
}

async fn image_command(session: &Session) -> Result<GetImageCommandResponse> {
    let pod = session.pod().filter(|pod| !pod.container.is_empty()).cloned();
    let pod = pod.ok_or_else(|| Kind::Invalid.because("the target names no container"))?;
    let view = target::view(session).await?;
    let placement = view.read(View::leader).await?.placement;
    let command = async { image::command(view.inventory.sandbox(&pod)?, placement?.container_id?).await };
    command.await.ok_or_else(|| Kind::Unavailable.because("the container runtime does not say what the image runs"))
}

#[tonic::async_trait]
impl ShellService for Handlers {
    type RunStream = Replies<RunResponse>;

    async fn run(&self, mut request: Request<Streaming<RunRequest>>) -> Answer<Self::RunStream> {
        let call: Call = from_gate(&mut request)?;
        let mut requests = request.into_inner();
        let Some(RunRequest { event: Some(run_request::Event::Start(start)) }) = first_message(&mut requests).await?
        else {
            return Err(no_start());
        };
        let command =
            start.command.iter().take(RECORDED_WORDS).map(|word| String::from_utf8_lossy(word).into_owned()).collect();
        let session = call.with_options(options(&start)).authorize(start.target.clone(), command).await?;
        stream(session, |session, sender| run(session, start, requests, sender))
    }

    async fn get_image_command(&self, mut request: Request<GetImageCommandRequest>) -> Answer<GetImageCommandResponse> {
        let call: Call = from_gate(&mut request)?;
        let session = call.authorize(request.into_inner().target, Vec::new()).await?;
        Ok(Response::new(session.oversee(image_command(&session)).await?))
    }
}
