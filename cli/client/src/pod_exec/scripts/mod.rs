//! The shell scripts that run in a container, and the shells that run them.

use serde_json::Value;

use crate::objects::Fields;

/// Where a container whose image has no shell finds busybox. `applets.sh` and `start_by_busybox.sh` have this path too.
pub const BUSYBOX_FOLDER: &str = "/.nodescope";
pub const BUSYBOX_PATH: &str = "/.nodescope/busybox";
/// The status of [`Script::CheckShell`] if the shell drops some variables.
pub const DROPS_VARIABLES: u8 = 3;

const PATH: &str = include_str!("path.sh");
const PREFLIGHT: &str = include_str!("preflight.sh");
const RUN: &str = include_str!("run.sh");
const VARIABLES: &str = include_str!("variables.sh");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shell {
    Sh,
    /// It passes on variables that dash drops, and most images whose `sh` is dash have it.
    Bash,
    /// Busybox's, in [`BUSYBOX_FOLDER`].
    Busybox,
}

/// Each script's file says what it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Script {
    KeepAlive,
    KeepAliveForever,
    Lease,
    MarkEnd,
    WaitForLog,
    CheckShell,
    Preflight,
    /// The same, for a main process, which will not have the toolbox that the agent adds to PATH.
    PreflightWithoutToolbox,
    Signal,
    SendFiles,
    ReceiveFiles,
}

impl Script {
    /// Its `$0`, which `ps` shows. Other releases recognize a script by it, so it must not change.
    fn name(self) -> &'static str {
        match self {
            Self::KeepAlive | Self::KeepAliveForever => "nodescope-holder",
            Self::Lease => "nodescope-lease",
            Self::MarkEnd => "nodescope",
            Self::WaitForLog => "nodescope-linger",
            Self::CheckShell => "nodescope-check",
            Self::Preflight | Self::PreflightWithoutToolbox => "nodescope-preflight",
            Self::Signal => "nodescope-signal",
            Self::SendFiles | Self::ReceiveFiles => "nodescope-copy",
        }
    }

    fn parts(self, shell: Shell) -> Vec<&'static str> {
        let (applets, starter) = match shell {
            Shell::Sh | Shell::Bash => ("", include_str!("start_by_shell.sh")),
            Shell::Busybox => (include_str!("applets.sh"), include_str!("start_by_busybox.sh")),
        };
        match self {
            Self::KeepAlive => vec![applets, include_str!("keep_alive.sh")],
            Self::KeepAliveForever => vec![applets, include_str!("keep_alive_forever.sh")],
            Self::Lease => vec![include_str!("lease.sh")],
            Self::MarkEnd => vec![applets, PATH, starter, VARIABLES, RUN, include_str!("mark_end.sh")],
            Self::WaitForLog => vec![applets, PATH, starter, VARIABLES, RUN, include_str!("wait_for_log.sh")],
            Self::CheckShell => vec![applets, VARIABLES, include_str!("check_shell.sh")],
            Self::Preflight => vec![PATH, PREFLIGHT],
            Self::PreflightWithoutToolbox => vec![r#"PATH=${PATH%":$NODESCOPE_TOOLBOX"}"#, PATH, PREFLIGHT],
            Self::Signal => vec![include_str!("signal.sh")],
            Self::SendFiles => vec![include_str!("send_files.sh")],
            Self::ReceiveFiles => vec![include_str!("receive_files.sh")],
        }
    }

    /// The command line that runs it. Comments are left out, since it goes into a URL or a pod's spec.
    pub fn command(self, shell: Shell, arguments: &[String]) -> Vec<String> {
        let program: &[&str] = match shell {
            Shell::Sh => &["sh"],
            // With -p, bash reads no start-up file that the environment names.
            Shell::Bash => &["bash", "-p"],
            Shell::Busybox => &[BUSYBOX_PATH, "sh"],
        };
        let lines = self.parts(shell).into_iter().flat_map(str::lines).map(str::trim);
        let text = Vec::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with('#'))).join("\n");
        let words = program.iter().copied().chain(["-c", &text, self.name()]);
        words.map(String::from).chain(arguments.iter().cloned()).collect()
    }

    /// Whether it is the container's main process.
    pub fn is_in(self, container: &Value) -> bool {
        container["command"].items().iter().any(|word| word == self.name())
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;
