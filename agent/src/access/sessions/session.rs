//! Turns a call into a session by checking its target and its right, and ends the session when that right is lost.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, OnceLock, PoisonError, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::FutureExt;
use nodescope_link::http2::Widening;
use nodescope_proto::{
    mask::Masker,
    names::is_object_name,
    right::{Permission, Right, Scope},
    v1::{PodTarget, Target, target},
};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{record::SessionRecord, registry::Registry};
use crate::{
    access::{
        api_server::events,
        caller::{Caller, Connection, Transport},
        quota::{Quota, Slot},
        rules::SessionRule,
    },
    error::{Error, ErrorKind, Result},
    pods::{environments, node::Node, view::TargetView},
};

/// With the retries below, a revoked right ends a session within about a minute.
const RECHECK_INTERVAL: Duration = Duration::from_secs(50);
/// An API server that is restarting gets this long before its silence ends a session.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(15);
const RECHECK_RETRY: Duration = Duration::from_secs(3);

/// What the checks of all calls share.
pub struct Authorizer {
    pub node: Arc<Node>,
    pub registry: Registry,
    pub quota: Quota,
    /// The rights that `--disable` refuses to everyone.
    pub disabled: Vec<Right>,
}

/// A request from a verified caller, whose target and right have not been checked yet.
#[derive(Clone)]
pub struct Call {
    authorizer: Arc<Authorizer>,
    caller: Arc<Caller>,
    transport: Transport,
    widening: Widening,
    rule: SessionRule,
    options: Vec<String>,
    /// Keeps the connection open for this call. A detached session has none.
    on_connection: Option<TaskTrackerToken>,
}

/// A call that the caller has the right to make, from its start to its end.
pub struct Session {
    call: Call,
    _slot: Slot,
    pub record: Arc<SessionRecord>,
    /// Everything that has been checked, to check again.
    permissions: Mutex<Vec<Permission>>,
    outcome: OnceLock<Result<()>>,
    /// The exit status of a command, for the log.
    pub exit_status: OnceLock<u32>,
}

/// Puts the target in one form, with the node named, and refuses names that no object could have.
fn normalize(target: Option<Target>, own_node: &str) -> Result<Target> {
    match target.and_then(|target| target.kind) {
        Some(target::Kind::Pod(pod)) => {
            let optional = |name: &String| name.is_empty() || is_object_name(name);
            // Only a rule that allows many pods lets a pod with no name through.
            if (pod.name.is_empty() || !pod.namespace.is_empty())
                && [&pod.namespace, &pod.name, &pod.uid, &pod.container].into_iter().all(optional)
            {
                Ok(pod.into())
            } else {
                Err(Error::invalid_argument("the target is not a valid namespace, pod and container name"))
            }
        }
        Some(target::Kind::Node(node)) if !node.name.is_empty() && node.name != own_node => {
            Err(Error::invalid_argument(format!("this is the agent of node {own_node}, and it serves no other")))
        }
        _ => Ok(Target::node(own_node)),
    }
}

fn scope_of(target: &Target, node: &Node) -> Scope {
    match target.as_pod() {
        Some(pod) => Scope::Pod { namespace: pod.namespace.clone(), name: pod.name.clone() },
        None => Scope::Node { name: node.name.clone() },
    }
}

/// A command for a container may have its Secrets among the arguments, as a probe's does after `$(NAME)` is expanded.
/// `None` for any other call. If the container cannot be found, the call itself will say so.
async fn masker_for_arguments(node: &Node, record: &SessionRecord) -> Option<Masker> {
    let pod = record.target.as_pod().filter(|_| record.detail.len() > 1)?;
    let view = node.view(Some(pod.clone())).await.ok()?;
    // With `--net` the target is the whole pod.
    let of_all = |view: &TargetView| {
        Ok(view
            .main_processes()?
            .iter()
            .filter_map(environments::masker_of)
            .reduce(|all, next| all.with_values_of(&next)))
    };
    view.read(of_all).await.ok()?
}

