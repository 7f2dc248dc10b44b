//! Samples a target's stacks. The profiler does that for one cgroup, and this names the pods and keeps to the target.

use std::{
    future::pending,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use nodescope_profiler::messages::{ProfileJob, Report, Samples, Task};
use nodescope_proto::v1::{ProfilePart, ProfileRequest, ProfileResponse, SampledProgram};
use prost::Message;
use tokio::time::sleep;

use super::{
    profiler,
    profiler::{PATIENCE, Profiler, Quotas},
    snoop::owners::service_in,
    streams::{Requests, Sender, stop_requested},
};
use crate::{
    access::sessions::session::Session,
    error::{Error, Result},
    linux::{
        cgroups::{layout, pod_ids::PodIds, tree},
        proc_handle::ProcHandle,
    },
    pods::view::TargetView,
};

const DEFAULT_FREQUENCY: u32 = 99;
const MAX_FREQUENCY: u32 = 999;
const GONE_POLL: Duration = Duration::from_millis(250);

/// What is sampled.
struct Scope {
    /// By the node's path.
    cgroup: PathBuf,
    pod_uid: Option<String>,
    /// A folder that goes when the pod does.
    pod_folder: Option<PathBuf>,
    process: Option<ProcHandle>,
}

impl Scope {
    fn find(view: &TargetView, pid: u32) -> Result<Self> {
        let lacking = || {
            Error::failed_precondition("the node has no cgroups for perf events")
                .hint("mount the perf_event controller")
        };
        let hierarchy = layout::hierarchy_of_perf_events(&view.host).ok_or_else(lacking)?;
        let process = (pid != 0).then(|| view.process(pid)).transpose()?;
        if view.pod.is_none() {
            return Ok(Self { cgroup: hierarchy.root_on_node, pod_uid: None, pod_folder: None, process });
        }
        // This refuses a container that the pod does not have.
        drop(view.filter()?);
        let find = |uid: &String| {
            // Where the kubelet and the runtime use different cgroup drivers, containers do not lie below their pod.
            let folders = tree::pod_cgroups_in(&hierarchy, Some(uid));
            let has_all = |above: &&Path| folders.values().all(|folder| folder.starts_with(above));
            let common = folders.values().next()?.ancestors().find(has_all)?.strip_prefix(&hierarchy.root).ok()?;
            let pod_folder = tree::pod_cgroups(&view.host, Some(uid)).remove(&PodIds::of_pod(uid))?;
            Some((hierarchy.root_on_node.join(common), uid.clone(), pod_folder))
        };
        let (cgroup, uid, folder) =
            view.pods()?.into_iter().find_map(|pod| find(&pod.uid)).ok_or_else(|| view.not_running())?;
        Ok(Self { cgroup, pod_uid: Some(uid), pod_folder: Some(folder), process })
    }

    /// Returns, with the words for it, once nothing is left to sample.
    async fn gone(&self) -> &'static str {
        loop {
            sleep(GONE_POLL).await;
            if self.process.as_ref().is_some_and(|process| process.stat().is_none()) {
                return "the process has ended, and so has its profile";
            }
            if self.pod_folder.as_ref().is_some_and(|folder| !folder.exists()) {
                return "the pod has ended, and so has its profile";
            }
        }
    }
}

enum Verdict {
    Target,
    Other,
    /// Its samples are counted as lost, rather than given to the wrong container.
    Unknown,
}

/// Names the owner of a program, and tells whether it is the target's.
async fn judge(
    session: &Session,
    view: &TargetView,
    pod_uid: Option<&str>,
    cgroup: &str,
    program: &mut SampledProgram,
) -> Verdict {
    let ids = PodIds::of_path(cgroup).filter(|ids| ids.container_id.is_some());
    let Some(ids) = ids.filter(|ids| pod_uid.is_none_or(|uid| uid == ids.pod_uid)) else {
        program.service = service_in(cgroup);
        return if pod_uid.is_none() { Verdict::Target } else { Verdict::Other };
    };
    let owner = program.owner.insert(session.node().pods.owner(&ids).await);
    let Some(target) = session.pod() else { return Verdict::Target };
    if view.inventory.is_sandbox(&ids) {
        return Verdict::Other;
    }
    owner.namespace = target.namespace.clone();
    owner.pod = target.name.clone();
    if target.container.is_empty() || target.container == owner.container {
        return Verdict::Target;
    }
    if owner.container.is_empty() { Verdict::Unknown } else { Verdict::Other }
}

