//! Which server keeps a caller waiting. A long poll looks the same, so this only explains a caller's timeouts.

use nodescope_history::words;
use nodescope_proto::v1::{ConnectionGroup, SocketState};

use crate::{
    cause::Cause,
    facts::Container,
    finding::{Finding, Weight},
    text::contains_any,
    time::MINUTE,
};

const MIN_MILLISECONDS: u32 = 1000;
/// Beyond this it is a stream that only goes one way.
const MAX_MILLISECONDS: u32 = 2 * MINUTE as u32 * 1000;

/// For a container that looks well. It is shown only as the cause of a caller's fault.
pub fn as_lead(container: Container) -> Option<Finding> {
    let groups = container.pod.evidence()?.network.as_ref()?.connections.iter();
    let own = groups.filter(|group| group.container == container.name);
    let incoming = own.clone().filter(|group| group.peer_address.is_empty());
    let waiting =
        incoming.filter(|group| (MIN_MILLISECONDS..MAX_MILLISECONDS).contains(&group.unanswered_milliseconds));
    let group = waiting.max_by_key(|group| group.unanswered_milliseconds)?;
    // On an outgoing connection that is idle, the peer has had the last word.
    let is_own_request = |group: &&ConnectionGroup| {
        !group.peer_address.is_empty()
            && group.state() == SocketState::Established
            && group.unanswered_milliseconds == 0
    };
    let own_wait = own.filter(is_own_request).map(|it| format!(", while it waits for {}:{}", it.peer_address, it.port));
    let summary = format!(
        "a likely cause is that {container} is slow: a request to its port {} has had no answer for {}{}",
        group.port,
        words::duration(group.unanswered_milliseconds.into()),
        String::from_iter(own_wait.take(1))
    );
    let pod = container.pod.command_arguments();
    let finding = Finding::new(Cause::SlowServer, summary)
        .with_evidence("no other fault was found in it, or in what it calls")
        .fix(format!("see what it waits for: nodescope snoop {pod} -e syscall --slower 500ms"));
    Some(finding.weight(Weight::Note))
}

/// Whether the finding quotes a call that took too long.
pub fn tells_of_timeouts(finding: &Finding) -> bool {
    let quoted = finding.evidence.iter().filter(|line| line.starts_with("log") || line.starts_with("event"));
    quoted.chain([&finding.summary]).any(|line| contains_any(line, &["timeout", "timed out", "deadline", " 504"]))
}
