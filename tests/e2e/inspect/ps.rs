use nodescope_tests::{BUSYBOX, Lab, Undo, wait_for, wait_until};
use serde_json::{Value, json};

use super::{find, items, list, main_pid, node, on_node, start};

#[test]
fn a_nodes_processes_agree_with_its_own_ps_and_have_their_pods() {
    let lab = Lab::shared();
    start(&lab, "web", &format!("httpd -f -p 8080 -r {} &", lab.namespace), json!({}), json!({}));
    let all = items(lab.nodescope(&format!("ps node/{}", node())));
    let same_as_ps = |pattern: &str| {
        let line = on_node(&lab, &format!("ps -o pid=,ppid=,args= -p $(pgrep -of '^{pattern}')")).ok();
        let words: Vec<_> = line.split_whitespace().collect();
        let [pid, parent] = [0, 1].map(|index| words[index].parse::<u64>().unwrap());
        find(&all, json!({"node": node(), "pid": pid, "parentPid": parent, "command": words[2..].join(" ")}))
    };
    let httpd = same_as_ps(&format!("httpd.*{}", lab.namespace));
    assert_eq!(json!(["namespace", "pod", "container"].map(|key| &httpd[key])), json!([lab.namespace, "web", "app"]));
    let id = lab.get("pod/web", ".status.containerStatuses[0].containerID");
    assert_eq!(httpd["containerId"], id.trim_start_matches("containerd://"));
    let kubelet = same_as_ps("kubelet");
    assert_eq!((&kubelet["pod"], &kubelet["user"]), (&Value::Null, &json!("root")));

    let sorted = items(lab.nodescope(&format!("ps node/{} --sort memory", node())));
    assert!(sorted.is_sorted_by_key(|item| -item["residentBytes"].as_i64().unwrap()));
    let tree = lab.nodescope("ps web -c app --tree -o wide").ok();
    assert!(tree.contains("PPID") && tree.lines().last().unwrap().contains("└ httpd -f"), "{tree}");
}

#[test]
fn odd_processes_stand_out_and_print_no_control_characters() {
    let lab = Lab::shared();
    let script = r#"name=$(printf '/tmp/a) Z (\033[2J\377'); printf '#!/bin/sh\nkill -STOP $$$$' >"$name"; chmod +x "$name"
        "$name" &
        sh -c 'sleep 1 & exec sleep 99999' &
        while :; do /bin/true & /bin/true; wait $!; usleep 20000; done &"#;
    start(&lab, "odd", script, json!({}), json!({}));
    let table = wait_for("a zombie", || {
        Some(lab.nodescope("ps odd").ok()).filter(|it| it.contains("[sleep]") && it.contains("T stopped"))
    });
    assert!(table.contains("Z zombie") && table.contains(r"/tmp/a) Z (\x1b[2J\xff"), "{table}");
    let stopped = find(&items(lab.nodescope("ps odd")), json!({"state": "T", "pod": "odd"}))["pid"].clone();
    for command in ["ps odd", "ns odd", "sockets odd", "disk odd", &format!("inspect odd --pid {stopped}")] {
        let text = lab.nodescope(command).ok();
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    }
}

#[test]
fn static_pods_and_every_kind_of_container_are_named() {
    let lab = Lab::shared();
    let container = |name: &str| json!({"name": name, "image": BUSYBOX, "command": ["sleep", "100000"]});
    let mut sidecar = container("sidecar");
    sidecar["restartPolicy"] = "Always".into();
    start(&lab, "mixed", "", json!({}), json!({"initContainers": [sidecar]}));
    lab.kubectl(&format!("debug mixed --profile general --image {BUSYBOX} -c visitor -- sleep 100000")).ok();
    lab.create_pod("early", BUSYBOX, json!({}), json!({"nodeName": node(), "initContainers": [container("setup")]}));
    let manifest = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "fixed", "namespace": lab.namespace},
        "spec": {"terminationGracePeriodSeconds": 0, "containers": [container("app")]}});
    let path = format!("/etc/kubernetes/manifests/{}.json", lab.namespace);
    let _removed = Undo::by(on_node(&lab, &format!("rm {path}")));
    on_node(&lab, &format!("cat >/etc/kubernetes/{0} && mv /etc/kubernetes/{0} {path}", lab.namespace))
        .stdin(manifest.to_string())
        .ok();
    for (pod, name) in
        [("mixed", "sidecar"), ("mixed", "visitor"), ("early", "setup"), (&format!("fixed-{}", node()), "app")]
    {
        wait_until(name, || lab.nodescope(&format!("ps {pod} -c {name}")).run().text().contains("sleep 100000"));
        find(&items(lab.nodescope(&format!("ps {pod}"))), json!({"pod": pod, "container": name, "containerPid": 1}));
    }
}

