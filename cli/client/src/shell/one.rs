//! One command on one target, through its agent or else by `pods/exec`.

use nodescope_link::http2::Channel;
use nodescope_proto::v1::Entry;

use super::{
    by_exec,
    options::Options,
    session::{Finished, Input, MAX_COLLECTED_BYTES, Output, start_on},
};
use crate::{
    client::Client,
    connect,
    error::{Error, Result},
    pod_exec::Container,
    target::Target,
};

pub(super) async fn start_with(
    client: &Client,
    target: &Target,
    channel: Result<Channel>,
    options: &Options,
) -> Result<(Input, Output)> {
    let needs_agent = options.privileged || options.user.is_some() || options.entry != Entry::Unspecified;
    let by_agent = async {
        let channel = channel?;
        if options.is_elsewhere() {
            connect::require_current(&channel, "open an earlier run or a claim").await?;
        }
        start_on(channel, &target.proto, options).await
    };
    match by_agent.await {
        Err(refusal) if !needs_agent && !options.is_elsewhere() => {
            let container = Container::in_place_of_agent(client, target, &refusal).await?;
            by_exec::start(container, options).await
        }
        started => started,
    }
}

/// Starts a command, and returns once its session exists. Keep reading the [`Output`], or input stalls too.
pub async fn start(client: &Client, target: &Target, options: &Options) -> Result<(Input, Output)> {
    start_with(client, target, client.connect(target).await, options).await
}

/// Runs a command with no input, and returns its output. More than [`MAX_COLLECTED_BYTES`] is an error.
pub async fn run(client: &Client, target: &Target, options: &Options) -> Result<Finished> {
    let (_input, output) = start(client, target, &Options { stdin: false, ..options.clone() }).await?;
    let finished = output.collect(|text| client.notices().info(text)).await?;
    finished.ok_or_else(|| Error::new(format!("its output is over the limit of {} MiB", MAX_COLLECTED_BYTES >> 20)))
}
