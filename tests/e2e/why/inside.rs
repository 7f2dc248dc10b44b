//! Causes inside a container that has started, and in what it depends on. `tests/faults` has many more.

use nodescope_tests::{DISTROLESS, Lab, wait_until};
use serde_json::{Value, json};

use super::{
    container, create, diagnosis, expect, expect_healthy, object, pod, running,
    state::{
        CRASH_LOOPING, FAILED, READY,
        State::{All, Condition, Log, Now, ProbeFailed},
        running_for,
    },
    user_with, why, with,
    workloads::{service, workload},
};

const PASSWORD: &str = "hunter2-of-the-shop";

fn once() -> Value {
    json!({"restartPolicy": "Never"})
}

fn mounting(script: &str, path: &str) -> Value {
    with(running(script), json!({"volumeMounts": [{"name": "files", "mountPath": path}]}))
}

fn from(volume: Value) -> Value {
    with(once(), json!({"volumes": [with(json!({"name": "files"}), volume)]}))
}

#[test]
fn the_files_and_variables_of_a_container_that_has_exited() {
    let (lab, _lane) = super::crowded(1);
    let files = json!({"data": {"app.yml": "", "run": "#!/bin/sh\r\nexit 0\r\n"}});
    let config = || json!({"configMap": {"name": "files", "defaultMode": 0o755}});
    let private = json!({"secret": {"secretName": "login", "defaultMode": 0o400}});
    let password = json!([{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}}}]);
    let secured = |script, context| with(running(script), json!({"securityContext": context}));
    let as_user = json!({"securityContext": {"runAsUser": 1000}});
    create(
        &lab,
        [
            object("v1", "ConfigMap", "files", files),
            object("v1", "Secret", "login", json!({"stringData": {"password": format!("{PASSWORD}\n")}})),
            pod("typo", mounting("cat /conf/app.yaml", "/conf"), from(config())),
            pod("crlf", with(mounting("", "/app"), json!({"command": ["/app/run"]})), from(config())),
            pod("private", with(mounting("cat /keys/password", "/keys"), as_user), from(private)),
            pod("sealed", secured("touch /state", json!({"readOnlyRootFilesystem": true})), once()),
            pod("chown", secured("touch /a; chown 5 /a", json!({"capabilities": {"drop": ["ALL"]}})), once()),
            pod(
                "unset",
                with(running("echo 'DB_URL is not set'; exit 1"), json!({"env": [{"name": "DBURL"}]})),
                once(),
            ),
            pod(
                "newline",
                with(running("echo error: 401 Unauthorized for $PASSWORD; exit 1"), json!({"env": password})),
                once(),
            ),
        ],
    );
    let answers = expect(
        &lab,
        &[
            ("typo", FAILED, "missing-file", "(ConfigMap files) at /conf has /conf/app.yml instead"),
            ("crlf", FAILED, "cannot-start", "Windows line ends"),
            ("private", FAILED, "file-permission", "with mode 0400, and it runs as user 1000"),
            ("sealed", FAILED, "read-only", "it cannot write /state: it has readOnlyRootFilesystem"),
            ("chown", FAILED, "not-permitted", "it lacks the capability CHOWN"),
            ("unset", FAILED, "missing-variable", "DB_URL is not set: it has DBURL instead"),
            ("newline", FAILED, "bad-value", "from key password of Secret login, ends with a newline"),
        ],
    );
    assert!(answers.iter().all(|answer| !answer.to_string().contains(PASSWORD)));
    assert!(why(&lab, "newline --reveal").to_string().contains(&format!("for {PASSWORD}")));

    // Without the right to inspect, a ConfigMap's keys are still known, and the image's files are not.
    let viewer = user_with(&lab, &[]);
    for (pod, cause) in [("typo", "missing-file"), ("sealed", "crash")] {
        let answer = diagnosis(lab.nodescope(&format!("why {pod} {viewer}")));
        assert!(answer["findings"][0]["cause"] == cause && answer["missing"] != json!([]), "{answer:#}");
    }
}

/// It is ready while it can fetch the URL.
fn calling(url: &str) -> Value {
    let script = format!(
        "while :; do if timeout 1 wget -qO /tmp/ready {url}; then sleep 1; else rm -f /tmp/ready; echo 'ERROR request failed'; sleep 1; fi; done"
    );
    let probe = json!({"exec": {"command": ["test", "-s", "/tmp/ready"]}, "periodSeconds": 2, "timeoutSeconds": 5});
    with(running(&script), json!({"readinessProbe": probe}))
}

fn address_of(lab: &Lab, service: &str) -> String {
    lab.get(&format!("service/{service}"), ".spec.clusterIP")
}

