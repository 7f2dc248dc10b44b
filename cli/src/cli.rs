//! The whole command line: a command, and the flags that every command has.

use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser};
use nodescope_proto::SESSION_FAILED;

use crate::{
    args::{Globals, switches},
    commands::Command,
    examples,
    status::FAILED,
};

const FIRST_STEPS: &str = "\
In an incident, start with `nodescope why`. `nodescope COMMAND -h` has each command's flags and examples. \
The exit status is 1 when a command finds a fault, and 2 on an error. shell, exec and debug exit as their command does.";

/// The flags of every command that `-h` shows. `--help` has the rest.
const EVERYDAY_FLAGS: [&str; 3] = ["context", "namespace", "all_namespaces"];

/// Debug any Kubernetes node or pod: no SSH, no tools in the image, nothing left behind.
#[derive(Parser)]
#[command(name = "nodescope", version, max_term_width = 110, after_help = FIRST_STEPS)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub globals: Globals,
}

impl Cli {
    /// The commands as help shows them.
    fn documented() -> clap::Command {
        let shorten = |flag: clap::Arg| {
            let is_everyday = EVERYDAY_FLAGS.contains(&flag.get_id().as_str());
            flag.hide_short_help(!is_everyday)
        };
        Self::command().mut_args(shorten).mut_subcommands(examples::append)
    }

    /// As a kubectl plugin, its help names it as the user does.
    pub fn from_command_line() -> Result<Self, clap::Error> {
        let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
        let is_plugin = program.file_stem().is_some_and(|name| name == "kubectl-nodescope");
        let command = Self::documented().bin_name(if is_plugin { "kubectl nodescope" } else { "nodescope" });
        let mut words = switches::without_values(&command, std::env::args_os());
        // Wireshark knows of no commands.
        if words
            .get(1)
            .and_then(|word| word.to_str())
            .is_some_and(|word| word.starts_with("--extcap-") || word == "--capture")
        {
            words.insert(1, "extcap".into());
        }
        Self::from_arg_matches(&command.try_get_matches_from(words)?)
    }
}

/// The status for a failure of the command on this command line, even if the rest of it does not parse.
pub fn failure_status() -> u8 {
    let cli = Cli::command();
    let takes_value = |word: &str| {
        let spelled = |flag: &clap::Arg| {
            flag.get_long().is_some_and(|long| word == format!("--{long}"))
                || flag.get_short().is_some_and(|short| word == format!("-{short}"))
        };
        cli.get_arguments().any(|flag| spelled(flag) && flag.get_action().takes_values())
    };
    let mut words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    while let Some(word) = words.next() {
        match word.as_str() {
            "shell" | "exec" | "debug" => return SESSION_FAILED,
            flag if takes_value(flag) => drop(words.next()),
            command if cli.find_subcommand(command).is_some() => break,
            _ => {}
        }
    }
    FAILED
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definitions_are_consistent() {
        Cli::documented().debug_assert();
    }

    #[test]
    fn short_help_has_examples_and_leaves_rare_flags_to_the_long() {
        let help = |flag| Cli::documented().try_get_matches_from(["nodescope", "ps", flag]).unwrap_err().to_string();
        let shown = |flag| ["nodescope ps node/", "--namespace", "--as-group"].map(|text| help(flag).contains(text));
        assert_eq!((shown("-h"), shown("--help")), ([true, true, false], [true; 3]));
    }
}
