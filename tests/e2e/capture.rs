use std::fs;

use nix::sys::signal::Signal;
use nodescope_tests::{DISTROLESS, Lab};

fn tshark(lab: &Lab, arguments: &str) -> String {
    lab.command("tshark", &format!("-n -r out.pcapng -T fields {arguments}")).ok()
}

#[test]
fn a_pods_traffic_reaches_a_file_that_tshark_reads() {
    let lab = Lab::shared();
    let address = lab.pod("web", DISTROLESS);
    let capture = lab.nodescope("capture pod/web -w out.pcapng -- tcp port 8080").spawn().until("capturing");
    assert_eq!(lab.command("curl", &format!("-sS http://{address}:8080/healthz")).ok(), "ok");
    lab.command("curl", &format!("-s http://{address}:8081/")).run();
    capture.signal(Signal::SIGINT);
    let outcome = capture.finish().fails(0, "0 dropped");

    let request = tshark(&lab, "-Y http.request -e ip.dst -e http.request.uri -e frame.interface_name");
    assert_eq!(request, format!("{address}\t/healthz\t{}/web/eth0", lab.namespace));
    let ports = tshark(&lab, "-e tcp.port");
    assert!(ports.lines().all(|ports| ports.contains("8080")), "{ports}");
    assert!(outcome.stderr.contains(&format!("{} packets captured", ports.lines().count())), "{}", outcome.stderr);
}

#[test]
fn a_node_capture_leaves_out_its_own_transport_on_either_route() {
    let lab = Lab::exclusive();
    for route in ["proxy", "portforward"] {
        let capture = lab
            .nodescope(&format!("capture node/node2 --route {route} --duration 2s -w out.pcapng"))
            .spawn()
            .until("capturing");
        lab.script("head -c 1000 /dev/zero >/dev/udp/198.18.0.12/9").ok();
        capture.finish().ok();
        assert_eq!(tshark(&lab, "-Y 'udp.dstport == 9 && !icmp' -e udp.length"), "1008");
        let own = tshark(&lab, "-Y 'tcp.len > 1000 && (tcp.port == 10250 || ip.addr == 127.0.0.1)' -e tcp.port");
        assert_eq!(own, "", "by {route}");
    }
}

#[test]
fn a_local_capture_sees_each_loopback_packet_once() {
    let lab = Lab::shared();
    let capture = lab
        .nodescope("capture --local -i lo --count 2 -s 64 -w out.pcapng -- udp port 4909")
        .spawn()
        .until("capturing");
    lab.script("for size in 1458 10; do head -c $size /dev/zero >/dev/udp/127.0.0.1/4909; done").ok();
    capture.finish().ok();
    assert_eq!(tshark(&lab, "-e frame.cap_len -e frame.len"), "64\t1500\n52\t52");
}

#[test]
fn a_wrong_filter_or_interface_leaves_the_file_alone() {
    let lab = Lab::shared();
    fs::write(lab.file("out.pcapng"), "earlier capture").unwrap();
    lab.nodescope("capture node/node1 -w out.pcapng -- tcp prot 80")
        .fails(2, "the filter \"tcp prot 80\" is not valid");
    lab.nodescope("capture node/node1 -w out.pcapng -i eth9").fails(2, "its interfaces: lo, eth0");
    assert_eq!(fs::read_to_string(lab.file("out.pcapng")).unwrap(), "earlier capture");
    lab.nodescope("capture node/node1 -w /dev/full").fails(2, "No space left on device");
}
