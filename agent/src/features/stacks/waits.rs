//! Names what a thread waits for: the files, peers and pipes behind its descriptors, and who has their other ends.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
};

use nodescope_profiler::messages::{Awaited, FileLock};
use nodescope_proto::{
    json::{from_bytes, word},
    mask::Masker,
    v1::{AwaitedFile, Holder, Socket, SocketState, ThreadWait, WaitReason},
};

use super::holders::Descriptor;
use crate::{
    features::sockets,
    linux::{proc_handle::ProcHandle, proc_text::inode_in, process},
    pods::{environments, network::Network, view::TargetView},
};

const MAX_FILES: usize = 8;

/// Each part is read when it is first needed, and then serves all threads of the process.
pub struct WaitNamer<'a> {
    view: &'a TargetView,
    process: &'a ProcHandle,
    masker: Option<Masker>,
    /// Its sockets, by inode.
    sockets: Option<HashMap<u64, Socket>>,
    /// By what they refer to, the pids and descriptors of the processes of its own pod, or else of the node's own.
    neighbours: Option<HashMap<Vec<u8>, Vec<(u32, u32)>>>,
    lock_holders: HashMap<(u32, [u64; 2]), Option<Holder>>,
}

fn endpoint(address: Option<&str>, port: Option<u32>) -> Option<SocketAddr> {
    Some(SocketAddr::new(address?.parse::<IpAddr>().ok()?.to_canonical(), port?.try_into().ok()?))
}

fn socket_name(socket: &Socket) -> String {
    let local = endpoint(socket.local_address.as_deref(), socket.local_port).map(|local| local.to_string());
    let peer = endpoint(socket.peer_address.as_deref(), socket.peer_port).map(|peer| format!("-> {peer}"));
    let state = match socket.state() {
        SocketState::Established | SocketState::Unconnected => None,
        SocketState::Listen => Some("listening".into()),
        state => Some(word(state)),
    };
    let words = [Some(word(socket.protocol())), local.or(socket.local_address.clone()), peer, state];
    Vec::from_iter(words.into_iter().flatten()).join(" ")
}

impl<'a> WaitNamer<'a> {
    pub fn new(view: &'a TargetView, process: &'a ProcHandle) -> Self {
        Self { view, process, masker: None, sockets: None, neighbours: None, lock_holders: HashMap::new() }
    }

    fn holder(&self, process: &ProcHandle) -> Holder {
        Holder { pid: Some(process.pid), tid: None, command: process.name(), owner: self.view.owner(process) }
    }

    fn masked(&mut self, path: &[u8]) -> String {
        let read = || environments::masker_of(self.process).unwrap_or_else(Masker::withholding);
        from_bytes(&self.masker.get_or_insert_with(read).path(path))
    }

    fn socket(&mut self, inode: u64) -> Option<Socket> {
        let read = || {
            let inodes = self.process.descriptors().filter_map(|(_, link)| inode_in(&link, "socket")).collect();
            let found = Network::of(self.process, None).map(|network| sockets::with_inodes(&network, &inodes));
            found.unwrap_or_default().into_iter().map(|socket| (socket.inode, socket)).collect()
        };
        self.sockets.get_or_insert_with(read).get(&inode).cloned()
    }

    /// The first neighbour with a descriptor that refers to `link`, and that `fits`. Another process goes before its own.
    fn neighbour(&mut self, link: &[u8], fits: impl Fn(Descriptor) -> bool) -> Option<Holder> {
        let own = self.process;
        let read = || {
            let pod_of = |process: &ProcHandle| process.pod_ids.as_ref().map(|ids| ids.pod_uid.clone());
            let mut found = HashMap::<_, Vec<_>>::new();
            for other in self.view.processes_of_pod(pod_of(own).as_deref()) {
                other.descriptors().for_each(|(fd, link)| found.entry(link).or_default().push((other.pid, fd)));
            }
            found
        };
        let mut candidates = self.neighbours.get_or_insert_with(read).get(link)?.clone();
        candidates.sort_by_key(|(pid, _)| *pid == own.pid);
        let open = |(pid, fd)| ProcHandle::open(pid).filter(|process| fits(Descriptor { process, fd }));
        candidates.into_iter().find_map(open).map(|process| self.holder(&process))
    }

