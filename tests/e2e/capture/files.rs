//! Limits, rings, slow readers and failed writes.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use nodescope_tests::{
    DISTROLESS, Lab, Undo,
    packets::{frames, numbers},
    wait_until,
};

use super::{send, start, stop, tshark};

#[test]
fn limits_hold_and_each_file_of_a_ring_is_readable_alone() {
    let lab = Lab::shared();
    let address = lab.pod("web", DISTROLESS);
    let ring = start(&lab, "web -w ring.pcapng -C 100K -W 3 -- udp port 9");
    let bounded = start(&lab, "web -w out.pcapng --max-size 50K -- udp port 9");
    let counted = start(&lab, "web -w out.pcap --format pcap --count 7 -- udp port 9");
    send(1, &address, 1000, 1000);

    stop(ring).fails(0, "1000 packets captured, 0 dropped");
    let mut kept = Vec::new();
    let names = lab.script("ls ring-*.pcapng").ok();
    assert_eq!(names.lines().count(), 3);
    for name in names.lines() {
        let file = fs::read(lab.file(name)).unwrap();
        assert!(file.len() <= 100_000);
        let lines = lab.command("tshark", &format!("-r {name} -N n -T fields -e ip.dst_host")).ok();
        assert_eq!(lines.matches(".pod").count(), frames(&file).len());
        kept.extend(numbers(&file));
    }
    assert_eq!(kept, Vec::from_iter(kept[0]..1000));

    let outcome = bounded.finish().fails(0, "--max-size");
    assert!((48_000..=50_000).contains(&fs::metadata(lab.file("out.pcapng")).unwrap().len()));
    assert!(
        outcome.stderr.contains(&format!("\n{} packets captured", tshark(&lab, "-e frame.number").lines().count()))
    );
    counted.finish().ok();
    assert_eq!(lab.command("tcpdump", "-n -r out.pcap").ok().lines().count(), 7);
}

#[test]
fn a_slow_client_costs_counted_drops_and_the_socket_is_closed() {
    const SENT: u64 = 40_000;
    let lab = Lab::shared();
    let address = lab.pod("web", DISTROLESS);
    let sockets = || lab.nodescope("shell web -- cat /proc/net/packet").ok().lines().count() - 1;
    // Nothing reads the pipe until the sender is done.
    lab.command("mkfifo", "pipe").ok();
    let capture = start(&lab, "web -B 1Mi -w pipe -- udp port 9");
    assert_eq!(sockets(), 1);
    send(1, &address, SENT, 1400);
    let reader = lab.script("cat pipe >out.pcapng").spawn();
    let outcome = stop(capture).fails(0, &format!("for pod {}/web on node node1", lab.namespace));
    reader.finish().ok();

    let kept = numbers(&fs::read(lab.file("out.pcapng")).unwrap()).len() as u64;
    assert!(kept < SENT / 2, "{kept} packets were held somewhere");
    assert!(
        outcome.stderr.contains(&format!("{kept} packets captured, {} dropped", SENT - kept)),
        "{}",
        outcome.stderr
    );
    let statistics = lab.command("tshark", "-r out.pcapng -X 'read_format:MIME Files Format' -V").ok();
    assert!(statistics.contains(&format!("Number of Dropped Packets: {}", SENT - kept)));

    start(&lab, "web -w killed.pcapng").signal(Signal::SIGKILL);
    wait_until("the sockets to close", || sockets() == 0);
}

#[test]
fn a_full_disk_is_an_error_and_leaves_a_whole_file() {
    let lab = Lab::shared();
    let address = lab.pod("web", DISTROLESS);
    lab.script("mkdir small && mount -t tmpfs -o size=1m tmpfs small").ok();
    let _unmount = Undo::by(lab.command("umount", "small"));
    let capture = start(&lab, "web -w small/out.pcapng -- udp port 9");
    send(1, &address, 5, 1400);
    wait_until("the first packets", || frames(&fs::read(lab.file("small/out.pcapng")).unwrap()).len() == 5);
    send(1, &address, 2000, 1400);
    let outcome = capture.finish().fails(2, "cannot write small/out.pcapng: No space left on device");
    let kept = lab.command("tcpdump", "-n -r small/out.pcapng").ok().lines().count();
    assert!(kept >= 5 && outcome.stderr.contains(&format!("\n{kept} packets captured")), "{}", outcome.stderr);
}

#[test]
fn wireshark_gets_packets_live_and_closing_it_ends_the_capture() {
    let lab = Lab::shared();
    let address = lab.pod("web", DISTROLESS);
    // tshark takes the same arguments and reads through the same dumpcap, but needs no screen.
    fs::write(lab.file("viewer"), "#!/bin/sh\nshift\nexec tshark \"$@\" -c 1 -T fields -e udp.length >seen\n").unwrap();
    fs::set_permissions(lab.file("viewer"), fs::Permissions::from_mode(0o755)).unwrap();
    let with_viewer = |program| {
        lab.nodescope("capture web --wireshark -w out.pcapng -- udp port 9").env("NODESCOPE_WIRESHARK", program)
    };
    with_viewer("./absent").fails(2, "cannot start Wireshark");
    assert!(!lab.file("out.pcapng").exists());
    let mut capture = with_viewer("./viewer").spawn().until("capturing in");
    wait_until("the viewer to close", || {
        send(1, &address, 1, 100);
        !capture.is_running()
    });
    capture.finish().ok();
    assert_eq!(fs::read_to_string(lab.file("seen")).unwrap(), "108\n");
    assert!(tshark(&lab, "-e udp.length").starts_with("108"));
}
