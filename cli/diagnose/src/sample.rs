//! Chooses the pods and nodes that are worth examining, from what the API server says.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use nodescope_history::{Details, Item, Kind as ItemKind};

use crate::{
    cause::Cause,
    facts::{Facts, Pod},
    finding::{Finding, Weight},
    object::{Kind, Object},
    rules,
};

/// Nodes that were named do not count against this.
const MAX_NODES: usize = 20;
/// How many of a workload's pods are examined, of those that fail alike or are all healthy. A large sweep takes one.
const PODS_PER_GROUP: usize = 5;

/// The pods and nodes to examine. Of pods that fail alike, a few stand for the rest.
#[derive(Default)]
pub struct Sample {
    pub pods: Vec<Object>,
    pub nodes: BTreeSet<String>,
    /// For [`Facts::represented_by`].
    pub represented_by: HashMap<String, String>,
    /// How many failing pods are neither examined nor represented, because of [`Sample::MAX_PODS`].
    pub left_out: usize,
    /// How many pods that look well are not examined.
    pub unexamined: usize,
}

/// Whether the pod's trouble may be its node's: nothing happens, and nothing says why.
fn implicates_node(pod: Pod, findings: &[Finding]) -> bool {
    let is_vague = |finding: &Finding| {
        finding.weight == Weight::NodeFault
            || matches!(finding.cause, Cause::Unknown | Cause::Starting | Cause::Stopping | Cause::Sandbox)
    };
    let is_stopping = pod.object.is_deleting() && findings.first().is_none_or(|first| first.cause != Cause::Finalizer);
    is_stopping || findings.first().is_some_and(is_vague)
}

fn is_silent(facts: &Facts, node: &str) -> bool {
    let is_silence = |item: &Item| {
        matches!(
            (item.kind, &item.details),
            (ItemKind::Kubelet | ItemKind::Runtime, Details::Episode { ongoing: true, .. })
        )
    };
    facts.recorded_of_nodes.get(node).is_some_and(|recorded| recorded.items.iter().any(is_silence))
}

impl Sample {
    pub const MAX_PODS: usize = 120;

    /// The nodes of these pods that are yet to be examined, and whose history shows a kubelet or a runtime to be silent.
    pub fn of_silent_nodes(facts: &Facts, pods: &[Object]) -> Self {
        let nodes = pods.iter().map(|pod| Pod::new(facts, pod).node());
        let silent =
            BTreeSet::from_iter(nodes.filter(|node| is_silent(facts, node) && !facts.nodes.contains_key(*node)));
        Self { nodes: silent.into_iter().take(MAX_NODES).map(String::from).collect(), ..Self::default() }
    }

    pub fn choose(facts: &Facts, targets: &[Object], is_sweep: bool) -> Self {
        let mut sample = Self::default();
        let mut groups = BTreeMap::<_, Vec<&Object>>::new();
        let mut seen = BTreeSet::new();
        let faults = |object| rules::judge(facts, object).into_iter().filter(Finding::is_fault).collect::<Vec<_>>();
        let has_few_nodes = facts.all(Kind::Node, "").count() <= MAX_NODES;
        for target in targets {
            let has_recorded_problem =
                || facts.recorded_of_nodes.get(target.name()).is_some_and(|it| it.items.iter().any(Item::is_problem));
            let is_due = || has_few_nodes || has_recorded_problem() || !faults(target).is_empty();
            if target.kind == Kind::Node && (!is_sweep || sample.nodes.len() < MAX_NODES && is_due()) {
                sample.nodes.insert(target.name().into());
            }
            for object in rules::pods_of(facts, target) {
                if rules::is_replaced_failure(facts, object) && object.uid() != target.uid() {
                    continue;
                }
                let pod = Pod::new(facts, object);
                let findings = faults(object);
                // Only the pod's listeners tell whether either of these is a fault.
                let is_in_doubt =
                    !rules::declares_target_ports(pod, target) || rules::lingering_container(pod).is_some();
                let is_in_doubt = is_in_doubt || rules::is_suspicious(pod);
                let is_wanted = (!findings.is_empty() || !pod.has_ended()) && !facts.pods.contains_key(object.uid());
                if !is_wanted || !pod.is_scheduled() || !seen.insert(object.uid()) {
                    continue;
                }
                // A pod that its node may be holding up cannot stand for one on another node.
                let suspect_node =
                    (is_silent(facts, pod.node()) || implicates_node(pod, &findings)).then(|| pod.node());
                if sample.nodes.len() < MAX_NODES {
                    sample.nodes.extend(suspect_node.map(String::from));
                }
                let owner = object.owners().next().unwrap_or(object.uid());
                let keys: Vec<_> = findings.iter().map(Finding::group_key).collect();
                // Failing pods sort first, so they get the places if there are too few.
                groups.entry((findings.is_empty(), !is_in_doubt, owner, suspect_node, keys)).or_default().push(object);
            }
        }
        let wanted: usize = groups.values().map(|pods| pods.len().min(PODS_PER_GROUP)).sum();
        let per_group = if is_sweep && wanted > Self::MAX_PODS { 1 } else { PODS_PER_GROUP };
        for ((is_healthy, ..), pods) in groups {
            let room = per_group.min(Self::MAX_PODS - sample.pods.len());
            let (examined, rest) = pods.split_at(room.min(pods.len()));
            sample.pods.extend(examined.iter().copied().cloned());
            match examined.first() {
                _ if is_healthy => sample.unexamined += rest.len(),
                Some(first) => {
                    sample.represented_by.extend(rest.iter().map(|pod| (pod.uid().into(), first.name().into())))
                }
                None => sample.left_out += rest.len(),
            }
        }
        sample
    }
}
