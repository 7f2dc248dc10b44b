//! Turns an exited container's OCI configuration into that of a session on its files.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::pods::container_config::{ContainerConfig, Mount};

/// Where the keeper puts the bundle, in a mount namespace of its own.
pub const BUNDLE: &str = "/tmp";
/// What every container has mounted, beside its pod's volumes.
const ROUTINE_MOUNTS: [&str; 8] = [
    "/etc/hosts",
    "/etc/hostname",
    "/etc/resolv.conf",
    "/dev/shm",
    "/dev/termination-log",
    "/run/.containerenv",
    "/run/secrets",
    "/var/run/secrets/kubernetes.io/serviceaccount",
];
/// Those that a session keeps, if the container had them. The others have no use on files.
const FILE_CAPABILITIES: [&str; 6] =
    ["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_SETGID", "CAP_SETUID"];
/// For a container that had no limit, and on top of one that it had.
const MEMORY_BYTES: u64 = 512 << 20;
const MAX_THREADS: u64 = 1024;
const CPU_PERIOD_MICROSECONDS: u64 = 100_000;
/// When the node runs out of memory, the session goes before any pod does.
const OOM_SCORE: i64 = 1000;
/// What a runtime protects in a container that is not privileged.
const READ_ONLY_PATHS: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];
const MASKED_PATHS: [&str; 5] = ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/scsi", "/sys/firmware"];
/// `NamespaceMode.NODE` of the runtime's API.
const NODES_NAMESPACE: u64 = 2;

/// A file or folder of the node that was mounted in the container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub source: PathBuf,
    /// In the container.
    pub path: PathBuf,
    pub is_writable: bool,
}

fn is_routine(path: &Path) -> bool {
    ROUTINE_MOUNTS.iter().any(|routine| path == Path::new(routine))
}

impl Volume {
    /// Whether its files may be the application's own.
    pub fn holds_data(&self) -> bool {
        !self.is_routine() || self.path == Path::new("/dev/shm")
    }

    pub fn is_routine(&self) -> bool {
        is_routine(&self.path)
    }
}

fn is_bind(mount: &&Mount) -> bool {
    mount.source.is_absolute() && (mount.has_option("bind") || mount.has_option("rbind"))
}

/// Where the keeper mounts the volume with this index.
pub fn staged_volume(index: usize) -> PathBuf {
    format!("{BUNDLE}/volume-{index}").into()
}

pub fn volumes(config: &ContainerConfig, writable: bool) -> Vec<Volume> {
    let volume = |mount: &Mount| Volume {
        source: mount.source.clone(),
        path: mount.destination.clone(),
        is_writable: writable && !mount.has_option("ro") && !mount.has_option("rro") && !is_routine(&mount.destination),
    };
    config.oci.mounts.iter().filter(is_bind).map(volume).collect()
}

/// Whether the container could write to the node's /proc, or had a path of the node that is not in its pod's folder.
pub fn reaches_node(spec: &Value, config: &ContainerConfig, pod_uid: &str) -> bool {
    let is_own = |mount: &Mount| {
        let parts = || mount.source.components().map(|part| part.as_os_str());
        let is_of_sandbox = parts().any(|part| part == "sandboxes" || part == "userdata");
        parts().any(|part| part == pod_uid) || is_routine(&mount.destination) && is_of_sandbox
    };
    spec["linux"]["readonlyPaths"].as_array().is_none_or(Vec::is_empty)
        || !config.oci.mounts.iter().filter(is_bind).all(is_own)
}

/// Whether the container had the node's network, processes or IPC. containerd says so in the kubelet's request, and
/// CRI-O leaves the namespace out.
pub fn shares_namespace(details: &Value) -> bool {
    let modes = &details["config"]["linux"]["security_context"]["namespace_options"];
    let own = || details["runtimeSpec"]["linux"]["namespaces"].as_array().into_iter().flatten();
    ["network", "pid", "ipc"].iter().any(|kind| modes[kind] == NODES_NAMESPACE || !own().any(|it| it["type"] == *kind))
}

/// The kubelet's folder for the pod, which lasts until the pod is deleted.
pub fn pod_folder(config: &ContainerConfig, pod_uid: &str) -> Option<PathBuf> {
    let mut folders = config.oci.mounts.iter().flat_map(|mount| mount.source.ancestors());
    folders.find(|folder| folder.ends_with(Path::new("pods").join(pod_uid))).map(Into::into)
}

/// A privileged container has the kernel's settings writable.
fn with_sys_read_only(mut mount: Value) -> Value {
    let is_in_sys = mount["destination"].as_str().is_some_and(|path| Path::new(path).starts_with("/sys"));
    if is_in_sys {
        mount["options"] = json!(["nosuid", "noexec", "nodev", "ro"]);
    }
    mount
}

fn is_bind_json(mount: &Value) -> bool {
    Mount::deserialize(mount).is_ok_and(|mount| is_bind(&&mount))
}

