//! An exec probe.

use std::time::Duration;

use nodescope_proto::{json::from_bytes, v1::ProbeCause};
use tokio::time::timeout;

use super::attempt::{AttemptResult, AttemptTracker, Limits, MAX_OUTPUT_BYTES, Verdict};
use crate::{
    error::{Error, ErrorKind},
    features::shell::{
        destination::Destination,
        output::{Event, Leftovers, Output},
        purpose::Purpose,
        spawn,
        spawn::SpawnRequest,
    },
    linux::host::Host,
};

/// How long the runtime gets to start the command. As with containerd, the probe's own timeout counts from then.
const START_DEADLINE: Duration = Duration::from_secs(30);

fn not_run(error: Error) -> Verdict {
    Verdict::not_run(error.message)
}

/// Waits for the report that the command has started, and returns any output that came before that report.
async fn started(output: &mut Output) -> Result<[Vec<u8>; 2], Verdict> {
    let mut early = [Vec::new(), Vec::new()];
    loop {
        let (stream, bytes) = match output.next().await.map_err(not_run)? {
            Event::Started => return Ok(early),
            Event::Stdout(bytes) => (0, bytes),
            Event::Stderr(bytes) => (1, bytes),
            Event::Notice(_) => continue,
            Event::Exit(_) => {
                let stderr = from_bytes(&early[1]);
                let cause = stderr.trim().trim_start_matches("nodescope: ");
                return Err(Verdict::error(ProbeCause::CannotStart, format!("failed to start exec: {cause}")));
            }
        };
        early[stream].extend(bytes.iter().take(MAX_OUTPUT_BYTES - early[stream].len()));
    }
}

async fn ended(output: &mut Output, tracker: &AttemptTracker) -> Result<Verdict, Verdict> {
    loop {
        match output.next().await.map_err(not_run)? {
            Event::Stdout(bytes) => _ = tracker.output(0, &bytes),
            Event::Stderr(bytes) => _ = tracker.output(1, &bytes),
            Event::Started | Event::Notice(_) => {}
            Event::Exit(status) => {
                tracker.with(|state| state.attempt.exit_status = Some(status.into()));
                let message = format!("exit status {status}");
                return Ok(if status == 0 {
                    Verdict::success(message)
                } else {
                    Verdict::failure(ProbeCause::Status, message)
                });
            }
        }
    }
}

/// `id` must differ from run to run, because it names a cgroup. The only error is that the runtime is unusable.
pub async fn probe(
    host: &Host,
    id: String,
    container: Destination,
    command: &[String],
    limits: Limits,
) -> Result<AttemptResult, Error> {
    // Here the command would run outside the container's limits, and so could pass where the kubelet's cannot start.
    if let Destination::Container(container) = &container
        && let Some(lack) = container.runtime.cgroups.lack_of_room(host)
    {
        let verdict = Verdict::not_run(format!("the container has no room for another command: {lack}"));
        return Ok(Verdict { cause: Some(ProbeCause::NoRoom), ..verdict }.into());
    }
    let words = command.iter().map(Into::into).collect();
    let request = SpawnRequest {
        session_id: id,
        destination: container,
        purpose: Purpose::Probe,
        command: words,
        terminal: None,
        leftovers: Leftovers::End,
    };
    let (mut input, mut output) = match spawn::start(host, request).await {
        Ok(ends) => ends,
        Err(error) => return Ok(not_run(error).into()),
    };
    input.close().await;
    match output.wait_for_start().await {
        Err(error) if error.kind == ErrorKind::RuntimeUnusable => return Err(error),
        Err(error) => return Ok(not_run(error).into()),
        Ok(()) => {}
    }
    let too_slow = |_| Err(Verdict::not_run(format!("the runtime did not start the command in {START_DEADLINE:?}")));
    let early = match timeout(START_DEADLINE, started(&mut output)).await.unwrap_or_else(too_slow) {
        Ok(early) => early,
        Err(verdict) => return Ok(verdict.into()),
    };
    let tracker = AttemptTracker::new(limits);
    tracker.set_timeout_message(format!(
        "command timed out: {:?} timed out after {:?}",
        command.join(" "),
        limits.timeout
    ));
    early.iter().enumerate().for_each(|(stream, bytes)| _ = tracker.output(stream, bytes));
    let result = tracker.time(ended(&mut output, &tracker)).await;
    input.control().signal(nix::libc::SIGKILL);
    Ok(result)
}