    fn file(&mut self, fd: u32, reason: WaitReason) -> Option<AwaitedFile> {
        let link = self.process.link(&format!("fd/{fd}"))?;
        let mut file = AwaitedFile { fd: Some(fd), name: from_bytes(&link), ..Default::default() };
        if let Some(socket) = inode_in(&link, "socket").and_then(|inode| self.socket(inode)) {
            file.name = socket_name(&socket);
            let other = socket.peer_inode.map(|inode| format!("socket:[{inode}]"));
            file.other_end = other.and_then(|link| self.neighbour(link.as_bytes(), |_| true));
            file.peer_address = socket.peer_address;
        } else if link.starts_with(b"pipe:") || reason == WaitReason::Pipe && !link.starts_with(b"/dev/") {
            let own = Descriptor { process: self.process, fd };
            file.other_end =
                self.neighbour(&link, |other| other.identity() == own.identity() && other.is_opposite(&own));
        }
        if file.name.contains('/') {
            file.name = self.masked(file.name.as_bytes());
        }
        Some(file)
    }

    /// Any process of the node may have it, since pods can share a volume.
    fn lock_holder(&mut self, fd: u32, wanted: &FileLock) -> Option<Holder> {
        let key = (fd, [wanted.first_byte, wanted.last_byte]);
        if let Some(known) = self.lock_holders.get(&key) {
            return known.clone();
        }
        let own = Descriptor { process: self.process, fd };
        let identity = own.identity()?;
        let holds = |process: &ProcHandle| {
            let files = process.descriptors().filter(|(_, link)| link.starts_with(b"/"));
            let mut others = files
                .map(|(fd, _)| Descriptor { process, fd })
                .filter(|it| (process.pid, it.fd) != (self.process.pid, fd));
            others.any(|other| other.has_lock_against(wanted) && other.identity() == Some(identity))
        };
        let pod = self.process.pod_ids.as_ref().map(|ids| ids.pod_uid.as_str());
        let of_node = std::iter::once_with(|| process::pids().unwrap_or_default()).flatten();
        let mut all =
            self.view.processes_of_pod(pod).chain(of_node.filter_map(|pid| ProcHandle::open(pid.unsigned_abs())));
        let found = all.find(holds).map(|process| self.holder(&process));
        self.lock_holders.entry(key).or_insert(found).clone()
    }

    pub fn name(&mut self, awaited: &Awaited) -> ThreadWait {
        let Awaited { descriptors, lock_address, .. } = awaited;
        let listed = descriptors.iter().filter_map(|fd| self.file(*fd, awaited.reason())).take(MAX_FILES);
        let mut files = Vec::from_iter(listed);
        let more_files = if files.len() == MAX_FILES { descriptors.len() - MAX_FILES } else { 0 } as u32;
        files.extend(awaited.path.as_ref().map(|path| AwaitedFile { name: self.masked(path), ..Default::default() }));
        let holder = match (awaited.holding_thread, awaited.file_lock.zip(descriptors.first())) {
            (Some(tid), _) => {
                let name = self.process.text(&format!("task/{tid}/comm")).map(|name| name.trim_end().into());
                Some(Holder { tid: Some(tid), command: name, ..self.holder(self.process) })
            }
            (None, Some((wanted, fd))) => self.lock_holder(*fd, &wanted),
            (None, None) => awaited.other_process.and_then(ProcHandle::open).map(|other| self.holder(&other)),
        };
        let call = awaited.call.clone();
        ThreadWait {
            reason: awaited.reason,
            call,
            files,
            more_files,
            lock_address: *lock_address,
            holder,
            deadlocked: false,
        }
    }
}
