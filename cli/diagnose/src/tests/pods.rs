use nodescope_proto::v1::{
    CgroupHealth, Halt, MountUse, NetworkHealth, OomKill, Owner, PodEvidence, ProcessHealth, Socket,
};
use serde_json::json;

use super::{Case, ago, app, condition, object};
use crate::{object::Object, rules};

fn unscheduled(reasons: &str) -> Case {
    let message =
        format!("0/3 nodes are available: {reasons}. preemption: 0/3 nodes are available: 3 Insufficient nothing.");
    let status = json!({"conditions": [condition("PodScheduled", "False", "Unschedulable", &message)]});
    Case::pod().in_state("unscheduled").with(json!({"spec": {"nodeName": null}, "status": status}))
}

#[test]
fn the_obstacle_on_the_nodes_that_would_do_comes_first() {
    let control = "1 node(s) had untolerated taint {node-role.kubernetes.io/control-plane: }";
    for (reasons, cause, words) in [
        ("2 Insufficient nvidia.com/gpu", "no-room", "insufficient nvidia.com/gpu for"),
        ("2 Too many pods", "no-room", "as many pods"),
        ("2 node(s) had untolerated taint {gpu: yes}", "taint", "the taint gpu=yes"),
        ("2 node(s) were unschedulable", "cordon", "cordoned"),
        ("1 Insufficient cpu, 1 node(s) didn't match pod topology spread constraints", "placement", "topology spread"),
        ("2 node(s) exceed max volume count", "volume-placement", "no more volumes"),
        ("2 node(s) had volume node affinity conflict", "volume-placement", "zone"),
        ("pod has unbound immediate PersistentVolumeClaims", "claim-unbound", "not bound"),
    ] {
        unscheduled(&format!("{control}, {reasons}")).is(cause, words);
    }
    unscheduled("3 cannot allocate all claims").is("unschedulable", "cannot allocate all claims");
}

#[test]
fn only_events_of_this_pod_and_this_stage_count() {
    let attach = "Multi-Attach error for volume \"pvc-1\" Volume is already used by pod(s) cart-0";
    let vague = "Unable to attach or mount volumes: unmounted volumes=[data]: timed out waiting for the condition";
    Case::pod()
        .creating()
        .event("FailedAttachVolume", attach, 200)
        .event("FailedMount", vague, 5)
        .is("volume-attach", "pvc-1");
    Case::pod().creating().event("NetworkNotReady", "cni plugin not initialized", 5).is("network-not-ready", "n1");
    Case::pod()
        .creating()
        .event("FailedCreatePodSandBox", "failed to get sandbox image \"pause\"", 5)
        .is("sandbox", "pause image");
    Case::pod()
        .creating()
        .event_of("uid-of-a-namesake", ("FailedAttachVolume", attach), 5)
        .is("unknown", "cause is unknown");
    Case::pod().event("FailedAttachVolume", attach, 5).has_no_fault();

    let node = object("Node", "n1", json!({"status": {"volumesInUse": ["kubernetes.io/csi/disk.example.com^a"]}}));
    let claiming = json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}});
    Case::pod().creating().with(claiming).beside(node.clone()).is("volume-attach", "waits for a volume");
    Case::pod().creating().beside(node).is("unknown", "cause is unknown");

    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "hash"}}});
    Case::pod()
        .creating()
        .with(mirror)
        .event_of("hash", ("FailedAttachVolume", attach), 5)
        .is("volume-attach", "pvc-1");
    let pulling = json!({"reason": "Pulling", "count": 1, "lastTimestamp": ago(300), "involvedObject": {"uid": "uid-cart", "fieldPath": "spec.containers{app}"}});
    Case::pod().creating().beside(object("Event", "pull", pulling)).is("image-slow", "after 5m0s");
}

