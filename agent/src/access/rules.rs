//! The one table of what each gRPC method needs. A method that is not in it is denied.

use nodescope_proto::{right::Right, v1::Target};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Any verified caller. The method shows nothing of the node, or only the caller's own sessions.
    Identity,
    /// The method is a session on a target.
    OnTarget(SessionRule),
}

/// The kinds of target that a method accepts.
///
/// A right is checked on the target that the request names. So a method that reads the node must refuse a pod, or a
/// right on any pod would open the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Targets {
    /// The node, a pod, or one container.
    Any,
    /// Those, or with no name every pod of a namespace, or with no namespace either every pod.
    AnyOrMany,
    Node,
    /// A pod, or one container.
    Pod,
    /// A pod, with no container named.
    WholePod,
    Container,
    NodeOrContainer,
}

impl Targets {
    /// `call` is the name of the session, for the error.
    pub fn check(self, target: &Target, call: &str) -> Result<()> {
        let is_node = target.as_pod().is_none();
        let is_container = target.as_pod().is_some_and(|pod| !pod.container.is_empty());
        let (is_allowed, wanted) = match self {
            Self::AnyOrMany => return Ok(()),
            _ if target.as_pod().is_some_and(|pod| pod.name.is_empty()) => (false, "one pod, by its name"),
            Self::Any => return Ok(()),
            Self::Node => (is_node, "the node"),
            Self::Pod => (!is_node, "a pod"),
            Self::WholePod => (!is_node && !is_container, "a whole pod, with no container named"),
            Self::Container => (is_container, "a pod with a container named"),
            Self::NodeOrContainer => (is_node || is_container, "the node, or a pod with a container named"),
        };
        if is_allowed {
            return Ok(());
        }
        Err(Error::invalid_argument(format!("cannot run {call} on {target}: its target must be {wanted}")))
    }
}

/// What one kind of session needs, and how it is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionRule {
    /// Its name in the log and in `nodescope sessions`.
    pub name: &'static str,
    pub right: Right,
    /// Another right that will do as well.
    pub or_right: Option<Right>,
    pub targets: Targets,
    /// The reason of the Kubernetes Event that notes it, if one does.
    pub event: Option<&'static str>,
}

const fn needs(right: Right, targets: Targets, name: &'static str, event: Option<&'static str>) -> Rule {
    Rule::OnTarget(SessionRule { name, right, or_right: None, targets, event })
}

const fn needs_either(right: Right, other: Right, targets: Targets, name: &'static str) -> Rule {
    Rule::OnTarget(SessionRule { name, right, or_right: Some(other), targets, event: None })
}

