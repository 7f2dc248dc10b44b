//! The state of a running agent.

use std::sync::Arc;

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    access::{
        quota::Quota,
        sessions::{registry::Registry, session::Authorizer},
    },
    features::{history, history::History, profiler, shell::recording::Recordings, snoop},
    linux::{
        bpf::{Purpose, tracer::Tracer},
        host::Host,
    },
    memory::MemoryBudget,
    options::ServeOptions,
    pods::node::Node,
    rpc::handlers::Handlers,
};

pub struct Agent {
    pub node: Arc<Node>,
    pub handlers: Handlers,
    /// Cancelled when the agent begins to shut down.
    pub stopping: CancellationToken,
    /// The open connections whose callers are known.
    pub connections: TaskTracker,
}

/// An installed agent records by default, and one on a Unix socket only if it is given a folder. The others live for
/// one command, and only read what another has recorded.
fn history_settings(options: &ServeOptions) -> history::Settings {
    let is_installed =
        options.socket.is_none() && !options.inherited_socket && !options.stdio && options.pod_uid.is_some();
    let records = !options.no_history && (is_installed || options.socket.is_some() && options.history_folder.is_some());
    history::Settings {
        interval: records.then_some(options.history_interval),
        store: history::StoreSettings {
            folder: options.history_folder.clone().unwrap_or(nodescope_proto::history::DEFAULT_FOLDER.into()),
            max_bytes: options.history_size,
            min_free_percent: options.history_min_free,
        },
    }
}

impl Agent {
    pub fn new(options: &ServeOptions) -> anyhow::Result<Self> {
        let host = options.host_root.clone().map_or(Host::Here, Host::MountedAt);
        let name = match &options.node_name {
            Some(name) => name.clone(),
            None => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        };
        let recordings = options.record_to.as_ref().map(|folder| {
            Arc::new(Recordings::new(host.path(folder), options.max_recording_bytes, options.max_recordings_bytes))
        });
        let node = Arc::new(Node::new(name, host, options.runtime_socket.clone()));
        let authorizer = Arc::new(Authorizer {
            node: node.clone(),
            registry: Registry::default(),
            quota: Quota::new("sessions", options.max_sessions, options.max_sessions_per_user),
            disabled: options.disable.clone(),
        });
        let memory = MemoryBudget::default();
        // Printing events would cause more of them.
        let client_pid = options.inherited_socket.then(std::os::unix::process::parent_id);
        let history = Arc::new(History::new(node.clone(), memory.clone(), history_settings(options)));
        let tracer = Arc::new(Tracer::new(node.host.clone(), memory.clone(), Purpose::Snoop { client_pid }));
        let snoops = Arc::new(snoop::quota());
        let profilers = Arc::new(profiler::Quotas::default());
        let handlers = Handlers {
            authorizer,
            memory,
            tracer,
            snoops,
            profilers,
            history,
            addresses: options.pod_ips.clone(),
            recordings,
        };
        Ok(Self { node, handlers, stopping: CancellationToken::new(), connections: TaskTracker::new() })
    }
}
