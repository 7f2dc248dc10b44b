//! The flags of kubectl's `exec`, `cp`, `logs` and `top`, beside kubectl itself.

use std::fs;

use nodescope_tests::{BUSYBOX, Lab, Terminal, chosen_node_name, json::one, wait_for, wait_until};
use serde_json::{Value, json};

/// The pod `web`, with an init container and the containers `app` and `side`.
fn two_containers(lab: &Lab) {
    let container = |name: &str, then: &str| {
        let script = format!("for n in 1 2 3; do echo {name} $n; done; {then}");
        json!({"name": name, "image": BUSYBOX, "command": ["sh", "-c", script], "env": [{"name": "NAME", "value": name}]})
    };
    let containers = [container("app", "exec sleep 100000"), container("side", "exec sleep 100000")];
    lab.create_pod(
        "web",
        BUSYBOX,
        json!({}),
        json!({"initContainers": [container("init", "")], "containers": containers}),
    );
    lab.ready("web");
    wait_until("the lines", || lab.kubectl("logs web --all-containers").ok().lines().count() == 9);
}

/// Runs a script in which `$K` is first kubectl and then nodescope. Both must print the same, and end alike.
#[track_caller]
fn same(lab: &Lab, script: &str) -> String {
    let [theirs, ours] = ["kubectl", "nodescope"].map(|program| lab.script(script).env("K", program).run());
    assert_eq!((ours.status, ours.text()), (theirs.status, theirs.text()), "{script}: {}", ours.stderr);
    ours.text()
}

#[test]
fn every_flag_of_kubectls_reference_is_accepted() {
    let lab = Lab::shared();
    for command in ["exec", "cp", "logs", "top pod", "top node", "port-forward"] {
        let help = lab.kubectl(&format!("{command} --help")).ok();
        let flags = Vec::from_iter(help.lines().filter_map(|line| line.strip_prefix("    -")?.split('=').next()));
        assert!(flags.len() >= 2, "{help}");
        for flag in flags.iter().flat_map(|names| names.split(", -")) {
            // The first word that is not understood is the one that the error names.
            let refusal = lab.nodescope(&format!("{command} -{flag}=1 --no-such-flag")).run().stderr;
            assert!(refusal.contains("'--no-such-flag'") || refusal.contains("invalid value '1'"), "{flag}: {refusal}");
        }
    }
}

#[test]
fn exec_does_what_kubectls_does() {
    let lab = Lab::shared();
    two_containers(&lab);
    lab.script("kubectl get pod web -o yaml >web.yaml; kubectl expose pod web --port 80").ok();
    assert_eq!(same(&lab, "seq 3 | while read n; do $K exec web -- sh -c \"cat; echo $n\"; done"), "1\n2\n3");
    assert_eq!(same(&lab, "echo in | $K exec -i web -- cat; echo no | $K exec --stdin=false web -- cat"), "in");
    assert_eq!(
        same(&lab, "$K exec web -c side -- sh -c 'echo $NAME'; $K exec -q pod/web -- sh -c 'echo $NAME' 2>&1"),
        "side\napp"
    );
    assert_eq!(
        same(&lab, "$K exec -f web.yaml -- hostname; $K exec svc/web --pod-running-timeout 5s -- hostname"),
        "web\nweb"
    );
    same(&lab, "echo piped | $K exec -it web -- sh -c 'tty; cat; exit 9'");
    same(&lab, "$K exec -t web -- tty");
    let terminal = Terminal::open(&lab);
    terminal.enter("nodescope exec -it web -- sh -c 'tty; exit 5'; echo ended $?");
    assert!(terminal.until("ended 5").contains("/dev/pts/"));
}

#[test]
fn logs_prints_what_kubectls_does_and_filters() {
    let lab = Lab::shared();
    two_containers(&lab);
    for flags in [
        "web",
        "web -c side --tail 2",
        "web --tail=-1 --since 1h",
        "web --since-time 2020-01-01T00:00:00Z --limit-bytes 8",
        "web -c init --prefix",
        "web --all-containers=false --ignore-errors --insecure-skip-tls-verify-backend --max-log-requests 3",
        "web --all-containers --prefix | sort",
        "-l app=web -c side --prefix --pod-running-timeout 5s",
        "web --all-pods --prefix -c app",
        "web side --follow=false --previous=false --timestamps=false",
        "web --all-containers --prefix --limit-bytes 7 | grep -o 'web/[a-z]*] [a-z]* 1' | sort",
        "web --timestamps | cut -c1-19",
    ] {
        assert_ne!(same(&lab, &format!("$K logs {flags}")), "");
    }
    let all = lab.nodescope("logs web --all-containers -o json").run().json_lines();
    assert!(
        all.len() == 9
            && all[0]["container"] == "init"
            && all.is_sorted_by_key(|line| line["time"].to_string()[..20].to_owned())
    );
    let picked = lab.nodescope("logs web --all-containers -i '[12]$' -e ^side -e 'app 1'").ok();
    assert_eq!(
        picked.replace(&format!("{}/", lab.namespace), ""),
        "web/init: init 1\nweb/init: init 2\nweb/app: app 2"
    );
    let until = lab.nodescope("logs web --all-containers --until").arg(all[2]["time"].as_str().unwrap()).ok();
    assert_eq!(until.lines().count(), 3, "{until}");
    lab.nodescope("logs web --all-containers --previous").fails(2, "no container has a previous run");
    assert_eq!(lab.nodescope("logs web --limit-bytes 8 -o json").run().json_lines()[1]["message"], "ap");
    lab.nodescope("logs web -i '('").fails(2, "unclosed group");

    let terminal = Terminal::open(&lab);
    terminal.enter("nodescope logs web --all-containers --tail 1; echo ended $?");
    terminal.until("ended 0");
    let screen = terminal.tmux("capture-pane -p -e");
    let colour =
        |name: &str| screen.lines().find_map(|line| Some(line.split_once(&format!("web/{name}:"))?.0.to_owned()));
    assert!(colour("app") != colour("side") && colour("app").unwrap().contains('\x1b'), "{screen}");
}

