use std::sync::Arc;

use futures::StreamExt;
use nodescope_proto::v1::{LogLine, PodTarget, ReadPodLogResponse, Target};
use tokio::sync::oneshot;
use tonic::Code;

use super::handlers::stream;
use crate::{
    access::{
        caller::{Caller, Connection, Transport},
        quota::Quota,
        rules::{Rule, rule_for},
        sessions::session::{Authorizer, Call, Session},
    },
    blocking::blocking,
    error::{Error, ErrorKind, Result},
    features::{batches, sink::Sink, streams::Sender},
    linux::host::Host,
    pods::node::Node,
};

/// It has room for two sessions.
fn authorizer() -> Arc<Authorizer> {
    Arc::new(Authorizer {
        node: Arc::new(Node::new("n".into(), Host::Here, Vec::new())),
        registry: Default::default(),
        quota: Quota::new("sessions", 2, 2),
        disabled: Vec::new(),
    })
}

async fn authorize(authorizer: &Arc<Authorizer>, method: &str, target: Option<Target>) -> Result<Session> {
    let Some(Rule::OnTarget(rule)) = rule_for(&format!("/nodescope.v1.{method}")) else { panic!("{method}") };
    let caller = Arc::new(Caller::LocalUser { name: "ann".into() });
    let connection = Connection {
        caller,
        transport: Transport::UnixSocket,
        widening: Default::default(),
        sessions: Default::default(),
    };
    Call::new(authorizer.clone(), &connection, rule).authorize(target, Vec::new()).await
}

async fn session(authorizer: &Arc<Authorizer>) -> Result<Session> {
    authorize(authorizer, "PsService/ListProcesses", None).await
}

#[tokio::test]
async fn a_target_of_the_wrong_kind_starts_no_session() {
    let pod = PodTarget { namespace: "shop".into(), name: "cart".into(), ..Default::default() };
    for (method, target) in [("LogsService/ReadNodeLog", Some(pod.into())), ("LogsService/ReadPodLog", None)] {
        let error = authorize(&authorizer(), method, target).await.err().unwrap();
        assert_eq!(error.kind, ErrorKind::InvalidArgument, "{error}");
    }
}

#[tokio::test]
async fn a_panic_fails_its_own_call_and_no_other() {
    let authorizer = &authorizer();
    let (release, released) = oneshot::channel();
    let steady =
        stream(session(authorizer).await.unwrap(), async |_, sender| sender.send(released.await.unwrap()).await);

    // With room for two, each of these gets a place only if the one before gave it back.
    for on_a_thread in [false, true, false] {
        let work = async move |_, sender: Sender<u8>| {
            sender.send(1).await?;
            if on_a_thread { blocking(|| panic!("a bug")).await } else { panic!("a bug") }
        };
        let replies: Vec<_> = stream(session(authorizer).await.unwrap(), work).unwrap().into_inner().collect().await;
        let [Ok(1), Err(status)] = &replies[..] else { panic!("{replies:?}") };
        assert_eq!((status.code(), status.message()), (Code::Internal, "the agent hit a bug: see its log"));
    }

    release.send(7).unwrap();
    let replies: Vec<_> = steady.unwrap().into_inner().collect().await;
    assert!(matches!(replies[..], [Ok(7)]), "{replies:?}");
    assert!(authorizer.registry.list().is_empty());
}

#[tokio::test]
async fn ending_a_session_frees_it_and_its_thread_although_the_client_reads_nothing() {
    let authorizer = &authorizer();
    let (begin, begun) = oneshot::channel();
    let (end, ended) = oneshot::channel();
    let work = move |sink: &mut dyn Sink<LogLine>| {
        begin.send(()).unwrap();
        let lines = std::iter::repeat_with(|| sink.item(LogLine::default())).take_while(Result::is_ok).count();
        end.send(lines).map_err(|_| Error::client_gone())
    };
    let session = session(authorizer).await.unwrap();
    let _unread = stream(session, |session, sender: Sender<ReadPodLogResponse>| batches::send(session, sender, work));
    begun.await.unwrap();
    authorizer.registry.end_all(&Error::aborted("enough"));
    // However short the lines, few of them wait in memory.
    assert!(ended.await.unwrap() < 4000);
    while !authorizer.registry.list().is_empty() {
        tokio::task::yield_now().await;
    }
    let late = self::session(authorizer).await.unwrap();
    assert_eq!(late.supervise(std::future::pending::<Result<()>>()).await.unwrap_err().message, "enough");
}
