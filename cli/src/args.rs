//! The command line: the flags that every command has, and the list of commands.

use std::{path::PathBuf, sync::Arc, time::Duration};

use clap::{Args, CommandFactory, FromArgMatches, Parser};

use crate::{
    commands::Command,
    connect::{Fallback, Remote, Route},
};

/// The status with which `shell` and `debug` report a failure of nodescope itself.
pub const SESSION_FAILED: u8 = 125;
/// The status of other commands on any error.
pub const FAILED: u8 = 2;
/// The status of a command that looked for a fault and found one.
pub const FOUND_FAULT: u8 = 1;

/// Debug any Kubernetes node or pod: no SSH, no tools in the image, nothing left behind.
#[derive(Parser)]
#[command(name = "nodescope", version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub globals: Globals,
}

impl Cli {
    /// As a kubectl plugin, its help names it as the user does.
    pub fn from_command_line() -> Result<Self, clap::Error> {
        let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
        let is_plugin = program.file_stem().is_some_and(|name| name == "kubectl-nodescope");
        let command = Self::command().bin_name(if is_plugin { "kubectl nodescope" } else { "nodescope" });
        Self::from_arg_matches(&command.try_get_matches()?)
    }
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Cluster options")]
pub struct Globals {
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE", overrides_with = "kubeconfig")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME", overrides_with = "context")]
    pub context: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, global = true, value_name = "NAME", overrides_with = "namespace")]
    pub namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// Impersonate this user
    #[arg(long = "as", global = true, value_name = "USER", overrides_with = "as_user")]
    pub as_user: Option<String>,
    /// Impersonate this group as well; may be repeated
    #[arg(long, global = true, value_name = "GROUP")]
    pub as_group: Vec<String>,
    /// How long to wait for one request to the API server; 0 waits for ever [default: 30s]
    #[arg(long, global = true, value_name = "TIME", value_parser = duration, overrides_with = "request_timeout")]
    pub request_timeout: Option<Duration>,
    /// Reach agents by this route only [default: whichever answers first]
    #[arg(long, global = true, env = "NODESCOPE_ROUTE", value_name = "ROUTE")]
    pub route: Option<Route>,
    #[command(flatten)]
    pub fallback: Fallback,
    /// Set by a command that runs others, so that they share its login and any agent that it starts.
    #[arg(skip)]
    pub remote: Option<Arc<Remote>>,
}

impl Globals {
    /// For a command that must never start a pod.
    pub fn without_fallback(&self) -> Self {
        Self { fallback: Fallback { no_fallback: true, ..Fallback::default() }, ..self.clone() }
    }
}

/// A length of time such as `90s` or `1h30m`. As in kubectl, a bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);
    // humantime panics on a sum of exactly 2^64 seconds, which text this short cannot reach.
    let is_short = text.len() <= 64
        && text.split(|c: char| !c.is_numeric() && !c.is_whitespace()).all(|number| number.trim().len() <= 11);
    let parsed = text.parse().map(Duration::from_secs).ok();
    parsed
        .or_else(|| is_short.then(|| humantime::parse_duration(text).ok())?)
        .filter(|time| *time <= TEN_YEARS)
        .ok_or("give a time such as 500ms, 30s or 5m".into())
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
            "shell" | "debug" => return SESSION_FAILED,
            flag if takes_value(flag) => drop(words.next()),
            command if cli.find_subcommand(command).is_some() => break,
            _ => {}
        }
    }
    FAILED
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn the_definitions_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn times_are_read_as_kubectl_reads_them() {
        for (text, milliseconds) in [("0", 0), ("2", 2000), ("250ms", 250), ("1m30s", 90_000), ("1.5s", 1500)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in ["", "-1", "soon", "18446744073709551615", "18446744073709551615s 1000000000ns"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn fuzz_durations() {
        fuzz(["2", "1m30s", "1.5h", "1s 1000000000ns"]).rounds(2000).text(|text| {
            let Ok(time) = duration(text) else { return };
            assert_eq!(duration(&format!("{}s {}ns", time.as_secs(), time.subsec_nanos())), Ok(time));
        });
    }
}
