//! Reads one agent's answer into a timeline.

use std::collections::{BTreeMap, HashMap, HashSet};

use nodescope_proto::v1::{
    HistoryChunk, HistoryPod, HistorySegment, HistorySource, HistorySubject, Owner, ReadHistoryResponse,
    history_event::Detail,
};

use crate::{
    coverage::{Coverage, GRACE_MS},
    episodes::{Subject, Watcher},
    events,
    item::{Details, Item, Kind, Resource},
    rows,
    rows::Reading,
    series::{Measure, Series, Thinned},
    timeline::Timeline,
    window::{Tick, Window, timestamp},
};

/// Network failures this close together are one burst.
const BURST_PAUSE_MS: i64 = 60_000;
/// Every network has a stray reset or drop now and then.
const MIN_BURST: u64 = 3;

/// Which series are kept, and how finely.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    /// Every figure of each pod, container and volume, with an hour at the default interval unthinned.
    Containers,
    /// The charted figures of each pod.
    Pods,
    /// Every figure of the node itself.
    Node,
}

/// A pod's UID, a container's name or id, and a volume's name.
type Key = (String, String, String);

pub struct TimelineReader {
    window: Window,
    resolution: Resolution,
    source: HistorySource,
    /// The one that is being read, with its ticks, and whether one of its chunks is damaged.
    segment: Option<(HistorySegment, Vec<Tick>, bool)>,
    coverage: Coverage,
    items: Vec<Item>,
    /// The index of the latest burst of each sort.
    bursts: HashMap<(String, Option<String>), usize>,
    /// A recorder that starts notes again the containers that the runtime still has.
    noted_containers: HashSet<(String, bool)>,
    /// By its id, when a container started.
    starts: HashMap<String, i64>,
    watchers: BTreeMap<Key, (Owner, Watcher)>,
    series: BTreeMap<Key, (Owner, Vec<Thinned>)>,
    pods: BTreeMap<String, HistoryPod>,
    is_node_context: bool,
}

/// Of what happens on a node, this is what its pods' timelines show.
fn concerns_pods(item: &Item) -> bool {
    match &item.details {
        Details::Episode { resource: Some(resource), .. } => *resource == Resource::Memory,
        _ => matches!(
            item.kind,
            Kind::Kubelet | Kind::Runtime | Kind::Clock | Kind::MemoryLimit | Kind::VolumeFull | Kind::VolumeHung
        ),
    }
}

/// By a pod's UID, the times in which any of its containers was throttled, in order and not overlapping.
struct ThrottledContainers(HashMap<String, Vec<Window>>);

impl ThrottledContainers {
    fn among(items: &[Item]) -> Self {
        let mut by_pod = HashMap::<_, Vec<_>>::new();
        for item in items.iter().filter(|item| item.kind == Kind::Throttling && !item.owner.container.is_empty()) {
            by_pod.entry(item.owner.pod_uid.clone()).or_default().push(Window { since: item.time, until: item.until });
        }
        for times in by_pod.values_mut() {
            times.sort_by_key(|time| time.since);
            times.dedup_by(|next, kept| {
                let overlaps = next.since <= kept.until;
                kept.until = if overlaps { kept.until.max(next.until) } else { kept.until };
                overlaps
            });
        }
        Self(by_pod)
    }

    /// A pod's throttling is shown only if no container's says the same.
    fn is_repeated_by(&self, item: &Item) -> bool {
        let overlaps = |times: &Vec<Window>| {
            times.get(times.partition_point(|time| time.until < item.time)).is_some_and(|it| it.since <= item.until)
        };
        item.kind == Kind::Throttling
            && item.owner.container.is_empty()
            && self.0.get(&item.owner.pod_uid).is_some_and(overlaps)
    }
}

/// Says so where an episode or a growth touches the edge of the samples that were read, and so may be longer.
fn mark_if_cut(item: &mut Item, coverage: &Coverage, interval_ms: i64) {
    let (tolerance_ms, is_ongoing) = match item.details {
        Details::Episode { ongoing, .. } => (0, ongoing),
        // It counts from the end of its first sample. That it may go on now needs no saying.
        Details::Growth { .. } => (interval_ms + 1000, coverage.end() == Some(item.until.as_millisecond())),
        _ => return,
    };
    if coverage.begins_at(item.time.as_millisecond(), tolerance_ms) {
        item.evidence.push("it may have begun earlier: no sample from just before was read".into());
    }
    if !is_ongoing && coverage.ends_at(item.until.as_millisecond()) {
        item.evidence.push("it may have lasted longer: no sample from just after was read".into());
    }
}

