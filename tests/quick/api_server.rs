//! The CLI against a scripted API server on loopback, for faults that a real one will not show on request.

use std::{fs, sync::mpsc};

use nix::sys::signal::Signal;
use nodescope_tests::{AGENT_IMAGE, Scratch, fake_api_server};
use serde_json::{Value, json};

/// A credential plugin that always gives the same token.
const FIXED_TOKEN: &str = r#"echo '{"status": {"token": "1"}}'"#;

/// Writes `plugin.conf`, a kubeconfig for `server` whose credential comes from a bash script.
fn plugin_config(scratch: &Scratch, server: &str, script: &str) {
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "bash", "args": ["-ec", script]});
    let config = json!({"current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server, "insecure-skip-tls-verify": true}}],
        "users": [{"name": "u", "user": {"exec": exec}}]});
    fs::write(scratch.file("plugin.conf"), config.to_string()).unwrap();
}

/// A server behind a gateway that has only the old discovery. It ends a watch, and later finds its version too old.
/// From then on it refuses the first token.
fn scripted_answer(request: &str, expired: &mut bool) -> Option<(u16, Value)> {
    let map = |name, version: &str| json!({"metadata": {"name": name, "uid": name, "resourceVersion": version}, "data": {"at": version}});
    let list = |version, items| json!({"metadata": {"resourceVersion": version}, "items": items});
    let path = request.split(' ').nth(1).unwrap();
    Some(match (path, path.split_once("resourceVersion=").map(|(_, version)| version)) {
        ("/api/v1", _) => (
            200,
            json!({"resources": [{"name": "configmaps", "kind": "ConfigMap", "namespaced": true, "verbs": ["watch"]}]}),
        ),
        ("/apis", _) => (200, json!({"groups": [{"versions": [{"groupVersion": "metrics.k8s.io/v1beta1"}]}]})),
        ("/apis/metrics.k8s.io/v1beta1", _) => (503, json!({})),
        _ if *expired && request.contains("Bearer 1\r") => (401, json!({})),
        (_, None) if *expired => (200, list("9", json!([map("kept", "8")]))),
        (_, None) if path.contains("continue=") => (200, list("2", json!([map("kept", "2")]))),
        (_, None) => (200, json!({"metadata": {"continue": "more"}, "items": [map("gone", "1")]})),
        (_, Some("2")) => (200, json!({"type": "MODIFIED", "object": map("kept", "3")})),
        (_, Some("3")) => (200, json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "4"}}})),
        (_, Some("4")) => {
            *expired = true;
            (200, json!({"type": "ERROR", "object": {"code": 410, "message": "too old resource version: 4 (7)"}}))
        }
        _ => return None,
    })
}

#[test]
fn a_watch_that_ends_is_resumed_and_a_410_is_a_gap() {
    let scratch = Scratch::default();
    let plugin = r#"echo >>runs; echo "{\"status\": {\"token\": \"$(wc -l <runs)\"}}""#;
    let mut expired = false;
    plugin_config(&scratch, &fake_api_server::serve(move |request| scripted_answer(request, &mut expired)), plugin);
    let watch = scratch.nodescope("changes configmaps -o json --kubeconfig plugin.conf").spawn();
    let watch = watch.until("watching ").until(r#""value":"8""#);
    watch.signal(Signal::SIGINT);
    let outcome = watch.finish().fails(0, "does not accept your credentials");
    let changes = outcome.json_lines();
    let describe =
        |change: &Value| Vec::from_iter(["type", "name"].iter().filter_map(|key| change[key].as_str())).join(" ");
    let expected = ["ADDED gone", "ADDED kept", "MODIFIED kept", "GAP", "DELETED gone", "MODIFIED kept"];
    assert_eq!(Vec::from_iter(changes.iter().map(describe)), expected);
    assert!(changes[3]["cause"].as_str().unwrap().contains("410: too old"), "{}", changes[3]);
}

#[test]
fn a_timed_watch_gives_a_slow_reader_every_change_and_fails_if_it_is_broken_at_the_end() {
    let scratch = Scratch::default();
    let serve = |is_broken: bool| {
        let mut is_down = false;
        fake_api_server::serve(move |request| {
            let map = |n| json!({"metadata": {"name": format!("m{n}"), "uid": format!("u{n}")}, "data": {"v": "x".repeat(999)}});
            match request.split(' ').nth(1).unwrap() {
                "/api/v1" | "/apis" => scripted_answer(request, &mut false),
                _ if is_down => Some((500, json!({}))),
                path if !path.contains("watch=") => Some((
                    200,
                    json!({"metadata": {"resourceVersion": "1"}, "items": Vec::from_iter((0..400).map(map))}),
                )),
                _ => {
                    is_down = is_broken;
                    is_broken
                        .then(|| (200, json!({"type": "ERROR", "object": {"code": 500, "message": "etcd is down"}})))
                }
            }
        })
    };
    plugin_config(&scratch, &serve(false), FIXED_TOKEN);
    let record = "nodescope record configmaps --duration 100ms --kubeconfig plugin.conf";
    // The reader stalls for longer than the duration, counted from the first object so that a slow start cannot use it up.
    assert_eq!(scratch.script(&format!("{record} | (read -r header; read -r first; sleep 1; wc -l)")).ok(), "399");
    plugin_config(&scratch, &serve(true), FIXED_TOKEN);
    let broken = scratch.nodescope("changes configmaps --kubeconfig plugin.conf").spawn().until("trying again");
    broken.signal(Signal::SIGINT);
    broken.finish().fails(2, "are missing");
}

#[test]
fn an_overloaded_api_server_is_not_asked_for_a_pod() {
    let scratch = Scratch::default();
    let (record, requests) = mpsc::channel();
    let server = fake_api_server::serve(move |request| {
        record.send(request.to_owned()).unwrap();
        Some((429, json!({"kind": "Status", "code": 429, "message": "Too many requests"})))
    });
    plugin_config(&scratch, &server, FIXED_TOKEN);
    let shell = format!("shell node/node1 --kubeconfig plugin.conf --agent-image {AGENT_IMAGE} -- true");
    let refused = scratch.nodescope(&shell).fails(125, "the API server is overloaded");
    assert!(!refused.stderr.contains("on-demand"), "{}", refused.stderr);
    let about_pods = Vec::from_iter(requests.try_iter().filter(|request| request.contains("/pods")));
    assert!(!about_pods.is_empty() && about_pods.iter().all(|it| it.starts_with("GET ")), "{about_pods:?}");
}
