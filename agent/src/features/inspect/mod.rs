//! Describes one process in depth.

mod confinement;

use std::{collections::HashSet, sync::Arc};

use nodescope_proto::{
    json::from_bytes,
    right::Right,
    v1::{
        InspectProcessRequest, InspectProcessResponse, OpenFile, ProcessDetails, ProcessMount, ProcessNamespace,
        ProcessThread, Socket,
    },
};

use crate::{
    access::{sessions::session::Session, target},
    error::Result,
    features::{ps, sockets, streams::Sender, top},
    linux::{
        mounts,
        namespace::Namespace,
        proc_handle::{ProcHandle, Stat},
        proc_text::{field, inode_in},
        process_memory,
        process_memory::MAX_ENVIRONMENT_BYTES,
    },
    pods::{
        network::Network,
        view::{TargetView, no_such_process},
    },
};

/// For each of mounts, files, sockets and threads.
const MAX_LISTED: usize = 5000;

fn thread(process: &ProcHandle, tid: u32) -> Option<ProcessThread> {
    let stat = Stat::parse(&process.read(&format!("task/{tid}/stat"))?)?;
    let stack = process.text(&format!("task/{tid}/stack")).unwrap_or_default();
    // Addresses and offsets are left out: they would tell a pod's user how the kernel is laid out.
    let function = |line: &str| Some(line.split_once("] ")?.1.split_once('+')?.0.to_owned());
    Some(ProcessThread {
        tid,
        name: from_bytes(&stat.name),
        state: stat.state.into(),
        cpu_ms: ps::milliseconds(stat.cpu_ticks),
        kernel_stack: stack.lines().filter_map(function).collect(),
    })
}

fn sockets_of(process: &ProcHandle, files: &[OpenFile], shown: &nodescope_proto::v1::Process) -> Vec<Socket> {
    let inodes: HashSet<_> = files.iter().filter_map(|file| inode_in(file.path.as_bytes(), "socket")).collect();
    let Some(network) = Network::of(process, None).ok().filter(|_| !inodes.is_empty()) else { return Vec::new() };
    let command = Some(from_bytes(&shown.name));
    let with_process =
        |socket| Socket { pid: Some(shown.pid), command: command.clone(), owner: shown.owner.clone(), ..socket };
    // A socket that this misses is still among the files.
    sockets::with_inodes(&network, &inodes).into_iter().map(with_process).collect()
}

fn bounded<T>(what: &str, items: impl Iterator<Item = T>, notices: &mut Vec<String>) -> Vec<T> {
    let mut items: Vec<_> = items.take(MAX_LISTED + 1).collect();
    if items.len() > MAX_LISTED {
        items.pop();
        notices.push(format!("only the first {MAX_LISTED} {what} are listed"));
    }
    items
}

fn environment(process: &ProcHandle, notices: &mut Vec<String>) -> Vec<String> {
    let bytes = process_memory::read_memory(process, "environ", MAX_ENVIRONMENT_BYTES);
    match &bytes {
        None => notices.push("the environment cannot be read".into()),
        Some(bytes) if bytes.len() == MAX_ENVIRONMENT_BYTES => notices.push("the environment is cut at 2 MiB".into()),
        Some(_) => {}
    }
    let variables = bytes.iter().flat_map(|bytes| bytes.split(|&byte| byte == 0));
    variables.filter(|variable| !variable.is_empty()).map(from_bytes).collect()
}

fn describe(
    view: &TargetView,
    process: &ProcHandle,
    request: &InspectProcessRequest,
) -> Result<InspectProcessResponse> {
    let host = view.host_process()?;
    let gone = || no_such_process(process.pid);
    let mut reader = ps::ProcessReader::new(view, request.reveal);
    let (shown, masker) = reader.read(process).ok_or_else(gone)?;
    let status = process.text("status").ok_or_else(gone)?;
    let own_pod =
        |pod: &&crate::pods::inventory::Pod| process.pod_ids.as_ref().is_some_and(|ids| ids.pod_uid == pod.uid);
    let mut notices: Vec<_> = view.inventory.pods().filter(own_pod).filter_map(|pod| pod.sandbox_notice()).collect();
    notices.extend(reader.notices());
    let link = |name| process.link(name).map(|link| from_bytes(&link));
    let namespace = |kind| {
        let inode = process.namespace(kind)?;
        Some(ProcessNamespace { kind: kind.to_proto().into(), inode, host: host.namespace(kind) == Some(inode) })
    };
    let mount = |mounts::Mount { path, filesystem, source, root, options, .. }| ProcessMount {
        path: mounts::path_text(&path),
        filesystem,
        source,
        root,
        options,
    };
    let files = process.descriptors().map(|(fd, link)| OpenFile { fd, path: from_bytes(&link) });
    let files = bounded("open files", files, &mut notices);
    let limits = process.text("limits").unwrap_or_default();
    let open_files = process.entries("fd").count() as u64;
    let label = process.text("attr/current").map(|label| label.trim_end_matches(['\0', '\n']).to_owned());
    let usage = process.pod_ids.as_ref().and_then(|pod_ids| top::of_container(&view.host, pod_ids));
    let mut details = ProcessDetails {
        executable: link("exe"),
        working_folder: link("cwd"),
        namespaces: Namespace::ALL.into_iter().filter_map(namespace).collect(),
        uid_map: ps::id_map(process, "uid_map"),
        gid_map: ps::id_map(process, "gid_map"),
        capabilities: Some(confinement::capabilities(&status)),
        seccomp: confinement::seccomp(&status).into(),
        no_new_privs: field(&status, "NoNewPrivs:") == Some("1"),
        lsm_label: label.filter(|label| !label.is_empty()),
        cgroups: process.text("cgroup").unwrap_or_default().lines().map(Into::into).collect(),
        cgroup_usage: usage.map(|usage| nodescope_proto::v1::CgroupUsage { owner: shown.owner.clone(), ..usage }),
        limits: confinement::limits(&limits, &status, open_files, shown.cpu_ms / 1000),
        mounts: bounded("mounts", mounts::of(process).map(mount), &mut notices),
        sockets: sockets_of(process, &files, &shown),
        files,
        tasks: bounded("threads", process.entries("task").filter_map(|tid| thread(process, tid)), &mut notices),
        environment: if request.environment { environment(process, &mut notices) } else { Vec::new() },
    };
    masker.paths(&mut details);
    // Had it ended meanwhile, the empty lists would mislead.
    process.stat().ok_or_else(gone)?;
    Ok(InspectProcessResponse { process: Some(shown), details: Some(details), notices })
}

pub async fn run(
    session: Arc<Session>,
    request: InspectProcessRequest,
    sender: Sender<InspectProcessResponse>,
) -> Result<()> {
    if request.environment {
        session.require_also(Right::Exec, "an environment may hold secrets").await?;
    }
    if request.reveal {
        session.require_also(Right::Exec, "--reveal shows secrets").await?;
    }
    let view = session.view().await?;
    let process = view.read(move |view| view.process(request.pid)).await?;
    for kind in [Namespace::Mount, Namespace::Net] {
        target::require_node_if_shared(&session, &view, &process, kind).await?;
    }
    let answer = view.read(move |view| describe(view, &process, &request)).await?;
    session.count_out(prost::Message::encoded_len(&answer));
    sender.send(answer).await
}
