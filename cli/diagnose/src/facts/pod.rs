//! A pod and its containers, each with all that is known of it.

use std::{fmt, net::IpAddr, sync::LazyLock};

use nodescope_history::Item;
use nodescope_proto::{
    probe::ProbeKind,
    quote::command_line,
    units::count,
    v1::{CgroupHealth, Owner, PodEvidence, ProcessHealth, Socket},
};

use super::{event::Event, examination::PodExamination, recorded::Recorded, store::Facts};
use crate::{
    object::{
        ContainerSpec, ContainerStatus, KindFields, Object, PodFields, PodPhase, PodSpec, PodStatus, ProbeSpec,
        RestartPolicy, Termination,
    },
    text::reason_and_message,
    time::{HOUR, MINUTE, SETTLING_TIME, Seconds, Time, duration_text, unix_seconds},
};

#[derive(Clone, Copy)]
pub struct Pod<'a> {
    pub facts: &'a Facts,
    pub object: &'a Object,
    pub spec: &'a PodSpec,
    pub status: &'a PodStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Init,
    Sidecar,
    App,
}

#[derive(Clone, Copy)]
pub struct Container<'a> {
    pub pod: Pod<'a>,
    pub name: &'a str,
    pub role: Role,
    pub spec: &'a ContainerSpec,
    /// Empty until the kubelet has reported on it.
    pub status: &'a ContainerStatus,
}

impl<'a> Pod<'a> {
    /// An object that is not a readable pod gives a pod with no node and no containers.
    pub fn new(facts: &'a Facts, object: &'a Object) -> Self {
        static EMPTY: LazyLock<PodFields> = LazyLock::new(PodFields::default);
        let PodFields { spec, status } = match &object.fields {
            KindFields::Pod(fields) => &**fields,
            _ => &*EMPTY,
        };
        Self { facts, object, spec, status }
    }

