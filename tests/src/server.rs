//! Pods that run `lab-server`, or any other program of this machine.

use std::{
    fs,
    sync::{Arc, Once},
};

use rcgen::{CertifiedKey, KeyPair};
use rustls::{RootCertStore, ServerConfig, SupportedProtocolVersion, server::WebPkiClientVerifier};
use serde_json::{Value, json};

use crate::{
    cluster::CLUSTERS,
    lab::{BUSYBOX, Lab},
    programs::program,
    settings::{chosen_node, is_emulated},
};

/// Answers by path: see `tests/server/main.rs`. The same port echoes UDP.
pub const HTTP: u16 = 18_400;
pub const LOOPBACK_ONLY: u16 = 18_401;
pub const HTTPS_2: u16 = 18_402;
pub const HTTPS_TLS_12: u16 = 18_403;
pub const WANTS_CERTIFICATE: u16 = 18_404;
/// Its service `sick` is not serving.
pub const GRPC: u16 = 18_405;
pub const GRPC_WITHOUT_HEALTH: u16 = 18_406;
/// Accepts, and then does nothing.
pub const HUNG: u16 = 18_407;
/// Answers before it is asked, as `nc -l` does.
pub const EAGER: u16 = 18_408;
/// The port that the server opens last, and so a sign that it has started.
pub const LAST: u16 = 18_409;
/// Nothing listens here.
pub const CLOSED: u16 = 18_410;
/// Reads a count, as 8 big-endian bytes, and sends so many bytes.
pub const SOURCE: u16 = 18_411;
/// Reads such a count and so many bytes, and answers with the number that came.
pub const SINK: u16 = 18_412;

pub fn tls_config(
    own: &CertifiedKey<KeyPair>,
    version: &'static SupportedProtocolVersion,
    wants_certificate: bool,
) -> ServerConfig {
    let mut roots = RootCertStore::empty();
    roots.add(own.cert.der().clone()).unwrap();
    #[allow(deprecated)] // for lacking post-quantum key exchange
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[version]).unwrap();
    let builder = match wants_certificate {
        true => builder.with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().unwrap(),
        ),
        false => builder.with_no_client_auth(),
    };
    let key = own.signing_key.serialize_der().try_into().unwrap();
    builder.with_single_cert(vec![own.cert.der().clone()], key).unwrap()
}

/// The `volumes` of a pod with a [`container`].
pub fn volumes(lab: &Lab) -> Value {
    static COPIED: Once = Once::new();
    COPIED.call_once(|| {
        for cluster in CLUSTERS.iter() {
            for node in ["node1", "node2"] {
                let path = cluster.folder.join(node).join("opt/lab-server");
                let _ = fs::remove_file(&path);
                fs::copy(program("lab-server"), path).unwrap();
            }
        }
        if is_emulated() {
            let copy = "cd /opt && rm -f lab-server && cat >lab-server && chmod 755 lab-server";
            lab.on_node(chosen_node(), copy).stdin(fs::read(program("lab-server")).unwrap()).ok();
        }
    });
    json!([{"name": "usr", "hostPath": {"path": "/usr"}}, {"name": "server", "hostPath": {"path": "/opt/lab-server"}}])
}

/// A busybox container that also has this machine's programs, and `/lab-server`.
pub fn container(name: &str, command: &[&str]) -> Value {
    let mount = |path: &str, part: &str| json!({"name": "usr", "mountPath": path, "subPath": part, "readOnly": true});
    let mut mounts =
        vec![mount("/usr", ""), mount("/lib", "lib"), json!({"name": "server", "mountPath": "/lab-server"})];
    mounts.extend(fs::exists("/usr/lib64").unwrap().then(|| mount("/lib64", "lib64")));
    json!({"name": name, "image": BUSYBOX, "command": command, "volumeMounts": mounts})
}

/// The server, which counts as started once all its ports are open.
pub fn server(name: &str) -> Value {
    let mut server = container(name, &["/lab-server"]);
    server["startupProbe"] = json!({"tcpSocket": {"port": LAST}, "periodSeconds": 1, "failureThreshold": 1000});
    server
}
