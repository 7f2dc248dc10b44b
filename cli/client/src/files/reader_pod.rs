//! The temporary pod that mounts a claim, with the user's own right to create it.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use nodescope_proto::{AGENTS_BUSYBOX, v1::ClaimMount};
use serde_json::{Value, json};

use crate::{
    client::Client,
    error::{Context, Error, Result},
    pods,
    pods::{PodRef, Write, marks::Purpose, random_name, refusal, start::Wait, temporary},
};

const CONTAINER: &str = "reader";
const FOLDER: &str = "/claim";
/// A pod whose client was killed ends by itself, and so frees the claim.
const DEADLINE_SECONDS: u32 = 4 * 60 * 60;
/// A cloud's disk may take minutes to attach.
const START_TIMEOUT: Duration = Duration::from_secs(300);
const NOBODY: u32 = 65534;

/// Who reads the claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MountAs {
    /// Root, or nobody where Pod Security allows no root.
    Default,
    /// A user and a group.
    User(u32, u32),
}

/// It has no `fsGroup`, for which the kubelet would change the owner of every file.
fn manifest(claim: &PersistentVolumeClaim, name: &str, image: &str, (user, group): (u32, u32)) -> Value {
    let capabilities = json!({"drop": ["ALL"], "add": Vec::from_iter((user == 0).then_some("DAC_OVERRIDE"))});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": claim.namespace()},
        "spec": {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": DEADLINE_SECONDS,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "volumes": [{"name": "claim", "persistentVolumeClaim": {"claimName": claim.name_any(), "readOnly": true}}],
            "containers": [{
                "name": CONTAINER,
                "image": image,
                "imagePullPolicy": "IfNotPresent",
                "command": [AGENTS_BUSYBOX, "sleep", DEADLINE_SECONDS.to_string()],
                "volumeMounts": [{"name": "claim", "mountPath": FOLDER, "readOnly": true}],
                "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}},
                "securityContext": {
                    "runAsUser": user,
                    "runAsGroup": group,
                    "runAsNonRoot": user != 0,
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": capabilities,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
            }],
        },
    })
}

fn check_claim(claim: &PersistentVolumeClaim) -> Result<()> {
    let name = claim.name_any();
    let why = format!("see why with: nodescope -n {} why pvc/{name}", claim.namespace().unwrap_or_default());
    let phase = claim.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending");
    // A pod would have an unbound claim provisioned, or tied to its node's zone.
    if phase != "Bound" || claim.metadata.deletion_timestamp.is_some() {
        let state = if phase == "Bound" { "being deleted" } else { phase };
        return Err(Error::new(format!("claim {name} is {state}, and only a Bound one is mounted")).hint(why));
    }
    if claim.spec.as_ref().and_then(|spec| spec.volume_mode.as_deref()) == Some("Block") {
        return Err(Error::new(format!("claim {name} is a block device, and has no files")));
    }
    Ok(())
}

/// Returns once it runs. Closing the client removes it.
pub async fn start(client: &Client, claim: &PersistentVolumeClaim, user: MountAs) -> Result<(Pod, ClaimMount)> {
    check_claim(claim)?;
    let agents = client.agents().await?;
    let cluster = &agents.cluster;
    // Every node has that image already.
    let image = client.config().on_demand.image.clone().or(agents.installed.any().await?.map(|agent| agent.image));
    let image = image.ok_or_else(|| Error::new("no agent is installed").hint("nodescope install --image REF"))?;
    let (name, made_by) = (random_name(&format!("{}-reader", claim.name_any()))?, cluster.user_name().await);
    let as_user = |ids| {
        let mut pod = manifest(claim, &name, &image, ids);
        Purpose::ClaimReader.mark(&mut pod, &made_by);
        pod
    };
    let cannot = format!("cannot start a pod for claim {}", claim.name_any());
    let mut pod = as_user(if let MountAs::User(user, group) = user { (user, group) } else { (0, 0) });
    let mut admitted = pods::create(cluster, &pod, Write::DryRun).await;
    if user == MountAs::Default && admitted.as_ref().is_err_and(|error| refusal::pod_security_level(error).is_some()) {
        client.notices().warn("Pod Security allows no root here, so the claim is read as nobody; see --mount-as");
        pod = as_user((NOBODY, NOBODY));
        admitted = pods::create(cluster, &pod, Write::DryRun).await;
    }
    if let Some(group) = admitted.context(&cannot)?["spec"]["securityContext"]["fsGroup"].as_i64() {
        let cause = format!("the cluster gives it fsGroup {group}, which may change the owner of the claim's files");
        return Err(Error::new(cause).hint("start a pod of your own that has the claim")).context(&cannot);
    }
    let created = PodRef::of(&temporary::create(cluster, &pod).await.context(&cannot)?);
    client.notices().info(format_args!("starting {created}, which is removed afterwards"));
    let wait = Wait { cluster, pod: &created, container: CONTAINER };
    let (pod, _) = wait.until_started(START_TIMEOUT, false, |_| None).await?;
    let mount =
        ClaimMount { claim: claim.name_any(), container: CONTAINER.into(), path: FOLDER.into(), is_part: false };
    Ok((serde_json::from_value(pod)?, mount))
}
