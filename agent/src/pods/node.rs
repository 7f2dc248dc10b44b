//! The machine that the agent serves.

use std::{path::PathBuf, sync::Arc};

use nodescope_proto::v1::PodTarget;

use super::{index::PodIndex, kubelet_files, view::TargetView};
use crate::{blocking::blocking, error::Result, linux::host::Host};

pub struct Node {
    pub name: String,
    pub host: Host,
    pub pods: PodIndex,
}

impl Node {
    pub fn new(name: String, host: Host, runtime_sockets: Vec<PathBuf>) -> Self {
        Self { name, pods: PodIndex::new(host.clone(), runtime_sockets), host }
    }

    /// What a call on `pod`, or else on the node, may see. Other pods that have stopped may be missing.
    pub async fn view(&self, pod: Option<PodTarget>) -> Result<Arc<TargetView>> {
        let inventory = self.pods.running(pod.as_ref()).await?;
        Ok(Arc::new(TargetView::new(&self.host, inventory, pod)))
    }

    /// The same, for a call that also reports on pods and containers that have stopped.
    pub async fn view_with_stopped(&self, pod: Option<PodTarget>) -> Result<Arc<TargetView>> {
        let inventory = self.pods.all(pod.as_ref()).await?;
        Ok(Arc::new(TargetView::new(&self.host, inventory, pod)))
    }

    /// The same, even for a pod that the runtime has forgotten. Its volumes may still be mounted.
    pub async fn view_of_terminating(&self, pod: PodTarget) -> Result<Arc<TargetView>> {
        let mut inventory = self.pods.all(Some(&pod)).await?;
        if inventory.matching(&pod).is_err() {
            let host = self.host.clone();
            let from_files = blocking(move || kubelet_files::inventory(&host)).await?;
            Arc::make_mut(&mut inventory).fill_in(from_files);
        }
        Ok(Arc::new(TargetView::new(&self.host, inventory, Some(pod))))
    }
}
