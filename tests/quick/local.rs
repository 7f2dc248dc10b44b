//! The CLI with `--local`, which starts the agent program beside it.

use std::{
    ffi::OsStr,
    net::TcpListener,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    process::{Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use nodescope_tests::{Run, Running, Scratch, Undo, nodescope, program, wait_until};
use serde_json::{Value, json};

#[test]
fn arguments_are_never_parsed_again() {
    let odd = [&b"a  b"[..], b"", b"$(id) `id` *", b"'\"\\", b"\xff\n", b"--local"];
    let run =
        odd.iter().fold(nodescope("shell --local -- printf '[%s]'"), |run, word| run.arg(OsStr::from_bytes(word)));
    assert_eq!(run.run().stdout, odd.map(|word| [b"[", word, b"]"].concat()).concat());
}

#[test]
fn a_huge_command_line_is_cut_and_says_so() {
    // Nearly all that the usual 8 MiB stack allows.
    let arguments = vec!["x".repeat(100_000); 20];
    let mut command = Command::new("sh");
    command.arg0("huge").args(["-c", "read _"]).args(arguments).env_clear().stdin(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let cmdline = format!("/proc/{}/cmdline", child.id());
    wait_until("its command line", || std::fs::read(&cmdline).unwrap().starts_with(b"huge\0"));

    let list = nodescope("ps --local -o json").json();
    assert_eq!(list["errors"], json!([]));
    let huge = list["items"].as_array().unwrap().iter().find(|item| item["pid"] == child.id()).unwrap();
    assert_eq!(huge["commandTruncated"], true);
    assert_eq!(huge["command"].as_str().unwrap().len(), 4096);
    child.wait().unwrap();
}

#[test]
fn this_machine_can_be_the_source_of_reach() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let report = nodescope(&format!("reach --local {} --timeout 30s -o json", listener.local_addr().unwrap())).json();
    assert_eq!(report["failedStep"], Value::Null);
    assert!(report["summary"].as_str().unwrap().contains("this machine reaches"), "{report:#}");
}

#[test]
fn in_a_pipe_a_log_is_its_own_bytes() {
    let scratch = Scratch::default();
    let bytes = b"\x1b[31mred caf\xe9 \\xe9\rmid\r\nno newline";
    std::fs::write(scratch.file("log"), bytes).unwrap();
    let logs =
        |flags: &str| scratch.nodescope(&format!("logs --local {flags} --file")).arg(scratch.file("log")).fails(0, "");
    assert_eq!(logs("").stdout, bytes);
    assert_eq!(logs("-o json").json_lines()[0]["messageBase64"], "G1szMW1yZWQgY2Fm6SBceGU5DW1pZA0=");
}

/// The pid of the private agent of a command with `--local`.
fn private_agent(command: &Running) -> Pid {
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", command.pid())).unwrap();
    Pid::from_raw(children.trim().parse().unwrap())
}

#[test]
fn a_slow_reader_gets_every_line_and_a_frozen_or_killed_agent_is_an_error() {
    let scratch = Scratch::default();
    scratch
        .script(
            "seq -f '%0100g' 230000 >big; head -c 700000 /dev/zero | tr '\\0' x >>big; echo >>big; echo last >small",
        )
        .ok();
    // The reader stalls for longer than the duration, counted from the first line so that a slow start cannot use it up.
    let slow = "nodescope logs --local --file $PWD/big -f --duration 100ms | (read -r line; echo $line; sleep 1; cat) | cmp - big";
    scratch.script(slow).ok();

    let logs = format!("logs --local --file {} -f", scratch.file("small").display());
    let commands = [(&*logs, "last"), ("top --local --interval 100ms -o json", "items")];
    let mut ending = Vec::new();
    for (command, first_output) in commands {
        for signal in [Signal::SIGSTOP, Signal::SIGTERM, Signal::SIGKILL] {
            let running = scratch.nodescope(command).spawn().until(first_output);
            let agent = private_agent(&running);
            kill(agent, signal).unwrap();
            let frozen = (signal == Signal::SIGSTOP).then(|| {
                // Until the last thread has stopped, the agent may still answer.
                let is_stopped = |thread: std::fs::DirEntry| {
                    std::fs::read_to_string(thread.path().join("status")).is_ok_and(|it| it.contains("State:\tT"))
                };
                let threads = || std::fs::read_dir(format!("/proc/{agent}/task")).unwrap().flatten();
                nodescope_tests::wait_until("the agent to stop", || threads().all(is_stopped));
                running.signal(Signal::SIGINT);
                Undo::by(Run::new("kill", &format!("-KILL {agent}")))
            });
            ending.push((running, frozen));
        }
    }
    for (running, frozen) in ending {
        running.finish().fails(2, if frozen.is_some() { "has stopped answering" } else { "agent" });
    }
}

#[test]
fn an_agent_that_runs_out_of_descriptors_says_so() {
    let scratch = Scratch::default();
    // The agent beside this copy of the CLI is allowed one more descriptor each time, until it has enough.
    scratch.script(r#"cp "$(command -v nodescope)" ."#).ok();
    let agent = program("nodescope-agent");
    let mut errors = String::new();
    let listed = (8..64).find_map(|limit| {
        let wrapper = format!("#!/bin/sh\nulimit -n {limit}\nexec {} \"$@\"\n", agent.display());
        scratch.script("cat >nodescope-agent; chmod +x nodescope-agent").stdin(wrapper).ok();
        let outcome = scratch.script("./nodescope ps --local --no-arguments -o json").run();
        errors += &outcome.stderr;
        (outcome.status == 0).then(|| outcome.text())
    });
    assert!(listed.unwrap().contains("nodescope-agent") && errors.contains("ran out of file descriptors"), "{errors}");
}

#[test]
fn the_status_is_the_commands_and_the_streams_stay_apart() {
    let run = |script: &str| nodescope("shell --local -- sh -c").arg(script).run();
    for status in [0, 1, 42, 127, 255] {
        let outcome = run(&format!("echo out; echo err >&2; exit {status}"));
        assert_eq!((outcome.status, &outcome.stdout[..], &outcome.stderr[..]), (status, &b"out\n"[..], "err\n"));
    }
    assert_eq!(run("kill -KILL $$").status, 137);
    nodescope("shell --local -- no-such-program").fails(127, "\"no-such-program\": command not found");
    nodescope("shell --local -- /etc/passwd").fails(126, "Permission denied");
}
