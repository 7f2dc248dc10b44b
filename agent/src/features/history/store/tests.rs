use std::{fs, path::Path, sync::Arc};

use nodescope_fuzz::fuzz;
use nodescope_proto::{
    history::Row,
    v1::{HistoryEvent, HistoryPod, HistorySegment, HistorySubject, HistoryTick, Metric},
};

use super::{
    Settings, Store,
    catalog::Unwritten,
    journal::{Encoder, Series},
    reader::PodFilter,
    segment::Content,
    writer::Writer,
};
use crate::linux::host::Host;

const START_MS: i64 = 1_767_225_600_000;
const TICK_MS: u32 = 5000;
const PODS: [&str; 2] = ["a", "b"];

fn store_in(folder: &Path, max_bytes: u64, min_free_percent: u8) -> Store {
    Store::new(Host::Here, Settings { folder: folder.into(), max_bytes, min_free_percent })
}

/// A pod's CPU time changes at each tick, and its memory at every third.
fn expected(tick: u32) -> (u64, u64) {
    (u64::from(tick).pow(3) % 9973, (tick / 3).into())
}

/// Records these ticks as one segment, with an event for each pod at each.
fn record(store: &Store, ticks: std::ops::Range<u32>) {
    let pod = |name: &str| Arc::new(HistoryPod { name: name.into(), uid: name.into(), ..Default::default() });
    let series = PODS.map(|name| Arc::new(Series { pod: pod(name), subject: HistorySubject::default() }));
    let mut encoder = Encoder::default();
    for tick in ticks.clone() {
        let at_ms = (tick - ticks.start + 1) * TICK_MS;
        let segment = HistorySegment {
            start_ms: START_MS + i64::from(ticks.start * TICK_MS),
            length_ms: at_ms,
            ticks: vec![HistoryTick { at_ms, length_ms: TICK_MS, ..Default::default() }],
            ..Default::default()
        };
        let mut row = Row::default();
        row.set(Metric::CpuMs, expected(tick).0);
        row.set(Metric::MemoryKib, expected(tick).1);
        let events =
            series.iter().map(|it| (it.pod.clone(), HistoryEvent { at_ms: at_ms.into(), ..Default::default() }));
        store.append(&encoder.entry(segment, &series.clone().map(|series| (series, row)), events.collect()));
    }
}

/// The ticks that the store has of a pod, each checked, and whether it reports any damage.
fn read(store: &Store, pod: &'static str) -> (Vec<u32>, bool) {
    let is_wanted: PodFilter = Arc::new(move |it| it.name == pod);
    let (mut ticks, mut is_damaged) = (Vec::new(), false);
    for stored in store.segments(i64::MAX / 2) {
        let (segment, chunks) = stored.read(&is_wanted);
        is_damaged |= segment.damage.is_some();
        for chunk in chunks {
            is_damaged |= chunk.damaged;
            assert!(chunk.damaged || chunk.events.len() == segment.ticks.len());
            for (tick, row) in chunk.series.iter().flat_map(|series| segment.ticks.iter().zip(series.rows())) {
                let number = ((segment.start_ms - START_MS) as u32 + tick.at_ms) / TICK_MS - 1;
                assert_eq!(row.get(Metric::CpuMs).zip(row.get(Metric::MemoryKib)), Some(expected(number)));
                ticks.push(number);
            }
        }
    }
    (ticks, is_damaged)
}

fn read_afresh(folder: &Path, pod: &'static str) -> (Vec<u32>, bool) {
    read(&store_in(folder, 1 << 20, 0).read_afresh().unwrap(), pod)
}

/// A folder with a segment of ticks 0 to 3, and a journal of ticks 4 to 9.
fn written_folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let store = store_in(folder.path(), 1 << 20, 0);
    record(&store, 0..4);
    store.seal();
    record(&store, 4..10);
    Writer::new(&store).catch_up();
    assert_eq!((store.write_error(), read(&store, "a")), (None, (Vec::from_iter(0..10), false)));
    folder
}

#[test]
fn a_journal_that_is_cut_at_any_byte_loses_only_what_follows() {
    let folder = written_folder();
    let journal = fs::read(folder.path().join("journal")).unwrap();
    let ends = Vec::from_iter(super::frame::all(&journal).map(|(offset, frame)| offset + frame.len()));
    for length in 0..=journal.len() {
        fs::write(folder.path().join("journal"), &journal[..length]).unwrap();
        let whole = ends.iter().filter(|end| **end <= length).count() as u32;
        assert_eq!(read_afresh(folder.path(), "b"), (Vec::from_iter(0..4 + whole), false), "{length}");
    }
}

