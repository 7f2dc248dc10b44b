//! Has the agent answer the probes for which the kubelet would kill a container.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use nodescope_proto::{
    names::name_with_suffix,
    probe::ProbeKind,
    units::milliseconds,
    v1::{
        HeldProbe, HoldProbesRequest, HoldProbesResponse, HttpHeader, held_probe::Action as Held,
        probe_service_client::ProbeServiceClient, run_probe_request::Action,
    },
};
use tonic::Streaming;

use super::action;
use crate::{
    client::Client,
    error::{Context, Error, Kind, Result},
    notices::Notices,
    target::{Target, pod},
};

/// Probes that are being held. Dropping it lets them go.
pub struct Hold {
    /// `None` if there was nothing to hold.
    call: Option<Streaming<HoldProbesResponse>>,
    notices: Notices,
}

/// What the kubelet does for a probe. `Ok(None)` if it has none, or one that is always an error, which kills nothing.
fn action_of(pod: &Pod, container: &Container, kind: ProbeKind) -> Result<Option<Held>> {
    let Some(probe) = kind.of(container) else { return Ok(None) };
    if action::leaves_pod(probe, pod) {
        return Err(Error::new(format!("its {kind} probe dials a host that is not the pod")));
    }
    Ok(match action::from_spec(probe, container) {
        Ok(Action::Http(http)) => Some(Held::Http(http)),
        Ok(Action::Tcp(tcp)) => Some(Held::Tcp(tcp)),
        Ok(Action::Grpc(grpc)) => Some(Held::Grpc(grpc)),
        _ if probe.exec.is_some() => return Err(Error::new(format!("its {kind} probe runs a command"))),
        Ok(Action::Exec(_)) | Err(_) => None,
    })
}

/// Whether holding `held` makes `other` pass too.
fn also_passes(held: &Held, other: &Held) -> bool {
    let has = |headers: &[HttpHeader], wanted: &HttpHeader| {
        wanted.name.eq_ignore_ascii_case("host")
            || wanted.value.is_empty()
            || headers.iter().any(|it| it.name.eq_ignore_ascii_case(&wanted.name) && it.value == wanted.value)
    };
    match (held, other) {
        (Held::Http(held), Held::Http(other)) => {
            (held.port, held.tls) == (other.port, other.tls)
                && held.path.trim_start_matches('/') == other.path.trim_start_matches('/')
                && held.headers.iter().all(|header| has(&other.headers, header))
        }
        (Held::Grpc(held), Held::Grpc(other)) => held == other,
        (Held::Http(held), Held::Tcp(other)) => held.port == other.port,
        (Held::Grpc(held), Held::Tcp(other)) => held.port == other.port,
        (Held::Tcp(held), Held::Tcp(other)) => held.port == other.port,
        _ => false,
    }
}

/// The probes that can kill the container from now on.
fn deadly_probes(pod: &Pod, container: &Container) -> Result<Vec<(ProbeKind, Held)>> {
    let is_starting = pod::status_of(pod, &container.name).is_none_or(|status| status.started != Some(true));
    let kinds = is_starting.then_some(ProbeKind::Startup).into_iter().chain([ProbeKind::Liveness]);
    kinds.filter_map(|kind| Some(action_of(pod, container, kind).transpose()?.map(|held| (kind, held)))).collect()
}

fn warn_of_side_effects(notices: &Notices, pod: &Pod, held: &[(ProbeKind, Held)]) {
    if held.iter().any(|(kind, _)| *kind == ProbeKind::Startup) {
        notices.warn("its startup probe passes, so the kubelet takes it for started, also after the session");
    }
    for container in action::containers(pod) {
        if let Ok(Some(readiness)) = action_of(pod, container, ProbeKind::Readiness)
            && held.iter().any(|(_, held)| also_passes(held, &readiness))
        {
            notices.warn(format_args!(
                "the readiness probe of container {} cannot be told from the held one, so it stays ready and gets traffic",
                container.name
            ));
        }
    }
}

async fn start(
    client: &Client,
    target: &Target,
    pod: &Pod,
    deadline: Duration,
) -> Result<Option<Streaming<HoldProbesResponse>>> {
    let named = target.proto.as_pod().map_or("", |pod| &pod.container);
    let mut containers = action::containers(pod).filter(|it| named.is_empty() || it.name == named);
    let (Some(container), None) = (containers.next(), containers.next()) else {
        return Err(Error::new("it takes one container that can have probes").hint("name it with -c"));
    };
    let held = deadly_probes(pod, container)?;
    if held.is_empty() {
        client.notices().info("no probe can kill the container, so none is held");
        return Ok(None);
    }
    let request = HoldProbesRequest {
        target: Some(pod::target(pod, Some(&container.name)).proto),
        probes: held.iter().map(|(_, action)| HeldProbe { action: Some(action.clone()) }).collect(),
        duration_ms: milliseconds(deadline),
    };
    let mut call = ProbeServiceClient::new(client.connect(target).await?).hold_probes(request).await?.into_inner();
    call.message().await?.ok_or_else(|| Error::new("the agent did not confirm it"))?;
    let kinds = Vec::from_iter(held.iter().map(|(kind, _)| kind.name())).join(" and ");
    let deadline = humantime::format_duration(deadline);
    client
        .notices()
        .info(format_args!("holding the {kinds} probe of container {} for at most {deadline}", container.name));
    warn_of_side_effects(client.notices(), pod, &held);
    Ok(Some(call))
}

/// Keeps the kubelet from killing a container for its probes, until `deadline`. It fails, and holds none, unless it
/// can hold all of those.
pub async fn hold(client: &Client, target: &Target, deadline: Duration) -> Result<Hold> {
    if target.proto.as_pod().is_none() {
        return Err(Error::new("only a container has probes to hold").hint("name a pod, or leave out --hold-probes"));
    }
    let pod = pod::read_again(client.cluster().await?, target).await?;
    let pod = pod.ok_or_else(|| Error::new(format!("{target} was deleted")).kind(Kind::NotFound))?;
    let offer_copy = |error: Error| {
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        let copy = name_with_suffix(&name, "debug");
        // Setting an image to what it is makes a plain copy, which pulls nothing new.
        let same = action::containers(&pod).find_map(|it| Some(format!("{}={}", it.name, it.image.as_ref()?)));
        let same = shlex::try_quote(same.as_deref().unwrap_or_default()).unwrap_or_default();
        let command = format!("nodescope -n {namespace} debug {name} --copy-to {copy} --set-image {same}");
        Error { hint: error.hint.clone().or(Some(format!("make a copy, which has no probes: {command}"))), ..error }
    };
    let call = start(client, target, &pod, deadline).await.map_err(offer_copy);
    Ok(Hold {
        call: call.context(format_args!("cannot hold the probes of {target}"))?,
        notices: client.notices().clone(),
    })
}

impl Hold {
    /// Runs `work`, and then lets the probes go. A warning says if they go earlier.
    pub async fn during<T>(self, work: impl Future<Output = T>) -> T {
        let watch = async {
            if let Some(mut call) = self.call {
                let cause = call
                    .message()
                    .await
                    .map_or_else(|status| Error::from(status).message, |_| "the deadline has passed".into());
                self.notices.warn(format_args!("the probes are no longer held: {cause}"));
            }
            std::future::pending().await
        };
        tokio::select! {
            done = work => done,
            never = watch => never,
        }
    }
}
