//! Commands and copies over a link with a round trip of 50 ms, beside kubectl on the same link.

use std::{
    fs, io,
    io::Read,
    net::{Shutdown, TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use nodescope_tests::{BUSYBOX, FarLink, Lab, random_bytes, wait_until};
use serde_json::json;

use crate::{
    measure::{median, median_seconds, row, time},
    shell::{compare, kubectl_debug},
};

const ROUND_TRIP: Duration = Duration::from_millis(50);
const UNLIMITED: FarLink = FarLink { round_trip: ROUND_TRIP, bytes_per_second: f64::INFINITY };
/// 400 Mbit/s. Without a limit, this machine's cores would be what is measured.
const LIMITED: FarLink = FarLink { round_trip: ROUND_TRIP, bytes_per_second: 50e6 };
const FILE_BYTES: usize = 400_000_000;
const SMALL_FILES: usize = 20_000;
const ROUNDS: usize = 3;

fn commands(lab: &Lab) {
    let on_node = || lab.nodescope("shell node/node1 -- hostname");
    let first = median_seconds(7, "node1", || {
        let _ = fs::remove_dir_all(lab.file("cache"));
        on_node()
    });
    let ours = median_seconds(15, "node1", on_node);
    let exec = median_seconds(15, "web", || lab.kubectl("exec web -- hostname"));
    compare("A command on a node, with a cached key", ours, "kubectl exec", exec, Some(1.5));
    let trips = ours / ROUND_TRIP.as_secs_f64();
    println!("| The same, in round trips | {trips:.1} | | | 5.5, {} |", if trips <= 5.5 { "met" } else { "MISSED" });
    compare("The same, with nothing cached", first, "kubectl exec", exec, None);
    let in_pod = median_seconds(15, "web", || lab.nodescope("shell web -- hostname"));
    compare("A command in a pod", in_pod, "kubectl exec", exec, Some(1.0));
    compare("A command on a node", ours, "kubectl debug node/", kubectl_debug(lab, "node/node1 -- hostname"), None);
    lab.pod("spare", BUSYBOX);
    compare(
        "A command in a pod",
        in_pod,
        "kubectl debug --target",
        kubectl_debug(lab, "spare --target app -- hostname"),
        None,
    );
    for (state, pod, expected) in [("healthy", "web", "No fault"), ("crashing", "crash", "/etc/absent")] {
        let why = median_seconds(7, expected, || lab.script(&format!("nodescope why {pod} || [ $? = 1 ]")));
        let peer =
            median_seconds(7, "Events:", || lab.script(&format!("kubectl describe pod {pod} && kubectl logs {pod}")));
        compare(&format!("`why` on a {state} pod"), why, "kubectl describe; kubectl logs", peer, Some(1.0));
    }
}

/// The median time of each script. They take turns, and `check` looks at what each has made and removes it.
fn take_turns(lab: &Lab, scripts: [&str; 2], check: &impl Fn()) -> [f64; 2] {
    let once = |script| (time(lab.script(script)).0, check()).0;
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| scripts.map(once)));
    [0, 1].map(|index| median(rounds.iter().map(|round| round[index])))
}

/// How long the link itself takes for the file, on a connection that is open already.
fn bare_seconds(link: FarLink) -> f64 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut near = TcpStream::connect(link.to(listener.local_addr().unwrap())).unwrap();
    let (mut far, _) = listener.accept().unwrap();
    let start = Instant::now();
    thread::spawn(move || {
        let mut zeros = io::BufReader::with_capacity(1 << 20, io::repeat(0).take(FILE_BYTES as u64));
        io::copy(&mut zeros, &mut near).and_then(|_| near.shutdown(Shutdown::Write))
    });
    let received = io::copy(&mut io::BufReader::with_capacity(1 << 20, &mut far), &mut io::sink()).unwrap();
    assert_eq!(received, FILE_BYTES as u64);
    start.elapsed().as_secs_f64()
}

fn copies(lab: &Lab, data: &str) {
    let rate = |seconds: f64| format!("{:.0} MB/s", FILE_BYTES as f64 / 1e6 / seconds);
    let same_as = |original: &str, copy: String| {
        let script = format!("diff -r {original} {copy} && rm -r {copy}");
        move || drop(lab.script(&script).ok())
    };
    let (uploaded, downloaded) = (same_as("big", format!("{data}/up")), same_as("big", "down".into()));
    let big: [(_, _, &dyn Fn()); 3] = [
        ("Upload", ["nodescope cp big web:/data/up", "kubectl cp big web:/data/up"], &uploaded),
        ("Download", ["nodescope cp web:/data/big down", "kubectl cp web:/data/big down"], &downloaded),
        (
            "Standard input",
            // Without `true`, the command's stdout closes, and kubectl then cuts its input short with status 0.
            [
                "nodescope shell web -- sh -c 'cat >/data/up && true' <big",
                "kubectl exec -i web -- sh -c 'cat >/data/up && true' <big",
            ],
            &uploaded,
        ),
    ];
    for (measure, scripts, check) in big {
        let [ours, peer] = take_turns(lab, scripts, &check);
        row(
            &format!("{measure}, with no limit on the rate"),
            &rate(ours),
            &format!("kubectl {}", rate(peer)),
            peer / ours,
            Some(1.0),
        );
    }
    let up = take_turns(
        lab,
        ["nodescope cp small web:/data/up", "kubectl cp small web:/data/up"],
        &same_as("small", format!("{data}/up")),
    );
    compare("20,000 small files, up", up[0], "kubectl cp", up[1], Some(2.0));
    let down = take_turns(
        lab,
        ["nodescope cp web:/data/small down", "kubectl cp web:/data/small down"],
        &same_as("small", "down".into()),
    );
    compare("20,000 small files, down", down[0], "kubectl cp", down[1], Some(2.0));

    LIMITED.apply_to(lab);
    lab.nodescope("shell web -- true").ok();
    let bare = bare_seconds(LIMITED);
    for (measure, [script, _], check) in &big[..2] {
        let ours = (time(lab.script(script)).0, check()).0;
        let share = bare / ours;
        let verdict = if share >= 0.9 { "met" } else { "MISSED" };
        println!(
            "| {measure} at 400 Mbit/s | {} | The bare link {} | {share:.2}× | 0.9×, {verdict} |",
            rate(ours),
            rate(bare)
        );
    }
}

pub fn run(lab: &Lab) {
    let data = format!("/tmp/{}", lab.namespace);
    let volumes = json!({"volumes": [{"name": "data", "hostPath": {"path": data, "type": "DirectoryOrCreate"}}]});
    lab.create_pod("web", BUSYBOX, json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}), volumes);
    lab.create_pod("crash", BUSYBOX, json!({"command": ["cat", "/etc/absent"]}), json!({"restartPolicy": "Never"}));
    lab.ready("web");
    wait_until("the crash", || lab.get("pod/crash", ".status.phase") == "Failed");
    UNLIMITED.apply_to(lab);
    commands(lab);

    let data = Lab::state(&format!("node1{data}")).display().to_string();
    fs::write(lab.file("big"), random_bytes(1, FILE_BYTES / 10).repeat(10)).unwrap();
    for (index, bytes) in random_bytes(2, SMALL_FILES * 1000).chunks(1000).enumerate() {
        let folder = lab.file(&format!("small/{}", index / 200));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(index.to_string()), bytes).unwrap();
    }
    lab.script(&format!("cp -r big small {data}/")).ok();
    copies(lab, &data);
    fs::remove_dir_all(data).unwrap();
}
