//! What was wrong at a past moment, from the recorded timeline around it.

use jiff::{SignedDuration, Timestamp};
use nodescope_history::{DeathDetails, Details, Item, Kind, Resource, words};
use nodescope_proto::{identity::Identity, v1::SenderKind};

use crate::{
    cause::Cause,
    finding::{Finding, Weight, group},
};

/// A sample, or a Kubernetes Event, is only this exact.
const SLACK: SignedDuration = SignedDuration::from_secs(6);
/// A container that has started again is taken to suffer from its death for this long afterwards.
const RECOVERY: SignedDuration = SignedDuration::from_secs(30);
/// A burst, or a repeated Event, still counts this long after its last occurrence.
const LINGERING: SignedDuration = SignedDuration::from_secs(15);
/// Fewer failed connects are what many programs cause as they start.
const MANY_FAILURES: u64 = 3;

/// What the recorders and the API server say of the minutes around a moment.
pub struct Past<'a> {
    pub at: Timestamp,
    /// In order, and not folded.
    pub items: &'a [Item],
    /// By node, a line on how busy it was, and with whom.
    pub neighbours: &'a [(String, String)],
}

fn subject(item: &Item) -> String {
    match (&*item.owner.pod, &*item.owner.container, &item.node) {
        ("", _, Some(node)) if item.kind != Kind::Event || item.owner.namespace.is_empty() => format!("node {node}: "),
        ("", ..) => String::new(),
        (pod, "", _) => format!("pod {pod}: "),
        (pod, container, _) => format!("container {container} of pod {pod}: "),
    }
}

fn identity(item: &Item) -> Option<Identity> {
    let (kind, namespace, name) = match &*item.owner.pod {
        "" => ("Node", None, item.node.clone()?),
        pod => ("Pod", Some(item.owner.namespace.clone()), pod.into()),
    };
    Some(Identity { api_version: "v1".into(), kind: kind.into(), namespace, name })
}

fn when(item: &Item) -> String {
    let times = if item.count > 1 { format!("{} times ", item.count) } else { String::new() };
    match item.time == item.until {
        true => format!("{times}at {}", words::clock(item.time)),
        false => format!("{times}from {} to {}", words::clock(item.time), words::clock(item.until)),
    }
}

fn finding(cause: Cause, item: &Item, fix: &str) -> Finding {
    let mut finding = Finding::new(cause, subject(item) + &item.summary)
        .with_evidence(when(item))
        .with_evidence_from(&item.evidence)
        .fix(fix);
    finding.container = Some(item.owner.container.clone()).filter(|name| !name.is_empty());
    finding.objects.extend(identity(item));
    finding.workload_uid = item.owner.namespace.clone();
    finding
}

fn note(item: &Item) -> Finding {
    Finding::note(format!("{}{}, {}", subject(item), item.summary.trim_end_matches('.'), when(item)))
}

fn reason(item: &Item) -> Option<&str> {
    match &item.details {
        Details::Object { reason, .. } | Details::Network { reason, .. } => reason.as_deref(),
        _ => None,
    }
}

