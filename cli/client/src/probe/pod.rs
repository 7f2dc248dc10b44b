//! Picks the pod and the probes, and runs each probe once.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Container, Pod};
use nodescope_proto::probe::ProbeKind;

use super::{
    action::containers,
    result::ProbeResult,
    run::{PreparedProbe, ProbeRun, RunOptions, run_once},
};
use crate::{
    client::Client,
    error::{Context, Error, Kind, Result},
    listing::List,
    target,
    target::{Need, Target, TargetName, pod},
};

/// How many containers are probed at once. One container's probes take turns.
const PARALLEL_CONTAINERS: usize = 8;

/// Which probes to run, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Only this container. With none, every ordinary container and sidecar is probed.
    pub container: Option<String>,
    /// Only these probes. With none, all three are run.
    pub kinds: Vec<ProbeKind>,
    /// How much longer than its timeout to wait, to learn how long a slow probe takes.
    pub overtime: Duration,
    /// Whether to leave credentials unmasked.
    pub reveal: bool,
}

/// The named pod, or one of a workload. A pod that is not ready is preferred, and a notice says which was picked.
pub async fn pick_pod(client: &Client, name: &TargetName) -> Result<Pod> {
    let cluster = client.cluster().await?;
    match name {
        TargetName::Pod(name) => target::get(cluster, name).await,
        TargetName::Node(_) => Err(Error::new("a node has no probes").hint("name a pod or a workload")),
        TargetName::Workload(kind, name) => {
            let is_usable = |pod: &Pod| pod::running_target(pod, None, Need::Processes).is_ok();
            let picked = target::pick_pod(cluster, *kind, name, is_usable, |pod| !pod::is_ready(pod)).await?;
            Ok(picked.announce(client.notices()))
        }
    }
}

impl Options {
    /// The selected probes of a pod, container by container, whether or not they are defined.
    pub(super) fn probes_of<'a>(&self, pod: &'a Pod) -> Result<Vec<(&'a Container, ProbeKind)>> {
        pod::running_target(pod, self.container.as_deref(), Need::Files)?;
        let kinds = ProbeKind::ALL.into_iter().filter(|kind| self.kinds.is_empty() || self.kinds.contains(kind));
        let selected = containers(pod).filter(|it| self.container.as_ref().is_none_or(|name| *name == it.name));
        let probes = Vec::from_iter(selected.flat_map(|container| kinds.clone().map(move |kind| (container, kind))));
        if probes.is_empty() {
            let name = self.container.as_deref().unwrap_or_default();
            let message = format!("container {name} cannot have probes: it is neither ordinary nor a sidecar");
            return Err(Error::new(message));
        }
        Ok(probes)
    }

    pub(super) async fn for_runs(&self, client: &Client, pod: &Pod) -> Result<RunOptions> {
        let like_kubelet = RunOptions::like_kubelet(client.cluster().await?, pod).await;
        Ok(RunOptions { overtime: self.overtime, retry_errors: true, reveal: self.reveal, ..like_kubelet })
    }
}

/// How the error of one probe begins.
pub(super) fn cannot_run(target: &Target, container: &Container, kind: ProbeKind) -> String {
    format!("cannot run the {kind} probe of container {} of {target}", container.name)
}

/// Runs each selected probe of a pod once. A probe that nodescope could not run is among the errors.
pub async fn run_all(client: &Client, pod: &Pod, options: &Options) -> Result<List<ProbeResult>> {
    let probes = options.probes_of(pod)?;
    let run_options = options.for_runs(client, pod).await?;
    let target = pod::target(pod, None);
    let prepare = |container: &Container, kind| PreparedProbe::new(pod, container, kind, &run_options);
    let needs_agent = |&(container, kind)| prepare(container, kind).is_some_and(|probe| probe.request.is_ok());
    let channel = match probes.iter().any(needs_agent) {
        true => Some(client.connect(&target).await),
        false => None,
    };
    if let Some(Err(error)) = &channel
        && error.kind != Kind::OnlyByExec
    {
        return Err(error.clone()).context(format_args!("cannot probe {target}"));
    }
    let run = async |&(container, kind): &(&Container, ProbeKind)| {
        let run = match &channel {
            Some(Ok(channel)) => run_once(channel.clone(), pod, container, kind, &run_options).await,
            Some(Err(refusal)) if prepare(container, kind).is_some_and(|probe| probe.request.is_ok()) => {
                Err(refusal.clone())
            }
            _ => Ok(PreparedProbe::new(pod, container, kind, &run_options).and_then(PreparedProbe::known_result)),
        };
        let run = match (run, prepare(container, kind)) {
            (Err(refusal), Some(prepared)) => prepared.run_by_exec(client, &target, refusal).await.map(Some),
            (run, _) => run,
        };
        let run = run.and_then(|run| run.map(ProbeRun::unless_blocked).transpose());
        run.map(|run| ProbeResult::new(pod, container, kind, run)).context(cannot_run(&target, container, kind))
    };
    let by_container = stream::iter(probes.chunk_by(|one, other| one.0.name == other.0.name));
    let results = by_container.map(|probes| stream::iter(probes).then(&run).collect::<Vec<_>>());
    let mut list = List { items: Vec::new(), errors: Vec::new() };
    for result in results.buffered(PARALLEL_CONTAINERS).concat().await {
        match result {
            Ok(item) => list.items.push(item),
            Err(error) => list.errors.push(target.failure(error)),
        }
    }
    Ok(list)
}
