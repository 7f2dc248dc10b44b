use clap::{Args, CommandFactory};

use crate::{args::Cli, error::Result, output};

#[derive(Args)]
pub struct Completion {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

impl Completion {
    pub fn run(self) -> Result<u8> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "nodescope", &mut script);
        output::print(String::from_utf8_lossy(&script)).map(|()| 0)
    }
}
