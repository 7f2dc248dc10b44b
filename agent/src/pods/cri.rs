//! Asks the node's container runtimes for their pods, through the Container Runtime Interface.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use futures::future::join_all;
use http::uri::PathAndQuery;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nodescope_link::http2::Channel;
use nodescope_proto::v1::DaemonAnswer;
use prost::Message;
use tokio::{net::UnixStream, time::timeout};
use tonic::{Code, Request, client::Grpc};

use super::inventory::{Container, ContainerState, Inventory, Sandbox};
use crate::{blocking::blocking, error::Result, linux::host::Host};

/// containerd; k3s and RKE2; k0s; MicroK8s; CRI-O; cri-dockerd; older Bottlerocket and EKS images.
pub(super) const SOCKETS: [&str; 7] = [
    "/run/containerd/containerd.sock",
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/run/crio/crio.sock",
    "/var/run/cri-dockerd.sock",
    "/var/run/dockershim.sock",
];
/// This is short, because a frozen runtime is one of the things that people debug.
const DEADLINE: Duration = Duration::from_secs(1);
/// How long after a timeout calls skip the runtime.
const SKIP_AFTER_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 16 << 20;
const LIST_SANDBOXES: &str = "/runtime.v1.RuntimeService/ListPodSandbox";
pub(super) const SANDBOX_STATUS: &str = "/runtime.v1.RuntimeService/PodSandboxStatus";
pub(super) const CONTAINER_STATUS: &str = "/runtime.v1.RuntimeService/ContainerStatus";
/// For a request whose answer the kubelet's files cannot replace.
const LONG_DEADLINE: Duration = Duration::from_secs(3);

// The few fields of `runtime.v1` that the agent reads.

#[derive(Message)]
struct Sandboxes {
    #[prost(message, repeated, tag = "1")]
    items: Vec<CriSandbox>,
}

#[derive(Message)]
struct CriSandbox {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(message, required, tag = "2")]
    metadata: SandboxMetadata,
    /// 0 is ready.
    #[prost(int32, tag = "3")]
    state: i32,
    #[prost(int64, tag = "4")]
    created_at: i64,
    #[prost(btree_map = "string, string", tag = "5")]
    labels: BTreeMap<String, String>,
    #[prost(string, tag = "7")]
    runtime_handler: String,
}

#[derive(Message)]
struct SandboxMetadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    uid: String,
    #[prost(string, tag = "3")]
    namespace: String,
}

#[derive(Message)]
struct Containers {
    #[prost(message, repeated, tag = "1")]
    items: Vec<CriContainer>,
}

#[derive(Message)]
struct CriContainer {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    sandbox_id: String,
    #[prost(message, required, tag = "3")]
    metadata: ContainerMetadata,
    /// 1 is running, and 2 exited.
    #[prost(int32, tag = "6")]
    state: i32,
    #[prost(int64, tag = "7")]
    created_at: i64,
}

#[derive(Message)]
struct ContainerMetadata {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message)]
struct SandboxStatusAnswer {
    #[prost(message, required, tag = "1")]
    status: SandboxStatus,
}

#[derive(Message)]
struct SandboxStatus {
    #[prost(message, required, tag = "5")]
    network: SandboxNetwork,
}

#[derive(Message)]
struct SandboxNetwork {
    #[prost(string, tag = "1")]
    ip: String,
    /// Each is a message whose first field is the address.
    #[prost(message, repeated, tag = "2")]
    additional_ips: Vec<String>,
}

pub async fn call<T: Message + Default + 'static>(
    channel: &Channel,
    method: &'static str,
    request: impl Message + 'static,
) -> Option<T> {
    send(channel, method, Request::new(request)).await.ok()
}

/// As [`call`], for a request that has metadata.
pub async fn send<T: Message + Default + 'static>(
    channel: &Channel,
    method: &'static str,
    request: Request<impl Message + 'static>,
) -> Result<T, Code> {
    let mut grpc = Grpc::new(channel.clone()).max_decoding_message_size(MAX_ANSWER_BYTES);
    grpc.ready().await.map_err(|_| Code::Unavailable)?;
    let answer = grpc.unary(request, PathAndQuery::from_static(method), tonic_prost::ProstCodec::default());
    Ok(answer.await.map_err(|status| status.code())?.into_inner())
}

pub async fn connect(socket: &Path) -> Option<Channel> {
    Channel::over(UnixStream::connect(socket).await.ok()?).await.ok()
}

