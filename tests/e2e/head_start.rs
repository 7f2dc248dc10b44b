//! What the CLI remembers of agents, and the call that it sends before their verdict.

use std::{fs, path::PathBuf, time::Duration};

use nodescope_tests::{BUSYBOX, FarLink, Lab, random_bytes, sha256};
use serde_json::{Value, json};

fn cached(lab: &Lab, folder: &str) -> Vec<(PathBuf, Value)> {
    let files = fs::read_dir(lab.file("cache/nodescope").join(folder)).unwrap().flatten().map(|file| file.path());
    files.map(|path| (path.clone(), serde_json::from_slice(&fs::read(path).unwrap()).unwrap())).collect()
}

#[test]
fn a_stale_or_forged_memory_never_leads_to_another_agent() {
    let lab = Lab::shared();
    let hostname = |node: &str| lab.nodescope(&format!("shell node/{node} -- hostname")).run();
    hostname("node2").ok();
    let (_, of_node2) = cached(&lab, "agents").remove(0);
    fs::remove_dir_all(lab.file("cache/nodescope/agents")).unwrap();
    hostname("node1").ok();
    let (path, of_node1) = cached(&lab, "agents").remove(0);
    assert_eq!(of_node1["pod"], lab.agent_pod(1));
    let with = |field: &str, value: &Value| {
        let mut entry = of_node1.clone();
        entry[field] = value.clone();
        entry
    };
    for entry in [
        of_node2.clone(),
        with("pod", &of_node2["pod"]),
        with("key_name", &of_node2["key_name"]),
        with("pod", &json!("nodescope-agent-gone")),
        with("key_name", &json!("../../secrets")),
        json!("damaged"),
    ] {
        fs::write(&path, entry.to_string()).unwrap();
        let outcome = hostname("node1");
        assert_eq!((outcome.ok().as_str(), outcome.stderr.as_str()), ("node1", ""), "{entry}");
        assert_eq!(cached(&lab, "agents")[0].1["key_name"], of_node1["key_name"]);
    }
}

#[test]
fn an_early_call_that_is_refused_runs_once_with_a_new_key() {
    let lab = Lab::shared();
    lab.nodescope("shell node/node2 -- true").ok();
    // A key that only node1 has seen, and whose request is then deleted.
    fs::remove_dir_all(lab.file("cache/nodescope/keys")).unwrap();
    lab.nodescope("shell node/node1 -- true").ok();
    let key = || cached(&lab, "keys")[0].1["key"]["request_name"].as_str().unwrap().to_owned();
    let stale = key();
    lab.kubectl(&format!("delete csr {stale}")).ok();
    let file = format!("/tmp/{}", lab.namespace);
    let input = random_bytes(1, 300_000);
    let append =
        lab.nodescope(&format!("shell node/node2 -- sh -c 'echo run >>{file}; sha256sum'")).stdin(input.clone());
    assert!(append.ok().starts_with(&sha256(&input)));
    assert_eq!(lab.on_node(2, &format!("cat {file}")).ok(), "run");
    assert_ne!(key(), stale);
}

#[test]
fn bulk_arrives_whole_while_windows_grow_over_a_far_link() {
    let lab = Lab::shared();
    lab.pod("web", BUSYBOX);
    FarLink { round_trip: Duration::from_millis(200), bytes_per_second: f64::INFINITY }.apply_to(&lab);
    let input = random_bytes(1, 3 << 20).repeat(8);
    fs::write(lab.file("big"), &input).unwrap();
    lab.nodescope("cp big web:/tmp/big").ok();
    let sums = lab.nodescope("shell web -- sha256sum - /tmp/big").stdin(input.clone()).ok();
    assert_eq!(sums.matches(&sha256(&input)).count(), 2, "{sums}");
}
