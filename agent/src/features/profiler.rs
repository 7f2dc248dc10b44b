//! Starts the profiler, the helper process behind `profile`, `stacks` and `dump`, and passes on its reports.
//!
//! It runs in a session's cgroup, so that it cannot use up the agent's memory, and gets a CPU on a busy node.

use std::{io, os::unix::process::ExitStatusExt, process::Stdio, time::Duration};

use futures::StreamExt;
use nix::{
    libc::SIGABRT,
    sched::{CloneFlags, setns},
};
use nodescope_profiler::{
    MAX_HEAP_BYTES,
    messages::{Envelope, Job, ProcessId, Report, Task},
};
use nodescope_proto::{
    json::from_bytes,
    mask::Masker,
    units,
    v1::{Frame, FrameKind},
};
use prost::Message;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, ChildStdin, ChildStdout, Command},
    time::timeout,
};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::shell::{agent_program::agent_program, cgroup, cgroup::SessionCgroup};
use crate::{
    access::{
        quota::{Quota, Slot},
        sessions::session::Session,
    },
    error::{Context, Error, Result},
    linux::{host::Host, namespace::Namespace, proc_handle::ProcHandle},
};

/// Its heap, and room for the pages of the files that it reads.
const CGROUP_BYTES: u64 = MAX_HEAP_BYTES + (48 << 20);
const MAX_REPORT_BYTES: usize = 32 << 20;
/// It reports every second. One that is silent for this long is stuck on a file, or in a loop.
pub const PATIENCE: Duration = Duration::from_secs(25);

/// How many profilers may run. They are outside the limits of any pod.
pub struct Quotas {
    of_node: Quota,
    /// Its users are pairs of a user and a pod, or of a user and the node.
    of_target: Quota,
}

impl Default for Quotas {
    fn default() -> Self {
        // One command on a workload asks 32 of its pods at once, and all may be on one node.
        Self { of_node: Quota::new("profilers", 40, 32), of_target: Quota::new("profilers of this target", 40, 4) }
    }
}

impl Quotas {
    pub fn take(&self, session: &Session) -> Result<[Slot; 2]> {
        let user = &session.record.user;
        let pod = session.pod().map(|pod| format!("{}/{}", pod.namespace, pod.name)).unwrap_or_default();
        let both = || Ok([self.of_node.take(user)?, self.of_target.take(&format!("{pod} {user}"))?]);
        both().map_err(|error: Error| {
            error.hint("name the node in place of its pods, or end some: see `nodescope sessions`")
        })
    }
}

/// The helper's own `main`.
pub fn run(cgroup: Option<&str>) -> io::Result<()> {
    let _ = nix::sys::prctl::set_name(c"nodescope-prof");
    if let Some(name) = cgroup {
        for namespace in [Namespace::Cgroup.open(1)?, Namespace::Mount.open(1)?] {
            setns(namespace, CloneFlags::empty())?;
        }
        // The agent removes it, once this process has gone.
        std::mem::forget(SessionCgroup::join(name, Some(CGROUP_BYTES))?);
    }
    nodescope_profiler::run()
}

/// Dropping this kills the helper, which lets every thread that it has paused go on.
pub struct Profiler {
    /// Taken only when this is dropped.
    child: Option<Child>,
    reports: FramedRead<ChildStdout, LengthDelimitedCodec>,
    cgroup: Option<(Host, String)>,
    _slots: [Slot; 2],
}

/// The helper exits when this is dropped.
pub struct Orders(ChildStdin);

impl Orders {
    /// Ends a profile. The helper then sends what it still holds.
    pub async fn stop(&mut self) {
        // If it has gone, its reports say why.
        let _ = self.0.write_all(b"\n").await;
    }
}

pub fn identify(process: &ProcHandle) -> Option<ProcessId> {
    Some(ProcessId { pid: process.pid, start_ticks: process.stat()?.start_ticks })
}

/// Masks what has the form of a credential in the paths of frames, and in what a runtime says of its generated code.
pub fn mask(frames: &mut [Frame]) {
    let masker = Masker::default();
    for frame in frames.iter_mut().filter(|frame| frame.kind() == FrameKind::Jit) {
        frame.function.iter_mut().for_each(|name| masker.in_place(name));
    }
    for path in frames.iter_mut().flat_map(|frame| [&mut frame.file, &mut frame.module]).flatten() {
        *path = from_bytes(&masker.path(path.as_bytes()));
    }
}

impl Profiler {
    pub async fn start(session: &Session, quotas: &Quotas, task: Task) -> Result<(Self, Orders)> {
        let _slots = quotas.take(session)?;
        let host = &session.node().host;
        let cgroup = matches!(host, Host::MountedAt(_)).then(|| (host.clone(), cgroup::name_for(&session.record.id)));
        let mut command = Command::new(agent_program());
        command.arg0("nodescope-agent").arg("profiler").args(cgroup.iter().map(|(_, name)| name)).env_clear();
        // In a process group of its own, it is not hit by the Ctrl-C that ends a local profile.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        let mut child = command.spawn().context("start the profiler")?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (mut orders, output) = pipes.ok_or_else(|| Error::internal("the profiler has no pipes"))?;
        let _ = rustix::pipe::fcntl_setpipe_size(&output, 1 << 20);
        let reports = LengthDelimitedCodec::builder().max_frame_length(MAX_REPORT_BYTES).new_read(output);
        let profiler = Self { child: Some(child), reports, cgroup, _slots };
        let job = Job { task: Some(task) }.encode_to_vec();
        let _ = orders.write_all(&[&(job.len() as u32).to_be_bytes(), &job[..]].concat()).await;
        Ok((profiler, Orders(orders)))
    }

    async fn crash(&mut self) -> Error {
        let ending = async { self.child.as_mut()?.wait().await.ok() };
        let cause = match timeout(Duration::from_secs(1), ending).await.ok().flatten() {
            Some(status) if status.signal() == Some(SIGABRT) => {
                format!("it has aborted, as it does when it needs more than {}", units::bytes(MAX_HEAP_BYTES))
            }
            Some(status) => status.to_string(),
            None => "its report cannot be read".into(),
        };
        Error::internal(format!("the profiler has failed: {cause}")).hint("try one container, or one process by --pid")
    }

    /// The next report. `None` once the job is done. It is an error if none comes within `patience`.
    pub async fn next(&mut self, patience: Duration) -> Result<Option<Report>> {
        let stuck = |_| {
            Error::unavailable("the profiler is stuck, perhaps on a file whose mount does not answer")
                .hint("look for such a mount with: nodescope disk")
        };
        let bytes = timeout(patience, self.reports.next()).await.map_err(stuck)?;
        match bytes.and_then(|bytes| Envelope::decode(bytes.ok()?.freeze()).ok()?.report) {
            None => Err(self.crash().await),
            Some(Report::Done(())) => Ok(None),
            Some(Report::Failed(failure)) => {
                Err(Error { hint: failure.hint, ..Error::failed_precondition(failure.message) })
            }
            report => Ok(report),
        }
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        let Some(mut child) = self.child.take() else { return };
        let _ = child.start_kill();
        let cgroup = self.cgroup.take();
        tokio::spawn(async move {
            let _ = child.wait().await;
            if let Some((host, name)) = cgroup {
                tokio::task::spawn_blocking(move || cgroup::destroy(&host, &name));
            }
        });
    }
}
