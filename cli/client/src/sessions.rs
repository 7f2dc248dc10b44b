//! Lists and ends the shells, captures and other long calls that agents are serving.

use futures::StreamExt;
use nodescope_link::http2::Channel;
use nodescope_proto::{
    mask, v1,
    v1::{EndSessionRequest, ListSessionsRequest, session_service_client::SessionServiceClient},
};
use serde::Serialize;

use crate::{
    client::{Client, PARALLEL},
    error::{Context, Error, Kind, Result},
    fan_out::ask_each,
    listing,
    listing::List,
    target::Target,
};

/// A call that is running on an agent.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    /// What [`end`] takes.
    pub id: String,
    /// The node whose agent serves it.
    pub node: String,
    /// Who started it.
    pub user: String,
    /// What it does, such as `shell` or `capture`.
    pub kind: String,
    /// The pod's namespace. `None` for a session on the node itself.
    pub namespace: Option<String>,
    /// The pod's name.
    pub pod: Option<String>,
    /// Its command or filter, with credentials masked.
    pub detail: Vec<String>,
    /// The options that give it more rights than a plain session has, such as `--privileged`.
    pub options: Option<String>,
    /// How long it has run.
    pub age_seconds: u64,
    /// Until the deadline of a detached session.
    pub seconds_left: Option<u64>,
    /// From the client.
    pub bytes_in: u64,
    /// To the client.
    pub bytes_out: u64,
}

impl Session {
    fn new(node: String, session: v1::Session) -> Self {
        let pod = session.target.as_ref().and_then(|target| target.as_pod());
        Self {
            namespace: pod.map(|pod| pod.namespace.clone()),
            pod: pod.map(|pod| pod.name.clone()),
            id: session.id,
            node,
            user: session.user,
            kind: session.kind,
            // An agent that is too old to mask sends it as it is.
            detail: mask::arguments(&session.detail),
            options: Some(session.options).filter(|options| !options.is_empty()),
            age_seconds: session.age_ms / 1000,
            seconds_left: session.time_left_ms.map(|time| time / 1000),
            bytes_in: session.bytes_in,
            bytes_out: session.bytes_out,
        }
    }
}

/// The named node, or every node that has an installed agent.
async fn nodes_to_ask(client: &Client, node: Option<&str>) -> Result<Vec<Target>> {
    let agents = client.agents().await?;
    let nodes: Vec<_> = match node {
        Some(node) => vec![Target::node(node)],
        None => agents.installed.all().await?.keys().map(|node| Target::node(node)).collect(),
    };
    if nodes.is_empty() {
        return Err(Error::new("no agent is installed").hint("run: nodescope install --image REF"));
    }
    Ok(nodes)
}

/// The sessions that the caller may see, on one node or on all. This starts no on-demand agent.
pub async fn list(client: &Client, node: Option<&str>) -> Result<List<Session>> {
    let client = &client.without_on_demand_agents();
    let ask = async |node: &Target, channel: Channel| {
        let answer = SessionServiceClient::new(channel).list_sessions(ListSessionsRequest {}).await?;
        Ok(answer.into_inner().sessions.into_iter().map(|session| Session::new(node.label(), session)).collect())
    };
    let nodes = nodes_to_ask(client, node).await?;
    Ok(listing::gather(client, nodes.into(), "cannot list the sessions of", ask).await)
}

/// Ends a session, and returns the node that it was on.
/// An id does not say which node that is, so without `node` every agent is asked until one knows it.
pub async fn end(client: &Client, node: Option<&str>, id: &str) -> Result<Target> {
    let client = &client.without_on_demand_agents();
    let nodes = nodes_to_ask(client, node).await?;
    let ask = async |_: &Target, channel| {
        let request = EndSessionRequest { id: id.into(), reason: String::new() };
        Ok(SessionServiceClient::new(channel).end_session(request).await?)
    };
    let mut answers = ask_each(client, &nodes, PARALLEL, &ask);
    let mut best_reason = Error::new("no live session has that id").hint("list them with: nodescope sessions");
    while let Some((node, answer)) = answers.next().await {
        match answer.context(node) {
            Ok(_) => return Ok(node.clone()),
            // A refusal comes from the agent that has the session, so it says more than any other failure.
            Err(error) if error.kind == Kind::NotFound || best_reason.kind == Kind::Forbidden => {}
            Err(error) => best_reason = error,
        }
    }
    Err(best_reason).context(format_args!("cannot end session {id}"))
}
