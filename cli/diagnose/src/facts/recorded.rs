//! What a node's recorder has of one pod in the last minutes.

use std::collections::{BTreeMap, HashMap};

use nodescope_history::{Item, Measure, Timeline};

#[derive(Default)]
pub struct Recorded {
    /// In order, and not folded.
    pub items: Vec<Item>,
    /// By its name, what a volume held at the last sample.
    pub volume_bytes: BTreeMap<String, u64>,
}

impl Recorded {
    /// Splits one node's timeline by the pods' UIDs. The node's own is under the empty one.
    pub fn by_pod(mut timeline: Timeline) -> HashMap<String, Self> {
        timeline.arrange(false);
        let mut pods =
            HashMap::<String, Self>::from_iter(timeline.pods.into_iter().map(|pod| (pod.uid, Self::default())));
        for item in timeline.items {
            pods.entry(item.owner.pod_uid.clone()).or_default().items.push(item);
        }
        for series in timeline.series.into_iter().filter(|series| series.metric == Measure::VolumeBytes) {
            let latest = series.volume.zip(series.points.last().map(|point| point.value as u64));
            pods.entry(series.owner.pod_uid).or_default().volume_bytes.extend(latest);
        }
        pods
    }
}
