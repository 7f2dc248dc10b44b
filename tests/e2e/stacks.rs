//! `stacks`, on programs whose waits are known, and beside gdb and jstack. `make test-vm` runs these on node9.

use nodescope_tests::{Lab, chosen_node, subject, wait_for, wait_until};
use serde_json::{Value, json};

const WAITS: &str = "waits /www/healthz";

fn groups(stacks: &Value) -> Vec<&Value> {
    stacks["items"].as_array().unwrap().iter().flat_map(|process| process["stacks"].as_array().unwrap()).collect()
}

/// The group of the thread with this name.
#[track_caller]
fn named<'a>(stacks: &'a Value, name: &str) -> &'a Value {
    groups(stacks).into_iter().find(|group| group["threads"][0]["name"] == name).unwrap_or_else(|| panic!("{stacks:#}"))
}

fn functions(group: &Value) -> Vec<&str> {
    let own = group["frames"].as_array().unwrap().iter().filter(|frame| frame["kind"] != "kernel");
    own.filter_map(|frame| frame["function"].as_str()).collect()
}

/// Returns the stacks of a pod that runs `subject.c waits`, once all 13 of its threads have come to rest.
pub fn until_all_wait(lab: &Lab, pod: &str) -> Value {
    wait_for("all threads to wait", || {
        let stacks = lab.nodescope(&format!("stacks {pod} --no-pause -o json")).json();
        let waiting = groups(&stacks).into_iter().filter(|group| group["state"] == "S");
        (waiting.map(|group| group["threads"].as_array().unwrap().len()).sum::<usize>() == 13).then_some(stacks)
    })
}

#[test]
fn each_wait_is_named_with_its_holder_and_no_sleeping_thread_is_paused() {
    let lab = Lab::shared();
    subject::start(&lab, "app", &format!("/subjects/c-plain {WAITS}"), json!({}));
    until_all_wait(&lab, "app");
    let user = lab.user_with(&["inspect"]);
    let stacks = lab.nodescope(&format!("stacks app -o json {user}")).json();
    let wait = |name| &named(&stacks, name)["wait"];
    let tid = |name| &named(&stacks, name)["threads"][0]["tid"];
    for (one, other) in [("left", "right"), ("right", "left")] {
        assert_eq!([&wait(one)["holder"]["tid"], &wait(one)["deadlocked"]], [tid(other), &json!(true)]);
        assert_eq!(functions(named(&stacks, one))[..2], ["pthread_mutex_lock", "lock_both"]);
    }
    let holder = tid("holder");
    assert_eq!(
        [&wait("locker")["files"][0]["name"], &wait("locker")["holder"]["pid"]],
        [&json!("/www/healthz"), holder]
    );
    assert_eq!(&wait("piped")["files"][0]["otherEnd"]["pid"], holder);
    assert_eq!([&wait("c-plain")["reason"], &wait("c-plain")["holder"]["pid"]], [&json!("child"), holder]);
    for name in ["client", "poller"] {
        assert!(wait(name)["files"][0]["name"].as_str().unwrap().ends_with(" -> 127.0.0.1:7000"), "{stacks:#}");
    }
    assert_eq!(named(&stacks, "idle")["threads"].as_array().unwrap().len(), 5);
    for group in groups(&stacks) {
        assert_eq!([&group["cut"], &group["threads"][0]["pausedMicroseconds"]], [&json!(null), &json!(0)], "{group:#}");
    }
    assert_eq!(lab.kubectl("logs app").ok(), "started");

    let text = lab.nodescope("stacks app").ok();
    let deadlock = format!(
        "  deadlock: thread {} (left): waiting for a lock that thread {} (right) holds",
        tid("left"),
        tid("right")
    );
    assert!(text.lines().nth(2) == Some(&deadlock) && text.contains("5 threads: "), "{text}");
    let node = format!("node/node{}", chosen_node());
    lab.nodescope(&format!("stacks {node}")).fails(2, "add --pid");
    lab.nodescope(&format!("stacks app --pid 1 {user}")).fails(2, "it has no process 1");
    lab.nodescope(&format!("stacks app --pid {}", tid("left"))).fails(2, &format!("try --pid {}", tid("c-plain")));
}

