//! Has an agent run one probe of one container.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Node, Pod, Probe};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject},
};
use nodescope_link::http2::Channel;
use nodescope_proto::{
    mask::Masker,
    probe::ProbeKind,
    units::milliseconds,
    v1::{
        ProbeAttempt, ProbeCause, ProbeOutcome, RunProbeRequest, RunProbeResponse,
        probe_service_client::ProbeServiceClient, run_probe_request::Action,
    },
};
use serde::Serialize;
use serde_json::{Value, json};
use tonic::Streaming;

use super::{action, by_exec, schedule::Settings};
use crate::{
    client::Client,
    cluster::Cluster,
    error::{Error, Result, connection_lost},
    target,
    target::Need,
};

/// The longest that an agent waits.
const MAX_TIMEOUT: Duration = Duration::from_secs(600);

/// One run of one probe.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeRun {
    /// `exec`, `httpGet`, `tcpSocket` or `grpc`.
    pub handler: action::Handler,
    /// The command line, the URL or the address, with variables and the port's name resolved. Empty if that failed.
    pub action: String,
    /// Whether `host` names something other than the pod.
    #[serde(skip)]
    pub leaves_pod: bool,
    /// The timeout, period and thresholds.
    #[serde(flatten)]
    pub settings: Settings,
    /// What the kubelet would have seen: `outcome()`, `cause()`, the time taken, the status and the capped output.
    #[serde(flatten)]
    pub attempt: ProbeAttempt,
    /// After a timeout, how the attempt ended, if it did so within [`RunOptions::overtime`].
    pub late: Option<ProbeAttempt>,
    /// For a network probe, the same from the pod's own network namespace. It is tried at the pod's addresses and
    /// then at loopback until one accepts the connection, so the last is the one that got furthest.
    pub inside: Vec<ProbeAttempt>,
}

/// How to run a probe. The default costs the least time: at most the probe's timeout, and a fifth of a second.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// As in `v1.34.3`, for the User-Agent.
    pub kubelet_version: String,
    /// The pod's spec as JSON, where it may have fields that are newer than this program's types.
    pub whole_spec: Value,
    /// How much longer than its timeout to wait, to learn how long a slow probe takes.
    pub overtime: Duration,
    /// Whether to try three times after an error, as the kubelet does.
    pub retry_errors: bool,
    /// Whether to leave credentials in the action and in the answers unmasked.
    pub reveal: bool,
}

/// A probe that is ready to be sent.
pub struct PreparedProbe {
    /// All but the result.
    blank: ProbeRun,
    masker: Masker,
    /// `Err` is the result, if that is plain without asking the node.
    pub request: Result<RunProbeRequest, Box<ProbeAttempt>>,
}

impl ProbeRun {
    /// Fails if it was nodescope, and not the pod, that kept the probe from running.
    pub fn unless_blocked(self) -> Result<Self> {
        match (self.attempt.outcome(), self.attempt.cause) {
            (ProbeOutcome::NotRun, None) => Err(Error::new(self.attempt.message)),
            _ => Ok(self),
        }
    }
}

/// The first release whose probes have fields that the typed `Pod` lacks.
const NEWER_FIELDS_SINCE: u32 = 37;

impl RunOptions {
    /// Options that imitate the pod's own kubelet, with no overtime and no retries. It never fails: a user who may not
    /// read nodes gets the API server's version.
    pub async fn like_kubelet(cluster: &Cluster, pod: &Pod) -> Self {
        let node =
            cluster.all::<Node>().get(target::pod::target(pod, None).location.node().unwrap_or_default()).await.ok();
        let kubelet_version = match node.and_then(|node| node.status?.node_info) {
            Some(info) => info.kubelet_version,
            None => cluster.client.apiserver_version().await.map(|info| info.git_version).unwrap_or_default(),
        };
        let mut whole_spec = Value::Null;
        if kubelet_version.split('.').nth(1).and_then(|minor| minor.parse().ok()) >= Some(NEWER_FIELDS_SINCE) {
            let namespace = pod.namespace().unwrap_or_default();
            let kind = ApiResource::erase::<Pod>(&());
            let pods = Api::<DynamicObject>::namespaced_with(cluster.client.clone(), &namespace, &kind);
            whole_spec = pods.get(&pod.name_any()).await.map(|pod| pod.data["spec"].clone()).unwrap_or_default();
        }
        Self { kubelet_version, whole_spec, ..Self::default() }
    }
}

