//! Shows what each thread of a target is doing. The profiler reads the stacks, and this names what they wait for.

mod holders;
pub mod java;
mod waits;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use nodescope_profiler::messages::{ProcessId, Report, StacksJob, Task, Thread, Threads};
use nodescope_proto::{
    right::Scope,
    v1::{Holder, ProcessStacks, ReadStacksRequest, ReadStacksResponse, StackThread, ThreadGroup, ThreadWait},
};
use prost::Message;

use self::{holders::Holders, waits::WaitNamer};
use super::{
    batches, profiler,
    profiler::{PATIENCE, Profiler, Quotas},
    streams::Sender,
};
use crate::{
    access::sessions::session::Session,
    error::{Error, Result},
    linux::proc_handle::ProcHandle,
    pods::view::TargetView,
};

const MAX_THREADS: u32 = 20_000;
/// A process with more than this is sent as several items.
const ITEM_BYTES: usize = 1 << 20;

fn choose(view: &TargetView, pid: u32) -> Result<Vec<ProcessId>> {
    let is_pause = |process: &ProcHandle| process.pod_ids.as_ref().is_some_and(|ids| view.inventory.is_sandbox(ids));
    let describe = |process: ProcHandle| Some((profiler::identify(&process)?, process.stat()?.threads));
    let chosen = match view.pod.is_some() && pid == 0 {
        true => {
            view.live_processes()?.filter(|it| !is_pause(it) && !it.is_runtime_helper()).filter_map(describe).collect()
        }
        false => Vec::from_iter(describe(view.process(pid)?)),
    };
    match chosen.iter().map(|(_, threads)| threads).sum() {
        0 => Err(Error::failed_precondition("it has no running process").hint(view.why_hint())),
        1..=MAX_THREADS => Ok(chosen.into_iter().map(|(id, _)| id).collect()),
        count => Err(Error::resource_exhausted(format!("it has {count} threads, and at most {MAX_THREADS} are read"))
            .hint("name one process with --pid")),
    }
}

/// The threads that wait in a circle, each for a lock of the next.
fn deadlocked(threads: &[Thread]) -> HashSet<u32> {
    let mut holders: HashMap<_, _> =
        threads.iter().filter_map(|it| Some((it.tid, it.wait.as_ref()?.holding_thread?))).collect();
    let mut found = HashSet::new();
    for thread in threads {
        // Each thread is passed once, since its step is taken out of the map.
        let path = Vec::from_iter(std::iter::successors(Some(thread.tid), |tid| holders.remove(tid)));
        if let Some((last, before)) = path.split_last() {
            found.extend(before.iter().skip_while(|tid| *tid != last));
        }
    }
    found
}

/// Threads that are alike. Its frames are filled in only when it is sent, since many groups may share them.
struct Folded {
    group: ThreadGroup,
    frames: Vec<u32>,
}

fn fold(threads: Vec<Thread>, mut name_wait: impl FnMut(&Thread) -> Option<ThreadWait>) -> Vec<Folded> {
    let in_circle = deadlocked(&threads);
    let mut groups: Vec<Folded> = Vec::new();
    let mut places = HashMap::new();
    for thread in threads {
        let wait = name_wait(&thread).map(|wait| ThreadWait { deadlocked: in_circle.contains(&thread.tid), ..wait });
        let Thread { tid, name, state, frames, cut, paused_microseconds, .. } = thread;
        let group = ThreadGroup { state, wait, cut, ..Default::default() };
        let place = *places.entry((group.encode_to_vec(), frames.clone())).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Folded { group, frames });
        }
        groups[place].group.threads.push(StackThread { tid, name, paused_microseconds });
    }
    groups
}

/// Blanks a holder outside the target, unless the caller may inspect it.
async fn hide_if_outside(session: &Session, holder: &mut Holder) {
    let Some(target) = session.pod() else { return };
    let pod =
        holder.owner.as_ref().filter(|owner| !owner.pod.is_empty()).map(|it| (it.namespace.clone(), it.pod.clone()));
    let may_see = match pod {
        Some((namespace, name)) if namespace == target.namespace && name == target.name => true,
        Some((namespace, name)) => session.may_inspect(Scope::Pod { namespace, name }).await,
        None => false,
    };
    if !may_see && !session.may_inspect(Scope::Node { name: session.node().name.clone() }).await {
        *holder = Holder::default();
    }
}