fn key_expired() -> Error {
    Error::unauthenticated("the session was ended: your key expired, and your client did not prove your identity again")
        .hint("upgrade nodescope if it is older than the agent; otherwise log in again, and see: nodescope doctor")
}

impl Call {
    pub fn new(authorizer: Arc<Authorizer>, connection: &Connection, rule: SessionRule) -> Self {
        let on_connection = Some(connection.sessions.token());
        Self {
            authorizer,
            caller: connection.caller.clone(),
            transport: connection.transport,
            widening: connection.widening.clone(),
            rule,
            options: Vec::new(),
            on_connection,
        }
    }

    /// Adds flags such as `--privileged` to what the log shows of this call.
    pub fn with_options(self, options: impl IntoIterator<Item = String>) -> Self {
        Self { options: options.into_iter().collect(), ..self }
    }

    async fn check(&self, permission: &Permission) -> Result<()> {
        if self.authorizer.disabled.contains(&permission.right) {
            let error =
                Error::permission_denied(format!("\"{}\" is switched off in this cluster", permission.right.verb()));
            return Err(error.hint("no role can grant it; an administrator can remove the agents' --disable flag"));
        }
        self.caller.require(permission).await
    }

    /// Checks that the rule allows this kind of target, and then the caller's right on it.
    /// Nothing before that reveals whether the target exists. `detail` is the command line or the filter.
    pub async fn authorize(mut self, target: Option<Target>, detail: Vec<String>) -> Result<Session> {
        let target = normalize(target, &self.authorizer.node.name)?;
        self.rule.targets.check(&target, self.rule.name)?;
        let record = SessionRecord::new(self.caller.name(), self.rule.name, target, detail)?;
        let mut record = record.with_options(&self.options);
        let mut permission =
            Permission { right: self.rule.right, scope: scope_of(&record.target, &self.authorizer.node) };
        let mut decision = self.check(&permission).await;
        if let (Err(Error { kind: ErrorKind::PermissionDenied, .. }), Some(right)) = (&decision, self.rule.or_right) {
            permission.right = right;
            self.rule.right = right;
            decision = self.check(&permission).await;
        }
        decision.map_err(|error| record.log_refusal(error))?;
        let _slot = self.authorizer.quota.take(self.caller.name()).map_err(|error| record.log_refusal(error))?;
        if let Some(masker) = masker_for_arguments(&self.authorizer.node, &record).await {
            record.detail = masker.arguments(&record.detail);
        }
        let record = Arc::new(record);
        record.log_start();
        self.authorizer.registry.insert(record.clone());
        let permissions = Mutex::new(vec![permission]);
        Ok(Session { call: self, _slot, record, permissions, outcome: OnceLock::new(), exit_status: OnceLock::new() })
    }
}

impl Session {
    pub fn node(&self) -> &Arc<Node> {
        &self.call.authorizer.node
    }

    /// Lets the session run on with no client, for at most `time`.
    pub fn detach(&mut self, time: Duration) {
        self.call.on_connection = None;
        self.record.set_deadline(time);
    }

    /// By how many bytes it may enlarge a queue of its own, now that its connection's window has grown.
    pub fn claim_widening(&self) -> u32 {
        self.call.widening.claim()
    }

    pub fn transport(&self) -> Transport {
        self.call.transport
    }

    /// The pod that this session acts on. `None` for the node.
    pub fn pod(&self) -> Option<&PodTarget> {
        self.record.target.as_pod()
    }

    /// The same, for a session whose rule allows no node as the target.
    pub fn required_pod(&self) -> Result<&PodTarget> {
        self.pod().ok_or_else(|| Error::internal(format!("the rule for {} wrongly allows a node", self.record.kind)))
    }

    /// What this session may see of the node.
    pub async fn view(&self) -> Result<Arc<TargetView>> {
        self.node().view(self.pod().cloned()).await
    }

    pub fn count_in(&self, bytes: usize) {
        self.record.bytes_in.fetch_add(bytes as u64, Relaxed);
    }

    pub fn count_out(&self, bytes: usize) {
        self.record.count_out(bytes);
    }

