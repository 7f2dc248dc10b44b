//! Routes each request to its service, after it has looked up the method in the table of rights.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures::FutureExt;
use http::{Request, Response};
use nodescope_link::http2::Incoming;
use nodescope_proto::{DESCRIPTORS, MAX_REQUEST_BYTES, v1};
use tokio::time::timeout;
use tonic::{Code, Status, body::Body, server::NamedService};
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use super::agent::Agent;
use crate::{
    access::{
        caller::Connection,
        keyed_semaphore::KeyedSemaphore,
        rules::{Rule, rule_for},
        sessions::session::Call,
    },
    error::Error,
};

/// The size limit for methods that carry no command line and no data.
const SMALL_REQUEST_BYTES: usize = 4 << 10;

/// How many of one user's calls are read and checked at once. This bounds what a user with no right can cost.
const MAX_UNCHECKED_CALLS: usize = 4;
/// A refused call keeps its permit this much longer, so that refusals flood neither the log nor the API server.
const REFUSAL_PAUSE: Duration = Duration::from_millis(500);
const QUEUE_DEADLINE: Duration = Duration::from_secs(20);

type Endpoint = BoxCloneSyncService<Request<Incoming>, Response<Body>, Infallible>;

#[derive(Clone)]
pub struct Router {
    pub agent: Arc<Agent>,
    unchecked_calls: Arc<KeyedSemaphore<String>>,
    services: Arc<HashMap<&'static str, Endpoint>>,
}

fn endpoint<S>(service: S) -> (&'static str, Endpoint)
where
    S: Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send + 'static>,
    S: NamedService + Clone + Send + Sync + 'static,
{
    (S::NAME, Endpoint::new(service))
}

/// Most refusals are logged where they are decided, with their target.
fn is_logged(response: &Response<Body>) -> bool {
    let cause = response.extensions().get::<Status>().and_then(std::error::Error::source);
    cause.and_then(|cause| cause.downcast_ref::<Error>()).is_some_and(|error| error.is_logged)
}

impl Router {
    pub fn new(agent: Arc<Agent>) -> anyhow::Result<Self> {
        let handlers = || agent.handlers.clone();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        macro_rules! endpoints {
            ($($service:expr => $limit:expr,)*) => { [$(endpoint($service.max_decoding_message_size($limit))),*] };
        }
        let services = endpoints! {
            v1::shell_service_server::ShellServiceServer::new(handlers()) => MAX_REQUEST_BYTES,
            v1::cp_service_server::CpServiceServer::new(handlers()) => MAX_REQUEST_BYTES,
            v1::forward_service_server::ForwardServiceServer::new(handlers()) => MAX_REQUEST_BYTES,
            v1::capture_service_server::CaptureServiceServer::new(handlers()) => MAX_REQUEST_BYTES,
            v1::probe_service_server::ProbeServiceServer::new(handlers()) => MAX_REQUEST_BYTES,
            v1::reach_service_server::ReachServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::debug_service_server::DebugServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::ps_service_server::PsServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::ns_service_server::NsServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::inspect_service_server::InspectServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::sockets_service_server::SocketsServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::net_service_server::NetServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::snoop_service_server::SnoopServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::profile_service_server::ProfileServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::stacks_service_server::StacksServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::dump_service_server::DumpServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::top_service_server::TopServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::history_service_server::HistoryServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::disk_service_server::DiskServiceServer::new(handlers()) => MAX_REQUEST_BYTES,
            v1::why_service_server::WhyServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::logs_service_server::LogsServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::agent_service_server::AgentServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::audit_service_server::AuditServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::session_service_server::SessionServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            tonic_health::server::health_reporter().1 => SMALL_REQUEST_BYTES,
            reflection().build_v1()? => SMALL_REQUEST_BYTES,
            reflection().build_v1alpha()? => SMALL_REQUEST_BYTES,
        };
        Ok(Self {
            agent,
            unchecked_calls: KeyedSemaphore::new(MAX_UNCHECKED_CALLS).into(),
            services: Arc::new(services.into()),
        })
    }

    /// Gives the request what its handler needs to act. A handler can reach a target only through a [`Call`].
    async fn serve(&self, mut request: Request<Incoming>, connection: &Connection) -> Result<Response<Body>, Status> {
        if connection.caller.has_expired() {
            return Err(Error::unauthenticated("this connection's key has expired").hint("connect again").into());
        }
        let path = request.uri().path();
        let service = path.split('/').nth(1).and_then(|service| self.services.get(service)).cloned();
        let unknown = || Status::unimplemented(format!("agent {} has no such method", nodescope_proto::VERSION));
        let (rule, service) = rule_for(path).zip(service).ok_or_else(unknown)?;
        if let Rule::OnTarget(rule) = rule {
            request.extensions_mut().insert(Call::new(self.agent.handlers.authorizer.clone(), connection, rule));
        }
        request.extensions_mut().insert(connection.caller.clone());
        let Ok(response) = service.oneshot(request).await;
        Ok(response)
    }

    /// A handler answers as soon as it has decided whether the call may go on.
    pub async fn dispatch(self, request: Request<Incoming>, connection: Arc<Connection>) -> Response<Body> {
        let user = connection.caller.name();
        let Ok(permit) = timeout(QUEUE_DEADLINE, self.unchecked_calls.acquire(user.into())).await else {
            return Status::resource_exhausted("too many of your calls are waiting to be checked").into_http();
        };
        let method: String = request.uri().path().chars().take(200).collect();
        let response = self.serve(request, &connection).await.unwrap_or_else(Status::into_http);
        if let Some(refusal) = Status::from_header_map(response.headers()).filter(|status| status.code() != Code::Ok) {
            if !is_logged(&response) {
                tracing::warn!(event = "refused", user, call = method, status = "failed", error = refusal.message());
            }
            tokio::spawn(tokio::time::sleep(REFUSAL_PAUSE).map(|()| drop(permit)));
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_router_logs_the_refusals_that_nothing_else_has_whatever_their_code() {
        let error = Error::permission_denied("no").hint("ask");
        assert!(is_logged(&Status::from(error.clone().logged()).into_http()));
        assert!(!is_logged(&Status::from(error).into_http()));
        assert!(!is_logged(&Status::not_found("no").into_http()));
    }
}
