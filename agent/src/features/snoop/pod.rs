//! Finds the cgroups of the pod to watch, waits for a new pod, and notices when it has gone.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf, sync::Arc, time::Duration};

use nodescope_proto::v1::{PodTarget, SnoopResponse};
use tokio::time::{Instant, sleep};

use crate::{
    access::sessions::session::Session,
    blocking::blocking,
    error::{ErrorKind, Result},
    features::streams::Sender,
    linux::{
        bpf::{Scope, tracer::Subscription},
        cgroups::{layout, pod_ids::PodIds, tree},
        detached_io,
        host::Host,
    },
    pods::inventory::Pod,
};

/// A new pod's first container starts a few hundred milliseconds after the kubelet has made its log folder.
const LOG_FOLDER_POLL: Duration = Duration::from_millis(20);
/// How often the runtime is asked as well, for a kubelet that keeps its logs elsewhere.
const RUNTIME_POLL: Duration = Duration::from_secs(1);
const GONE_POLL: Duration = Duration::from_millis(250);

pub struct WatchedPod {
    pub uid: String,
    sandbox_notice: Option<String>,
    host: Host,
    /// By the node's path.
    log_folder: String,
    cgroups: PodCgroups,
    /// The ids of the cgroups of containers other than the one that was asked for.
    other_containers: Vec<u64>,
}

struct PodCgroups {
    /// The pod's own, which the kubelet keeps between its containers' runs.
    folder: PathBuf,
    id: u64,
    containers: Vec<ContainerCgroup>,
}

struct ContainerCgroup {
    ids: PodIds,
    id: u64,
    /// Where the kubelet and the runtime use different cgroup drivers, it is not below the pod's.
    is_stray: bool,
}

impl PodCgroups {
    fn find(host: &Host, uid: &str) -> Option<Self> {
        let mut all = tree::pod_cgroups_in(&layout::hierarchy_of_tasks(host)?, None);
        let folder = all.remove(&PodIds::of_pod(uid))?;
        // A cgroup's id is its folder's inode number.
        let container = |(ids, path): (PodIds, PathBuf)| {
            Some(ContainerCgroup { ids, id: path.metadata().ok()?.ino(), is_stray: !path.starts_with(&folder) })
        };
        let containers = all.into_iter().filter(|(ids, _)| ids.pod_uid == uid).filter_map(container).collect();
        Some(Self { id: folder.metadata().ok()?.ino(), folder, containers })
    }

    fn roots(&self) -> Vec<u64> {
        let strays = self.containers.iter().filter(|container| container.is_stray);
        strays.map(|container| container.id).chain([self.id]).collect()
    }
}

impl WatchedPod {
    fn of(host: &Host, pod: &Pod, container: &str) -> Option<Self> {
        let cgroups = PodCgroups::find(host, &pod.uid)?;
        let is_other = |cgroup: &&ContainerCgroup| {
            let is_known = cgroup.ids.container_id.as_ref().is_some_and(|id| pod.has_id(id));
            !container.is_empty() && is_known && pod.container_name(&cgroup.ids) != Some(container)
        };
        Some(Self {
            uid: pod.uid.clone(),
            sandbox_notice: pod.sandbox_notice(),
            host: host.clone(),
            log_folder: pod.log_folder(),
            other_containers: cgroups.containers.iter().filter(is_other).map(|cgroup| cgroup.id).collect(),
            cgroups,
        })
    }

    /// The pod need have no process, so long as the kubelet still means to run it.
    pub async fn find(session: &Session, target: &PodTarget) -> Result<Self> {
        let container = target.container.clone();
        let view = session.node().view(Some(PodTarget { container: String::new(), ..target.clone() })).await?;
        view.read(move |view| {
            view.pods()?
                .into_iter()
                .find_map(|pod| Self::of(&view.host, pod, &container))
                .ok_or_else(|| view.not_running())
        })
        .await
    }

    /// The runtime names a pod only once its sandbox runs. The kubelet's log folder ties the name to the UID earlier.
    async fn find_by_log_folder(host: &Host, target: &PodTarget) -> Result<Option<Self>> {
        let PodTarget { namespace, name, uid, .. } = target.clone();
        let pod = Pod { uid, namespace, name, ..Default::default() };
        let host = host.clone();
        blocking(move || {
            let (on_host, folder) = (host.clone(), pod.log_folder());
            let exists = detached_io::run(folder.clone(), move || on_host.path(folder).is_dir());
            Ok(exists.filter(|exists| *exists).and_then(|_| Self::of(&host, &pod, "")))
        })
        .await
    }

    /// Tells the client every second that it is still waiting.
    pub async fn wait_for(session: &Session, target: &PodTarget, sender: &Sender<SnoopResponse>) -> Result<Self> {
        loop {
            sender.send(SnoopResponse { waiting_for_pod: true, ..Default::default() }).await?;
            let began = Instant::now();
            while began.elapsed() < RUNTIME_POLL {
                if let Some(pod) = Self::find_by_log_folder(&session.node().host, target).await? {
                    return Ok(pod);
                }
                sleep(LOG_FOLDER_POLL).await;
            }
            match Self::find(session, target).await {
                Err(error) if error.kind == ErrorKind::NotFound => {}
                found => return found,
            }
        }
    }

    /// What cannot be seen of the pod.
    pub fn notices(&self) -> impl Iterator<Item = String> {
        let late = "the kubelet and the runtime use different cgroup drivers, so the first moments of a container \
                    that starts are missed";
        let has_strays = self.cgroups.containers.iter().any(|container| container.is_stray);
        self.sandbox_notice.clone().into_iter().chain(has_strays.then(|| late.into()))
    }

    pub fn scope(&self) -> Scope {
        Scope { cgroups: self.cgroups.roots(), excluded_cgroups: self.other_containers.clone(), ..Scope::default() }
    }

    /// The containers that have a log file, which the runtime makes just before it starts each.
    pub async fn started_containers(&self) -> Result<Vec<String>> {
        let (host, folder) = (self.host.clone(), self.log_folder.clone());
        let list = move || {
            let containers = fs::read_dir(host.path(folder)).into_iter().flatten().flatten();
            let started = containers.filter(|it| fs::read_dir(it.path()).is_ok_and(|mut logs| logs.next().is_some()));
            started.map(|container| container.file_name().to_string_lossy().into_owned()).collect()
        };
        let key = self.log_folder.clone();
        blocking(move || Ok(detached_io::run(key, list).unwrap_or_default())).await
    }

    /// Returns once the kubelet has removed the pod's cgroup, which it does after its last process has ended.
    pub async fn until_gone(&self, subscription: &Arc<Subscription>) -> Result<()> {
        // With no container yet, it is not known where they will go.
        let mut may_have_strays = self.cgroups.containers.iter().all(|container| container.is_stray);
        loop {
            sleep(GONE_POLL).await;
            if !self.cgroups.folder.metadata().is_ok_and(|folder| folder.ino() == self.cgroups.id) {
                return Ok(());
            }
            if may_have_strays {
                let (host, uid, subscription) = (self.host.clone(), self.uid.clone(), subscription.clone());
                let follow = move |now: PodCgroups| {
                    subscription.change_scope(|scope| scope.cgroups = now.roots())?;
                    Ok(now.containers.iter().all(|container| container.is_stray))
                };
                may_have_strays = blocking(move || PodCgroups::find(&host, &uid).map_or(Ok(true), follow)).await?;
            }
        }
    }
}
