//! Words the events that a recorder has stored.

use nodescope_proto::{
    units::{bytes, count},
    v1::{
        Death, LastCalls, NetworkTrouble, ReceivedSignal, SenderKind, SignalEvent, TroubleKind, history_event::Detail,
    },
};

use crate::{
    item::{DeathDetails, Details, Item, Kind, LastCall},
    window::timestamp,
    words,
};

/// So many of a crash's last calls are its evidence. JSON has them all.
const CALLS_SHOWN: usize = 6;
/// A signal that a process has handled is taken for the cause of its exit only if that follows this soon.
const MAX_SHUTDOWN_MS: u64 = 120_000;

/// `SIGTERM from the container runtime`. With `is_exact`, it has the pids, which differ between repeats.
fn signal_words(signal: &SignalEvent, is_exact: bool) -> String {
    let from = signal.sender.as_ref().map(|sender| match sender.kind() {
        SenderKind::Process if words::is_runtime(sender) => "the container runtime".into(),
        SenderKind::Process if !is_exact => sender.command().into(),
        _ => words::sender(sender),
    });
    let reason = signal.reason.as_ref().filter(|_| is_exact).map(|reason| format!(" ({reason})")).unwrap_or_default();
    format!("{} from {}{reason}", signal.signal, from.unwrap_or_default())
}

/// The signal that ended it, or else the last that may have asked it to end.
fn cause(death: &Death) -> Option<(&ReceivedSignal, &SignalEvent)> {
    let mut received = death.signals.iter().rev().filter_map(|received| Some((received, received.signal.as_ref()?)));
    received.find(|(received, signal)| match &death.signal {
        _ if signal.ignored => false,
        Some(fatal) => signal.signal == *fatal,
        None => received.before_ms < MAX_SHUTDOWN_MS && ["SIGTERM", "SIGINT", "SIGQUIT"].contains(&&*signal.signal),
    })
}

fn death_words(death: &Death, is_exact: bool) -> String {
    let who = match (death.is_container, is_exact) {
        (true, _) => String::new(),
        (false, true) => format!("process {} (pid {}) ", death.command(), death.pid()),
        (false, false) => death.command().into(),
    };
    let after =
        death.lifetime_ms.filter(|_| is_exact).map(|ms| format!(" after {}", words::duration(ms))).unwrap_or_default();
    let cause = cause(death).map(|(_, signal)| signal);
    let how = match (&death.signal, death.status) {
        _ if death.oom_killed => {
            let reason = cause.and_then(|signal| signal.reason().strip_prefix("OOM kill: ")).unwrap_or("out of memory");
            format!("was OOM-killed{after}: {reason}")
        }
        (Some(name), _) => {
            format!("was killed{after} by {}", cause.map_or(name.clone(), |it| signal_words(it, is_exact)))
        }
        (None, Some(_)) if death.lifetime_ms.is_none() && !death.message.is_empty() => {
            format!("could not start: {}", death.message)
        }
        (None, Some(status)) => {
            let asked = cause.map(|signal| format!(", on {}", signal_words(signal, is_exact))).unwrap_or_default();
            format!("exited with status {status}{after}{asked}")
        }
        (None, None) => "ended; the runtime removed it before its status was read".into(),
    };
    who + &how
}

fn call_words(call: &LastCall) -> String {
    let times = if call.count > 1 { format!(", {} times", call.count) } else { String::new() };
    let time = call.time.strftime("%H:%M:%S%.3f");
    format!("{time} {}: {} {}: {}{times}", call.command, call.call, call.target, call.error)
}

fn last_calls_words(recorded: &LastCalls, calls: &[LastCall]) -> Vec<String> {
    // The C library looks for translations of each error that it prints.
    let telling = Vec::from_iter(calls.iter().filter(|call| !call.target.contains("/locale")));
    let shown = &telling[telling.len().saturating_sub(CALLS_SHOWN)..];
    let mut lines = Vec::new();
    if shown.len() < calls.len() {
        lines.push(format!("{} not shown: see -o json", count(calls.len() - shown.len(), "more failed call")));
    }
    lines.extend(shown.iter().map(|call| format!("failed at {}", call_words(call))));
    lines.extend(match &recorded.incomplete {
        Some(why) if calls.is_empty() => Some(format!("its failed calls are not known: {why}")),
        Some(why) => Some(format!("more calls may have failed: {why}")),
        None => calls.is_empty().then(|| "no exec, file operation or connect of it failed".into()),
    });
    lines.extend(recorded.volumes.iter().filter_map(|volume| {
        let of = volume.capacity_bytes.map(|capacity| format!(" of {}", bytes(capacity))).unwrap_or_default();
        Some(format!("volume {} held {}{of}", volume.name, bytes(volume.used_bytes?)))
    }));
    lines
}

