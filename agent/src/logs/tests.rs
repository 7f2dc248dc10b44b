use std::{
    fs,
    io::{Seek, Write},
    path::Path,
};

use nodescope_fuzz::fuzz;
use nodescope_proto::v1::{LogLine, Owner, PodTarget};

use super::*;
use crate::node::{Host, Placement, Sink};

impl Sink<LogLine> for Vec<String> {
    fn item(&mut self, line: LogLine) -> Result<()> {
        self.push(line.message);
        Ok(())
    }

    fn notice(&mut self, notice: String) {
        self.push(format!("notice: {notice}"));
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

fn node_with(files: &[(&str, &str)]) -> (tempfile::TempDir, Host) {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        fs::create_dir_all(root.path().join(Path::new(path).parent().unwrap())).unwrap();
        fs::write(root.path().join(path), text).unwrap();
    }
    let host = Host::MountedAt(root.path().into());
    (root, host)
}

#[test]
fn a_containers_lines_are_joined_across_parts_streams_and_rotated_files() {
    let (_root, host) = node_with(&[
        ("var/log/pods/shop_cart_1/app/9.log", r#"{"log":"docker\n","stream":"stderr","time":"2030-01-01T00:00:00Z"}"#),
        (
            "var/log/pods/shop_cart_1/app/10.log.20300101-000000",
            "2030-01-01T00:00:01Z stdout F one\n2030-01-01T00:00:02Z stdout P tw\n",
        ),
        (
            "var/log/pods/shop_cart_1/app/10.log",
            "2030-01-01T00:00:03Z stdout F o\n2030-01-01T01:00:04+01:00 stderr F three\n",
        ),
    ]);
    let read = |previous, range| {
        let (target, mut lines) =
            (PodTarget { namespace: "shop".into(), name: "cart".into(), ..Default::default() }, Vec::new());
        container::read(&host, &target, previous, range, &mut lines).unwrap();
        lines
    };
    assert_eq!(read(false, Range::default()), ["one", "two", "three"]);
    assert_eq!(read(false, Range { tail: Some(2), ..Default::default() }), ["two", "three"]);
    assert_eq!(read(false, Range { since: "2030-01-01T00:00:04Z".parse().ok(), ..Default::default() }), ["three"]);
    assert_eq!(read(true, Range::default()), ["docker"]);
}

/// Ends a pod as the kubelet does: whenever the reader waits for more, it removes the last of its paths.
struct Ending(Vec<String>, Vec<std::path::PathBuf>);

impl Sink<LogLine> for Ending {
    fn item(&mut self, line: LogLine) -> Result<()> {
        self.0.item(line)
    }

    fn notice(&mut self, _: String) {}

    fn flush(&mut self) -> Result<()> {
        let removed = self.1.pop().and_then(|path| fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).ok());
        self.0.extend(removed.map(|()| "(removed)".into()));
        Ok(())
    }
}

#[test]
fn following_ends_with_the_pods_cgroup_and_keeps_a_last_line_that_has_no_end() {
    let [uid, other] = ["a", "b"].map(|digit| digit.repeat(32));
    let log = "2030-01-01T00:00:01Z stdout F one\n2030-01-01T00:00:02Z stdout P two\n";
    let (root, host) = node_with(&[
        (&format!("var/log/pods/shop_cart_{uid}/app/0.log"), log),
        ("sys/fs/cgroup/cgroup.controllers", ""),
        (&format!("sys/fs/cgroup/kubepods/pod{uid}/cpu.stat"), ""),
        (&format!("sys/fs/cgroup/kubepods/pod{other}/cpu.stat"), ""),
    ]);
    let follow = || {
        let target = PodTarget { namespace: "shop".into(), name: "cart".into(), ..Default::default() };
        let mut sink = Ending(Vec::new(), vec![root.path().join(format!("sys/fs/cgroup/kubepods/pod{uid}"))]);
        container::read(&host, &target, false, Range { follow: true, ..Default::default() }, &mut sink).unwrap();
        sink.0
    };
    assert_eq!(follow(), ["one", "(removed)", "two"]);
    assert_eq!(follow(), ["one", "two"]);
}

#[test]
fn following_does_not_go_back_to_an_earlier_run_whose_log_is_removed_last() {
    let logs = format!("var/log/pods/shop_cart_{}/app", "a".repeat(32));
    let (root, host) = node_with(&[
        (&format!("{logs}/0.log"), "2030-01-01T00:00:01Z stdout F first\n"),
        (&format!("{logs}/1.log"), "2030-01-01T00:00:02Z stdout F second\n"),
    ]);
    let target = PodTarget { namespace: "shop".into(), name: "cart".into(), ..Default::default() };
    let mut sink = Ending(Vec::new(), vec![root.path().join(&logs), root.path().join(&logs).join("1.log")]);
    container::read(&host, &target, false, Range { follow: true, ..Default::default() }, &mut sink).unwrap();
    assert_eq!(sink.0, ["second", "(removed)", "(removed)"]);
}

#[test]
fn a_tail_is_the_end_of_the_whole_at_any_length() {
    let lines: Vec<_> = (0..400).map(|n| "x".repeat(n * 7 % 900)).collect();
    for ending in ["", "\n", "\r\n"] {
        let (_root, host) = node_with(&[("log", &(lines.join("\n") + ending))]);
        for tail in [0, 1, 2, 145, 146, 147, 399, 400, 401] {
            let mut read = Vec::new();
            file::read(&host, "/log", Range { tail: Some(tail), ..Default::default() }, &mut read).unwrap();
            assert_eq!(read, lines[400_usize.saturating_sub(tail)..], "{tail}");
        }
    }
}

#[test]
fn a_line_with_no_time_goes_with_the_one_before() {
    let (_root, host) =
        node_with(&[("log", "2030-01-01T00:00:00Z old\n at a\ntime=\"2030-01-02T00:00:00.5Z\" new\n at b\n")]);
    let mut read = Vec::new();
    file::read(&host, "/log", Range { since: "2030-01-02T00:00:00Z".parse().ok(), ..Default::default() }, &mut read)
        .unwrap();
    assert_eq!(read, ["time=\"2030-01-02T00:00:00.5Z\" new", " at b"]);
    let range = Range { since: "2030-01-02T00:00:00Z".parse().ok(), tail: Some(1), follow: false };
    file::read(&host, "/log", range, &mut read).unwrap();
    assert_eq!(read[2..], [" at b"]);
}

#[test]
fn a_recorded_oom_kill_is_named_and_one_with_no_report_is_not() {
    let name = |at: &Placement| Owner { container_id: at.container_id.clone().unwrap(), ..Default::default() };
    let mut reader = kernel::Reader { boot: Timestamp::UNIX_EPOCH, name, victim: None };
    let recording = include_str!("../../fixtures/kmsg.txt");
    let lines: Vec<_> = recording.lines().map(|record| reader.line(record).unwrap().1).collect();
    let named: Vec<_> = lines.iter().map(|line| line.owner.as_ref().map(|it| &it.container_id[..8])).collect();
    assert_eq!(named, [None, Some("a619dd7a"), Some("a619dd7a"), None, None]);
    assert_eq!((lines[2].time(), lines[2].priority), ("1970-01-01T00:07:12.075272Z", Some(3)));
    let from_a_program = format!("14,{}", recording.lines().nth(1).unwrap().split_once(',').unwrap().1);
    assert_eq!(reader.line(&from_a_program).unwrap().1.owner, None);
}

#[test]
fn a_recorded_journal_entry_is_read_and_so_is_a_binary_one() {
    let line = journal::parse(include_bytes!("../../fixtures/journal.jsonl")).unwrap();
    assert_eq!((line.time(), line.priority, &line.message[..5]), ("2026-12-25T14:39:53.224700Z", Some(6), "E1225"));
    let binary = journal::parse(br#"{"__REALTIME_TIMESTAMP":"1","MESSAGE":[97,255]}"#).unwrap();
    assert_eq!(binary.message, r"a\xff");
}

/// The lines of a file that holds `bytes`.
pub fn lines_of(bytes: &[u8], tail: Option<usize>, log: &mut impl follow::Log) -> Vec<String> {
    let (mut file, mut lines) = (tempfile::tempfile().unwrap(), Vec::new());
    file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
    follow::read(vec![file], Range { tail, ..Default::default() }, log, &mut lines).unwrap();
    lines
}

#[test]
fn fuzz_journal_entries() {
    let binary = br#"{"__REALTIME_TIMESTAMP":"1","MESSAGE":[97,255]}"#;
    fuzz([&include_bytes!("../../fixtures/journal.jsonl")[..], binary]).bytes(|entry| {
        assert!(journal::parse(entry).is_none_or(|line| line.time().parse::<Timestamp>().is_ok()));
    });
}
