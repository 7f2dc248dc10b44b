//! Describes how full each mount is, and what fills it.

use std::{collections::HashSet, path::Path, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use nodescope_link::http2::Channel;
use nodescope_proto::{
    units::milliseconds,
    v1::{ClaimMount, DescribeDiskRequest, DiskReport, MountUse, StorageKind, disk_service_client::DiskServiceClient},
};

use crate::{
    client::Client,
    cluster::each_listed,
    connect,
    error::{Error, Result},
    files::{Place, claims},
    listing,
    listing::{Listing, OnNode},
    resource_requests::quantity,
    target::{Need, Selection, Target, pod},
};

const DOING: &str = "cannot describe the disks of";

/// Where to look for what fills a disk, and for how long.
#[derive(Clone, Debug)]
pub struct Options {
    /// How many of the largest paths to give, at most 1000.
    pub largest: u32,
    /// The folder of the node to look in. The default is the pods' files and `/var/log`.
    pub path: Option<String>,
    /// How long to add up the files in each place, at most 10 minutes.
    pub scan_time: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { largest: 10, path: None, scan_time: Duration::from_secs(1) }
    }
}

/// The specs of a target's pods. Without them, claims and limits are missing from its report.
async fn pods_of(client: &Client, target: &Target) -> Vec<Pod> {
    let read = async {
        let Some(node) = target.location.node() else { return Ok(Vec::new()) };
        let cluster = client.cluster().await?;
        if target.proto.as_pod().is_some() {
            return Ok(Vec::from_iter(pod::read_again(cluster, target).await?));
        }
        let mut pods = Vec::new();
        let query = ListParams::default().fields(&format!("spec.nodeName={node}")).match_any();
        each_listed(&cluster.all(), query, |pod| pods.push(pod)).await.map(|_| pods).map_err(Error::from)
    };
    read.await.unwrap_or_else(|error: Error| {
        client
            .notices()
            .warn_once("volumes", format_args!("claims and the limits of emptyDirs are not shown: {error}"));
        Vec::new()
    })
}

/// An emptyDir on the node's disk seems to have all of that disk, and its pod is evicted at its `sizeLimit`.
fn apply_size_limits(report: &mut DiskReport, pods: &[Pod]) {
    for storage in report.usage.iter_mut().filter(|storage| storage.kind() == StorageKind::EmptyDir) {
        let is_owner = |pod: &&Pod| storage.owner.as_ref().is_some_and(|owner| owner.pod_uid == pod::uid_on_node(pod));
        let Some(pod) = pods.iter().find(is_owner) else { continue };
        let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let empty_dir = volumes.find(|volume| volume.name == storage.volume()).and_then(|it| it.empty_dir.as_ref());
        let limit = empty_dir.and_then(|it| quantity(&it.size_limit.as_ref()?.0)).filter(|limit| *limit > 0.0);
        let Some(limit) = limit.map(|limit| limit as u64) else { continue };
        storage.limit_bytes = Some(limit);
        let is_of_volume = |mount: &&mut MountUse| {
            let container =
                pod::containers(pod).find(|it| mount.owner.as_ref().is_some_and(|owner| owner.container == it.name));
            let mut own = container.into_iter().flat_map(|it| it.volume_mounts.iter().flatten());
            own.any(|own| {
                own.name == storage.volume() && own.mount_path.trim_matches('/') == mount.path.trim_matches('/')
            })
        };
        for mount in
            report.mounts.iter_mut().filter(is_of_volume).filter(|it| it.error.is_none() && it.size_bytes > limit)
        {
            let at_least = if storage.complete { "" } else { ", counted in part" };
            mount.source = format!("emptyDir {}{at_least}", storage.volume());
            mount.size_bytes = limit;
            mount.used_bytes = storage.bytes;
            mount.available_bytes = mount.available_bytes.min(limit.saturating_sub(storage.bytes));
        }
    }
}

/// Leaves out all that is not on the claim that is mounted as `claim` says.
fn keep_claim(report: &mut DiskReport, claim: &ClaimMount) -> Result<()> {
    report.mounts.retain(|mount| mount.path == claim.path);
    report.deleted.retain(|file| Path::new(&file.path).starts_with(&claim.path));
    if report.usage.is_empty() { Err(Error::new(format!("claim {} could not be read", claim.claim))) } else { Ok(()) }
}

/// `place` is set if the user named one container's run, or a claim.
async fn ask(
    client: &Client,
    target: &Target,
    channel: Channel,
    place: Option<&Place>,
    options: &Options,
) -> Result<Vec<DiskReport>> {
    let pods = pods_of(client, target).await;
    let named = target.proto.as_pod();
    let folder = place.and_then(|place| place.folder.as_ref());
    let mut mounts = Vec::from_iter(named.and(pods.first()).into_iter().flat_map(claims::mounts));
    mounts.retain(|mount| named.is_some_and(|pod| pod.container.is_empty() || pod.container == mount.container));
    mounts.retain(|mount| folder.is_none_or(|folder| *folder == mount.path));
    let mut seen = HashSet::new();
    mounts.retain(|mount| seen.insert(mount.claim.clone()));
    let only_claim = folder
        .map(|_| mounts.first().cloned().ok_or_else(|| Error::new("the pod no longer has the claim")))
        .transpose()?;
    if place.is_some() {
        connect::require_current(&channel, "count an earlier run or a claim").await?;
    }
    let request = DescribeDiskRequest {
        target: Some(target.proto.clone()),
        scan_ms: milliseconds(options.scan_time),
        largest: options.largest,
        path: options.path.clone().unwrap_or_default(),
        claims: mounts,
        only_claims: only_claim.is_some(),
        container_id: place.and_then(Place::earlier_run).unwrap_or_default().into(),
    };
    let mut service = DiskServiceClient::new(channel).max_decoding_message_size(listing::MAX_REPORT_BYTES);
    let mut reports = listing::receive(service.describe_disk(request).await, target, client.notices()).await?;
    for report in &mut reports {
        apply_size_limits(report, &pods);
        only_claim.iter().try_for_each(|claim| keep_claim(report, claim))?;
    }
    Ok(reports)
}

/// One report for each selected node or pod.
pub async fn describe(
    client: &Client,
    selection: &Selection,
    options: &Options,
) -> Result<Listing<OnNode<DiskReport>>> {
    let targets = client.resolve_all(selection, Need::Files).await?;
    let ask = async |target: &Target, _: &str, channel| ask(client, target, channel, None, options).await;
    Ok(listing::gather_rows(client, targets, DOING, None, ask).await)
}

/// The report on one run of a container, or on a claim.
pub async fn describe_place(client: &Client, place: &Place, options: &Options) -> Listing<OnNode<DiskReport>> {
    let ask = async |target: &Target, _: &str, channel| ask(client, target, channel, Some(place), options).await;
    listing::gather_rows(client, vec![place.target.clone()].into(), DOING, None, ask).await
}
