//! Carries local TCP ports to the loopback of a pod or a node, through its agent.

mod ports;
mod tunnel;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use futures::future::select_all;
use k8s_openapi::api::core::v1::{Pod, Service};
pub use ports::{Port, PortPair};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use self::tunnel::Tunnel;
use crate::{
    client::Client,
    error::{Context, Error, Kind, Result},
    target,
    target::{Need, Selection, Target, TargetName, Workload, pod},
};

/// How often a workload's pod is checked, so that new connections leave it before it has gone.
const POD_POLL: Duration = Duration::from_secs(1);
/// How long a named pod or a node may be out of reach. That covers an agent's restart.
const RECONNECT_PATIENCE: Duration = Duration::from_secs(60);

/// Where connections go, as the user named it.
struct Destination {
    client: Client,
    selection: Selection,
    pairs: Vec<PortPair>,
    service: Option<Service>,
}

/// Ports that are open, and ready to be carried.
pub struct Forward {
    destination: Destination,
    /// Each with the index of its pair.
    listeners: Vec<(TcpListener, usize)>,
    tunnel: Tunnel,
}

impl Destination {
    fn workload(&self) -> Option<(Workload, &str)> {
        if let [TargetName::Workload(kind, name)] = &self.selection.targets[..] { Some((*kind, name)) } else { None }
    }

    /// Also returns the local ports.
    async fn open(&self, target: Target, pod: Option<&Pod>) -> Result<(Tunnel, Vec<u16>)> {
        let context = format!("cannot forward to {target}");
        let ports: Result<(_, _)> = self.pairs.iter().map(|pair| pair.resolve(self.service.as_ref(), pod)).collect();
        let (local, remote) = ports.context(&context)?;
        Ok((Tunnel::open(&self.client, target, remote).await.context(&context)?, local))
    }

    /// The workload's best pod that is staying.
    async fn next_pod(&self, kind: Workload, name: &str) -> Result<Pod> {
        let is_usable = |pod: &Pod| !pod::is_leaving(pod) && pod::running_target(pod, None, Need::Processes).is_ok();
        let picked = target::pick_pod(self.client.cluster().await?, kind, name, is_usable, pod::is_ready).await?;
        if is_usable(&picked.pod) {
            Ok(picked.pod)
        } else {
            Err(Error::new(format!("{kind} {name} has no running pod")))
        }
    }

    /// Returns once a workload has a better pod than `current`, which is being deleted or is not ready.
    async fn until_replaced(&self, current: &Target) -> Tunnel {
        let Some((kind, name)) = self.workload() else { return std::future::pending().await };
        let try_once = async || {
            let now = pod::read_again(self.client.cluster().await.ok()?, current).await.ok()?;
            let staying = now.filter(|pod| !pod::is_leaving(pod));
            staying.as_ref().is_none_or(|pod| !pod::is_ready(pod)).then_some(())?;
            let next = self.next_pod(kind, name).await.ok().filter(pod::is_ready)?;
            let target = Some(pod::target(&next, None)).filter(|target| target != current)?;
            Some(self.open(target, Some(&next)).await.ok()?.0)
        };
        loop {
            sleep(POD_POLL).await;
            if let Some(tunnel) = try_once().await {
                return tunnel;
            }
        }
    }

    async fn reopen_once(&self, earlier: &Target) -> Result<Tunnel> {
        if let Some((kind, name)) = self.workload() {
            let pod = self.next_pod(kind, name).await?;
            return Ok(self.open(pod::target(&pod, None), Some(&pod)).await?.0);
        }
        let mut pod = None;
        if earlier.proto.as_pod().is_some() {
            pod = pod::read_again(self.client.cluster().await?, earlier).await?.filter(|pod| !pod::is_leaving(pod));
            if pod.is_none() {
                return Err(Error::new(format!("{earlier} has gone")).kind(Kind::NotFound));
            }
        }
        // The agent says NotFound between two sandboxes of one pod.
        let opened = self.open(earlier.clone(), pod.as_ref()).await;
        Ok(opened.map_err(|error| if error.kind == Kind::NotFound { error.kind(Kind::Other) } else { error })?.0)
    }

    /// A workload is waited for as long as it exists. New connections wait meanwhile.
    async fn reopen(&self, earlier: &Target, cause: Error) -> Result<Tunnel> {
        // A session that an administrator or the agent has ended on purpose stays ended.
        if !matches!(cause.kind, Kind::ConnectionLost | Kind::NotFound) || self.selection.local {
            return Err(cause).context(format_args!("cannot forward to {earlier}"));
        }
        self.client.notices().warn(format_args!("lost {earlier}, and its connections: {cause}"));
        let began = Instant::now();
        loop {
            match self.reopen_once(earlier).await {
                Ok(tunnel) => return Ok(tunnel),
                Err(error) if error.kind == Kind::Forbidden => return Err(error),
                Err(error) => match self.workload() {
                    Some((kind, name)) => {
                        let found = target::find_workload(self.client.cluster().await?, kind, name).await;
                        if matches!(found, Ok(None)) {
                            return Err(error);
                        }
                        self.client.notices().warn_once("forward", format_args!("new connections wait: {error}"));
                    }
                    None if error.kind == Kind::NotFound || began.elapsed() > RECONNECT_PATIENCE => return Err(error),
                    None => {}
                },
            }
            sleep(POD_POLL).await;
        }
    }
}

