//! Runs a kubeconfig's credential plugin.

use std::{io, io::IsTerminal, process::Stdio};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;

use super::kubeconfig::file::{ClusterEntry, Plugin, Text};
use crate::error::{Error, Result};

/// The extension of a cluster's entry that is for its plugin.
const PLUGIN_EXTENSION: &str = "client.authentication.k8s.io/exec";

#[derive(Deserialize)]
struct Answer {
    status: Credential,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Credential {
    pub token: Text,
    pub client_certificate_data: Text,
    pub client_key_data: Text,
    pub expiration_timestamp: Option<Timestamp>,
}

fn describe(cluster: &ClusterEntry) -> Result<Value> {
    let extension = cluster.extensions.iter().find(|extension| *extension.name == PLUGIN_EXTENSION);
    let fields = [
        ("server", json!(cluster.server.given())),
        ("tls-server-name", json!(cluster.tls_server_name.given())),
        ("insecure-skip-tls-verify", json!(cluster.insecure_skip_tls_verify.then_some(true))),
        ("certificate-authority-data", json!(cluster.authority()?.map(|text| BASE64_STANDARD.encode(text)))),
        ("proxy-url", json!(cluster.proxy_url.given())),
        ("config", json!(extension.map(|extension| &extension.extension))),
    ];
    Ok(fields.into_iter().filter(|(_, value)| !value.is_null()).collect())
}

/// Only the first run may use the terminal. Later ones happen while a session or a live display has it.
pub async fn run(plugin: &Plugin, cluster: &ClusterEntry, first_run: bool) -> Result<Credential> {
    let program = plugin.command.as_str();
    let failed = |cause: String| Error::new(format!("the kubeconfig's credential plugin {program:?} {cause}"));
    let interactive = first_run && io::stdin().is_terminal() && *plugin.interactive_mode != "Never";
    if !interactive && *plugin.interactive_mode == "Always" {
        return Err(failed("needs a terminal".into()).hint("log in from a terminal first"));
    }
    let mut spec = json!({"interactive": interactive});
    if *plugin.provide_cluster_info {
        spec["cluster"] = describe(cluster)?;
    }
    let question = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});

    let mut command = Command::new(program);
    command.args(plugin.args.iter().map(|argument| argument.as_str()));
    command.envs(plugin.env.iter().map(|variable| (variable.name.as_str(), variable.value.as_str())));
    command.env("KUBERNETES_EXEC_INFO", question.to_string());
    command.stdin(if interactive { Stdio::inherit() } else { Stdio::null() }).stdout(Stdio::piped());
    command.stderr(if first_run { Stdio::inherit() } else { Stdio::piped() }).kill_on_drop(true);
    let child = command.spawn().map_err(|error| {
        failed(format!("cannot be run: {error}"))
            .hint(plugin.install_hint.given().unwrap_or("install it, or put it on PATH"))
    })?;
    let output = child.wait_with_output().await?;
    if !output.status.success() {
        let error_output = String::from_utf8_lossy(&output.stderr);
        return Err(
            failed(format!("failed ({}) {}", output.status, error_output.trim()).trim().into()).hint("log in again")
        );
    }
    // The cause is left out, because it would quote the output.
    let answer: Option<Answer> = serde_saphyr::from_slice(&output.stdout).ok();
    let credential = answer.ok_or_else(|| failed("did not print an ExecCredential".into()))?.status;
    if credential.token.is_empty() && credential.client_certificate_data.is_empty() {
        return Err(failed("gave neither a token nor a certificate".into()).hint("log in again"));
    }
    Ok(credential)
}
