//! The use of pods and containers against their limits.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use nodescope_proto::{
    right::Scope,
    v1::{CgroupUsage, WatchUsageRequest, WatchUsageResponse},
};

use crate::{
    access::sessions::session::Session,
    error::{Error, Result},
    features::streams::Sender,
    linux::{
        cgroups::{
            counters,
            counters::{CgroupCounters, RunQueueDelays, waited_between},
            pod_ids::PodIds,
        },
        host::Host,
        machine,
    },
    pods::view::TargetView,
};

const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);
const FIRST_INTERVAL: Duration = Duration::from_secs(1);
/// A container with more has no CPU wait where that must be read thread by thread.
const MAX_THREADS: usize = 4096;

pub struct Sample {
    taken: Instant,
    counters: BTreeMap<PodIds, CgroupCounters>,
    /// Of the containers whose CPU pressure the kernel does not keep.
    delays: BTreeMap<PodIds, RunQueueDelays>,
    node: CgroupCounters,
}

/// The share of `elapsed` that these microseconds are.
fn percent_of(microseconds: f64, elapsed: Duration) -> f64 {
    ((microseconds / 1000.0 / elapsed.as_secs_f64()).round() / 10.0).min(100.0)
}

fn usage(now: &CgroupCounters, earlier: Option<&CgroupCounters>, elapsed: Duration) -> CgroupUsage {
    let increase = |of: fn(&CgroupCounters) -> Option<u64>| Some(of(now)?.checked_sub(of(earlier?)?)? as f64);
    let rate = |of| Some(increase(of)? / elapsed.as_secs_f64());
    let throttled =
        increase(|it| it.throttled_periods).zip(increase(|it| it.periods)).filter(|_| now.cpu_limit_cores.is_some());
    CgroupUsage {
        owner: None,
        cpu_cores: rate(|it| it.cpu_microseconds).map(|microseconds| microseconds.round() / 1e6),
        cpu_limit_cores: now.cpu_limit_cores,
        throttled_percent: throttled.map(|(throttled, periods)| (100.0 * throttled / periods.max(1.0)).min(100.0)),
        memory_bytes: now.memory_bytes,
        memory_limit_bytes: now.memory_limit_bytes,
        swap_bytes: now.swap_bytes,
        oom_kills: now.oom_kills,
        pids: now.pids,
        pids_limit: now.pids_limit,
        read_bytes_per_second: rate(|it| it.read_bytes).map(f64::round),
        write_bytes_per_second: rate(|it| it.written_bytes).map(f64::round),
        cpu_pressure_percent: now.pressure[0],
        memory_pressure_percent: now.pressure[1],
        io_pressure_percent: now.pressure[2],
        cpu_wait_percent: increase(|it| it.waited_microseconds[0]).map(|waited| percent_of(waited, elapsed)),
        io_wait_percent: increase(|it| it.waited_microseconds[2]).map(|waited| percent_of(waited, elapsed)),
        cpu_request_cores: None,
        memory_request_bytes: None,
    }
}

/// A pod has at least what its containers have. Its own cgroup may say less: on v1 OOM kills are not passed up,
/// and a runtime whose cgroup driver differs from the kubelet's puts containers elsewhere.
fn raise_to_sum_of(pod: &mut CgroupUsage, containers: &[CgroupUsage]) {
    macro_rules! at_least_the_sum {
        ($($field:ident),*) => {$(
            let sum = containers.iter().filter_map(|container| container.$field).reduce(|a, b| a + b);
            if sum > pod.$field {
                pod.$field = sum;
            }
        )*};
    }
    at_least_the_sum!(cpu_cores, memory_bytes, oom_kills, pids, read_bytes_per_second, write_bytes_per_second);
}

/// One container's figures, with no rates.
pub fn of_container(host: &Host, pod_ids: &PodIds) -> Option<CgroupUsage> {
    counters::read(host, Some(&pod_ids.pod_uid)).get(pod_ids).map(|now| usage(now, None, Duration::ZERO))
}

impl Sample {
    pub fn take(view: &TargetView) -> Result<Self> {
        let in_view = view.filter()?;
        let pods = view.pods()?;
        let whole_pod = view.pod.as_ref().is_some_and(|pod| pod.container.is_empty());
        let wanted = |ids: &PodIds| in_view(Some(ids)) || whole_pod && pods.iter().any(|pod| pod.uid == ids.pod_uid);
        let mut sample = Self {
            taken: Instant::now(),
            counters: BTreeMap::new(),
            delays: BTreeMap::new(),
            node: machine::counters(),
        };
        for (ids, cgroup) in counters::find(&view.host, view.only_pod()).into_iter().filter(|(ids, _)| wanted(ids)) {
            let counters = cgroup.counters();
            let delays = counters.pressure[0].is_none().then(|| cgroup.run_queue_delays(MAX_THREADS)).flatten();
            sample.delays.extend(delays.map(|delays| (ids.clone(), delays)));
            sample.counters.insert(ids, counters);
        }
        Ok(sample)
    }

    /// Each pod, followed by its containers.
    pub fn since(&self, earlier: &Self, view: &TargetView) -> Vec<CgroupUsage> {
        let elapsed = self.taken - earlier.taken;
        let row = |(pod_ids, now): (&PodIds, _)| {
            let usage = usage(now, earlier.counters.get(pod_ids), elapsed);
            let delays = earlier.delays.get(pod_ids).zip(self.delays.get(pod_ids));
            let waited = delays.map(|(earlier, now)| percent_of(waited_between(earlier, now) as f64, elapsed));
            CgroupUsage {
                owner: Some(view.inventory.owner(pod_ids)),
                cpu_wait_percent: usage.cpu_wait_percent.or(waited),
                ..usage
            }
        };
        let mut rows: Vec<_> = self.counters.iter().map(row).collect();
        let pod_uid = |row: &CgroupUsage| row.owner.as_ref().map(|owner| owner.pod_uid.clone());
        for group in rows.chunk_by_mut(|one, other| pod_uid(one) == pod_uid(other)) {
            if let [pod, containers @ ..] = group
                && pod.owner.as_ref().is_some_and(|owner| owner.container_id.is_empty())
            {
                raise_to_sum_of(pod, containers);
            }
        }
        rows
    }
}

pub async fn run(session: Arc<Session>, request: WatchUsageRequest, sender: Sender<WatchUsageResponse>) -> Result<()> {
    let interval = Duration::from_millis(request.interval_ms.into());
    if !(MIN_INTERVAL..=MAX_INTERVAL).contains(&interval) {
        return Err(Error::invalid_argument("the interval must be from 100ms to an hour"));
    }
    let mut view = session.view().await?;
    let mut notices = view.sandbox_notices();
    let mut earlier = view.read(Sample::take).await?;
    let may_see_node = async {
        let node = Scope::Node { name: session.node().name.clone() };
        request.with_node && (session.pod().is_none() || session.may_inspect(node).await)
    };
    let (shows_node, ()) = tokio::join!(may_see_node, tokio::time::sleep(interval.min(FIRST_INTERVAL)));
    loop {
        let sample = view.read(Sample::take).await?;
        let mut items = sample.since(&earlier, &view);
        items.extend(shows_node.then(|| usage(&sample.node, Some(&earlier.node), sample.taken - earlier.taken)));
        let answer = WatchUsageResponse { items, notices: std::mem::take(&mut notices) };
        session.count_out(prost::Message::encoded_len(&answer));
        sender.send(answer).await?;
        if request.once {
            return Ok(());
        }
        tokio::time::sleep(interval).await;
        earlier = sample;
        view = session.view().await?;
    }
}

#[cfg(test)]
mod tests;