/// The addresses of a pod's live sandbox. Those of a stopped one may have gone to another pod.
async fn ask_addresses(socket: &Path, pod_uid: &str) -> Option<Vec<IpAddr>> {
    let channel = connect(socket).await?;
    let sandboxes: Sandboxes = call(&channel, LIST_SANDBOXES, ()).await?;
    let sandbox = sandboxes.items.into_iter().find(|it| it.metadata.uid == pod_uid && it.state == 0)?;
    sandbox_addresses(&channel, sandbox.id).await
}

pub(super) async fn sandbox_addresses(channel: &Channel, sandbox_id: String) -> Option<Vec<IpAddr>> {
    let answer: SandboxStatusAnswer = call(channel, SANDBOX_STATUS, sandbox_id).await?;
    let SandboxNetwork { ip, additional_ips } = answer.status.network;
    Some([ip].into_iter().chain(additional_ips).filter_map(|address| address.parse().ok()).collect())
}

/// `None` if nothing listens there, or what listens is not a CRI runtime.
async fn ask(socket: &Path) -> Option<Inventory> {
    let channel = connect(socket).await?;
    let (sandboxes, containers) = tokio::join!(
        call::<Sandboxes>(&channel, LIST_SANDBOXES, ()),
        call::<Containers>(&channel, "/runtime.v1.RuntimeService/ListContainers", ()),
    );
    let mut inventory = Inventory::default();
    let mut containers = containers?.items;
    containers.sort_by_key(|container| container.created_at);
    for CriSandbox { id, metadata, state, created_at, labels, runtime_handler } in sandboxes?.items {
        let own = containers.iter().filter(|container| container.sandbox_id == id);
        let own = own.map(|container| Container {
            id: container.id.clone(),
            name: container.metadata.name.clone(),
            state: match container.state {
                1 => ContainerState::Running,
                2 => ContainerState::Exited,
                _ => ContainerState::Other,
            },
        });
        let pod = inventory.add(&metadata.uid, &metadata.namespace, &metadata.name);
        pod.containers.extend(own);
        pod.runtime_handler = runtime_handler;
        // The kubelet adds the pod's names as labels of its own.
        pod.labels = labels.into_iter().filter(|(key, _)| !key.starts_with("io.kubernetes.")).collect();
        if pod.sandbox.as_ref().is_none_or(|other| other.created_at < created_at) {
            pod.sandbox = Some(Sandbox { socket: socket.into(), id, is_ready: state == 0, created_at });
        }
    }
    Some(inventory)
}

/// The pid of the process that listens on a socket.
pub fn listener_of(socket: &Path) -> Option<i32> {
    let stream = std::os::unix::net::UnixStream::connect(socket).ok()?;
    Some(getsockopt(&stream, PeerCredentials).ok()?.pid()).filter(|&pid| pid > 0)
}

pub struct Runtimes {
    host: Host,
    sockets: Vec<PathBuf>,
    last_timeout: Mutex<Option<Instant>>,
}

impl Runtimes {
    pub fn new(host: Host, mut sockets: Vec<PathBuf>) -> Self {
        sockets.extend(SOCKETS.map(PathBuf::from));
        Self { host, sockets, last_timeout: Mutex::default() }
    }

    fn present_sockets(host: &Host, sockets: &[PathBuf]) -> BTreeSet<PathBuf> {
        sockets.iter().map(|socket| host.path(socket)).filter(|path| path.exists()).collect()
    }

    /// The sockets that exist, by the agent's paths.
    pub async fn sockets(&self) -> Result<BTreeSet<PathBuf>> {
        let host = self.host.clone();
        let sockets = self.sockets.clone();
        blocking(move || Ok(Self::present_sockets(&host, &sockets))).await
    }

    /// The processes that listen on the runtimes' sockets.
    pub fn pids(&self) -> Vec<i32> {
        Self::present_sockets(&self.host, &self.sockets).iter().filter_map(|socket| listener_of(socket)).collect()
    }

    /// The addresses that a pod was given, or `None` if no runtime says.
    /// Those on its interfaces prove nothing: with NET_ADMIN it can add any.
    pub async fn addresses_of(&self, pod_uid: &str) -> Result<Option<Vec<IpAddr>>> {
        let sockets = self.sockets().await?;
        let answers = join_all(sockets.iter().map(|socket| timeout(LONG_DEADLINE, ask_addresses(socket, pod_uid))));
        Ok(answers.await.into_iter().find_map(|answer| answer.ok()?))
    }

