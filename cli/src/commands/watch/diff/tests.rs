use fastrand::Rng;
use nodescope_fuzz::{assert_harmless, fuzz_values};
use serde_json::json;

use super::*;

fn differ(output: Format, scope: Scope) -> Differ {
    Differ::new(View { output, shown: noise::Shown::default(), reveal: false }, scope, Masker::tagged().unwrap())
}

fn show(differ: &mut Differ, verb: Verb, object: &Value) -> String {
    let change = Change { time: None, verb, origin: Origin::Live, object: Arc::new(object.clone()) };
    anstream::adapter::strip_str(&differ.show(&Event::Change(change)).unwrap()).to_string()
}

fn second_entry(scope: Scope, old: Value, new: Value) -> String {
    let mut differ = differ(Format::Text, scope);
    show(&mut differ, Verb::Added, &old);
    show(&mut differ, Verb::Modified, &new)
}

fn body(old: Value, new: Value) -> Vec<String> {
    second_entry(Scope::Whole, old, new).lines().skip(1).map(|line| line[2..].to_owned()).collect()
}

#[test]
fn lists_are_matched_by_key() {
    let pod =
        |containers, conditions| json!({"spec": {"containers": containers}, "status": {"conditions": conditions}});
    let old =
        pod(json!([{"name": "app", "image": "a:1"}]), json!([{"type": "A"}, {"type": "Ready", "status": "False"}]));
    let new = pod(
        json!([{"name": "proxy"}, {"name": "app", "image": "a:2"}]),
        json!([{"type": "Ready", "status": "True"}, {"type": "A"}]),
    );
    let expected = [
        "+ spec.containers[name=proxy]:",
        "+   name: proxy",
        "~ spec.containers[name=app].image: a:1 → a:2",
        "~ status.conditions[type=Ready].status: False → True",
    ];
    assert_eq!(body(old, new), expected);
    assert_eq!(body(json!({"args": ["a", "c"]}), json!({"args": ["a", "b", "c"]})), ["+ args[1]: b"]);
    let [first, second] = [json!({"name": "A"}), json!({"name": "B"})];
    assert_eq!(
        body(json!({"env": [first, second]}), json!({"env": [second, first]})),
        ["~ env: reordered to name=B, name=A"]
    );
}

#[test]
fn strings_are_diffed_by_line_and_keep_their_type() {
    let file = |fifth: &str| json!({"data": {"app.conf": format!("1\n2\n3\n4\n{fifth}\n6\n7\n8\n")}});
    let expected =
        ["~ data[\"app.conf\"]:", "    @@ line 3", "    3", "    4", "-   5", r"+   \x1b[2J", "    6", "    7"];
    assert_eq!(body(file("5"), file("\x1b[2J")), expected);
    assert_eq!(body(json!({"port": 80}), json!({"port": "80"})), ["~ port: 80 → \"80\""]);
}

#[test]
fn an_update_with_nothing_to_show_prints_nothing() {
    let lease = |beat: u8, holder: &str| {
        json!({"apiVersion": "coordination.k8s.io/v1", "metadata": {"resourceVersion": beat, "managedFields": [{"time": beat}]},
            "spec": {"renewTime": beat, "holderIdentity": holder}, "status": {"conditions": [{"lastHeartbeatTime": beat}]}})
    };
    assert_eq!(second_entry(Scope::Whole, lease(1, "a"), lease(2, "a")), "");
    assert_eq!(second_entry(Scope::Status, lease(1, "a"), lease(2, "b")), "");
    assert_eq!(body(lease(1, "a"), lease(2, "b")), ["~ spec.holderIdentity: a → b"]);
}

