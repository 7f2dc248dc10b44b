//! Asks the runtime what a container's image would run by itself.

use std::{collections::HashMap, time::Duration};

use nodescope_proto::v1::GetImageCommandResponse;
use prost::Message;
use serde_json::Value;
use tokio::time::timeout;

use super::{cri, inventory::Sandbox};

const DEADLINE: Duration = Duration::from_secs(3);

#[derive(Message)]
struct ContainerAnswer {
    #[prost(message, required, tag = "1")]
    status: ContainerStatus,
}

#[derive(Message)]
struct ContainerStatus {
    /// A digest, where the image's name may have moved on to another.
    #[prost(string, tag = "9")]
    image_ref: String,
}

#[derive(Message)]
struct ImageRequest {
    /// A message whose first field is the reference.
    #[prost(message, required, tag = "1")]
    image: String,
    #[prost(bool, tag = "2")]
    verbose: bool,
}

#[derive(Message)]
struct ImageAnswer {
    #[prost(map = "string, string", tag = "2")]
    info: HashMap<String, String>,
}

/// Reads an image's OCI configuration, which containerd and CRI-O give alike.
fn command_in(info: &str) -> Option<GetImageCommandResponse> {
    let info: Value = serde_json::from_str(info).ok()?;
    let config = info["imageSpec"].get("config")?;
    let words = |key: &str| serde_json::from_value::<Option<Vec<String>>>(config[key].clone()).ok();
    Some(GetImageCommandResponse {
        entrypoint: words("Entrypoint")?.unwrap_or_default(),
        arguments: words("Cmd")?.unwrap_or_default(),
    })
}

/// `None` if the runtime of the container's sandbox does not say.
pub async fn command(sandbox: &Sandbox, container_id: String) -> Option<GetImageCommandResponse> {
    let ask = async {
        let runtime = cri::connect(&sandbox.socket).await?;
        let container: ContainerAnswer = cri::call(&runtime, cri::CONTAINER_STATUS, container_id).await?;
        let request = ImageRequest { image: container.status.image_ref, verbose: true };
        cri::call::<ImageAnswer>(&runtime, "/runtime.v1.ImageService/ImageStatus", request).await
    };
    command_in(timeout(DEADLINE, ask).await.ok()??.info.get("info")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_half_is_empty_and_a_missing_configuration_is_unknown() {
        let both = command_in(r#"{"imageSpec": {"config": {"Entrypoint": ["a", "b"], "Cmd": ["c"]}}}"#).unwrap();
        assert_eq!((both.entrypoint, both.arguments), (vec!["a".into(), "b".into()], vec!["c".into()]));
        let half = command_in(r#"{"imageSpec": {"config": {"Entrypoint": null, "Cmd": ["c"]}}}"#).unwrap();
        assert!(half.entrypoint.is_empty());
        for unknown in ["{}", "[", r#"{"imageSpec": {"config": {"Cmd": "c"}}}"#] {
            assert_eq!(command_in(unknown), None, "{unknown}");
        }
    }
}
