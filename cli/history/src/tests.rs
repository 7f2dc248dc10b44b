use nodescope_fuzz::fuzz;
use nodescope_proto::{
    history::ColumnWriter,
    v1::{history_event::Detail, *},
};
use prost::Message;

use crate::*;

const START: i64 = 1_767_225_600_000;
const MIB: i64 = 1024;

fn window(from_seconds: i64, to_seconds: i64) -> Window {
    Window { since: timestamp(START + from_seconds * 1000), until: timestamp(START + to_seconds * 1000) }
}

fn source(now_seconds: i64) -> ReadHistoryResponse {
    let source =
        HistorySource { node: "n".into(), now_ms: START + now_seconds * 1000, interval_ms: 5000, ..Default::default() };
    ReadHistoryResponse { source: Some(source), ..Default::default() }
}

/// A segment of one container, whose metrics have these values at ticks five seconds apart.
fn segment(
    start_seconds: i64,
    run: u32,
    metrics: &[(Metric, Vec<i64>)],
    events: Vec<(i64, Detail)>,
) -> ReadHistoryResponse {
    let count = metrics[0].1.len() as u32;
    let ticks = (1..=count)
        .map(|n| HistoryTick { at_ms: n * 5000, length_ms: 5000, kernel_events: true, lost_events: false })
        .collect();
    let column = |(metric, values): &(Metric, Vec<i64>)| {
        let mut writer = ColumnWriter::new((*metric).into());
        (0..).zip(values).for_each(|(tick, value)| writer.set(tick, *value));
        writer.column
    };
    let subject = HistorySubject { container: "app".into(), container_id: "c".into(), ..Default::default() };
    let event = |(seconds, detail): (i64, Detail)| HistoryEvent {
        at_ms: seconds * 1000,
        container: "app".into(),
        container_id: (start_seconds + seconds).to_string(),
        detail: Some(detail),
    };
    let chunk = HistoryChunk {
        pod: Some(HistoryPod { namespace: "shop".into(), name: "web".into(), uid: "u".into(), ..Default::default() }),
        series: vec![HistorySeries { subject: Some(subject), columns: metrics.iter().map(column).collect() }],
        events: events.into_iter().map(event).collect(),
        ..Default::default()
    };
    let segment = HistorySegment {
        start_ms: START + start_seconds * 1000,
        length_ms: count * 5000,
        run,
        ticks,
        ..Default::default()
    };
    ReadHistoryResponse { segment: Some(segment), chunks: vec![chunk], ..Default::default() }
}

fn read(window: Window, responses: &[ReadHistoryResponse]) -> Timeline {
    let mut reader = TimelineReader::new(window, Resolution::Containers);
    responses.iter().for_each(|response| reader.add(response));
    let mut timeline = reader.finish();
    timeline.arrange(true);
    timeline
}

/// Each item's start in seconds, its count and its summary.
fn lines(timeline: &Timeline) -> Vec<(i64, u64, &str)> {
    timeline
        .items
        .iter()
        .map(|item| ((item.time.as_millisecond() - START) / 1000, item.count, &*item.summary))
        .collect()
}

fn idle(ticks: usize) -> [(Metric, Vec<i64>); 1] {
    [(Metric::CpuMs, vec![5; ticks])]
}

fn crash(status: i32) -> Detail {
    Detail::Death(Death { is_container: true, status: Some(status), lifetime_ms: Some(5), ..Default::default() })
}

#[test]
fn an_episode_spans_segments_and_its_waits_are_not_also_called_pressure() {
    let throttled = |periods: [i64; 6]| {
        let waits = periods.map(|periods| periods * 90).into();
        [
            (Metric::ThrottledPeriods, periods.into()),
            (Metric::Periods, vec![50; 6]),
            (Metric::CpuWaitMs, waits),
            (Metric::CpuLimitMillicores, vec![100; 6]),
        ]
    };
    let responses = [
        source(60),
        segment(0, 1, &throttled([0, 2, 45, 45, 45, 45]), vec![]),
        segment(30, 1, &throttled([45, 45, 45, 45, 0, 0]), vec![]),
    ];
    assert_eq!(
        lines(&read(window(0, 60), &responses)),
        [(10, 1, "throttled in 90% of periods by its CPU limit of 100m, for 40s")]
    );
}

#[test]
fn what_touches_the_edge_of_the_samples_or_lost_events_is_not_given_as_whole() {
    let waiting = [(Metric::IoWaitMs, vec![4000; 4])];
    let mut lossy = segment(100, 1, &idle(2), vec![]);
    lossy.segment.as_mut().unwrap().ticks[1].lost_events = true;
    let timeline = read(window(0, 110), &[source(110), segment(0, 1, &waiting, vec![]), lossy]);
    assert!(
        matches!(&timeline.items[0].evidence[..], [one, other] if one.contains("earlier") && other.contains("longer"))
    );
    assert_eq!(lines(&timeline)[2], (105, 1, "some events may be missing: the node had too many to keep"));
}

