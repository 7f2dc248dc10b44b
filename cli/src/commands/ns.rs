//! `ns`: Linux namespaces, with the pods that share each.

use clap::{Args, builder::PossibleValuesParser};
use nodescope_client::{Client, error::Result, ns};
use nodescope_proto::{json::word, v1::NamespaceKind};

use crate::{
    args::{ListFlags, TargetsOrAll},
    output,
};

#[derive(Args)]
pub struct Ns {
    #[command(flatten)]
    list: ListFlags,
    /// Only these kinds
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(["cgroup", "ipc", "mnt", "net", "pid", "time", "user", "uts"]))]
    kind: Vec<String>,
    #[command(flatten)]
    selection: TargetsOrAll,
}

impl Ns {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let every_kind = (1..).map_while(|number| NamespaceKind::try_from(number).ok());
        let kinds = Vec::from_iter(every_kind.filter(|kind| self.kind.contains(&word(kind))));
        let namespaces = ns::list(client, &self.selection, &kinds).await?;
        output::list::print_listing(&namespaces, self.list.format(), "no namespace matches", |out| {
            output::ns::write_table(out, &namespaces, self.list.style())
        })
    }
}