#[test]
fn following_all_containers_picks_up_a_restart_and_a_container_that_starts_later() {
    let lab = Lab::shared();
    let mounts = json!([{"name": "data", "mountPath": "/data"}]);
    let container = |name: &str, script: &str| json!({"name": name, "image": BUSYBOX, "command": ["sh", "-c", script], "volumeMounts": mounts});
    let init = container("init", "echo waiting; until [ -e /data/go ]; do sleep 0.1; done");
    let app =
        container("app", "[ -e /data/ran ] && echo second && exec sleep 100000; touch /data/ran; echo first; exit 1");
    let spec = json!({"initContainers": [init], "containers": [app], "volumes": [{"name": "data", "emptyDir": {}}]});
    lab.create_pod("web", BUSYBOX, json!({}), spec);
    wait_until("the init container", || lab.kubectl("logs web -c init").run().text() == "waiting");
    lab.nodescope("logs wbe --all-containers -f").fails(2, "wbe");
    let follower = lab.nodescope("logs web --all-containers -f").spawn().until("waiting");
    lab.kubectl("exec web -c init -- touch /data/go").run();
    let lines = follower.until("second").stdout().replace(&format!("{}/", lab.namespace), "");
    assert_eq!(lines, "web/init: waiting\nweb/app: first\nweb/app: second\n");
}

#[test]
fn cp_takes_kubectls_forms_several_sources_and_patterns() {
    let lab = Lab::shared();
    two_containers(&lab);
    lab.script("echo 1 >a.ini; echo 2 >b.ini; echo 3 >'[c].txt'; chmod 666 a.ini").ok();
    let there = "kubectl exec web -c side -- sh -c 'stat -c %a /tmp/x; cat /tmp/x; rm /tmp/x'";
    let pod = format!("{}/web", lab.namespace);
    assert_eq!(same(&lab, &format!("$K -n default cp a.ini {pod}:/tmp/x -c side && {there}")), "666\n1");
    assert_eq!(same(&lab, &format!("$K cp a.ini web:/tmp/x -c side --no-preserve --retries 2 && {there}")), "644\n1");

    lab.nodescope("cp a.ini b.ini [c].txt web:/tmp/cfg").ok();
    let list = |folder: &str| lab.script(&format!("cd {folder}; LC_ALL=C grep -r . | sort")).ok();
    lab.nodescope("cp web:/tmp/c?g/*.ini web:/tmp/cfg/[c].txt all").ok();
    assert_eq!(list("all"), "[c].txt:3\na.ini:1\nb.ini:2");
    lab.nodescope("cp web:/tmp/c*/. -c app contents").ok();
    assert_eq!(list("contents"), list("all"));
    let one = lab.nodescope("cp web:/tmp/cfg/a.* - -c app").run();
    assert_eq!((one.text().as_str(), one.stderr.contains("toolbox")), ("1", false));
    lab.nodescope("cp web:/tmp/cfg/*.ini -").fails(2, "takes one file");
    lab.nodescope("cp web:/tmp/cfg/*.none none").fails(2, "nothing matches");
    lab.nodescope("cp web:/tmp/cfg/*.ini a.ini").fails(2, "");
    assert_eq!(fs::read_to_string(lab.file("a.ini")).unwrap(), "1\n");
    lab.nodescope("cp web:/absent web:/tmp/cfg/a.ini web:/tmp/cfg/[a].ini some").fails(2, "also named a.ini");
    assert_eq!(list("some"), "a.ini:1");
}