const RULES: &[(&str, Rule)] = &[
    ("/nodescope.v1.ShellService/Run", needs(Right::Exec, Targets::Any, "shell", Some("NodescopeShell"))),
    ("/nodescope.v1.ShellService/Detach", needs(Right::Exec, Targets::Any, "shell", Some("NodescopeShell"))),
    ("/nodescope.v1.ShellService/GetImageCommand", needs(Right::Exec, Targets::Container, "image-command", None)),
    ("/nodescope.v1.DebugService/LendTools", needs(Right::Exec, Targets::Pod, "lend-tools", None)),
    (
        "/nodescope.v1.CpService/Download",
        needs(Right::Exec, Targets::NodeOrContainer, "download", Some("NodescopeCopy")),
    ),
    ("/nodescope.v1.CpService/Upload", needs(Right::Exec, Targets::NodeOrContainer, "upload", Some("NodescopeCopy"))),
    ("/nodescope.v1.ForwardService/Forward", needs(Right::Exec, Targets::Any, "forward", Some("NodescopeForward"))),
    (
        "/nodescope.v1.ProbeService/HoldProbes",
        needs(Right::Exec, Targets::Container, "hold-probes", Some("NodescopeHoldProbes")),
    ),
    ("/nodescope.v1.CaptureService/Capture", needs(Right::Capture, Targets::Any, "capture", Some("NodescopeCapture"))),
    ("/nodescope.v1.CaptureService/ListCaptureInterfaces", needs(Right::Capture, Targets::Any, "interfaces", None)),
    ("/nodescope.v1.PsService/ListProcesses", needs(Right::Inspect, Targets::Any, "ps", None)),
    (
        "/nodescope.v1.AuditService/ReadAuditLog",
        needs(Right::Exec, Targets::Node, "audit-log", Some("NodescopeAuditLog")),
    ),
    ("/nodescope.v1.NsService/ListNamespaces", needs(Right::Inspect, Targets::Any, "ns", None)),
    ("/nodescope.v1.SocketsService/ListSockets", needs(Right::Inspect, Targets::Any, "sockets", None)),
    ("/nodescope.v1.NetService/DescribeNetwork", needs(Right::Inspect, Targets::Any, "net", None)),
    ("/nodescope.v1.TopService/WatchUsage", needs(Right::Inspect, Targets::Any, "top", None)),
    // For `reveal`, this asks for `exec` too.
    ("/nodescope.v1.SnoopService/Snoop", needs(Right::Inspect, Targets::Any, "snoop", None)),
    ("/nodescope.v1.ProfileService/Profile", needs(Right::Inspect, Targets::Any, "profile", None)),
    ("/nodescope.v1.StacksService/ReadStacks", needs(Right::Inspect, Targets::Any, "stacks", None)),
    (
        "/nodescope.v1.StacksService/DumpJavaThreads",
        needs(Right::Exec, Targets::Any, "thread-dump", Some("NodescopeDump")),
    ),
    ("/nodescope.v1.DumpService/Dump", needs(Right::Exec, Targets::Any, "dump", Some("NodescopeDump"))),
    // What lies outside the target is sent only as far as the caller may inspect it.
    ("/nodescope.v1.HistoryService/ReadHistory", needs(Right::Inspect, Targets::AnyOrMany, "history", None)),
    (
        "/nodescope.v1.HistoryService/PurgeHistory",
        needs(Right::Exec, Targets::Node, "purge-history", Some("NodescopePurge")),
    ),
    ("/nodescope.v1.DiskService/DescribeDisk", needs(Right::Inspect, Targets::Any, "disk", None)),
    ("/nodescope.v1.WhyService/ExaminePod", needs(Right::Inspect, Targets::WholePod, "why", None)),
    ("/nodescope.v1.WhyService/ExamineFiles", needs(Right::Inspect, Targets::Container, "why", None)),
    ("/nodescope.v1.WhyService/ExamineNode", needs(Right::Inspect, Targets::Node, "why", None)),
    // For the environment, this asks for `exec` too.
    ("/nodescope.v1.InspectService/InspectProcess", needs(Right::Inspect, Targets::Any, "inspect", None)),
    ("/nodescope.v1.LogsService/ReadNodeLog", needs(Right::Exec, Targets::Node, "logs", None)),
    ("/nodescope.v1.LogsService/ReadPodLog", needs(Right::PodLog, Targets::Pod, "logs", None)),
    // Only a probe that runs a command posts its Event.
    ("/nodescope.v1.ProbeService/RunProbe", needs(Right::Exec, Targets::Container, "probe", Some("NodescopeProbe"))),
    ("/nodescope.v1.ReachService/ResolveName", needs(Right::Exec, Targets::Any, "reach-dns", None)),
    ("/nodescope.v1.ReachService/DialPeers", needs(Right::Exec, Targets::Any, "reach", None)),
    ("/nodescope.v1.ReachService/MeasurePath", needs(Right::Exec, Targets::Any, "reach-mtu", None)),
    // This shows no more than `net` and `snoop` do.
    (
        "/nodescope.v1.ReachService/CountDrops",
        needs_either(Right::Exec, Right::Inspect, Targets::Any, "reach-firewall"),
    ),
    ("/nodescope.v1.AgentService/GetInfo", Rule::Identity),
    ("/nodescope.v1.SnoopService/GetSnoopSupport", Rule::Identity),
    // For other users' sessions, these two ask for `inspect` and `exec` on the node.
    ("/nodescope.v1.SessionService/ListSessions", Rule::Identity),
    ("/nodescope.v1.SessionService/EndSession", Rule::Identity),
    ("/grpc.health.v1.Health/Check", Rule::Identity),
    ("/grpc.health.v1.Health/Watch", Rule::Identity),
    ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Rule::Identity),
    ("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Rule::Identity),
];

pub fn rule_for(method: &str) -> Option<Rule> {
    RULES.iter().find(|(path, _)| *path == method).map(|(_, rule)| *rule)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use nodescope_proto::v1::PodTarget;
    use prost::Message;
    use prost_types::FileDescriptorSet;

    use super::*;

    #[test]
    fn each_kind_of_target_is_allowed_only_where_the_rule_says() {
        let pod = |container: &str| {
            Target::from(PodTarget { name: "web".into(), container: container.into(), ..Default::default() })
        };
        for (method, allowed) in [
            ("PsService/ListProcesses", [true, true, true]),
            ("HistoryService/ReadHistory", [true, true, true]),
            ("HistoryService/PurgeHistory", [true, false, false]),
            ("LogsService/ReadNodeLog", [true, false, false]),
            ("AuditService/ReadAuditLog", [true, false, false]),
            ("WhyService/ExamineNode", [true, false, false]),
            ("WhyService/ExaminePod", [false, true, false]),
            ("LogsService/ReadPodLog", [false, true, true]),
            ("ProbeService/RunProbe", [false, false, true]),
            ("CpService/Upload", [true, false, true]),
        ] {
            let Some(Rule::OnTarget(rule)) = rule_for(&format!("/nodescope.v1.{method}")) else { panic!("{method}") };
            let checked = [Target::node("n"), pod(""), pod("app")].map(|target| rule.targets.check(&target, rule.name));
            assert_eq!(checked.map(|outcome| outcome.is_ok()), allowed, "{method}");
            let whole_namespace = rule.targets.check(&PodTarget::default().into(), rule.name);
            assert_eq!(whole_namespace.is_ok(), rule.name == "history", "{method}");
        }
    }

    #[test]
    fn the_table_lists_exactly_the_methods_that_are_served() {
        let sets = [
            nodescope_proto::DESCRIPTORS,
            tonic_health::pb::FILE_DESCRIPTOR_SET,
            tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET,
            tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
        ];
        let mut served = BTreeSet::new();
        for file in sets.into_iter().flat_map(|set| FileDescriptorSet::decode(set).unwrap().file) {
            for service in &file.service {
                let path = |method: &str| format!("/{}.{}/{method}", file.package(), service.name());
                served.extend(service.method.iter().map(|method| path(method.name())));
            }
        }
        assert_eq!(served, RULES.iter().map(|(path, _)| path.to_string()).collect());
        assert_eq!(served.len(), RULES.len(), "a method is listed twice");
    }
}
