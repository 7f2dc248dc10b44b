//! The chart, the archive, the kubectl plugin and shell completion.

use std::{fs, path::Path};

use nodescope_tests::{AGENT_IMAGE, BUSYBOX, Lab, Run, nodescope, program, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{handshake::agent_address, install::restore};

pub fn source(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path).display().to_string()
}

fn helm(lab: &Lab, arguments: &str) -> Run {
    lab.command("helm", &format!("--namespace kube-system {arguments}")).env("HELM_CACHE_HOME", lab.file("helm"))
}

/// krew checks the archive against the manifest's checksum for its platform.
fn krew_install(lab: &Lab, archive: &str) -> Run {
    let install = lab.script(&format!("kubectl krew install --manifest dist/nodescope.yaml --archive {archive}"));
    install.env("KREW_ROOT", lab.file("krew")).env("KREW_NO_UPGRADE_CHECK", "1")
}

fn objects(yaml: &str) -> Vec<Value> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap();
    objects.sort_by_key(|object| json!([object["kind"], object["metadata"]["name"]]).to_string());
    objects
}

#[test]
fn the_chart_has_the_objects_that_install_applies() {
    let lab = Lab::shared();
    let template = |values: &str| helm(&lab, &format!("template --kube-version 1.30 {} {values}", source("deploy")));
    let values = "image=a:1,imagePullSecrets={pull},allowGroups={oidc:On Call},allowUsers={ann},namespaceAccess={shop},disable={capture},limits.maxSessions=5,\
        history.enabled=false,history.interval=10,history.size=1Gi";
    let flags = "--image a:1 --image-pull-secret pull --allow-group 'oidc:On Call' --allow-user ann --namespace-access shop --agent-flag=--disable=capture --agent-flag=--max-sessions=5 \
        --agent-flag=--no-history --agent-flag=--history-interval=10 --agent-flag=--history-size=1Gi";
    let applied = nodescope(&format!("install {flags} --dry-run -o yaml")).ok();
    assert_eq!(objects(&template("--set").arg(values).ok()), objects(&applied));

    let changes =
        json!({"image": "a", "tolerations": [], "priorityClassName": "low", "resources": {"limits": {"cpu": "1"}}});
    let changed = objects(&template("--values -").stdin(changes.to_string()).ok());
    let pod = &changed.iter().find(|object| object["kind"] == "DaemonSet").unwrap()["spec"]["template"]["spec"];
    let agent = &pod["containers"][0];
    let tolerations = &pod["tolerations"];
    let class = &pod["priorityClassName"];
    let found = json!({"image": agent["image"], "tolerations": tolerations, "priorityClassName": class, "resources": agent["resources"]});
    assert_eq!(found, changes);

    template("").fails(1, "--set image=REF");
    template("--set image=a,disable={shell}").fails(1, "disable");
    let version = nodescope("version --client -o json").json()["client"].as_str().unwrap().to_owned();
    assert!(fs::read_to_string(source("deploy/Chart.yaml")).unwrap().contains(&format!("appVersion: {version}\n")));
}

#[test]
fn the_chart_and_the_plain_manifests_each_give_a_working_agent() {
    let lab = Lab::exclusive();
    lab.pod("web", BUSYBOX);
    let _restore = restore(&lab);
    lab.nodescope("uninstall").ok();
    // Helm would refuse to take over the namespace that this makes.
    lab.nodescope(&format!("debug node/node1 --image {BUSYBOX} -i -- true")).fails(0, "created namespace");
    {
        let _uninstall = nodescope_tests::Undo::by(helm(&lab, "uninstall agents --wait"));
        let values = format!("image={AGENT_IMAGE},disable={{exec}},metricsPort=9100");
        helm(&lab, &format!("install agents {} --set {values}", source("deploy"))).ok();
        lab.nodescope("install").fails(0, "the agent answers on 2 nodes");
        lab.nodescope("install --image other").fails(2, "helm upgrade agents --namespace kube-system");
        lab.nodescope("uninstall").fails(2, "helm uninstall agents");

        lab.kubectl("-n nodescope create secret generic own").ok();

        assert!(lab.nodescope("ps web").ok().contains("sleep"));
        lab.nodescope("shell node/node1 -- true").fails(125, "\"exec\" is switched off");
        lab.nodescope("inspect web --env").fails(2, "\"exec\" is switched off");
        assert_eq!(lab.nodescope(&format!("debug web --image {BUSYBOX} -qi -- echo by exec")).ok(), "by exec");
        let scrape = || lab.command("curl", &format!("-sS http://{}:9100/metrics", agent_address(&lab, 1).ip())).ok();
        let ended = "nodescope_calls_total{call=\"ps\",status=\"ok\"} 1\n";
        let metrics = wait_for("the call's end", || Some(scrape()).filter(|metrics| metrics.contains(ended)));
        assert!(metrics.contains("{call=\"shell\",status=\"refused\"}") && metrics.ends_with("# EOF"), "{metrics}");
        assert!(![&lab.namespace, "web", "admin", "node1"].iter().any(|name| metrics.contains(name)), "{metrics}");
    }
    assert_eq!(lab.get("-n nodescope secret/own", ".kind"), "Secret");
    lab.kubectl("-n nodescope delete secret own").ok();
    wait_until("the agents to go", || lab.kubectl("-n nodescope get pods -o name").ok().is_empty());

    let manifests = source("deploy/manifests");
    let set_image = format!("sed -s -e '$a---' -e 's|image: nodescope-agent|image: {AGENT_IMAGE}|' {manifests}/*.yaml");
    lab.script(&format!("{set_image} | kubectl apply --server-side -f -")).ok();
    wait_until("the agents", || lab.nodescope("shell --all-nodes --no-fallback -- true").succeeds());
}

