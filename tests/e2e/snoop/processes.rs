//! Execs, exits and signals.

use nodescope_tests::{Lab, actor, chosen_node, wait_until};
use serde_json::{Value, json};

use super::{all, columns, exec, one, pod, snoop, stop};

#[test]
fn each_death_has_its_cause_and_each_signal_its_sender() {
    let lab = Lab::shared();
    pod(&lab, "web", json!({"resources": {"limits": {"memory": "64Mi"}}}));
    let first = lab.nodescope("ps web -c app -o json").json()["items"][0]["pid"].clone();
    let running = snoop(&lab, "web -e exec,exit,signal");
    let script = "/actors/actor fault 16; /actors/actor threads 50; yes | head -1; sleep 100 & kill -USR1 $!; wait";
    exec(&lab, "web", script).ok();
    let killer = lab.on_node(chosen_node(), &format!("kill -TERM {first}; echo $$")).ok();
    // On cgroup v2 this ends the whole container.
    exec(&lab, "web", "exec /actors/actor grow").run();
    let events = stop(running.until("OOM kill"));

    let faulty = one(&events, json!({"kind": "exec", "arguments": ["/actors/actor", "fault", "16"]}));
    assert_eq!(faulty["parent"]["command"], "sh");
    let fault = one(&events, json!({"kind": "signal", "signal": "SIGSEGV", "pid": faulty["pid"]}));
    assert_eq!(fault["reason"], "segmentation fault: nothing is mapped at address 0x10");
    assert_eq!(fault["sender"]["kind"], "kernel");
    let death = one(&events, json!({"kind": "exit", "signal": "SIGSEGV", "status": null, "pid": faulty["pid"]}));
    assert!(death["lifetimeNanoseconds"].as_u64().unwrap() > 0);
    assert_eq!(all(&events, json!({"kind": "exit", "status": 7})).len(), 50);
    one(&events, json!({"kind": "signal", "signal": "SIGPIPE", "sender": {"kind": "kernel"}}));
    let inside = json!({"command": "sh", "namespace": lab.namespace, "pod": "web", "container": "app"});
    one(&events, json!({"kind": "signal", "signal": "SIGUSR1", "sender": inside}));
    let outside = json!({"command": "bash", "pid": killer.parse::<u32>().unwrap(), "pod": null});
    one(&events, json!({"kind": "signal", "signal": "SIGTERM", "pid": first, "ignored": true, "sender": outside}));

    let hungry = &one(&events, json!({"kind": "exec", "arguments": ["/actors/actor", "grow"]}))["pid"];
    let kill = all(&events, json!({"signal": "SIGKILL", "pid": hungry, "sender": {"kind": "kernel"}}))[0];
    assert_eq!(kill["reason"], "OOM kill: out of memory at a cgroup's limit of 64Mi");
}

#[test]
fn the_next_run_of_a_crash_loop_is_seen_from_its_first_call() {
    let lab = Lab::shared();
    let container = json!({"command": ["/actors/actor", "open", "1", "0", "$(KEY)"], "env": [{"name": "KEY", "value": "k3y-Of-9"}]});
    actor::create_pod(&lab, "loop", container, json!({}));
    wait_until("the back-off", || lab.get("pod/loop", ".status.containerStatuses[0].restartCount").parse() == Ok(1));
    let events = stop(snoop(&lab, "loop -c app -e exec,exit,file,syscall").until(r#""kind":"exit""#));
    let start = one(&events, json!({"kind": "exec", "containerPid": 1, "container": "app"}));
    assert_eq!(start, &events[0]);
    assert_eq!(start["arguments"], json!(["/actors/actor", "open", "1", "0", "(masked)"]));
    assert_eq!(events[1]["name"], "execve");
    one(
        &events,
        json!({"kind": "file", "path": "/numbered/0", "error": "ENOENT", "containerId": start["containerId"]}),
    );
    one(&events, json!({"kind": "exit", "status": 0, "pid": start["pid"]}));
}

#[test]
fn secrets_are_masked_and_text_stays_text() {
    let lab = Lab::shared();
    pod(&lab, "web", json!({"env": [{"name": "SEED", "value": "s3ed-Value"}, {"name": "APP", "value": "billing"}]}));
    let inspector = lab.user_with(&["inspect"]);
    let masked = snoop(&lab, &format!("web -e exec,file,syscall {inspector}"));
    let revealed = snoop(&lab, "web -e exec --reveal");
    let text = lab.nodescope("snoop web").spawn().until("snooping on");
    let script = r#"env -i /bin/cat "$SEED" /etc/$APP --password hunter2 ''
        export LATER=$(echo l4ter-Value); /bin/env -i /actors/actor "$LATER"
        BIG=$(seq 20000) /actors/actor "$SEED" big
        /actors/actor $(seq 5000)
        /bin/cat "$(printf '/a\033[2J\nb\377')""#;
    lab.kubectl("exec -i web -- sh").stdin(script).run();

    let events = stop(masked);
    let whole = json!(events).to_string();
    assert!(!["s3ed-Value", "l4ter-Value", "hunter2"].iter().any(|secret| whole.contains(secret)), "{whole:.20000}");
    let arguments = json!(["/bin/cat", "(masked)", "/etc/(masked)", "--password", "(masked)", ""]);
    one(&events, json!({"kind": "exec", "arguments": arguments, "truncated": false}));
    one(&events, json!({"kind": "exec", "arguments": ["/actors/actor", "(masked)", "big"]}));
    let long = one(&events, json!({"kind": "exec", "truncated": true}));
    assert_eq!(long["arguments"].as_array().unwrap()[..3], [json!("/actors/actor"), json!("1"), json!("2")]);
    one(&events, json!({"kind": "file", "path": "/a\u{1b}[2J\nb\\xff"}));
    let revealed = stop(revealed);
    assert_eq!(
        columns(&all(&revealed, json!({"command": "cat"}))[..1], &["arguments"])[0][0][1],
        Value::from("s3ed-Value")
    );
    let text = text.until(r"openat /a\x1b[2J\nb\xff O_RDONLY: ENOENT").stdout();
    assert!(!text.contains('\x1b'));
    lab.nodescope(&format!("snoop web --reveal {inspector}")).fails(2, "--reveal shows secrets");

    // An entrypoint's own secret, in a stream that sees no exec, from a process that ends at once.
    let script =
        "export LATER=$(echo l4ter-Value); exec sh -c 'while sleep 0.1; do /bin/cat /$LATER; done 2>/dev/null'";
    pod(&lab, "entry", json!({"command": ["sh", "-c", script]}));
    let events = stop(snoop(&lab, "entry -e file --failed").until("/(masked)"));
    assert!(!json!(events).to_string().contains("l4ter-Value"));

    let running = snoop(&lab, "web -e file --failed");
    exec(&lab, "web", "cat /etc/$APP/key /tmp/$SEED").run();
    let events = stop(running);
    assert_eq!(
        columns(&all(&events, json!({"command": "cat", "operation": "open"})), &["path"]),
        json!([["/etc/billing/key"], ["/tmp/(masked)"]])
    );
}
