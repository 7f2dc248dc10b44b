//! Timing, and the table of results.

use std::{process::Stdio, time::Instant};

use nodescope_tests::{AGENT_PROCESS, Lab, Run};

pub const HEADING: &str = "| Measure | nodescope | Peer | Ratio | Target |\n|---|---|---|---|---|";

/// Runs a command that must succeed. Returns its wall time in seconds, and its standard output.
pub fn time(mut run: Run) -> (f64, String) {
    let start = Instant::now();
    let output = run.command.stdin(Stdio::null()).output().unwrap();
    let seconds = start.elapsed().as_secs_f64();
    assert!(output.status.success(), "{:?}: {}", run.command, String::from_utf8_lossy(&output.stderr));
    (seconds, String::from_utf8_lossy(&output.stdout).into())
}

/// The median wall time of `rounds` runs, each of which must print `expected`.
pub fn median_seconds(rounds: usize, expected: &str, command: impl Fn() -> Run) -> f64 {
    median((0..rounds).map(|_| {
        let (seconds, output) = time(command());
        assert!(output.contains(expected), "expected {expected:?}, got {output:?}");
        seconds
    }))
}

/// The peak resident memory of one run of the CLI.
pub fn peak_mib(lab: &Lab, arguments: &str) -> f64 {
    let kib = lab.script(&format!("command time -f %M nodescope {arguments} 2>&1 >/dev/null | tail -1")).ok();
    kib.parse::<f64>().unwrap() / 1024.0
}

/// Resident memory and all maps. The ring is a map, so it is taken out of the former, which has it twice.
pub fn agent_with_maps_mib(lab: &Lab) -> f64 {
    let maps = "awk '/^map_type/ {is_map = 1} /^memlock/ && is_map {sum += $2; is_map = 0} END {print sum}'";
    let bytes = lab.on_node(1, &format!("cat /proc/{AGENT_PROCESS}/fdinfo/* | {maps}")).ok();
    let ring = format!(
        "awk '/bpf-map/ {{is_ring = 1}} /^Rss/ && is_ring {{sum += $2; is_ring = 0}} END {{print sum}}' /proc/{AGENT_PROCESS}/smaps"
    );
    let ring_kib: f64 = lab.on_node(1, &ring).ok().parse().unwrap();
    lab.agent_mib("VmRSS") - ring_kib / 1024.0 + bytes.parse::<f64>().unwrap() / f64::from(1 << 20)
}

/// Runs the actor in a pod, and returns the seconds that it took by its own clock.
pub fn act(lab: &Lab, pod: &str, arguments: &str) -> f64 {
    lab.kubectl(&format!("exec {pod} -- /actors/actor {arguments}")).ok().parse().unwrap()
}

pub fn median(samples: impl Iterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub fn milliseconds(seconds: f64) -> String {
    format!("{:.0} ms", seconds * 1000.0)
}

/// Prints one result. `ratio` is how many times better nodescope did, and `target` the least that it should.
pub fn row(measure: &str, ours: &str, peer: &str, ratio: f64, target: Option<f64>) {
    let target = target.map(|target| format!("{target}×, {}", if ratio >= target { "met" } else { "MISSED" }));
    println!("| {measure} | {ours} | {peer} | {ratio:.1}× | {} |", target.unwrap_or_default());
}
