//! Files and system calls.

use nodescope_tests::{Lab, actor, wait_until};
use serde_json::{Value, json};

use super::{all, columns, exec, one, pod, snoop, stop};

#[test]
fn file_events_have_the_containers_path_and_the_errno() {
    let lab = Lab::shared();
    pod(&lab, "web", json!({"securityContext": {"runAsUser": 1000}}));
    let everything = snoop(&lab, "web");
    let failed = snoop(&lab, "web -e file --failed");
    let slow = snoop(&lab, "web --slower 150ms");
    exec(&lab, "web", "exec /actors/actor files").fails(3, "");

    let events = stop(everything);
    let files = all(&events, json!({"kind": "file", "command": "actor"}));
    let start = files.iter().position(|event| event["call"] == "mkdirat").unwrap();
    assert_eq!(
        columns(&files[start..], &["operation", "path", "otherPath", "error"]),
        json!([
            ["create", "/tmp/work", null, null],
            ["open", "/tmp/work", null, null],
            ["open", "/tmp/work/new", null, null],
            ["stat", "/tmp/work/../missing", null, "ENOENT"],
            ["rename", "/tmp/work/new", "/tmp/moved", null],
            ["create", "/tmp/work/link", "target", null],
            ["remove", "/tmp/work/link", null, null],
            ["open", "/dev/full", null, null],
            ["write", "/dev/full", null, "ENOSPC"],
            ["open", "/etc/shadow", null, "EACCES"],
            ["open", null, null, "EFAULT"],
        ])
    );
    let created = one(&events, json!({"call": "openat", "path": "/tmp/work/new", "flags": "O_WRONLY|O_CREAT|O_EXCL"}));
    let place = columns(&[created], &["node", "namespace", "pod", "container", "uid", "fd"]);
    assert_eq!(place, json!([[super::node(), lab.namespace, "web", "app", 1000, 4]]));
    assert!(files.iter().all(|event| event["elapsedNanoseconds"].as_u64().unwrap() > 0));
    one(&events, json!({"kind": "exec", "path": "/tmp/work/nothing", "error": "ENOENT"}));
    // runc prepares the command inside the container's cgroup, with paths of the node.
    assert!(all(&events, json!({"kind": "file"})).iter().all(|event| !event["command"].to_string().contains("runc")));

    let failures = Vec::from_iter(files.into_iter().filter(|event| event["error"].is_string()));
    let failed = stop(failed);
    let fields = ["pid", "path", "error", "elapsedNanoseconds"];
    assert_eq!(columns(&all(&failed, json!({"command": "actor"})), &fields), columns(&failures, &fields));
    let slow = stop(slow);
    one(&slow, json!({"name": "nanosleep", "command": "actor"}));
    assert!(slow.iter().filter_map(|event| event["elapsedNanoseconds"].as_u64()).all(|time| time >= 150_000_000));
}

/// The name, errno and first string of a line of strace.
fn strace_fields(line: &str) -> Option<Value> {
    let (name, rest) = line.split_once('(')?;
    let error = rest.rsplit_once("= -1 ").and_then(|(_, error)| error.split(' ').next());
    let takes_path =
        name.ends_with("at") && name != "symlinkat" && name != "fstat" || name == "execve" || name == "chdir";
    Some(json!([name, error, rest.split('"').nth(1).filter(|_| takes_path)]))
}

