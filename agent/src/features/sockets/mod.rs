//! Lists sockets, each with the process and the pod that has it.

pub mod diag;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use nodescope_proto::v1::{ListSocketsRequest, ListSocketsResponse, Socket, SocketProtocol, SocketState};

use crate::{
    access::{sessions::session::Session, target},
    error::Result,
    features::{batches, sink::Sink, streams::Sender},
    linux::{namespace::Namespace, proc_text::inode_in},
    pods::{namespaces, network::Network, view::TargetView},
    shortage::NoteShortage,
};

pub const PROTOCOLS: [SocketProtocol; 3] = [SocketProtocol::Tcp, SocketProtocol::Udp, SocketProtocol::Unix];

const MAX_OTHER_HOLDERS: usize = 20;

fn matches_filter(filter: &ListSocketsRequest, socket: &Socket) -> bool {
    let is_listening = match socket.protocol() {
        SocketProtocol::Udp => socket.state() == SocketState::Unconnected,
        SocketProtocol::Unix if socket.state() == SocketState::Unconnected => socket.local_address.is_some(),
        _ => socket.state() == SocketState::Listen,
    };
    let has_port = |port: &u32| [socket.local_port, socket.peer_port].contains(&Some(*port));
    (is_listening || !filter.listening)
        && (filter.states.is_empty() || filter.states.contains(&socket.state))
        && (filter.ports.is_empty() || filter.ports.iter().any(has_port))
}

/// The sockets of a network that have these inodes, as far as the kernel tells.
pub fn with_inodes(network: &Network, inodes: &HashSet<u64>) -> Vec<Socket> {
    let mut found = Vec::new();
    for protocol in PROTOCOLS {
        let _ = diag::dump(&network.file, protocol, |socket| {
            found.extend(
                inodes.contains(&socket.inode).then_some(Socket { network_namespace: network.inode, ..socket }),
            );
            true
        });
    }
    found
}

/// `network` is that of the pod in view. With none, every network namespace of the node is covered.
pub fn list(
    view: &TargetView,
    network: Option<Network>,
    filter: &ListSocketsRequest,
    sink: &mut dyn Sink<Socket>,
) -> Result<()> {
    let mut holders = Vec::new();
    let mut holders_of = HashMap::<_, Vec<_>>::new();
    for process in view.live_processes()? {
        let mut inodes = process.descriptors().filter_map(|(_, link)| inode_in(&link, "socket")).peekable();
        if inodes.peek().is_some() {
            for inode in inodes {
                let known = holders_of.entry(inode).or_default();
                if known.len() <= MAX_OTHER_HOLDERS && known.last() != Some(&holders.len()) {
                    known.push(holders.len());
                }
            }
            holders.push((process.pid, process.name(), view.owner(&process)));
        }
    }
    let node_network = view.host_process()?.namespace(Namespace::Net);
    let shares_node = network.as_ref().is_some_and(|network| Some(network.inode) == node_network);
    let only_held = shares_node || view.pod.as_ref().is_some_and(|pod| !pod.container.is_empty());
    if shares_node {
        sink.notice("the pod shares the node's network, so only the sockets that its processes hold are listed".into());
    }
    let wanted =
        |protocol: &SocketProtocol| filter.protocols.is_empty() || filter.protocols.contains(&(*protocol).into());
    for network in network.map_or_else(|| namespaces::networks(view), |network| Ok(vec![network]))? {
        for protocol in PROTOCOLS.into_iter().filter(wanted) {
            let dumped = diag::dump(&network.file, protocol, |mut socket| {
                let all = holders_of.get(&socket.inode).into_iter().flatten().map(|&index| &holders[index]);
                let holder = all.clone().min_by_key(|(pid, ..)| *pid == 1);
                if !matches_filter(filter, &socket) || only_held && holder.is_none() {
                    return true;
                }
                socket.network_namespace = network.inode;
                socket.pid = holder.map(|(pid, ..)| *pid);
                socket.command = holder.and_then(|(_, name, _)| name.clone());
                socket.owner = holder.map_or_else(|| network.pod.clone(), |(.., owner)| owner.clone());
                socket.other_pids = all.map(|(pid, ..)| *pid).filter(|&pid| Some(pid) != socket.pid).collect();
                sink.item(socket).is_ok()
            });
            if let Err(error) = dumped.note_shortage() {
                let name = format!("{protocol:?}").to_lowercase();
                sink.gap(format!("{name} sockets are left out: the kernel's {name}_diag did not answer: {error}"));
            }
        }
        sink.flush()?;
    }
    Ok(())
}

pub async fn run(
    session: Arc<Session>,
    request: ListSocketsRequest,
    sender: Sender<ListSocketsResponse>,
) -> Result<()> {
    let view = namespaces::view_with_idle_pods(session.node(), session.pod().cloned()).await?;
    batches::send_notices(&sender, view.sandbox_notices()).await?;
    let network = target::pod_network(&session, &view).await?;
    batches::send(session, sender, move |sink| list(&view, network, &request, sink)).await
}
