use nix::sys::signal::Signal;
use nodescope_tests::{BUSYBOX, Lab, Undo, wait_until};
use serde_json::json;

use super::{node, on_node, start};

#[test]
fn a_pods_log_is_what_kubectl_shows() {
    let lab = Lab::shared();
    start(&lab, "web", r"seq 500; head -c 40000 /dev/zero | tr '\0' x; echo; printf 'a\tb\n\n'", json!({}), json!({}));
    for options in ["", "--since 1h", "--tail 3", "--tail 0"] {
        assert_eq!(
            lab.nodescope(&format!("logs web {options}")).ok(),
            lab.kubectl(&format!("logs web {options}")).ok()
        );
    }
    assert!(lab.nodescope("logs web --tail 5").ok().starts_with("500\nxxx"));
    assert_eq!(lab.nodescope("logs web --since 2100-01-01T00:00:00Z").ok(), "");
    let last = lab.nodescope("logs web --tail 1 -o json").json();
    assert_eq!(json!([last["message"], last["stream"], last["container"]]), json!(["started", "stdout", "app"]));
    lab.nodescope("logs web --previous").fails(2, "no log of an earlier run");
    let following = lab.nodescope("logs web -f --tail 1").spawn().until("started");
    following.signal(Signal::SIGINT);
    following.finish().ok();
    let partly = lab.nodescope("logs web absent -f --tail 1").spawn().until("started");
    partly.signal(Signal::SIGINT);
    partly.finish().fails(2, "absent");
    lab.nodescope("logs web -f --duration 100ms").ok();
    assert!(lab.nodescope("top web --duration 1ms").ok().contains("/web"));
    lab.nodescope("logs web --kernel").fails(2, "are for nodes");
}

#[test]
fn the_lines_of_several_pods_come_in_the_order_of_kubectls_times() {
    let lab = Lab::shared();
    let script = "while :; do echo $HOSTNAME $((n += 1)); sleep 0.2; done";
    for name in ["one", "two"] {
        lab.create_pod(name, BUSYBOX, json!({"command": ["sh", "-c", script]}), json!({"nodeName": node()}));
    }
    lab.create_pod("quiet", BUSYBOX, json!({}), json!({"nodeName": node()}));
    ["one", "two", "quiet"].iter().for_each(|name| drop(lab.ready(name)));
    wait_until("some lines of each", || lab.nodescope("logs one two").ok().matches(" 9\n").count() == 2);

    let ours = lab.nodescope("logs one two quiet -o json").run().json_lines();
    let ours = Vec::from_iter(ours.iter().map(|line| line["message"].as_str().unwrap()));
    let theirs = ["one", "two"].map(|name| lab.kubectl(&format!("logs {name} --timestamps")).ok()).join("\n");
    let mut theirs = Vec::from_iter(theirs.lines().map(|line| line.split_once(' ').unwrap()));
    theirs.sort_by_key(|(time, _)| time.parse::<jiff::Timestamp>().unwrap());
    theirs.retain(|(_, message)| ours.contains(message));
    assert_eq!(ours, Vec::from_iter(theirs.into_iter().map(|(_, message)| message)));

    // The quiet pod holds no line back for good.
    drop(lab.nodescope("logs one two quiet -f --tail 0").spawn().until("one: one").until("two: two"));
}

/// Tells a container to end, and waits until the pod's `field` is `ended`.
/// The status of `kubectl exec` is ignored, since its process may be killed with the container.
fn end_container(lab: &Lab, pod: &str, field: &str, ended: &str) {
    wait_until("the kubelet to see the container end", || {
        println!("{}", lab.kubectl(&format!("exec {pod} -- touch /tmp/end")).run().stderr);
        lab.get(&format!("pod/{pod}"), field) == ended
    });
}