/// Returns whether it was sent, which it is not if it has ended meanwhile.
async fn send_process(
    session: &Session,
    view: &Arc<TargetView>,
    holders: Arc<Holders>,
    id: ProcessId,
    mut threads: Threads,
    sender: &Sender<ReadStacksResponse>,
) -> Result<bool> {
    profiler::mask(&mut threads.frames);
    let Threads { pid, frames, threads, notices } = threads;
    let describe = move |view: &TargetView| {
        let is_same =
            |process: &ProcHandle| profiler::identify(process).is_some_and(|now| now.start_ticks == id.start_ticks);
        let Some(process) = ProcHandle::open(pid).filter(is_same) else { return Ok(None) };
        // It may have started another program since its stacks were read.
        let first_thread = threads.iter().find(|thread| thread.tid == pid);
        let command = first_thread.map(|thread| thread.name.clone()).or_else(|| process.name()).unwrap_or_default();
        let blank = ProcessStacks { pid, command, owner: view.owner(&process), stacks: Vec::new(), notices };
        let mut namer = WaitNamer::new(view, &process, &holders);
        Ok(Some((blank, fold(threads, |thread| Some(namer.name(thread.wait.as_ref()?))))))
    };
    let Some((blank, groups)) = view.read(describe).await? else { return Ok(false) };
    let mut shown_holders = HashMap::new();
    let mut groups = groups.into_iter().peekable();
    while groups.peek().is_some() {
        let mut item = blank.clone();
        let mut bytes = 0;
        while let Some(Folded { mut group, frames: indexes }) = groups.next_if(|_| bytes < ITEM_BYTES) {
            if let Some(holder) =
                group.wait.as_mut().and_then(|wait| wait.holder.as_mut()).filter(|it| it.pid != Some(pid))
            {
                let found = holder.clone();
                match shown_holders.get(&found) {
                    Some(shown) => holder.clone_from(shown),
                    None => hide_if_outside(session, holder).await,
                }
                shown_holders.insert(found, holder.clone());
            }
            group.frames = indexes.into_iter().filter_map(|index| frames.get(index as usize).cloned()).collect();
            bytes += group.encoded_len();
            item.stacks.push(group);
        }
        session.count_out(bytes);
        sender.send(ReadStacksResponse { items: vec![item], notices: Vec::new() }).await?;
    }
    Ok(true)
}

pub async fn run(
    session: Arc<Session>,
    request: ReadStacksRequest,
    quotas: Arc<Quotas>,
    sender: Sender<ReadStacksResponse>,
) -> Result<()> {
    let view = session.view().await?;
    let processes = view.read(move |view| choose(view, request.pid)).await?;
    batches::send_notices(&sender, view.pod.iter().flat_map(|_| view.sandbox_notices()).collect()).await?;
    let mut unsent: BTreeMap<_, _> = processes.iter().map(|id| (id.pid, *id)).collect();
    let job = StacksJob { processes, may_pause: request.may_pause };
    let (mut profiler, _orders) = Profiler::start(&session, &quotas, Task::Stacks(job)).await?;
    let holders = Arc::<Holders>::default();
    while let Some(report) = profiler.next(PATIENCE).await? {
        if let Report::Threads(threads) = report
            && let Some(&id) = unsent.get(&threads.pid)
            && send_process(&session, &view, holders.clone(), id, threads, &sender).await?
        {
            unsent.remove(&id.pid);
        }
    }
    let ended = unsent.keys().map(|pid| format!("process {pid} ended before its stacks were read"));
    batches::send_notices(&sender, ended.collect()).await
}

#[cfg(test)]
mod tests {
    use nodescope_profiler::messages::Awaited;

    use super::*;

    #[test]
    fn only_the_threads_in_a_circle_are_deadlocked() {
        let waits = [(1, Some(2)), (2, Some(3)), (3, Some(2)), (4, Some(5)), (5, None), (6, Some(6)), (7, Some(3))];
        let thread = |(tid, holding_thread)| Thread {
            tid,
            wait: Some(Awaited { holding_thread, ..Default::default() }),
            ..Default::default()
        };
        assert_eq!(deadlocked(&waits.map(thread)), HashSet::from([2, 3, 6]));
    }
}
