//! `dump`, with gdb as the judge. `make test-vm` runs these on node9.

use std::{fs, os::unix::fs::MetadataExt, process::Stdio};

use nix::sys::signal::Signal;
use nodescope_tests::{AGENT_PROCESS, Lab, Running, chosen_node, subject, wait_until};
use serde_json::{Value, json};

/// More than the profiler's queue and the link's buffers hold, so that a stalled reader keeps it paused.
const LARGE_MIB: u64 = 200;

/// Starts the pod `app`, and returns its process's id.
fn start(lab: &Lab, mebibytes: u64) -> u64 {
    let limits = json!({"resources": {"limits": {"cpu": "1", "memory": format!("{}Mi", mebibytes + 16)}}});
    subject::start(lab, "app", &format!("/subjects/c memory {mebibytes}"), limits);
    subject::until_logged(lab, "app", "holding");
    subject::pid(lab, "app")
}

fn is_paused(lab: &Lab, pid: u64) -> bool {
    lab.on_node(chosen_node(), &format!("grep -q 'State:.[tT]' /proc/{pid}/task/*/status")).succeeds()
}

/// Starts a dump whose output nobody reads, and returns once the process is paused.
fn stalled_dump(lab: &Lab, pid: u64, max_pause: &str) -> (Running, std::io::PipeReader) {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut dump = lab.nodescope(&format!("dump app -w - --max-pause {max_pause}"));
    dump.command.stdout(Stdio::from(writer));
    let dump = dump.spawn().until("pausing");
    wait_until("the pause", || is_paused(lab, pid));
    (dump, reader)
}

#[test]
fn gdb_opens_the_core_with_its_files_and_the_target_is_as_it_was() {
    let lab = Lab::shared();
    let pid = start(&lab, 16);
    let resident = || lab.on_node(chosen_node(), &format!("grep -E 'RssAnon|RssShmem|VmPTE' /proc/{pid}/status")).ok();
    let before = resident();
    let user = lab.user_with(&["exec"]);
    let outcome = lab.nodescope(&format!("dump app -w 'my core' --files 'my files' -o json {user}")).run();
    let dumped: Value = serde_json::from_str(&outcome.ok()).unwrap();
    assert!(outcome.stderr.starts_with("pausing the first process of container app"), "{}", outcome.stderr);
    assert!(
        outcome.stderr.contains("leaves out 4.0Ki that the process has marked MADV_DONTDUMP"),
        "{}",
        outcome.stderr
    );
    assert_eq!([&dumped["pid"], &dumped["threads"], &dumped["files"]], [pid, 2, 3]);
    assert_eq!((resident(), is_paused(&lab, pid)), (before, false));

    // It has mapped 17 GiB.
    let core = fs::metadata(lab.file("my core")).unwrap();
    assert!(core.len() < 24 << 20 && core.mode() & 0o77 == 0, "{core:?}");
    assert!(!fs::read(lab.file("my core")).unwrap().windows(16).any(|bytes| bytes == b"KLKLKLKLKLKLKLKL"));
    let gdb = outcome.stderr.lines().find_map(|line| line.strip_prefix("open it with: ")).unwrap();
    let strings =
        ["marker", "heap + (16 << 20) - 16", "shared + (1 << 29)", "reserved + (8ul << 30)", "reserved[4096]"];
    let commands = String::from_iter(strings.map(|string| format!(" -ex 'print {string}'")));
    let seen =
        lab.script(&format!("{gdb} -batch -ex 'thread apply all bt' -ex 'info sharedlibrary' {commands} 2>&1")).ok();
    for text in [
        "written at run time",
        "end of the heap",
        "from a child",
        "far out",
        "$5 = 0 ",
        " in nap (",
        " in hold_memory (",
        "my files/lib/x86_64-linux-gnu/libc.so.6",
    ] {
        assert!(seen.contains(text), "no {text:?} in {seen}");
    }
    wait_until("its Event", || lab.get("events", ".items[*].reason").contains("NodescopeDump"));

    lab.script("nodescope dump app -w - | cat >piped").ok();
    lab.script("set -o pipefail; nodescope dump app -w - | head -c 1 >/dev/null").fails(2, "cannot write the dump");
    lab.nodescope("dump app -w new/").fails(2, "names a folder");
    lab.nodescope("dump app -w new/core").fails(2, "there is no folder new");
    // The kernel has taken its sleep up again under another call.
    wait_until("its sleep", || lab.nodescope("stacks app").ok().contains("(idle): sleeping in clock_nanosleep"));
    assert!(
        lab.script("gdb -batch 'my files/subjects/c' piped -ex 'print marker'").ok().contains("written at run time")
    );
    lab.nodescope("dump app -w 'my core'").fails(2, "my core already exists");
    lab.nodescope(&format!("dump app -w other {}", lab.user_with(&["inspect"]))).fails(2, "you lack \"exec\"");
    lab.nodescope(&format!("dump app --pid 1 -w other {user}")).fails(2, "it has no process 1");
    assert_eq!(lab.script("ls | grep -v conf$ | grep -v cache").ok(), "my core\nmy files\npiped");
}

