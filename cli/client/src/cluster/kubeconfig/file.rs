//! One kubeconfig file, read as loosely as client-go reads it: any field may be absent, null or empty.
//!
//! The kube crate's types refuse a whole file for one incomplete entry, even if no context uses that.

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    ops::Deref,
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use crate::error::{Error, Result};

/// Far more than a kubeconfig for a thousand clusters takes.
const MAX_BYTES: u64 = 32 << 20;

/// A value for which null is the same as empty.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(from = "Option<T>", bound(deserialize = "T: Default + Deserialize<'de>"))]
pub struct Loose<T>(pub T);

impl<T: Default> From<Option<T>> for Loose<T> {
    fn from(value: Option<T>) -> Self {
        Self(value.unwrap_or_default())
    }
}

impl<T> Deref for Loose<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

pub type Text = Loose<String>;
pub type List<T> = Loose<Vec<Loose<T>>>;

impl Text {
    /// `None` if it is empty.
    pub fn given(&self) -> Option<&str> {
        Some(self.as_str()).filter(|text| !text.is_empty())
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct ClusterEntry {
    pub server: Text,
    pub tls_server_name: Text,
    pub insecure_skip_tls_verify: Loose<bool>,
    pub certificate_authority: Text,
    pub certificate_authority_data: Text,
    pub proxy_url: Text,
    pub extensions: List<Extension>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Extension {
    pub name: Text,
    pub extension: Value,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct ContextEntry {
    pub cluster: Text,
    pub user: Text,
    pub namespace: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct UserEntry {
    pub client_certificate: Text,
    pub client_certificate_data: Text,
    pub client_key: Text,
    pub client_key_data: Text,
    pub token: Text,
    #[serde(rename = "tokenFile")]
    pub token_file: Text,
    pub username: Text,
    pub password: Text,
    #[serde(rename = "as")]
    pub as_user: Text,
    pub as_uid: Text,
    pub as_groups: List<String>,
    pub as_user_extra: Loose<BTreeMap<String, List<String>>>,
    pub auth_provider: Option<AuthProvider>,
    pub exec: Option<Plugin>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AuthProvider {
    pub name: Text,
    pub config: Loose<BTreeMap<String, Text>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Plugin {
    pub api_version: Text,
    pub command: Text,
    pub args: List<String>,
    pub env: List<Variable>,
    pub install_hint: Text,
    pub interactive_mode: Text,
    pub provide_cluster_info: Loose<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub name: Text,
    pub value: Text,
}

/// An item of any of the three lists.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: Text,
    pub cluster: Loose<ClusterEntry>,
    pub context: Loose<ContextEntry>,
    pub user: Loose<UserEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct File {
    #[serde(skip)]
    pub path: PathBuf,
    pub current_context: Text,
    pub clusters: List<Named>,
    pub contexts: List<Named>,
    pub users: List<Named>,
}

/// The first YAML document. The error does not quote the file, which holds secrets.
fn parse<T: DeserializeOwned + Default>(text: &str) -> Result<T> {
    let mut options = serde_saphyr::Options::default();
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.with_snippet = false;
    let first = serde_saphyr::read_with_options(&mut text.as_bytes(), options).next().transpose();
    first
        .map(Option::unwrap_or_default)
        .map_err(|error| Error::new(error.to_string().lines().next().unwrap_or_default()))
}

pub fn read<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let mut text = String::new();
    let mut file = fs::File::open(path)?.take(MAX_BYTES);
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&mut file).read_to_string(&mut text)?;
    if file.limit() == 0 {
        return Err(Error::new(format!("it is over the limit of {} MiB", MAX_BYTES >> 20)));
    }
    parse(&text)
}

#[test]
fn fuzz_kubeconfigs() {
    let sample =
        "current-context: a\ncontexts: [null, {name: a, context: {user: ~}}]\nusers: [{user: {exec: {env: [~]}}}]";
    assert_eq!(parse::<File>(sample).unwrap().contexts[1].name.given(), Some("a"));
    nodescope_fuzz::fuzz([sample]).bytes(|bytes| {
        let error = parse::<File>(&String::from_utf8_lossy(bytes)).err();
        assert!(error.is_none_or(|error| !error.message.contains('\n')));
    });
}
