//! Services and their EndpointSlices.

use serde::Deserialize;

use super::{
    container::{Port, Present},
    metadata::Labels,
    view::views,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum ServiceType {
    ExternalName,
    LoadBalancer,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    Udp,
    Sctp,
    #[default]
    #[serde(other)]
    Tcp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum IpFamily {
    IPv4,
    IPv6,
}

views! {
    pub struct ServiceFields {
        pub spec: ServiceSpec,
        pub status: ServiceStatus,
    }

    pub struct ServiceSpec {
        #[serde(rename = "type")]
        pub service_type: ServiceType,
        pub selector: Labels,
        pub ports: Vec<ServicePort>,
        #[serde(rename = "clusterIP")]
        pub cluster_ip: String,
        #[serde(rename = "externalIPs")]
        pub external_ips: Vec<String>,
        pub ip_families: Vec<IpFamily>,
        pub publish_not_ready_addresses: bool,
        pub internal_traffic_policy: String,
        pub external_name: String,
    }

    pub struct ServicePort {
        pub name: String,
        pub port: i64,
        pub target_port: Option<Port>,
        pub protocol: Protocol,
    }

    pub struct ServiceStatus {
        pub load_balancer: LoadBalancer,
    }

    pub struct LoadBalancer {
        pub ingress: Vec<Present>,
    }

    pub struct EndpointSliceFields {
        pub endpoints: Vec<Endpoint>,
        pub ports: Vec<EndpointPort>,
    }

    pub struct EndpointPort {
        pub name: String,
        pub port: i64,
    }

    pub struct Endpoint {
        pub addresses: Vec<String>,
        pub conditions: EndpointConditions,
    }

    pub struct EndpointConditions {
        /// `None` counts as ready.
        pub ready: Option<bool>,
    }
}

impl ServiceSpec {
    /// `None` if Kubernetes makes no endpoints for this Service.
    pub fn pod_selector(&self) -> Option<&Labels> {
        let selects = !self.selector.is_empty() && self.service_type != ServiceType::ExternalName;
        selects.then_some(&self.selector)
    }

    /// The name and the namespace of the Service that its `externalName` means, if it means one.
    pub fn aliased_service(&self) -> Option<(&str, &str)> {
        self.external_name.split_once(".svc")?.0.split_once('.').filter(|(_, namespace)| !namespace.contains('.'))
    }

    pub fn is_headless(&self) -> bool {
        self.cluster_ip == "None"
    }
}

impl ServicePort {
    /// Its `targetPort`, which is `port` unless it is set.
    pub fn target(&self) -> Port {
        self.target_port.clone().unwrap_or(Port::Number(self.port))
    }
}