#[test]
fn namespaces_agree_with_lsns_and_a_leaked_one_shows() {
    let lab = Lab::shared();
    start(&lab, "web", "", json!({}), json!({}));
    let _removed = Undo::by(on_node(&lab, &format!("ip netns delete {}", lab.namespace)));
    let leaked: u64 =
        on_node(&lab, &format!("ip netns add {0} && stat -c %i /run/netns/{0}", lab.namespace)).ok().parse().unwrap();
    let all = items(lab.nodescope(&format!("ns node/{}", node())));
    let own = items(lab.nodescope("ns web"));
    let mounts = &find(&all, json!({"inode": leaked, "kind": "net", "processes": 0, "host": false}))["mounts"];
    assert_eq!(*mounts, json!([format!("/run/netns/{}", lab.namespace)]));

    // lsns gives up when some other process ends while it reads.
    let lsns = format!("lsns -J -l -o NS,TYPE,NPROCS,PNS,ONS -p {}", main_pid(&lab, "web"));
    let theirs: Value = wait_for("lsns", || serde_json::from_slice(&on_node(&lab, &lsns).run().stdout).ok());
    assert_eq!(list(&theirs["namespaces"]).len(), 8);
    for it in list(&theirs["namespaces"]) {
        let relative = |key: &str| if it[key] == 0 { Value::Null } else { it[key].clone() };
        let fields = json!({"inode": it["ns"], "kind": it["type"], "ownerInode": relative("ons"), "parentInode": relative("pns")});
        find(&own, fields.clone());
        let ours = find(&all, fields);
        find(list(&ours["members"]), json!({"namespace": lab.namespace, "pod": "web", "container": "app"}));
        match it["type"].as_str().unwrap() {
            "user" | "time" => assert_eq!(ours["host"], true),
            "cgroup" => {}
            _ => assert_eq!((&ours["host"], &ours["processes"]), (&json!(false), &it["nprocs"])),
        }
    }
}

#[test]
fn a_namespace_that_only_a_descriptor_holds_shows_with_its_holder() {
    let lab = Lab::shared();
    let script = format!(
        "ip netns add {0}; exec 7</run/netns/{0}; ip netns delete {0}
        coproc exec unshare --uts sh -c 'echo; read _'; read -u $COPROC; exec 8</proc/$COPROC_PID/ns/uts; echo >&${{COPROC[1]}}; wait
        echo $$ $(stat -Lc %i /proc/$$/fd/[78]) held; read _",
        lab.namespace
    );
    let holder = on_node(&lab, &script).spawn().until("held");
    let numbers = Vec::from_iter(holder.stdout().split(' ').map_while(|word| word.parse::<u64>().ok()));
    let all = items(lab.nodescope(&format!("ns node/{}", node())));
    for (kind, inode) in [("net", numbers[1]), ("uts", numbers[2])] {
        find(&all, json!({"kind": kind, "inode": inode, "processes": 0, "holderPids": [numbers[0]]}));
    }
}

#[test]
fn a_process_whose_first_thread_has_ended_is_alive_and_shares_its_socket() {
    let lab = Lab::shared();
    let exit_thread = if cfg!(target_arch = "x86_64") { 60 } else { 93 };
    let script = format!(
        r#"use threads; use IO::Socket::INET; $| = 1; my $socket = IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1");
        my $child = fork or exit !<STDIN>; threads->create(sub {{ <STDIN>; kill 9, $$ }});
        print $$, " $child ", $socket->sockport, " up\n"; syscall({exit_thread}, 0)"#
    );
    let server = lab.tool(&format!("node {} perl -e", super::number())).arg(script).spawn().until("up");
    let numbers = Vec::from_iter(server.stdout().split(' ').map_while(|word| word.parse::<u64>().ok()));
    let [pid, child, port] = numbers[..] else { panic!("{numbers:?}") };
    wait_until("ps to call it a zombie", || on_node(&lab, &format!("ps -o stat= -p {pid}")).ok().starts_with('Z'));
    let sockets = items(lab.nodescope(&format!("sockets node/{} --listening --port {port}", node())));
    find(&sockets, json!({"pid": pid.min(child), "otherPids": [pid.max(child)]}));
    let it = lab.nodescope(&format!("inspect node/{} --pid {pid} -o json", node())).json();
    assert_ne!(it["state"], "Z");
    find(list(&it["sockets"]), json!({"localPort": port}));
}

#[test]
fn a_reused_pid_is_not_its_former_pods() {
    // This test sets the node's pid counter back, which would disturb other tests.
    let lab = Lab::exclusive();
    start(&lab, "web", "sh -c 'sleep 99998; exit' &", json!({}), json!({}));
    let child = || items(lab.nodescope("ps web")).into_iter().find(|it| it["command"] == "sleep 99998");
    let pid = wait_for("the child", child)["pid"].clone();
    let script = format!(
        "kill {pid}; until [ \"$!\" = {pid} ]; do kill $! 2>/dev/null; echo $(({pid} - 1)) >/proc/sys/kernel/ns_last_pid; cat <&0 & done
        echo reused; wait"
    );
    let _successor = on_node(&lab, &script).spawn().until("reused");
    find(&items(lab.nodescope(&format!("ps node/{}", node()))), json!({"pid": pid, "pod": null}));
    lab.nodescope(&format!("inspect web --pid {pid}")).fails(2, &format!("it has no process {pid}"));
}

