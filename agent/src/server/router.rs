//! The gate that every request passes, and the services behind it.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use hyper::body::Incoming;
use nodescope_proto::{DESCRIPTORS, MAX_REQUEST_BYTES, v1};
use tonic::{Status, body::Body, server::NamedService};
use tower::{Service, ServiceExt, util::BoxCloneSyncService};

use super::Agent;
use crate::{
    access::{
        Caller, Route,
        rules::{Rule, rule_for},
    },
    fault::{Kind, Result},
    rpc::Handlers,
    session::Call,
};

/// For methods that carry no command line and no data.
const SMALL_REQUEST_BYTES: usize = 4 << 10;

type Endpoint = BoxCloneSyncService<Request<Incoming>, Response<Body>, Infallible>;

#[derive(Clone)]
pub struct Router {
    pub agent: Arc<Agent>,
    services: Arc<HashMap<&'static str, Endpoint>>,
}

fn endpoint<S>(service: S) -> (&'static str, Endpoint)
where
    S: Service<Request<Incoming>, Response = Response<Body>, Error = Infallible, Future: Send + 'static>,
    S: NamedService + Clone + Send + Sync + 'static,
{
    (S::NAME, Endpoint::new(service))
}

impl Router {
    pub fn new(agent: Arc<Agent>) -> anyhow::Result<Self> {
        let handlers = || Handlers(agent.clone());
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
            v1::capture_service_server::CaptureServiceServer::new(handlers()) => MAX_REQUEST_BYTES,
            v1::ps_service_server::PsServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::ns_service_server::NsServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::inspect_service_server::InspectServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::sockets_service_server::SocketsServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::net_service_server::NetServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::top_service_server::TopServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::disk_service_server::DiskServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::logs_service_server::LogsServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::agent_service_server::AgentServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::audit_service_server::AuditServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            v1::session_service_server::SessionServiceServer::new(handlers()) => SMALL_REQUEST_BYTES,
            tonic_health::server::health_reporter().1 => SMALL_REQUEST_BYTES,
            reflection().build_v1()? => SMALL_REQUEST_BYTES,
            reflection().build_v1alpha()? => SMALL_REQUEST_BYTES,
        };
        Ok(Self { agent, services: Arc::new(services.into()) })
    }

    /// Gives the request what its handler needs to act. A handler can reach a target only through a [`Call`].
    fn admit(&self, request: &mut Request<Incoming>, caller: &Arc<Caller>, route: Route) -> Result<Option<Endpoint>> {
        if caller.time_left() == Some(Duration::ZERO) {
            return Err(Kind::Unidentified.because("this connection's key has expired").hint("connect again"));
        }
        let Some(rule) = rule_for(request.uri().path()) else { return Ok(None) };
        if let Rule::OnTarget(activity) = rule {
            request.extensions_mut().insert(Call::new(self.agent.clone(), caller.clone(), route, activity)?);
        }
        request.extensions_mut().insert(caller.clone());
        Ok(request.uri().path().split('/').nth(1).and_then(|service| self.services.get(service)).cloned())
    }

    pub fn dispatch(
        &self,
        mut request: Request<Incoming>,
        caller: &Arc<Caller>,
        route: Route,
    ) -> BoxFuture<'static, Response<Body>> {
        let refusal = match self.admit(&mut request, caller, route) {
            Ok(Some(service)) => return service.oneshot(request).map(|Ok(response)| response).boxed(),
            Ok(None) => Status::unimplemented(format!("agent {} has no such method", nodescope_proto::VERSION)),
            Err(fault) => fault.into(),
        };
        let method: String = request.uri().path().chars().take(200).collect();
        tracing::warn!(event = "refused", user = caller.name(), call = method, error = refusal.message());
        std::future::ready(refusal.into_http()).boxed()
    }
}