    /// Its node's name. Empty until it is scheduled.
    pub fn node(&self) -> &'a str {
        self.spec.node_name.as_deref().unwrap_or_default()
    }

    pub fn is_scheduled(&self) -> bool {
        !self.node().is_empty()
    }

    /// Whether the condition of this type is True.
    pub fn has_condition(&self, name: &str) -> bool {
        self.object.true_condition(name).is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.has_condition("Ready")
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    /// The kubelet says so in a condition first. It holds the phase back until it has taken the pod down.
    pub fn has_succeeded(&self) -> bool {
        self.status.phase == PodPhase::Succeeded
            || self.object.condition("Ready").is_some_and(|ready| ready.reason.as_deref() == Some("PodCompleted"))
    }

    /// The reason and the message in its status.
    pub fn status_text(&self) -> String {
        reason_and_message(&self.status.reason, &self.status.message)
    }

    /// Whether it has a node, and its volumes or its network are not set up yet.
    pub fn awaits_sandbox(&self) -> bool {
        let has_sandbox = match self.object.condition("PodReadyToStartContainers") {
            Some(condition) => condition.is_true(),
            None => self.status.pod_ip.is_some(),
        };
        let has_run = |container: Container| container.is_running() || container.status.state.terminated.is_some();
        let is_being_created =
            |container: Container| matches!(container.waiting_reason(), "" | "ContainerCreating" | "PodInitializing");
        self.is_scheduled()
            && !self.has_ended()
            && !has_sandbox
            && !self.containers().any(has_run)
            && self.containers().all(is_being_created)
    }

    /// How long ago the pod last made progress.
    pub fn idle_for(&self) -> Seconds {
        let changes = self.object.conditions.iter().map(|condition| condition.last_transition_time);
        let starts = self.containers().map(|container| container.start_time());
        let times = changes.chain(starts).chain([self.object.metadata.creation_timestamp]);
        let step = self.event(&["Pulled", "Created", "Started"]).filter(|event| event.count == 1);
        let ages = times.filter(Option::is_some).map(|time| self.facts.age(time));
        ages.chain(step.map(|event| event.age)).min().unwrap_or(0)
    }

    /// In the order in which they start. Ephemeral containers are no part of a pod's health.
    pub fn containers(&self) -> impl Iterator<Item = Container<'a>> + use<'a> {
        let pod = *self;
        let init = pod.spec.init_containers.iter().map(move |spec| {
            let role = if spec.restart_policy == RestartPolicy::Always { Role::Sidecar } else { Role::Init };
            Container::new(pod, role, spec, &pod.status.init_container_statuses)
        });
        let apps = pod.spec.containers.iter();
        init.chain(apps.map(move |spec| Container::new(pod, Role::App, spec, &pod.status.container_statuses)))
    }

    /// The names of the PersistentVolumeClaims that it mounts.
    pub fn claim_names(&self) -> impl Iterator<Item = String> + use<'a> {
        let pod = self.object.name();
        self.spec.volumes.iter().filter_map(move |volume| match &volume.persistent_volume_claim {
            Some(source) => Some(source.claim_name.clone()),
            None => volume.ephemeral.as_ref().map(|_| format!("{pod}-{}", volume.name)),
        })
    }

    /// Its latest event with one of these reasons.
    pub fn event(&self, reasons: &[&str]) -> Option<&'a Event> {
        self.facts.event(self.object, reasons)
    }

    pub fn examination(&self) -> Option<&'a PodExamination> {
        self.facts.pods.get(self.object.uid())
    }

    /// What its node's agent measured.
    pub fn evidence(&self) -> Option<&'a PodEvidence> {
        self.examination()?.evidence.as_ref()
    }

    /// The UID that its node knows it by.
    pub fn uid_on_node(&self) -> &'a str {
        self.object.metadata.annotations.mirror_of.as_deref().unwrap_or(self.object.uid())
    }

    pub fn recorded(&self) -> Option<&'a Recorded> {
        self.facts.recorded.get(self.uid_on_node())
    }

    /// What was recorded of it in the last minutes, oldest first.
    pub fn history(&self) -> &'a [Item] {
        self.recorded().map_or(&[], |recorded| &recorded.items)
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        self.status.pod_ips.iter().map(|it| &it.ip).chain(&self.status.pod_ip).any(|it| it.parse() == Ok(address))
    }

    /// The pod's own cgroup, which outlives its containers.
    pub fn cgroup(&self) -> Option<&'a CgroupHealth> {
        let is_of_pod = |owner: &Owner| owner.container_id.is_empty();
        self.evidence()?.cgroups.iter().find(|cgroup| cgroup.owner.as_ref().is_some_and(is_of_pod))
    }

    /// `None` if they are not known, which is not to say that there are none.
    pub fn listeners(&self) -> Option<&'a [Socket]> {
        Some(&self.evidence()?.network.as_ref()?.listeners)
    }

    /// That a LimitRange has set some of this resource for it, as evidence.
    pub fn limit_range_default(&self, resource: &str) -> Option<String> {
        let text = self.object.metadata.annotations.limit_ranger.as_ref().filter(|text| text.contains(resource))?;
        Some(format!("the namespace's LimitRange has given it a default: {text}"))
    }

    /// `-n shop cart`, for the command that a fix suggests.
    pub fn command_arguments(&self) -> String {
        format!("-n {} {}", self.object.namespace(), self.object.name())
    }
}

impl<'a> Container<'a> {
    fn new(pod: Pod<'a>, role: Role, spec: &'a ContainerSpec, statuses: &'a [ContainerStatus]) -> Self {
        static UNREPORTED: LazyLock<ContainerStatus> = LazyLock::new(ContainerStatus::default);
        let status = statuses.iter().find(|status| status.name == spec.name).unwrap_or(&UNREPORTED);
        Self { pod, name: &spec.name, role, spec, status }
    }

    pub fn is_running(&self) -> bool {
        self.status.state.running.is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.status.ready
    }

    /// False while its startup probe has not passed.
    pub fn has_started(&self) -> bool {
        self.status.started != Some(false)
    }

