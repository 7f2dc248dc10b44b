use nodescope_tests::{Lab, Undo, wait_for};
use serde_json::json;

use super::{find, items, list, node, number, on_node, start};

#[test]
fn space_is_tied_to_its_pod_and_agrees_with_df() {
    let lab = Lab::shared();
    let script = "fill() { head -c $1m /dev/zero >$2 || dd if=/dev/zero of=$2 bs=1M count=$1; }; fill 3 /tmp/layer; fill 2 /data/big
        ln -s /usr /data/out; fill 1 /data/gone; exec 7</data/gone; rm /data/gone; exec 8>'/tmp/x (deleted)'";
    let volumes = json!({"volumes": [{"name": "scratch", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}}]});
    start(&lab, "web", script, json!({"volumeMounts": [{"name": "scratch", "mountPath": "/data"}]}), volumes);
    let volume = format!(
        "/var/lib/kubelet/pods/{}/volumes/kubernetes.io~empty-dir/scratch",
        lab.get("pod/web", ".metadata.uid")
    );
    let df = on_node(&lab, &format!("df -B1 --output=size,used,avail,itotal,iused {volume} | tail -1")).ok();
    for (target, path) in [("web".into(), "/data"), (format!("node/{}", node()), &*volume)] {
        let disk = items(lab.nodescope(&format!("disk {target} --largest 1000 --scan-time 1m"))).remove(0);
        let mount = find(list(&disk["mounts"]), json!({"path": path}));
        let ours =
            ["sizeBytes", "usedBytes", "availableBytes", "inodes", "inodesUsed"].map(|key| mount[key].to_string());
        assert_eq!(ours[..], df.split_whitespace().collect::<Vec<_>>());
        let own = |key: &str| {
            list(&disk[key]).iter().filter(|it| it["namespace"] == *lab.namespace).cloned().collect::<Vec<_>>()
        };
        find(
            &own("usage"),
            json!({"kind": "empty-dir", "volume": "scratch", "bytes": 2 << 20, "inodes": 3, "complete": true}),
        );
        find(&own("usage"), json!({"kind": "logs"}));
        assert!(
            find(&own("usage"), json!({"kind": "writable-layer", "container": "app"}))["bytes"].as_u64()
                >= Some(3 << 20)
        );
        assert_eq!([&own("largest")[0]["path"], &own("largest")[1]["path"]], ["/tmp/layer", "/big"]);
        let deleted: Vec<_> =
            list(&disk["deleted"]).iter().filter(|it| it["holders"][0]["namespace"] == *lab.namespace).collect();
        assert_eq!(
            json!([deleted.len(), deleted[0]["path"], deleted[0]["bytes"], deleted[0]["holders"][0]["fd"]]),
            json!([1, "/data/gone", 1 << 20, 7])
        );
    }
    lab.nodescope(&format!("disk node/{} --path /nowhere", node())).fails(2, "/nowhere: No such file");
    lab.nodescope(&format!("disk node/{} --path /etc/hostname", node())).fails(2, "Not a directory");
}

#[test]
fn a_deleted_file_that_is_only_mapped_is_found() {
    let lab = Lab::shared();
    let script = "mkdir /data/bin; cp /bin/busybox /data/bin/sleep; /data/bin/sleep 100000 &
        until [ $(readlink /proc/$!/exe) = /data/bin/sleep ]; do sleep 0.1; done; rm /data/bin/sleep";
    let volumes = json!({"volumes": [{"name": "scratch", "emptyDir": {}}]});
    start(&lab, "web", script, json!({"volumeMounts": [{"name": "scratch", "mountPath": "/data"}]}), volumes);
    let deleted = wait_for("the file", || list(&items(lab.nodescope("disk web"))[0]["deleted"]).first().cloned());
    assert_eq!((&deleted["path"], list(&deleted["holders"]).len()), (&json!("/data/bin/sleep"), 1));
    find(list(&deleted["holders"]), json!({"fd": null, "command": "sleep", "pod": "web"}));
}

#[test]
fn a_hung_mount_is_named_and_hangs_nothing() {
    // While it is mounted, anything else that lists the node's mounts might wait on it.
    let lab = Lab::exclusive();
    start(&lab, "web", "", json!({}), json!({}));
    let path = format!("/mnt/{}", lab.namespace);
    let volumes = format!("/var/lib/kubelet/pods/{}/volumes", lab.get("pod/web", ".metadata.uid"));
    let _removed = Undo::by(on_node(&lab, &format!("umount -cl {volumes}; umount -cl {path}; rmdir {path}")));
    // A FUSE mount whose server never answers.
    let script = format!(
        "modprobe -q fuse; test -e /dev/fuse || mknod /dev/fuse c 10 229; mkdir -p {path}; exec 3<>/dev/fuse
        mount -i -c -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 silent {path} && echo mounted && read _"
    );
    let _server = lab.on_node(number(), &script).spawn().until("mounted");
    for _ in 0..2 {
        let disk = items(lab.nodescope(&format!("disk node/{} --path /mnt", node()))).remove(0);
        find(list(&disk["mounts"]), json!({"path": path, "error": "hung: it does not answer"}));
        find(list(&disk["mounts"]), json!({"path": "/", "error": null}));
    }
    on_node(&lab, &format!("mount -c --bind {path} {volumes}")).ok();
    lab.nodescope("disk web").fails(0, "the kubelet's folder does not answer");
}

#[test]
fn a_mount_that_another_hides_is_left_out_as_df_leaves_it_out() {
    let lab = Lab::shared();
    let path = format!("/media/{}", lab.namespace);
    let _removed = Undo::by(on_node(&lab, &format!("umount {path}; umount {path}/inner; rm -r {path}")));
    let mount = |at: &str| format!("mkdir -p {path}/inner && mount -t tmpfs tmpfs {path}{at}");
    on_node(&lab, &format!("{} && {} && mkdir {path}/inner", mount("/inner"), mount(""))).ok();
    let disk = items(lab.nodescope(&format!("disk node/{}", node()))).remove(0);
    let paths = list(&disk["mounts"]).iter().map(|mount| mount["path"].as_str().unwrap());
    assert_eq!(Vec::from_iter(paths.filter(|it| it.starts_with(&path))), [&path]);
}
