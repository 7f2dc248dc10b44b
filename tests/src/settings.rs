//! What `make` and `tests/run` tell the tests through the environment.

use std::env;

/// The value of a variable, such as the sizes that `make soak` raises.
pub fn number_from_env(name: &str, default: usize) -> usize {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// The number of the worker for tests that can run on any.
pub fn chosen_node() -> u8 {
    env::var("LAB_NODE").map_or(1, |number| number.parse().unwrap())
}

pub fn chosen_node_name() -> String {
    format!("node{}", chosen_node())
}

/// The name of the lab's OCI runtime.
pub fn runtime() -> String {
    env::var("LAB_RUNTIME").unwrap_or("runc".into())
}

/// Whether kube-proxy writes nftables rules, and not iptables ones.
pub fn proxies_by_nftables() -> bool {
    env::var("LAB_PROXY_MODE").is_ok_and(|mode| mode == "nftables")
}

/// Whether the chosen worker is node9, the virtual machine, which is many times slower than the others.
pub fn is_emulated() -> bool {
    chosen_node() == 9
}