/// With no addresses, this listens on both of loopback's, or on the one that this machine has.
async fn listen(addresses: &[IpAddr], mut port: u16) -> Result<Vec<TcpListener>> {
    let both = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let mut listeners = Vec::new();
    for &address in if addresses.is_empty() { &both } else { addresses } {
        match TcpListener::bind((address, port)).await {
            Ok(listener) => {
                port = listener.local_addr()?.port();
                listeners.push(listener);
            }
            // If another program has the port there, `localhost` could lead to either.
            Err(error) if addresses.is_empty() && address.is_ipv6() && error.kind() != io::ErrorKind::AddrInUse => {}
            Err(error) => {
                let error = Error::new(format!("cannot listen on {}: {error}", SocketAddr::new(address, port)));
                return Err(error.hint("give another local port, as in 8080:80, or :80 for any free one"));
            }
        }
    }
    Ok(listeners)
}

/// Reaches the one selected target, and opens the local ports. `addresses` must be loopback's.
pub async fn open(
    client: &Client,
    selection: &Selection,
    pairs: Vec<PortPair>,
    addresses: &[IpAddr],
) -> Result<Forward> {
    if let Some(address) = addresses.iter().find(|address| !address.is_loopback()) {
        return Err(Error::new(format!(
            "{address} is not on loopback, and whoever reached it would act with your rights"
        ))
        .hint("leave out --address"));
    }
    let (mut found, mut service) = ((Target::local(), None), None);
    if !selection.local {
        let cluster = client.cluster().await?;
        cluster.prepare_upgrade();
        found = selection.resolve_with_pod(cluster, Need::Network).await?;
        if let [TargetName::Workload(Workload::Service, name)] = &selection.targets[..] {
            service = Some(target::get(cluster, name).await?);
        }
    }
    let mut destination = Destination { client: client.clone(), selection: selection.clone(), pairs, service };
    let (tunnel, local_ports) = destination.open(found.0, found.1.as_ref()).await?;
    let mut listeners = Vec::new();
    for (pair, port) in local_ports.into_iter().enumerate() {
        listeners.extend(listen(addresses, port).await?.into_iter().map(|listener| (listener, pair)));
    }
    // An agent that restarts is soon back, and is no reason for a privileged pod.
    if let Some(node) = tunnel.target.location.node()
        && client.agents().await?.installed.on_node(node).await.is_ok()
    {
        destination.client = client.without_on_demand_agents();
    }
    Ok(Forward { destination, listeners, tunnel })
}

async fn accept(listeners: &[(TcpListener, usize)], to: &mpsc::Sender<(TcpStream, usize)>) -> Result<()> {
    // With no room, connections wait in the kernel's queue, and so can still go to the next tunnel.
    while let Ok(room) = to.reserve().await {
        let (accepted, index, _) = select_all(listeners.iter().map(|(listener, _)| Box::pin(listener.accept()))).await;
        match accepted {
            Ok((stream, _)) => room.send((stream, listeners[index].1)),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => return Err(error).context("cannot accept a connection"),
        }
    }
    std::future::pending().await
}

impl Forward {
    /// Each local address, and the port of the target that it leads to.
    pub fn ports(&self) -> Result<Vec<(SocketAddr, u16)>> {
        self.listeners.iter().map(|(listener, pair)| Ok((listener.local_addr()?, self.tunnel.ports[*pair]))).collect()
    }

    /// Carries connections until it is dropped. It returns only if the target has gone for good, or access has.
    pub async fn run(self) -> Error {
        let Self { destination, listeners, mut tunnel } = self;
        let notices = destination.client.notices();
        // The tunnels to earlier pods, until their connections end.
        let mut draining = JoinSet::new();
        loop {
            while draining.try_join_next().is_some() {}
            let target = tunnel.target.clone();
            let (accepted, queue) = mpsc::channel(1);
            let mut running = AbortOnDropHandle::new(tokio::spawn(tunnel.run(queue, notices.clone())));
            let next = tokio::select! {
                Err(error) = accept(&listeners, &accepted) => return error,
                next = destination.until_replaced(&target) => Ok(next),
                ended = &mut running => Err(ended.ok().and_then(Result::err).unwrap_or_else(|| Error::new("the tunnel failed"))),
            };
            drop(accepted);
            tunnel = match next {
                Ok(next) => {
                    let notices = notices.clone();
                    draining.spawn(async move {
                        if let Ok(Err(cause)) = running.await {
                            notices.warn(format_args!("lost {target}, and its connections: {cause}"));
                        }
                    });
                    next
                }
                Err(cause) => match destination.reopen(&target, cause).await {
                    Ok(next) => next,
                    Err(error) => return error,
                },
            };
            notices.resolve("forward");
            notices.info(format_args!("now forwarding to {}", tunnel.target));
        }
    }
}
