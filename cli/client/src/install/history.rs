//! Deletes what the recorders have stored on the nodes.

use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::DaemonSet;
use nodescope_proto::{
    history::DEFAULT_FOLDER,
    units::count,
    v1::{PurgeHistoryRequest, history_service_client::HistoryServiceClient},
};

use crate::{
    client::PARALLEL,
    connect::{AgentPod, Agents},
    error::{Error, Result},
    notices::Notices,
};

/// Where the agents of this DaemonSet keep their history.
pub fn folder(daemon_set: Option<&DaemonSet>) -> String {
    let arguments = || daemon_set?.spec.as_ref()?.template.spec.as_ref()?.containers.first()?.args.as_ref();
    let arguments = arguments().map(|arguments| arguments.join("=")).unwrap_or_default();
    let given = arguments.rsplit_once("--history-folder=").and_then(|(_, rest)| rest.split("=--").next());
    given.unwrap_or(DEFAULT_FOLDER).into()
}

/// Has each agent stop recording and delete its files. It goes on past one that fails, and fails at the end.
pub async fn purge(agents: &Agents, notices: &Notices, folder: &str) -> Result<()> {
    let by_hand = format!("on each such node, remove {folder}");
    let pods = agents.installed.all().await?;
    if pods.is_empty() {
        let error = Error::new("no agent runs that could delete the history");
        return Err(error.hint(format!("install them and purge again, or {by_hand}")));
    }
    let purge = async |agent: &AgentPod| {
        let call = async {
            Ok(HistoryServiceClient::new(agents.channel(agent).await?)
                .purge_history(PurgeHistoryRequest::default())
                .await?)
        };
        call.await
            .inspect_err(|error: &Error| {
                notices.warn(format_args!("the history stays on node {}: {error}", agent.node))
            })
            .is_err()
    };
    let outcomes: Vec<_> = stream::iter(pods.values()).map(&purge).buffer_unordered(PARALLEL).collect().await;
    match outcomes.into_iter().filter(|has_failed| *has_failed).count() {
        0 => Ok(()),
        failed => Err(Error::new(format!("the history stays on {}", count(failed, "node"))).hint(by_hand)),
    }
}
