//! Asks the runtime how one run of a container began and ended.

use std::time::Duration;

use prost::Message;
use tokio::time::timeout;

use super::{cri, inventory::Sandbox};

const DEADLINE: Duration = Duration::from_secs(1);

// The few fields of `runtime.v1.ContainerStatusResponse` that the agent reads.

#[derive(Message)]
struct StatusAnswer {
    #[prost(message, required, tag = "1")]
    status: ContainerStatus,
}

/// Times are in nanoseconds since 1970, and 0 for what has not happened.
#[derive(Message)]
pub struct ContainerStatus {
    #[prost(message, required, tag = "2")]
    pub metadata: Metadata,
    #[prost(int64, tag = "5")]
    pub started_at: i64,
    #[prost(int64, tag = "6")]
    pub finished_at: i64,
    #[prost(int32, tag = "7")]
    pub exit_code: i32,
    #[prost(message, required, tag = "8")]
    pub image: Image,
    #[prost(string, tag = "10")]
    pub reason: String,
    #[prost(string, tag = "11")]
    pub message: String,
    #[prost(string, tag = "15")]
    pub log_path: String,
}

#[derive(Message)]
pub struct Metadata {
    #[prost(uint32, tag = "2")]
    pub attempt: u32,
}

#[derive(Message)]
pub struct Image {
    #[prost(string, tag = "1")]
    pub name: String,
}

impl Sandbox {
    /// `None` if the runtime does not say.
    pub async fn container_status(&self, container_id: &str) -> Option<ContainerStatus> {
        let ask = async {
            let channel = cri::connect(&self.socket).await?;
            cri::call::<StatusAnswer>(&channel, cri::CONTAINER_STATUS, container_id.to_owned()).await
        };
        Some(timeout(DEADLINE, ask).await.ok()??.status)
    }
}
