//! The keep-alive script: a main process that only keeps the debug container running.
//!
//! A container's main process starts before anyone can attach, and its log merges and rewrites its output. A command
//! that is started beside the script afterwards has neither fault.

use serde_json::Value;

use super::{busybox::ShellSource, program::escape_variables};
use crate::{
    pod_exec::scripts::{BUSYBOX_FOLDER, BUSYBOX_PATH, Script, Shell},
    pods::unset,
};

/// Puts a script in place of the container's command.
pub fn set_script(container: &mut Value, script: Script, shell_source: &ShellSource, arguments: &[String]) {
    container["command"] =
        script.command(shell_source.shell(), arguments).iter().map(|word| escape_variables(word)).collect();
    ["args", "lifecycle", "stdin", "stdinOnce", "tty"].iter().for_each(|field| unset(container, field));
}

/// Makes the script the container's main process. If it is not `leased`, it stays as long as its pod.
pub fn install(container: &mut Value, leased: bool, shell_source: &ShellSource) {
    let (script, lease_file) = match shell_source {
        _ if !leased => (Script::KeepAliveForever, "/dev/null".into()),
        ShellSource::Agent => (Script::KeepAlive, format!("{BUSYBOX_FOLDER}/lease")),
        // Any user can write the termination log, even on a read-only root.
        _ => (Script::KeepAlive, container["terminationMessagePath"].as_str().unwrap_or("/dev/termination-log").into()),
    };
    set_script(container, script, shell_source, &[lease_file]);
}

pub fn is_in(container: &Value) -> bool {
    Script::KeepAlive.is_in(container)
}

/// The shell that runs the container's keep-alive script, or would.
pub fn shell_of(container: &Value) -> Shell {
    if container["command"][0] == BUSYBOX_PATH { Shell::Busybox } else { Shell::Sh }
}
