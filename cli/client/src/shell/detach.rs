//! Starts a command, and leaves it running.

use nodescope_proto::v1::{DetachRequest, shell_service_client::ShellServiceClient};

use super::options::Options;
use crate::{
    client::Client,
    listing,
    listing::List,
    target::{Resolved, Target},
};

/// A command that runs on after its client has gone.
#[derive(Clone, Debug)]
pub struct Detached {
    /// Where it runs.
    pub target: Target,
    /// The id by which its session is listed and ended.
    pub session_id: String,
}

/// Leaves a command running on each target until [`Options::timeout`], which must be set. Its output is discarded.
pub async fn detach(client: &Client, targets: Resolved, options: &Options) -> List<Detached> {
    let start = async |target: &Target, channel| {
        let request = DetachRequest { start: Some(options.to_request(&target.proto)?) };
        let answer = ShellServiceClient::new(channel).detach(request).await?;
        Ok(vec![Detached { target: target.clone(), session_id: answer.into_inner().session_id }])
    };
    // An on-demand agent would be removed with the client, and end the command.
    listing::gather(&client.without_on_demand_agents(), targets, "cannot leave the command running on", start).await
}
