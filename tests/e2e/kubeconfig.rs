//! Kubeconfigs as people have them, with kubectl as the judge.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use nodescope_tests::{Lab, Proxy, Run};
use serde_json::{Value, json};

const SERVER: &str = "server: https://198.18.0.1:6443";
const CA: &str = "certificate-authority: ca.crt";
const CERTIFICATE: &str = "client-certificate: admin.crt, client-key: admin.key";

fn yaml(cluster: &str, user: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Config\ncurrent-context: c\ncontexts:\n- name: c\n  context: {{cluster: lab, user: me}}\n\
         clusters:\n- name: lab\n  cluster: {{{cluster}}}\nusers:\n- name: me\n  user: {{{user}}}\n"
    )
}

fn with_user(user: &str) -> String {
    yaml(&format!("{SERVER}, {CA}"), user)
}

/// The kubeconfig and its files lie in `conf`, which is not where the commands run.
fn prepare(lab: &Lab, script: &str) {
    let pki = Lab::state("pki").display().to_string();
    lab.script(&format!("set -e; mkdir -p conf; cd conf; cp {pki}/{{ca,admin,apiserver}}.{{crt,key}} .; {script}"))
        .ok();
}

fn nodescope_user(run: Run) -> Result<String, String> {
    let report: Value = serde_json::from_slice(&run.run().stdout).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let said = checks.iter().find(|check| check["name"] == "cluster").unwrap_or(&checks[0]);
    let user =
        said["summary"].as_str().unwrap().strip_prefix("you are ").and_then(|rest| rest.split(", in groups").next());
    user.map(Into::into).ok_or_else(|| said.to_string())
}

/// Who the API server takes each program's user for, or its error.
fn users(lab: &Lab, config: &[u8], environment: &[(&str, &str)]) -> [Result<String, String>; 2] {
    fs::write(lab.file("conf/config"), config).unwrap();
    let set = |run: Run| {
        environment.iter().fold(run.env("KUBECONFIG", "conf/config"), |run, (name, value)| run.env(name, value))
    };
    let ours = nodescope_user(set(lab.nodescope("doctor node/none -o json")));
    let theirs = set(lab.kubectl("auth whoami -o jsonpath={.status.userInfo.username}")).run();
    [ours, if theirs.status == 0 { Ok(theirs.text()) } else { Err(theirs.stderr) }]
}

