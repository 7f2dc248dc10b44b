//! Runs an exec probe by `pods/exec`, where the agent cannot use the container's runtime.

use std::time::{Duration, Instant};

use nodescope_proto::{
    json::from_bytes,
    v1::{ProbeAttempt, ProbeCause, ProbeOutcome, RunProbeRequest, run_probe_request::Action},
};
use tokio::time::timeout;

use crate::{
    client::Client,
    error::{Error, Result},
    pod_exec::Container,
    pods::remote_command::{Output, Outputs, Reply},
    target::Target,
};

/// The time here includes the command's start and the way back, which the kubelet's does not.
const ALLOWANCE: Duration = Duration::from_secs(2);
/// As much as the kubelet reads.
const MAX_OUTPUT_BYTES: usize = 10 << 10;

async fn status(output: &mut Output, written: &mut Vec<u8>) -> Result<u8> {
    loop {
        match output.next().await? {
            Reply::Output(_, bytes) => written.extend(bytes.iter().take(MAX_OUTPUT_BYTES + 1 - written.len())),
            Reply::Exit(status) => return Ok(status),
        }
    }
}

async fn attempt(container: Container, command: &[String], limit: Duration) -> Result<ProbeAttempt> {
    let (_input, mut output) = container.exec(command, false, Outputs::Separate).await?;
    let (start, mut written) = (Instant::now(), Vec::new());
    let ended = timeout(limit + ALLOWANCE, status(&mut output, &mut written)).await.ok();
    let took = start.elapsed();
    if !matches!(ended, Some(Ok(0))) {
        container.require_pod().await?;
    }
    let (outcome, cause, message) = match &ended {
        Some(Ok(0)) if took > limit => {
            let message =
                format!("it passed after {took:.1?}, and pods/exec cannot tell whether that was within its {limit:?}");
            return Err(Error::new(message).hint("the kubelet's own verdict is in the pod's events"));
        }
        Some(Ok(0)) => (ProbeOutcome::Success, None, "exit status 0".into()),
        Some(Ok(status)) => (ProbeOutcome::Failure, Some(ProbeCause::Status), format!("exit status {status}")),
        Some(Err(error)) if error.message.contains("failed to start exec") => {
            (ProbeOutcome::Error, Some(ProbeCause::CannotStart), error.message.clone())
        }
        Some(Err(error)) => return Err(error.clone()),
        None => (
            ProbeOutcome::Failure,
            Some(ProbeCause::Timeout),
            format!("command timed out after {limit:?}, and is left running"),
        ),
    };
    Ok(ProbeAttempt {
        outcome: outcome.into(),
        cause: cause.map(Into::into),
        message,
        elapsed_microseconds: took.as_micros().try_into().unwrap_or(u64::MAX),
        exit_status: ended.and_then(Result::ok).map(Into::into),
        output_truncated: written.len() > MAX_OUTPUT_BYTES,
        output: from_bytes(&written[..written.len().min(MAX_OUTPUT_BYTES)]),
        tries: 1,
        ..Default::default()
    })
}

/// One run of `request` on `pod`, if the agent's `refusal` is one that `pods/exec` may get past.
pub async fn run(client: &Client, pod: &Target, request: &RunProbeRequest, refusal: Error) -> Result<ProbeAttempt> {
    let Some(Action::Exec(exec)) = &request.action else { return Err(refusal) };
    let target = Target { proto: request.target.clone().unwrap_or_default(), ..pod.clone() };
    let container = Container::in_place_of_agent(client, &target, &refusal).await?;
    attempt(container, &exec.command, Duration::from_millis(request.timeout_ms.into())).await
}
