//! The names under which nodescope is installed in a cluster, and the rules for Kubernetes names.

/// The namespace of the agents.
pub const NAMESPACE: &str = "nodescope";
/// The namespace of the privileged pods that commands start. Nothing in an installation grants a right in it.
pub const DEBUG_NAMESPACE: &str = "nodescope-debug";
/// The agents' DaemonSet and service account.
pub const AGENT: &str = "nodescope-agent";
/// The agents' service account, as a user name.
pub const AGENT_USER: &str = "system:serviceaccount:nodescope:nodescope-agent";
/// Selects the agents' pods.
pub const AGENT_SELECTOR: &str = "app.kubernetes.io/name=nodescope-agent";
/// The label on every object that belongs to an installation.
pub const PART_OF_LABEL: (&str, &str) = ("app.kubernetes.io/part-of", "nodescope");
/// The port of an agent's pod.
pub const AGENT_PORT: u16 = 10250;
/// The API group in which rights are granted.
pub const API_GROUP: &str = "nodescope.io";
/// The kernel's reason for a packet that a firewall rule drops or rejects.
pub const FIREWALL_DROP: &str = "NETFILTER_DROP";

/// Whether `name` could name a node, namespace, pod or container. Such a name is safe in a URL, a path or a log.
pub fn is_object_name(name: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253
        && name.starts_with(alphanumeric)
        && name.ends_with(alphanumeric)
        && name.chars().all(|c| alphanumeric(c) || c == '-' || c == '.')
}

/// `start` and `suffix`, within the 63 characters to which the API server keeps the names that it generates.
/// A longer one could overflow the name of the pod's log folder, and the kubelet would then never start it.
pub fn name_with_suffix(start: &str, suffix: &str) -> String {
    let start = String::from_iter(start.chars().take(62_usize.saturating_sub(suffix.len())));
    format!("{}-{suffix}", start.trim_end_matches(['.', '-']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn object_names() {
        for name in ["a", "web-1", "ip-10-0-0-1.ec2.internal"] {
            assert!(is_object_name(name), "{name}");
        }
        for name in ["", "..", "a/b", "a,b=c", "Web", "-a", "a\n", "a_b", &"a".repeat(254)] {
            assert!(!is_object_name(name), "{name}");
        }
    }
}
