//! Finds the node's processes, and tells which are a pod's.

use std::fs;

use nodescope_proto::v1::PodTarget;

use super::{Inventory, Placement};
use crate::fault::{Attempt, Kind, Result};

/// Every pid on the node, in rising order.
pub fn pids() -> Result<Vec<i32>> {
    let entries = fs::read_dir("/proc").attempting("list /proc")?;
    let mut pids: Vec<i32> = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    pids.sort_unstable();
    Ok(pids)
}

/// Tells whether a process belongs to a pod, or to the one container that the target names.
pub fn membership<'a>(inventory: &'a Inventory, target: &'a PodTarget) -> Result<impl Fn(&Placement) -> bool + 'a> {
    let pods = inventory.matching(target)?;
    let whole_pod = target.container.is_empty();
    if !whole_pod && !pods.iter().flat_map(|pod| &pod.containers).any(|container| container.name == target.container) {
        return Err(Kind::NotFound.because("the pod has no such container on the node"));
    }
    Ok(move |placement: &Placement| {
        let mut pod = pods.iter().filter(|pod| pod.uid == placement.pod_uid);
        placement.container_id.is_some()
            && pod.any(|pod| whole_pod || pod.container_name(placement) == Some(&target.container))
    })
}