impl Past<'_> {
    fn is_during(&self, item: &Item, lingering: SignedDuration) -> bool {
        item.time.duration_since(self.at) <= SLACK && self.at.duration_since(item.until) <= lingering
    }

    fn of_same_container<'a>(&'a self, item: &'a Item) -> impl DoubleEndedIterator<Item = &'a Item> {
        self.items.iter().filter(|other| {
            (&other.owner.pod_uid, &other.owner.container) == (&item.owner.pod_uid, &item.owner.container)
        })
    }

    /// Whether the container had not got over this death by the moment, and had not died again.
    fn is_last_death(&self, item: &Item) -> bool {
        let mut later = self.of_same_container(item).filter(|other| other.time > item.time);
        let has_passed = |other: &Item| match other.kind {
            Kind::Start => self.at.duration_since(other.time) > RECOVERY,
            _ => other.death().is_some_and(|death| death.main_process) && other.time.duration_since(self.at) <= SLACK,
        };
        item.time.duration_since(self.at) <= SLACK && !later.any(has_passed)
    }

    fn neighbours_of(&self, item: &Item) -> Option<&str> {
        self.neighbours.iter().find(|(node, _)| Some(node) == item.node.as_ref()).map(|(_, line)| line.as_str())
    }

    fn oom_kill(&self, item: &Item, death: Option<&DeathDetails>) -> Finding {
        let growth = self
            .of_same_container(item)
            .rfind(|it| it.kind == Kind::MemoryGrowth && it.owner.container_id == item.owner.container_id);
        let finding = match death.and_then(|death| death.reason.as_deref()) {
            None => finding(Cause::Unknown, item, "compare its memory with its limit: nodescope history")
                .with_evidence("whether its own limit or the node's memory ran out was not recorded"),
            Some(reason) if !reason.contains("a cgroup's limit") => {
                finding(Cause::NodeOom, item, "set memory requests that match what the node's pods use")
                    .with_evidence_from(self.neighbours_of(item))
            }
            Some(_) => finding(Cause::OwnLimitOom, item, "raise its memory limit, or find what makes its memory grow"),
        };
        finding.with_evidence_from(growth.map(|growth| &growth.summary))
    }

    fn container_death(&self, item: &Item, death: &DeathDetails) -> Finding {
        let is_near = |other: &&Item| {
            other.time.duration_since(item.time) <= SLACK
                && item.time.duration_since(other.until) <= SignedDuration::from_mins(5)
        };
        let stopping = self.of_same_container(item).filter(is_near).rfind(|other| reason(other) == Some("Killing"));
        let is_from_runtime = |sender| words::is_runtime(sender) || sender.kind() == SenderKind::Outside;
        let may_be_kubelet = death.pid.is_none() || death.sender.as_ref().is_some_and(is_from_runtime);
        let is_just_before =
            |other: &&Item| other.kind == Kind::OomKill && item.time.duration_since(other.time).abs() <= SLACK;
        let logs = format!(
            "read its log: nodescope logs -n {} {} -c {}, with --previous if it has restarted since",
            item.owner.namespace, item.owner.pod, item.owner.container
        );
        match stopping.filter(|_| may_be_kubelet) {
            _ if item.kind == Kind::OomKill => self.oom_kill(item, Some(death)),
            Some(stopping) if stopping.summary.contains("probe") => {
                let failures =
                    self.of_same_container(item).filter(is_near).filter(|other| reason(other) == Some("Unhealthy"));
                let fix = format!("run the probe: nodescope probe -n {} {}", item.owner.namespace, item.owner.pod);
                finding(Cause::ProbeFails, item, &fix)
                    .with_evidence(&stopping.summary)
                    .with_evidence_from(failures.map(|it| &it.summary))
            }
            Some(_) => note(item),
            None if death.status.is_none_or(|status| status == 0) => note(item),
            None => match self.of_same_container(item).find(is_just_before) {
                Some(child) => self.oom_kill(child, child.death()).with_evidence(format!("then it {}", item.summary)),
                None if death.lifetime_seconds.is_none() => {
                    finding(Cause::CannotStart, item, "check its command and its mounts")
                }
                None if death.signal.is_some() => finding(Cause::Signal, item, &logs),
                None => finding(Cause::Crash, item, &logs),
            },
        }
    }

    fn of_event(item: &Item) -> Finding {
        let cause = match reason(item).unwrap_or_default() {
            "FailedScheduling" => Cause::Unschedulable,
            "FailedCreate" => Cause::CreationRefused,
            "FailedMount" => Cause::VolumeMount,
            "FailedAttachVolume" => Cause::VolumeAttach,
            "FailedCreatePodSandBox" => Cause::Sandbox,
            "Unhealthy" => Cause::ProbeFails,
            "Evicted" => Cause::Evicted,
            _ if item.summary.contains("pull") || item.summary.contains("ErrImage") => Cause::ImagePull,
            _ => return note(item),
        };
        finding(cause, item, "see what came before it with: nodescope history").weight(Weight::Symptom)
    }

    fn judge_item(&self, item: &Item) -> Option<Finding> {
        if let Some(death) = item.death().filter(|death| death.main_process) {
            let finding = self.is_last_death(item).then(|| self.container_death(item, death));
            return finding.filter(|finding| finding.is_fault() || self.is_during(item, RECOVERY));
        }
        let is_instant = matches!(item.details, Details::Death(_) | Details::Network { .. } | Details::Object { .. });
        if !self.is_during(item, if is_instant { LINGERING } else { SLACK }) {
            return None;
        }
        let is_of_node = item.owner.pod.is_empty();
        let has_peer = matches!(item.details, Details::Network { peer_address: Some(_), .. });
        let crowded =
            |cause, fix| finding(cause, item, fix).with_evidence_from(self.neighbours_of(item)).weight(Weight::Likely);
        let (resource, peak) = match item.details {
            Details::Episode { resource, peak_percent, .. } => (resource, peak_percent),
            _ => (None, 0.0),
        };
        Some(match (item.kind, resource) {
            (Kind::OomKill, _) => self.oom_kill(item, item.death()),
            (Kind::Kill, _) if item.death().is_some_and(|death| death.reason.is_some()) => {
                finding(Cause::Signal, item, "read its container's log").weight(Weight::Likely)
            }
            // Many containers are throttled for one sample as they start.
            (Kind::Throttling, _) if peak >= 25.0 && item.until.duration_since(item.time) > SLACK => {
                finding(Cause::CpuThrottled, item, "raise its CPU limit, or remove it").weight(Weight::Likely)
            }
            (Kind::Pressure, Some(Resource::Cpu)) if is_of_node => {
                crowded(Cause::CpuStarved, "limit or move what was busiest")
            }
            (Kind::Pressure, Some(Resource::Cpu)) => {
                crowded(Cause::CpuStarved, "raise its CPU request, or move what else was busy")
            }
            (Kind::Pressure, Some(Resource::Io)) => {
                crowded(Cause::DiskWait, "give it a faster disk, or move what else used that one")
            }
            (Kind::Pressure | Kind::MemoryLimit, _) if is_of_node => {
                crowded(Cause::NodeMemory, "set memory requests that match what the node's pods use")
            }
            (Kind::Pressure, _) => crowded(Cause::MemoryThrashing, "raise its memory limit"),
            (Kind::VolumeFull, _) if peak >= 99.0 && is_of_node => {
                finding(Cause::NodeDisk, item, "see what fills it with: nodescope disk")
            }
            (Kind::VolumeFull, _) if peak >= 99.0 => {
                finding(Cause::VolumeFull, item, "see what fills it with: nodescope disk")
            }
            (Kind::VolumeHung, _) => finding(Cause::MountHung, item, "check the server behind it"),
            (Kind::Kubelet, _) if peak > 0.0 => {
                finding(Cause::KubeletDown, item, "read its log with: nodescope logs --unit kubelet")
                    .weight(Weight::NodeFault)
            }
            (Kind::Runtime, _) if peak > 0.0 => {
                finding(Cause::RuntimeDown, item, "read its log with: nodescope logs --unit containerd")
                    .weight(Weight::NodeFault)
            }
            // That is how a connect is refused, which is a finding for the pod that made it.
            (Kind::Drop, _) if reason(item) == Some("NO_SOCKET") => note(item),
            (Kind::ConnectFailed | Kind::Drop, _) if item.count >= MANY_FAILURES && !is_of_node && has_peer => {
                finding(Cause::NetworkFailures, item, "test that path with: nodescope reach").weight(Weight::Likely)
            }
            (Kind::Event, _) if item.is_problem() && reason(item) != Some("BackOff") => Self::of_event(item),
            (Kind::Start | Kind::NewPod | Kind::Event, _) => return None,
            _ => note(item),
        })
    }

    /// The likeliest cause first, and then the notes.
    pub fn judge(&self) -> Vec<Finding> {
        group(self.items.iter().filter_map(|item| self.judge_item(item)))
    }
}
