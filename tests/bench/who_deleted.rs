//! `who-deleted` on 500 MB of audit log, beside jq and grep.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
};

use nodescope_tests::Lab;

use crate::measure::{median_seconds, milliseconds, row, time};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../audit/tests/fixtures/RequestResponse.log.gz");
const LOG_BYTES: usize = 500_000_000;
const ANSWER: &str = "developer deleted deployment shop/cart";
const SELECT: &str = r#"select(.verb == "delete" and .objectRef.name == "cart") | .user.username"#;

/// Writes the same events as lines and as one array: the lab's own traffic and the recorded deletions, over and over,
/// with the one deletion of `cart` in the middle.
fn write_logs(lab: &Lab) {
    let deletions = lab.command("zcat", "").arg(FIXTURE).ok();
    let traffic = fs::read_to_string(Lab::state("audit/audit.log")).unwrap();
    let traffic: Vec<_> = traffic.lines().take(1500).collect();
    let round = format!("{}\n{}", traffic.join("\n"), deletions.replace("cart", "kart"));
    let rounds = LOG_BYTES.div_ceil(round.len());
    let [mut lines, mut array] =
        ["lines.log", "array.json"].map(|name| BufWriter::new(File::create(lab.file(name)).unwrap()));
    let joined = round.replace('\n', ",");
    for index in 0..rounds {
        let (as_lines, as_items) =
            if index == rounds / 2 { (&deletions, &deletions.replace('\n', ",")) } else { (&round, &joined) };
        writeln!(lines, "{as_lines}").unwrap();
        write!(array, "{}{as_items}", if index == 0 { '[' } else { ',' }).unwrap();
    }
    write!(array, "]").unwrap();
    [lines, array].into_iter().for_each(|file| file.into_inner().unwrap().sync_all().unwrap());
}

/// Wall time in seconds and peak memory in MB, of one run that must print `expected`.
fn cost(lab: &Lab, command: &str, expected: &str) -> (f64, f64) {
    let (seconds, output) = time(lab.command("time", &format!("-f %M -o peak {command}")));
    assert!(output.contains(expected), "{command} printed {output:?}");
    (seconds, fs::read_to_string(lab.file("peak")).unwrap().trim().parse::<f64>().unwrap() * 1024.0 / 1e6)
}

pub fn run(lab: &Lab) {
    write_logs(lab);
    let ask = |files: &str| format!("who-deleted deploy/cart -n shop --log {files}");
    let mut on_lines = 0.0;
    for (shape, file, filter) in
        [("one array", "array.json", format!(".[] | {SELECT}")), ("JSON lines", "lines.log", SELECT.into())]
    {
        on_lines = median_seconds(5, ANSWER, || lab.nodescope(&ask(file)));
        let (_, memory) = cost(lab, &format!("nodescope {}", ask(file)), ANSWER);
        let (jq, jq_memory) = cost(lab, &format!("jq '{filter}' {file}"), "developer");
        row(
            &format!("500 MB, {shape}"),
            &milliseconds(on_lines),
            &format!("jq {}", milliseconds(jq)),
            jq / on_lines,
            Some(15.0),
        );
        let peer = format!("limit 100 MB; jq {jq_memory:.0} MB");
        row(&format!("Peak memory, {shape}"), &format!("{memory:.0} MB"), &peer, 100.0 / memory, Some(1.0));
    }
    let grep = median_seconds(3, "developer", || lab.command("grep", "-F deployments/cart lines.log"));
    row(
        "500 MB, JSON lines",
        &milliseconds(on_lines),
        &format!("grep -F {}", milliseconds(grep)),
        grep / on_lines,
        None,
    );
    let (tenfold, memory) = cost(lab, &format!("nodescope {}", ask(&"lines.log ".repeat(10))), ANSWER);
    let ours = format!("{}, {memory:.0} MB", milliseconds(tenfold));
    row(
        "5 GB, JSON lines",
        &ours,
        &format!("ten times 500 MB, {}", milliseconds(on_lines * 10.0)),
        on_lines * 10.0 / tenfold,
        Some(0.8),
    );
}