#[test]
fn lists_take_kubectls_words_and_formats() {
    let lab = Lab::shared();
    two_containers(&lab);
    lab.create_pod("busy", BUSYBOX, json!({"command": ["sh", "-c", "x=$(seq 900000); sleep 100000; :"]}), json!({}));
    lab.ready("busy");
    let names = |arguments: &str| {
        let table = lab.nodescope(&format!("{arguments} --no-headers=true")).ok();
        Vec::from_iter(table.lines().map(|line| line.split(' ').next().unwrap())).join(" ")
    };
    wait_until("its memory", || names("top pods --sort-by memory") == "busy web");
    assert_eq!(names("top --containers --once --interval 100ms --sort-by=name"), "busy web web web");
    assert_eq!(names("top pod -l app=web --sum --show-swap --use-protocol-buffers"), "web (sum)");
    assert_eq!(names("top po web --containers"), "web web web");
    assert_eq!(names("top pods --field-selector metadata.name=busy"), "busy");
    assert_eq!(names(&format!("top node {} --show-capacity", chosen_node_name())), chosen_node_name());
    assert!(names("top nodes").contains("node2") && names("top pods -A").contains("nodescope/nodescope-agent"));
    for command in ["ps", "top", "top --duration 5s"] {
        lab.nodescope(&format!("{command} -c sied")).fails(2, "no container sied is running");
    }
    assert!(lab.nodescope("why pods -l app=web").ok().contains("No fault"));
    let rows = wait_for("a sample", || lab.nodescope("top web --once -o json").json()["items"].as_array().cloned());
    one(&rows, json!({"total": true, "container": null}));
    one(&rows, json!({"total": false, "container": "side"}));

    let commands =
        ["ps", "ps pod web", "sockets", "ns pods", "net web", "disk", "inspect web", "why pod web", "version"];
    for command in commands {
        let yaml: Value = serde_saphyr::from_str(&lab.nodescope(&format!("{command} -o yaml")).ok()).unwrap();
        let keys = |document: &Value| Vec::from_iter(document.as_object().unwrap().keys().cloned());
        assert_eq!(keys(&yaml), keys(&lab.nodescope(&format!("{command} -o json")).json()), "{command}");
    }
    let processes = lab.nodescope(&format!("ps -n {} --sort-by memory --no-headers", lab.namespace)).ok();
    assert!(processes.contains("busy") && processes.contains("side") && !processes.contains("PID"), "{processes}");
}

#[test]
fn tables_and_packet_lines_fit_a_terminal_of_100_columns() {
    let lab = Lab::shared();
    let name = "checkout-service-7d9f8b6c5d-x2x4z";
    let script = "nc -ll -p 8080 -e cat & while :; do echo hello | nc $(hostname -i) 8080; sleep 0.3; done & sleep 9999 | nc $(hostname -i) 8080";
    lab.create_pod(name, BUSYBOX, json!({"command": ["sh", "-c", script]}), json!({}));
    lab.ready(name);
    let terminal = Terminal::open(&lab);
    terminal.tmux("resize-window -x 100 -y 2000");
    let node = format!("node/{}", chosen_node_name());
    let of_both =
        ["ps", "sockets", "ns", "top --once", "disk", "net"].map(|it| [format!("{it} {name}"), format!("{it} {node}")]);
    let others = [format!("capture {name} --count 5"), "top nodes --once".into(), "sessions".into()];
    for (index, command) in of_both.into_iter().flatten().chain(others).enumerate() {
        terminal.enter(&format!("clear; nodescope {command} 2>/dev/null; echo ended {index} $?"));
        let screen = terminal.until(&format!("ended {index} 0"));
        assert!(screen.lines().all(|line| line.trim_end().chars().count() <= 100), "{command}\n{screen}");
    }
    let report = lab.nodescope(&format!("inspect {name}")).ok();
    assert!(report.lines().position(|line| line.starts_with("Threads")).is_some_and(|line| line < 25), "{report}");
}

#[test]
fn net_resolves_names_as_the_pod_does_and_a_copy_keeps_single_labels() {
    let lab = Lab::shared();
    let dns =
        json!({"nameservers": ["127.0.0.9"], "searches": ["shop.test"], "options": [{"name": "ndots", "value": "3"}]});
    let spec =
        json!({"dnsPolicy": "None", "dnsConfig": dns, "hostAliases": [{"ip": "198.18.9.9", "hostnames": ["db"]}]});
    lab.create_pod("web", BUSYBOX, json!({}), spec);
    lab.ready("web");
    let on_node =
        || lab.nodescope(&format!("shell node/{} -- cat /etc/resolv.conf /etc/hosts", chosen_node_name())).ok();
    let before = on_node();
    assert!(lab.nodescope("shell web --net -- getent ahostsv4 db").ok().starts_with("198.18.9.9"));
    let settings =
        |run: nodescope_tests::Run| std::collections::BTreeSet::from_iter(run.ok().lines().map(String::from));
    assert_eq!(
        settings(lab.nodescope("shell web --net -- cat /etc/resolv.conf")),
        settings(lab.kubectl("exec web -- cat /etc/resolv.conf"))
    );
    assert_eq!(on_node(), before);

    lab.kubectl("label pod web team=shop").ok();
    lab.nodescope("debug web --copy-to copy --keep-label team --image").arg(BUSYBOX).ok();
    assert_eq!(
        [lab.get("pod/copy", ".metadata.labels.team"), lab.get("pod/copy", ".metadata.labels.app")],
        ["shop", ""]
    );
    lab.nodescope("debug web --copy-to other --keep-label taem").fails(125, "no label \"taem\"");
}
