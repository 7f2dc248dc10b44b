//! Adds the requests in pods' specs to their use. A node knows only their limits.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::api::ListParams;
use nodescope_proto::v1::CgroupUsage;

use crate::{
    client::Client,
    cluster::each_listed,
    error::Result,
    target::{Target, pod},
};

/// A pod can be resized in place.
const BELIEVED_FOR: Duration = Duration::from_secs(60);

/// CPU in cores, and memory in bytes.
type Amounts = [f64; 2];

#[derive(Default)]
pub struct Requests {
    /// By a pod's UID and a container's name, which is empty for the whole pod.
    amounts: HashMap<(String, String), Amounts>,
    /// Of all the pods of the target's node that have not finished, if the target is that node.
    of_node: Option<Amounts>,
    /// The pods that were looked for last, and when.
    asked: Option<(Instant, Vec<String>)>,
}

/// A quantity as the API server writes it.
pub(crate) fn quantity(text: &str) -> Option<f64> {
    match text.strip_suffix('m') {
        Some(thousandths) => Some(thousandths.parse::<f64>().ok()? / 1000.0),
        None => parse_size::parse_size(text).ok().map(|amount| amount as f64),
    }
}

fn of_container(container: &Container) -> Amounts {
    let requests = container.resources.as_ref().and_then(|resources| resources.requests.as_ref());
    ["cpu", "memory"].map(|name| requests.and_then(|all| quantity(&all.get(name)?.0)).unwrap_or(0.0))
}

fn sum(one: Amounts, other: Amounts) -> Amounts {
    [one[0] + other[0], one[1] + other[1]]
}

impl Requests {
    /// A pod needs what its containers and sidecars do together, or what an init container does, whichever is more.
    fn add(&mut self, pod: &Pod) {
        let Some((spec, uid)) = pod.spec.as_ref().zip(pod::target(pod, None).proto.as_pod().map(|it| it.uid.clone()))
        else {
            return;
        };
        let (mut lasting, mut most) = ([0.0; 2], [0.0f64; 2]);
        let init = spec.init_containers.iter().flatten().map(|it| (it, it.restart_policy.as_deref() == Some("Always")));
        for (container, is_lasting) in init.chain(spec.containers.iter().map(|container| (container, true))) {
            let needed = sum(lasting, of_container(container));
            most = [most[0].max(needed[0]), most[1].max(needed[1])];
            lasting = if is_lasting { needed } else { lasting };
            self.amounts.insert((uid.clone(), container.name.clone()), of_container(container));
        }
        self.of_node = self.of_node.map(|total| if pod::has_finished(pod) { total } else { sum(total, most) });
        self.amounts.insert((uid, String::new()), most);
    }

    async fn read(&mut self, client: &Client, target: &Target) -> Result<()> {
        let Some(node) = target.location.node() else { return Ok(()) };
        let cluster = client.cluster().await?;
        match target.proto.as_pod() {
            Some(named) if !named.name.is_empty() => {
                cluster.in_namespace::<Pod>(&named.namespace).get_opt(&named.name).await?.inspect(|pod| self.add(pod));
            }
            named => {
                self.of_node = named.is_none().then_some([0.0; 2]);
                let api = cluster.scoped_to(named.map(|it| it.namespace.as_str())).in_scope();
                let query = ListParams::default().fields(&format!("spec.nodeName={node}")).match_any();
                each_listed(&api, query, |pod| self.add(&pod)).await.inspect_err(|_| self.of_node = None)?;
            }
        }
        Ok(())
    }

    /// Reads the specs again if `rows` has a new pod. Requests that are zero or cannot be read stay absent.
    pub async fn fill_in(&mut self, client: &Client, target: &Target, rows: &mut [&mut CgroupUsage]) {
        let mut uids = Vec::from_iter(rows.iter().filter_map(|row| Some(row.owner.as_ref()?.pod_uid.clone())));
        uids.dedup();
        if self.asked.as_ref().is_none_or(|(when, asked)| when.elapsed() > BELIEVED_FOR || *asked != uids) {
            *self = Self { asked: Some((Instant::now(), uids)), ..Self::default() };
            if let Err(error) = self.read(client, target).await {
                client.notices().warn_once("requests", format_args!("requests are not shown: {error}"));
            }
        }
        for row in rows {
            let amounts = match &row.owner {
                None => self.of_node,
                Some(pause) if pause.container.is_empty() && !pause.container_id.is_empty() => None,
                Some(owner) => self.amounts.get(&(owner.pod_uid.clone(), owner.container.clone())).copied(),
            };
            let [cpu, memory] = amounts.unwrap_or_default().map(|amount| (amount > 0.0).then_some(amount));
            row.cpu_request_cores = cpu.map(|cores| (cores * 1000.0).round() / 1000.0);
            row.memory_request_bytes = memory.map(|bytes| bytes as u64);
        }
    }
}

#[test]
fn quantities_are_read_in_each_form_that_the_api_server_writes() {
    let read = ["250m", "2", "64Mi", "1G", "1e3", "1k"].map(quantity);
    assert_eq!(read, [0.25, 2.0, 67_108_864.0, 1e9, 1e3, 1e3].map(Some));
}
