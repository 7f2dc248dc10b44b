//! Carries a client's TCP connections to the loopback of a pod or of the node.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use futures::TryStreamExt;
use nodescope_link::{
    forward::{Connections, MAX_CONNECTIONS},
    http2::Allowance,
};
use nodescope_proto::v1::{ForwardFrame, ForwardRequest, ForwardResponse, forward_frame::Step, forward_request::Event};
use tokio::{net::TcpStream, sync::mpsc};

use super::{
    net::dial::{Dialer, describe_error},
    pod_network,
    streams::{Requests, Sender},
};
use crate::{
    access::sessions::session::Session,
    error::{Error, Result},
    memory::{MemoryBudget, MemoryUse, Reservation},
};

/// The first credit of this many connections takes one MiB.
const CONNECTIONS_PER_MIB: usize = 8;
/// Busy connections only get faster with more credit, but a new one fails without its first.
const KEPT_FOR_NEW_CONNECTIONS_MIB: usize = MemoryUse::Forwarding.limit_mib() / 2;

async fn connect(dialer: Dialer, port: u16) -> io::Result<TcpStream> {
    match dialer.tcp((Ipv4Addr::LOCALHOST, port).into()).await {
        Err(error) => dialer.tcp((Ipv6Addr::LOCALHOST, port).into()).await.map_err(|_| {
            io::Error::other(format!("cannot connect to port {port} on its loopback: {}", describe_error(&error)))
        }),
        connected => connected,
    }
}

/// A connection's further credit comes from the budget, and goes back when the connection ends.
fn allowance(memory: MemoryBudget) -> Allowance {
    let mut held = Vec::new();
    Box::new(move |bytes| {
        let has_room = memory.available_mib(MemoryUse::Forwarding) > KEPT_FOR_NEW_CONNECTIONS_MIB;
        has_room && memory.reserve(MemoryUse::Forwarding, bytes as usize >> 20).map(|it| held.push(it)).is_some()
    })
}

struct Forwarder {
    dialer: Dialer,
    ports: Vec<u32>,
    memory: MemoryBudget,
    reserved: Vec<Reservation>,
    connections: Connections,
}

impl Forwarder {
    /// Whether the budget has memory for one more connection.
    fn make_room(&mut self) -> bool {
        let wanted = self.connections.len() / CONNECTIONS_PER_MIB;
        self.reserved.truncate(wanted);
        if self.reserved.len() < wanted {
            self.reserved.extend(self.memory.reserve(MemoryUse::Forwarding, 1));
        }
        self.reserved.len() == wanted
    }

    fn open(&mut self, id: u64, port: u32) -> Result<()> {
        let port = u16::try_from(port).ok().filter(|_| self.ports.contains(&port));
        let port = port.ok_or_else(|| Error::invalid_argument("that port is not one of this call's"))?;
        // The client stops counting a connection a moment before this end does.
        if self.connections.len() >= 2 * MAX_CONNECTIONS {
            return Err(Error::resource_exhausted(format!("one call carries at most {MAX_CONNECTIONS} connections")));
        }
        let dialer = self.make_room().then(|| self.dialer.clone());
        let no_room = || io::Error::other("the agent has no memory left for forwarded connections");
        let connected = async move { connect(dialer.ok_or_else(no_room)?, port).await };
        self.connections.add(id, None, connected, allowance(self.memory.clone()));
        Ok(())
    }

    async fn receive(mut self, session: &Session, mut requests: Requests<ForwardRequest>) -> Result<()> {
        loop {
            let request = tokio::select! {
                biased;
                Some(_) = self.connections.next_ended() => continue,
                request = requests.try_next() => request?,
            };
            match request.map(|request| request.event) {
                None => return Ok(()),
                Some(Some(Event::Frame(ForwardFrame { connection, step: Some(Step::Open(port)) }))) => {
                    self.open(connection, port)?;
                }
                Some(Some(Event::Frame(frame))) => {
                    session.count_in(data_bytes(&frame));
                    self.connections.deliver(frame).map_err(|error| Error::invalid_argument(error.to_string()))?;
                }
                Some(_) => {}
            }
        }
    }
}

fn data_bytes(frame: &ForwardFrame) -> usize {
    if let Some(Step::Data(data)) = &frame.step { data.len() } else { 0 }
}

async fn send(session: &Session, mut frames: mpsc::Receiver<ForwardFrame>, to: &Sender<ForwardResponse>) -> Result<()> {
    while let Some(frame) = frames.recv().await {
        session.count_out(data_bytes(&frame));
        to.send(ForwardResponse { frame: Some(frame) }).await?;
    }
    Ok(())
}

pub async fn run(
    session: Arc<Session>,
    ports: Vec<u32>,
    memory: MemoryBudget,
    requests: Requests<ForwardRequest>,
    sender: Sender<ForwardResponse>,
) -> Result<()> {
    if session.pod().is_some()
        && let Some(notice) = session.view().await?.sandbox_notices().pop()
    {
        return Err(Error::failed_precondition(notice).hint("use kubectl port-forward"));
    }
    let found = pod_network::find(&session).await?;
    if found.shares_node {
        session.require_node("the pod shares the node's network").await?;
    }
    session.post_event();
    sender.send(ForwardResponse::default()).await?;
    let (connections, frames) = Connections::new();
    let forwarder =
        Forwarder { dialer: Dialer::new(found.network.file), ports, memory, reserved: Vec::new(), connections };
    tokio::select! {
        outcome = forwarder.receive(&session, requests) => outcome,
        outcome = send(&session, frames, &sender) => outcome,
        () = pod_network::gone(&session, found.network.inode, found.main_process) => {
            Err(Error::not_found("the pod's network has gone"))
        }
    }
}
