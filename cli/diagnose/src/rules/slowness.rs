//! What keeps a caller waiting. A long poll, or a rate limit that was set on purpose, looks the same.
//! So this is only given as the cause of timeouts.

use nodescope_history::words;
use nodescope_proto::{
    units::bytes,
    v1::{ConnectionGroup, SocketState, TrafficShaper},
};

use super::{activity, log_line};
use crate::{
    cause::Cause,
    facts::Container,
    finding::{Finding, Lead},
    text::contains_any,
    time::MINUTE,
};

const MIN_MILLISECONDS: u32 = 1000;
/// Beyond this it is a stream that only goes one way.
const MAX_MILLISECONDS: u32 = 2 * MINUTE as u32 * 1000;

pub const SAYS_TOO_SLOW: [&str; 4] = ["timeout", "timed out", "deadline", " 504"];

/// That it is sitting on a request now.
fn unanswered_request(container: Container) -> Option<String> {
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
    Some(format!(
        "a request to its port {} has had no answer for {}{}",
        group.port,
        words::duration(group.unanswered_milliseconds.into()),
        String::from_iter(own_wait.take(1))
    ))
}

/// That most of the requests which it logs with their duration took long.
fn logged_durations(container: Container) -> Option<String> {
    let served = container.log().iter().filter(|line| !log_line::is_error(line));
    let timed = Vec::from_iter(served.filter_map(|line| Some((line, log_line::milliseconds(line)?))));
    let slow = Vec::from_iter(timed.iter().filter(|(_, time)| (MIN_MILLISECONDS..MAX_MILLISECONDS).contains(time)));
    let (line, _) = slow.last().filter(|_| slow.len() >= 3.max(timed.len() / 2))?;
    Some(format!(
        "{} of the {} requests that it logged took over a second, as in: {}",
        slow.len(),
        timed.len(),
        log_line::cut(line)
    ))
}

/// What shows that it is slow to answer.
pub fn signs(container: Container) -> Vec<String> {
    let busiest = activity::busiest(container).map(|it| format!("it is busy with {}", it.text));
    let signs = [unanswered_request(container).or_else(|| logged_durations(container)), busiest];
    signs.into_iter().flatten().collect()
}

/// That it is slow, as a [`Lead`].
pub fn as_lead(container: Container) -> Option<Finding> {
    let signs = Some(signs(container)).filter(|signs| !signs.is_empty())?;
    let pod = container.pod.command_arguments();
    let finding =
        Finding::new(Cause::SlowServer, format!("a likely cause is that {container} is slow: {}", signs.join("; ")))
            .with_evidence("no other fault was found in it, or in what it calls")
            .fix(format!("see what it waits for: nodescope snoop {pod} -e syscall --slower 500ms"));
    Some(finding.into_lead(Lead::Slowness))
}

fn effects(shaper: &TrafficShaper) -> Vec<String> {
    let delay = shaper.delay_microseconds / 1000;
    let is_limiting = shaper.bytes_per_second > 0 && (shaper.overlimits > 0 || shaper.kind == "netem");
    let effects = [
        (delay > 0).then(|| format!("delays each packet by {}", words::duration(delay))),
        (shaper.loss_percent > 0.0).then(|| format!("drops {:.0}% of the packets", shaper.loss_percent.max(1.0))),
        is_limiting.then(|| format!("holds its traffic to {} a second", bytes(shaper.bytes_per_second))),
    ];
    effects.into_iter().flatten().collect()
}

/// A queueing discipline in its pod that slows what it sends.
pub fn shaping(container: Container) -> Option<Finding> {
    let mut shapers = container.pod.evidence()?.network.as_ref()?.shapers.iter();
    let shaper = shapers.find(|shaper| !effects(shaper).is_empty())?;
    let TrafficShaper { kind, interface, .. } = shaper;
    let summary = format!("a {kind} queueing discipline on {interface} of its pod {}", effects(shaper).join(" and "));
    let fix =
        "find out what added it, such as a chaos experiment; a new pod will not have it unless that adds it again";
    Some(Finding::new(Cause::TrafficShaped, summary).fix(fix))
}

pub fn shaping_as_lead(container: Container) -> Option<Finding> {
    let finding = shaping(container)?;
    Some(
        Finding { summary: format!("{container} is slow to reach: {}", finding.summary), ..finding }
            .into_lead(Lead::Shaping),
    )
}

/// Whether the finding quotes a call that took too long.
pub fn tells_of_timeouts(finding: &Finding) -> bool {
    finding.quotations().any(|line| contains_any(line, &SAYS_TOO_SLOW))
}