#[test]
fn a_back_off_is_explained_by_the_pull_that_failed() {
    for (error, cause, words) in [
        ("no match for platform in manifest: not found", "wrong-architecture", "CPU architecture"),
        ("429 Too Many Requests", "registry-unreachable", "rate-limited"),
        ("pull QPS exceeded", "registry-unreachable", "rate-limited"),
        (
            "tls: failed to verify certificate: x509: certificate signed by unknown authority",
            "registry-unreachable",
            "TLS",
        ),
        ("dial tcp: lookup registry.example: no such host", "registry-unreachable", "cannot reach"),
        (
            "pull access denied, repository does not exist or may require authorization",
            "registry-credentials",
            "denies",
        ),
        ("write /var/lib/containerd/x: no space left on device", "image-pull", "no space left"),
    ] {
        let case = Case::pod().waiting("ImagePullBackOff", "Back-off pulling image \"shop/cart:1\"");
        case.event("Failed", &format!("Failed to pull image \"shop/cart:1\": {error}"), 100).is(cause, words);
    }
    Case::pod()
        .waiting("CreateContainerError", "failed to generate spec: no command specified")
        .is("cannot-start", "no command");
    Case::pod().waiting("CreateContainerConfigError", "failed to prepare subPath").is("cannot-create", "subPath");
    Case::pod()
        .waiting("CreateContainerConfigError", "image has non-numeric user (app)")
        .is("run-as-non-root", "only a number");
}

fn limited(end: (&str, u8)) -> Case {
    Case::pod().container(json!({"resources": {"limits": {"memory": "1Gi"}}})).restarted(end, 100, 60)
}

fn pod_cgroup(cgroup: CgroupHealth) -> PodEvidence {
    PodEvidence { cgroups: vec![CgroupHealth { owner: Some(Owner::default()), ..cgroup }], ..Default::default() }
}

#[test]
fn exit_status_137_is_told_apart() {
    let counted = |own| pod_cgroup(CgroupHealth { oom_kills: Some(4), limit_ooms: Some(own), ..Default::default() });
    let logged = |id: &str, age_seconds| {
        let owner = Some(Owner { container_id: id.into(), ..Default::default() });
        PodEvidence {
            oom_kills: vec![OomKill { owner, age_seconds, own_limit: true, ..Default::default() }],
            ..Default::default()
        }
    };
    limited(("OOMKilled", 137)).is("own-limit-oom", "limit of 1Gi");
    limited(("OOMKilled", 137)).seen(counted(0)).is("node-oom", "n1 ran out");
    limited(("OOMKilled", 137)).event_of("n1", ("SystemOOM", "System OOM encountered"), 60).is("node-oom", "n1");
    Case::pod().restarted(("OOMKilled", 137), 100, 60).is("node-oom", "n1");
    // The runtime missed these kills.
    limited(("Error", 137)).seen(counted(4)).is("own-limit-oom", "1Gi");
    limited(("Error", 137)).seen(logged("old", 60)).is("own-limit-oom", "1Gi");
    limited(("Error", 137)).seen(logged("older", 900)).is("unknown", "the sender is unknown");
    // A child was killed, and the container ended later of something else.
    let stopped = limited(("OOMKilled", 143)).is("signal", "SIGTERM");
    assert!(stopped.evidence.iter().any(|line| line.contains("only a child")));
    limited(("OOMKilled", 1)).seen(logged("old", 150)).is("crash", "status 1");
    let probed = limited(("OOMKilled", 137)).container(json!({"livenessProbe": {"exec": {"command": ["check"]}}}));
    probed
        .event("Killing", "Container app failed liveness probe, will be restarted", 90)
        .is("probe-fails", "is killed because its liveness");
    limited(("Error", 137))
        .event("Killing", "Container app definition changed, will be restarted", 90)
        .is("grace-period", "137");
    limited(("ContainerStatusUnknown", 137)).is("container-lost", "lost container app");
    limited(("Unknown", 255))
        .event_of("n1", ("Rebooted", "Node n1 has been rebooted"), 60)
        .is("container-lost", "rebooted");
}

