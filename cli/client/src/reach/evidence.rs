//! What the agents measured for one test.

use std::{collections::HashMap, net::IpAddr};

use nodescope_proto::v1::{Dial, DialProtocol, DialResult, NameLookup, PathMtu};
use serde::Serialize;

use super::{
    drops::Dropped,
    firewall::Discard,
    service::{Endpoint, ServiceFacts},
};

/// Everything that was tried, with no verdict.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    /// What was used to connect.
    pub protocol: DialProtocol,
    /// The name that was resolved.
    pub name: Option<String>,
    /// Each query for that name.
    pub dns: Option<NameLookup>,
    /// The destination's own addresses: for a Service, not those of its endpoints.
    pub dials: Vec<Dial>,
    /// The Service that the destination is.
    pub service: Option<ServiceFacts>,
    /// Absent if there is no Service, or they could not be listed.
    pub endpoints: Option<Vec<Endpoint>>,
    /// The size of packet that the path carries.
    pub path: Option<PathMtu>,
    /// The rules that discarded packets while the failed step was tried again.
    pub firewall: Vec<Discard>,
    /// The packets of that second try that a kernel dropped.
    pub drops: Vec<Dropped>,
    #[serde(skip)]
    pub(super) node: String,
    /// For a bare name that is no Service here, the namespaces that do have one of that name.
    #[serde(skip)]
    pub(super) namesakes: Vec<String>,
    /// The Services behind addresses.
    #[serde(skip)]
    pub(super) names: HashMap<IpAddr, String>,
}

impl Evidence {
    /// Whether a proxy in the source's own network, such as a mesh's sidecar, has taken a connection.
    pub(super) fn is_behind_proxy(&self) -> bool {
        let of_endpoints = self.endpoints.iter().flatten().filter_map(|endpoint| endpoint.dial.as_ref());
        self.dials.iter().chain(of_endpoints).any(|dial| dial.proxy_port.is_some())
    }

    /// Where to measure the path to. A Service's address answers no ping, and a tunnel is met only between nodes.
    pub(super) fn farthest(&self) -> Option<&str> {
        let may_answer = |dial: &&Dial| match dial.result() {
            DialResult::Timeout => self.protocol == DialProtocol::Udp,
            result => result == DialResult::Answered,
        };
        let mut endpoints: Vec<_> = self.endpoints.iter().flatten().collect();
        endpoints.sort_by_key(|endpoint| endpoint.node.as_ref() == Some(&self.node));
        let own = self.dials.iter().filter(|_| self.service.as_ref().is_none_or(|service| service.headless));
        endpoints.iter().filter_map(|it| it.dial.as_ref()).chain(own).find(may_answer).map(|dial| dial.address.as_str())
    }
}
