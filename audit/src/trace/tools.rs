//! What is known of the tools that delete on a person's behalf: Helm, Argo CD, Flux and `kubectl drain`.

use jiff::SignedDuration;

use super::{Tracer, cause::Cause, life::Life};
use crate::{
    event::{Event, Verb},
    interest::HELM_RELEASE_PREFIX,
    object::Object,
};

/// How far apart the requests of one run of a tool may be.
const ONE_RUN: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tool {
    Helm,
    ArgoController,
    ArgoServer,
    FluxKustomize,
    FluxHelm,
}

fn tool(event: &Event) -> Option<Tool> {
    let account = event.user.strip_prefix("system:serviceaccount:").unwrap_or("");
    let ends = |name| account.ends_with(name);
    match event.user_agent.as_deref().unwrap_or("") {
        _ if ends("argocd-application-controller") || ends("argocd-manager") => Some(Tool::ArgoController),
        _ if ends("argocd-server") => Some(Tool::ArgoServer),
        _ if ends(":kustomize-controller") => Some(Tool::FluxKustomize),
        _ if ends(":helm-controller") => Some(Tool::FluxHelm),
        agent if agent.starts_with("Helm/") || agent.starts_with("helm/") => Some(Tool::Helm),
        _ => None,
    }
}

impl<'a> Tracer<'a> {
    /// A GitOps controller removes what an application made when that application is deleted.
    pub(super) fn application_deleted(&self, life: &Life<'a>, event: &Event) -> Option<Cause<'a>> {
        let resource = match tool(event)? {
            Tool::ArgoController => "applications",
            Tool::FluxKustomize => "kustomizations",
            Tool::FluxHelm => "helmreleases",
            Tool::Helm | Tool::ArgoServer => return None,
        };
        match life.states().find_map(|state| state.manager.as_ref()) {
            Some(manager) => self.deletion_of(manager, None, event, ONE_RUN),
            None if life.object.resource == resource => None,
            None => self.only_deletion_of(resource, event, ONE_RUN).map(Cause::inferred),
        }
    }

    /// Helm keeps each release in a Secret: it deletes that to uninstall, and makes a new one to upgrade.
    fn helm_note(&self, event: &Event) -> String {
        let first = Object::known("secrets", &event.object.namespace, HELM_RELEASE_PREFIX);
        let is_release =
            |object: &Object| object.collection() == first.collection() && object.name.starts_with(HELM_RELEASE_PREFIX);
        let writes = self
            .store
            .events
            .range(&first..)
            .take_while(|(object, _)| is_release(object))
            .flat_map(|(_, writes)| writes);
        let writes: Vec<_> = writes
            .filter(|write| write.took_effect() && write.user == event.user && write.after(event).abs() < ONE_RUN)
            .collect();
        let release = |write: &Event| {
            write.object.name[HELM_RELEASE_PREFIX.len()..].rsplit_once(".v").map(|(name, _)| name.to_string())
        };
        let nearest = writes.iter().min_by_key(|write| write.after(event).abs());
        let Some(name) = nearest.and_then(|write| release(write)) else { return "The request came from Helm.".into() };
        let own = || writes.iter().filter(|write| release(write).as_ref() == Some(&name));
        let before = own().filter(|write| write.time <= event.time).max_by_key(|write| write.time);
        let purged = own().any(|write| write.verb == Verb::Delete && write.time >= event.time);
        let command = match before.map(|write| write.verb) {
            Some(Verb::Create) => "an upgrade or rollback",
            _ if purged => "an uninstall",
            _ => "an upgrade, rollback or uninstall",
        };
        format!("The request came from Helm: probably {command} of release {name}.")
    }

    fn drain_note(&self, life: &Life<'a>, event: &Event) -> Option<String> {
        let node = Object::known("nodes", "", life.node()?);
        let is_cordon = |write: &Event| {
            write.edits() && write.user == event.user && (SignedDuration::ZERO..ONE_RUN).contains(&event.after(write))
        };
        self.events(&node)
            .iter()
            .any(is_cordon)
            .then(|| format!("The same user had just changed {node}, as a drain does."))
    }

    /// What more can be said of the request that began a deletion.
    pub(super) fn tool_note(&self, life: &Life<'a>, event: &Event) -> Option<String> {
        Some(match tool(event) {
            Some(Tool::Helm) => self.helm_note(event),
            Some(Tool::ArgoController) => {
                "Argo CD pruned or synced it. The person is in Git, or in the Application's history.".into()
            }
            Some(Tool::ArgoServer) => {
                "It was done through Argo CD's UI or CLI. The person is in argocd-server's log.".into()
            }
            Some(Tool::FluxKustomize | Tool::FluxHelm) => {
                "Flux pruned or reconciled it. The person is in the history of its source in Git.".into()
            }
            None if event.subresource == "eviction" => self.drain_note(life, event)?,
            None => return None,
        })
    }
}
