use clap::Parser;
use futures::StreamExt;
use nodescope_proto::v1::{LogLine, ReadPodLogResponse};
use tokio::sync::oneshot;

use super::*;
use crate::{
    access::{
        Caller, Peer, Route,
        rules::{Rule, rule_for},
    },
    node::Sink,
    options::Command,
    session::Call,
};

async fn session(agent: &Arc<Agent>) -> Result<Session> {
    let Some(Rule::OnTarget(activity)) = rule_for("/nodescope.v1.PsService/ListProcesses") else { panic!() };
    let caller = Arc::new(Caller::Owner { name: "ann".into() });
    let peer = Peer { caller, route: Route::UnixSocket, sessions: Default::default() };
    Call::new(agent.clone(), &peer, activity).authorize(None, Vec::new()).await
}

#[tokio::test]
async fn a_panic_fails_its_own_call_and_no_other() {
    let Command::Serve(options) = Command::parse_from(["agent", "serve", "--max-sessions=2"]) else { panic!() };
    let agent = &Arc::new(Agent::new(&options).unwrap());
    let (release, released) = oneshot::channel();
    let steady = stream(session(agent).await.unwrap(), async |_, sender| sender.send(released.await.unwrap()).await);

    // With room for two, each of these gets a place only if the one before gave it back.
    for on_a_thread in [false, true, false] {
        let work = async move |_, sender: Sender<u8>| {
            sender.send(1).await?;
            if on_a_thread { blocking(|| panic!("a bug")).await } else { panic!("a bug") }
        };
        let replies: Vec<_> = stream(session(agent).await.unwrap(), work).unwrap().into_inner().collect().await;
        let [Ok(1), Err(status)] = &replies[..] else { panic!("{replies:?}") };
        assert_eq!((status.code(), status.message()), (Code::Internal, "the agent hit a bug: see its log"));
    }

    release.send(7).unwrap();
    let replies: Vec<_> = steady.unwrap().into_inner().collect().await;
    assert!(matches!(replies[..], [Ok(7)]), "{replies:?}");
    assert!(agent.sessions.list().is_empty());
}

#[tokio::test]
async fn ending_a_session_frees_it_and_its_thread_although_the_client_reads_nothing() {
    let Command::Serve(options) = Command::parse_from(["agent", "serve"]) else { panic!() };
    let agent = &Arc::new(Agent::new(&options).unwrap());
    let ((begin, begun), (end, ended)) = (oneshot::channel(), oneshot::channel());
    let work = move |sink: &mut dyn Sink<LogLine>| {
        begin.send(()).unwrap();
        let lines = std::iter::repeat_with(|| sink.item(LogLine::default())).take_while(Result::is_ok).count();
        end.send(lines).map_err(|_| client_gone())
    };
    let session = session(agent).await.unwrap();
    let _unread = stream(session, |session, sender: Sender<ReadPodLogResponse>| report::send(session, sender, work));
    begun.await.unwrap();
    agent.sessions.end_all(&Kind::Ended.because("enough"));
    // However short the lines, few of them wait in memory.
    assert!(ended.await.unwrap() < 4000);
    while !agent.sessions.list().is_empty() {
        tokio::task::yield_now().await;
    }
    let late = self::session(agent).await.unwrap();
    assert_eq!(late.oversee(std::future::pending::<Result<()>>()).await.unwrap_err().message, "enough");
}
