use std::time::{Duration, Instant};

use clap::Args;
use k8s_openapi::api::{
    apps::v1::DaemonSet, certificates::v1::CertificateSigningRequest, core::v1::Namespace, rbac::v1::ClusterRoleBinding,
};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams},
};
use nodescope_proto::names::{AGENT, NAMESPACE, PART_OF_LABEL};

use super::{api_for, helm_release, manifests, title};
use crate::{
    args::{self, Globals},
    cluster::Cluster,
    error::{Context, Error, Result},
    output,
};

#[derive(Args)]
pub struct Uninstall {
    /// How long to wait for the agents to stop
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = args::duration)]
    timeout: Duration,
}

impl Uninstall {
    pub async fn run(self, globals: &Globals) -> Result<u8> {
        let cluster = Cluster::load(globals).await?;
        let installed =
            cluster.in_namespace::<DaemonSet>(NAMESPACE).get_opt(AGENT).await.context("cannot uninstall")?;
        if let Some(release) = installed.as_ref().and_then(helm_release) {
            return Err(Error::new("Helm manages this installation").hint(format!("run: helm uninstall {release}")));
        }
        let (label, ours) = PART_OF_LABEL;
        let (labelled, now) = (ListParams::default().labels(&format!("{label}={ours}")), DeleteParams::default());
        // Bindings go before the policy that confines them.
        cluster.all::<ClusterRoleBinding>().delete_collection(&now, &labelled).await.context("cannot uninstall")?;
        let (mut removed, mut namespace_removed) = (false, false);
        for object in manifests::objects(&manifests::Settings::default())?.iter().rev() {
            let (api, name) = (api_for(&cluster, object)?, object.name_any());
            match api.get_metadata_opt(&name).await.context(format_args!("cannot read {}", title(object)))? {
                Some(found) if found.labels().get(label).is_some_and(|value| value == ours) => {
                    api.delete(&name, &now).await.context(format_args!("cannot delete {}", title(object)))?;
                    (removed, namespace_removed) = (true, title(object) == format!("namespace/{NAMESPACE}"));
                }
                Some(_) => output::warning(format_args!("{} was not made by nodescope, so it stays", title(object))),
                None => {}
            }
        }
        cluster
            .all::<CertificateSigningRequest>()
            .delete_collection(&now, &labelled)
            .await
            .context("cannot delete the keys")?;

        let start = Instant::now();
        while namespace_removed && cluster.all::<Namespace>().get_metadata_opt(NAMESPACE).await?.is_some() {
            if start.elapsed() >= self.timeout {
                return Err(Error::new(format!(
                    "namespace {NAMESPACE} is still being deleted; its agents already refuse every call"
                ))
                .hint(format!(
                    "a pod stays until its node is back or deleted: kubectl -n {NAMESPACE} get pods -o wide"
                )));
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        output::notice(if removed { "nodescope is uninstalled" } else { "nodescope is not installed" });
        Ok(0)
    }
}
