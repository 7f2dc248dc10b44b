use std::sync::Arc;

use nodescope_proto::{
    VERSION,
    v1::{GetInfoRequest, GetInfoResponse, agent_service_server::AgentService},
};
use tonic::{Request, Response};

use super::{Answer, Handlers, from_gate};
use crate::access::Caller;

#[tonic::async_trait]
impl AgentService for Handlers {
    async fn get_info(&self, mut request: Request<GetInfoRequest>) -> Answer<GetInfoResponse> {
        let caller: Arc<Caller> = from_gate(&mut request)?;
        let (version, node) = (VERSION.into(), self.0.node.name.clone());
        Ok(Response::new(GetInfoResponse { version, node, caller: caller.name().into() }))
    }
}
