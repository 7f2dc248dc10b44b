use std::time::Duration;

use nodescope_proto::v1::{
    HeldProbe, HoldProbesRequest, HoldProbesResponse, RunProbeRequest, RunProbeResponse, held_probe,
    probe_service_server::ProbeService, run_probe_request::Action,
};
use tonic::Request;

use super::handlers::{Answer, Handlers, Replies, stream, unpack};
use crate::features::probe;

/// What the log shows of a probe. Headers are left out, because they may hold a password.
fn detail(request: &RunProbeRequest) -> Vec<String> {
    let at = |host: &str, port| format!("{}:{port}", if host.is_empty() { &request.pod_ip } else { host });
    match &request.action {
        Some(Action::Exec(exec)) => ["exec".into()].into_iter().chain(exec.command.iter().cloned()).collect(),
        Some(Action::Http(http)) => vec!["httpGet".into(), at(&http.host, http.port), http.path.clone()],
        Some(Action::Tcp(tcp)) => vec!["tcpSocket".into(), at(&tcp.host, tcp.port)],
        Some(Action::Grpc(grpc)) => vec!["grpc".into(), at("", grpc.port), grpc.service.clone()],
        None => Vec::new(),
    }
}

fn held_detail(probe: &HeldProbe) -> Option<String> {
    Some(match probe.action.as_ref()? {
        held_probe::Action::Http(http) => format!("httpGet :{} {}", http.port, http.path),
        held_probe::Action::Tcp(tcp) => format!("tcpSocket :{}", tcp.port),
        held_probe::Action::Grpc(grpc) => format!("grpc :{} {}", grpc.port, grpc.service),
    })
}

#[tonic::async_trait]
impl ProbeService for Handlers {
    type RunProbeStream = Replies<RunProbeResponse>;
    type HoldProbesStream = Replies<HoldProbesResponse>;

    async fn hold_probes(&self, request: Request<HoldProbesRequest>) -> Answer<Self::HoldProbesStream> {
        let (call, request) = unpack(request)?;
        let deadline = humantime::format_duration(Duration::from_millis(request.duration_ms.into()));
        let detail = request.probes.iter().take(2).filter_map(held_detail).collect();
        let call = call.with_options([format!("for at most {deadline}")]);
        let session = call.authorize(request.target.clone(), detail).await?;
        stream(session, |session, sender| probe::hold::run(session, request, sender))
    }

    async fn run_probe(&self, request: Request<RunProbeRequest>) -> Answer<Self::RunProbeStream> {
        let (call, request) = unpack(request)?;
        let options = (request.runs > 1).then(|| format!("--count {}", request.runs));
        let session = call.with_options(options).authorize(request.target.clone(), detail(&request)).await?;
        stream(session, |session, sender| probe::run(session, request, sender))
    }
}
