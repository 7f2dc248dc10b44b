//! Finds the queueing disciplines that slow a pod's traffic, as `linux/pkt_sched.h` lays them out.

use std::fs::File;

use nix::{
    libc::{RTM_GETQDISC, TCA_KIND, TCA_OPTIONS, TCA_STATS},
    sys::socket::SockProtocol,
};
use nodescope_proto::v1::TrafficShaper;

use crate::{
    features::net::route::Routing,
    linux::netlink::{Fields, Netlink},
};

// The sizes of the fixed parts, after which attributes follow.
const QDISC: usize = 20;
const NETEM_OPTIONS: usize = 24;

const TCA_NETEM_RATE: u16 = 6;
const TCA_NETEM_LATENCY64: u16 = 10;
const TCA_TBF_PARMS: u16 = 1;

/// With the index of its interface. `None` for any other kind.
fn shaper(answer: Fields) -> Option<(u32, TrafficShaper)> {
    let kind = answer.attribute(QDISC, TCA_KIND)?.text();
    let options = answer.attribute(QDISC, TCA_OPTIONS)?;
    let overlimits = answer.attribute(QDISC, TCA_STATS).and_then(|stats| stats.u32(16)).unwrap_or(0);
    let settings = match &*kind {
        "tbf" => TrafficShaper {
            bytes_per_second: options.attribute(0, TCA_TBF_PARMS)?.u32(8)?.into(),
            ..Default::default()
        },
        "netem" => {
            let setting = |kind| options.attribute(NETEM_OPTIONS, kind);
            TrafficShaper {
                delay_microseconds: setting(TCA_NETEM_LATENCY64)?.u64(0)? / 1000,
                loss_percent: 100.0 * f64::from(options.u32(8)?) / f64::from(u32::MAX),
                bytes_per_second: setting(TCA_NETEM_RATE).and_then(|rate| rate.u32(0)).unwrap_or(0).into(),
                ..Default::default()
            }
        }
        _ => return None,
    };
    Some((answer.u32(4)?, TrafficShaper { kind, overlimits, ..settings }))
}

/// Empty if the kernel does not say.
pub fn of(network: &File) -> Vec<TrafficShaper> {
    let Ok(netlink) = Netlink::open(network, SockProtocol::NetlinkRoute) else { return Vec::new() };
    let shapers = netlink.list(RTM_GETQDISC, &[0; QDISC], shaper).unwrap_or_default();
    if shapers.is_empty() {
        return Vec::new();
    }
    let links = Routing::open(network).and_then(|routing| routing.links()).unwrap_or_default();
    let named = |(index, shaper): (u32, TrafficShaper)| {
        let link = links.iter().find(|link| link.shown.index == index);
        TrafficShaper { interface: link.map(|link| link.shown.name.clone()).unwrap_or_default(), ..shaper }
    };
    shapers.into_iter().map(named).collect()
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_queueing_disciplines() {
        let attribute = |kind: u16, value: &[u8]| {
            [&(value.len() as u16 + 4).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat()
        };
        let options = [vec![0; NETEM_OPTIONS], attribute(TCA_NETEM_LATENCY64, &5000u64.to_ne_bytes())].concat();
        let netem = [vec![0; QDISC], attribute(TCA_KIND, b"netem\0\0\0"), attribute(TCA_OPTIONS, &options)].concat();
        assert_eq!(shaper(Fields(&netem)).unwrap().1.delay_microseconds, 5);
        fuzz([netem]).bytes(|bytes| assert!(shaper(Fields(bytes)).is_none_or(|(_, it)| it.loss_percent <= 100.0)));
    }
}