/// Each case has its name, and its file. kubectl must accept it, and nodescope must log in as the same user.
fn assert_same_user<B: AsRef<[u8]>>(lab: &Lab, cases: impl IntoIterator<Item = (&'static str, B)>) {
    let outcomes = cases.into_iter().map(|(name, config)| (name, users(lab, config.as_ref(), &[])));
    let wrong = Vec::from_iter(outcomes.filter(|(_, [ours, theirs])| theirs.is_err() || ours != theirs));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_spelling_of_a_file_gives_kubectls_user() {
    let lab = Lab::shared();
    prepare(&lab, "");
    let plain = with_user(CERTIFICATE);
    let utf16 = |order: fn(u16) -> [u8; 2]| Vec::from_iter(format!("\u{feff}{plain}").encode_utf16().flat_map(order));
    assert_same_user(&lab, [("UTF-16LE", utf16(u16::to_le_bytes)), ("UTF-16BE", utf16(u16::to_be_bytes))]);
    let json = serde_json::to_string_pretty(&serde_saphyr::from_str::<Value>(&plain).unwrap()).unwrap();
    let more = |list: &str, entry: &str| plain.replace(&format!("{list}:\n"), &format!("{list}:\n- {entry}\n"));
    assert_same_user(
        &lab,
        [
            ("a BOM and CRLF", format!("\u{feff}{}", plain.replace('\n', "\r\n"))),
            ("JSON with tabs", json.replace("  ", "\t")),
            ("no kind", plain.replace("apiVersion: v1\nkind: Config\n", "# mine\n---\n")),
            ("a second document", format!("{plain}---\ncurrent-context: other\nusers: 7\n")),
            ("a key twice", format!("current-context: other\n{plain}")),
            ("unknown keys", format!("{plain}preferences: ~\nother: [1, {{2: 3}}]\nextensions: [{{name: a}}]\n")),
            ("anchors", format!("base: &base {{{SERVER}}}\n{}", yaml(&format!("<<: *base, {CA}"), CERTIFICATE))),
            ("a context with no cluster", more("contexts", "{name: half, context: {user: me}}")),
            ("an entry with no name", more("clusters", "{cluster: ~}")),
            ("a null entry", more("users", "~")),
            (
                "a null provider",
                more("users", "{name: old, user: {auth-provider: {name: oidc, config: null}, exec: {env: ~}}}"),
            ),
            (
                "empty settings",
                yaml(
                    &format!("{SERVER}/, {CA}, certificate-authority-data: '', proxy-url: '', tls-server-name: ''"),
                    &format!("{CERTIFICATE}, token: '', as: '', exec: ~"),
                ),
            ),
            ("a server name", yaml(&format!("{SERVER}, {CA}, tls-server-name: kubernetes.default.svc"), CERTIFICATE)),
            ("no verification", yaml(&format!("{SERVER}, insecure-skip-tls-verify: yes"), CERTIFICATE)),
            (
                "the server's own certificate",
                yaml(&format!("{SERVER}, certificate-authority: apiserver.crt"), CERTIFICATE),
            ),
            (
                "impersonation",
                with_user(&format!(
                    "{CERTIFICATE}, as: Zoë, as-uid: '7', as-groups: [a], as-user-extra: {{a.b/c: [d]}}"
                )),
            ),
        ],
    );

    let both = yaml(&format!("{SERVER}, certificate-authority: ca.crt, insecure-skip-tls-verify: true"), CERTIFICATE);
    assert!(
        users(&lab, both.as_bytes(), &[]).iter().all(|user| user.as_ref().is_err_and(|it| it.contains("insecure")))
    );

    fs::write(lab.file("conf/empty"), "").unwrap();
    fs::write(lab.file("conf/first"), "current-context: ''\nclusters: ~\n").unwrap();
    fs::write(lab.file("conf/last"), with_user("token: wrong").replace("current-context: c", "current-context: x"))
        .unwrap();
    let merged =
        users(&lab, plain.as_bytes(), &[("KUBECONFIG", ":absent:conf/empty:conf/first:conf/config:conf/last")]);
    assert_eq!(merged, [Ok("admin".into()), Ok("admin".into())]);
}

#[test]
fn every_kind_of_credential_gives_kubectls_user() {
    let lab = Lab::shared();
    lab.ready_for_pods();
    let token = lab.kubectl("create token default").ok();
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token, "expirationTimestamp": null}});
    prepare(
        &lab,
        &format!(
            r#"sign() {{ openssl req -new -key $1.key -subj /CN=$1 | openssl x509 -req -CA ca.crt -CAkey ca.key -out $1.crt; }}
            openssl genrsa -traditional -out pkcs1.key 2048; openssl ecparam -genkey -name secp384r1 -out sec1.key
            openssl genpkey -algorithm ed25519 -out ed.key; openssl ecparam -genkey -name secp521r1 -out p521.key
            for name in pkcs1 sec1 ed p521; do sign $name; done
            sed 's/RSA PRIVATE/PRIVATE/' pkcs1.key >mislabelled.key
            (openssl x509 -text -in admin.crt; cat admin.key ca.crt) | sed 's/$/\r/' >both.pem
            (echo note; head -3 admin.crt; cat admin.key ca.crt) >bundle.crt
            openssl pkey -in admin.key -aes128 -passout pass:secret -out locked.key
            printf ' %s\r\n' {token} >token
            printf '#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >>$LOG; cat <<EOF\n%s\nEOF' '{credential}' >plugin; chmod +x plugin"#
        ),
    );
    let pair =
        |certificate: &str, key: &str| with_user(&format!("client-certificate: {certificate}, client-key: {key}"));
    let wrapped = lab.script("base64 -w40 conf/ca.crt").ok().replace('\n', "\\r\\n");
    let plugin = "exec: {apiVersion: client.authentication.k8s.io/v1, command: ./plugin, interactiveMode: Never, args: ~, \
                  provideClusterInfo: true, env: [{name: LOG, value: asked}]}";
    let extension = "extensions: [{name: client.authentication.k8s.io/exec, extension: {audience: a}}]";
    assert_same_user(
        &lab,
        [
            // With no extension, OpenSSL before 3.2 makes these of X.509 version 1, as MicroK8s does.
            ("RSA in PKCS #1", pair("pkcs1.crt", "pkcs1.key")),
            ("P-384 after its parameters", pair("sec1.crt", "sec1.key")),
            ("Ed25519", pair("ed.crt", "ed.key")),
            ("a wrong label", pair("pkcs1.crt", "mislabelled.key")),
            ("one file with text and CRLF", pair("both.pem", "both.pem")),
            ("a bundle with a cut block", yaml(&format!("{SERVER}, certificate-authority: bundle.crt"), CERTIFICATE)),
            ("wrapped base64", yaml(&format!("{SERVER}, certificate-authority-data: \"{wrapped}\""), CERTIFICATE)),
            ("a token file with white space", with_user("tokenFile: token")),
            ("a token and its file", with_user("token: old, tokenFile: token")),
            ("a key with no certificate", with_user(&format!("token: {token}, client-key: admin.key"))),
            ("a certificate before a plugin", with_user(&format!("{CERTIFICATE}, {plugin}"))),
            ("a plugin beside the file", yaml(&format!("{SERVER}, {CA}, {extension}"), plugin)),
        ],
    );
    let asked = Vec::from_iter(
        fs::read_to_string(lab.file("asked"))
            .unwrap()
            .lines()
            .filter(|line| !line.is_empty())
            .map(|line| line.parse::<Value>().unwrap()),
    );
    assert_eq!((asked.len(), &asked[0]), (2, &asked[1]));

    for (config, cause) in [
        (pair("p521.crt", "p521.key"), "type that is not supported"),
        (pair("admin.crt", "locked.key"), "is encrypted"),
        (pair("admin.crt", "ed.key"), "does not belong"),
        (pair("admin.key", "admin.key"), "has no certificate"),
        (pair("absent.crt", "admin.key"), "conf/absent.crt"),
        (with_user("client-certificate-data: '*'"), "is not base64"),
        (with_user("auth-provider: {name: gcp}"), "gke-gcloud-auth-plugin"),
        (yaml(CA, CERTIFICATE), "has no server"),
        (yaml("server: 198.18.0.1:6443", CERTIFICATE), "begin the kubeconfig's server with https://"),
        (yaml(&format!("{SERVER}, certificate-authority: admin.crt"), CERTIFICATE), "must be the CA that signed"),
        (with_user(CERTIFICATE).replace("cluster: lab", "cluster: typo"), "which is not defined"),
        (with_user(CERTIFICATE) + "- name: me\n", "two users named"),
    ] {
        let [ours, _] = users(&lab, config.as_bytes(), &[]);
        assert!(ours.as_ref().is_err_and(|error| error.contains(cause)), "{cause}: {ours:?}");
    }
}

