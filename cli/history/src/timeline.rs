//! One timeline from those of several nodes and from the API server.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::SignedDuration;
use nodescope_proto::v1::{ClusterEvent, HistoryPod, Owner};
use serde::Serialize;

use crate::{
    cluster,
    coverage::Covered,
    item::{Item, Kind},
    series::Series,
    window::Window,
};

/// Twice the kubelet's longest back-off.
const MAX_REPEAT_PAUSE: SignedDuration = SignedDuration::from_mins(10);
/// Two are easier to follow one by one.
const MIN_FOLDED: usize = 3;

#[derive(Debug, Default, Serialize)]
pub struct Timeline {
    /// By their start, once [`Timeline::arrange`] has been called.
    pub items: Vec<Item>,
    pub series: Vec<Series>,
    pub coverage: Vec<Covered>,
    /// Those that the window has anything of.
    #[serde(skip)]
    pub pods: Vec<HistoryPod>,
}

impl Timeline {
    pub fn extend(&mut self, other: Self) {
        self.items.extend(other.items);
        self.series.extend(other.series);
        self.coverage.extend(other.coverage);
        self.pods.extend(other.pods);
    }

    /// Adds those in the window. The kubelet's events about a start that the recorder has are left out.
    pub fn add_cluster_events(&mut self, events: &[ClusterEvent], window: Window) {
        let starts = self.items.iter().filter(|item| matches!(item.kind, Kind::Start | Kind::Exit));
        let started =
            BTreeSet::from_iter(starts.map(|item| (item.owner.pod_uid.clone(), item.owner.container.clone())));
        let is_repeat = |it: &ClusterEvent| {
            cluster::repeats_a_start(it) && started.contains(&(it.uid.clone(), it.container.clone()))
        };
        let items = events.iter().filter(|event| !is_repeat(event)).map(cluster::item);
        self.items.extend(items.filter(|item| window.overlaps(item.time, item.until)));
    }

    /// The namespaces and names that more than one pod has had.
    pub fn reused_names(&self) -> BTreeSet<(&str, &str)> {
        let mut uids = BTreeMap::<_, BTreeSet<&str>>::new();
        let owners = self.items.iter().map(|item| &item.owner).chain(self.series.iter().map(|series| &series.owner));
        for owner in owners.filter(|owner| !owner.pod_uid.is_empty()) {
            uids.entry((owner.namespace.as_str(), owner.pod.as_str())).or_default().insert(&owner.pod_uid);
        }
        uids.into_iter().filter(|(_, uids)| uids.len() > 1).map(|(name, _)| name).collect()
    }

    /// Says where a name passes to another pod.
    fn mark_new_pods(&mut self) {
        let mut seen = HashMap::<_, Vec<String>>::new();
        let mut marked = Vec::new();
        for item in std::mem::take(&mut self.items) {
            let Owner { namespace, pod, pod_uid, .. } = &item.owner;
            let uids = seen.entry((namespace.clone(), pod.clone())).or_default();
            if !pod_uid.is_empty() && !uids.contains(pod_uid) {
                if !uids.is_empty() {
                    let time = item.time.as_millisecond();
                    let summary = format!("a new pod has the name {pod}: its UID is {pod_uid}");
                    let owner = Owner { container: String::new(), container_id: String::new(), ..item.owner.clone() };
                    marked.push(Item {
                        owner,
                        node: item.node.clone(),
                        ..Item::new(Kind::NewPod, time, time, summary)
                    });
                }
                uids.push(pod_uid.clone());
            }
            marked.push(item);
        }
        self.items = marked;
    }

    fn fold_repeats(&mut self) {
        let mut groups = Vec::<Vec<Item>>::new();
        let mut latest = HashMap::new();
        for item in std::mem::take(&mut self.items) {
            let Owner { namespace, pod_uid, container, .. } = item.owner.clone();
            let key =
                item.repeat_key.clone().map(|key| (key, item.kind, item.node.clone(), namespace, pod_uid, container));
            let is_near = |group: &&mut Vec<Item>| {
                group.last().is_some_and(|last| item.time.duration_since(last.until) <= MAX_REPEAT_PAUSE)
            };
            match key.as_ref().and_then(|key| groups.get_mut(*latest.get(key)?)).filter(is_near) {
                Some(group) => group.push(item),
                None => {
                    latest.extend(key.map(|key| (key, groups.len())));
                    groups.push(vec![item]);
                }
            }
        }
        for group in groups {
            if group.len() < MIN_FOLDED {
                self.items.extend(group);
            } else {
                self.items.extend(group.into_iter().reduce(|mut all, next| {
                    all.absorb(next);
                    all
                }));
            }
        }
    }

    fn sort(&mut self) {
        self.items.sort_by(|one, other| {
            let key = |item: &Item| (item.time, item.kind);
            let text = |item: &'_ Item| (item.node.clone(), item.owner.pod_uid.clone(), item.summary.clone());
            key(one).cmp(&key(other)).then_with(|| text(one).cmp(&text(other)))
        });
    }

    /// Puts everything in order, and once only: targets may overlap.
    pub fn arrange(&mut self, folds_repeats: bool) {
        self.sort();
        self.items.dedup();
        if folds_repeats {
            self.fold_repeats();
            self.sort();
        }
        self.mark_new_pods();
        let key = |it: &Series| {
            let Owner { namespace, pod, pod_uid, container, .. } = it.owner.clone();
            (namespace, pod, pod_uid, it.node.clone(), container, it.volume.clone(), it.metric)
        };
        self.series.sort_by_cached_key(key);
        self.series.dedup_by(|one, other| key(one) == key(other));
        self.coverage.sort();
        self.coverage.dedup();
        self.pods.sort_by(|one, other| one.uid.cmp(&other.uid));
        self.pods.dedup_by(|one, other| one.uid == other.uid);
    }
}
