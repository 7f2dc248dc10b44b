//! Streams the core of one process, which the profiler reads.

use std::{sync::Arc, time::Duration};

use nodescope_profiler::messages::{DumpJob, Report, Task};
use nodescope_proto::v1::{DumpRequest, DumpResponse};
use prost::Message;

use super::{
    profiler,
    profiler::{PATIENCE, Profiler, Quotas},
    streams::Sender,
};
use crate::{
    access::{caller::Transport, sessions::session::Session, target},
    error::{Error, Result},
};

const DEFAULT_MAX_PAUSE_MS: u32 = 10_000;
const LONGEST_PAUSE_MS: u32 = 3_600_000;

pub async fn run(
    session: Arc<Session>,
    request: DumpRequest,
    quotas: Arc<Quotas>,
    sender: Sender<DumpResponse>,
) -> Result<()> {
    let DumpRequest { pid, max_pause_ms, with_files, compress, core_file, .. } = request;
    if max_pause_ms > LONGEST_PAUSE_MS {
        return Err(Error::invalid_argument("--max-pause is at most an hour"));
    }
    let max_pause_ms = if max_pause_ms == 0 { DEFAULT_MAX_PAUSE_MS } else { max_pause_ms };
    // Only such a caller has the agent's own rights to files.
    if !core_file.is_empty() && !matches!(session.transport(), Transport::UnixSocket) {
        return Err(Error::invalid_argument("core_file is only for a caller on the agent's Unix socket"));
    }
    if pid == 0 && session.pod().is_none_or(|pod| pod.container.is_empty()) {
        return Err(Error::invalid_argument("name a container, or a process"));
    }
    let view = session.view().await?;
    if let Some(notice) = view.pod.as_ref().and_then(|_| view.sandbox_notices().pop()) {
        return Err(Error::failed_precondition(notice));
    }
    let process = view.read(move |view| view.process(pid)).await?;
    target::require_node_if_beyond_pod(&session, &view, &process).await?;
    let id = profiler::identify(&process).ok_or_else(|| Error::failed_precondition("the process has ended"))?;
    if id.pid == std::process::id() {
        return Err(Error::failed_precondition("the agent cannot pause itself, since it carries the core"));
    }
    session.post_event();
    let core_file = Some(core_file).filter(|path| !path.is_empty());
    let job = DumpJob { process: id, max_pause_ms, with_files, compress, core_file };
    let (mut profiler, _orders) = Profiler::start(&session, &quotas, Task::Dump(job)).await?;
    // A stretch of zero pages gives no piece, however long it takes to read.
    let patience = PATIENCE + Duration::from_millis(max_pause_ms.into());
    while let Some(report) = profiler.next(patience).await? {
        if let Report::Dump(response) = report {
            session.count_out(response.encoded_len());
            sender.send(response).await?;
        }
    }
    Ok(())
}
