//! Workloads, Services, and sweeps of a namespace.

use std::fs;

use nodescope_tests::{DISTROLESS, Lab, wait_for, wait_until};
use serde_json::{Value, json};

use super::{
    causes, create, expect, expect_among, expect_healthy, object, pod, pod_spec, running,
    state::State::{Event, Now, Observed, Status},
    why,
};

pub fn workload(kind: &str, name: &str, replicas: u32, app: Value, spec: Value) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec(app, spec)});
    let mut spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    // Older API servers require it.
    if kind == "StatefulSet" {
        spec["serviceName"] = name.into();
    }
    object("apps/v1", kind, name, json!({"spec": spec}))
}

pub fn service(name: &str, app: &str, target: Value) -> Value {
    object(
        "v1",
        "Service",
        name,
        json!({"spec": {"selector": {"app": app}, "ports": [{"port": 80, "targetPort": target}]}}),
    )
}

fn serving() -> Value {
    json!({"image": DISTROLESS, "command": null, "ports": [{"name": "http", "containerPort": 8080}]})
}

#[test]
fn workloads_and_services() {
    let (lab, _lane) = super::crowded(0);
    let none = || json!({});
    let template =
        json!({"spec": pod_spec(running("echo 'ERROR: no input'; exit 2"), json!({"restartPolicy": "Never"}))});
    let quota = json!({"hard": {"pods": "0"}, "scopes": ["NotBestEffort"]});
    create(&lab, [object("v1", "ResourceQuota", "small", json!({"spec": quota}))]);
    lab.kubectl("wait --timeout 100s --for jsonpath={.status.used.pods}=0 quota/small").ok();
    create(
        &lab,
        [
            workload("Deployment", "web", 1, serving(), none()),
            workload("Deployment", "api", 1, serving(), none()),
            workload("Deployment", "rollout", 1, none(), none()),
            workload("Deployment", "paused", 1, none(), none()),
            workload("Deployment", "crash", 3, running("echo \"FATAL: $HOSTNAME has no licence\"; exit 1"), none()),
            workload("Deployment", "quota", 1, json!({"resources": {"requests": {"cpu": "1m"}}}), none()),
            workload("Deployment", "zero", 0, none(), none()),
            workload("StatefulSet", "account", 1, none(), json!({"serviceAccountName": "absent"})),
            workload(
                "StatefulSet",
                "held",
                1,
                json!({"image": "lab.local/absent:1", "imagePullPolicy": "Never"}),
                none(),
            ),
            object("batch/v1", "Job", "job", json!({"spec": {"backoffLimit": 0, "template": template}})),
            pod("shy", running("exec httpd -f -p 127.0.0.1:8080"), none()),
            service("web", "web", json!("http")),
            service("typo", "webb", json!(8080)),
            service("port", "api", json!(8081)),
            service("name", "api", json!("https")),
            service("shy", "shy", json!(8080)),
            service("crash", "crash", json!(8080)),
            service("quota", "quota", json!(8080)),
        ],
    );
    lab.kubectl("wait --timeout 100s --for condition=Available deploy/web deploy/api deploy/rollout deploy/paused")
        .ok();
    lab.kubectl("wait --timeout 100s --for create pod/held-0").ok();
    lab.kubectl("rollout pause deploy/paused").ok();
    lab.kubectl("set image deploy/rollout deploy/paused app=Not::Valid").ok();
    lab.kubectl(&format!("set image sts/held app={}", nodescope_tests::BUSYBOX)).ok();
    lab.ready("shy");
    let of_containers = |app: &str, field: &str| {
        lab.get(&format!("pods -l app={app}"), &format!(".items[*].status.containerStatuses[0]{field}"))
    };
    wait_until("three crash loops", || of_containers("crash", ".lastState.terminated.exitCode") == "1 1 1");
    wait_until("the new pod to fail", || of_containers("rollout", ".state").contains("InvalidImageName"));
    let answers = expect(
        &lab,
        &[
            ("deploy/crash", Now, "crash", "has no licence"),
            ("deploy/quota", Status("FailedCreate"), "creation-refused", "ResourceQuota small allows pods=0"),
            ("sts/account", Event("FailedCreate"), "creation-refused", "ServiceAccount absent does not exist"),
            ("deploy/rollout", Now, "image-missing", "Not::Valid"),
            ("deploy/paused", Observed, "rollout-paused", "is paused"),
            ("sts/held", Observed, "rollout-held", "waits for pod held-0"),
            ("job/job", Status("BackoffLimitExceeded"), "crash", "ERROR: no input"),
            ("svc/typo", Now, "selector", "app=webb"),
            ("svc/port", Now, "target-port", "targetPort 8081, but nothing listens there: httpd listens on"),
            ("svc/name", Now, "target-port", "no pod declares a port of that name"),
            ("deploy/api", Now, "target-port", "sends port 80 to targetPort"),
            ("svc/shy", Now, "target-port", "127.0.0.1:8080 only"),
            ("svc/crash", Now, "crash", "has no licence"),
            ("svc/quota", Now, "creation-refused", "ResourceQuota small"),
        ],
    );
    let crash = &answers[0];
    assert_eq!(causes(crash), ["crash"], "{crash:#}");
    assert!(crash["findings"][0]["objects"][2].is_object() && crash["related"][2].is_object(), "{crash:#}");
    for healthy in ["deploy/web", "svc/web", "deploy/zero", "-l app=web", "deploy/web svc/web"] {
        expect_healthy(&lab, healthy);
    }
    let staged =
        ["crash", "creation-refused", "image-missing", "rollout-paused", "rollout-held", "selector", "target-port"];
    let swept = why(&lab, &format!("-n {}", lab.namespace));
    staged.iter().for_each(|cause| expect_among(&swept, cause));
    let objects =
        swept["findings"].as_array().unwrap().iter().flat_map(|finding| finding["objects"].as_array().unwrap());
    let mut names = objects.map(|object| object["name"].as_str().unwrap());
    assert!(names.all(|name| !name.starts_with("web") && name != "zero"), "{swept:#}");
}

