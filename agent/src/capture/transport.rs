//! Finds the packets that carry a capture to its client. A capture that kept them would feed on itself.

use std::{fs::File, net::IpAddr, process};

use nodescope_proto::names::AGENT_PORT;
use procfs::{
    net::TcpState,
    process::{FDTarget, Process},
};

use crate::{
    access::Route,
    node::{Node, process::Namespace},
};

const KUBELET_PORT: u16 = 10250;

/// The loopback ports on which a runtime listens. One is its streaming server, which forwards ports.
fn streaming_ports(runtime: i32) -> Option<Vec<u16>> {
    let process = Process::new(runtime).ok()?;
    let socket_inode = |target| if let FDTarget::Socket(inode) = target { Some(inode) } else { None };
    let own: Vec<u64> = process.fd().ok()?.flatten().filter_map(|fd| socket_inode(fd.target)).collect();
    let sockets = process.tcp().ok()?.into_iter().chain(process.tcp6().unwrap_or_default());
    let listeners = sockets.filter(|socket| socket.state == TcpState::Listen && own.contains(&socket.inode));
    Some(listeners.map(|socket| socket.local_address).filter(|at| at.ip().is_loopback()).map(|at| at.port()).collect())
}

/// A filter for the transport, if it passes through `network`.
pub fn filter(node: &Node, agent_addresses: &[IpAddr], route: Route, network: &File) -> Option<String> {
    let holds = |pid| Namespace::Net.holds(network, pid).unwrap_or(false);
    let clauses: Vec<String> = match route {
        Route::UnixSocket => return None,
        _ if route != Route::Exec && holds(process::id().cast_signed()) => vec![format!("tcp port {AGENT_PORT}")],
        _ if !holds(node.host.pid()) => return None,
        Route::PodAddress => {
            agent_addresses.iter().map(|address| format!("(host {address} and tcp port {AGENT_PORT})")).collect()
        }
        Route::Forwarded | Route::Exec => {
            let streaming = node.runtimes.pids().into_iter().filter_map(streaming_ports).flatten();
            let streaming = streaming.map(|port| format!("((net 127.0.0.0/8 or host ::1) and tcp port {port})"));
            streaming.chain([format!("tcp port {KUBELET_PORT}")]).collect()
        }
    };
    Some(clauses.join(" or ")).filter(|filter| !filter.is_empty())
}