#[test]
fn a_local_core_is_the_same_whether_the_agent_writes_it_or_sends_it() {
    let lab = Lab::shared();
    subject::install(&lab, "node1", "c");
    let program = lab.command(subject::built("c"), "memory 16 unreserved").spawn().until("holding");
    // Stopped, its memory does not change between the two. The notes at the start of a core may.
    program.signal(Signal::SIGSTOP);
    let pid = program.pid();
    wait_until("it has stopped", || {
        lab.script(&format!("! grep -q 'State:.[RS]' /proc/{pid}/task/*/status")).succeeds()
    });
    lab.script(&format!("nodescope dump --local --pid {pid} -w - >sent")).ok();
    // This goes last, since looking for its files may page in one more empty page.
    let dumped = lab.nodescope(&format!("dump --local --pid {pid} -w written --files files -o json")).json();
    assert!(dumped["transferredBytes"].as_u64() > Some(16 << 20), "{dumped}");
    lab.script("cmp --ignore-initial 16K written sent").ok();
    lab.script(&format!("cmp {} {}", dumped["program"], subject::built("c").display())).ok();
}

#[test]
fn the_process_goes_on_past_max_pause_after_ctrl_c_and_when_the_client_is_killed() {
    let lab = Lab::shared();
    let pid = start(&lab, LARGE_MIB);
    let goes_on = || wait_until("it to go on", || !is_paused(&lab, pid));
    lab.nodescope("dump app -w core --max-pause 5ms").fails(2, "raise --max-pause");
    assert!(!is_paused(&lab, pid) && lab.script("! ls | grep -e core -e partial").succeeds());

    // The deadline holds while the reader does not read.
    let (dump, mut reader) = stalled_dump(&lab, pid, "5s");
    goes_on();
    std::io::copy(&mut reader, &mut std::io::sink()).unwrap();
    dump.finish().fails(2, "the pause reached its limit of 5.00s");

    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let (dump, _reader) = stalled_dump(&lab, pid, "1h");
        lab.nodescope("dump app -w core").fails(2, "a debugger or another dump is attached");
        dump.signal(signal);
        goes_on();
        assert_eq!(dump.finish().status, 128 + signal as i32);
    }

    let (dump, mut reader) = stalled_dump(&lab, pid, "1h");
    lab.on_node(chosen_node(), &format!("kill -KILL {pid}")).ok();
    std::io::copy(&mut reader, &mut std::io::sink()).unwrap();
    dump.finish().fails(2, "the process has ended");
}

#[test]
fn the_process_goes_on_when_the_agent_or_the_profiler_is_killed() {
    let lab = Lab::exclusive();
    let pid = start(&lab, LARGE_MIB);
    for victim in ["$(pgrep -x nodescope-prof)", AGENT_PROCESS] {
        let (dump, mut reader) = stalled_dump(&lab, pid, "1h");
        lab.on_node(chosen_node(), &format!("kill -KILL {victim}")).ok();
        wait_until("it to go on", || !is_paused(&lab, pid));
        std::io::copy(&mut reader, &mut std::io::sink()).unwrap();
        assert_eq!(dump.finish().status, 2);
    }
    wait_until("a new agent", || lab.nodescope("ps app --no-fallback").succeeds());
    assert_eq!(subject::pid(&lab, "app"), pid);
}

#[test]
fn a_process_with_more_rights_than_its_container_needs_the_node() {
    let lab = Lab::shared();
    subject::start(&lab, "app", "/subjects/c memory 1", json!({}));
    let _shell = lab.nodescope("shell app --privileged -- /subjects/c memory 2").spawn().until("holding");
    let processes = lab.nodescope("ps app -o json").json();
    let privileged =
        processes["items"].as_array().unwrap().iter().find(|it| it["command"] == "/subjects/c memory 2").unwrap();
    let dump = format!("dump app --pid {} -w core", privileged["pid"]);
    lab.nodescope(&format!("{dump} {}", lab.user_with(&["exec"]))).fails(2, "more rights than its container");
    lab.nodescope(&dump).ok();
}
