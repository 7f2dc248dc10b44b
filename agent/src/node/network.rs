//! The network namespace of a pod or of the node.

use std::{fs::File, os::unix::fs::MetadataExt, sync::Arc};

use nodescope_proto::v1::Owner;

use super::{Held, Namespace, View};
use crate::fault::{Attempt, Kind, Result};

/// A network namespace, held open.
pub struct Network {
    pub inode: u64,
    pub file: File,
    /// Absent for the node's own, and for one that no pod is in.
    pub pod: Option<Owner>,
}

impl Network {
    pub fn new(file: File, pod: Option<Owner>) -> Option<Self> {
        Some(Self { inode: file.metadata().ok()?.ino(), file, pod })
    }

    pub fn of(process: &Held, pod: Option<Owner>) -> Result<Self> {
        process.file(&Namespace::Net.path()).and_then(|file| Self::new(file, pod)).ok_or_else(|| {
            let cause = "its network namespace cannot be opened: the process has ended, or the agent is not root";
            Kind::Unsuitable.because(cause)
        })
    }

    pub fn of_node(view: &View) -> Result<Self> {
        Self::of(&view.host_process()?, None)
    }
}

/// The network of what is in view, and how it was found.
pub struct TargetNetwork {
    pub network: Network,
    /// The pod's process through which it was found.
    pub leader: Option<Held>,
    /// Whether it is a pod's, and also the node's.
    pub shares_node: bool,
    /// Whether only the mount of a stopped sandbox keeps it. The pod will get another, if it runs again.
    is_left_over: bool,
}

impl TargetNetwork {
    /// Fails for a network that no packet will pass again.
    pub fn in_use(self) -> Result<Self> {
        if self.is_left_over { Err(Kind::Unsuitable.because("it has no running process")) } else { Ok(self) }
    }

    /// A pod with no process has its network through its sandbox.
    pub async fn find(view: &Arc<View>) -> Result<Self> {
        let Some(pod) = &view.pod else {
            let network = view.read(Network::of_node).await?;
            return Ok(Self { network, leader: None, shares_node: false, is_left_over: false });
        };
        let by_leader = view.read(|view| {
            let leader = view.leader()?;
            Ok((Network::of(&leader, view.pod_of(&leader))?, leader))
        });
        let (network, leader, is_left_over) = match (by_leader.await, view.inventory.sandbox(pod)) {
            (Ok((network, leader)), _) => (network, Some(leader), false),
            (Err(fault), Some(sandbox)) => {
                let owner = view.pods()?.first().map(|pod| view.pod_owner(&pod.uid));
                let network = sandbox.network(&view.host).await.and_then(|file| Network::new(file, owner));
                (network.ok_or(fault)?, None, !sandbox.is_ready)
            }
            (Err(fault), None) => return Err(fault),
        };
        let shares_node = Namespace::Net.holds(&network.file, view.host.pid());
        Ok(Self { network, leader, shares_node: shares_node.attempting("read the node's namespaces")?, is_left_over })
    }
}
