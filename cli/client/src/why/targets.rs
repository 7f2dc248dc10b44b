//! Finds the objects to judge.

use futures::future::try_join_all;
use k8s_openapi::api::{
    autoscaling::v2::HorizontalPodAutoscaler,
    batch::v1::{CronJob, Job},
    core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, Service},
    discovery::v1::EndpointSlice,
    networking::v1::Ingress,
    policy::v1::PodDisruptionBudget,
    storage::v1::StorageClass,
};
use nodescope_diagnose::{object, object::Object, rules};

use super::{
    api::query,
    collector::Collector,
    related::{events_of_many, referenced_by, workloads},
    subject::{KindName, ObjectName, Objects},
};
use crate::{
    error::{Context, Error, Kind, Result},
    objects::{Catalog, Query, Resource},
    target::misnamed,
};

pub struct Targets {
    pub objects: Vec<Object>,
    /// Whether they are everything in a namespace or in the cluster.
    pub is_sweep: bool,
}

impl Collector {
    /// Reads the targets, and the objects and events that belong to them.
    pub(super) async fn read_targets(&self, wanted: &Objects) -> Result<Targets> {
        self.record_checked("status");
        let objects = match wanted {
            Objects::Named(names) => try_join_all(names.iter().map(|name| self.read_named(name))).await?,
            Objects::Pods(selector) => self.read_labelled(query::<Pod>(self.namespace()), selector).await?,
            Objects::Nodes(selector) => self.read_labelled(query::<Node>(None), selector).await?,
            Objects::Everything => return self.sweep(self.namespace()).await,
        };
        if let [only] = &objects[..]
            && only.kind == object::Kind::Namespace
            && !only.is_deleting()
        {
            return self.sweep(Some(only.name())).await;
        }
        if matches!(wanted, Objects::Pods(_)) && objects.len() > 1 {
            self.read_optional(events_of_many(self.namespace())).await;
        } else {
            tokio::join!(self.read_related(&objects), self.open_ahead(&objects)).0?;
        }
        Ok(Targets { objects, is_sweep: false })
    }

    /// The client's namespace. `None` if it looks in all.
    pub(super) fn namespace(&self) -> Option<&str> {
        let cluster = &self.agents.cluster;
        (!cluster.all_namespaces).then_some(&cluster.namespace)
    }

    async fn resource_of(&self, kind: &KindName) -> Result<Resource> {
        match kind {
            KindName::BuiltIn(resource) => Ok((**resource).clone()),
            KindName::Typed(kind) => match Catalog::discover(&self.agents.cluster).await?.find(kind, None)?[..] {
                [resource] => Ok(resource.clone()),
                _ => Err(Error::new(format!("{kind:?} is several kinds")).hint("name one, as in deploy/web")),
            },
        }
    }

    async fn read_named(&self, ObjectName { kind, namespace, name, .. }: &ObjectName) -> Result<Object> {
        let resource = self.resource_of(kind).await?;
        let namespace = namespace.as_deref().or(self.namespace());
        let query = Query { name: Some(name.clone()), ..Query::all(&resource, namespace) };
        let mut found = match self.read_required(&query).await {
            Err(error) if error.kind == Kind::NotFound => Vec::new(),
            found => found?,
        };
        let kind = resource.kind.to_lowercase();
        if found.len() > 1 {
            let namespaces = found.iter().map(Object::namespace).collect::<Vec<_>>().join(", ");
            let error = Error::new(format!("{kind} {name} is in several namespaces: {namespaces}"));
            return Err(error.hint("choose one with -n"));
        }
        if let Some(object) = found.pop() {
            return Ok(object);
        }
        let flag = query.namespace.as_ref().map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
        let place = query.namespace.map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default();
        let hint = misnamed::hint(&self.agents.cluster, &resource, name).await;
        let error = Error::new(format!("there is no {kind} {name}{place}")).kind(Kind::NotFound);
        Err(error.hint(format!("{hint}\nif it was deleted: nodescope{flag} who-deleted {kind}/{name}")))
    }

    async fn read_labelled(&self, query: Query, selector: &str) -> Result<Vec<Object>> {
        let query = Query { labels: (!selector.is_empty()).then(|| selector.into()), ..query };
        let objects = self.read_required(&query).await?;
        if objects.is_empty() {
            let hint = format!("see labels with: kubectl get {} --show-labels", query.resource.plural);
            return Err(Error::new(format!("there are no {query}")).hint(hint));
        }
        Ok(objects)
    }

    /// Reads everything in a namespace, or with `None` in the cluster, with one list for each kind.
    async fn sweep(&self, namespace: Option<&str>) -> Result<Targets> {
        // Lists in a misspelled namespace are empty, which would read as healthy.
        let namespaces = Query { name: namespace.map(Into::into), ..query::<Namespace>(None) };
        match self.read(&namespaces).await {
            Err(error) if error.kind == Kind::NotFound => {
                let error = Error::new(format!("there is no namespace {}", namespace.unwrap_or_default()));
                return Err(error.hint("list them with: kubectl get namespaces"));
            }
            Err(error) if error.kind != Kind::Forbidden => return Err(error),
            _ => {}
        }
        let mut optional = vec![
            query::<Job>(namespace),
            query::<CronJob>(namespace),
            query::<Service>(namespace),
            query::<EndpointSlice>(namespace),
            query::<PersistentVolumeClaim>(namespace),
            query::<HorizontalPodAutoscaler>(namespace),
            query::<PodDisruptionBudget>(namespace),
            query::<Ingress>(namespace),
        ];
        optional.extend(workloads(namespace));
        optional.extend(events_of_many(namespace));
        if namespace.is_none() {
            optional.extend([query::<Node>(None), query::<PersistentVolume>(None), query::<StorageClass>(None)]);
        }
        let pods = query::<Pod>(namespace);
        let (pods, ()) = tokio::join!(self.read(&pods), self.read_optional(optional));
        pods.context("cannot list the pods")?;
        let objects: Vec<_> = {
            let facts = self.facts();
            facts.everything().filter(|object| rules::is_sweep_target(&facts, object)).cloned().collect()
        };
        if let Some(namespace) = namespace.filter(|_| objects.is_empty()) {
            let notice = format!(
                "namespace {namespace} has no pods, workloads or Services; -n names another, and -A looks in all"
            );
            self.client.notices().info(notice);
        }
        let referenced = objects.iter().flat_map(referenced_by);
        tokio::join!(self.read_all_recorded(namespace.unwrap_or_default()), self.read_if_allowed(referenced));
        Ok(Targets { objects, is_sweep: true })
    }
}
