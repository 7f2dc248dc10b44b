//! `shell --detach`: starts a command on each target, and prints the ids of the sessions.

use std::time::Duration;

use nodescope_client::{Client, error::Result, listing::List, shell, shell::Detached, target::Resolved};
use nodescope_proto::SESSION_FAILED;
use serde::Serialize;

use crate::{output, output::Format};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60 * 60);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct DetachedSession {
    id: String,
    target: String,
    node: Option<String>,
    timeout_seconds: u64,
}

pub async fn run(client: &Client, resolved: Resolved, mut options: shell::Options, format: Format) -> Result<u8> {
    let timeout = *options.timeout.get_or_insert(DEFAULT_TIMEOUT);
    let List { items, errors } = shell::detach(client, resolved, &options).await;
    let describe = |Detached { target, session_id }| DetachedSession {
        id: session_id,
        target: target.label(),
        node: target.location.node().map(Into::into),
        timeout_seconds: timeout.as_secs(),
    };
    let list = List { items: items.into_iter().map(describe).collect(), errors };
    list.errors.iter().for_each(|failure| output::error(&failure.error));
    if let Format::Data(syntax) = format {
        syntax.print(&list)?;
    } else {
        for DetachedSession { id, target, .. } in &list.items {
            let id = output::text::escape(id);
            output::print(format_args!("{id}\n"))?;
            output::notice(format_args!(
                "running on {target} for at most {}, with its output discarded; end it with: nodescope sessions end {id}",
                humantime::format_duration(timeout)
            ));
        }
    }
    Ok(if list.errors.is_empty() { 0 } else { SESSION_FAILED })
}
