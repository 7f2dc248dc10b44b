//! What the gRPC handlers share.

use std::{net::IpAddr, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    access::{
        caller::Caller,
        quota::Quota,
        sessions::session::{Authorizer, Call, Session},
    },
    error::{Error, Result},
    features::{
        history::History,
        profiler,
        shell::recording::Recordings,
        streams::{Requests, Sender},
    },
    linux::bpf::tracer::Tracer,
    memory::MemoryBudget,
};

/// How long a streaming call may wait before it says what it wants.
const FIRST_MESSAGE_DEADLINE: Duration = Duration::from_secs(10);

/// Implements every service, and holds what their features need beyond a session.
#[derive(Clone)]
pub struct Handlers {
    pub authorizer: Arc<Authorizer>,
    pub memory: MemoryBudget,
    pub tracer: Arc<Tracer>,
    pub snoops: Arc<Quota>,
    pub profilers: Arc<profiler::Quotas>,
    pub history: Arc<History>,
    /// The addresses at which clients reach this agent.
    pub addresses: Vec<IpAddr>,
    /// `None` if terminals are not recorded.
    pub recordings: Option<Arc<Recordings>>,
}

pub type Answer<T> = std::result::Result<Response<T>, Status>;
pub type Replies<T> = BoxStream<'static, std::result::Result<T, Status>>;

/// Takes what the router attached to a request: the caller, or the [`Call`] of a method that has a target.
fn attached<T: Clone + Send + Sync + 'static>(request: &mut Request<impl Sized>) -> Result<T> {
    request.extensions_mut().remove().ok_or_else(|| {
        Error::permission_denied("this method needs a target, but its rule in the agent's table of rights has none")
            .hint("this is a bug in the agent: please report it")
    })
}

pub fn caller(request: &mut Request<impl Sized>) -> Result<Arc<Caller>> {
    attached(request)
}

/// Splits a request into the call, which is yet to be authorized, and its message.
pub fn unpack<T>(mut request: Request<T>) -> Result<(Call, T)> {
    Ok((attached(&mut request)?, request.into_inner()))
}

/// Waits for the first message of a stream, and returns it with the rest.
pub async fn split_first<T: Send + 'static>(
    mut requests: Streaming<T>,
) -> std::result::Result<(Option<T>, Requests<T>), Status> {
    let first = tokio::time::timeout(FIRST_MESSAGE_DEADLINE, requests.message()).await;
    let first = first.map_err(|_| Status::deadline_exceeded("the call sent no first message"))??;
    Ok((first, requests.map_err(|_| Error::client_gone()).boxed()))
}

pub fn missing_start() -> Status {
    Status::invalid_argument("the first message must be `start`")
}

/// The detail that the log shows for a call: a filter or a path, if one was given.
pub fn detail_if_given(text: &str) -> Vec<String> {
    Vec::from_iter((!text.is_empty()).then(|| text.into()))
}

/// The same for a process. 0 names none.
pub fn pid_if_given(pid: u32) -> Vec<String> {
    Vec::from_iter((pid != 0).then(|| format!("--pid={pid}")))
}

/// Runs a session's `work` in a task of its own, and answers with what it sends.
/// The work is dropped when the client goes away or the session is ended.
pub fn stream<T, F>(session: Session, work: impl FnOnce(Arc<Session>, Sender<T>) -> F) -> Answer<Replies<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(2);
    let session = Arc::new(session);
    let work = work(session.clone(), Sender::new(sender.clone()));
    tokio::spawn(async move {
        let watched = async {
            tokio::select! {
                biased;
                outcome = work => outcome,
                () = sender.closed() => Err(Error::client_gone()),
            }
        };
        let outcome = session.supervise(watched).await;
        drop(session);
        if let Err(error) = outcome {
            let _ = sender.send(Err(error)).await;
        }
    });
    Ok(Response::new(ReceiverStream::new(receiver).map_err(Status::from).boxed()))
}
