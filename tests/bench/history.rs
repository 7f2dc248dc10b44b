//! The recorder on a full node beside atop, what it costs bystanders, and its memory under churn.

use std::{fs, thread, time::Duration};

use jiff::Timestamp;
use nodescope_tests::{AGENT_PROCESS, BUSYBOX, Lab, Undo, actor, number_from_env, wait_for, wait_until};
use serde_json::{Value, json};

use crate::measure::{act, agent_with_maps_mib, median, median_seconds, milliseconds, row};

const FOLDER: &str = "/var/lib/nodescope/history";
/// With the agent's, that is the kubelet's limit of 110.
const PODS: usize = 109;
/// With each pod's pause process and shim, that is 1,000 on the node.
const PROCESSES_PER_POD: usize = 7;
const CAP_BYTES: u64 = 256 << 20;
const DAY_SECONDS: f64 = 86_400.0;
const MEMORY_TARGET_MIB: f64 = 32.0;

fn number(lab: &Lab, script: &str) -> f64 {
    lab.on_node(1, script).ok().parse().unwrap()
}

/// It includes the threads that have ended.
fn cpu_seconds(lab: &Lab, pid: &str) -> f64 {
    number(lab, &format!("awk '{{print ($14 + $15) / 100}}' /proc/{pid}/stat"))
}

/// Kills the agent, and has its successor find in its folder whatever `prepare` leaves there.
fn restart_agent(lab: &Lab, prepare: impl FnOnce()) {
    lab.on_node(1, &format!("kill -STOP {AGENT_PROCESS} && rm -f {FOLDER}/*")).ok();
    prepare();
    lab.on_node(1, &format!("kill -KILL {AGENT_PROCESS}")).ok();
    lab.kubectl(&format!("-n nodescope delete pod {}", lab.agent_pod(1))).ok();
    wait_until("a new agent", || lab.nodescope("ps node/node1 --no-fallback").succeeds());
}

fn fill_node(lab: &Lab) {
    for pod in 0..PODS {
        let limits = (pod % 2 == 0).then(|| json!({"cpu": "1", "memory": "256Mi"}));
        let resources = json!({"limits": limits, "requests": {"cpu": "1m", "memory": "1Mi"}});
        let command = ["/actors/actor", "serve", &PROCESSES_PER_POD.to_string()];
        actor::create_pod(lab, &format!("web-{pod}"), json!({"command": command, "resources": resources}), json!({}));
    }
    (0..PODS).for_each(|pod| drop(lab.ready(&format!("web-{pod}"))));
}

/// Returns the recorder's first segment, and the parts of its name.
fn record_beside_atop(lab: &Lab) -> (Vec<u8>, Vec<String>) {
    // Without these, atop would switch on process accounting and the CPU's counters.
    let atop = "cd /tmp && rm -f atop.raw && echo 'perfevents disable' >.atoprc && HOME=/tmp ATOPACCT= exec atop -w atop.raw 5";
    let _running = lab.on_node(1, atop).spawn();
    thread::sleep(Duration::from_secs(20));
    let pids = [AGENT_PROCESS, "$(pgrep -ox atop)"].map(|pid| lab.on_node(1, &format!("echo {pid}")).ok());
    let _stop = Undo::by(lab.on_node(1, &format!("kill {}", pids[1])));
    let state = || (pids.each_ref().map(|pid| cpu_seconds(lab, pid)), number(lab, "stat -c %s /tmp/atop.raw"));
    let (began, (cpu_before, size_before)) = (Timestamp::now(), state());
    let mut most_mib: f64 = 0.0;
    let name = loop {
        thread::sleep(Duration::from_secs(20));
        most_mib = most_mib.max(agent_with_maps_mib(lab));
        if let Some(name) = lab.on_node(1, &format!("ls {FOLDER}")).ok().lines().find(|it| it.ends_with(".segment")) {
            break name.to_owned();
        }
    };
    let (seconds, (cpu, size)) = (Timestamp::now().duration_since(began).as_secs_f64(), state());
    let [ours, theirs] = [0, 1].map(|at| (cpu[at] - cpu_before[at]) / seconds * 100.0);
    let what = format!("CPU, with 110 pods and {} processes", number(lab, "ps -e --no-headers | wc -l"));
    row(&what, &format!("{ours:.2}% of a core"), &format!("atop {theirs:.2}%"), theirs / ours, Some(1.0));
    row("The same", &format!("{ours:.2}% of a core"), "the target, 1%", 1.0 / ours, Some(1.0));
    let atop_mib = number(lab, &format!("awk '/^VmRSS/ {{print $2 / 1024}}' /proc/{}/status", pids[1]));
    let peer = format!("the target, 32 MiB; atop {atop_mib:.1} MiB");
    row("Memory, with maps", &format!("{most_mib:.1} MiB at most"), &peer, MEMORY_TARGET_MIB / most_mib, Some(1.0));

    let segment = lab.on_node(1, &format!("cat {FOLDER}/{name}")).run().stdout;
    let parts = Vec::from_iter(name.trim_end_matches(".segment").split('_').map(String::from));
    let daily = segment.len() as f64 / (length_ms(&parts) as f64 / 1000.0) * DAY_SECONDS / 1e6;
    let peer = format!("the target, 100 MB; atop {:.0} MB", (size - size_before) / seconds * DAY_SECONDS / 1e6);
    row("Disk for a day", &format!("{daily:.0} MB"), &peer, 100.0 / daily, Some(1.0));
    (segment, parts)
}

fn length_ms(name_parts: &[String]) -> i64 {
    name_parts[3].parse::<i64>().unwrap() - name_parts[2].parse::<i64>().unwrap()
}