fn death_item(time: i64, death: &Death) -> Item {
    let kind = match death {
        Death { oom_killed: true, .. } => Kind::OomKill,
        Death { is_container: true, .. } => Kind::Exit,
        _ => Kind::Kill,
    };
    let cause = cause(death);
    let earlier = death.signals.iter().filter(|received| cause.is_none_or(|(cause, _)| cause != *received));
    let mut evidence = Vec::from_iter(earlier.filter_map(|received| {
        let signal = received.signal.as_ref()?;
        let ignored = if signal.ignored { ", which it had no handler for and so ignored" } else { "" };
        Some(format!("{} before: {}{ignored}", words::duration(received.before_ms), signal_words(signal, true)))
    }));
    evidence.extend((death.lifetime_ms.is_some() && !death.message.is_empty()).then(|| death.message.clone()));
    let last_calls = death.last_calls.as_ref().map(|recorded| {
        let call = |call: &nodescope_proto::v1::FailedCall| LastCall {
            time: timestamp(time.saturating_sub((call.before_microseconds / 1000) as i64)),
            count: call.count,
            command: call.command.clone(),
            call: call.call.clone(),
            target: call.target.clone(),
            error: call.error.clone(),
        };
        let calls = Vec::from_iter(recorded.calls.iter().map(call));
        evidence.extend(last_calls_words(recorded, &calls));
        calls
    });
    let details = DeathDetails {
        main_process: death.is_container,
        pid: death.pid,
        command: death.command.clone(),
        status: death.status,
        signal: death.signal.clone(),
        sender: cause.and_then(|(_, signal)| signal.sender.clone()),
        reason: cause.and_then(|(_, signal)| signal.reason.clone()),
        lifetime_seconds: death.lifetime_ms.map(|ms| ms as f64 / 1000.0),
        last_calls,
        calls_incomplete: death.last_calls.as_ref().and_then(|recorded| recorded.incomplete.clone()),
    };
    let repeat_key = Some(death_words(death, false));
    Item {
        evidence,
        details: Details::Death(details.into()),
        repeat_key,
        ..Item::new(kind, time, time, death_words(death, true))
    }
}

fn trouble_item(time: i64, trouble: &NetworkTrouble) -> Option<Item> {
    let NetworkTrouble { reason, protocol, .. } = trouble;
    let peer =
        if trouble.peer.is_empty() { "other peers".into() } else { words::endpoint(&trouble.peer, trouble.port) };
    let (kind, summary) = match trouble.kind() {
        TroubleKind::Connect if reason == "ECANCELED" => {
            (Kind::ConnectFailed, format!("connect to {peer} was given up with no answer"))
        }
        TroubleKind::Connect => (Kind::ConnectFailed, format!("connect to {peer} failed: {reason}")),
        TroubleKind::ResetSent => (Kind::Reset, format!("it reset a connection with {peer}")),
        TroubleKind::ResetReceived => (Kind::Reset, format!("a connection was reset by {peer}")),
        TroubleKind::DropOutgoing => (Kind::Drop, format!("{protocol} packet to {peer} was dropped: {reason}")),
        TroubleKind::DropIncoming if trouble.peer.is_empty() || trouble.port == 0 => {
            (Kind::Drop, format!("{protocol} packet from {peer} was dropped: {reason}"))
        }
        TroubleKind::DropIncoming => (
            Kind::Drop,
            format!("{protocol} packet from {} for port {} was dropped: {reason}", trouble.peer, trouble.port),
        ),
        TroubleKind::Unspecified => return None,
    };
    let given = |text: &String| (!text.is_empty()).then(|| text.clone());
    let details = Details::Network {
        peer_address: given(&trouble.peer),
        peer_port: (trouble.port != 0).then_some(trouble.port),
        peer_name: None,
        protocol: protocol.clone(),
        reason: given(reason),
    };
    Some(Item {
        count: trouble.count,
        details,
        repeat_key: Some(summary.clone()),
        ..Item::new(kind, time, time.saturating_add(trouble.length_ms.into()), summary)
    })
}

/// It has no node and no owner yet. `None` for what only a newer agent knows.
pub(crate) fn item(time: i64, detail: &Detail) -> Option<Item> {
    let plain =
        |kind, summary: String| Item { repeat_key: Some(summary.clone()), ..Item::new(kind, time, time, summary) };
    Some(match detail {
        Detail::Start(start) if start.restarts == 0 => {
            Item::new(Kind::Start, time, time, format!("started, from image {}", start.image))
        }
        Detail::Start(start) => Item {
            summary: format!("started again, as restart {}", start.restarts),
            ..plain(Kind::Start, String::new())
        },
        Detail::Death(death) => death_item(time, death),
        Detail::Trouble(trouble) => trouble_item(time, trouble)?,
        Detail::DaemonRestart(name) => {
            let is_runtime = ["containerd", "crio", "dockerd"].contains(&name.as_str());
            plain(if is_runtime { Kind::Runtime } else { Kind::Kubelet }, format!("{name} restarted"))
        }
        Detail::ClockStepMs(step) => {
            let way = if *step < 0 { "back" } else { "forward" };
            plain(
                Kind::Clock,
                format!("the node's clock was stepped {way} by {}", words::duration(step.unsigned_abs())),
            )
        }
        Detail::UnlistedDeaths(deaths) => {
            Item { count: *deaths, ..plain(Kind::Kill, "a process was killed, among too many to record each".into()) }
        }
    })
}