#[test]
fn a_sweep_makes_no_requests_for_each_pod() {
    let lab = Lab::shared();
    assert!(lab.nodescope("why").ok().contains("No fault found"));
    let unplaceable = json!({"nodeName": null, "nodeSelector": {"disk": "ssd"}});
    create(&lab, [workload("Deployment", "many", 30, json!({}), unplaceable)]);
    wait_until("30 pods to be unschedulable", || {
        lab.get("pods", ".items[*].status").matches("Unschedulable").count() == 30
    });
    assert!(why(&lab, "")["findings"][0]["objects"][29].is_object());

    // Each try has a name of its own, so that nothing else is counted. One is lost if the log rotates just then.
    let mut users = (0..).map(|number| format!("{}-sweeper-{number}.", lab.namespace));
    let requests = wait_for("the sweep to be in the audit log", || {
        let user = users.next()?;
        assert_eq!(causes(&why(&lab, &format!("--as {user} --as-group system:masters"))), ["placement"]);
        let log = String::from_utf8_lossy(&fs::read(Lab::state("audit/audit.log")).ok()?).into_owned();
        Some(log.lines().filter(|line| line.contains(&user) && line.contains("ResponseComplete")).count())
            .filter(|it| *it > 0)
    });
    assert!(requests <= 20, "{requests} requests");

    lab.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", lab.namespace)).ok();
    wait_until("Pod Security to be enforced", || !lab.kubectl("run trial --image none --dry-run=server").succeeds());
    create(&lab, [workload("ReplicaSet", "root", 1, json!({}), json!({}))]);
    expect(&lab, &[("rs/root", Status("FailedCreate"), "creation-refused", "Pod Security level restricted")]);
}
