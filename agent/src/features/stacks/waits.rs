//! Names what a thread waits for: the files, peers and pipes behind its descriptors, and who has their other ends.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
};

use nodescope_profiler::messages::Awaited;
use nodescope_proto::{
    json::{from_bytes, word},
    mask::Masker,
    v1::{AwaitedFile, Holder, Socket, SocketState, ThreadWait, WaitReason},
};

use super::holders::{Descriptor, Holders};
use crate::{
    features::sockets,
    linux::{proc_handle::ProcHandle, proc_text::inode_in},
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
    holders: &'a Holders,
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
    pub fn new(view: &'a TargetView, process: &'a ProcHandle, holders: &'a Holders) -> Self {
        Self { view, process, masker: None, sockets: None, holders }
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

    fn neighbour(&self, link: &[u8], fits: impl Fn(Descriptor) -> bool) -> Option<Holder> {
        self.holders.of_link(self.view, self.process, link, fits).map(|process| self.holder(&process))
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
            file.other_end = self.neighbour(&link, |other| other.is_other_end_of(&own));
        }
        if file.name.contains('/') {
            file.name = self.masked(file.name.as_bytes());
        }
        Some(file)
    }

    pub fn name(&mut self, awaited: &Awaited) -> ThreadWait {
        let descriptors = &awaited.descriptors;
        let listed = descriptors.iter().filter_map(|fd| self.file(*fd, awaited.reason())).take(MAX_FILES);
        let mut files = Vec::from_iter(listed);
        let more_files = if files.len() == MAX_FILES { descriptors.len() - MAX_FILES } else { 0 } as u32;
        files.extend(awaited.path.as_ref().map(|path| AwaitedFile { name: self.masked(path), ..Default::default() }));
        let holder = match (awaited.holding_thread, awaited.file_lock.zip(descriptors.first())) {
            (Some(tid), _) => {
                let name = self.process.text(&format!("task/{tid}/comm")).map(|name| name.trim_end().into());
                Some(Holder { tid: Some(tid), command: name, ..self.holder(self.process) })
            }
            (None, Some((wanted, &fd))) => {
                let holder = self.holders.of_lock(self.view, Descriptor { process: self.process, fd }, &wanted);
                holder.map(|holder| self.holder(&holder))
            }
            (None, None) => awaited.other_process.and_then(ProcHandle::open).map(|other| self.holder(&other)),
        };
        let call = awaited.call.clone();
        ThreadWait { reason: awaited.reason, call, files, more_files, holder, deadlocked: false }
    }
}