#[test]
fn a_process_that_keeps_starting_another_program_has_the_frames_of_the_one_that_runs() {
    let lab = Lab::shared();
    // Each program should last about as long as one look at it takes.
    let rounds = if nodescope_tests::is_emulated() { 100 } else { 1 };
    subject::start(&lab, "app", &format!("/subjects/c relay /subjects/c-plain {rounds}"), json!({}));
    let mut in_work = 0;
    nodescope_tests::wait_until("ten stacks in its own function", || {
        let stacks = lab.nodescope("stacks app -o json").json();
        let process = &stacks["items"][0];
        let group = &process["stacks"][0];
        let program = json!(format!("/subjects/{}", process["command"].as_str().unwrap()));
        let own = group["frames"].as_array().unwrap().iter().filter(|frame| frame["function"] == "work");
        in_work += own.inspect(|frame| assert_eq!(frame["module"], program, "{stacks:#}")).count();
        in_work >= 10
    });
}

#[test]
fn a_holder_in_another_pod_is_named_only_to_those_who_may_inspect_it() {
    let lab = Lab::shared();
    subject::start(&lab, "first", "/subjects/c waits /subjects/c", json!({}));
    until_all_wait(&lab, "first");
    // This one's child waits for the first one's lock.
    subject::start(&lab, "second", "/subjects/c waits /subjects/c", json!({}));
    let holder_for = |user: &str| {
        wait_for("the child to wait", || {
            let stacks = lab.nodescope(&format!("stacks second -o json {user}")).json();
            groups(&stacks)
                .into_iter()
                .find(|group| group["wait"]["call"] == "flock")
                .map(|it| it["wait"]["holder"].clone())
        })
    };
    assert_eq!(holder_for("")["pod"], "first");
    let rules = json!([{"apiGroups": ["nodescope.io"], "resources": ["pods"], "resourceNames": ["second"], "verbs": ["inspect"]}]);
    lab.apply(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "one"}, "rules": rules}));
    let user = lab.user_with(&[]);
    lab.kubectl(&format!("create rolebinding one --role one --user {}-", lab.namespace)).ok();
    wait_until("the right", || lab.nodescope(&format!("ps second {user}")).succeeds());
    let hidden = holder_for(&user);
    assert!(hidden.as_object().unwrap().values().all(Value::is_null), "{hidden}");
}

#[test]
fn a_running_thread_is_paused_unless_that_is_forbidden_and_a_stopped_one_stays_stopped() {
    let lab = Lab::shared();
    subject::start(&lab, "app", "/subjects/c deep 200", json!({}));
    let outcome = lab.nodescope("stacks app -o json").run();
    let stacks: Value = serde_json::from_str(&outcome.ok()).unwrap();
    let running = named(&stacks, "c");
    assert!(
        outcome.stderr.contains("is paused")
            && running["threads"][0]["pausedMicroseconds"] != 0
            && running["cut"].is_null()
    );
    assert_eq!(functions(running).iter().filter(|name| **name == "descend").count(), 201);
    assert!(lab.nodescope("stacks app --no-pause").ok().contains("cut: the thread kept running"));

    let pid = subject::pid(&lab, "app");
    let on_node = |script: &str| lab.on_node(chosen_node(), &script.replace("PID", &pid.to_string())).ok();
    on_node("kill -STOP PID; until grep -q 'State:.T' /proc/PID/status; do sleep 0.1; done");
    let text = lab.nodescope("stacks app").ok();
    assert!(text.contains("(c): stopped\n") && text.contains("descend (c), 201 times\n      main (c)"), "{text}");
    on_node("grep -q 'State:.T' /proc/PID/status");
}

