//! Calls to an agent. Each has a deadline, since the node that is being diagnosed may be the one that hangs.

use std::time::Duration;

use nodescope_diagnose::object::Object;
use nodescope_proto::{batch::Batch, v1, v1::PodTarget};
use tokio::time::timeout;
use tonic::{Response, Status, Streaming};

use crate::error::{Error, Result};

pub const DEADLINE: Duration = Duration::from_secs(15);

/// The whole answer to a call.
pub struct Answer<T> {
    pub items: Vec<T>,
    /// What the agent had to leave out.
    pub notices: Vec<String>,
}

pub async fn receive<B: Batch>(
    call: impl Future<Output = Result<Response<Streaming<B>>, Status>>,
) -> Result<Answer<B::Item>> {
    let read = async {
        let mut batches = call.await?.into_inner();
        let mut answer = Answer { items: Vec::new(), notices: Vec::new() };
        while let Some((items, notices)) = batches.message().await?.map(B::into_parts) {
            answer.items.extend(items);
            answer.notices.extend(notices);
        }
        Ok(answer)
    };
    timeout(DEADLINE, read).await.unwrap_or_else(|_| Err(Error::new("the agent did not answer in time")))
}

/// How a request names a container, or with an empty `container` the whole pod.
pub fn pod_target(pod: &Object, container: &str) -> v1::Target {
    let uid = pod.metadata.annotations.mirror_of.as_deref().unwrap_or(pod.uid()).into();
    PodTarget { namespace: pod.namespace().into(), name: pod.name().into(), uid, container: container.into() }.into()
}
