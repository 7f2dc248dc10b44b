//! A container's spec and status.

use std::{collections::BTreeMap, fmt};

use nodescope_proto::mask::Masker;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{around::ConfigReference, view::views};
use crate::{mask::mask_output, time::Time};

/// The exit status of a process that SIGKILL ended.
pub const SIGKILL: i64 = 128 + 9;
/// The exit status of a process that SIGTERM ended.
pub const SIGTERM: i64 = 128 + 15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum RestartPolicy {
    Always,
    OnFailure,
    Never,
    /// It is not set.
    #[default]
    #[serde(other)]
    Other,
}

/// A port as a probe or a Service gives it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Port {
    Number(i64),
    Name(String),
}

impl Default for Port {
    fn default() -> Self {
        Self::Number(0)
    }
}

/// A name is quoted.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Name(name) => write!(f, "\"{name}\""),
        }
    }
}

/// A lifecycle hook. Rules quote it whole.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Hook(Value);

impl Hook {
    /// `None` unless it runs a command.
    pub fn program(&self) -> Option<&str> {
        self.0["exec"]["command"][0].as_str()
    }
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

// The parts of a spec are `Serialize` because masking works on their JSON.
views! {
    #[derive(Serialize)]
    pub struct ContainerSpec {
        pub name: String,
        pub image: String,
        /// `None` if the image's own program runs.
        pub command: Option<Vec<String>>,
        pub args: Vec<String>,
        pub env: Vec<Variable>,
        pub env_from: Vec<VariablesSource>,
        pub ports: Vec<ContainerPort>,
        pub resources: Resources,
        pub volume_mounts: Vec<VolumeMount>,
        pub restart_policy: RestartPolicy,
        pub lifecycle: Lifecycle,
        pub startup_probe: Option<ProbeSpec>,
        pub readiness_probe: Option<ProbeSpec>,
        pub liveness_probe: Option<ProbeSpec>,
    }

    #[derive(Serialize)]
    pub struct Variable {
        pub name: String,
        /// Rules search it, and never quote it.
        pub value: String,
        pub value_from: Option<VariableSource>,
    }

    #[derive(Serialize)]
    pub struct VariableSource {
        pub config_map_key_ref: Option<ConfigReference>,
        pub secret_key_ref: Option<ConfigReference>,
    }

    /// An entry of `envFrom`.
    #[derive(Serialize)]
    pub struct VariablesSource {
        pub prefix: String,
        pub config_map_ref: Option<ConfigReference>,
        pub secret_ref: Option<ConfigReference>,
    }

    /// A part of an object of which rules only ask whether it is there.
    #[derive(Serialize)]
    pub struct Present {}

    #[derive(Serialize)]
    pub struct ContainerPort {
        pub name: Option<String>,
        pub container_port: u32,
        pub host_port: Option<u32>,
        pub protocol: Option<String>,
    }

    #[derive(Serialize)]
    pub struct Resources {
        pub requests: BTreeMap<String, String>,
        pub limits: Limits,
    }

    #[derive(Serialize)]
    pub struct Limits {
        pub cpu: Option<String>,
        pub memory: Option<String>,
    }

    #[derive(Serialize)]
    pub struct VolumeMount {
        pub name: String,
        pub mount_path: String,
        pub sub_path: String,
        pub read_only: bool,
    }

    #[derive(Serialize)]
    pub struct Lifecycle {
        pub post_start: Option<Hook>,
        pub pre_stop: Option<Hook>,
    }

    /// A setting that is zero is not set.
    #[derive(Serialize)]
    pub struct ProbeSpec {
        pub exec: Option<ExecProbe>,
        pub http_get: Option<HttpProbe>,
        pub tcp_socket: Option<TcpProbe>,
        pub grpc: Option<GrpcProbe>,
        pub initial_delay_seconds: i64,
        pub period_seconds: i64,
        pub timeout_seconds: i64,
        pub failure_threshold: i64,
        pub termination_grace_period_seconds: i64,
    }

    #[derive(Serialize)]
    pub struct ExecProbe {
        pub command: Vec<String>,
    }

    #[derive(Serialize)]
    pub struct HttpProbe {
        pub scheme: Option<String>,
        pub host: String,
        pub port: Port,
        pub path: Option<String>,
        pub http_headers: Vec<HttpHeader>,
        /// From Kubernetes 1.37.
        pub protocol: Option<String>,
    }

    #[derive(Serialize)]
    pub struct HttpHeader {
        pub name: String,
        pub value: String,
    }

    #[derive(Serialize)]
    pub struct TcpProbe {
        pub host: String,
        pub port: Port,
    }

    #[derive(Serialize)]
    pub struct GrpcProbe {
        pub port: Port,
        pub service: String,
    }

    pub struct ContainerStatus {
        pub name: String,
        pub ready: bool,
        pub started: Option<bool>,
        pub restart_count: i64,
        #[serde(rename = "containerID")]
        pub container_id: String,
        pub state: ContainerState,
        pub last_state: ContainerState,
    }

    pub struct Waiting {
        pub reason: String,
        pub message: String,
    }

    pub struct Running {
        pub started_at: Time,
    }

    /// How one run of a container ended.
    pub struct Termination {
        pub exit_code: i64,
        pub reason: String,
        pub message: String,
        pub started_at: Time,
        pub finished_at: Time,
        #[serde(rename = "containerID")]
        pub container_id: String,
    }
}

impl Termination {
    /// Whether the runtime lost track of the container, as it does when the node restarts.
    pub fn is_lost(&self) -> bool {
        matches!(&*self.reason, "Unknown" | "ContainerStatusUnknown")
    }

    pub fn is_oom_killed(&self) -> bool {
        self.reason == "OOMKilled"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct ContainerState {
    pub waiting: Option<Waiting>,
    pub running: Option<Running>,
    pub terminated: Option<Termination>,
    /// The state as the kubelet reported it. `-o json` passes it on, with any fields that are not known here.
    reported: Value,
}

impl TryFrom<Value> for ContainerState {
    type Error = serde_json::Error;

    fn try_from(reported: Value) -> Result<Self, Self::Error> {
        #[derive(Deserialize)]
        struct Known {
            waiting: Option<Waiting>,
            running: Option<Running>,
            terminated: Option<Termination>,
        }
        let Known { waiting, running, terminated } = Known::deserialize(&reported)?;
        Ok(Self { waiting, running, terminated, reported })
    }
}

impl Serialize for ContainerState {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.reported.serialize(serializer)
    }
}

impl ContainerState {
    pub(super) fn mask(&mut self, masker: &Masker) -> serde_json::Result<()> {
        let mut reported = self.reported.take();
        let Some(states) = reported.as_object_mut() else { return Ok(()) };
        for state in states.values_mut() {
            if let Some(Value::String(message)) = state.get_mut("message") {
                mask_output(message, masker);
            }
        }
        *self = reported.try_into()?;
        Ok(())
    }
}
