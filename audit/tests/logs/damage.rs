//! Logs that are cut, corrupt or hostile.

use std::io::repeat;

use nodescope_audit::{MAX_DEPTH, Verdict};
use nodescope_fuzz::fuzz;
use serde_json::json;

use super::*;

#[test]
fn a_record_cut_anywhere_is_counted_and_costs_no_other() {
    let whole = lines_with(FULL, "configmaps/borrowed").join("\n");
    let victim = lines_with(FULL, "deployments/cart").pop().unwrap();
    for length in (1..victim.len()).step_by(19) {
        for glue in ["\n", "\r\n", ""] {
            let answer = ask(format!("{}{glue}{whole}", &victim[..length]), "cm/borrowed");
            let counts = (answer.coverage.unreadable, answer.coverage.events - answer.coverage.salvaged);
            assert_eq!((counts, senders(&answer)), ((1, 2), vec!["admin"]), "cut at {length}, then {glue:?}");
        }
    }
    let headless = ask(format!("{}\n{whole}", &victim[200..]), "cm/borrowed");
    assert_eq!((headless.coverage.unreadable, headless.coverage.events), (1, 2));
}

#[test]
fn a_message_that_eks_truncated_still_names_the_user_and_takes_the_wrappers_time() {
    let line = lines_with(FULL, "deployments/front")
        .into_iter()
        .find(|line| line.contains("\"delete\"") && line.contains("responseObject"))
        .unwrap();
    let message = format!("{}[Truncated...]", &line[..line.find("responseObject").unwrap() + 60]);
    let answer =
        ask(json!({"events": [{"timestamp": 1_700_000_000_000u64, "message": message}]}).to_string(), "deploy/front");
    assert_eq!((senders(&answer), answer.coverage.salvaged), (vec!["developer"], 1));
    assert_eq!(answer.latest.time.unwrap().as_second(), 1_700_000_000);
}

#[test]
fn an_event_inside_a_body_is_not_an_event() {
    let forged: Value = serde_json::from_str(&lines_with(FULL, "configmaps/borrowed").pop().unwrap()).unwrap();
    let carrier = lines_with(FULL, "configmaps/spared").pop().unwrap();
    let log = carrier.replace(
        "\"requestObject\":{",
        &format!("\"requestObject\":{{\"items\":[{forged}],\"log\":{},", json!(forged.to_string())),
    );
    assert_ne!(log, carrier);
    assert_eq!(ask(log, "cm/borrowed").latest.verdict, Verdict::NotDeleted);
}

#[test]
fn input_with_no_events_is_an_error() {
    for log in ["", "\n\n", "hello\n", "[]", r#"{"kind":"Event","apiVersion":"v1","reason":"Killing"}"#, "kind: Pod\n"]
    {
        assert!(matches!(try_ask(&[log.as_bytes()], "pod/a"), Err(Error::NoEvents { .. })), "{log:?}");
    }
}

#[test]
fn endless_input_is_refused_at_the_limits() {
    for (start, filler, limit) in
        [("", b'[', "nests deeper"), ("{\"a\":", b'[', "nests deeper"), ("", b'x', "longer than")]
    {
        let mut logs = Logs::default();
        logs.add_stream("endless", Cursor::new(start).chain(repeat(filler)));
        let error = logs.deletions(&Subject::default(), &Filter::default(), &mut |_| {}).unwrap_err();
        assert!(error.to_string().contains(limit), "{error}");
    }
    let deep = format!("\"requestObject\":{{\"x\":{}{},", "[".repeat(MAX_DEPTH - 2), "]".repeat(MAX_DEPTH - 2));
    let log = lines_with(FULL, "configmaps/borrowed").pop().unwrap().replace("\"requestObject\":{", &deep);
    assert_eq!(senders(&ask(log, "cm/borrowed")), ["admin"]);
}

fn question(log: &[u8]) {
    let listing = logs(&[log]).deletions(&Subject::default(), &Filter::default(), &mut |_| {});
    let Ok(listing) = listing else { return };
    assert!(listing.coverage.salvaged <= listing.coverage.unreadable.min(listing.coverage.events));
    assert!(try_ask(&[log], "deploy/cart").iter().all(|answer| serde_json::to_string(answer).is_ok()));
}

#[test]
fn fuzz_shapes() {
    let deletion = lines_with(FULL, "deployments/cart").into_iter().rfind(|line| line.contains("\"delete\"")).unwrap();
    let falco = r#"{"rule":"K8s Deployment Deleted","output_fields":{"ka.target.resource":"deployments","ka.target.name":"cart"}}"#;
    let shapes = super::shapes::every_shape(&[deletion]).into_iter().map(|(_, log)| log).chain([falco.into()]);
    fuzz(shapes).rounds(100).words(["\n- ", "\n---\n", "{\"items\":[", "[Truncated...]", "&a ", "*a"]).bytes(question);
}

/// Each sample is the writes to one family of objects.
#[test]
fn fuzz_traces() {
    let is_telling = |line: &String| {
        line.contains("ResponseComplete") && (line.contains("\"verb\":\"delete") || line.contains("\"verb\":\"create"))
    };
    let family =
        |name| Vec::from_iter(lines_with(METADATA, name).into_iter().chain(lines_with(FULL, name)).filter(is_telling));
    let names = ["cart", "front", "borrowed", "eviction", "deletecollection", "Preempted"];
    let samples = names.map(family).map(|lines| lines[lines.len().saturating_sub(8)..].join("\n"));
    fuzz(samples).rounds(30).bytes(question);
}