#[test]
fn a_leak_is_growth_and_a_start_or_a_sawtooth_is_not() {
    let grows = |mib: Vec<i64>| {
        let limit = vec![512 * MIB; mib.len()];
        let responses = [
            source(1000),
            segment(
                0,
                1,
                &[(Metric::MemoryKib, mib.iter().map(|mib| mib * MIB).collect()), (Metric::MemoryLimitKib, limit)],
                vec![],
            ),
        ];
        Vec::from_iter(read(window(0, 60), &responses).items.into_iter().map(|item| item.summary))
    };
    assert_eq!(
        grows((0..12).map(|n| 20 + 10 * n.min(8)).collect()),
        ["memory grew from 20Mi to 100Mi in 40s, of 512Mi at most"]
    );
    assert_eq!(grows([1, 150].into_iter().chain([200; 10]).collect()), [""; 0]);
    assert_eq!(grows((0..12).map(|n| 200 + 10 * (n % 4)).collect()), [""; 0]);
}

#[test]
fn each_gap_has_its_cause_and_a_quiet_stretch_is_none() {
    let mut rebooted = segment(100, 3, &idle(2), vec![]);
    rebooted.segment.as_mut().unwrap().boot_id = "other".into();
    let mut damaged = segment(110, 3, &idle(2), vec![]);
    damaged.chunks[0] = HistoryChunk { pod: damaged.chunks[0].pod.clone(), damaged: true, ..Default::default() };
    let mut last = segment(120, 3, &idle(2), vec![]);
    last.segment.as_mut().unwrap().boot_id = "other".into();
    let responses = [
        source(134),
        segment(10, 1, &idle(2), vec![]),
        segment(40, 1, &idle(2), vec![]),
        segment(70, 2, &idle(2), vec![]),
        rebooted,
        damaged,
        last,
    ];
    let timeline = read(window(0, 200), &responses);
    assert_eq!(
        lines(&timeline),
        [
            (0, 1, "not recorded for 10s: the node's history does not go back so far"),
            (20, 1, "not recorded for 20s: the recorder was held up, or could not write to its disk"),
            (50, 1, "not recorded for 20s: the agent was not running"),
            (80, 1, "not recorded for 20s: the node was down, and has booted again"),
            (110, 1, "not recorded for 10s: its stored data is damaged"),
        ]
    );
    assert_eq!(timeline.coverage.len(), 5);

    let at = |seconds: i64| {
        let mut reader = SnapshotReader::new(timestamp(START + seconds * 1000));
        responses.iter().for_each(|response| reader.add(response));
        let seconds = |time: jiff::Timestamp| (time.as_millisecond() - START) / 1000;
        reader
            .finish()
            .map(|it| (seconds(it.until), it.usage[0].cpu_cores))
            .map_err(|it| (it.before.map(seconds), it.damage.is_some()))
    };
    assert_eq!([at(12), at(20), at(133)], [15, 20, 130].map(|end| Ok((end, Some(0.001)))));
    assert_eq!(
        [at(5), at(21), at(115), at(200)],
        [(None, false), (Some(20), false), (None, true), (Some(130), false)].map(Err)
    );
}

#[test]
fn repeats_are_folded_and_what_a_new_recorder_notes_again_is_not_counted_twice() {
    let crashes = vec![(1, crash(1)), (11, crash(1)), (21, crash(2)), (31, crash(1))];
    let responses = [source(80), segment(0, 1, &idle(8), crashes), segment(40, 1, &idle(8), vec![(-9, crash(1))])];
    assert_eq!(
        lines(&read(window(0, 80), &responses)),
        [(1, 3, "exited with status 1 after 5ms"), (21, 1, "exited with status 2 after 5ms")]
    );
}

#[test]
fn a_day_is_thinned_and_keeps_its_mean_and_its_peak() {
    let mut cpu = vec![500; 17_280];
    cpu[9000] = 5000;
    let points = read(window(0, 86_400), &[source(86_400), segment(0, 1, &[(Metric::CpuMs, cpu)], vec![])])
        .series
        .remove(0)
        .points;
    assert!((365..=730).contains(&points.len()), "{}", points.len());
    assert_eq!(points.iter().map(|point| point.seconds).sum::<f64>(), 86_400.0);
    assert_eq!(Vec::from_iter(points.iter().map(|point| point.peak).filter(|peak| *peak != 0.1)), [1.0]);
}

#[test]
fn fuzz_answers() {
    let trouble = Detail::Trouble(NetworkTrouble { kind: 1, count: 2, ..Default::default() });
    let metrics = [(Metric::MemoryKib, vec![1, 90_000, 200_000, 300_000]), (Metric::MemoryLimitKib, vec![310_000; 4])];
    let sample =
        ReadHistoryResponse { source: source(20).source, ..segment(0, 1, &metrics, vec![(1, crash(1)), (2, trouble)]) };
    fuzz([sample.encode_to_vec()]).rounds(2000).bytes(|bytes| {
        let Ok(response) = ReadHistoryResponse::decode(bytes) else { return };
        let responses = [response.clone(), response];
        assert!(read(window(0, 20), &responses).items.is_sorted_by_key(|item| item.time));
        let mut reader = SnapshotReader::new(timestamp(START + 7000));
        responses.iter().for_each(|response| reader.add(response));
        assert!(reader.finish().ok().is_none_or(|snapshot| snapshot.since <= snapshot.until));
    });
}
