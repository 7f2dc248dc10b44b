//! Pods that have the programs of `tests/programs` in `/actors`.

use std::{fs, sync::Mutex};

use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    lab::{BUSYBOX, Lab},
    settings::chosen_node,
};

/// Where the programs are on a node.
pub const FOLDER: &str = "/opt/actors";

/// Compiles the programs and copies them to a node, once for each lab.
pub fn install(lab: &Lab, node: u8) {
    static INSTALLED: Mutex<Vec<(String, u8)>> = Mutex::new(Vec::new());
    let mut installed = INSTALLED.lock().unwrap();
    let place = (Cluster::current().name.clone(), node);
    if installed.contains(&place) {
        return;
    }
    let mut programs = vec![("actor", "-pthread")];
    programs.extend(cfg!(target_arch = "x86_64").then_some(("actor32", "-m32 -nostdlib -fno-pie")));
    for (name, flags) in programs {
        let source = format!("{}/programs/{name}.c", env!("CARGO_MANIFEST_DIR"));
        lab.command("cc", &format!("-O1 -Wall -Werror -static {flags} -o {name}")).arg(source).ok();
        let copy = format!("mkdir -p {FOLDER} && cd {FOLDER} && rm -f {name} && cat >{name} && chmod 755 {name}");
        lab.on_node(node, &copy).stdin(fs::read(lab.file(name)).unwrap()).ok();
    }
    installed.push(place);
}

/// Creates a busybox pod that has the programs, on the chosen node unless `spec` names one. It does not wait for it.
pub fn create_pod(lab: &Lab, name: &str, mut container: Value, mut spec: Value) {
    let node = spec["nodeName"].as_str().map_or(chosen_node(), |name| name["node".len()..].parse().unwrap());
    install(lab, node);
    container["volumeMounts"] = json!([{"name": "actors", "mountPath": "/actors", "readOnly": true}]);
    spec["volumes"] = json!([{"name": "actors", "hostPath": {"path": FOLDER}}]);
    spec["nodeName"] = format!("node{node}").into();
    lab.create_pod(name, BUSYBOX, container, spec);
}