fn user_agent(version: &str) -> String {
    let numbers: Vec<_> = version.trim_start_matches('v').split('.').take(2).collect();
    format!("kube-probe/{}", if numbers.len() == 2 { numbers.join(".") } else { "1.0".into() })
}

fn not_run(message: impl Into<String>) -> ProbeAttempt {
    ProbeAttempt {
        outcome: ProbeOutcome::NotRun.into(),
        cause: Some(ProbeCause::NotRunning.into()),
        message: message.into(),
        ..Default::default()
    }
}

/// Also knows the credentials that are written out in the variables and the headers, which an answer may repeat.
fn masker_for(container: &Container, probe: &Probe, reveal: bool) -> Masker {
    let variables = container.env.iter().flatten().map(|variable| json!(variable));
    let headers = probe.http_get.iter().flat_map(|http| &http.http_headers).flatten().map(|header| json!(header));
    Masker::unless(reveal).with_literal_credentials(&Vec::from_iter(variables.chain(headers)))
}

fn describe_masked(action: &Action, pod_ip: &str, masker: &Masker) -> String {
    let mut action = action.clone();
    match &mut action {
        Action::Exec(exec) => exec.command = masker.arguments(&exec.command),
        Action::Http(http) => masker.in_place(&mut http.path),
        Action::Tcp(_) | Action::Grpc(_) => {}
    }
    action::describe(&action, pod_ip)
}

impl PreparedProbe {
    /// `None` if the container has no such probe.
    pub fn new(pod: &Pod, container: &Container, kind: ProbeKind, options: &RunOptions) -> Option<Self> {
        let probe = kind.of(container)?;
        let settings = Settings::of(probe, pod);
        let action = action::from_spec(probe, container)
            .map(|it| action::with_newer_fields(it, &options.whole_spec, container, kind));
        let pod_ip = pod.status.as_ref().and_then(|status| status.pod_ip.clone()).unwrap_or_default();
        let masker = masker_for(container, probe, options.reveal);
        let blank = ProbeRun {
            handler: action::Handler::of(probe),
            leaves_pod: action::leaves_pod(probe, pod),
            action: action.as_ref().map(|action| describe_masked(action, &pod_ip, &masker)).unwrap_or_default(),
            settings,
            attempt: ProbeAttempt::default(),
            late: None,
            inside: Vec::new(),
        };
        let request = match (action, target::pod::running_target(pod, Some(&container.name), Need::Container)) {
            (Err(message), _) => {
                let outcome = ProbeOutcome::Error.into();
                let cause = Some(ProbeCause::Definition.into());
                Err(ProbeAttempt { outcome, cause, message, ..Default::default() })
            }
            (_, Err(error)) => Err(not_run(error.message)),
            _ if pod_ip.is_empty() && probe.exec.is_none() => Err(not_run("the pod has no address yet")),
            (Ok(action), Ok(target)) => Ok(RunProbeRequest {
                target: Some(target.proto),
                action: Some(action),
                pod_ip,
                timeout_ms: milliseconds(Duration::from_secs(settings.timeout_seconds).min(MAX_TIMEOUT)),
                overtime_ms: milliseconds(options.overtime),
                retry_errors: options.retry_errors,
                always_inside: true,
                runs: 1,
                interval_ms: 0,
                user_agent: user_agent(&options.kubelet_version),
            }),
        };
        Some(Self { blank, masker, request: request.map_err(Box::new) })
    }

    /// A run with this result, masked.
    pub fn with_attempt(&self, mut attempt: ProbeAttempt) -> ProbeRun {
        self.masker.probe_attempt(&mut attempt);
        ProbeRun { attempt, ..self.blank.clone() }
    }

