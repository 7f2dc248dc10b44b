//! `requests` on real servers: beside tshark on the same files, and live in a cluster.

mod cluster;
mod servers;

use std::collections::BTreeMap;

use serde_json::Value;

/// Over the rows of one protocol.
fn statuses(report: &Value, protocol: &str) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for item in report["items"].as_array().unwrap().iter().filter(|item| item["protocol"] == protocol) {
        for (status, count) in item["statuses"].as_object().unwrap() {
            *sums.entry(status.clone()).or_default() += count.as_u64().unwrap();
        }
    }
    sums
}
