//! `forward`, beside `kubectl port-forward`.

use std::{
    io::{ErrorKind, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    thread,
};

use nix::sys::signal::Signal;
use nodescope_tests::{BUSYBOX, Lab, PATIENCE, Run, Running, chosen_node, chosen_node_name, random_bytes, wait_until};
use serde_json::{Value, json};

/// Echoes on port 7, serves HTTP on port 81 of loopback alone, and says its name on port 80.
const SERVERS: &str = "nc -ll -p 7 -e cat & httpd -p 127.0.0.1:81 -h /etc; exec nc -ll -p 80 -e hostname";

fn servers() -> Value {
    json!({"name": "app", "image": BUSYBOX, "command": ["sh", "-c", SERVERS], "ports": [{"name": "name", "containerPort": 80}],
        "readinessProbe": {"tcpSocket": {"port": 80}, "periodSeconds": 1}})
}

fn start_pod(lab: &Lab) {
    lab.create_pod("web", BUSYBOX, servers(), json!({}));
    lab.ready("web");
}

/// Returns the local port that leads to each of `remote`.
fn start<const N: usize>(run: Run, remote: [u16; N]) -> (Running, [u16; N]) {
    let running = run.spawn().until(&format!("-> {}\n", remote[N - 1]));
    let local = |remote| {
        let text = running.stdout();
        let mut ports = text.lines().filter_map(|line| line.strip_prefix("Forwarding from 127.0.0.1:"));
        ports.find_map(|line| line.strip_suffix(&format!(" -> {remote}"))).expect(&text).parse().unwrap()
    };
    let ports = remote.map(local);
    (running, ports)
}

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn answer(port: u16) -> std::io::Result<String> {
    let mut text = String::new();
    connect(port).read_to_string(&mut text).map(|_| text.trim().into())
}

fn echoes(port: u16, bytes: &[u8]) -> bool {
    let (stream, mut back) = (connect(port), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write)));
        (&stream).read_to_end(&mut back).unwrap();
    });
    back == bytes
}

#[test]
fn bytes_are_exact_and_a_failed_or_stalled_connection_holds_up_no_other() {
    let lab = Lab::shared();
    start_pod(&lab);
    let (forward, [echo, closed, name]) = start(lab.nodescope("forward web :7 :9 :name"), [7, 9, 80]);
    assert_eq!(answer(closed).unwrap_err().kind(), ErrorKind::ConnectionReset);
    let forward = forward.until("cannot connect to port 9");

    let mut stalled = connect(echo);
    stalled.set_write_timeout(Some(std::time::Duration::from_millis(500))).unwrap();
    while stalled.write(&[0; 1 << 20]).is_ok() {}
    assert!(echoes(echo, &random_bytes(1, 20 << 20)));
    let held = Vec::from_iter((0..20).map(|_| connect(echo)));
    assert_eq!(answer(name).unwrap(), "web");
    drop(held);

    lab.kubectl("delete pod web --wait=false").ok();
    forward.finish().fails(2, "has gone");
}

#[test]
fn ports_and_addresses_are_kubectls_but_only_on_loopback() {
    let lab = Lab::shared();
    start_pod(&lab);
    lab.kubectl("expose pod web --port 18471 --target-port name").ok();
    for arguments in ["svc/web 18471", "pod/web 18472:name --address 127.0.0.1", "web 18473:80 --address localhost"] {
        let printed = ["kubectl", "nodescope"].map(|program| {
            let command = lab.command(program, &format!("port-forward {arguments} --pod-running-timeout 5s"));
            let (running, [port]) = start(command, [80]);
            assert_eq!(answer(port).unwrap(), "web");
            running.signal(Signal::SIGINT);
            Vec::from_iter(running.finish().ok().lines().filter(|line| line.starts_with("Forw")).map(String::from))
        });
        assert_eq!(printed[0], printed[1]);
    }
    lab.nodescope("forward web :80 --address 0.0.0.0").fails(2, "not on loopback");
    lab.nodescope("forward svc/web :80").fails(2, "its TCP ports: 18471");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    lab.nodescope(&format!("forward web {}:80", taken.local_addr().unwrap().port())).fails(2, "another local port");

    let (user, looker) = (lab.user_with(&["exec"]), lab.user_with(&["inspect"]));
    let (_allowed, [port]) = start(lab.nodescope(&format!("{user} forward web :80")), [80]);
    assert_eq!(answer(port).unwrap(), "web");
    lab.nodescope(&format!("{looker} forward web :80")).fails(2, "exec");
    lab.create_pod("host", BUSYBOX, json!({}), json!({"hostNetwork": true}));
    lab.ready("host");
    lab.nodescope(&format!("{user} forward host :10248")).fails(2, "shares the node's network");
}

#[test]
fn it_moves_to_a_workloads_next_pod() {
    let lab = Lab::shared();
    let labels = json!({"app": "web"});
    let spec = json!({"nodeName": chosen_node_name(), "terminationGracePeriodSeconds": 0, "containers": [servers()]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}});
    lab.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}));
    let (forward, [port]) = start(lab.nodescope("forward deploy/web :80 --pod-running-timeout 2m"), [80]);
    let mut names = Vec::new();
    for change in ["rollout restart deploy/web", "delete pod -l app=web --wait=false", "delete deploy web"] {
        wait_until("a new pod's answer", || {
            answer(port).ok().filter(|name| !names.contains(name)).map(|name| names.push(name)).is_some()
        });
        lab.kubectl(change).ok();
    }
    forward.finish().fails(2, "now forwarding to");
}

#[test]
fn it_reaches_a_pod_and_the_nodes_loopback_with_the_kubelet_frozen() {
    let lab = Lab::exclusive();
    start_pod(&lab);
    let _thawed = lab.freeze(chosen_node(), "kubelet");
    // The second is kube-proxy's.
    for (target, remote, path, body) in [("web", 81, "hostname", "web"), ("node/node1", 10249, "healthz", "ok")] {
        let (_forward, [port]) = start(lab.nodescope(&format!("forward {target} :{remote}")), [remote]);
        assert_eq!(lab.command("busybox", &format!("wget -Y off -qO- http://127.0.0.1:{port}/{path}")).ok(), body);
    }
}