/// A segment's time is that in its name, so copies of one fill the store up to the present.
fn read_full_store(lab: &Lab, segment: &[u8], name_parts: &[String]) {
    let (copies, length) = ((CAP_BYTES / segment.len() as u64) as i64, length_ms(name_parts));
    fs::write(Lab::state("node1/tmp/segment"), segment).unwrap();
    restart_agent(lab, || {
        let first = Timestamp::now().as_millisecond() - copies * length;
        let name = |n| format!("{n:010}_{}_{}_{}.segment", name_parts[1], first + n * length, first + (n + 1) * length);
        let names = Vec::from_iter((0..copies).map(name)).join("\n");
        lab.on_node(1, &format!("cd {FOLDER} && xargs -n 1 cp /tmp/segment && sync -f .")).stdin(names).ok();
    });
    thread::sleep(Duration::from_secs(10));
    for (what, since, hours, target) in [("hour", "1h", 1.0, 0.15), ("day, from a full store", "24h", 24.0, 0.5)] {
        let history = lab.nodescope(&format!("history web-50 --since {since} -o json")).json();
        let points = history["series"][0]["points"].as_array().unwrap();
        assert!(points.iter().map(|point| point["seconds"].as_f64().unwrap()).sum::<f64>() > hours * 3400.0);
        let seconds = median_seconds(15, "memory", || lab.nodescope(&format!("history web-50 --since {since}")));
        let peer = format!("the target, {}", milliseconds(target));
        row(&format!("One pod's last {what}"), &milliseconds(seconds), &peer, target / seconds, Some(1.0));
    }
    restart_agent(lab, || {});
}

pub fn run(lab: &Lab) {
    fill_node(lab);
    restart_agent(lab, || {});
    let (segment, name_parts) = record_beside_atop(lab);
    read_full_store(lab, &segment, &name_parts);
}

/// The lab's agents share one kernel, so all stop recording. Another then comes and goes between the rounds.
pub fn run_bystanders(lab: &Lab) {
    const ROUNDS: usize = 41;
    let _restore = Undo::by(lab.nodescope("install --agent-flag ''"));
    lab.nodescope("install --agent-flag=--no-history").ok();
    actor::create_pod(lab, "bystander", json!({}), json!({}));
    lab.ready("bystander");
    lab.on_node(1, "cat >/tmp/recorder && chmod 755 /tmp/recorder")
        .stdin(fs::read(nodescope_tests::program("nodescope-agent")).unwrap())
        .ok();
    let measure = || ["copy 1000000", "fork 4000"].map(|work| act(lab, "bystander", work));
    let round = |_| {
        let alone = measure();
        let serve = "exec /tmp/recorder serve --socket /tmp/recorder.sock --history-folder /tmp/recorded";
        let running = lab.on_node(1, serve).spawn();
        let pid = wait_for("its programs", || {
            let ready = "pid=$(pgrep -x recorder) && grep -q tp_name /proc/$pid/fdinfo/* && echo $pid";
            Some(lab.on_node(1, ready).run().text()).filter(|pid| !pid.is_empty())
        });
        // It checks its other programs once, which hooks system calls for a moment.
        thread::sleep(Duration::from_secs(1));
        let beside = measure();
        lab.on_node(1, &format!("kill {pid}")).ok();
        running.finish();
        (beside, alone)
    };
    let rounds = Vec::from_iter((0..ROUNDS).map(round));
    for (at, what, allowed) in [(0, "syscall", 0.99), (1, "fork", 0.97)] {
        let ratio = median(rounds.iter().map(|(beside, alone)| alone[at] / beside[at]));
        let ours = format!("{:+.1}% time", (1.0 / ratio - 1.0) * 100.0);
        row(&format!("A {what}-bound bystander"), &ours, "with no recorder", ratio, Some(allowed));
    }
}

/// Pods of many containers that end at once give the most starts a second. One in five fails.
pub fn run_churn(lab: &Lab) {
    const CONTAINERS: usize = 25;
    const PODS_AT_ONCE: usize = 4;
    let starts = number_from_env("LAB_CHURN_STARTS", 10_000);
    let container = |n: usize| json!({"name": format!("c{n}"), "image": BUSYBOX, "command": [if n % 5 == 4 { "false" } else { "true" }]});
    let spec = json!({"restartPolicy": "Never", "containers": Value::from_iter((0..CONTAINERS).map(container))});
    let rounds = starts.div_ceil(CONTAINERS * PODS_AT_ONCE);
    let mut samples = Vec::new();
    for round in 0..rounds {
        (0..PODS_AT_ONCE).for_each(|pod| lab.create_pod(&format!("p{round}-{pod}"), BUSYBOX, json!({}), spec.clone()));
        wait_until("the pods to end", || lab.get("pods", ".items[*].status.phase").split(' ').all(|it| it == "Failed"));
        samples.push(agent_with_maps_mib(lab));
        lab.kubectl("delete pods --all").ok();
    }
    let history = lab.nodescope("history --since 12h --no-fold -o json").json();
    let recorded = history["items"].as_array().unwrap().iter().filter(|item| item["kind"] == "exit").count();
    let most = samples.iter().copied().fold(0.0, f64::max);
    let [early, middle, last] = [rounds / 10, rounds / 2, rounds - 1].map(|round| samples[round]);
    let what = format!("Memory with maps, through {starts} container starts, of which {recorded} ends are recorded");
    let ours = format!("{early:.1} MiB after a tenth, {middle:.1} at half, {last:.1} at the end, {most:.1} at most");
    row(&what, &ours, "the target, 32 MiB", MEMORY_TARGET_MIB / most, Some(1.0));
}
