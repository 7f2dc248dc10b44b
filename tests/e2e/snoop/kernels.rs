//! Kernels that lack something, and what is left in the kernel afterwards.

use nix::sys::signal::Signal;
use nodescope_tests::{AGENT_PROCESS, Lab, Undo, chosen_node, wait_until};
use serde_json::json;

use super::{node, one, pod, snoop, stop};

#[test]
fn with_no_btf_or_no_root_the_cause_is_named() {
    let lab = Lab::shared();
    let hide_btf = "mount -t tmpfs none /sys/kernel/btf && nodescope snoop --local";
    lab.command("unshare", "--mount sh -c").arg(hide_btf).fails(2, "the kernel has no BTF");
    lab.command("setpriv", "--bounding-set -all nodescope snoop --local").fails(2, "only root may load");
}

#[test]
fn a_machine_with_no_cluster_shows_its_own_processes() {
    let lab = Lab::shared();
    // In a pid namespace, "this machine" is only what the test starts.
    let script =
        "nodescope snoop --local -e exec,syscall -o json 2>err & until grep -q snooping err; do sleep 0.1; done
        /bin/echo mark >/dev/null; kill -TERM $!; wait $!";
    let outcome = lab.command("unshare", "--pid --fork --mount-proc sh -c").arg(script).run();
    outcome.ok();
    let events = outcome.json_lines();
    one(&events, json!({"arguments": ["/bin/echo", "mark"], "parent": {"pid": 1}, "pod": null}));
    let expected = ["sh", "sleep", "grep", "echo"];
    assert!(events.iter().all(|event| expected.iter().any(|command| event["command"] == *command)), "{events:?}");
}

#[test]
fn nothing_outlives_the_client_or_the_agent_and_doctor_names_a_lockdown() {
    let lab = Lab::exclusive();
    let on_node = |script: &str| lab.on_node(chosen_node(), script);
    let programs =
        || on_node(&format!("cat /proc/{AGENT_PROCESS}/fdinfo/* | awk '/^prog_id/ {{print $2}}'")).run().text();
    pod(&lab, "web", json!({}));
    wait_until("the recorder's programs", || !programs().is_empty() && !lab.has_syscall_hooks(chosen_node()));
    let of_recorder = programs();
    snoop(&lab, "web").signal(Signal::SIGKILL);
    wait_until("the programs to go", || programs() == of_recorder);

    // bpftool asks this machine's kernel, which every node but the virtual machine shares.
    let (running, other) = (snoop(&lab, "web"), snoop(&lab, "web -e exit"));
    stop(other);
    let loaded = programs();
    let is_loaded = |id: &str| lab.command("/usr/sbin/bpftool", &format!("prog show id {id}")).succeeds();
    assert!(loaded.lines().count() > 10 && (chosen_node() == 9 || loaded.lines().all(is_loaded)), "{loaded}");
    on_node(&format!("kill -KILL {AGENT_PROCESS}")).ok();
    running.finish().fails(2, "cannot go on snooping on pod");
    wait_until("the kernel to free them", || !loaded.lines().any(is_loaded));

    // A real lockdown cannot be lifted again.
    let lockdown = "mount -t tmpfs none /sys/kernel/security && echo 'none integrity [confidentiality]' >/sys/kernel/security/lockdown";
    on_node(lockdown).ok();
    let lifted = Undo::by(on_node("umount /sys/kernel/security"));
    wait_until("the new agent", || lab.nodescope(&format!("ps node/{} --no-fallback", node())).succeeds());
    lab.nodescope("snoop web").fails(2, "lockdown=confidentiality");
    let doctor = || lab.nodescope(&format!("doctor {}", node())).ok();
    assert!(
        doctor()
            .contains("snoop gets no exec, exit, signal, file, tcp, drop, syscall events: the kernel is in lockdown")
    );
    drop(lifted);
    wait_until("doctor to be content", || !doctor().contains("snoop"));
}