#[test]
fn a_restart_is_a_fault_while_it_is_recent_or_due_again() {
    Case::pod().restarted(("Error", 1), 2, 300).is("crash", "status 1");
    Case::pod().restarted(("Error", 1), 2, 1800).has_no_fault();
    Case::pod().restarted(("OOMKilled", 137), 6 * 3600, 3 * 3600).is("node-oom", "OOM-killed");
    Case::pod().restarted(("Unknown", 255), 6 * 3600, 3 * 3600).has_no_fault();
    let done = json!({"name": "setup", "restartCount": 3, "state": {"terminated": {"exitCode": 0}}, "lastState": {"terminated": {"exitCode": 1}}});
    Case::pod()
        .with(json!({"spec": {"initContainers": [{"name": "setup"}]}, "status": {"initContainerStatuses": [done]}}))
        .has_no_fault();
    Case::pod()
        .creating()
        .with(json!({"metadata": {"creationTimestamp": ago(3)}}))
        .is("starting", "nothing has failed");
}

#[test]
fn a_crash_is_put_down_to_a_limit_only_if_its_log_says_so() {
    let crashed = |line: &str| {
        let mut evidence = pod_cgroup(CgroupHealth { pids: Some(1), pids_limit: Some(100), ..Default::default() });
        evidence.volumes.push(MountUse {
            path: "/pods/u/volumes/csi/pvc-1/mount".into(),
            size_bytes: 1 << 30,
            ..Default::default()
        });
        let case = Case::pod().restarted(("Error", 1), 2, 30).waiting("CrashLoopBackOff", "").seen(evidence);
        case.examined(|examination| drop(examination.last_logs.insert("app".into(), vec![line.into()])))
    };
    crashed("PANIC: could not write to file: No space left on device").is("volume-full", "volume pvc-1");
    crashed("java.lang.OutOfMemoryError: unable to create native thread").is("pid-limit", "limit of 100");
    crashed("sh: can't fork: Resource temporarily unavailable").is("pid-limit", "limit of 100");
    crashed("panic: fork/exec /bin/helper: no such file or directory").is("crash", "/bin/helper");
    crashed("FATAL: bad password").is("crash", "bad password");
}

#[test]
fn a_pod_that_was_ended_from_outside_is_not_blamed_for_its_exit() {
    let ended = |reason: &str, message: &str| {
        let case =
            Case::pod().unready().with(json!({"status": {"phase": "Failed", "reason": reason, "message": message}}));
        case.status(json!({"state": {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}}))
    };
    ended("Evicted", "The node was low on resource: memory. Threshold quantity: 100Mi").is("evicted", "low on memory");
    ended("Evicted", "Usage of EmptyDir volume \"cache\" exceeds the limit \"1Mi\". ")
        .is("evicted-storage", "volume cache");
    ended("Terminated", "Pod was terminated in response to imminent node shutdown.")
        .is("node-shutdown", "n1 shut down");
    ended("Preempting", "Preempted in order to admit critical pod").is("preempted", "higher priority");
    ended("UnexpectedAdmissionError", "Pod was rejected: Allocate failed").is("rejected", "Allocate failed");
    let collected = json!({"status": {"conditions": [condition("DisruptionTarget", "True", "DeletionByPodGC", "")]}});
    ended("", "").with(collected).is("node-gone", "n1 is gone");
}

fn with_process(process: ProcessHealth) -> PodEvidence {
    PodEvidence { processes: vec![ProcessHealth { name: "db".into(), owner: app(), ..process }], ..Default::default() }
}

