//! The role bindings that `install` makes for users and groups.

use nodescope_proto::{
    names::{NAMESPACE, PART_OF_LABEL},
    right::Right,
};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

/// How much of the digest of a subject's name is in the names of its bindings.
const DIGEST_BYTES: usize = 4;
/// Kubernetes' own role for reading a namespace, without its Secrets.
const VIEW: &str = "view";

/// Who is given access.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A user, by the name that `kubectl auth whoami` shows. A service account has one too.
    User(String),
    /// A group.
    Group(String),
}

/// Whether `name` has the form of those that this module gives.
pub fn is_ours(name: &str) -> bool {
    let words = Vec::from_iter(name.split('-'));
    let (["nodescope", kind, _, digest] | ["nodescope", _, kind, _, digest]) = words[..] else { return false };
    matches!(kind, "user" | "group") && hex::decode(digest).is_ok_and(|bytes| bytes.len() == DIGEST_BYTES)
}

/// Whether one of our bindings is for [`Subject::way`], and not for a right.
pub fn is_way(name: &str) -> bool {
    matches!(name.split('-').nth(1), Some("user" | "group"))
}

impl Subject {
    /// With no `namespace`, it is a ClusterRoleBinding.
    fn binding(&self, prefix: &str, (role_kind, role): (&str, &str), namespace: Option<&str>) -> Value {
        let (kind, subject) = match self {
            Self::User(name) => ("User", name),
            Self::Group(name) => ("Group", name),
        };
        // A name may hold anything, so the digest keeps apart those that read the same here.
        let readable = String::from_iter(subject.to_lowercase().chars().filter(char::is_ascii_alphanumeric).take(40));
        let digest = hex::encode(&digest(&SHA256, subject.as_bytes()).as_ref()[..DIGEST_BYTES]);
        let name = format!("{prefix}-{}-{readable}-{digest}", kind.to_lowercase());
        let mut binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
            "metadata": {"name": name, "labels": {PART_OF_LABEL.0: PART_OF_LABEL.1}},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": subject}],
        });
        if let Some(namespace) = namespace {
            binding["metadata"]["namespace"] = namespace.into();
        }
        binding
    }

    /// The way to the agents, which by itself permits nothing.
    pub(super) fn way(&self) -> [Value; 2] {
        [
            self.binding("nodescope", ("ClusterRole", "nodescope-handshake"), None),
            self.binding("nodescope", ("Role", "nodescope-reach"), Some(NAMESPACE)),
        ]
    }

    /// One right on the pods of a namespace, or with none on all pods and nodes.
    pub(super) fn right(&self, right: Right, namespace: Option<&str>) -> Value {
        let role = format!("nodescope-{}", right.verb());
        self.binding(&role, ("ClusterRole", &role), namespace)
    }

    /// All three rights in a namespace, and the right to read the objects that name its targets.
    pub(super) fn namespace_access(&self, namespace: &str) -> impl Iterator<Item = Value> + use<> {
        let view = self.binding(&format!("nodescope-{VIEW}"), ("ClusterRole", VIEW), Some(namespace));
        Right::ALL.map(|right| self.right(right, Some(namespace))).into_iter().chain([view])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_bindings_are_told_from_those_that_users_name() {
        for subject in
            [Subject::Group("oidc:On Call".into()), Subject::Group("Ü".into()), Subject::User("a-b".repeat(200))]
        {
            for binding in subject.way().into_iter().chain(subject.namespace_access("shop")) {
                let name = binding["metadata"]["name"].as_str().unwrap();
                assert!(is_ours(name) && nodescope_proto::names::is_object_name(name), "{name}");
            }
        }
        assert!(
            !["nodescope-group-sre", "nodescope-group-sre-exec", "nodescope-exec-ann-12345678"]
                .into_iter()
                .any(is_ours)
        );
    }

    #[test]
    fn subjects_that_read_alike_get_bindings_of_their_own() {
        let name = |subject: Subject| subject.way()[0]["metadata"]["name"].clone();
        assert_ne!(name(Subject::Group("oidc:Dev".into())), name(Subject::Group("oidc/dev".into())));
        assert_ne!(name(Subject::Group("dev".into())), name(Subject::User("dev".into())));
    }
}