#[test]
fn the_archive_works_as_a_kubectl_plugin_and_has_man_pages() {
    let lab = Lab::shared();
    // The debug build is large, and would take long to compress.
    for name in ["nodescope", "nodescope-agent", "nodescope-launcher"] {
        lab.command("install", "--strip -D").arg(program(name)).arg(lab.file("built").join(name)).ok();
    }
    fs::write(lab.file("built/nodescope-image-amd64.tar"), "image").unwrap();
    let dist = |step: &str| lab.command(source("deploy/dist"), step).env("NODESCOPE_BIN", lab.file("built"));
    dist("archive dist").ok();
    dist("index dist").ok();
    lab.script("cd dist; sha256sum -c SHA256SUMS && mkdir ../home && tar xzf *.tar.gz -C ../home").ok();
    krew_install(&lab, "dist/*.tar.gz").ok();

    let kubectl =
        |arguments: &str| lab.script(&format!("PATH=$PWD/krew/bin:${{PATH#*:}}:$PWD/home kubectl {arguments}"));
    let plugin = |arguments: &str| kubectl(&format!("nodescope {arguments}"));
    for (typed, expected) in [("node/node2", "node/node2\n:4"), ("no", "node/\n:6")] {
        wait_until(typed, || kubectl(&format!("__complete nodescope ps {typed}")).ok() == expected);
    }
    assert_eq!(plugin("shell node/node1 -- hostname").ok(), "node1");
    assert_eq!(plugin("shell --local -- echo here").ok(), "here");
    assert!(plugin("ps --help").ok().contains("Usage: kubectl nodescope ps"));
    assert!(fs::read_to_string(lab.file("home/man/nodescope-capture.1")).unwrap().contains("\\-\\-wireshark"));
    // It is found through krew's link.
    plugin("install --image a.test/b:1 --push --dry-run")
        .fails(2, "nodescope-image-amd64.tar: it is not a whole archive");
    assert!(fs::read_to_string(lab.file("home/THIRD-PARTY-LICENSES")).unwrap().contains("======== tokio "));
}

#[test]
fn the_release_steps_give_krew_an_archive_for_other_platforms() {
    let lab = Lab::shared();
    // Stand-ins for another platform's programs, and for its uname.
    lab.script(
        r#"mkdir built dist; cd built; printf '#!/bin/sh\nmkdir "$2"' | tee nodescope > nodescope.exe
           printf '#!/bin/sh\n[ $1 = -s ] && echo $SYSTEM || echo $MACHINE' > uname; chmod +x *
           touch nodescope-image-amd64.tar
           touch ../dist/nodescope-0.0.1-linux-amd64.tar.gz"#,
    )
    .ok();
    let dist = |settings: &str, step: &str| {
        let script = format!("{settings} NODESCOPE_BIN=$PWD/built PATH=$PWD/built:$PATH \"$DIST\" {step} dist");
        lab.script(&script).env("DIST", source("deploy/dist"))
    };
    dist("SYSTEM=Darwin MACHINE=arm64", "archive").ok();
    dist("SYSTEM=MINGW64_NT-10.0-26100 MACHINE=x86_64", "archive").ok();
    dist("SYSTEM=Linux MACHINE=riscv64", "archive").fails(1, "no archive for Linux on riscv64");
    dist("", "index").ok();
    assert!(!fs::read_to_string(lab.file("dist/nodescope.yaml")).unwrap().contains("0.0.1"));
    for (os, arch, plugin) in [("darwin", "arm64", "kubectl-nodescope"), ("windows", "amd64", "kubectl-nodescope.exe")]
    {
        krew_install(&lab, &format!("dist/*-{os}-{arch}.tar.gz")).env("KREW_OS", os).env("KREW_ARCH", arch).ok();
        assert!(lab.file("krew/bin").join(plugin).exists(), "{plugin}");
        fs::remove_dir_all(lab.file("krew")).unwrap();
    }
}

#[test]
fn each_shell_completes_live_names() {
    let lab = Lab::shared();
    lab.create_pod("web", BUSYBOX, json!({}), json!({"nodeName": null, "nodeSelector": {"absent": "yes"}}));
    let fish = |line: &str| {
        let script = format!("nodescope completion fish | source; complete -C '{line}'");
        lab.command("fish", "--no-config -c").arg(script).env("HOME", lab.file("")).run().text()
    };
    // A busy API server makes completion give up, and its cache may lag.
    for (line, expected) in [
        ("nodescope ps node/node2", "node/node2"),
        ("nodescope capture w", "web"),
        ("nodescope -n kube-sy", "kube-system"),
        ("nodescope logs web -c a", "app"),
        ("nodescope reach web pod/w", "pod/web"),
        ("nodescope cp pod/w", "pod/web"),
        ("nodescope sessions --node node2", "node2"),
        ("nodescope --context la", "lab"),
    ] {
        wait_until(line, || fish(line) == expected);
    }
    wait_until("another namespace", || fish("nodescope -n nodescope logs pod/").starts_with("pod/nodescope-agent-"));
    assert_eq!(fish("nodescope --kubeconfig /absent ps no"), "node/");

    for (shell, set_up) in [("bash --norc", ""), ("zsh -f", "autoload compinit; compinit -uD; ")] {
        let terminal = nodescope_tests::Terminal::open(&lab);
        let name = shell.split(' ').next().unwrap();
        terminal.enter(shell);
        terminal.enter(&format!("{set_up}source <(nodescope completion {name}); echo loaded-$((1+1))"));
        terminal.until("loaded-2");
        terminal.press("n o d e s c o p e Space p s Space p o d / w Tab");
        terminal.until("ps pod/web");
    }
}
