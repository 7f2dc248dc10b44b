//! `profile`, `stacks` and `dump`, beside perf, py-spy and gcore.

use std::{collections::HashMap, thread, time::Duration, time::Instant};

use nix::sys::signal::Signal;
use nodescope_tests::{AGENT_PROCESS, Lab, Run, subject, wait_for};
use serde_json::{Value, json};

use crate::measure::{median, milliseconds, row, time};

const ROUNDS: usize = 5;
const PYTHON: &str = "/subjects/python3.12/bin/python3.12 /subjects/subject.py";
const PY_SPY: &str = "$(dirname $(command -v kubelet))/../peers/bin/py-spy";

/// Starts a pod with no CPU limit, and returns its pid on this machine, where the peers run.
fn start(lab: &Lab, pod: &str, command: &str) -> String {
    let mark = format!("{}-{pod}", lab.namespace);
    subject::start(lab, pod, &format!("{command} {mark}"), json!({"resources": null}));
    lab.command("pgrep", &format!("-f {mark}$")).ok()
}

/// The time of a batch of the pod's work, by its own clock, while `beside` runs.
fn batch_seconds(lab: &Lab, pod: &str, beside: Run) -> f64 {
    let log = || lab.kubectl(&format!("logs {pod}")).ok();
    let before = log().lines().count();
    beside.ok();
    // The first and the last may be partly from outside that time.
    let lines = Vec::from_iter(log().lines().skip(before + 1).map(|line| line.parse::<f64>().unwrap()));
    median(lines[..lines.len() - 1].iter().copied())
}

fn slowdown(lab: &Lab, measure: &str, pod: &str, flags: &str, (peer_name, peer): (&str, &str)) {
    let commands = ["sleep 4".into(), format!("nodescope profile {pod} --duration 4s {flags}"), peer.to_owned()];
    let rounds =
        Vec::from_iter((0..ROUNDS).map(|_| commands.each_ref().map(|it| batch_seconds(lab, pod, lab.script(it)))));
    let [ours, peers] = [1, 2].map(|index| median(rounds.iter().map(|round| round[index] / round[0])));
    let percent = |ratio: f64| format!("{:+.1}%", 100.0 * (ratio - 1.0));
    println!("| {measure} | {} | {peer_name} {} | {:.2}× | |", percent(ours), percent(peers), peers / ours);
}

/// The most by which the share of one of the peer's top five functions differs, in points.
fn compare_shares(lab: &Lab, measure: &str, pod: &str, peer_name: &str, peer: HashMap<String, f64>) {
    let profile = lab.nodescope(&format!("profile {pod} --duration 8s -F 499 -o json")).json();
    let own = |name: &str| {
        let item = profile["items"].as_array().unwrap().iter().find(|item| item["name"] == name);
        100.0 * item.unwrap()["selfSamples"].as_f64().unwrap() / profile["samples"].as_f64().unwrap()
    };
    let total: f64 = peer.values().sum();
    let mut top = Vec::from_iter(peer.iter().map(|(name, samples)| (name.as_str(), 100.0 * samples / total)));
    top.sort_by(|one, other| other.1.total_cmp(&one.1));
    top.truncate(5);
    let list = |share: &dyn Fn(&(&str, f64)) -> f64| {
        Vec::from_iter(top.iter().map(|it| format!("{:.1}", share(it)))).join(", ")
    };
    let worst = top.iter().map(|(name, share)| (own(name) - share).abs()).fold(0.0, f64::max);
    println!(
        "| {measure} | {} | {peer_name} {} | {worst:.1} points apart | 3 points |",
        list(&|it| own(it.0)),
        list(&|it| it.1)
    );
}

/// From Ctrl-C to the end of the command, after ten seconds of sampling.
fn answer_seconds(lab: &Lab, target: &str) -> f64 {
    let running = lab.nodescope(&format!("profile {target} --duration 0")).spawn().until("sampling");
    thread::sleep(Duration::from_secs(10));
    let stopped = Instant::now();
    running.signal(Signal::SIGINT);
    assert!(running.finish().ok().contains("heavy"));
    stopped.elapsed().as_secs_f64()
}

fn longest_pause(lab: &Lab, pod: &str) -> f64 {
    let pauses = (0..21).flat_map(|_| {
        let stacks = lab.nodescope(&format!("stacks {pod} -o json")).json();
        let groups = stacks["items"][0]["stacks"].as_array().unwrap().clone();
        groups.into_iter().map(|group| group["threads"][0]["pausedMicroseconds"].as_f64().unwrap() / 1e6)
    });
    pauses.fold(0.0, f64::max)
}

fn native(lab: &Lab) {
    let pid = start(lab, "c", "/subjects/c timed");
    let record = |rate: u32, seconds: u32| {
        format!("perf record -q -N -e cpu-clock -F {rate} --call-graph dwarf -p {pid} -o perf.data -- sleep {seconds}")
    };
    slowdown(lab, "Slowdown of a C program at 99 Hz", "c", "", ("`perf record --call-graph dwarf`", &record(99, 4)));
    lab.script(&record(499, 8)).ok();
    let mut symbols = HashMap::new();
    lab.script("perf script -i perf.data -G -F ip,sym")
        .ok()
        .lines()
        .filter_map(|line| line.split_whitespace().nth(1))
        .for_each(|name| *symbols.entry(name.into()).or_default() += 1.0);
    compare_shares(lab, "Its top five functions' shares", "c", "perf", symbols);
    lab.script(&record(99, 10)).ok();
    let (peer, report) = time(lab.command("perf", "report -i perf.data --stdio --no-inline"));
    assert!(report.contains("heavy"));
    let ours = answer_seconds(lab, "c");
    row(
        "From the end of 10 s of sampling to the answer",
        &milliseconds(ours),
        &format!("`perf report` {}", milliseconds(peer)),
        peer / ours,
        Some(1.0),
    );
    println!(
        "| The longest pause of a running thread for `stacks` | {:.2} ms | | | 20 ms |",
        1000.0 * longest_pause(lab, "c")
    );
    lab.kubectl("delete pod c").ok();

    let pid = start(lab, "switching", "/subjects/c switching");
    let record =
        format!("perf record -q -N -e context-switches -c 1 --call-graph dwarf -p {pid} -o /dev/null -- sleep 4");
    slowdown(
        lab,
        "Slowdown by `--off-cpu` of two threads that do nothing but wake each other",
        "switching",
        "--off-cpu",
        ("perf, on each switch", &record),
    );
    lab.kubectl("delete pod switching").ok();
}

