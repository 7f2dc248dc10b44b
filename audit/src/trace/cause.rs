//! For one request, the request that led to it.

use jiff::SignedDuration;

use super::{
    Actor, Tracer,
    life::{Life, finishes},
};
use crate::{
    event::{Event, Verb},
    object::Object,
};

/// How long after its cause a controller may act, where only the times tie the two. Taints are tolerated for five minutes.
const REACTION: SignedDuration = SignedDuration::from_mins(10);
/// A rollout replaces pods one after another, long after the edit that began it.
const ROLLOUT: SignedDuration = SignedDuration::from_hours(6);
/// Five minutes, less the seconds that a timer may be out by.
const DEFAULT_TOLERATION: SignedDuration = SignedDuration::from_secs(290);
/// API servers' clocks differ a little.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_millis(500);

pub enum Cause<'a> {
    /// Nobody made the sender do this. A part of Kubernetes has a reason.
    Own(Option<String>),
    Request {
        event: &'a Event,
        object: Object,
        inferred: bool,
    },
    /// The sender only followed something that is not in the log.
    Missing {
        what: &'static str,
        object: Option<Object>,
    },
}

fn own<'a>(reason: &str) -> Cause<'a> {
    Cause::Own(Some(reason.into()))
}

fn came_within(cause: &Event, effect: &Event, window: SignedDuration) -> bool {
    !std::ptr::eq(cause, effect) && (-CLOCK_SKEW..=window).contains(&effect.after(cause))
}

/// The name without the suffix that a controller gave it.
fn stem(name: &str) -> &str {
    name.rsplit_once('-').map_or(name, |(stem, _)| stem)
}

/// The owners that an object's name suggests, likeliest first.
fn owners_by_name(object: &Object) -> Vec<Object> {
    let resources: &[&str] = match &*object.resource {
        "pods" => &["replicasets", "jobs", "statefulsets", "daemonsets", "replicationcontrollers"],
        "replicasets" => &["deployments"],
        "jobs" => &["cronjobs"],
        "controllerrevisions" => &["statefulsets", "daemonsets"],
        "endpointslices" => &["services"],
        "endpoints" => return vec![Object::known("services", &object.namespace, &object.name)],
        _ => &[],
    };
    resources.iter().map(|resource| Object::known(resource, &object.namespace, stem(&object.name))).collect()
}