#[test]
fn a_proxy_is_used_when_kubectl_uses_it() {
    let lab = Lab::shared();
    prepare(&lab, "");
    let proxy = Proxy::start();
    let address = proxy.address.to_string();
    let by_url = yaml(&format!("{SERVER}, {CA}, proxy-url: 'http://{address}'"), CERTIFICATE);
    let on_loopback = with_user(CERTIFICATE).replace("198.18.0.1", "127.0.0.1");
    for (config, https_proxy, no_proxy, is_used) in [
        (&with_user(CERTIFICATE), &*address, "a.test,,b c,", true),
        (&with_user(CERTIFICATE), &address, "a.test, 198.18.0.1:6443,", false),
        (&on_loopback, &address, "", false),
        (&by_url, "", "*", true),
    ] {
        fs::write(lab.file("conf/config"), config).unwrap();
        for run in [lab.nodescope("doctor node/node1"), lab.kubectl("auth whoami")] {
            let before = proxy.connections();
            run.env("KUBECONFIG", "conf/config")
                .env("HTTPS_PROXY", https_proxy)
                .env("NO_PROXY", no_proxy)
                .env("no_proxy", "")
                .ok();
            assert_eq!(proxy.connections() > before, is_used, "{config} {no_proxy}");
        }
    }
}

/// An identity provider that voids each refresh token when it is used. Returns its URL, and the token that is valid.
fn identity_provider(id_token: String) -> (String, Arc<Mutex<u32>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (endpoint, valid) = (format!("{url}/token"), Arc::new(Mutex::new(0)));
    let shared = valid.clone();
    thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let mut reader = BufReader::new(&connection);
            let head =
                Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
            let length =
                head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
            let form = std::io::read_to_string(reader.take(length.unwrap_or(0))).unwrap();
            let mut valid = shared.lock().unwrap();
            let (status, body) = if head[0].starts_with("GET") {
                (200, json!({"token_endpoint": endpoint}))
            } else if form.contains(&format!("refresh_token=once{valid}")) {
                *valid += 1;
                (200, json!({"access_token": "a", "id_token": id_token, "refresh_token": format!("once{valid}")}))
            } else {
                (400, json!({"error": "invalid_grant"}))
            };
            let _ = write!(
                connection,
                "HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n{body}"
            );
        }
    });
    (url, valid)
}

#[test]
fn an_expired_oidc_login_is_refreshed_and_kubectl_can_go_on_with_it() {
    let lab = Lab::shared();
    prepare(&lab, "");
    lab.ready_for_pods();
    // The lab's API server has no OIDC, and takes a service account's token, which is a JWT too.
    let (issuer, refreshes) = identity_provider(lab.kubectl("create token default").ok());
    let settings =
        format!("idp-issuer-url: '{issuer}', client-id: cli, refresh-token: once0, id-token: e30.eyJleHAiOjF9.x");
    let config = with_user(&format!("auth-provider: {{name: oidc, config: {{{settings}}}}}"));
    let robot = Ok(format!("system:serviceaccount:{}:default", lab.namespace));
    assert_eq!(users(&lab, config.as_bytes(), &[]), [robot.clone(), robot]);
    assert_eq!(*refreshes.lock().unwrap(), 1);
    assert!(fs::read_to_string(lab.file("conf/config")).unwrap().contains("refresh-token: once1"));

    let [ours, _] = users(&lab, config.as_bytes(), &[]);
    assert!(
        ours.as_ref().is_err_and(|error| error.contains("has expired") && error.contains("invalid_grant")),
        "{ours:?}"
    );
}
