use nodescope_proto::v1::{
    DetachRequest, DetachResponse, Entry, GetImageCommandRequest, GetImageCommandResponse, RunRequest, RunResponse,
    RunStart, run_request, shell_service_server::ShellService,
};
use tonic::{Request, Response, Streaming};

use super::handlers::{Answer, Handlers, Replies, missing_start, split_first, stream, unpack};
use crate::features::shell::{attached, detach, image_command};

/// More words than this never fit in a line of the log.
const LOGGED_WORDS: usize = 8 << 10;

/// The flags that the log shows for a session.
fn options(start: &RunStart) -> impl Iterator<Item = String> {
    let flags = [
        (start.entry() == Entry::Chroot, "--chroot"),
        (start.entry() == Entry::PodNetwork, "--net"),
        (start.privileged, "--privileged"),
        (start.exited.as_ref().is_some_and(|run| !run.container_id.is_empty()), "--previous"),
        (start.exited.as_ref().is_some_and(|run| run.writable), "--writable"),
        (start.terminal.is_some(), "--tty"),
        (!start.user.is_empty(), "--user"),
        (!start.user.is_empty(), &start.user),
    ];
    flags.into_iter().filter(|(given, _)| *given).map(|(_, word)| word.into())
}

/// The command, as the log shows it.
fn detail(start: &RunStart) -> Vec<String> {
    start.command.iter().take(LOGGED_WORDS).map(|word| String::from_utf8_lossy(word).into_owned()).collect()
}

#[tonic::async_trait]
impl ShellService for Handlers {
    type RunStream = Replies<RunResponse>;

    async fn run(&self, request: Request<Streaming<RunRequest>>) -> Answer<Self::RunStream> {
        let (call, requests) = unpack(request)?;
        let (first, requests) = split_first(requests).await?;
        let Some(run_request::Event::Start(start)) = first.and_then(|first| first.event) else {
            return Err(missing_start());
        };
        let session = call.with_options(options(&start)).authorize(start.target.clone(), detail(&start)).await?;
        stream(session, |session, sender| attached::run(session, start, self.recordings.clone(), requests, sender))
    }

    async fn detach(&self, request: Request<DetachRequest>) -> Answer<DetachResponse> {
        let (call, request) = unpack(request)?;
        let start = request.start.unwrap_or_default();
        let deadline = detach::deadline(&start)?;
        let options = options(&start).chain(["--detach".into()]);
        let session = call.with_options(options).authorize(start.target.clone(), detail(&start)).await?;
        Ok(Response::new(DetachResponse { session_id: detach::start(session, start, deadline).await? }))
    }

    async fn get_image_command(&self, request: Request<GetImageCommandRequest>) -> Answer<GetImageCommandResponse> {
        let (call, request) = unpack(request)?;
        let session = call.authorize(request.target, Vec::new()).await?;
        Ok(Response::new(session.supervise(image_command::run(&session)).await?))
    }
}