impl TimelineReader {
    pub fn new(window: Window, resolution: Resolution) -> Self {
        Self {
            window,
            resolution,
            source: HistorySource::default(),
            segment: None,
            coverage: Coverage::default(),
            items: Vec::new(),
            bursts: HashMap::new(),
            noted_containers: HashSet::new(),
            starts: HashMap::new(),
            watchers: BTreeMap::new(),
            series: BTreeMap::new(),
            pods: BTreeMap::new(),
            is_node_context: false,
        }
    }

    /// Returns whether any of the events lies in the window.
    fn add_events(&mut self, chunk: &HistoryChunk, pod: &HistoryPod, start_ms: i64) -> bool {
        let mut has_any = false;
        for (event, detail) in chunk.events.iter().filter_map(|event| Some((event, event.detail.as_ref()?))) {
            let time = timestamp(start_ms.saturating_add(event.at_ms)).as_millisecond();
            let of_container = match detail {
                Detail::Start(_) => {
                    self.starts.insert(event.container_id.clone(), time);
                    Some(true)
                }
                Detail::Death(death) if death.is_container => Some(false),
                Detail::ClockStepMs(_) => {
                    self.coverage.clock_steps.push(time);
                    None
                }
                _ => None,
            };
            let is_new = of_container
                .is_none_or(|is_start| self.noted_containers.insert((event.container_id.clone(), is_start)));
            let in_window = |item: &Item| is_new && self.window.overlaps(item.time, item.until);
            let Some(mut item) = events::item(time, detail).filter(in_window) else { continue };
            item.owner = rows::owner(pod, &event.container, &event.container_id);
            has_any = true;
            if let Detail::Trouble(_) = detail {
                let latest = self.bursts.entry((pod.uid.clone(), item.repeat_key.clone())).or_insert(usize::MAX);
                if let Some(burst) =
                    self.items.get_mut(*latest).filter(|it| time - it.until.as_millisecond() <= BURST_PAUSE_MS)
                {
                    burst.absorb(item);
                    continue;
                }
                *latest = self.items.len();
            }
            self.items.push(item);
        }
        has_any
    }

    /// How many measures of a subject are kept, and in how many points at most.
    fn detail_of(&self, pod: &HistoryPod, subject: &HistorySubject) -> (usize, usize) {
        match self.resolution {
            Resolution::Containers if !pod.is_node() => (Measure::ALL.len(), 730),
            Resolution::Node if pod.is_node() => (Measure::ALL.len(), 730),
            Resolution::Pods if !pod.is_node() && subject.is_whole() => (Measure::CHARTED, 120),
            _ => (0, 0),
        }
    }

    /// Returns whether any of the samples lies in the window.
    fn add_samples(&mut self, chunk: &HistoryChunk, pod: &HistoryPod, ticks: &[Tick]) -> bool {
        let (since, until) = (self.window.since.as_millisecond(), self.window.until.as_millisecond());
        let mut has_any = false;
        for (subject, rows) in rows::of_chunk(chunk, 0..ticks.len(), false) {
            let HistorySubject { container, container_id, volume, .. } = subject;
            let (measures, max_points) = self.detail_of(pod, subject);
            let watched = match () {
                () if !volume.is_empty() => Subject::Volume(volume.clone()),
                () if !container.is_empty() => Subject::Container,
                () if pod.is_node() => Subject::Node,
                () => Subject::Pod,
            };
            let is_new = ticks.first().zip(self.starts.get(container_id)).is_some_and(|(it, start)| *start >= it.start);
            let watcher = self.watchers.entry((pod.uid.clone(), container_id.clone(), volume.clone()));
            let (owner, watcher) =
                watcher.or_insert_with(|| (rows::owner(pod, container, container_id), Watcher::new(watched, is_new)));
            let series = self.series.entry((pod.uid.clone(), container.clone(), volume.clone()));
            let (_, series) = series.or_insert_with(|| {
                (rows::owner(pod, container, ""), (0..measures).map(|_| Thinned::default()).collect())
            });
            let mut found = Vec::new();
            for reading in
                ticks.iter().zip(&rows).filter(|(_, row)| !row.is_empty()).map(|(tick, row)| Reading { row, tick })
            {
                watcher.observe(reading, &mut found);
                if reading.tick.end > since && reading.tick.start < until {
                    has_any = true;
                    for (measure, thinned) in Measure::ALL.iter().zip(series.iter_mut()) {
                        if let Some((value, limit)) = measure.read(reading) {
                            thinned.add(reading, value, max_points);
                            thinned.limit = limit;
                        }
                    }
                }
            }
            self.items.extend(found.into_iter().map(|item| Item { owner: owner.clone(), ..item }));
        }
        has_any
    }

