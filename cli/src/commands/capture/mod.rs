//! `nodescope capture`: packets as a file, as lines or as a summary.
//!
//! The client finds the targets and merges their packets. `run` hands those to the `sink`, which writes them on a
//! thread of its own.

mod decode;
mod extcap;
mod options;
mod run;
mod sink;
mod status_line;

pub use extcap::Extcap;
use nodescope_client::{Client, capture, capture::Interface, error::Result};
pub use options::Capture;

use crate::output::{Cell, Table, list::print_list};

fn interface_table(interfaces: &[Interface]) -> Table {
    let row = |interface: &Interface| {
        let state = if interface.up { "up" } else { "down" };
        [&interface.target, &interface.name, state, interface.link, &interface.addresses.join(" ")].map(Cell::new)
    };
    Table::new(&["TARGET", "INTERFACE", "STATE", "LINK", "ADDRESSES"]).rows(interfaces.iter().map(row))
}

impl Capture {
    pub async fn run(mut self, client: &Client) -> Result<u8> {
        if self.list_interfaces {
            let interfaces = capture::interfaces(client, &self.selection).await?;
            return print_list(&interfaces, self.output, "there is no interface", interface_table);
        }
        self.check()?;
        self.ascii |= self.dash_a_means_payloads(client.config());
        run::run(client, &self).await
    }
}
