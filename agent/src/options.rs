//! The agent's command line.

use std::{ffi::OsString, net::IpAddr, path::PathBuf, time::Duration};

use clap::{Args, Parser};
use nodescope_proto::right::Right;

/// Serves shells, inspection and packet capture on one Linux machine.
#[derive(Parser)]
#[command(version)]
pub enum Command {
    /// Serve the gRPC API: in a cluster on port 10250, or on a Unix socket
    Serve(Box<ServeOptions>),
    /// Check that this pod's agent answers, for the liveness probe
    Ping,
    /// Keep an on-demand agent's pod alive while it has connections. Only the CLI starts this
    #[command(hide = true)]
    StandBy,
    /// Enter a target and run one session. Only the agent starts this
    #[command(hide = true)]
    Keep,
    /// Read stacks or memory for one call. Only the agent starts this
    #[command(hide = true)]
    Profiler {
        /// The session's cgroup, for an agent in a pod
        cgroup: Option<String>,
    },
    /// Read or write files for `cp`, where there is no launcher. Only the agent starts this
    #[command(hide = true)]
    Copy {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

fn right(verb: &str) -> Result<Right, &'static str> {
    [Right::Exec, Right::Capture].into_iter().find(|right| right.verb() == verb).ok_or("give exec or capture")
}

fn absolute_path(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text)).filter(|path| path.is_absolute()).ok_or("give a path that starts with /")
}

fn history_size(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_size::parse_size(text).ok();
    bytes.filter(|bytes| (1 << 20..=4 << 30).contains(bytes)).ok_or("give a size from 1Mi to 4Gi, such as 256Mi")
}

fn history_interval(text: &str) -> Result<Duration, &'static str> {
    let interval = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text)).ok();
    let allowed = Duration::from_secs(1)..=Duration::from_secs(60);
    interval.filter(|interval| allowed.contains(interval)).ok_or("give a time from 1s to 1m, such as 5s")
}

#[derive(Args)]
pub struct ServeOptions {
    /// Serve this machine on a Unix socket that only this user can open, with no cluster
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// Serve the one connection that is standard input, which must be a Unix socket
    #[arg(long, conflicts_with = "socket", hide = true)]
    pub inherited_socket: bool,
    /// Serve the one connection that standard input and output carry, beside `stand-by`
    #[arg(long, conflicts_with_all = ["socket", "inherited_socket"], hide = true)]
    pub stdio: bool,
    /// Where the node's root is mounted, when the agent runs in a container
    #[arg(long, value_name = "PATH")]
    pub host_root: Option<PathBuf>,
    /// A CRI socket on the node, besides the well-known ones
    #[arg(long, value_name = "PATH")]
    pub runtime_socket: Vec<PathBuf>,

    /// The name of the Node object
    #[arg(long, env = "NODESCOPE_NODE_NAME", value_name = "NAME")]
    pub node_name: Option<String>,
    /// The UID of the agent's pod
    #[arg(long, env = "NODESCOPE_POD_UID", value_name = "UID")]
    pub pod_uid: Option<String>,
    /// The addresses of the agent's pod
    #[arg(long, env = "NODESCOPE_POD_IPS", value_delimiter = ',', value_name = "ADDRESSES")]
    pub pod_ips: Vec<IpAddr>,

    /// How long a caller's key is good for, up to 15m
    #[arg(long, default_value = "15m", value_parser = humantime::parse_duration, value_name = "TIME")]
    pub key_lifetime: Duration,
    /// The most calls that may run at once
    #[arg(long, default_value_t = 128, value_name = "N")]
    pub max_sessions: usize,
    /// The most calls that one user may run at once
    #[arg(long, default_value_t = 100, value_name = "N")]
    pub max_sessions_per_user: usize,
    /// The most connections that may be open at once
    #[arg(long, default_value_t = 512, value_name = "N")]
    pub max_connections: usize,
    /// The most connections that one user may have open at once
    #[arg(long, default_value_t = 128, value_name = "N")]
    pub max_connections_per_user: usize,

    /// Refuse every call that needs this right, whoever makes it; may be repeated
    #[arg(long, value_name = "RIGHT", value_parser = right)]
    pub disable: Vec<Right>,
    /// Serve Prometheus metrics on this port, to anyone who can reach it
    #[arg(long, value_name = "PORT", conflicts_with_all = ["socket", "inherited_socket", "stdio"])]
    pub metrics_port: Option<u16>,

    /// Record no history
    #[arg(long)]
    pub no_history: bool,
    /// Keep the history in this folder of the node [default: /var/lib/nodescope/history]
    #[arg(long, env = "NODESCOPE_HISTORY_FOLDER", value_name = "FOLDER", value_parser = absolute_path)]
    pub history_folder: Option<PathBuf>,
    /// Delete the oldest history to stay within this size, from 1Mi to 4Gi
    #[arg(long, default_value = "256Mi", value_name = "SIZE", value_parser = history_size)]
    pub history_size: u64,
    /// The time between samples, from 1s to 1m
    #[arg(long, default_value = "5s", value_name = "TIME", value_parser = history_interval)]
    pub history_interval: Duration,
    /// Keep history only in memory while less than this share of its disk is free. The kubelet may evict pods at 15
    #[arg(long, default_value_t = 16, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(..=100))]
    pub history_min_free: u8,

    /// Record the output of terminals as asciicast files in this folder of the node
    #[arg(long, value_name = "FOLDER")]
    pub record_to: Option<PathBuf>,
    /// Stop one recording at this size
    #[arg(long, default_value_t = 16 << 20, value_name = "BYTES")]
    pub max_recording_bytes: u64,
    /// Delete the oldest recordings to stay within this size
    #[arg(long, default_value_t = 256 << 20, value_name = "BYTES")]
    pub max_recordings_bytes: u64,
}