#[test]
fn system_calls_are_those_that_strace_sees() {
    let lab = Lab::shared();
    let command = ["sh", "-c", "mkfifo /tmp/go; read _ </tmp/go; exec /actors/actor files"];
    actor::create_pod(&lab, "web", json!({"command": command}), json!({"nodeName": "node1", "restartPolicy": "Never"}));
    lab.ready("web");
    let pid = lab.nodescope("ps web -c app -o json").json()["items"][0]["pid"].clone();
    let fifo = format!("/proc/{pid}/root/tmp/go");
    wait_until("the fifo", || lab.on_node(1, &format!("test -p {fifo}")).succeeds());
    let strace = lab.on_node(1, &format!("exec strace -o /dev/stdout -p {pid}")).spawn().until("attached");
    let listing = snoop(&lab, "web -c app -e syscall");
    let counting = snoop(&lab, "web -c app --summary");
    lab.on_node(1, &format!("echo >{fifo}")).ok();

    // Each ends by itself, since the pod has.
    let events = listing.until("has ended").finish().json_lines();
    let from_exec = |calls: Vec<Value>| Vec::from_iter(calls.into_iter().skip_while(|call| call[0] != "execve"));
    let ours = events.iter().map(|event| {
        let has_other_strings =
            event["name"] == "symlinkat" || event["name"] == "renameat2" || event["name"] == "readlink";
        json!([event["name"], event["error"], if has_other_strings { &Value::Null } else { &event["path"] }])
    });
    let ours = from_exec(ours.collect());
    let traced = strace.finish().ok();
    assert_eq!(ours, from_exec(traced.lines().filter_map(strace_fields).collect()));
    assert!(ours.len() > 15 && events.iter().all(|event| event["pid"] == pid && event["containerPid"] == 1));
    let opened = one(&events, json!({"name": "openat", "path": "new"}));
    assert_eq!(opened["arguments"], json!(["3", "\"new\"", "O_WRONLY|O_CREAT|O_EXCL", "0600"]));
    assert!(traced.contains("openat(3, \"new\", O_WRONLY|O_CREAT|O_EXCL, 0600)") && traced.contains("buffer-content"));
    one(&events, json!({"name": "write", "arguments": ["4", "…", "14"], "result": 14}));
    one(&events, json!({"name": "exit_group", "arguments": ["3"], "result": null}));

    for row in counting.finish().json_lines() {
        let calls = all(&events, json!({"name": row["name"]}));
        let errors = calls.iter().filter(|call| call["error"].is_string()).count();
        assert_eq!(json!([row["count"], row["errors"]]), json!([calls.len(), errors]), "{row}");
    }
}

#[test]
fn execs_and_opens_are_those_that_execsnoop_and_opensnoop_see() {
    let lab = Lab::shared();
    // The peers see the whole kernel, so they are limited to a user that nothing else has.
    let user = 100_000 + std::process::id();
    actor::create_pod(&lab, "web", json!({"securityContext": {"runAsUser": user}}), json!({"nodeName": "node1"}));
    lab.ready("web");
    let peer = |tool: &str| {
        let script = format!("mount -t tracefs none /sys/kernel/tracing && exec stdbuf -oL {tool} -u {user}");
        lab.command("unshare", "--mount sh -c").arg(script).spawn().until("PID")
    };
    let (execsnoop, opensnoop) = (peer("/usr/sbin/execsnoop"), peer("/usr/sbin/opensnoop"));
    let running = snoop(&lab, "web -e exec,file");
    exec(&lab, "web", "for n in $(seq 20); do /actors/actor open $n; done; /actors/actor open 0 last; cat /last").run();
    let events = stop(running);

    let execs = all(&events, json!({"kind": "exec", "command": "actor"}));
    let words = |event: &&Value| {
        Vec::from_iter(event["arguments"].as_array().unwrap().iter().filter_map(Value::as_str)).join(" ")
    };
    let theirs = execsnoop.until("open 0 last").stdout();
    let theirs =
        theirs.lines().filter(|line| line.starts_with("actor ")).map(|line| line[line.find('/').unwrap()..].trim());
    assert_eq!(Vec::from_iter(execs.iter().map(words)), Vec::from_iter(theirs));
    let opens = all(&events, json!({"operation": "open", "command": "actor", "error": "ENOENT"}));
    let theirs = opensnoop.until("/last").stdout();
    let mut theirs = Vec::from_iter(theirs.split_whitespace().filter(|word| word.starts_with("/numbered/")));
    let mut ours = Vec::from_iter(opens.iter().map(|event| event["path"].as_str().unwrap()));
    // opensnoop reads one CPU's events after another's.
    theirs.sort_unstable();
    ours.sort_unstable();
    assert_eq!((execs.len(), ours.len(), ours), (21, 210, theirs));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_has_its_own_call_numbers() {
    let lab = Lab::shared();
    pod(&lab, "web", json!({}));
    let running = snoop(&lab, "web -e exec,exit,file,syscall");
    exec(&lab, "web", "exec /actors/actor32").fails(9, "");
    let events = stop(running);
    let own = all(&events, json!({"command": "actor32"}));
    assert_eq!(
        columns(&own, &["kind", "name", "path", "error", "bits", "status"]),
        json!([
            ["exec", null, "/actors/actor32", null, 32, null],
            ["syscall", "execve", "/actors/actor32", null, 64, null],
            ["syscall", "open", "/missing-32", "ENOENT", 32, null],
            ["file", null, "/missing-32", "ENOENT", null, null],
            ["syscall", "exit", null, null, 32, null],
            ["exit", null, null, null, null, 9],
        ])
    );
}