#[test]
fn what_hangs_in_the_kernel_or_starves() {
    let blocked = |function: &str| {
        with_process(ProcessHealth { halt: Halt::Blocked.into(), waits_in: function.into(), ..Default::default() })
    };
    Case::pod().seen(blocked("rpc_wait_bit_killable")).is("process-blocked", "process db");
    Case::pod().seen(blocked("kernel_clone")).has_no_fault();
    Case::pod().creating().seen(with_process(ProcessHealth::default())).is("status-stale", "has not reported");
    let mount = MountUse {
        owner: app(),
        path: "/data".into(),
        error: Some("hung: it does not answer".into()),
        ..Default::default()
    };
    Case::pod().seen(PodEvidence { mounts: vec![mount], ..blocked("rpc_wait_bit_killable") }).is("mount-hung", "/data");
    Case::pod().seen(with_process(ProcessHealth { zombies: 500, ..Default::default() })).is("zombies", "does not reap");

    let deleted = |late| {
        Case::pod().with(json!({"metadata": {"deletionTimestamp": ago(late), "deletionGracePeriodSeconds": 30}}))
    };
    deleted(300).seen(blocked("rpc_wait_bit_killable")).is("cannot-kill", "stuck in the kernel");
    deleted(300).is("unknown", "has not finished deleting");
    let stopped = json!({"spec": {"volumes": [{}]}, "status": {"phase": "Failed", "containerStatuses": []}});
    deleted(300).with(stopped.clone()).is("volume-unmount", "most likely");
    let mut forgotten = deleted(300).with(stopped);
    forgotten.facts.nodes.entry("n1".into()).or_default().kubelet = Some(Default::default());
    forgotten
        .facts
        .nodes
        .entry("n1".into())
        .or_default()
        .leftover_mounts
        .push("/k/pods/uid-cart/volumes/csi/pvc-1/mount".into());
    forgotten.is("volume-unmount", "volume pvc-1 will not");
    deleted(-5).is("sigterm-ignored", "still running 25s after SIGTERM");
    deleted(-29).is("stopping", "nothing holds it");

    let using = |cgroup| {
        let evidence = PodEvidence { cgroups: vec![CgroupHealth { owner: app(), ..cgroup }], ..Default::default() };
        Case::pod().container(json!({"resources": {"limits": {"cpu": "1"}}})).seen(evidence)
    };
    let full = CgroupHealth { memory_bytes: Some(99), memory_limit_bytes: Some(100), ..Default::default() };
    using(CgroupHealth { memory_pressure_percent: Some(60.0), ..full.clone() }).is("memory-thrashing", "reclaim");
    using(full).has_no_fault();
    // It was throttled while it started, and is idle now.
    using(CgroupHealth { periods: 100, throttled_periods: 90, ..Default::default() }).has_no_fault();
}

#[test]
fn throttling_counts_in_the_containers_cgroup_or_in_the_pods() {
    let throttled = |owner| {
        let cgroup =
            CgroupHealth { owner, periods: 100, throttled_periods: 90, throttled_now: true, ..Default::default() };
        let evidence = PodEvidence { cgroups: vec![cgroup], ..Default::default() };
        Case::pod().container(json!({"resources": {"limits": {"cpu": "1"}}})).seen(evidence)
    };
    throttled(app()).is("cpu-throttled", "most of the time");
    let mut whole_pod = app();
    whole_pod.iter_mut().for_each(|owner| owner.container_id.clear());
    throttled(whole_pod).is("cpu-throttled", "most of the time");
}

#[test]
fn a_process_that_forbids_itself_files_has_not_run_out_of_them() {
    let limited = |open_files, limit| {
        Case::pod().seen(with_process(ProcessHealth {
            open_files,
            open_files_limit: Some(limit),
            ..Default::default()
        }))
    };
    limited(3, 0).has_no_fault();
    limited(1024, 1024).is("file-limit", "1024");
}

#[test]
fn a_container_that_misses_its_neighbour_comes_after_that_neighbour() {
    let both = |line: &str| {
        let mut case = Case::pod().restarted(("Error", 1), 2, 30).waiting("CrashLoopBackOff", "");
        for list in ["/spec/containers", "/status/containerStatuses"] {
            let list = case.object.pointer_mut(list).unwrap().as_array_mut().unwrap();
            list.push(list[0].clone());
            list[1]["name"] = "db".into();
        }
        let logs = [("app", line), ("db", "FATAL: wrong ownership")];
        case.examined(|examination| {
            examination.last_logs.extend(logs.map(|(name, line)| (name.into(), vec![line.into()])))
        })
    };
    both("dial tcp 127.0.0.1:5432: connection refused").is("crash", "container db");
    both("dial tcp 10.0.0.1:5432: connection refused").is("network-failures", "container app");
}

