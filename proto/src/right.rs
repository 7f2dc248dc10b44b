//! The rights that calls need, and how to ask for one.

use std::fmt;

use k8s_openapi::api::authorization::v1::ResourceAttributes;

use crate::names::API_GROUP;

/// A verb in the API group `nodescope.io`, or the right that `kubectl logs` needs. None implies another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Right {
    Inspect,
    Capture,
    Exec,
    /// `get` on the core `pods/log`.
    PodLog,
}

impl Right {
    /// The verbs of `nodescope.io`.
    pub const ALL: [Self; 3] = [Self::Inspect, Self::Capture, Self::Exec];

    pub fn verb(self) -> &'static str {
        match self {
            Self::Inspect => "inspect",
            Self::Capture => "capture",
            Self::Exec => "exec",
            Self::PodLog => "get",
        }
    }
}

/// The node or pod that a right applies to. An empty name means all of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Node { name: String },
    Pod { namespace: String, name: String },
}

/// A right on a node or a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Permission {
    pub right: Right,
    pub scope: Scope,
}

impl Permission {
    /// The attributes of the SubjectAccessReview that checks this permission.
    pub fn attributes(&self) -> ResourceAttributes {
        // A node's review has no namespace. With one, a RoleBinding there would grant nodes.
        let (resource, namespace, name) = match &self.scope {
            Scope::Node { name } => ("nodes", None, name),
            Scope::Pod { namespace, name } => ("pods", Some(namespace.clone()), name),
        };
        let is_core_group = self.right == Right::PodLog;
        ResourceAttributes {
            group: Some(if is_core_group { "" } else { API_GROUP }.into()),
            subresource: is_core_group.then(|| "log".into()),
            verb: Some(self.right.verb().into()),
            resource: Some(resource.into()),
            namespace,
            name: Some(name.clone()),
            ..Default::default()
        }
    }

    /// The kubectl command that grants this to `user`.
    pub fn grant_command(&self, user: &str) -> String {
        let verb = self.right.verb();
        let binding_suffix: String =
            user.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(200).collect();
        let user = shlex::try_quote(user).unwrap_or("YOUR_NAME".into());
        let role = if self.right == Right::PodLog { "view".into() } else { format!("nodescope-{verb}") };
        let binding = format!("{role}-{} --clusterrole {role} --user {user}", binding_suffix.to_lowercase());
        match &self.scope {
            Scope::Pod { namespace, .. } if !namespace.is_empty() => {
                format!("kubectl -n {namespace} create rolebinding {binding}")
            }
            Scope::Node { .. } | Scope::Pod { .. } => format!("kubectl create clusterrolebinding {binding}"),
        }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = self.right.verb();
        match &self.scope {
            Scope::Node { .. } => write!(f, "\"{verb}\" on nodes.{API_GROUP}"),
            Scope::Pod { namespace, .. } if namespace.is_empty() => {
                write!(f, "\"{verb}\" on pods.{API_GROUP} in all namespaces")
            }
            Scope::Pod { namespace, .. } if self.right == Right::PodLog => {
                write!(f, "\"{verb}\" on pods/log in namespace {namespace}")
            }
            Scope::Pod { namespace, .. } => write!(f, "\"{verb}\" on pods.{API_GROUP} in namespace {namespace}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_name_stays_one_word_of_the_grant_command() {
        let permission = Permission { right: Right::Exec, scope: Scope::Node { name: "n".into() } };
        let words = shlex::split(&permission.grant_command("Ann O'Neil; id")).unwrap();
        assert_eq!(words[3], "nodescope-exec-ann-o-neil--id");
        assert_eq!(words[6..], ["--user", "Ann O'Neil; id"]);
    }
}
