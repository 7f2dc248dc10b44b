//! The ways of logging in, and of getting to the API server.

use std::{fs, os::unix::fs::PermissionsExt};

use nodescope_tests::{Lab, Proxy, wait_until};
use serde_json::{Value, json};

/// Writes a kubeconfig for the lab with these credentials, and returns its path.
pub fn with_user(lab: &Lab, user: Value) -> String {
    let mut config = lab.kubectl("config view --raw -o json").json();
    config["users"][0]["user"] = user;
    fs::write(lab.file("custom.conf"), config.to_string()).unwrap();
    lab.file("custom.conf").display().to_string()
}

/// Has the lab's CA say from now on that dana is in these groups, as an identity provider would.
/// Returns a kubeconfig whose plugin fetches her certificate anew every second or two.
pub fn dana_in_groups(lab: &Lab, groups: &[&str]) -> String {
    let organizations: String = groups.iter().map(|group| format!("/O={group}")).collect();
    let pki = Lab::state("pki").display().to_string();
    lab.script(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout dana.key -out dana.crt -days 1 \
         -subj /CN=dana{organizations} -CA {pki}/ca.crt -CAkey {pki}/ca.key -addext basicConstraints=CA:FALSE"
    ))
    .ok();
    let read = |name| fs::read_to_string(lab.file(name)).unwrap();
    let status = json!({"clientCertificateData": read("dana.crt"), "clientKeyData": read("dana.key"), "expirationTimestamp": "@SOON@"});
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
    // A running plugin must never see half a file.
    fs::write(lab.file("dana.new"), credential.to_string()).unwrap();
    fs::rename(lab.file("dana.new"), lab.file("dana.json")).unwrap();
    let script = format!("sed s/@SOON@/$(date -ud '2 seconds' +%FT%TZ)/ {}", lab.file("dana.json").display());
    let plugin = json!({"apiVersion": version, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"});
    with_user(lab, json!({"exec": plugin}))
}

/// A service account that may reach the agents. Returns its user name and a token.
fn service_account(lab: &Lab) -> (String, String, nodescope_tests::Undo) {
    let name = &lab.namespace;
    lab.kubectl("create serviceaccount robot").ok();
    lab.kubectl(&format!("create clusterrolebinding {name} --clusterrole cluster-admin --serviceaccount {name}:robot"))
        .ok();
    let remove = nodescope_tests::Undo::by(lab.kubectl("delete clusterrolebinding").arg(name));
    (format!("system:serviceaccount:{name}:robot"), lab.kubectl("create token robot").ok(), remove)
}

/// The user that the agent records for a session.
fn seen_as(lab: &Lab, flags: &str) -> String {
    let mark = format!("mark-{}", nodescope_tests::sha256(format!("{}{flags}", lab.namespace).as_bytes()));
    assert_eq!(lab.nodescope(&format!("{flags} shell node/node1 -- sh -c cat {mark}")).stdin("piped").ok(), "piped");
    crate::record::lines_with(lab, &mark, 2)[0]["user"].as_str().unwrap().into()
}

#[test]
fn the_caller_is_the_kubernetes_identity_however_they_log_in() {
    let lab = Lab::shared();
    let (robot, token, _remove) = service_account(&lab);
    assert_eq!(seen_as(&lab, ""), "admin");
    assert_eq!(seen_as(&lab, "--as 'Zoë Q' --as-group system:masters"), "Zoë Q");
    assert_eq!(seen_as(&lab, &format!("--kubeconfig {}", with_user(&lab, json!({"token": token})))), robot);

    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
    let script = format!("echo run >>{}; cat >/dev/null; echo '{credential}'", lab.file("runs").display());
    let plugin = json!({"apiVersion": credential["apiVersion"], "command": "sh", "args": ["-c", script], "interactiveMode": "IfAvailable"});
    assert_eq!(seen_as(&lab, &format!("--kubeconfig={}", with_user(&lab, json!({"exec": plugin})))), robot);
    assert_eq!(fs::read_to_string(lab.file("runs")).unwrap(), "run\n");

    let keys: Vec<_> = fs::read_dir(lab.file("cache/nodescope/keys")).unwrap().flatten().collect();
    assert_eq!(keys.len(), 4);
    assert!(keys.iter().all(|key| key.metadata().unwrap().permissions().mode() & 0o777 == 0o600));
    keys.iter().for_each(|key| fs::write(key.path(), "damaged").unwrap());
    lab.nodescope("shell node/node1 -- true").ok();
}

#[test]
fn the_callers_token_never_reaches_the_node() {
    let lab = Lab::shared();
    let (_, token, _remove) = service_account(&lab);
    let agent = crate::handshake::agent_address(&lab, 2).ip();
    let wire = lab
        .command("tcpdump", &format!("-lnA --immediate-mode -i br0 host {agent} and port 10250"))
        .spawn()
        .until("listening");
    let config = with_user(&lab, json!({"token": token}));
    lab.nodescope(&format!("--kubeconfig {config} shell node/node2 --route proxy -- echo in-the-clear")).ok();
    wait_until("the end of the connection", || {
        wire.stdout().contains("GET /tunnel") && wire.stdout().contains("Flags [F")
    });
    let seen = wire.stdout();
    assert!(
        !seen.contains(&token[token.len() - 40..]) && !seen.contains("Authorization") && !seen.contains("in-the-clear")
    );
}

#[test]
fn credentials_that_cannot_work_name_their_cause() {
    let lab = Lab::shared();
    let ps = |user| lab.nodescope(&format!("ps node/node1 --kubeconfig {}", with_user(&lab, user)));
    ps(json!({"token": "expired"})).fails(2, "does not accept your credentials");
    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "no-such-plugin", "installHint": "get it from your platform team"});
    ps(json!({"exec": plugin})).fails(2, "get it from your platform team");
}

#[test]
fn http_and_socks_proxies_carry_both_routes_and_no_proxy_is_honoured() {
    let lab = Lab::shared();
    for scheme in ["http", "socks5", "socks5h"] {
        let proxy = Proxy::start();
        let shell = |route: &str| {
            lab.nodescope(&format!("shell node/node1 --route {route} -- hostname"))
                .env("HTTPS_PROXY", format!("{scheme}://{}", proxy.address))
        };
        for no_proxy in ["198.18.0.1", "example.test,198.18.0.0/24"] {
            assert_eq!((shell("proxy").env("NO_PROXY", no_proxy).ok().as_str(), proxy.connections()), ("node1", 0));
        }
        for route in ["proxy", "portforward"] {
            let before = proxy.connections();
            assert_eq!(shell(route).env("NO_PROXY", "").env("no_proxy", "").ok(), "node1");
            assert!(proxy.connections() > before);
        }
    }
}

#[test]
fn a_dead_link_is_noticed_at_both_ends() {
    let lab = Lab::shared();
    let proxy = Proxy::start();
    let shell = lab.nodescope("shell node/node1 -- sh -c").arg(crate::shell::start_strays(&lab) + "; sleep 1000");
    let shell = proxy.apply_to(shell);
    let running = shell.spawn().until("scattered");
    let limited = lab.nodescope("shell node/node1 --timeout 8s -- sh -c 'echo up; sleep 1000'");
    let limited = proxy.apply_to(limited).spawn().until("up");
    proxy.go_silent();
    limited.finish().fails(124, "timed out");
    running.finish().fails(125, "nothing was heard from the other end for 20 seconds");
    wait_until("the agent to end the session", || crate::shell::count_strays(&lab) == 0);
}