/// The target's samples, with nothing of any other.
async fn keep_to_target(
    session: &Session,
    view: &TargetView,
    scope: &Scope,
    Samples { mut part, cgroups }: Samples,
) -> ProfilePart {
    let mut verdicts = Vec::new();
    for (program, cgroup) in part.programs.iter_mut().zip(&cgroups) {
        let verdict = judge(session, view, scope.pod_uid.as_deref(), cgroup, program).await;
        if !matches!(verdict, Verdict::Target) {
            *program = SampledProgram::default();
        }
        verdicts.push(verdict);
    }
    let mut is_used = vec![false; part.frames.len()];
    part.stacks.retain(|stack| {
        let verdict = verdicts.get(stack.program as usize);
        part.lost += if matches!(verdict, Some(Verdict::Unknown)) { stack.count } else { 0 };
        matches!(verdict, Some(Verdict::Target))
    });
    for index in part.stacks.iter().flat_map(|stack| &stack.frames) {
        is_used.get_mut(*index as usize).into_iter().for_each(|is_used| *is_used = true);
    }
    part.frames.iter_mut().zip(is_used).filter(|(_, is_used)| !is_used).for_each(|(frame, _)| frame.clear());
    profiler::mask(&mut part.frames);
    part
}

pub async fn run(
    session: Arc<Session>,
    request: ProfileRequest,
    quotas: Arc<Quotas>,
    requests: Requests<ProfileRequest>,
    sender: Sender<ProfileResponse>,
) -> Result<()> {
    let ProfileRequest { pid, frequency, off_cpu, duration_ms, .. } = request;
    if frequency > MAX_FREQUENCY {
        return Err(Error::invalid_argument(format!("--frequency is at most {MAX_FREQUENCY}")));
    }
    let frequency = if frequency == 0 { DEFAULT_FREQUENCY } else { frequency };
    let view = session.view().await?;
    let scope = view.read(move |view| Scope::find(view, pid)).await?;
    // systemd spells a pod's UID with underscores.
    let cgroup_marks = scope.pod_uid.iter().flat_map(|uid| [uid.clone(), uid.replace('-', "_")]).collect();
    let job = ProfileJob {
        cgroup_marks,
        cgroup: scope.cgroup.clone().into_os_string().into_vec(),
        pid,
        frequency,
        off_cpu,
        duration_ms,
    };
    let (mut profiler, mut orders) = Profiler::start(&session, &quotas, Task::Profile(job)).await?;
    let control = async {
        let notice = tokio::select! {
            () = stop_requested(requests, 0) => None,
            notice = scope.gone() => Some(notice.into()),
        };
        if notice.is_some() {
            sender.send(ProfileResponse { notices: Vec::from_iter(notice), ..Default::default() }).await?;
        }
        orders.stop().await;
        pending().await
    };
    let relay = async {
        while let Some(report) = profiler.next(PATIENCE).await? {
            let mut response = ProfileResponse::default();
            match report {
                Report::Started(()) => {
                    response.started = true;
                    response.notices = view.sandbox_notices();
                }
                Report::Notice(notice) => response.notices.push(notice),
                Report::Samples(samples) => {
                    response.part = Some(keep_to_target(&session, &view, &scope, samples).await)
                }
                _ => {}
            }
            session.count_out(response.encoded_len());
            sender.send(response).await?;
        }
        sender.send(ProfileResponse { finished: true, ..Default::default() }).await
    };
    tokio::select! {
        outcome = relay => outcome,
        failure = control => failure,
    }
}
