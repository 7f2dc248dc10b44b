//! The table of sockets.

use std::io::Write;

use nodescope_client::{
    error::Result,
    listing::{Listing, OnNode},
    sockets::NamedSocket,
};
use nodescope_proto::{json::word, v1::Socket};

use super::{
    BAD, layout,
    table::{Cell, SHORTEN_FIRST, Table, TableStyle},
};

fn endpoint(address: &Option<String>, port: Option<u32>) -> Cell {
    match (address, port) {
        (Some(address), Some(port)) if address.contains(':') => Cell::new(format_args!("[{address}]:{port}")),
        (Some(address), Some(port)) => Cell::new(format_args!("{address}:{port}")),
        (address, _) => Cell::maybe(address.as_ref()),
    }
}

pub const HEADINGS: [&str; 9] = ["PROTO", "STATE", "RECV-Q", "SEND-Q", "BACKLOG", "LOCAL", "PEER", "RTT", "RETRANS"];

pub fn cells(socket: &Socket) -> [Cell; 9] {
    let overflowing = socket.backlog.is_some_and(|backlog| socket.receive_queue > backlog);
    [
        Cell::new(word(socket.protocol())),
        Cell::new(word(socket.state())),
        Cell::styled(socket.receive_queue, if overflowing { BAD } else { Default::default() }),
        Cell::new(socket.send_queue),
        Cell::maybe(socket.backlog),
        endpoint(&socket.local_address, socket.local_port),
        endpoint(&socket.peer_address, socket.peer_port),
        Cell::maybe(socket.rtt_microseconds.map(|time| format!("{}.{:02}ms", time / 1000, time % 1000 / 10))),
        layout::trouble(socket.retransmissions.map(u64::from)),
    ]
}

fn row(OnNode { node, item: NamedSocket { socket, peer_name } }: &OnNode<NamedSocket>) -> Vec<Cell> {
    let holder = [
        Cell::maybe(peer_name.as_ref()),
        match socket.other_pids.len() {
            0 => Cell::maybe(socket.pid),
            others => Cell::new(format_args!("{}+{others}", socket.pid())),
        },
        Cell::maybe(socket.command.as_ref()),
        Cell::maybe(layout::pod_name(&socket.owner)),
        layout::container(&socket.owner),
    ];
    [Cell::new(node)].into_iter().chain(cells(socket)).chain(holder).collect()
}

fn has_several_pods(sockets: &Listing<OnNode<NamedSocket>>) -> bool {
    layout::differ(sockets.rows().flatten().map(|row| layout::pod_name(&row.item.socket.owner)))
}

pub fn write_table(out: &mut dyn Write, sockets: &Listing<OnNode<NamedSocket>>, style: TableStyle) -> Result<()> {
    Table::new(&[&["NODE"], &HEADINGS[..], &["PEER-NAME", "PID", "COMMAND", "POD", "CONTAINER"]].concat())
        .show_if("NODE", sockets.has_several_nodes())
        .styled(
            style,
            &[
                "CONTAINER",
                "RTT",
                "BACKLOG",
                "RETRANS",
                SHORTEN_FIRST,
                "SEND-Q",
                "PID",
                "RECV-Q",
                "PEER-NAME",
                "PROTO",
                "COMMAND",
            ],
        )
        .show_if("POD", style.width.is_none() || has_several_pods(sockets))
        .write_listing(out, sockets, row)
}
