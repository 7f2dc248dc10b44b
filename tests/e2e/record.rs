//! The log, Events, recordings, live sessions, and the agent's limits.

use std::{fs, os::unix::net::UnixStream};

use nodescope_link::handshake::{Key, Role};
use nodescope_proto::v1::Verdict;
use nodescope_tests::{BUSYBOX, Lab, chosen_node, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{
    handshake::{agent_address, call_without_renewing, create_key_request, try_handshake},
    login::dana_in_groups,
};

/// Waits until the chosen node's agent has logged `count` lines that hold `text`. Every line of its log must be JSON.
pub fn lines_with(lab: &Lab, text: &str, count: usize) -> Vec<Value> {
    wait_for(text, || {
        let lines = lab.kubectl("-n nodescope logs").arg(lab.agent_pod(chosen_node())).run().json_lines();
        let lines: Vec<_> = lines.into_iter().filter(|line| line.to_string().contains(text)).collect();
        (lines.len() >= count).then_some(lines)
    })
}

#[test]
fn each_call_is_logged_with_the_users_text_in_its_field() {
    let lab = Lab::shared();
    lab.pod("mine", BUSYBOX);
    let user = lab.user_with(&["exec"]);
    let forged = "\"}\n{\"user\":\"admin\"}\u{1b}[2J";
    lab.nodescope(&format!("{user} shell mine -- sh -c 'cat; exit 3'")).arg(forged).stdin("12345").fails(3, "");
    lab.nodescope(&format!("{user} capture mine -w out.pcapng -- port 53")).fails(2, "you lack");

    let name = format!("{}-exec", lab.namespace);
    let [start, end, refused] = &lines_with(&lab, &name, 3)[..] else { panic!("expected three lines") };
    let fields = |line: &Value, keys: &[&str]| json!(keys.iter().map(|key| &line[key]).collect::<Vec<_>>());
    assert_eq!(
        fields(start, &["event", "user", "call", "namespace", "pod"]),
        json!(["start", name, "shell", lab.namespace, "mine"])
    );
    assert_eq!(shlex::split(start["detail"].as_str().unwrap()).unwrap(), ["sh", "-c", "cat; exit 3", forged]);
    assert_eq!(
        fields(end, &["event", "session", "exitStatus", "bytesIn", "bytesOut"]),
        json!(["end", start["session"], 3, 5, 5])
    );
    assert!(end["durationMs"].is_u64());
    assert_eq!(fields(refused, &["event", "call", "detail"]), json!(["refused", "capture", "'port 53'"]));

    lab.nodescope(&format!("shell mine --privileged --user 7 -- true raised-{}", lab.namespace)).ok();
    assert_eq!(lines_with(&lab, &format!("raised-{}", lab.namespace), 2)[0]["options"], "--privileged --user 7");

    let command = format!("echo masked-{} --password hunter2 https://ann:hunter2@example.com", lab.namespace);
    assert!(lab.nodescope(&format!("shell mine -- {command}")).ok().ends_with("ann:hunter2@example.com"));
    for line in lines_with(&lab, &format!("masked-{}", lab.namespace), 2) {
        let detail = shlex::split(line["detail"].as_str().unwrap()).unwrap();
        assert_eq!(detail.join(" "), command.replace("hunter2", "(masked)"));
    }

    lab.nodescope("cp mine:/etc/hostname -").ok();
    lab.nodescope("capture mine --duration 1ms -w out.pcapng").ok();
    wait_until("the Events", || {
        let described = lab.kubectl("describe pod mine").ok();
        [&format!("{name} started nodescope shell"), "NodescopeCopy", "NodescopeCapture"]
            .iter()
            .all(|text| described.contains(text))
    });
}

#[test]
fn sessions_are_listed_and_ended_within_the_callers_rights() {
    let lab = Lab::shared();
    lab.pod("mine", BUSYBOX);
    let user = lab.user_with(&["exec"]);
    let start = |flags: &str, target: &str| {
        lab.nodescope(&format!("{flags} shell {target} -- sh -c 'echo up; cat' {}", lab.namespace)).spawn().until("up")
    };
    let admins = start("", "node/node2");
    let theirs = start(&user, "mine");
    let ids = |flags: &str| -> Vec<String> {
        let list = lab.nodescope(&format!("{flags} sessions -o json")).json();
        let ours = list["items"].as_array().unwrap().iter().filter(|item| item["detail"][3] == lab.namespace);
        ours.map(|item| item["id"].as_str().unwrap().into()).collect()
    };
    let [their_id, admins_id] = &ids("")[..] else { panic!("expected one session on each node") };
    assert_eq!(ids(&user), [their_id.as_str()]);
    assert!(lab.nodescope("sessions").ok().contains(&format!("{}/mine", lab.namespace)));
    wait_until("the node's Event", || lab.kubectl("describe node node2").ok().contains(admins_id));

    lab.nodescope(&format!("{user} sessions end {admins_id}")).fails(2, "you lack \"exec\" on nodes");
    lab.nodescope(&format!("{user} sessions end {their_id}")).ok();
    theirs.finish().fails(125, "the session was ended by");
    lab.nodescope(&format!("sessions end {admins_id}")).ok();
    admins.finish().fails(125, "the session was ended by admin");
    lab.nodescope(&format!("sessions end {admins_id}")).fails(2, "no live session");
}

#[test]
fn an_idle_agent_makes_no_requests_and_a_command_makes_three() {
    let lab = Lab::exclusive();
    // An agent that an earlier test cut off may still have requests on their way, so only a new one's are counted.
    lab.kubectl(&format!("-n nodescope delete pod {}", lab.agent_pod(1))).ok();
    wait_until("a new agent", || lab.nodescope("ps node/node1 --route proxy --no-fallback").succeeds());
    let by_agent = format!("pod-name\":[\"{}\"]", lab.agent_pod(1));
    let ps =
        || lab.nodescope(&format!("ps node/node1 --route proxy --as {} --as-group system:masters", lab.namespace)).ok();
    let mark = |name: &str| lab.kubectl(&format!("get configmap {name}-{}", lab.namespace)).run();
    let requests_after = |name: &str, by: &str| -> Vec<String> {
        let log = fs::read_to_string(Lab::state("audit/audit.log")).unwrap();
        let lines = log.rsplit_once(&format!("{name}-{}", lab.namespace)).unwrap().1.lines().skip(1);
        let events = lines
            .filter(|line| line.contains(by) && line.contains("RequestReceived"))
            .flat_map(serde_json::from_str::<Value>);
        events.map(|event| event["requestURI"].as_str().unwrap().into()).collect()
    };
    ps();
    mark("busy");
    ps();
    let requests = requests_after("busy", "\"userAgent\":\"nodescope/");
    assert!(requests.len() == 3 && requests.iter().any(|it| it.contains("spec.nodeName%3Dnode1")), "{requests:?}");
    assert!(requests_after("busy", &by_agent).iter().any(|request| request.contains("subjectaccessreviews")));

    mark("idle");
    lab.kubectl(&format!("-n nodescope exec {} -- nodescope-agent ping", lab.agent_pod(1))).ok();
    wait_until("a kubelet to report twice", || requests_after("idle", "kube-node-lease/leases/node1").len() >= 2);
    assert_eq!(requests_after("idle", &by_agent), Vec::<String>::new());
}

#[test]
fn the_agents_flags_limit_keys_and_sessions_and_record_terminals() {
    let lab = Lab::exclusive();
    let _restore = crate::install::restore(&lab);
    let flags = [
        "--key-lifetime=12s",
        "--max-sessions=3",
        "--max-sessions-per-user=2",
        "--max-connections-per-user=3",
        "--record-to=/var/log/casts",
    ];
    lab.nodescope(&format!("install --agent-flag={}", flags.join(" --agent-flag="))).ok();
    let shell = |user: &str| {
        lab.nodescope(&format!("--as {user} --as-group system:masters shell node/node1 -- sh -c 'echo up; cat'"))
    };
    let held = vec![shell("a").spawn().until("up"), shell("a").spawn().until("up")];
    shell("a").fails(125, "you have 2 sessions on this node");
    let config = dana_in_groups(&lab, &["developers", "system:masters"]);
    let danas = lab.nodescope(&format!("--kubeconfig {config} shell node/node1 -- sh -c 'echo up; cat'"));
    let danas = danas.spawn().until("up");
    shell("b").fails(125, "this node has 3 sessions");
    assert_eq!(lab.nodescope("sessions -o json").json()["items"].as_array().unwrap().len(), 3);
    let proxy = crate::api::proxy(&lab, "--as c --as-group system:masters");
    let mut watcher = crate::api::grpcurl(&lab, "grpc.health.v1.Health/Watch", "{}").spawn().until("SERVING");
    // With the watcher's, these are one too many.
    let _connections = [(); 3].map(|()| UnixStream::connect(lab.file("agent.sock")).unwrap());
    let _proxy = proxy.until("you have 3 connections on this node");

    dana_in_groups(&lab, &["developers"]);
    danas.finish().fails(125, "the session was ended: you lack \"exec\" on nodes");

    let agent = agent_address(&lab, 1);
    let key = Key::generate().unwrap();
    create_key_request(&lab, "", &key.signing_request(Role::Caller, "admin", None).unwrap());
    let end = call_without_renewing(agent, &key);
    assert!(end.message().contains("your key expired"), "{end}");
    assert_eq!(try_handshake(agent, &key).0, Verdict::StaleKey);
    // These sessions began with keys that have expired since. The CLI has renewed them, also for the proxy,
    // whose user has as many connections as the agent allows.
    assert!(watcher.is_running(), "{}", watcher.stderr());
    for mut running in held {
        running.stdin = None;
        running.finish().ok();
    }
    wait_until("a place for a session", || shell("a").succeeds());

    lab.nodescope("shell node/node1 -t --no-stdin -- echo héllo").fails(0, "this terminal is recorded");
    let cast = lab.on_node(1, "cat /var/log/casts/*.cast && rm -r /var/log/casts").run().json_lines();
    assert_eq!((&cast[0]["version"], &cast[0]["title"]), (&json!(2), &json!("admin on node node1")));
    let shown: String =
        cast[1..].iter().filter(|event| event[1] == "o").map(|event| event[2].as_str().unwrap()).collect();
    assert_eq!(shown, "héllo\r\n");
    crate::release::files::assert_cast_is_as_released(&cast);
}