fn python(lab: &Lab) {
    let pid = start(lab, "python", &format!("{PYTHON} timed"));
    let record =
        |rate: u32, seconds: u32| format!("{PY_SPY} record -r {rate} -d {seconds} -p {pid} -f raw -o spy.folded");
    slowdown(lab, "Slowdown of a Python program at 99 Hz", "python", "", ("`py-spy record`", &record(99, 4)));
    let mut functions = HashMap::new();
    for line in lab.script(&format!("{} >&2 && cat spy.folded", record(499, 8))).ok().lines() {
        let (stack, samples) = line.rsplit_once(' ').unwrap();
        let innermost = stack.rsplit(';').next().unwrap().split(' ').next().unwrap();
        *functions.entry(innermost.into()).or_default() += samples.parse::<f64>().unwrap();
    }
    compare_shares(lab, "Its top five functions' shares", "python", "py-spy", functions);
    println!(
        "| The longest pause of a running thread for `stacks` | {:.2} ms | | | 20 ms |",
        1000.0 * longest_pause(lab, "python")
    );
    lab.kubectl("delete pod python").ok();
}

/// Runs `work`, and returns with its result the peak of the profiler's resident memory plus that of the agent's.
fn with_peak_mib<T>(lab: &Lab, work: impl FnOnce() -> T) -> (T, f64) {
    let peak = "awk '/^VmHWM/ {sum += $2} END {print sum}'";
    let watch = format!(
        "echo 5 >/proc/{AGENT_PROCESS}/clear_refs; echo 0; until helper=$(pgrep -x nodescope-prof); do sleep 0.02; done; \
         agent={AGENT_PROCESS}; while {peak} /proc/$helper/status /proc/$agent/status 2>/dev/null; do sleep 0.02; done"
    );
    let watcher = lab.on_node(1, &watch).spawn().until("0");
    let result = work();
    (result, watcher.finish().text().lines().map(|kib| kib.parse::<f64>().unwrap()).fold(0.0, f64::max) / 1024.0)
}

fn whole_node(lab: &Lab) {
    let java = subject::java("");
    let commands = ["/subjects/c spin", "/subjects/go", PYTHON, &java, "/usr/bin/node /subjects/subject.js"];
    for (number, command) in commands.iter().enumerate() {
        subject::start(lab, &format!("busy{number}"), command, json!({}));
    }
    let at_rest = lab.agent_mib("VmRSS");
    let (seconds, peak) = with_peak_mib(lab, || answer_seconds(lab, "node/node1"));
    println!("| From the end to the answer, for a node with five runtimes | {} | | | 1 s |", milliseconds(seconds));
    println!("| The agent and the profiler meanwhile, at their peak | {peak:.0} MiB | | | 200 MiB |");
    lab.kubectl("delete pods --all").ok();
    subject::start(lab, "large", "/subjects/c memory 1024", json!({"resources": null}));
    subject::until_logged(lab, "large", "holding");
    let (dumped, peak): (Value, _) =
        with_peak_mib(lab, || lab.nodescope("dump large -w core --max-pause 1m -o json").json());
    let paused = milliseconds(dumped["pausedMicroseconds"].as_f64().unwrap() / 1e6);
    println!(
        "| The same for a `dump` of 1 GiB through the API server | {peak:.0} MiB, and a pause of {paused} | | | 200 MiB |"
    );
    lab.script("rm core && kubectl delete pod large").ok();
    thread::sleep(Duration::from_secs(5));
    println!("| The agent afterwards | {:.1} MiB | Before {at_rest:.1} MiB | | As before |", lab.agent_mib("VmRSS"));
}

fn local_dump(lab: &Lab) {
    // gcore would write out all that the program has reserved.
    let program = lab.command(subject::built("c"), "memory 1024 unreserved").spawn().until("holding");
    let pid = program.pid();
    let pause = |command: &String| {
        let before = program.stdout().lines().count();
        lab.script(command).ok();
        let pauses = || {
            program
                .stdout()
                .lines()
                .skip(before)
                .filter_map(|it| it.strip_prefix("paused ")?.parse::<f64>().ok())
                .reduce(f64::max)
        };
        let seconds = wait_for("its report of the pause", pauses);
        lab.script("test $(stat -c %s core*) -gt 1073741824 && rm core*").ok();
        seconds
    };
    let commands = [format!("nodescope dump --local --pid {pid} -w core"), format!("gcore -o core {pid}")];
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| commands.each_ref().map(pause)));
    let [ours, peer] = [0, 1].map(|index| median(rounds.iter().map(|round| round[index])));
    row(
        "The pause for `dump --local` of 1 GiB",
        &milliseconds(ours),
        &format!("gcore {}", milliseconds(peer)),
        peer / ours,
        Some(1.0),
    );
}

pub fn run(lab: &Lab) {
    native(lab);
    python(lab);
    whole_node(lab);
    local_dump(lab);
}