impl<'a> Tracer<'a> {
    /// The deletion of `object` that came last before `effect`. A UID picks it exactly.
    pub(super) fn deletion_of(
        &self,
        object: &Object,
        uid: Option<&str>,
        effect: &Event,
        window: SignedDuration,
    ) -> Option<Cause<'a>> {
        self.lives(object).iter().rev().find_map(|life| {
            let same = life.uid.zip(uid).map(|(one, other)| one == other);
            let removal = life.removal().map(|removal| (removal.event, removal.proven));
            let unanswered =
                || Some((*life.events.iter().rfind(|event| event.removes() && event.outcome_unknown())?, false));
            let (event, proven) = removal.or_else(unanswered)?;
            let fits = same != Some(false)
                && came_within(event, effect, if same.is_some() { SignedDuration::MAX } else { window });
            fits.then(|| Cause::Request { event, object: object.clone(), inferred: !proven })
        })
    }

    fn owner_deleted(&self, life: &Life<'a>, event: &Event) -> Cause<'a> {
        let owners = life.owners();
        let time = |cause: &Cause<'a>| if let Cause::Request { event, .. } = cause { event.time } else { None };
        // An object goes when the last of its owners has.
        let found =
            owners.iter().filter_map(|owner| self.deletion_of(&owner.object, owner.uid.as_deref(), event, ROLLOUT));
        let guesses = if owners.is_empty() { owners_by_name(&life.object) } else { Vec::new() };
        let guessed = || {
            let namesakes = self.namesakes(&life.object).filter(|_| owners.is_empty() && guesses.is_empty());
            let causes = guesses
                .iter()
                .cloned()
                .chain(namesakes)
                .filter_map(|owner| self.deletion_of(&owner, None, event, REACTION));
            causes.max_by_key(time).map(Cause::inferred)
        };
        found.max_by_key(time).or_else(guessed).unwrap_or_else(|| Cause::Missing {
            what: if owners.is_empty() {
                "the deletion of its owner, which may be"
            } else {
                "the deletion of its owner,"
            },
            object: owners.first().map(|owner| owner.object.clone()).or(guesses.first().cloned()),
        })
    }

    /// The last edit of `object` before `effect` that could have led to it. It is inferred unless bodies show the change.
    fn last_edit(
        &self,
        object: &Object,
        effect: &Event,
        controller: Actor<'_>,
        window: SignedDuration,
    ) -> Option<Cause<'a>> {
        let (mut found, mut replicas, mut template) = (None, None, None);
        for event in self
            .events(object)
            .iter()
            .filter(|event| event.took_effect() && effect.after(event) >= SignedDuration::ZERO)
        {
            if event.creates() {
                (found, replicas, template) = (None, None, None);
            }
            let state = event.state.as_deref().filter(|_| event.edits() || event.creates());
            let (new_replicas, new_template) =
                (state.and_then(|state| state.replicas), state.and_then(|state| state.template));
            // A scale-up removes nothing, so the edit before it is still the one to blame.
            let changes = [
                replicas.zip(new_replicas).map(|(old, new)| new < old),
                template.zip(new_template).map(|(old, new)| old != new),
            ];
            let changed = changes.contains(&Some(true));
            let harmless = !changed
                && changes != [None; 2]
                && !object.is("jobs")
                && changes[1].is_some() == new_template.is_some();
            if event.edits()
                && Actor::behind(event) != controller
                && !harmless
                && (changed || event.touches_spec != Some(false))
            {
                found = Some((event, !changed));
            }
            (replicas, template) = (new_replicas.or(replicas), new_template.or(template));
        }
        let (event, inferred) = found.filter(|(event, _)| came_within(event, effect, window))?;
        Some(Cause::Request { event, object: object.clone(), inferred })
    }

    /// For a controller that acts on what its `resource` asks for.
    fn owner_edited(&self, life: &Life<'a>, event: &Event, resource: &str) -> Cause<'a> {
        let known = life.owners().iter().find(|owner| owner.object.is(resource)).map(|owner| owner.object.clone());
        let guessed = known.is_none();
        let owner = known.unwrap_or_else(|| Object::known(resource, &life.object.namespace, stem(&life.object.name)));
        let window =
            if matches!(resource, "replicasets" | "replicationcontrollers" | "jobs") { REACTION } else { ROLLOUT };
        match self.last_edit(&owner, event, Actor::behind(event), window) {
            Some(cause) if guessed => cause.inferred(),
            Some(cause) => cause,
            None => Cause::Missing { what: "a change to its owner,", object: Some(owner) },
        }
    }

    fn tainted(&self, life: &Life<'a>, event: &Event) -> Cause<'a> {
        let node = life.node().map(|name| Object::known("nodes", "", name));
        let (mut found, mut taints) = (None, None);
        let writes = node.iter().flat_map(|node| self.events(node)).filter(|write| write.edits() || write.creates());
        for write in writes.filter(|write| event.after(write) >= SignedDuration::ZERO) {
            let may_taint = matches!(Actor::behind(write), Actor::Other | Actor::Controller("node-controller"));
            match write.state.as_deref().map(|state| &state.taints) {
                Some(now) if now.is_empty() => (found, taints) = (None, Some(now)),
                Some(now) if taints == Some(now) => {}
                Some(now) => (found, taints) = (Some((write, taints.is_none())).filter(|_| may_taint), Some(now)),
                // The node controller patches nodes for many reasons, and pods tolerate its own taints for a while.
                None if Actor::behind(write) != Actor::Other && event.after(write) < DEFAULT_TOLERATION => {}
                None if may_taint && write.touches_spec != Some(false) && came_within(write, event, REACTION) => {
                    found = Some((write, true))
                }
                None => {}
            }
        }
        match found {
            Some((event, inferred)) => Cause::Request { event, object: event.object.clone(), inferred },
            None => Cause::Missing { what: "a NoExecute taint on", object: node },
        }
    }

    fn preempted(life: &Life<'a>) -> Cause<'a> {
        let notice = life
            .events
            .iter()
            .find(|event| event.subresource == Event::PREEMPTED && Actor::behind(event) == Actor::Scheduler);
        let detail = notice.and_then(|notice| notice.message.as_ref()).map(|message| format!(": {message}"));
        Cause::Own(Some(format!("The scheduler made room for a pod of higher priority{}.", detail.unwrap_or_default())))
    }

    fn kubelet_deleted(life: &Life<'a>, event: &Event) -> Cause<'a> {
        let by_kubelet = |created: &&Event| created.creates() && Actor::behind(created) == Actor::behind(event);
        if life.owners().iter().any(|owner| owner.object.is("nodes")) || life.events.iter().any(by_kubelet) {
            return own("This was a static pod's mirror: its manifest on the node was changed or removed.");
        }
        Cause::Missing { what: "an earlier delete or eviction of", object: Some(life.object.clone()) }
    }

    pub(super) fn cause(&self, life: &Life<'a>, event: &'a Event) -> Cause<'a> {
        let actor = Actor::behind(event);
        let object = &life.object;
        if !event.removes() {
            return match actor {
                Actor::Controller("deployment-controller") => self.owner_edited(life, event, "deployments"),
                Actor::Controller("node-controller") => {
                    own("The node controller taints a node that is not ready or cannot be reached.")
                }
                Actor::Controller("horizontal-pod-autoscaler") => {
                    own("The autoscaler follows its metrics: see kubectl describe hpa.")
                }
                _ => Cause::Own(None),
            };
        }
        if finishes(event) {
            return Self::kubelet_deleted(life, event);
        }
        let since = event.state.as_ref().and_then(|state| state.terminating_since);
        if since.zip(event.time).is_some_and(|(since, now)| now.duration_since(since).as_secs() > 5) {
            return Cause::Missing { what: "an earlier delete of", object: Some(object.clone()) };
        }
        let name = match actor {
            Actor::Controller(name) => name,
            Actor::Scheduler => return Self::preempted(life),
            Actor::Kubelet(_) | Actor::Other => {
                return self.application_deleted(life, event).unwrap_or(Cause::Own(None));
            }
        };
        let or_own = |cause, reason| if let Cause::Missing { .. } = cause { own(reason) } else { cause };
        match name {
            "namespace-controller" => {
                let namespace = Object::known("namespaces", "", &object.namespace);
                let found = self.browse(|| self.deletion_of(&namespace, None, event, SignedDuration::MAX));
                found.unwrap_or(Cause::Missing { what: "the deletion of", object: Some(namespace) })
            }
            "deployment-controller" => or_own(
                self.owner_edited(life, event, "deployments"),
                "Old replicasets are trimmed to the revisionHistoryLimit.",
            ),
            "replicaset-controller" => self.owner_edited(life, event, "replicasets"),
            "replication-controller" => self.owner_edited(life, event, "replicationcontrollers"),
            "statefulset-controller" => self.owner_edited(life, event, "statefulsets"),
            "daemon-set-controller" => self.owner_edited(life, event, "daemonsets"),
            "job-controller" => match self.owner_edited(life, event, "jobs") {
                Cause::Missing { object, .. } => {
                    Cause::Missing { what: "the suspension, failure or passed deadline of", object }
                }
                found => found,
            },
            "cronjob-controller" => {
                own("A cronjob removes the jobs past its history limit, and those that it replaces.")
            }
            "ttl-after-finished-controller" => own("The job had finished, and its ttlSecondsAfterFinished had passed."),
            "node-controller" if event.verb == Verb::Delete && object.is("pods") => self.tainted(life, event),
            "node-controller" => own("A node is removed when its cloud provider no longer has the machine."),
            "device-taint-eviction-controller" => {
                own("A device that the pod used was tainted: see its ResourceSlice and DeviceTaintRules.")
            }
            "pod-garbage-collector" => self.pod_collected(life, event),
            "attachdetach-controller" => {
                Cause::Missing { what: "the deletion of the pod that used the volume", object: None }
            }
            _ => self.owner_deleted(life, event),
        }
    }

    fn pod_collected(&self, life: &Life<'a>, event: &Event) -> Cause<'a> {
        let found = match life.node() {
            Some(node) => self.browse(|| self.deletion_of(&Object::known("nodes", "", node), None, event, REACTION)),
            None => self.only_deletion_of("nodes", event, REACTION).map(Cause::inferred),
        };
        found.unwrap_or_else(|| {
            own("It removes the pods of nodes that are gone, and finished pods once there are too many.")
        })
    }

    /// The deletion of an object of this resource shortly before `effect`, if there was just one.
    pub(super) fn only_deletion_of(&self, resource: &str, effect: &Event, window: SignedDuration) -> Option<Cause<'a>> {
        let objects = self.objects().filter(|object| object.resource == resource);
        let mut causes = objects.filter_map(|object| self.deletion_of(object, None, effect, window));
        self.browse(|| causes.next().filter(|_| causes.next().is_none()))
    }
}

impl Cause<'_> {
    pub fn inferred(self) -> Self {
        match self {
            Self::Request { event, object, .. } => Self::Request { event, object, inferred: true },
            other => other,
        }
    }
}
