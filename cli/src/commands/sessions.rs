//! `sessions`: the shells and captures that are running.

use std::time::Duration;

use clap::{Args, Subcommand};
use nodescope_client::{Client, error::Result, sessions, sessions::Session};
use nodescope_proto::{quote::command_line, units};

use crate::{
    args::ListFlags,
    output,
    output::{Cell, Table},
};

#[derive(Args)]
pub struct Sessions {
    #[command(subcommand)]
    action: Option<Action>,
    /// Ask only this node's agent
    #[arg(long, global = true, value_name = "NAME", value_parser = nodescope_client::target::node_name)]
    node: Option<String>,
    #[command(flatten)]
    list: ListFlags,
}

#[derive(Subcommand)]
enum Action {
    /// End a session. Another user's needs `exec` on its node
    #[command(alias = "kill")]
    End {
        /// The session's id, from the list
        id: String,
    },
}

fn row(session: &Session) -> [Cell; 10] {
    let age = |seconds| units::age(Duration::from_secs(seconds));
    let pod = session.namespace.as_ref().zip(session.pod.as_ref());
    [
        Cell::new(&session.id),
        Cell::new(&session.node),
        Cell::new(&session.user),
        Cell::new(format!("{} {}", session.kind, session.options.as_deref().unwrap_or_default()).trim()),
        Cell::maybe(pod.map(|(namespace, name)| format!("{namespace}/{name}"))),
        Cell::new(age(session.age_seconds)),
        Cell::maybe(session.seconds_left.map(age)),
        Cell::new(units::bytes(session.bytes_in)),
        Cell::new(units::bytes(session.bytes_out)),
        Cell::new(command_line(&session.detail)),
    ]
}

fn table(sessions: &[Session]) -> Table {
    Table::new(&["ID", "NODE", "USER", "KIND", "POD", "AGE", "LEFT", "IN", "OUT", "DETAIL"])
        .rows(sessions.iter().map(row))
}

impl Sessions {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self.action {
            Some(Action::End { id }) => {
                let node = sessions::end(client, self.node.as_deref(), &id).await?;
                output::notice(format_args!("ended session {id} on {node}"));
                Ok(0)
            }
            None => {
                let list = sessions::list(client, self.node.as_deref()).await?;
                output::list::print_list(&list, self.list.format(), "no session is running", |sessions| {
                    table(sessions).styled(self.list.style(), &["IN", "OUT", "LEFT", "AGE"])
                })
            }
        }
    }
}