#[test]
fn a_chain_of_dependencies_is_followed_to_its_root() {
    let (lab, _lane) = super::crowded(0);
    let none = || json!({});
    let serving = json!({"image": DISTROLESS, "command": null});
    create(&lab, ["db", "api", "well"].map(|name| service(name, name, json!(8080))));
    let [db, api, well] = ["db", "api", "well"].map(|name| address_of(&lab, name));
    let taken = json!({"containers": [container("admin", running("exec httpd -f -p 80")), container("app", running("sleep 2; exec httpd -f -p 80"))]});
    let budget = json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "well"}}}});
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "wel"});
    let backend = json!({"service": {"name": "well", "port": {"number": 8080}}});
    create(
        &lab,
        [
            workload("Deployment", "db", 1, running("echo 'FATAL: corrupt journal'; exit 1"), none()),
            workload("Deployment", "api", 1, calling(&format!("http://{db}/")), none()),
            workload("Deployment", "well", 1, serving, none()),
            pod("web", calling(&format!("http://{api}/")), none()),
            pod("astray", calling(&format!("http://{well}:8080/healthz")), none()),
            pod("taken", none(), taken),
            pod("piped", running("mkfifo /log; echo start; echo line >/log"), none()),
            object("policy/v1", "PodDisruptionBudget", "well", budget),
            object(
                "autoscaling/v2",
                "HorizontalPodAutoscaler",
                "scaler",
                json!({"spec": {"maxReplicas": 2, "scaleTargetRef": target}}),
            ),
            object("networking.k8s.io/v1", "Ingress", "well", json!({"spec": {"defaultBackend": backend}})),
        ],
    );
    let failing = All(&[Log("ERROR"), ProbeFailed]);
    let pod_of = |name| lab.get(&format!("pods -l app={name}"), ".items[*].metadata.name");
    wait_until("the workloads' pods", || ["db", "api"].into_iter().all(|name| !pod_of(name).is_empty()));
    CRASH_LOOPING.wait(&lab, &pod_of("db"));
    failing.wait(&lab, &pod_of("api"));
    // It starts once its Service works, and has no timeout for a loaded machine to pass.
    wait_until("the Service that works", || lab.nodescope("reach astray svc/well:80").succeeds());
    let patient = running(&format!("while wget -qO /dev/null http://{well}/healthz; do sleep 2; done"));
    create(&lab, [pod("content", patient, none())]);
    READY.wait(&lab, "content");
    wait_until("a record of the failed connects", || {
        lab.nodescope("history astray").ok().contains(&format!("{well}:8080"))
    });
    let answers = expect(
        &lab,
        &[
            ("web", failing, "crash", "corrupt journal"),
            ("astray", failing, "wrong-address", "it dials port 8080 of Service well, which has only port 80"),
            ("taken", CRASH_LOOPING, "port-taken", "httpd in container admin of the same pod"),
            ("piped", running_for(6), "process-blocked", "the named pipe /log, which nothing reads"),
            ("hpa/scaler", Condition("AbleToScale", "False"), "autoscaler", "Deployment wel, does not exist"),
            ("pdb/well", Condition("DisruptionAllowed", "False"), "disruption-budget", "can never allow an eviction"),
            ("ingress/well", Now, "ingress-route", "routes to port 8080 of Service well"),
        ],
    );
    let root = &answers[0]["findings"][0];
    let steps = Vec::from_iter(root["chain"].as_array().unwrap().iter().map(|step| step.as_str().unwrap()));
    assert!(steps.len() == 2 && steps[0].starts_with("Deployment api") && steps[1].starts_with("Pod web"), "{root:#}");
    assert_eq!(root["workload"]["name"], "db");
    expect_healthy(&lab, "content");

    // A sweep finds the same, also in the pod that is ready, and reports the chain as one incident.
    let sweep = why(&lab, "");
    let findings = sweep["findings"].as_array().unwrap();
    let of_cause = |cause: &Value| Vec::from_iter(findings.iter().filter(|finding| finding["cause"] == *cause));
    assert!(answers.iter().all(|answer| of_cause(&answer["findings"][0]["cause"]).len() == 1), "{sweep:#}");
    assert_eq!(of_cause(&root["cause"])[0]["chain"].as_array().unwrap().len(), 2, "{sweep:#}");
    assert_eq!(findings.len(), answers.len(), "{sweep:#}");
}

#[test]
fn timeouts_are_traced_to_the_server_that_sits_on_a_request() {
    let lab = Lab::shared();
    create(&lab, [service("slow", "slow", json!(8080))]);
    let url = format!("http://{}/", address_of(&lab, "slow"));
    let calls = format!("while :; do timeout 2 wget -qO- {url} || echo 'ERROR request timed out'; sleep 5; done");
    let never_ready = json!({"readinessProbe": {"exec": {"command": ["false"]}, "periodSeconds": 5}});
    create(&lab, [pod("slow", running("exec nc -ll -p 8080 -e sh -c 'read -r request; sleep 20'"), json!({}))]);
    lab.ready("slow");
    create(&lab, [pod("caller", with(running(&calls), never_ready), json!({}))]);
    wait_until("a request that waits", || lab.nodescope("sockets slow").ok().contains("close-wait"));
    let failing = All(&[Log("timed out"), ProbeFailed]);
    expect(&lab, &[("caller", failing, "slow-server", "a request to its port 8080 has had no answer for")]);
    // By itself, it may be serving a long poll.
    expect_healthy(&lab, "slow");
}