/// Only what is named here is kept. Hooks, devices and the pod's namespaces may belong to another pod by now.
pub fn adapt(spec: &mut Value, volumes: &[Volume]) {
    let mut process = spec["process"].take();
    for set in process["capabilities"].as_object_mut().into_iter().flat_map(|sets| sets.values_mut()) {
        if let Some(names) = set.as_array_mut() {
            names.retain(|name| FILE_CAPABILITIES.iter().any(|kept| name == kept));
        }
    }
    process["oomScoreAdj"] = OOM_SCORE.into();
    let own = spec["mounts"].as_array().into_iter().flatten().filter(|mount| !is_bind_json(mount));
    let own = own.cloned().map(with_sys_read_only);
    let staged = volumes.iter().enumerate().map(|(index, volume)| {
        let options = ["rbind", "rprivate", if volume.is_writable { "rw" } else { "ro" }];
        json!({"type": "bind", "source": staged_volume(index), "destination": volume.path, "options": options})
    });
    let mounts = Vec::from_iter(own.chain(staged));
    let memory = spec["linux"]["resources"]["memory"]["limit"].as_u64().unwrap_or(0).saturating_add(MEMORY_BYTES);
    let namespaces = ["pid", "mount", "ipc", "uts", "network", "cgroup"].map(|kind| json!({"type": kind}));
    let mut linux = json!({
        "namespaces": namespaces,
        "maskedPaths": MASKED_PATHS,
        "readonlyPaths": READ_ONLY_PATHS,
        "resources": {
            "cpu": {"quota": CPU_PERIOD_MICROSECONDS, "period": CPU_PERIOD_MICROSECONDS},
            "devices": [{"allow": false, "access": "rwm"}],
            "memory": {"limit": memory},
            "pids": {"limit": MAX_THREADS},
        },
    });
    for key in ["seccomp", "maskedPaths", "readonlyPaths", "mountLabel"] {
        if let Some(value) = spec["linux"].get(key).filter(|value| !value.is_null() && **value != json!([])) {
            linux[key] = value.clone();
        }
    }
    let environment = process["env"].as_array().into_iter().flatten();
    let hostname = environment.filter_map(|it| it.as_str()?.strip_prefix("HOSTNAME=")).find(|name| name.len() < 64);
    *spec = json!({
        "ociVersion": spec["ociVersion"],
        "hostname": hostname.unwrap_or("exited"),
        "root": {"path": "root", "readonly": true},
        "process": process,
        "mounts": mounts,
        "linux": linux,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn details(source: &str) -> Value {
        json!({"runtimeSpec": {
            "process": {"args": ["app"], "capabilities": {"bounding": ["CAP_CHOWN", "CAP_NET_ADMIN", "CAP_DAC_READ_SEARCH"]}},
            "hooks": {"prestart": [{"path": "/gpu"}]},
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/etc/hostname", "source": "/var/lib/containerd/sandboxes/s/hostname", "options": ["rbind"]},
                {"destination": "/data", "source": source, "options": ["rbind", "rshared", "rw"]},
            ],
            "linux": {"readonlyPaths": ["/proc/sys"], "devices": [{}], "namespaces": [{"type": "network", "path": "/n"}]},
        }})
    }

    #[test]
    fn nothing_that_is_shared_with_the_node_or_the_pod_is_kept() {
        let mut details = details("/var/lib/kubelet/pods/uid/volumes/v");
        let volumes = volumes(&ContainerConfig::from_details(&details).unwrap(), true);
        assert_eq!(Vec::from_iter(volumes.iter().map(|volume| volume.is_writable)), [false, true]);
        let spec = &mut details["runtimeSpec"];
        adapt(spec, &volumes);
        assert_eq!(spec["process"]["capabilities"]["bounding"], json!(["CAP_CHOWN"]));
        let text = spec.to_string();
        assert_eq!(["/gpu", "\"/n\"", "rshared", "/var/lib"].map(|part| text.contains(part)), [false; 4], "{text}");
        assert!(spec["linux"]["devices"].is_null() && spec["mounts"][0]["type"] == "proc");
    }

    #[test]
    fn a_host_path_or_an_open_proc_reaches_the_node() {
        let reaches = |details: &Value| {
            reaches_node(&details["runtimeSpec"], &ContainerConfig::from_details(details).unwrap(), "uid")
        };
        let mut own = details("/var/lib/kubelet/pods/uid/volumes/v");
        assert_eq!([reaches(&own), reaches(&details("/etc")), reaches(&details("/sandboxes"))], [false, true, true]);
        own["runtimeSpec"]["linux"]["readonlyPaths"].take();
        assert!(reaches(&own));
        adapt(&mut own["runtimeSpec"], &[]);
        assert_eq!(own["runtimeSpec"]["linux"]["readonlyPaths"], json!(READ_ONLY_PATHS));
    }

    #[test]
    fn both_runtimes_say_when_a_namespace_is_the_nodes() {
        let namespaces = json!([{"type": "network"}, {"type": "pid"}, {"type": "ipc"}]);
        let mut own = json!({"runtimeSpec": {"linux": {"namespaces": namespaces}}});
        assert_eq!([shares_namespace(&own), shares_namespace(&details("/v"))], [false, true]);
        own["config"] = json!({"linux": {"security_context": {"namespace_options": {"network": 2, "pid": 1}}}});
        assert!(shares_namespace(&own));
    }
}
