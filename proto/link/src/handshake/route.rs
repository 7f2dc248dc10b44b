//! The routes to an agent's port. A caller states in its TLS hello which one it took.

use std::fmt;

/// A way through the API server to an agent's port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Route {
    /// `pods/proxy`: straight to the pod. It is the faster, and needs no kubelet.
    Proxy,
    /// `pods/portforward`: through the kubelet, for control planes that cannot reach pods.
    PortForward,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Proxy => "pods/proxy",
            Self::PortForward => "pods/portforward",
        })
    }
}

impl Route {
    /// The ALPN name that states this route. It is offered after the real protocol, and no agent ever selects it. So
    /// stating a route costs no round trip, and an agent that does not know the name ignores it.
    pub(super) fn alpn_name(self) -> &'static [u8] {
        match self {
            Self::Proxy => b"nodescope-route/proxy",
            Self::PortForward => b"nodescope-route/portforward",
        }
    }

    pub(super) fn from_alpn_name(name: &[u8]) -> Option<Self> {
        [Self::Proxy, Self::PortForward].into_iter().find(|route| route.alpn_name() == name)
    }
}
