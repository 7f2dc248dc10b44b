//! Whatever could read the files that release 0.1.0 wrote can read today's.
//!
//! nodescope itself reads only recordings, which the quick tests replay. So the script that made the stored files runs
//! again, and tshark, tar and a JSON parser must find in the new files all that they find in the old.

use std::{fs, mem::discriminant, path::Path};

use nodescope_tests::Lab;
use serde_json::Value;

const MAKE_FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/release/make-files");
const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/release/0.1.0");

fn json_lines(file: &Path) -> Vec<Value> {
    fs::read_to_string(file).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// `today` must have each field of `stored`, with the same type. Lists are compared as far as both go.
fn assert_has_fields(today: &Value, stored: &Value, path: &str) {
    match (today, stored) {
        (Value::Object(today), Value::Object(stored)) => {
            for (name, value) in stored {
                let field = today.get(name).unwrap_or_else(|| panic!("{path}.{name} has gone"));
                assert_has_fields(field, value, &format!("{path}.{name}"));
            }
        }
        (Value::Array(today), Value::Array(stored)) => {
            for (index, (today, stored)) in today.iter().zip(stored).enumerate() {
                assert_has_fields(today, stored, &format!("{path}[{index}]"));
            }
        }
        (_, Value::Null) => {}
        _ => assert_eq!(discriminant(today), discriminant(stored), "{path} is {today}, and was {stored}"),
    }
}

/// For the test that has the agent record a terminal.
pub fn assert_cast_is_as_released(today: &[Value]) {
    let stored = json_lines(&Path::new(STORED).join("terminal.cast"));
    assert_has_fields(&Value::from(today), &Value::from(stored.clone()), "terminal.cast");
    assert_eq!((&today[0]["version"], &today[0]["title"]), (&stored[0]["version"], &stored[0]["title"]));
    let shown = |cast: &[Value]| -> String {
        cast.iter().filter(|event| event[1] == "o").map(|event| event[2].as_str().unwrap()).collect()
    };
    assert_eq!(shown(today), shown(&stored));
}

fn compare_recordings(today: &Path, stored: &Path) {
    for name in ["configmap.jsonl", "secret.jsonl"] {
        let [mut today, mut stored] = [today, stored].map(|folder| json_lines(&folder.join(name)));
        for field in ["format", "version", "type"] {
            let column = |lines: &[Value]| Vec::from_iter(lines.iter().map(|line| line[field].clone()));
            assert_eq!(column(&today), column(&stored), "{name}");
        }
        // Which fields kubectl manages is up to the release of Kubernetes.
        for line in today.iter_mut().chain(&mut stored) {
            line.pointer_mut("/object/metadata/managedFields").map(Value::take);
        }
        assert_has_fields(&today.into(), &stored.into(), name);
    }
}

fn compare_captures(lab: &Lab, today: &Path, stored: &Path) {
    let fields = "-e frame.interface_name -e frame.interface_description -e frame.packet_flags_direction \
                  -e frame.encap_type -e frame.len -e udp.payload";
    let read = |folder: &Path| {
        lab.command("tshark", &format!("-n -T fields {fields} -r")).arg(folder.join("capture.pcapng")).ok()
    };
    let stored = read(stored);
    assert_eq!(stored.matches("default/web/eth0 on node node1").count(), 2, "{stored}");
    assert_eq!(read(today), stored.replace("default", &lab.namespace));
}

fn compare_bundles(lab: &Lab, today: &Path, stored: &Path) {
    let unpack = |folder: &Path, name: &str| {
        fs::create_dir(lab.file(name)).unwrap();
        lab.command("tar", &format!("xz --strip-components 1 -C {name} -f")).arg(folder.join("bundle.tgz")).ok();
        lab.file(name)
    };
    let today = unpack(today, "today");
    let stored = unpack(stored, "stored");
    let read = |folder: &Path, name: &str| fs::read_to_string(folder.join(name)).expect(name);
    let json = |folder: &Path, name: &str| serde_json::from_str::<Value>(&read(folder, name)).unwrap();
    for name in ["index.json", "why.json"] {
        assert_has_fields(&json(&today, name), &json(&stored, name), name);
    }
    let [today_index, stored_index] = [&today, &stored].map(|folder| json(folder, "index.json"));
    assert_eq!(today_index["formatVersion"], stored_index["formatVersion"]);
    for part in stored_index["parts"].as_array().unwrap() {
        let parts = today_index["parts"].as_array().unwrap();
        let same = parts.iter().find(|it| it["file"] == part["file"]).unwrap_or_else(|| panic!("{part} has gone"));
        assert_eq!(same["complete"] == true, today.join(part["file"].as_str().unwrap()).exists(), "{same}");
    }
    for name in ["processes.txt", "sockets.txt", "namespaces.txt", "usage.txt"] {
        let [today, stored] = [&today, &stored].map(|folder| read(folder, name).lines().next().unwrap().to_owned());
        // That column's three figures have one each.
        let stored = stored.replace("PRESSURE", "CPU-WAIT MEM-WAIT IO-WAIT");
        assert!(stored.split_whitespace().all(|column| today.contains(column)), "{name}:\n{today}\n{stored}");
    }
}

#[test]
fn recordings_captures_and_bundles_keep_all_that_the_released_ones_had() {
    let lab = Lab::shared();
    lab.ready_for_pods();
    lab.command(MAKE_FILES, "").ok();
    let today = lab.file("");
    let stored = Path::new(STORED);
    compare_recordings(&today, stored);
    compare_captures(&lab, &today, stored);
    compare_bundles(&lab, &today, stored);
}