#[test]
fn frames_are_those_of_gdb() {
    let lab = Lab::shared();
    subject::install(&lab, "node1", "c");
    let script = "/opt/subjects/c waits /etc/machine-id >/dev/null & echo $!; wait";
    let running = lab.on_node(1, script).spawn().until("\n");
    let pid = running.stdout().trim().to_owned();
    let _end = nodescope_tests::Undo::by(lab.on_node(1, &format!("pkill -P {pid}; kill {pid}")));
    let ours = wait_for("its last thread", || {
        let stacks = lab.nodescope(&format!("stacks node/node1 --pid {pid} -o json")).json();
        groups(&stacks)
            .iter()
            .any(|group| group["threads"][4].is_object() && group["wait"]["reason"] == "sleep")
            .then_some(stacks)
    });
    let by_gdb =
        lab.on_node(1, &format!("gdb -batch -p {pid} -ex 'set backtrace past-main' -ex 'thread apply all bt'")).ok();
    for name in ["left", "piped", "poller", "locker"] {
        let trace = by_gdb.split("\nThread ").find(|trace| trace.contains(&format!("\"{name}\""))).unwrap();
        // gdb also shows inlined calls, which have no address, where the C library's debugging symbols are installed.
        let calls =
            trace.lines().filter(|line| line.starts_with("#0 ") || line.starts_with('#') && line.contains("  0x"));
        let own = named(&ours, name)["frames"].as_array().unwrap().iter().filter(|frame| frame["kind"] == "native");
        let offsets = |addresses: Vec<u64>| Vec::from_iter(addresses.into_iter().skip(1).map(|address| address % 4096));
        let address = |line: &str| {
            line.split_once("  0x").map_or(0, |(_, rest)| u64::from_str_radix(&rest[..16], 16).unwrap() - 1)
        };
        let mut of_gdb = calls.map(address).collect::<Vec<_>>();
        of_gdb.dedup();
        assert_eq!(
            offsets(own.map(|frame| frame["address"].as_u64().unwrap()).collect()),
            offsets(of_gdb),
            "{trace}\n{ours:#}"
        );
    }
}

#[test]
fn a_jvm_gives_its_methods_from_outside_and_its_own_thread_dump_with_exec() {
    let lab = Lab::shared();
    let java = subject::java("");
    let [viewer, user] = [["inspect"], ["exec"]].map(|rights| lab.user_with(&rights));
    for (pod, data, left_behind) in
        [("read-only", "/data", "printed the dump to its log"), ("writable", "/tmp", "/tmp/.java_pid1")]
    {
        subject::start(&lab, pod, &java, json!({"dataAt": data, "resources": {"limits": {"cpu": "1"}}}));
        let stacks = lab.nodescope(&format!("stacks {pod} -o json {viewer}")).json();
        let of_java = Vec::from_iter(functions(named(&stacks, "left")).into_iter().filter(|name| name.contains('.')));
        assert_eq!(
            of_java,
            ["Subject.lockBoth", "Subject.lambda$main$0", "Subject$$Lambda$1.run", "java.lang.Thread.run"]
        );

        lab.nodescope(&format!("stacks {pod} --thread-dump {viewer}")).fails(2, "you lack \"exec\"");
        let outcome = lab.nodescope(&format!("stacks {pod} --thread-dump {user}")).run();
        let dump = outcome.ok();
        assert!(
            dump.contains("Found one Java-level deadlock") && dump.contains("\tat Subject.lockBoth(Subject.java:26)"),
            "{dump}"
        );
        assert!(outcome.stderr.contains("SIGQUIT") && outcome.stderr.contains(left_behind), "{}", outcome.stderr);
        assert!(
            !lab.on_node(1, &format!("ls -a /proc/{}/root{data}", subject::pid(&lab, pod))).ok().contains("attach")
        );
        lab.kubectl(&format!("delete pod {pod} --wait=false")).ok();
    }
    subject::start(
        &lab,
        "deaf",
        &subject::java("-Xrs -XX:+DisableAttachMechanism"),
        json!({"resources": {"limits": {"cpu": "1"}}}),
    );
    lab.nodescope("stacks deaf --thread-dump").fails(2, "does not handle SIGQUIT");
    assert_eq!(lab.get("pod/deaf", ".status.containerStatuses[0].restartCount"), "0");
}

#[test]
fn why_quotes_the_stack_of_a_server_that_hangs() {
    let lab = Lab::shared();
    let probe = json!({"readinessProbe": {"httpGet": {"port": 7000}, "periodSeconds": 1}});
    let spec = subject::pod_spec(&lab, &format!("/subjects/c {WAITS}"), probe);
    lab.create_pod("app", nodescope_tests::DISTROLESS, json!({}), spec);
    let answer = wait_for("a finding", || {
        Some(lab.nodescope("why app").run().text()).filter(|text| text.contains("its thread"))
    });
    assert!(
        answer.contains("deadlock: its thread ")
            && answer.contains("at pthread_mutex_lock (libc.so.6) <- lock_both (c)"),
        "{answer}"
    );
    assert_eq!(lab.kubectl("logs app").ok(), "started");
}