#[test]
fn the_manager_is_the_one_who_wrote_even_twice_in_a_second() {
    let image = json!({"f:containers": {r#"k:{"name":"app"}"#: {"f:image": {}}}});
    let object = |tag: u8, replicas: u8, helm_fields: &Value, more: Option<Value>| {
        let entries = [Some(json!({"manager": "helm", "time": "1", "fieldsV1": helm_fields})), more];
        json!({"metadata": {"managedFields": entries.into_iter().flatten().collect::<Vec<_>>()},
            "containers": [{"name": "app", "image": tag}], "replicas": replicas})
    };
    let scaler = Some(json!({"manager": "scaler", "time": "1", "fieldsV1": {"f:replicas": {}}}));
    let heading = |old, new| second_entry(Scope::Whole, old, new).lines().next().unwrap().to_owned();
    let scaled = object(1, 2, &image, scaler.clone());
    assert!(heading(object(1, 1, &json!({"f:replicas": {}}), None), scaled.clone()).ends_with(" by scaler"));
    assert!(heading(scaled.clone(), object(1, 3, &image, scaler.clone())).ends_with(" by scaler"));
    assert!(heading(scaled, object(2, 2, &image, scaler)).ends_with(" by helm"));
}

fn random_value(rng: &mut Rng, depth: u8) -> Value {
    let word = |rng: &mut Rng| ["", "a", "b/c", "~1", "0", "-", "é\n", "name", "type"][rng.usize(..9)];
    match rng.u8(..if depth == 0 { 4 } else { 8 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.u8(..4).into(),
        3 => word(rng).into(),
        4 => (0..rng.u8(..6)).map(|_| random_value(rng, depth - 1)).collect(),
        5 => (0..rng.u8(..6)).map(|_| json!({"name": rng.u8(..20), "value": random_value(rng, depth - 1)})).collect(),
        _ => (0..rng.u8(..5)).map(|_| (word(rng), random_value(rng, depth - 1))).collect(),
    }
}

fn mutate(rng: &mut Rng, value: &mut Value) {
    match (rng.u8(..10), value) {
        (0, value) => *value = random_value(rng, 3),
        (1..4, Value::Array(items)) => rng.shuffle(items),
        (4..6, Value::Array(items)) => {
            items.retain(|_| rng.u8(..4) > 0);
            items.insert(rng.usize(..=items.len()), json!({"name": rng.u8(..20)}));
            items.rotate_left(1);
        }
        (_, Value::Array(items)) => items.iter_mut().for_each(|item| mutate(rng, item)),
        (_, Value::Object(fields)) => fields.values_mut().for_each(|field| mutate(rng, field)),
        _ => {}
    }
}

/// Follows RFC 6902. The end-to-end suite has kubectl apply the patches of a real rollout.
fn apply(document: &mut Value, operation: &Value) {
    fn place<'a>(document: &'a mut Value, path: &Value) -> (&'a mut Value, String) {
        let (parent, last) = path.text().rsplit_once('/').unwrap();
        (document.pointer_mut(parent).unwrap(), last.replace("~1", "/").replace("~0", "~"))
    }
    let mut remove = |path| match place(document, path) {
        (Value::Array(items), index) => items.remove(index.parse().unwrap()),
        (fields, name) => fields.as_object_mut().unwrap().remove(&name).unwrap(),
    };
    let value = match operation["op"].text() {
        "add" if operation["path"] == "" => return *document = operation["value"].clone(),
        "add" => operation["value"].clone(),
        "move" => remove(&operation["from"]),
        "remove" => return drop(remove(&operation["path"])),
        _ => return *document.pointer_mut(operation["path"].text()).unwrap() = operation["value"].clone(),
    };
    match place(document, &operation["path"]) {
        (Value::Array(items), index) => items.insert(index.parse().unwrap(), value),
        (fields, name) => fields[name] = value,
    }
}

#[test]
fn the_printed_patches_turn_the_first_object_into_the_last() {
    let mut kinds = std::collections::BTreeSet::new();
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut json = differ(Format::JSON, Scope::Whole);
        let mut text = differ(Format::Text, Scope::Whole);
        let mut object = json!({"spec": [random_value(&mut rng, 4), random_value(&mut rng, 4)]});
        let mut rebuilt = Value::Null;
        for step in 0..12 {
            let verb = if step == 0 { Verb::Added } else { Verb::Modified };
            let printed = show(&mut json, verb, &object);
            assert_eq!(show(&mut text, verb, &object).is_empty(), printed.is_empty(), "seed {seed}");
            for operation in serde_json::from_str::<Value>(&printed).unwrap_or_default()["patch"].items() {
                kinds.insert(operation["op"].text().to_owned());
                apply(&mut rebuilt, operation);
            }
            assert_eq!(rebuilt, object, "seed {seed}, step {step}");
            mutate(&mut rng, &mut object["spec"]);
        }
    }
    assert_eq!(Vec::from_iter(kinds), ["add", "move", "remove", "replace"]);
}

/// The input is the states that one object goes through.
#[test]
fn fuzz_changes() {
    let fields = json!({"f:env": {r#"k:{"name":"A"}"#: {"f:value": {}}}, "f:args": {"v:\"a\"": {}, "i:0": {}}});
    let state = |env, file| {
        json!({"metadata": {"name": "a", "managedFields": [{"manager": "m", "fieldsV1": fields}]},
        "env": env, "args": ["a", file], "data": {"a/b~": file}})
    };
    let [a, b] = [json!({"name": "A", "value": 1}), json!({"name": "B"})];
    fuzz_values([json!([state(json!([a, b]), "1\n2\n3"), state(json!([b, a, {"name": "C"}]), "1\n3\n4")])])
        .rounds(300)
        .json(|states| {
            let [mut json, mut text] = [Format::JSON, Format::Text].map(|format| differ(format, Scope::Whole));
            let mut rebuilt = Value::Null;
            for object in states.items().iter().filter(|object| object.is_object()) {
                let change = Event::Change(Change {
                    time: None,
                    verb: Verb::Modified,
                    origin: Origin::Live,
                    object: Arc::new(object.clone()),
                });
                let [entry, lines] = [&mut json, &mut text].map(|differ| differ.show(&change).unwrap());
                assert_harmless(&(lines + &entry));
                let shown = noise::Shown::default().part_of(object, Scope::Whole);
                for operation in json!(patch::between(Some(&rebuilt), &shown)).items() {
                    apply(&mut rebuilt, operation);
                }
                assert_eq!(rebuilt, shown);
            }
        });
}

#[test]
fn a_long_list_that_is_reversed_takes_one_move_an_item() {
    let items = (0..20_000).map(|id| json!({"id": id}));
    let old = Value::from_iter(items.clone());
    let new = Value::from_iter(items.rev());
    assert_eq!(patch::between(Some(&old), &new).len(), 19_999);
}

#[test]
fn a_change_of_a_credential_shows_without_either_value() {
    let pod = |password: &str| {
        let container = json!({"name": "app", "env": [{"name": "DB_PASSWORD", "value": password}]});
        let mut pod = json!({"kind": "Pod", "metadata": {"name": "web"}, "spec": {"containers": [container]}});
        pod["status"] = json!({"message": format!("{password} is wrong")});
        pod["metadata"]["annotations"] = json!({nodescope_client::objects::well_known::LAST_APPLIED: pod.to_string()});
        pod
    };
    for (format, path) in [(Format::Text, "env[name=DB_PASSWORD].value: (masked "), (Format::JSON, "/env/0/value")] {
        let mut differ = differ(format, Scope::Whole);
        differ.view.shown.all_fields = true;
        let added = show(&mut differ, Verb::Added, &pod("hunter2"));
        assert_eq!(show(&mut differ, Verb::Modified, &pod("hunter2")), "");
        let changed = show(&mut differ, Verb::Modified, &pod("hunter3"));
        assert!(changed.contains(path) && changed.contains("last-applied"), "{changed}");
        assert!(!added.contains("hunter") && !changed.contains("hunter"), "{added}{changed}");
    }
}
