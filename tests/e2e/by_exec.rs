//! Containers whose runtime the agent cannot use, as on Bottlerocket. The lab has two such runtimes.

use std::fs;

use nix::sys::signal::Signal;
use nodescope_tests::{BUSYBOX, DISTROLESS, Lab, Undo, random_bytes, wait_until};
use serde_json::{Value, json};

/// Starts the pod `web`. The `handler` is `refusing`, or `shimpei` for one that the agent does not know.
fn start(lab: &Lab, handler: &str, image: &str, container: Value) -> Undo {
    let class = &lab.namespace;
    lab.apply(json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": class}, "handler": handler}));
    let remove = Undo::by(lab.kubectl("delete runtimeclass").arg(class));
    lab.create_pod("web", image, container, json!({"runtimeClassName": class}));
    lab.ready("web");
    remove
}

#[test]
fn a_shell_goes_by_pods_exec_with_the_users_own_rights_and_stays_exact() {
    let lab = Lab::shared();
    let _class = start(&lab, "refusing", BUSYBOX, json!({}));
    let input = random_bytes(1, 3 << 20);
    let outcome = lab.nodescope("shell web -- sh -c 'echo run >>/tmp/runs; cat; exit 7'").stdin(input.clone());
    let outcome = outcome.fails(7, "using pods/exec with your own rights").fails(7, "permission denied");
    assert!(outcome.stdout == input);
    assert_eq!(lab.kubectl("exec web -- cat /tmp/runs").ok(), "run");

    lab.nodescope("shell web --timeout 1s -- sleep 4242").fails(124, "timed out");
    let waiting = lab
        .nodescope("shell web --no-stdin -- sh -c 'trap \"exit 9\" TERM; echo up; sleep 4242 & wait'")
        .spawn()
        .until("up");
    waiting.signal(Signal::SIGTERM);
    waiting.finish();
    lab.script("nodescope shell web -- sh -c 'sleep 4242 & yes' | head -1").run();
    wait_until("all to end", || !lab.kubectl("exec web -- pgrep -x 'yes|sh'").succeeds());
    wait_until("what they started", || !lab.kubectl("exec web -- pgrep -fx 'sleep 4242'").succeeds());

    lab.nodescope(&format!("shell web {} -- true", lab.user_with(&["exec"]))).fails(125, "get and create on pods/exec");
    let privileged = lab.nodescope("shell web --privileged -- true").fails(125, "could not start a process");
    assert!(!privileged.stderr.contains("pods/exec"), "{}", privileged.stderr);
}

#[test]
fn files_and_exec_probes_go_by_pods_exec_too() {
    let lab = Lab::shared();
    let probe = json!({"exec": {"command": ["sh", "-c", "echo checked; test ! -e /tmp/sick"]}, "timeoutSeconds": 30, "periodSeconds": 600});
    let _class = start(&lab, "shimpei", BUSYBOX, json!({"livenessProbe": probe}));
    lab.script("mkdir -p tree/a/empty && echo one >tree/.hidden && ln -s ../.hidden tree/a/link && chmod 750 tree/a")
        .ok();
    fs::write(lab.file(&format!("tree/a/{}", "long ".repeat(30))), random_bytes(1, 5 << 20)).unwrap();
    lab.nodescope("cp tree web:/tmp").fails(0, "using pods/exec");
    lab.script("echo two >tree/.hidden && nodescope cp tree web:/tmp && nodescope cp web:/tmp/tree back").ok();
    lab.script("diff -r --no-dereference tree back && [ $(stat -c %a back/a) = 750 ]").ok();
    assert_eq!(lab.kubectl("exec web -- ls -A /tmp").ok(), "tree");
    lab.nodescope("cp - web:/tmp/-one").stdin("text").ok();
    assert_eq!(lab.nodescope("cp web:/tmp/-one -").ok(), "text");
    assert!(lab.nodescope("cp web:/proc/1/cmdline -").ok().starts_with("sleep"));
    lab.nodescope("cp web:/absent x").fails(2, "/absent does not exist");
    lab.nodescope("cp tree web:/absent/x").fails(2, "there is no such folder");

    let in_pod = |script: &str| lab.kubectl("exec web -- sh -ec").arg(script).ok();
    in_pod(
        "cd /tmp; echo kept >outside; cd tree; chmod 700 a; chmod 600 .hidden; chown 1234 .hidden; ln -s ../outside new",
    );
    lab.script("echo three | tee tree/.hidden >tree/new && nodescope cp tree web:/tmp").ok();
    let merged = in_pod("cd /tmp/tree; cat ../outside new .hidden; stat -c '%a %u' a .hidden");
    assert_eq!(merged, "kept\nthree\nthree\n700 0\n600 1234");
    in_pod("mkdir /tmp/o; ln -s beside /tmp/o/link");
    lab.nodescope("cp - web:/tmp/o/link").stdin("text").ok();
    assert_eq!(in_pod("cat /tmp/o/beside"), "text");

    let run =
        |status| lab.nodescope("probe web -o json").fails(status, "using pods/exec").text().parse::<Value>().unwrap();
    assert_eq!(run(0)["items"][2]["output"], "checked\n");
    lab.kubectl("exec web -- touch /tmp/sick").ok();
    assert_eq!(run(1)["items"][2]["exitStatus"], 1);
}

#[test]
fn a_user_who_is_not_root_receives_folders_that_cannot_be_written() {
    let lab = Lab::shared();
    let _class = start(&lab, "refusing", BUSYBOX, json!({"securityContext": {"runAsUser": 1000}}));
    lab.script("mkdir -p tree/a && echo one >tree/a/x && chmod 555 tree/a tree && nodescope cp tree web:/tmp").ok();
    assert_eq!(lab.kubectl("exec web -- sh -c 'cd /tmp/tree; stat -c %a . a; cat a/x'").ok(), "555\n555\none");
}

#[test]
fn an_image_with_no_shell_is_sent_to_debug() {
    let lab = Lab::shared();
    let _class = start(&lab, "refusing", DISTROLESS, json!({}));
    lab.nodescope("shell web -- ls").fails(125, "nothing was run").fails(125, "debug web -it --target app");
    let debug = format!("debug web -qi --image {BUSYBOX} --target app -- cat /proc/1/root/www/healthz");
    assert_eq!(lab.nodescope(&debug).ok(), "ok");
}