#[test]
fn one_process_shows_what_confines_it() {
    let lab = Lab::shared();
    let security = json!({"capabilities": {"drop": ["ALL"], "add": ["NET_RAW"]}, "allowPrivilegeEscalation": false,
        "seccompProfile": {"type": "RuntimeDefault"}});
    let container = json!({"securityContext": security, "resources": {"limits": {"memory": "64Mi"}},
        "env": [{"name": "TOKEN", "value": "hunter2"}]});
    start(&lab, "web", "ulimit -n 77; exec 7>/tmp/held; httpd -f -p 8080 &", container, json!({}));
    let it = lab.nodescope("inspect web -o json").json();
    assert_eq!((&it["pid"], &it["capabilities"]["effective"]), (&main_pid(&lab, "web"), &json!(["CAP_NET_RAW"])));
    assert_eq!(
        json!([it["seccomp"], it["noNewPrivs"], it["cgroupUsage"]["memoryLimitBytes"]]),
        json!(["filter", true, 64 << 20])
    );
    find(list(&it["limits"]), json!({"name": "open files", "soft": 77, "used": 4}));
    find(list(&it["files"]), json!({"fd": 7, "path": "/tmp/held"}));
    find(list(&it["mounts"]), json!({"path": "/proc", "filesystem": "proc"}));
    find(list(&it["namespaces"]), json!({"kind": "net", "host": false}));
    find(list(&it["uidMap"]), json!({"inside": 0, "host": 0}));
    wait_until("its stack", || lab.nodescope("inspect web").ok().contains("nanosleep"));
    assert!(!it.to_string().contains("hunter2"));
    assert!(lab.nodescope("inspect web --env").ok().contains("\nTOKEN=hunter2"));
    let httpd = wait_for("httpd", || items(lab.nodescope("sockets web --listening")).pop());
    let it = lab.nodescope(&format!("inspect node/{} --pid {} -o json", node(), httpd["pid"])).json();
    find(list(&it["sockets"]), json!({"localPort": 8080, "state": "listen", "pod": "web"}));
}

#[test]
fn a_pod_with_no_process_still_has_its_network() {
    let lab = Lab::exclusive();
    let address = start(&lab, "idle", "", json!({}), json!({}));
    // With the kubelet frozen, nothing replaces the sandbox.
    let _frozen = lab.freeze(super::number(), "kubelet");
    for process in items(lab.nodescope("ps idle")) {
        on_node(&lab, &format!("kill -KILL {}", process["pid"])).ok();
    }
    wait_until("its processes to go", || items(lab.nodescope("ps idle")).is_empty());
    let shows = |command: &str, text: &str| lab.nodescope(command).run().text().contains(text);
    wait_until("its address", || shows("net idle --window 0", &address));
    // Once the runtime has noticed that the sandbox stopped, no packet will pass there again.
    wait_until("a refusal", || lab.nodescope("shell idle --net -- true").run().stderr.contains("no running process"));
    let name = format!("{}/idle", lab.namespace);
    for command in ["ns --kind net", "net --window 0"] {
        wait_until(command, || shows(&format!("{command} node/{}", node()), &name));
    }
}

#[test]
fn every_command_answers_and_names_the_pod_with_the_runtime_and_the_kubelet_frozen() {
    let lab = Lab::exclusive();
    start(&lab, "web", "httpd -p 8080", json!({}), json!({}));
    let _frozen = ["containerd", "kubelet"].map(|daemon| lab.freeze(super::number(), daemon));
    for command in ["ps", "ns", "sockets", "top --once", "disk", "net --window 0"] {
        for target in ["web".into(), format!("node/{}", node())] {
            let text = lab.nodescope(&format!("{command} {target}")).ok();
            assert!(text.contains(&format!("{}/web", lab.namespace)), "{command}: {text}");
        }
    }
    assert_eq!(lab.nodescope("inspect web -o json").json()["container"], "app");
    assert_eq!(lab.nodescope("logs web").ok(), "started");
}

#[test]
fn a_process_in_a_user_namespace_shows_both_uids_and_its_files() {
    let lab = Lab::shared();
    // The lab's runtime is too old for `hostUsers: false`, so the container makes the namespace itself.
    let command = json!(["unshare", "--user", "--map-root-user", "sh", "-c", "echo mine >/tmp/own; exec sleep 100000"]);
    let app = json!({"command": command, "securityContext": {"runAsUser": 1234}});
    lab.create_pod("web", nodescope_tests::BUSYBOX, app, json!({"nodeName": super::node()}));
    lab.ready("web");
    let main = || find(&items(lab.nodescope("ps web -c app")), json!({"containerPid": 1})).clone();
    let main = nodescope_tests::wait_for("the command", || Some(main()).filter(|it| it["command"] == "sleep 100000"));
    assert_eq!((&main["uid"], &main["containerUid"]), (&json!(1234), &json!(0)));
    // crun joins that namespace, which has no user 1234, so kubectl cannot get in either.
    match lab.kubectl("exec web -- true").succeeds() {
        true => assert_eq!(lab.nodescope("cp web:/tmp/own -").ok(), "mine"),
        false => drop(lab.nodescope("cp web:/tmp/own -").fails(2, "setresuid to `1234`")),
    }
}