    /// A run with the agent's answer, masked.
    pub fn with_response(&self, RunProbeResponse { attempt, mut late, mut inside }: RunProbeResponse) -> ProbeRun {
        late.iter_mut().chain(&mut inside).for_each(|attempt| self.masker.probe_attempt(attempt));
        ProbeRun { late, inside, ..self.with_attempt(attempt.unwrap_or_default()) }
    }

    /// The result, if that is plain without asking the node.
    pub fn known_result(self) -> Option<ProbeRun> {
        Some(ProbeRun { attempt: *self.request.err()?, ..self.blank })
    }

    /// Tries `pods/exec` after the agent's `refusal`, or returns that if this would not help.
    pub(super) async fn run_by_exec(&self, client: &Client, pod: &target::Target, refusal: Error) -> Result<ProbeRun> {
        let request = self.request.as_ref().map_err(|_| refusal.clone())?;
        Ok(self.with_attempt(by_exec::run(client, pod, request, refusal).await?))
    }

    async fn run_once(&self, channel: Channel) -> Result<ProbeRun> {
        match &self.request {
            Err(attempt) => Ok(self.with_attempt((**attempt).clone())),
            Ok(request) => {
                let mut runs = start(channel, request.clone()).await?;
                let response = runs.message().await?.ok_or_else(|| connection_lost("it sent no result"))?;
                // Leaving before the end would be recorded as abandoning the call.
                runs.message().await?;
                Ok(self.with_response(response))
            }
        }
    }
}

pub(super) async fn start(channel: Channel, request: RunProbeRequest) -> Result<Streaming<RunProbeResponse>> {
    Ok(ProbeServiceClient::new(channel).run_probe(request).await?.into_inner())
}

/// Runs one probe of a container once, as the kubelet would, through the agent of the pod's node.
///
/// It gives `None` if the container has no such probe, and the outcome `NotRun` if the container is not running.
/// `options` comes from [`RunOptions::like_kubelet`], or is the default.
/// It fails with `Kind::Forbidden` if the caller lacks `exec` on the pod, or lacks it on the node where the probe's
/// `host` is not the pod's or the pod shares a namespace with the node.
pub async fn run_once(
    channel: Channel,
    pod: &Pod,
    container: &Container,
    kind: ProbeKind,
    options: &RunOptions,
) -> Result<Option<ProbeRun>> {
    match PreparedProbe::new(pod, container, kind, options) {
        Some(prepared) => prepared.run_once(channel).await.map(Some),
        None => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_action_and_the_answer_are_masked_unless_revealed() {
        let pod: Pod = serde_json::from_value(json!({"spec": {"containers": [{"name": "app",
            "env": [{"name": "TOKEN", "value": "hunter1"}],
            "readinessProbe": {"exec": {"command": ["check", "$(TOKEN)", "--password", "hunter2"]}},
            "livenessProbe": {"httpGet": {"port": 80, "path": "/?key=hunter3",
                "httpHeaders": [{"name": "X-Api-Key", "value": "hunter4"}]}}}]}}))
        .unwrap();
        let container = action::containers(&pod).next().unwrap();
        let count_shown = |kind, reveal| {
            let prepared =
                PreparedProbe::new(&pod, container, kind, &RunOptions { reveal, ..RunOptions::default() }).unwrap();
            let echoed = if kind == ProbeKind::Liveness { "hunter4" } else { "hunter1" };
            let attempt = ProbeAttempt { output: format!("{echoed} is wrong"), ..Default::default() };
            let response =
                RunProbeResponse { attempt: Some(attempt.clone()), late: Some(attempt.clone()), inside: vec![attempt] };
            json!(prepared.with_response(response)).to_string().matches("hunter").count()
        };
        for (kind, credentials) in [(ProbeKind::Readiness, 5), (ProbeKind::Liveness, 4)] {
            assert_eq!([count_shown(kind, false), count_shown(kind, true)], [0, credentials]);
        }
    }

    #[test]
    fn the_user_agent_has_the_kubelets_minor_version() {
        assert_eq!(["v1.34.3-eks-1", ""].map(user_agent), ["kube-probe/1.34", "kube-probe/1.0"]);
    }
}
