//! A PersistentVolumeClaim, for which the lab has no provisioner.

use serde_json::{Value, json};

use crate::lab::{Lab, Undo};

/// Makes the claim `disk`, and its volume. `volume` says where that is, as a PersistentVolume's spec does.
pub fn create(lab: &Lab, mut volume: Value) -> Undo {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "", "volumeName": lab.namespace,
        "resources": {"requests": {"storage": "1Mi"}}});
    volume["accessModes"] = claim["accessModes"].clone();
    volume["capacity"] = json!({"storage": "1Mi"});
    lab.apply(
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": lab.namespace}, "spec": volume}),
    );
    let removal = Undo::by(lab.kubectl("delete persistentvolume --wait=false").arg(&lab.namespace));
    lab.apply(
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "disk"}, "spec": claim}),
    );
    removal
}