    fn end_segment(&mut self) {
        if let Some((segment, ticks, has_damaged_chunk)) = self.segment.take() {
            self.coverage.add(&segment, &ticks, has_damaged_chunk);
        }
    }

    /// Neighbours are passed over.
    pub fn add(&mut self, response: &ReadHistoryResponse) {
        if let Some(source) = &response.source {
            self.source = source.clone();
        }
        if let Some(segment) = &response.segment {
            self.end_segment();
            self.segment = Some((segment.clone(), Tick::all_of(segment), false));
        }
        let Some((segment, ticks, mut has_damaged_chunk)) = self.segment.take() else { return };
        for (chunk, pod) in response.chunks.iter().filter_map(|chunk| Some((chunk, chunk.pod.as_ref()?))) {
            if chunk.is_context && !pod.is_node() {
                continue;
            }
            self.is_node_context |= chunk.is_context;
            has_damaged_chunk |= chunk.damaged && !chunk.is_context;
            let has_events = self.add_events(chunk, pod, segment.start_ms);
            let has_samples = self.add_samples(chunk, pod, &ticks);
            if (has_events || has_samples || chunk.damaged) && !pod.is_node() {
                self.pods.entry(pod.uid.clone()).or_insert_with(|| pod.clone());
            }
        }
        self.segment = Some((segment, ticks, has_damaged_chunk));
    }

    pub fn finish(mut self) -> Timeline {
        self.end_segment();
        let HistorySource { node, now_ms, interval_ms, .. } = &self.source;
        let newest =
            self.coverage.end().filter(|end| now_ms.saturating_sub(*end) <= i64::from(*interval_ms) + GRACE_MS);
        for (owner, mut watcher) in self.watchers.into_values() {
            let mut found = Vec::new();
            watcher.finish(Some(watcher.last_seen) == newest, &mut found);
            self.items.extend(found.into_iter().map(|item| Item { owner: owner.clone(), ..item }));
        }
        self.items.iter_mut().for_each(|item| mark_if_cut(item, &self.coverage, (*interval_ms).into()));
        let throttled = ThrottledContainers::among(&self.items);
        let (coverage, gaps) = self.coverage.finish(self.window, &self.source);
        self.items.retain(|item| {
            let is_stray = matches!(item.kind, Kind::Reset | Kind::Drop) && item.count < MIN_BURST;
            let is_unwanted_context = self.is_node_context && item.owner.pod_uid.is_empty() && !concerns_pods(item);
            self.window.overlaps(item.time, item.until)
                && !is_stray
                && !is_unwanted_context
                && !throttled.is_repeated_by(item)
        });
        self.items.extend(gaps);
        self.items.iter_mut().for_each(|item| item.node = Some(node.clone()));

        let mut series = Vec::new();
        for ((_, _, volume), (owner, all)) in self.series {
            let volume = (!volume.is_empty()).then_some(volume);
            let of = |(metric, thinned): (Measure, Thinned)| Series {
                node: node.clone(),
                owner: owner.clone(),
                volume: volume.clone(),
                metric,
                limit: thinned.limit,
                points: thinned.points(),
            };
            series.extend(Measure::ALL.into_iter().zip(all).map(of).filter(|series| !series.points.is_empty()));
        }
        Timeline { items: self.items, series, coverage, pods: self.pods.into_values().collect() }
    }
}
