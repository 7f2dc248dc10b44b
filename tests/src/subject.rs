//! Pods that run the programs of `tests/programs/subjects`, whose hot functions and waits are known.
//!
//! Each is as locked down as a pod gets: no shell, a read-only root, no capability, and a user other than root.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, Once},
};

use serde_json::{Value, json};

use crate::{
    lab::{DISTROLESS, Lab, merge},
    settings::chosen_node,
    wait::wait_until,
};

/// Where the programs are on a node. A pod has them in `/subjects`.
const ON_NODE: &str = "/opt/subjects";

/// Where Debian's JDK 17 has its programs.
fn jdk() -> String {
    format!("/usr/lib/jvm/java-17-openjdk-{}/bin", if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" })
}

/// The command of the Java program, with these flags for its JVM.
pub fn java(flags: &str) -> String {
    format!("{}/java -XX:ActiveProcessorCount=1 {flags} -cp /subjects/java Subject", jdk())
}

/// The script that makes one of the programs in the current folder. `$S` has the sources.
fn recipe(name: &str) -> String {
    let c = "cc -O2 -Wall -Werror -pthread -fno-optimize-sibling-calls $S/subject.c";
    let go = "GOCACHE=$PWD/go-cache go build -ldflags '-s -w'";
    match name {
        "c" => format!("{c} -g -fomit-frame-pointer -o c"),
        "c-static" => format!("{c} -static -o c-static"),
        // Without optimization each frame is found by the frame pointer, which /proc does not give.
        "c-plain" => format!("{c} -O0 -o c-plain"),
        "c-stripped" => {
            format!("{c} -g -o c-stripped && objcopy --only-keep-debug c-stripped c-stripped.debug && strip c-stripped")
        }
        "c-hostile" => {
            format!("{c} -o c-hostile && objcopy --redefine-sym 'heavy=</title><script>top.hit++</script>' c-hostile")
        }
        // Its table of sections is said to lie at an absurd offset.
        "c-damaged" => format!("{c} -o c-damaged && printf '%08d' 0 | dd of=c-damaged bs=1 seek=40 conv=notrunc"),
        "cpp" => "c++ -O2 -Wall -Werror $S/subject.cpp -o cpp".into(),
        "rust" => "rustc --edition 2024 -O -D warnings $S/subject.rs -o rust".into(),
        "go" => format!("{go} -o go $S/subject.go"),
        "go-pie" => format!("{go} -buildmode pie -o go-pie $S/subject.go"),
        "java" => format!("{}/javac -Xlint -Werror -d java $S/Subject.java", jdk()),
        "subject.py" | "subject.js" => format!("cp $S/{name} ."),
        // The interpreter, and as much of its library as the program needs.
        python => format!(
            "mkdir -p {python} && cd $(dirname $(command -v kubelet))/../{python} && \
             tar -c bin/{python} lib/{python}/{{*.py,encodings,collections,re*,importlib,lib-dynload}} | tar -x -C $OLDPWD/{python}"
        ),
    }
}

/// A program as it was built, on this machine.
pub fn built(name: &str) -> PathBuf {
    Lab::state("subjects").join(name)
}

/// Builds a program and copies it to a node, once for each lab.
pub fn install(lab: &Lab, node: &str, name: &str) {
    static DONE: Mutex<BTreeMap<PathBuf, Arc<Once>>> = Mutex::new(BTreeMap::new());
    let once = |key: PathBuf| DONE.lock().unwrap().entry(key).or_insert_with(|| Arc::new(Once::new())).clone();
    let folder = built("");
    let script = |script: String| {
        let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/programs/subjects");
        lab.script(&format!("cd \"$OUT\" && {script}")).env("OUT", &folder).env("S", sources).ok();
    };
    once(built(name)).call_once(|| {
        fs::create_dir_all(&folder).unwrap();
        script(recipe(name));
    });
    once(built(name).join(node)).call_once(|| {
        let unpack = format!("mkdir -p {ON_NODE} && tar -x -C {ON_NODE}");
        script(format!("tar -c {name} | \"$LAB_TOOL\" node {} sh -c '{unpack}'", &node["node".len()..]));
    });
}

/// The spec of a pod that runs `command`, in which `/subjects/NAME` is a program to install. The node's `/usr` is
/// there too, and `/data` can be written. `container` is merged over the defaults.
pub fn pod_spec(lab: &Lab, command: &str, container: Value) -> Value {
    // The emulated node has neither runtime.
    let needs_this_machine = command.starts_with("/usr/");
    let node = format!("node{}", if needs_this_machine { 1 } else { chosen_node() });
    let words = Vec::from_iter(command.split_whitespace());
    for path in words.iter().filter_map(|word| word.strip_prefix("/subjects/")) {
        install(lab, &node, path.split('/').next().unwrap());
    }
    let mounts = [("subjects", ON_NODE), ("usr", "/usr"), ("lib", "/usr/lib"), ("lib64", "/usr/lib64")];
    let mut volumes = Vec::from_iter(mounts.map(|(name, path)| json!({"name": name, "hostPath": {"path": path}})));
    let mut mounts = Vec::from_iter(
        mounts.map(|(name, _)| json!({"name": name, "mountPath": format!("/{name}"), "readOnly": true})),
    );
    volumes.push(json!({"name": "data", "emptyDir": {}}));
    let data = container["dataAt"].as_str().unwrap_or("/data");
    mounts.push(json!({"name": "data", "mountPath": data}));
    let confined = json!({"runAsUser": 65532, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    let mut app = json!({"name": "app", "image": DISTROLESS, "command": words, "volumeMounts": mounts,
        "securityContext": confined, "resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": "300m"}}});
    merge(&mut app, container);
    app.as_object_mut().unwrap().remove("dataAt");
    json!({"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [app], "volumes": volumes})
}

/// Starts such a pod, and returns once its program has. With `dataAt`, `container` says where `/data` is instead.
pub fn start(lab: &Lab, name: &str, command: &str, container: Value) {
    lab.create_pod(name, DISTROLESS, json!({}), pod_spec(lab, command, container));
    lab.ready(name);
    until_logged(lab, name, "started");
}

#[track_caller]
pub fn until_logged(lab: &Lab, pod: &str, text: &str) {
    wait_until(text, || lab.kubectl(&format!("logs {pod} -c app")).ok().contains(text));
}

/// The id on its node of the first process of a pod's container.
pub fn pid(lab: &Lab, pod: &str) -> u64 {
    lab.nodescope(&format!("inspect {pod} -c app -o json")).json()["pid"].as_u64().unwrap()
}