    /// Empty unless it is waiting.
    pub fn waiting_reason(&self) -> &'a str {
        self.status.state.waiting.as_ref().map_or("", |waiting| &waiting.reason)
    }

    fn start_time(&self) -> Time {
        self.status.state.running.as_ref()?.started_at
    }

    /// When the current run began.
    pub fn started_at(&self) -> Option<Seconds> {
        unix_seconds(self.start_time())
    }

    /// When its current run stopped being ready. `None` if it is ready, or never was.
    pub fn unready_since(&self) -> Option<Seconds> {
        let condition = self.pod.object.condition("ContainersReady").filter(|it| it.is_false() && !self.is_ready())?;
        let started = self.started_at()?;
        unix_seconds(condition.last_transition_time).filter(|since| *since > started + 2)
    }

    /// Zero unless it is running.
    pub fn uptime(&self) -> Seconds {
        self.pod.facts.age(self.start_time())
    }

    pub fn restarts(&self) -> i64 {
        self.status.restart_count
    }

    /// How its latest finished run ended.
    pub fn last_termination(&self) -> Option<&'a Termination> {
        self.status.state.terminated.as_ref().or(self.status.last_state.terminated.as_ref())
    }

    /// How long its latest finished run lasted. `None` for one that never started, which has 1970 for its start.
    pub fn last_run_duration(&self) -> Option<Seconds> {
        let end = self.last_termination()?;
        Some(unix_seconds(end.finished_at)? - unix_seconds(end.started_at).filter(|start| *start > 0)?)
    }

    /// Whether this time falls in its latest finished run. Times are cut to whole seconds, so one more is allowed.
    pub fn during_last_run(&self, at: Seconds) -> bool {
        let bounds =
            self.last_termination().and_then(|end| unix_seconds(end.started_at).zip(unix_seconds(end.finished_at)));
        bounds.is_some_and(|(start, finish)| (start..=finish + 1).contains(&at))
    }

    /// From Kubernetes 1.35, a container's own policy overrides the pod's.
    pub fn always_restarts(&self) -> bool {
        match self.spec.restart_policy {
            RestartPolicy::Other => self.pod.spec.restart_policy == RestartPolicy::Always,
            own => own == RestartPolicy::Always,
        }
    }

    /// Whether it gave up a few times as it started, as when a dependency came up later, and now serves.
    fn has_got_over_its_start(&self) -> bool {
        let gave_up =
            self.last_termination().is_some_and(|end| (1..128).contains(&end.exit_code) && !end.is_oom_killed());
        let has_outlasted = |run| run < SETTLING_TIME && self.uptime() > SETTLING_TIME + 3 * run;
        self.is_ready() && gave_up && self.restarts() <= 3 && self.last_run_duration().is_some_and(has_outlasted)
    }

    /// What was recorded of it in the last minutes, oldest first.
    pub fn history(&self) -> impl DoubleEndedIterator<Item = &'a Item> + use<'a> {
        let name = self.name;
        self.pod.history().iter().filter(move |item| item.owner.container == name)
    }

    /// What was recorded of the run that has this `containerID`.
    pub fn history_of_run(&self, id: &'a str) -> impl DoubleEndedIterator<Item = &'a Item> + use<'a> {
        self.history().filter(move |item| id.rsplit('/').next() == Some(&item.owner.container_id))
    }

    /// Whether the end of its last run is a current fault, and neither old history nor a normal finish.
    pub fn exit_is_a_fault(&self) -> bool {
        let Some(end) = self.last_termination() else { return false };
        let uptime = self.uptime();
        if self.is_running() {
            // The kubelet forgets its back-off after ten minutes. A slow leak strikes again after as long as before.
            let is_due_again = self.restarts() >= 2 && self.last_run_duration().is_some_and(|run| uptime < 2 * run);
            return uptime < 10 * MINUTE && !self.has_got_over_its_start()
                || is_due_again && uptime < 24 * HOUR && !end.is_lost();
        }
        let may_finish = self.role == Role::Init || self.role == Role::App && !self.always_restarts();
        let has_finished = may_finish && end.exit_code == 0 && self.waiting_reason() != "CrashLoopBackOff";
        // A sidecar is stopped once the others have ended.
        let was_stopped = self.role == Role::Sidecar && self.pod.has_ended();
        !was_stopped && !has_finished
    }

    /// As in "exit status 1 (Error) 20s ago, after running for 3s; 4 restarts".
    pub fn exit_summary(&self) -> Option<String> {
        let end = self.last_termination()?;
        let mut text = format!("exit status {} ({})", end.exit_code, end.reason);
        if end.finished_at.is_some() {
            text += &format!(" {} ago", duration_text(self.pod.facts.age(end.finished_at)));
        }
        if let Some(run) = self.last_run_duration() {
            text += &format!(", after running for {}", duration_text(run));
        }
        Some(format!("{text}; {}", count(self.restarts(), "restart")))
    }

    /// Its events with this reason, the latest first.
    pub fn events(&self, reason: &'a str) -> impl Iterator<Item = &'a Event> + use<'a> {
        let name = self.name;
        let events = self.pod.facts.events(self.pod.object).into_iter();
        events.filter(move |event| event.container == name && event.reason == reason)
    }

    /// The latest event in which the kubelet says that it kills this container, and the probe that it blames.
    pub fn probe_kill_event(&self) -> Option<(ProbeKind, &'a Event)> {
        self.events("Killing").find_map(|event| {
            let is_blamed = |kind: &ProbeKind| event.message.contains(&format!("failed {kind} probe"));
            Some((ProbeKind::ALL.into_iter().find(is_blamed)?, event))
        })
    }

    pub fn probe(&self, kind: ProbeKind) -> Option<&'a ProbeSpec> {
        match kind {
            ProbeKind::Startup => self.spec.startup_probe.as_ref(),
            ProbeKind::Readiness => self.spec.readiness_probe.as_ref(),
            ProbeKind::Liveness => self.spec.liveness_probe.as_ref(),
        }
    }

    /// `None` if its image's own command runs.
    pub fn command_line(&self) -> Option<String> {
        let words = Vec::from_iter(self.command_words());
        (!words.is_empty()).then(|| command_line(&words).replace('\n', "; "))
    }

    /// The words of its command and its arguments.
    pub fn command_words(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.spec.command.iter().flatten().chain(&self.spec.args).map(String::as_str)
    }

    /// The number of a port that it declares under this name.
    pub fn port_named(&self, name: &str) -> Option<u32> {
        self.spec.ports.iter().find(|port| port.name.as_deref() == Some(name)).map(|port| port.container_port)
    }

    pub fn declared_ports(&self) -> Vec<u32> {
        self.spec.ports.iter().map(|port| port.container_port).collect()
    }

    /// Its own limit, or else the whole pod's.
    pub fn cpu_limit(&self) -> Option<&'a str> {
        self.spec.resources.limits.cpu.as_deref().or(self.pod.spec.resources.limits.cpu.as_deref())
    }

    /// Its own limit, or else the whole pod's.
    pub fn memory_limit(&self) -> Option<&'a str> {
        self.spec.resources.limits.memory.as_deref().or(self.pod.spec.resources.limits.memory.as_deref())
    }

    /// Whether a process, socket, mount or cgroup that the agent found belongs to this container.
    pub fn owns(&self, owner: &Option<Owner>) -> bool {
        owner.as_ref().is_some_and(|owner| owner.container == self.name)
    }

    pub fn cgroup(&self) -> Option<&'a CgroupHealth> {
        self.pod.evidence()?.cgroups.iter().find(|cgroup| self.owns(&cgroup.owner))
    }

    pub fn processes(&self) -> impl Iterator<Item = &'a ProcessHealth> + use<'a> {
        let container = *self;
        let of_pod = self.pod.evidence().into_iter().flat_map(|evidence| &evidence.processes);
        of_pod.filter(move |process| container.owns(&process.owner))
    }

    /// The log of the run that ended last. `None` if it was not read.
    pub fn last_log(&self) -> Option<&'a [String]> {
        self.pod.examination()?.last_logs.get(self.name).map(Vec::as_slice)
    }

    /// The log of the current run.
    pub fn log(&self) -> &'a [String] {
        self.pod.examination().and_then(|examination| examination.logs.get(self.name)).map_or(&[], Vec::as_slice)
    }
}

impl fmt::Display for Container<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = match self.role {
            Role::Init => "init container",
            Role::Sidecar => "sidecar",
            Role::App => "container",
        };
        write!(f, "{role} {}", self.name)
    }
}
