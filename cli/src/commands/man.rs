//! `man`: writes the manual pages.

use std::{fs, path::PathBuf};

use clap::{Args, CommandFactory};

use crate::{
    args::Cli,
    error::{Context, Result},
};

#[derive(Args)]
pub struct Man {
    /// Where to write them
    folder: PathBuf,
}

impl Man {
    pub fn run(self) -> Result<u8> {
        let commands = Cli::command().mut_subcommands(super::examples::append);
        let written = fs::create_dir_all(&self.folder).and_then(|()| clap_mangen::generate_to(commands, &self.folder));
        written.context(format_args!("cannot write to {}", self.folder.display())).map(|()| 0)
    }
}
