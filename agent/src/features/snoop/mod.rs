//! Streams what a target does, from the kernel.
//!
//! The kernel filters by cgroup and by network namespace, and writes to a ring of this call's own. A slow client
//! therefore never slows the target: the ring fills, and the kernel counts what finds no room.

mod arguments;
pub mod calls;
mod decoder;
pub mod flows;
mod networks;
pub mod owners;
mod pod;
pub mod processes;
mod reader;
mod secrets;

use std::{
    future::pending,
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use nodescope_proto::{
    right::Right,
    v1::{GetSnoopSupportResponse, MissingKind, SnoopEnd, SnoopKind, SnoopRequest, SnoopResponse, SnoopStarted},
};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use self::{decoder::Decoder, networks::Networks, pod::WatchedPod, reader::Reader};
use crate::{
    access::{quota::Quota, sessions::session::Session},
    blocking::blocking,
    error::{Error, Result},
    features::streams::{Requests, Sender, stop_requested},
    linux::bpf::{
        Kind, Scope,
        tracer::{Filter, Missing, Tracer},
    },
};

/// How often an empty ring is looked at again.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// An empty message after this long tells the client that the agent has not frozen.
const HEARTBEAT: Duration = Duration::from_secs(1);

const KINDS: [(SnoopKind, Kind); 7] = [
    (SnoopKind::Exec, Kind::Exec),
    (SnoopKind::Exit, Kind::Exit),
    (SnoopKind::Signal, Kind::Signal),
    (SnoopKind::File, Kind::File),
    (SnoopKind::Tcp, Kind::Tcp),
    (SnoopKind::Drop, Kind::Drop),
    (SnoopKind::Syscall, Kind::Syscall),
];

fn missing_kinds(missing: &[Missing]) -> Vec<MissingKind> {
    let cause_of = |kind| missing.iter().find(|(missing, _)| *missing == kind).map(|(_, cause)| cause.clone());
    KINDS
        .iter()
        .filter_map(|(name, kind)| Some(MissingKind { kind: (*name).into(), cause: cause_of(*kind)? }))
        .collect()
}

/// Any verified caller may ask, and finding out loads every program. So an answer is kept for a while, and a bad one
/// only briefly, since someone may be mending its cause.
pub async fn support(tracer: Arc<Tracer>) -> Result<GetSnoopSupportResponse> {
    static LAST: Mutex<Option<(Instant, Vec<MissingKind>)>> = Mutex::const_new(None);
    let kept_for = |missing: &[MissingKind]| Duration::from_secs(if missing.is_empty() { 300 } else { 5 });
    let mut last = LAST.lock().await;
    let (_, missing) = match last.take().filter(|(found, missing)| found.elapsed() < kept_for(missing)) {
        Some(recent) => last.insert(recent),
        None => last.insert((Instant::now(), blocking(move || Ok(missing_kinds(&tracer.missing_kinds()))).await?)),
    };
    Ok(GetSnoopSupportResponse { missing: missing.clone() })
}

fn filter_of(request: &SnoopRequest) -> Result<Filter> {
    const MAX_SLOWER: Duration = Duration::from_secs(3600);
    let is_known = |number: &i32| KINDS.iter().any(|(name, _)| *name as i32 == *number);
    if request.kinds.is_empty() || !request.kinds.iter().all(is_known) {
        return Err(Error::invalid_argument("give one or more of exec, exit, signal, file, tcp, drop and syscall"));
    }
    if Duration::from_nanos(request.slower_nanoseconds) > MAX_SLOWER {
        return Err(Error::invalid_argument("--slower is at most an hour"));
    }
    let wanted = KINDS.iter().filter(|(name, _)| request.kinds.contains(&(*name as i32)));
    Ok(Filter {
        kinds: wanted.map(|(_, kind)| *kind).collect(),
        failed_only: request.failed,
        slower_than: request.slower_nanoseconds,
        summary: request.summary,
    })
}

fn last_message(end: SnoopEnd) -> SnoopResponse {
    SnoopResponse { finished: Some(end.into()), ..Default::default() }
}

/// Returns only when the client has gone.
async fn keep_alive(sender: &Sender<SnoopResponse>) -> Result<()> {
    loop {
        sleep(HEARTBEAT).await;
        sender.send(SnoopResponse::default()).await?;
    }
}

/// Sends the reader's events until it has none left after `end` is set.
async fn relay(
    session: &Session,
    mut reader: Reader,
    end: &OnceLock<SnoopResponse>,
    sender: &Sender<SnoopResponse>,
) -> Result<()> {
    let mut last_sent = Instant::now();
    loop {
        let last_message = end.get();
        let is_final = last_message.is_some();
        let batch;
        (batch, reader) = blocking(move || Ok((reader.next_batch(is_final)?, reader))).await?;
        if batch.message != SnoopResponse::default() || last_sent.elapsed() >= HEARTBEAT {
            session.count_out(batch.bytes);
            sender.send(batch.message).await?;
            last_sent = Instant::now();
        }
        match last_message {
            _ if batch.has_more => {}
            Some(message) => return sender.send(message.clone()).await,
            None => sleep(POLL_INTERVAL).await,
        }
    }
}

/// Of the kernel programs' 64 slots, this leaves some for other users, and some for `reach`.
pub fn quota() -> Quota {
    Quota::new("snoops", 56, 48)
}

pub async fn run(
    session: Arc<Session>,
    request: SnoopRequest,
    tracer: Arc<Tracer>,
    quota: Arc<Quota>,
    requests: Requests<SnoopRequest>,
    sender: Sender<SnoopResponse>,
) -> Result<()> {
    let filter = filter_of(&request)?;
    let fewer = "snoop on the node in place of its pods, or end some: see `nodescope sessions`";
    let _share = quota.take(&session.record.user).map_err(|error| error.hint(fewer))?;
    if request.reveal {
        session.require_also(Right::Exec, "--reveal shows secrets").await?;
    }
    let mut stop = pin!(stop_requested(requests, request.duration_ms));
    let pod = match session.pod() {
        None => None,
        Some(target) => match WatchedPod::find(&session, target).await {
            Err(_) if request.wait_for_pod => tokio::select! {
                found = WatchedPod::wait_for(&session, target, &sender) => Some(found?),
                () = &mut stop => return sender.send(last_message(SnoopEnd::Stopped)).await,
            },
            found => Some(found?),
        },
    };

    let wants_network = filter.kinds.iter().any(|kind| matches!(kind, Kind::Tcp | Kind::Drop));
    let networks = Arc::new(Networks::new(&session)?);
    let mut notices = if wants_network { networks.find_first(&session).await? } else { Vec::new() };
    let mut scope = pod.as_ref().map_or(Scope { whole_node: true, ..Scope::default() }, WatchedPod::scope);
    scope.networks = networks.watched();
    let kernel_filter = filter.clone();
    // On a starved node, the kernel takes seconds to check the programs.
    let (subscription, ring) = tokio::select! {
        subscribed = blocking(move || tracer.subscribe(kernel_filter, scope)) => subscribed?,
        failure = keep_alive(&sender) => return failure,
    };
    let subscription = Arc::new(subscription);
    let mut started = SnoopStarted { missing: missing_kinds(&subscription.missing), ..Default::default() };
    if let Some(pod) = &pod {
        started.earlier_containers = pod.started_containers().await?;
        notices.extend(pod.notices());
    }
    sender.send(SnoopResponse { started: Some(started), notices, ..Default::default() }).await?;

    let end = OnceLock::new();
    // This does not wait for a slow client, so the events cover the time that was asked for.
    let control = async {
        let pod_gone = async {
            let Some(pod) = &pod else { return pending().await };
            pod.until_gone(&subscription).await
        };
        let reason = tokio::select! {
            () = stop => SnoopEnd::Stopped,
            gone = pod_gone => gone.map(|()| SnoopEnd::PodGone)?,
            failure = networks.keep_current(&session, &subscription), if wants_network => return failure,
        };
        let stopping = subscription.clone();
        let skipped = blocking(move || stopping.stop()).await?;
        let mut message = last_message(reason);
        message.notices.extend((skipped > 0).then(|| {
            format!(
                "the kernel skipped the programs {skipped} times, for any process of the node, because they were \
                 already running: up to that many more events may be missing"
            )
        }));
        end.get_or_init(|| message);
        pending().await
    };
    let pod_uid = pod.as_ref().map(|pod| pod.uid.clone());
    let decoder = Decoder::new(&session, &subscription, networks.clone(), pod_uid, request.reveal);
    let reader = Reader::new(ring, decoder, &filter);
    tokio::select! {
        outcome = relay(&session, reader, &end, &sender) => outcome,
        failure = control => failure,
    }
}
