//! The rules for a past moment.

use nodescope_history::{DeathDetails, Details, Item, Kind, Resource, timestamp};
use nodescope_proto::v1::Owner;

use crate::{Diagnosis, rules::Past};

/// Of container `app`, with its times in seconds.
fn item(kind: Kind, from: i64, until: i64, details: Details) -> Item {
    let mut item = Item::new(kind, from * 1000, until * 1000, "something");
    item.owner = Owner { pod: "web".into(), pod_uid: "u".into(), container: "app".into(), ..Default::default() };
    item.node = Some("n".into());
    item.details = details;
    item
}

fn pressure(resource: Resource) -> Item {
    let resource = Some(resource);
    let details = Details::Episode { resource, volume: None, mean_percent: 60.0, peak_percent: 70.0, ongoing: false };
    item(Kind::Pressure, 100, 140, details)
}

fn exit(time: i64, status: i32) -> Item {
    let death =
        DeathDetails { main_process: true, status: Some(status), lifetime_seconds: Some(1.0), ..Default::default() };
    item(Kind::Exit, time, time, Details::Death(death.into()))
}

fn event(time: i64, reason: &str, summary: &str) -> Item {
    let details = Details::Object { object: "pod/web".into(), reason: Some(reason.into()), warning: true };
    let mut event = item(Kind::Event, time, time, details);
    event.summary = summary.into();
    event
}

fn diagnose(items: &[Item], at: i64) -> Diagnosis {
    let neighbours = [("n".into(), "the busiest pods were batch/crunch".into())];
    Diagnosis::of_past(&Past { at: timestamp(at * 1000), items, neighbours: &neighbours }, Vec::new(), Vec::new())
}

fn causes(items: &[Item], at: i64) -> Vec<String> {
    diagnose(items, at).findings.iter().map(|finding| finding.cause.to_string()).collect()
}

#[test]
fn a_wait_counts_only_while_it_lasts_and_names_the_neighbours() {
    for (resource, cause) in [(Resource::Cpu, "cpu-starved"), (Resource::Io, "disk-wait")] {
        let items = [pressure(resource)];
        assert_eq!([60, 120, 200].map(|at| causes(&items, at)), [vec![], vec![cause], vec![]]);
        assert!(diagnose(&items, 120).findings[0].evidence.iter().any(|line| line.contains("batch/crunch")));
    }
}

#[test]
fn a_crash_counts_until_the_next_run_has_lasted_a_while() {
    let items = [exit(100, 1), item(Kind::Start, 160, 160, Details::None {})];
    assert_eq!([50, 150, 170, 200].map(|at| causes(&items, at).len()), [0, 1, 1, 0]);
    assert_eq!(causes(&[exit(100, 0)], 110), [""; 0]);
}

#[test]
fn the_kubelets_kill_is_a_fault_only_for_a_failed_probe() {
    let killed = |why| causes(&[event(99, "Killing", why), exit(100, 137)], 105);
    assert_eq!(killed("Container app failed liveness probe, will be restarted"), ["probe-fails"]);
    assert_eq!(killed("Stopping container app"), [""; 0]);
}

#[test]
fn only_repeated_network_failures_and_known_warnings_are_faults() {
    let failed = |count| {
        let reason = Some("ECONNREFUSED".into());
        let details = Details::Network {
            peer_address: Some("192.0.2.1".into()),
            peer_port: None,
            peer_name: None,
            protocol: "tcp".into(),
            reason,
        };
        let mut burst = item(Kind::ConnectFailed, 100, 110, details);
        burst.count = count;
        causes(&[burst, event(105, "MissingClusterDNS", "no address")], 105)
    };
    assert_eq!([failed(2), failed(30)], [vec![], vec!["network-failures"]]);
}