#[test]
fn any_damaged_byte_loses_one_tick_of_a_journal_or_one_pod_of_a_segment_and_is_never_read_as_data() {
    let folder = written_folder();
    for entry in fs::read_dir(folder.path()).unwrap() {
        let path = entry.unwrap().path();
        let whole = fs::read(&path).unwrap();
        for offset in 0..whole.len() {
            let mut bytes = whole.clone();
            bytes[offset] ^= 0x55;
            fs::write(&path, bytes).unwrap();
            let [(one, is_one_damaged), (other, is_other_damaged)] = PODS.map(|pod| read_afresh(folder.path(), pod));
            if path.ends_with("journal") {
                assert!(one == other && one.len() == 9 && is_one_damaged == one.contains(&9), "{offset}: {one:?}");
            } else {
                let lengths = [is_one_damaged, is_other_damaged].map(|is_damaged| if is_damaged { 6 } else { 10 });
                assert!([one.len(), other.len()] == lengths && lengths != [6, 6], "{offset}: {one:?} {other:?}");
            }
        }
        fs::write(&path, whole).unwrap();
    }
}

#[test]
fn the_next_agent_keeps_a_left_journal_once_wherever_the_last_one_stopped() {
    let folder = written_folder();
    let journal = fs::read(folder.path().join("journal")).unwrap();
    fs::write(folder.path().join("unfinished"), "half").unwrap();
    // The second round stands for an agent that was killed after writing the segment, and before replacing the journal.
    for _ in 0..2 {
        let store = store_in(folder.path(), 1 << 20, 0);
        record(&store, 20..22);
        Writer::new(&store).catch_up();
        assert_eq!(read_afresh(folder.path(), "a").0, Vec::from_iter((0..10).chain(20..22)));
        fs::write(folder.path().join("journal"), &journal).unwrap();
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
}

#[test]
fn the_oldest_go_so_that_the_cap_always_holds_and_other_files_stay() {
    const CAP: u64 = 5 * 4096;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("0_not-ours.segment"), "").unwrap();
    let store = Arc::new(store_in(folder.path(), CAP, 0));
    let mut writer = Writer::new(&store);
    for first in (0..40).step_by(4) {
        store.seal();
        record(&store, first..first + 4);
        writer.catch_up();
        let sizes = fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
        assert!(sizes.map(|size| size.next_multiple_of(4096)).sum::<u64>() <= CAP);
    }
    assert_eq!(read_afresh(folder.path(), "a").0, Vec::from_iter(20..40));
    store.purge().unwrap();
    record(&store, 40..41);
    writer.catch_up();
    assert_eq!((fs::read_dir(folder.path()).unwrap().count(), read(&store, "a").0), (1, Vec::new()));
}

#[test]
fn with_no_room_or_no_folder_it_goes_on_in_memory_and_catches_up_later() {
    let top = tempfile::tempdir().unwrap();
    let full = store_in(top.path(), 1 << 20, 100);
    record(&full, 0..2);
    Writer::new(&full).catch_up();
    assert_eq!(full.write_error().unwrap(), "less than 100% of its disk is free");
    assert_eq!((read(&full, "a").0, fs::read_dir(top.path()).unwrap().count()), (vec![0, 1], 0));

    let folder = top.path().join("history");
    fs::write(&folder, "in the way").unwrap();
    let store = store_in(&folder, 1 << 20, 0);
    let mut writer = Writer::new(&store);
    record(&store, 0..2);
    store.seal();
    record(&store, 2..4);
    writer.catch_up();
    assert!(store.write_error().is_some() && read(&store, "a").0 == [0, 1, 2, 3]);
    fs::remove_file(&folder).unwrap();
    writer.catch_up();
    assert_eq!((store.write_error(), read_afresh(&folder, "a").0), (None, vec![0, 1, 2, 3]));
}

#[test]
fn fuzz_history_files() {
    let folder = written_folder();
    fuzz(fs::read_dir(folder.path()).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap())).bytes(|bytes| {
        let from_journal = Unwritten::from_journal(bytes).map(|segment| segment.bytes);
        for content in from_journal.into_iter().chain([bytes.into()]) {
            let frames = Content::Memory(content).frames(|_| true).unwrap().map(|(_, frames)| frames);
            assert!(frames.into_iter().flatten().all(|frame| frame.decode().pod.is_some()));
        }
    });
}
