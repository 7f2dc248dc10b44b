//! One call to one target's agent, and the connections that it carries.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use nodescope_link::{
    forward::{Connections, Failure, MAX_CONNECTIONS},
    http2::shared_allowance,
};
use nodescope_proto::v1::{
    ForwardRequest, ForwardResponse, ForwardStart, forward_request::Event, forward_service_client::ForwardServiceClient,
};
use tokio::{net::TcpStream, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use crate::{
    client::Client,
    error::{Result, connection_lost},
    notices::Notices,
    target::Target,
};

pub struct Tunnel {
    pub target: Target,
    /// The target's port for each pair.
    pub ports: Vec<u16>,
    connections: Connections,
    replies: Streaming<ForwardResponse>,
}

impl Tunnel {
    pub async fn open(client: &Client, target: Target, ports: Vec<u16>) -> Result<Self> {
        let (connections, frames) = Connections::new();
        let start =
            ForwardStart { target: Some(target.proto.clone()), ports: ports.iter().copied().map(Into::into).collect() };
        let events = stream::iter([Event::Start(start)]).chain(ReceiverStream::new(frames).map(Event::Frame));
        let mut service = ForwardServiceClient::new(client.connect(&target).await?);
        let mut replies =
            service.forward(events.map(|event| ForwardRequest { event: Some(event) })).await?.into_inner();
        replies.message().await?.ok_or_else(|| connection_lost("it ended before the session began"))?;
        Ok(Self { target, ports, connections, replies })
    }

    /// Carries what `accepted` brings: connections, each with the index of its pair. Once that has closed, this returns
    /// with the last connection.
    pub async fn run(mut self, mut accepted: mpsc::Receiver<(TcpStream, usize)>, notices: Notices) -> Result<()> {
        let mut ports = HashMap::new();
        let mut next_id = 0;
        let mut takes_more = true;
        while takes_more || !self.connections.is_empty() {
            tokio::select! {
                next = accepted.recv(), if takes_more && self.connections.len() < MAX_CONNECTIONS => match next {
                    Some((stream, pair)) => {
                        next_id += 1;
                        ports.insert(next_id, self.ports[pair]);
                        self.connections.add(next_id, Some(self.ports[pair]), async { Ok(stream) }, shared_allowance());
                    }
                    None => takes_more = false,
                },
                Some((id, outcome)) = self.connections.next_ended() => {
                    // A local client that hangs up knows so itself.
                    if let (Some(port), Err(Failure::AtOtherEnd(cause))) = (ports.remove(&id), outcome) {
                        notices.warn(format_args!("a connection to port {port} of {} failed: {cause}", self.target));
                    }
                }
                reply = self.replies.message() => {
                    let reply = reply?.ok_or_else(|| connection_lost("the agent ended the call"))?;
                    reply.frame.map_or(Ok(()), |frame| self.connections.deliver(frame))?;
                }
            }
        }
        Ok(())
    }
}
