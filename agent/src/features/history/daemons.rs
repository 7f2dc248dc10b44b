//! Checks on the kubelet at each sample, without making the sample wait for one that hangs.

use nodescope_proto::v1::DaemonAnswer;
use tokio::task::JoinHandle;

use crate::{
    features::why::kubelet,
    linux::host::Host,
    pods::{network::Network, view::TargetView},
};

#[derive(Default)]
pub struct KubeletWatch {
    running: Option<JoinHandle<Option<DaemonAnswer>>>,
    /// `None` until it has answered once, since its health port can be moved or switched off.
    latest: Option<DaemonAnswer>,
}

impl KubeletWatch {
    /// Starts a check, unless one is under way.
    pub fn ask(&mut self, host: &Host) {
        let view = TargetView::without_names(host);
        let check = move || Some(kubelet::check(&Network::of_node(&view).ok()?)?.answer());
        self.running.get_or_insert_with(|| tokio::task::spawn_blocking(check));
    }

    /// The outcome of the last check that has ended.
    pub async fn answer(&mut self) -> Option<DaemonAnswer> {
        if let Some(check) = self.running.take_if(|check| check.is_finished()) {
            self.latest = check.await.ok().flatten().or(self.latest.map(|_| DaemonAnswer::Refused));
        }
        self.latest
    }
}
