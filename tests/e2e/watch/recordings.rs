use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use nodescope_tests::{Lab, Run, nodescope, wait_until};
use serde_json::{Value, json};

use super::{assert_has, happenings, set, stop, watch};

fn replay(arguments: &str, recording: impl Into<Vec<u8>>) -> Run {
    nodescope(&format!("replay - {arguments}")).stdin(recording)
}

fn map(uid: &str, value: u8) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "conf", "uid": uid}, "data": {"value": value}})
}

/// Version 1 of the format, which must always open.
fn recording() -> Vec<String> {
    let entry = |verb, value| json!({"time": "2030-01-02T03:04:05.678Z", "type": verb, "object": map("u", value)});
    let header = json!({"format": "nodescope-recording", "version": 1});
    [header, entry("ADDED", 1), entry("MODIFIED", 2), entry("DELETED", 2)].map(|line| format!("{line}\n")).into()
}

#[test]
fn a_killed_recording_replays_as_the_changes_that_were_seen_live() {
    let lab = Lab::shared();
    let (recorder, live) = (watch(&lab, "record cm/conf -w conf.jsonl"), watch(&lab, "changes cm/conf"));
    set(&lab, "conf", "one");
    set(&lab, "conf", "two");
    lab.kubectl("delete cm conf").ok();
    wait_until("the deletion to be on disk", || {
        fs::read_to_string(lab.file("conf.jsonl")).unwrap().contains("DELETED")
    });
    recorder.signal(Signal::SIGKILL);
    recorder.finish();

    let read_by_jq = lab.command("jq", "-c . conf.jsonl").run();
    assert_eq!(happenings(&read_by_jq), ["header", "ADDED conf", "MODIFIED conf", "DELETED conf"]);
    let untimed = |text: String| -> Vec<String> {
        text.lines().map(|line| line.split_once("Z ").map_or(line, |(_, rest)| rest).into()).collect()
    };
    assert_eq!(untimed(lab.nodescope("replay conf.jsonl").ok()), untimed(stop(live.until("DELETED")).text()));
    assert_eq!(fs::metadata(lab.file("conf.jsonl")).unwrap().permissions().mode() & 0o777, 0o600);
    lab.nodescope("record cm/conf -w conf.jsonl").fails(2, "already exists");
    lab.nodescope("record cm/conf -w /dev/full").fails(2, "No space left");
}

#[test]
fn secret_values_appear_only_when_asked_for() {
    let lab = Lab::shared();
    let commands = ["changes", "changes --all-fields", "changes -o json", "record", "record --show-secrets"];
    let watches = commands.map(|command| watch(&lab, &format!("{command} secret/login")));
    for password in ["hunter2", "hunter3"] {
        let metadata = json!({"name": "login", "annotations": {"copy": password}});
        lab.apply(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": password}}),
        );
    }
    lab.kubectl("delete secret login").ok();
    let [text, all, json, masked, shown] = watches.map(|running| stop(running.until("DELETED")).text());
    assert_has(&text, &["~ data.password: (masked "]);
    for output in [text, all, json, masked.clone(), replay("--all-fields", shown.clone()).ok()] {
        assert!(output.contains("(masked ") && !output.contains("hunter") && !output.contains("aHVudGVy"), "{output}");
    }
    assert_has(&replay("--show-secrets", shown).ok(), &["data.password: aHVudGVyMg== → aHVudGVyMw=="]);
    replay("--show-secrets", masked).fails(0, "were masked when this was recorded");
}

#[test]
fn a_damaged_recording_gives_its_line_and_everything_before_it() {
    let whole = replay("", recording().concat()).ok();
    assert_has(&whole, &["2030-01-02T03:04:05.678Z MODIFIED ConfigMap conf\n  ~ data.value: 1 → 2\n", "DELETED"]);
    let (deep, long) = ("[".repeat(10_000), "x".repeat(33 << 20));
    for damage in ["{\"time\": \"2030", "\0\0\0", "[]", r#"{"type": "ADDED", "object": 3}"#, &deep, &long] {
        let mut lines = recording();
        lines.insert(3, format!("{damage}\n"));
        let before = replay("", lines.concat()).fails(2, "line 4 is damaged").text();
        assert_eq!(before, whole.rsplit_once('\n').unwrap().0);
    }
    let text = recording().concat();
    assert_has(&replay("", &text[..text.len() - 9]).fails(0, "cut short at line 4").text(), &["1 → 2"]);
    let appended = replay("", format!("{}{text}", &text[..text.len() - 9])).fails(0, "another follows it");
    assert_has(&appended.text(), &["DELETED"]);
    replay("", text.replace("\"version\":1", "\"version\":2")).fails(2, "it is of version 2");
    for version in ["1.0", "\"1\"", "0", "null"] {
        let rewritten = text.replace("\"version\":1", &format!("\"version\":{version}"));
        replay("", rewritten).fails(2, &format!("its version, {version}, is not a whole number"));
    }
    replay("", "").fails(2, "it is empty");
    replay("", "kind: Pod\n").fails(2, "is not the start of a recording");
    nodescope("replay /nonexistent").fails(2, "cannot replay /nonexistent");
}

#[test]
fn a_recording_saved_on_windows_reads_the_same() {
    let (text, expected) = (format!("\u{feff}{}\n", recording().concat()), replay("", recording().concat()).ok());
    let text = text.replace('\n', "\r\n");
    assert_eq!(replay("", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).ok(), expected);
    assert_eq!(replay("", text).ok(), expected);
}

#[test]
fn kubespys_array_replays_with_or_without_its_closing_bracket() {
    let array = serde_json::to_string_pretty(&json!([map("first", 1), map("first", 2), map("second", 3)])).unwrap();
    let expected = ["ADDED conf", "MODIFIED conf", "DELETED conf", "ADDED conf"];
    assert_eq!(happenings(&replay("-o json", array.clone()).fails(0, "")), expected);
    assert_eq!(happenings(&replay("-o json", array.trim_end_matches(']')).fails(0, "cut short")), expected);
    let line = array.lines().position(|line| line.contains("second")).unwrap() + 1;
    let damaged = replay("-o json", array.replace("\"second", "second")).fails(2, &format!("line {line} is damaged"));
    assert_eq!(happenings(&damaged), expected[..2]);
}

#[test]
fn a_refused_recording_leaves_a_private_file_that_does_not_block_the_next() {
    let lab = Lab::shared();
    lab.script("touch out.jsonl && chmod 644 out.jsonl").ok();
    lab.nodescope("record cm --as nobody -w out.jsonl").fails(2, "forbidden");
    assert_eq!(lab.script("stat -c %a:%s out.jsonl").ok(), "600:0");
}
