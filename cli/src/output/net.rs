//! The report on a network namespace.

use nodescope_client::listing::OnNode;
use nodescope_proto::{
    units,
    v1::{NetLink, NetRoute, Network, VethPeer},
};

use super::{
    BAD, WARNING, layout,
    layout::{section, trouble},
    table::{Cell, SHORTEN_FIRST, Table, TableStyle},
};

const MAIN_TABLE: u32 = 254;

fn other_end(peer: &VethPeer) -> String {
    match (&peer.name, layout::pod_name(&peer.owner)) {
        (Some(name), Some(pod)) => format!("{name} in {pod}"),
        (Some(name), None) if peer.host => format!("{name} on the node"),
        (Some(name), None) => format!("{name} in no pod"),
        (None, _) => format!("interface {} elsewhere", peer.index),
    }
}

fn interface(link: &NetLink) -> [Cell; 12] {
    let received = link.received.unwrap_or_default();
    let sent = link.sent.unwrap_or_default();
    [
        Cell::new(&link.name),
        Cell::maybe(link.kind.as_ref()),
        if link.up { Cell::new("up") } else { Cell::styled("down", WARNING) },
        Cell::new(link.mtu),
        Cell::new(units::bytes(received.bytes)),
        Cell::new(units::bytes(sent.bytes)),
        trouble(received.drops),
        trouble(sent.drops),
        trouble(received.errors.saturating_add(sent.errors)),
        Cell::maybe(link.master.as_ref()),
        Cell::maybe(link.peer.as_ref().map(other_end)),
        Cell::new(link.addresses.join(" ")),
    ]
}

fn hops(route: &NetRoute) -> impl Iterator<Item = [Cell; 7]> {
    route.next_hops.iter().map(|hop| {
        [
            Cell::new(&route.destination),
            Cell::new(&route.kind),
            Cell::maybe(hop.gateway.as_ref()),
            Cell::maybe(hop.interface.as_ref()),
            Cell::maybe(route.source.as_ref()),
            Cell::maybe(route.metric),
            if route.table == MAIN_TABLE { Cell::new("main") } else { Cell::new(route.table) },
        ]
    })
}

pub fn text(OnNode { node, item: network }: &OnNode<Network>, style: TableStyle) -> String {
    let resolver = network.resolver.clone().unwrap_or_default();
    let conntrack = network.conntrack.map(|table| {
        let share = layout::percent(table.entries as f64, table.limit as f64).unwrap_or(0.0);
        format!("{} of {} entries ({share:.0}%)", table.entries, table.limit)
    });
    let neighbours = network.neighbours.iter().map(|entry| {
        let state = Cell::styled(&entry.state, if entry.mac.is_none() { WARNING } else { Default::default() });
        [Cell::new(&entry.address), Cell::maybe(entry.mac.as_ref()), Cell::maybe(entry.interface.as_ref()), state]
    });
    let drops = network.firewall_drops.iter().map(|rule| {
        let rise = Cell::styled(format_args!("+{}", rule.new_packets), BAD);
        [
            rise,
            Cell::new(rule.packets),
            Cell::new(&rule.tool),
            Cell::new(&rule.table),
            Cell::new(&rule.chain),
            Cell::new(&rule.rule),
        ]
    });
    let firewall = section(
        "Rising firewall drops",
        Table::new(&["NEW", "PACKETS", "TOOL", "TABLE", "CHAIN", "RULE"]).styled(style, &["TOOL", "PACKETS"]),
        drops,
    );
    let links = [
        "NAME",
        "KIND",
        "STATE",
        "MTU",
        "RX",
        "TX",
        "RX-DROPS",
        "TX-DROPS",
        "ERRORS",
        "MASTER",
        "OTHER-END",
        "ADDRESSES",
    ];
    let routes = ["DESTINATION", "KIND", "GATEWAY", "INTERFACE", "SOURCE", "METRIC", "TABLE"];
    [
        layout::report_heading(node, &network.owner),
        layout::facts(
            [
                ("Nameservers", resolver.nameservers.join(" ")),
                ("DNS search", resolver.search.join(" ")),
                ("DNS options", resolver.options.join(" ")),
                ("Conntrack", conntrack.unwrap_or_default()),
            ],
            style.width,
        ),
        section(
            "Interfaces",
            Table::new(&links).styled(style, &["MASTER", "KIND", "RX", "TX", SHORTEN_FIRST, "OTHER-END", "MTU"]),
            network.interfaces.iter().map(interface),
        ),
        section(
            "Routes",
            Table::new(&routes).styled(style, &["METRIC", "SOURCE", "KIND"]),
            network.routes.iter().flat_map(hops),
        ),
        section("Neighbours", Table::new(&["ADDRESS", "MAC", "INTERFACE", "STATE"]).styled(style, &[]), neighbours),
        if network.firewall_tools.is_empty() { String::new() } else { firewall },
    ]
    .concat()
}
