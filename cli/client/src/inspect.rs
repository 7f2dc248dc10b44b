//! Describes one process in depth.

use nodescope_proto::{
    mask::Masker,
    v1::{InspectProcessRequest, ProcessDetails, inspect_service_client::InspectServiceClient},
};
use serde::Serialize;

use crate::{
    client::Client,
    connect,
    error::{Context, Result, connection_lost},
    listing::MAX_REPORT_BYTES,
    ps::{ProcessSummary, mask_for_old_agent},
    target::{Need, Selection, Target},
};

/// Which process, and how much of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Its id on the node. For a pod, the default is its container's first process.
    pub pid: Option<u32>,
    /// Whether to give its environment, unmasked. That needs the right to exec.
    pub environment: bool,
    /// Whether to leave its arguments and paths unmasked. That needs the right to exec.
    pub reveal: bool,
}

/// All that the agent can tell of a process.
#[derive(Debug, Serialize)]
pub struct ProcessReport {
    /// What `ps` would give.
    #[serde(flatten)]
    pub process: ProcessSummary,
    /// Its confinement, limits, files, sockets and threads.
    #[serde(flatten)]
    pub details: ProcessDetails,
    /// What had to be cut. The report is whole only if this is empty.
    #[serde(skip)]
    pub left_out: Vec<String>,
}

async fn ask(client: &Client, target: &Target, options: Options) -> Result<ProcessReport> {
    target.check_process(options.pid)?;
    let channel = client.connect(target).await?;
    let node = connect::node_name(target, &channel).await?;
    let request = InspectProcessRequest {
        target: Some(target.proto.clone()),
        pid: options.pid.unwrap_or(0),
        environment: options.environment,
        reveal: options.reveal,
    };
    let mut service = InspectServiceClient::new(channel).max_decoding_message_size(MAX_REPORT_BYTES);
    let answer = service.inspect_process(request).await?.into_inner().message().await?;
    let answer = answer.ok_or_else(|| connection_lost("it sent no answer"))?;
    let mut process = answer.process.unwrap_or_default();
    let mut details = answer.details.unwrap_or_default();
    if !options.reveal && !process.masked {
        mask_for_old_agent(client.notices(), &node, &mut process);
        Masker::default().paths(&mut details);
    }
    Ok(ProcessReport { process: ProcessSummary::new(node, process), details, left_out: answer.notices })
}

/// Describes a process of the one selected node or pod.
pub async fn describe(client: &Client, selection: &Selection, options: Options) -> Result<ProcessReport> {
    let need = if options.pid.is_some() { Need::Processes } else { Need::Container };
    let target = client.resolve_one(selection, need).await?;
    ask(client, &target, options).await.context(format_args!("cannot inspect {target}"))
}