    /// As [`Self::inventory`], for a caller that watches the runtimes' health, and so never skips one.
    /// The answer is that of the healthiest, since a node may have a runtime that the kubelet does not use.
    pub async fn inventory_within(&self, deadline: Duration) -> Result<(Inventory, Option<DaemonAnswer>)> {
        let sockets = self.sockets().await?;
        let mut inventory = Inventory::default();
        let mut answers = Vec::new();
        for answer in join_all(sockets.iter().map(|socket| timeout(deadline, ask(socket)))).await {
            answers.push(match answer {
                Ok(Some(pods)) => {
                    inventory.fill_in(pods);
                    DaemonAnswer::Healthy
                }
                Ok(None) => DaemonAnswer::Refused,
                Err(_) => DaemonAnswer::Silent,
            });
        }
        let answer = answers.into_iter().min();
        inventory.is_partial = answer != Some(DaemonAnswer::Healthy);
        Ok((inventory, answer))
    }

    /// The pods of every runtime that answers.
    pub async fn inventory(&self) -> Result<Inventory> {
        let last_timeout = || self.last_timeout.lock().unwrap_or_else(PoisonError::into_inner);
        let mut inventory = Inventory::default();
        if last_timeout().is_some_and(|time| time.elapsed() < SKIP_AFTER_TIMEOUT) {
            inventory.is_partial = true;
            return Ok(inventory);
        }
        let sockets = self.sockets().await?;
        inventory.is_partial = sockets.is_empty();
        for answer in join_all(sockets.iter().map(|socket| timeout(DEADLINE, ask(socket)))).await {
            match answer {
                Ok(Some(pods)) => inventory.fill_in(pods),
                // It may be the kubelet's runtime, restarting.
                Ok(None) => inventory.is_partial = true,
                Err(_) => {
                    *last_timeout() = Some(Instant::now());
                    inventory.is_partial = true;
                }
            }
        }
        Ok(inventory)
    }
}

#[cfg(test)]
pub mod mock {
    //! A container runtime for tests.

    use std::{
        convert::Infallible,
        sync::{
            Arc,
            atomic::{AtomicUsize, Ordering::SeqCst},
        },
    };

    use bytes::Bytes;
    use http_body_util::{BodyExt, Full};
    use hyper::{server::conn::http2, service::service_fn};
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use tokio::net::UnixListener;

    use super::*;
    use crate::pods::inventory::Pod;

    #[derive(Default)]
    pub struct MockRuntime {
        pub pods: Mutex<Vec<Pod>>,
        /// How often the pods have been listed.
        pub listings: AtomicUsize,
    }

    impl MockRuntime {
        fn answer(&self, method: &str) -> Vec<u8> {
            let mut sandboxes = Sandboxes::default();
            let mut containers = Containers::default();
            for pod in self.pods.lock().unwrap().clone() {
                let sandbox = pod.sandbox.unwrap();
                containers.items.extend(pod.containers.into_iter().map(|Container { id, name, state }| CriContainer {
                    id,
                    state: if state == ContainerState::Exited { 2 } else { 1 },
                    created_at: 0,
                    sandbox_id: sandbox.id.clone(),
                    metadata: ContainerMetadata { name },
                }));
                sandboxes.items.push(CriSandbox {
                    id: sandbox.id,
                    metadata: SandboxMetadata { name: pod.name, uid: pod.uid, namespace: pod.namespace },
                    state: (!sandbox.is_ready).into(),
                    created_at: sandbox.created_at,
                    labels: pod.labels,
                    runtime_handler: pod.runtime_handler,
                });
            }
            if method != LIST_SANDBOXES {
                return containers.encode_to_vec();
            }
            self.listings.fetch_add(1, SeqCst);
            sandboxes.encode_to_vec()
        }

        pub fn serve(listener: UnixListener, pods: Vec<Pod>) -> Arc<Self> {
            let runtime = Arc::new(Self { pods: pods.into(), ..Default::default() });
            let served = runtime.clone();
            let service = service_fn(move |request: http::Request<_>| {
                let body = served.answer(request.uri().path());
                let frame = Bytes::from([&[0], &(body.len() as u32).to_be_bytes()[..], &body].concat());
                let trailers = async { Some(Ok([("grpc-status".parse().unwrap(), 0.into())].into_iter().collect())) };
                async { Ok::<_, Infallible>(http::Response::new(Full::new(frame).with_trailers(trailers))) }
            });
            tokio::spawn(async move {
                loop {
                    let io = TokioIo::new(listener.accept().await.unwrap().0);
                    tokio::spawn(http2::Builder::new(TokioExecutor::new()).serve_connection(io, service.clone()));
                }
            });
            runtime
        }
    }
}