    /// Requires this session's right on the node as well, because it would give more than the pod has.
    pub async fn require_node(&self, reason: &str) -> Result<()> {
        let scope = Scope::Node { name: self.call.authorizer.node.name.clone() };
        self.require(Permission { right: self.call.rule.right, scope }, reason).await
    }

    /// Requires a second right on this session's target.
    pub async fn require_also(&self, right: Right, reason: &str) -> Result<()> {
        self.require(Permission { right, scope: scope_of(&self.record.target, &self.call.authorizer.node) }, reason)
            .await
    }

    /// Whether the caller may inspect something besides the target. If the API server does not say, they may not.
    pub async fn may_inspect(&self, scope: Scope) -> bool {
        self.call.caller.may(&Permission { right: Right::Inspect, scope }).await.unwrap_or(false)
    }

    async fn require(&self, permission: Permission, reason: &str) -> Result<()> {
        if self.permissions.lock().unwrap_or_else(PoisonError::into_inner).contains(&permission) {
            return Ok(());
        }
        let explain = |error: Error| Error { message: format!("{reason}, and {}", error.message), ..error };
        self.call.check(&permission).await.map_err(explain).map_err(|error| self.record.log_refusal(error))?;
        self.permissions.lock().unwrap_or_else(PoisonError::into_inner).push(permission);
        Ok(())
    }

    /// Posts a Kubernetes Event. It leaves out the command, because many more people may read Events than the log.
    pub fn post_event(&self) {
        let (Caller::Cluster { api, .. }, Some(reason)) = (&*self.call.caller, self.call.rule.event) else {
            return;
        };
        let SessionRecord { id, user, kind, options, .. } = &*self.record;
        let message =
            format!("{} started nodescope {} (session {id})", user.escape_debug(), format!("{kind} {options}").trim());
        let node = self.call.authorizer.node.name.clone();
        events::post(
            api.clone(),
            events::SessionEvent { session_id: id.clone(), node, pod: self.pod().cloned(), reason, message },
        );
    }

    async fn recheck(&self) -> Result<()> {
        let permissions = self.permissions.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let start = Instant::now();
        for permission in &permissions {
            while let Err(error) = self.call.caller.require(permission).await {
                // Work is often left running for the very outage that silences the API server. Its deadline bounds it.
                if error.kind != ErrorKind::PermissionDenied && self.record.time_left().is_some() {
                    break;
                }
                if error.kind != ErrorKind::Unavailable || start.elapsed() >= RECHECK_TIMEOUT {
                    return Err(Error { message: format!("the session was ended: {}", error.message), ..error });
                }
                tokio::time::sleep(RECHECK_RETRY).await;
            }
        }
        Ok(())
    }

    /// Runs `work` until it is done, the right is lost, the caller's key expires, or someone ends the session.
    pub async fn supervise<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let revoked = async {
            loop {
                // A renewal may have brought other groups, so it is checked at once.
                let _ = tokio::time::timeout(RECHECK_INTERVAL, self.call.caller.renewed()).await;
                self.recheck().await?;
            }
        };
        let outcome = tokio::select! {
            // A panic would otherwise close the call's stream, and that reads as success.
            outcome = AssertUnwindSafe(work).catch_unwind() => outcome.unwrap_or_else(|_| Err(Error::panicked())),
            outcome = revoked => outcome,
            // A detached session has no client to prove its identity again. Its deadline bounds it instead.
            () = self.call.caller.expired(), if self.record.time_left().is_none() => Err(key_expired()),
            error = self.record.ended() => Err(error),
        };
        self.outcome
            .get_or_init(|| outcome.as_ref().map(drop).map_err(Error::clone))
            .clone()
            .and(outcome)
            .map_err(Error::logged)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.call.authorizer.registry.remove(&self.record.id);
        let outcome = self
            .outcome
            .take()
            .unwrap_or_else(|| Err(Error::internal("the call was dropped before its work had finished")));
        self.record.log_end(&outcome, self.exit_status.get().copied());
    }
}
