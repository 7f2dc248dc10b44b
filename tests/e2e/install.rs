use nodescope_tests::{AGENT_IMAGE, Lab, Running, Undo, nodescope};

fn agents(lab: &Lab) -> String {
    lab.get("-n nodescope pods", ".items[*].metadata.uid")
}

fn open_shell(lab: &Lab, node: &str) -> Running {
    lab.nodescope(&format!("shell node/{node} -- sh -c 'echo up; cat'")).spawn().until("up")
}

/// Puts back the installation that the suite starts with.
pub fn restore(lab: &Lab) -> Undo {
    Undo::by(lab.nodescope(&format!("install --image {AGENT_IMAGE} --agent-flag '' --allow-group developers")))
}

#[test]
fn a_dry_run_needs_no_cluster_and_kubectl_accepts_it() {
    let yaml = nodescope("install --image example.test/agent:1 --allow-group 'oidc:On Call' --dry-run -o yaml").ok();
    assert!(yaml.contains("example.test/agent:1"));
    let applied = Lab::shared().kubectl("apply --dry-run=server --server-side --force-conflicts -f -").stdin(yaml).ok();
    for object in [
        "daemonset.apps/nodescope-agent",
        "/nodescope-inspect",
        "/nodescope-capture",
        "/nodescope-exec",
        "/nodescope-group-oidconcall",
    ] {
        assert!(applied.contains(object), "{applied}");
    }
}

#[test]
fn install_is_repeatable_and_uninstall_leaves_nothing() {
    let lab = Lab::exclusive();
    let _restore = restore(&lab);
    let before = agents(&lab);
    lab.nodescope("install").fails(0, "the agent answers on 2 nodes");
    assert_eq!(agents(&lab), before);
    let versions = lab.nodescope("version -o json").json();
    assert_eq!(
        (&versions["agents"][0]["version"], &versions["agents"][0]["nodes"][1]),
        (&versions["client"], &"node2".into())
    );

    // What the user made stays, even with our label, and so does the namespace that holds it.
    lab.kubectl("-n nodescope create secret generic own").ok();
    lab.kubectl("-n nodescope-debug create role own --verb get --resource pods").ok();
    lab.kubectl("create clusterrolebinding nodescope-own --clusterrole view --user nobody").ok();
    let own = ["-n nodescope secret/own", "-n nodescope-debug role/own", "clusterrolebinding/nodescope-own"];
    for object in own {
        lab.kubectl(&format!("label {object} app.kubernetes.io/part-of=nodescope")).ok();
    }
    let session = open_shell(&lab, "node1");
    lab.nodescope("uninstall")
        .fails(0, "secret/own")
        .fails(0, "role/own")
        .fails(0, "on node1, ending session")
        .fails(0, "history stays on each node, in /var/lib/nodescope/history");
    session.finish().fails(125, "ended by admin: nodescope is being uninstalled");
    assert_eq!(lab.kubectl("-n nodescope get pods,rolebindings -o name").ok(), "");
    for object in own {
        lab.kubectl(&format!("delete {object}")).ok();
    }

    lab.nodescope("uninstall").fails(0, "is uninstalled");
    let kinds =
        "namespaces,clusterroles,clusterrolebindings,csr,validatingadmissionpolicies,validatingadmissionpolicybindings";
    let left = lab.kubectl(&format!("get {kinds} -o name")).ok();
    assert!(!left.contains("/nodescope"), "{left}");
    lab.nodescope("uninstall").fails(0, "is not installed");
    lab.nodescope("install").fails(2, "--image REGISTRY/nodescope:TAG --push");
    lab.nodescope("ps node/node1").fails(2, "no agent runs on the node");
    assert!(lab.nodescope("doctor").fails(1, "").text().contains("no agent is installed"));

    // With nothing installed, an administrator still needs only one command.
    let on_demand = lab.nodescope(&format!("shell node/node1 --agent-image {AGENT_IMAGE} -- hostname"));
    assert_eq!(on_demand.fails(0, "created namespace nodescope-debug").text(), "node1");

    lab.kubectl("create namespace nodescope").ok();
    lab.nodescope(&format!("install --image {AGENT_IMAGE}")).fails(2, "nodescope did not make it");
    lab.nodescope("uninstall").fails(0, "namespace/nodescope was not made by nodescope");
    lab.kubectl("label namespace nodescope app.kubernetes.io/part-of=nodescope").ok();

    // The cached key's request went with the rest, so this also files a new one.
    lab.nodescope(&format!("install --image {AGENT_IMAGE}")).ok();
    assert_eq!(lab.nodescope("shell --all-nodes --group -- id -u").ok(), "== node1, node2 (2 targets)\n0");
}

#[test]
fn an_upgrade_spares_sessions_and_a_bad_image_costs_one_node_its_agent() {
    let lab = Lab::exclusive();
    let _restore = restore(&lab);
    let mut session = open_shell(&lab, "node1");
    let spared = lab.agent_pod(1);
    lab.nodescope("install --image 127.0.0.1:1/missing:1")
        .fails(2, "ImagePullBackOff")
        .fails(2, &format!("go back: nodescope install --image {AGENT_IMAGE}"));
    lab.nodescope("shell --all-nodes --no-fallback -- true").fails(125, "1 succeeded; 1 failed");
    // Going back replaces only the agent that is broken.
    lab.nodescope(&format!("install --image {AGENT_IMAGE} --end-sessions")).ok();
    assert_eq!(lab.agent_pod(1), spared);

    let waiting =
        lab.nodescope("install --agent-flag=--max-sessions=127").spawn().until("shell of admin on node node1");
    drop(waiting);
    assert!(session.is_running());
    lab.nodescope("install --end-sessions").fails(0, "on node1, ending session");
    session.finish().fails(125, "ended by admin: the agent is being upgraded");
}