#[test]
fn a_stopped_process_is_a_fault_only_if_the_container_depends_on_it() {
    let with_stopped = |case: Case, first, listens: bool| {
        let process = ProcessHealth {
            pid: 7,
            name: "vi".into(),
            owner: app(),
            first,
            halt: Halt::Stopped.into(),
            ..Default::default()
        };
        let listeners = Vec::from_iter(listens.then(|| Socket { pid: Some(7), ..Default::default() }));
        let network = Some(NetworkHealth { listeners, ..Default::default() });
        case.seen(PodEvidence { processes: vec![process], network, ..Default::default() })
    };
    with_stopped(Case::pod(), false, false).has_no_fault();
    with_stopped(Case::pod(), true, false).is("process-stopped", "process vi");
    with_stopped(Case::pod(), false, true).is("process-stopped", "process vi");
    with_stopped(Case::pod().unready(), false, false).is("process-stopped", "process vi");
}

#[test]
fn a_pod_that_has_completed_has_no_fault_while_its_phase_lags() {
    let statuses = json!([{"name": "app", "state": {"terminated": {"exitCode": 0, "reason": "Completed"}}}]);
    let status =
        json!({"containerStatuses": statuses, "conditions": [condition("Ready", "False", "PodCompleted", "")]});
    Case::pod().unready().with(json!({"spec": {"restartPolicy": "Never"}, "status": status})).has_no_fault();
}

#[test]
fn a_sandbox_that_has_ended_is_not_taken_for_a_missing_file() {
    let message = "runc create failed: unable to create new parent process: namespace path: lstat /proc/0/ns/ipc: \
                   no such file or directory: unknown";
    let end = json!({"exitCode": 128, "reason": "StartError", "message": message});
    Case::pod()
        .unready()
        .status(json!({"state": {"running": null, "terminated": end}}))
        .is("cannot-start", "sandbox had ended");
}

#[test]
fn a_second_worker_is_not_taken_for_a_sidecar() {
    let beside_a_finished_one = |other| {
        let statuses = json!([
            {"name": "app", "state": {"terminated": {"exitCode": 0, "reason": "Completed"}}},
            {"name": "other", "ready": true, "state": {"running": {"startedAt": ago(900)}}},
        ]);
        let spec = json!({"restartPolicy": "Never", "containers": [{"name": "app"}, other]});
        Case::pod().unready().with(json!({"spec": spec, "status": {"containerStatuses": statuses}}))
    };
    beside_a_finished_one(json!({"name": "other"})).has_no_fault();
    beside_a_finished_one(json!({"name": "other", "ports": [{"containerPort": 80}]})).is("sidecar-lingers", "other");
}

#[test]
fn a_sweep_leaves_an_unbound_claim_to_the_pod_that_waits_for_it() {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "used"}}]);
    let Case { object: pod, mut facts } =
        unscheduled("pod has unbound immediate PersistentVolumeClaims").with(json!({"spec": {"volumes": volumes}}));
    let claim = |name| object("PersistentVolumeClaim", name, json!({"status": {"phase": "Pending"}}));
    [pod, claim("used"), claim("spare")].into_iter().for_each(|object| facts.add(Object::read(&object)));
    let findings = rules::judge_all(&facts, facts.everything().filter(|object| rules::is_sweep_target(&facts, object)));
    let mut blamed: Vec<_> = findings.iter().map(|finding| (finding.cause.name(), &*finding.objects[0].name)).collect();
    blamed.sort_unstable();
    assert_eq!(blamed, [("claim-unbound", "cart"), ("claim-unbound", "spare")]);
}
