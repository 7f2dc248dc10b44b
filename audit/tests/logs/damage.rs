//! Logs that are cut, corrupt or hostile.

use std::io::repeat;

use nodescope_audit::{MAX_DEPTH, Verdict};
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

/// Puts a value of another type somewhere in an event, which damage to the bytes seldom does.
fn retype(value: &mut Value, random: &mut fastrand::Rng) {
    match value {
        Value::Object(fields) if !fields.is_empty() && random.u8(..8) > 0 => {
            retype(random.choice(fields.values_mut()).unwrap(), random)
        }
        _ => {
            *value = random
                .choice([json!(null), json!(i64::MIN), json!(i64::MAX), json!("é"), json!([[]]), json!({})])
                .unwrap()
        }
    }
}

/// A seeded mutation fuzzer. `FUZZ_SEED` and `FUZZ_ROUNDS` make a longer run of it.
#[test]
fn no_mutation_causes_a_panic() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let lines = lines_with(FULL, "cart");
    let seed = setting("FUZZ_SEED", 0);
    let tokens = [
        "{",
        "}",
        "[",
        "]",
        "\"",
        "\\",
        "\n",
        "é",
        "\0",
        "\n- ",
        "\n---\n",
        "{\"items\":[",
        " AUDIT: id=\"",
        " stdout P ",
        "{\"\"",
        "\x1f",
    ];
    for round in seed..seed + setting("FUZZ_ROUNDS", 200) {
        let mut random = fastrand::Rng::with_seed(round);
        let mut log = Vec::new();
        let shape = random.u8(..7);
        for _ in 0..3 {
            let line = random.choice(&lines).unwrap();
            let mut value: Value = serde_json::from_str(line).unwrap();
            let text = match shape {
                0 => line.clone(),
                1 => super::shapes::legacy(&value, random.bool()),
                _ => {
                    value = if shape == 2 { super::shapes::gke(&value) } else { value };
                    (0..3).for_each(|_| retype(&mut value, &mut random));
                    match shape {
                        3 => format!("---\n{}", serde_saphyr::to_string(&value).unwrap()),
                        4 => json!({"records": [{"log": value.to_string()}]}).to_string(),
                        _ => format!("{value:#}"),
                    }
                }
            };
            log.extend(text.bytes().chain([b'\n']));
        }
        for _ in 0..random.u8(..5) {
            let at = random.usize(..=log.len());
            let end = (at + random.usize(..30)).min(log.len());
            log.splice(at..end, random.choice(tokens).unwrap().bytes());
        }
        let survived = std::panic::catch_unwind(|| {
            drop(try_ask(&[&log], "deploy/cart"));
            drop(logs(&[&log]).deletions(&Subject::default(), &Filter::default(), &mut |_| {}));
        });
        assert!(survived.is_ok(), "FUZZ_SEED={round}");
    }
}