#[test]
fn following_goes_on_across_a_restart_and_the_previous_run_stays_readable() {
    let lab = Lab::shared();
    let script = r"if [ -e /data/ran ]; then echo second; exec sleep 100000; fi
        touch /data/ran; printf 'first \033[2J\n'; until [ -e /tmp/end ]; do sleep 0.2; done";
    let container = json!({"command": ["sh", "-c", script], "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    lab.create_pod(
        "web",
        BUSYBOX,
        container,
        json!({"nodeName": node(), "volumes": [{"name": "data", "emptyDir": {}}]}),
    );
    lab.ready("web");
    let following = lab.nodescope("logs web -f").spawn().until("first");
    end_container(&lab, "web", ".status.containerStatuses[0].restartCount", "1");
    let following = following.until("second");
    let previous = lab.nodescope("logs web --previous").run();
    // The kubelet's garbage collector removes the first run if it comes by while the second is starting.
    if previous.status == 0 || on_node(&lab, &format!("ls /var/log/pods/{}_web_*/app/0.log", lab.namespace)).succeeds()
    {
        assert_eq!(previous.ok(), "first \x1b[2J");
    } else {
        previous.fails(2, "no log of an earlier run");
    }
    lab.kubectl("delete pod web").ok();
    assert_eq!(following.finish().ok(), "first \x1b[2J\nsecond");
}

#[test]
fn following_ends_when_the_pod_has_finished() {
    let lab = Lab::shared();
    let container =
        json!({"command": ["sh", "-c", "echo first; until [ -e /tmp/end ]; do sleep 0.2; done; echo last"]});
    lab.create_pod("job", BUSYBOX, container, json!({"nodeName": node(), "restartPolicy": "Never"}));
    lab.ready("job");
    let following = lab.nodescope("logs job -f").spawn().until("first");
    end_container(&lab, "job", ".status.phase", "Succeeded");
    assert_eq!(following.finish().ok(), "first\nlast");
    assert_eq!(lab.nodescope("logs job -f").ok(), "first\nlast");
    assert!(lab.nodescope("disk job").ok().contains("writable-layer app"));

    let failing = json!({"command": ["sh", "-c", "echo broken; exit 1"]});
    lab.create_pod("failed", BUSYBOX, failing, json!({"nodeName": node(), "restartPolicy": "Never"}));
    start(&lab, "web", "true", json!({}), json!({}));
    wait_until("it to fail", || lab.get("pod/failed", ".status.phase") == "Failed");
    lab.kubectl("label pods --all set=all").ok();
    let messages = lab.nodescope("logs -l set=all -o json").run();
    let mut ours =
        Vec::from_iter(messages.json_lines().iter().map(|line| line["message"].as_str().unwrap().to_owned()));
    let mut theirs = Vec::from_iter(lab.kubectl("logs -l set=all").ok().lines().map(String::from));
    ours.sort();
    theirs.sort();
    assert_eq!((messages.status, ours.len(), &ours), (0, 4, &theirs));
}

#[test]
fn a_nodes_file_is_followed_across_rotation_and_truncation() {
    let lab = Lab::shared();
    let path = format!("/var/log/{}.log", lab.namespace);
    let _removed = Undo::by(on_node(&lab, &format!("rm {path}*")));
    on_node(&lab, &format!("seq 100 >{path}")).ok();
    let logs = |options: &str| lab.nodescope(&format!("logs node/{} {options}", node()));
    logs(&format!("--file {path} --since 1h")).fails(2, "use --tail");
    let mut following = logs(&format!("--file {path} -f --tail 2")).spawn().until("100");
    for (script, last) in [
        ("echo late >>F; mv F F.1; echo rotated-anew >F", "anew"),
        ("echo straggler >>F.1", "straggler"),
        ("echo cut >F", "cut"),
        ("echo rewritten-longer >F", "longer"),
    ] {
        on_node(&lab, &script.replace('F', &path)).ok();
        following = following.until(last);
    }
    assert_eq!(following.stdout(), "99\n100\nlate\nrotated-anew\nstraggler\ncut\nrewritten-longer\n");
    logs("--file /dev/zero").fails(2, "not a regular file");
    logs("").fails(2, "add --kernel");
    assert!(lab.nodescope("logs --all-nodes --file /etc/hostname").ok().contains(&format!("{0}: {0}", node())));
}

#[test]
fn a_mount_that_hangs_while_following_is_an_error() {
    let lab = Lab::shared();
    // The mount is FUSE with no server, and only this script sees it.
    let script = "mkdir disk; echo first >disk/log; nodescope logs --local --file $PWD/disk/log -f >out &
        until [ -s out ]; do sleep 0.1; done
        exec 3<>/dev/fuse; mount -i -c -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 silent $PWD/disk; wait $!";
    lab.command("unshare", "--mount bash -ec").arg(script).fails(2, "is on a mount that does not answer");
}
