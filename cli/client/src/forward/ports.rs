//! The ports of a forward, as kubectl writes and resolves them.

use std::{fmt, str::FromStr};

use k8s_openapi::{
    api::core::v1::{Pod, Service},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;

use crate::{
    error::{Error, Result},
    target::pod,
};

/// A port of a pod or of a Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Port {
    /// By its number.
    Number(u16),
    /// By the name that its spec gives it.
    Name(String),
}

/// `LOCAL:REMOTE`. `REMOTE` alone is the same number on both ends, and `:REMOTE` any free local port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortPair {
    /// 0 is any free port.
    pub local: Option<u16>,
    /// Where its connections go.
    pub remote: Port,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => f.write_str(name),
        }
    }
}

impl FromStr for PortPair {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong =
            || format!("{text:?} is not a port: write LOCAL:REMOTE, REMOTE or :REMOTE, with numbers up to 65535");
        let (local, remote) = match text.split_once(':') {
            Some(("", remote)) => (Some(0), remote),
            Some((local, remote)) => (Some(local.parse().map_err(|_| wrong())?), remote),
            None => (None, text),
        };
        let is_name = remote.contains(|c: char| c.is_ascii_lowercase())
            && remote.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
        match remote.parse() {
            Ok(number @ 1..) => Ok(Self { local, remote: Port::Number(number) }),
            _ if is_name => Ok(Self { local, remote: Port::Name(remote.into()) }),
            _ => Err(wrong()),
        }
    }
}

fn in_pod(pod: Option<&Pod>, port: &Port) -> Result<u16> {
    let name = match port {
        Port::Number(number) => return Ok(*number),
        Port::Name(name) => name,
    };
    let containers = pod.into_iter().flat_map(pod::containers);
    let found = containers.flat_map(|it| it.ports.iter().flatten()).find(|port| port.name.as_ref() == Some(name));
    found
        .and_then(|port| port.container_port.try_into().ok())
        .ok_or_else(|| Error::new(format!("it has no port named {name}")).hint("give the port's number"))
}

/// The Service's own number for a port, and where that leads in a pod.
fn in_service(service: &Service, port: &Port) -> Result<(u16, Port)> {
    let ports = || {
        let all = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
        all.filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"))
    };
    let found = ports().find(|it| match port {
        Port::Number(number) => it.port == i32::from(*number),
        Port::Name(name) => it.name.as_ref() == Some(name),
    });
    let found = found.ok_or_else(|| {
        let known = Vec::from_iter(ports().map(|port| port.port.to_string())).join(", ");
        Error::new(format!("service {} has no TCP port {port}", service.name_any()))
            .hint(format!("its TCP ports: {known}"))
    })?;
    let own = found.port as u16;
    // Nothing translates the port of a headless Service.
    let is_headless = service.spec.as_ref().is_some_and(|spec| spec.cluster_ip.as_deref() == Some("None"));
    Ok(match found.target_port.clone().filter(|_| !is_headless) {
        Some(IntOrString::String(name)) => (own, Port::Name(name)),
        Some(IntOrString::Int(number @ 1..)) => (own, Port::Number(number as u16)),
        _ => (own, Port::Number(own)),
    })
}

impl PortPair {
    /// The local port, and the target's.
    pub(super) fn resolve(&self, service: Option<&Service>, pod: Option<&Pod>) -> Result<(u16, u16)> {
        let (own, port) = service.map(|service| in_service(service, &self.remote)).transpose()?.unzip();
        let remote = in_pod(pod, port.as_ref().unwrap_or(&self.remote))?;
        Ok((self.local.or(own).unwrap_or(remote), remote))
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_services_port_leads_to_its_target_port() {
        let pod = from_value(
            json!({"spec": {"containers": [{"name": "a", "ports": [{"name": "web", "containerPort": 8080}]}]}}),
        )
        .unwrap();
        let service =
            from_value(json!({"spec": {"ports": [{"name": "http", "port": 80, "targetPort": "web"}]}})).unwrap();
        let resolve = |text: &str, service| text.parse::<PortPair>().unwrap().resolve(service, Some(&pod)).ok();
        assert_eq!(
            ["80", ":http", "1:80", "8080"].map(|text| resolve(text, Some(&service))),
            [Some((80, 8080)), Some((0, 8080)), Some((1, 8080)), None]
        );
        assert_eq!(["web", "1:2", "http"].map(|text| resolve(text, None)), [Some((8080, 8080)), Some((1, 2)), None]);
    }

    #[test]
    fn fuzz_port_pairs() {
        fuzz(["8080:80", ":web", "65535"]).text(|text| {
            assert!(
                text.parse::<PortPair>()
                    .ok()
                    .is_none_or(|pair| pair.remote != Port::Number(0) && text.matches(':').count() < 2)
            );
        });
    }
}
