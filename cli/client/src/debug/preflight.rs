//! Finds out whether a command can start in a container, without running it.

use serde_json::Value;

use super::{program::escape_variables, sharing};
use crate::objects::Fields;

/// The exit status of `preflight.sh` if its first check fails.
const FIRST_FAILURE: u8 = 10;
/// Shells whose `-n` and `command -v` are known to run nothing.
const SHELLS: [&str; 4] = ["sh", "ash", "dash", "bash"];
/// Where a container names the other commands whose failure ends it.
const HOOKS: [&str; 3] = ["/lifecycle/postStart", "/livenessProbe", "/startupProbe"];

#[derive(Clone, Debug, PartialEq, Eq)]
enum Check {
    /// The program exists.
    Program(String),
    /// The shell can parse the script.
    Syntax { shell: String, script: String },
    /// The shell knows the first word of a script.
    Command { shell: String, name: String },
}

/// What must hold for a container's commands to start.
#[derive(Clone, Debug, Default)]
pub struct Preflight {
    checks: Vec<Check>,
}

fn is_plain_word(word: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_./-".contains(c);
    !word.is_empty() && !word.starts_with('-') && word.chars().all(is_plain)
}

/// The program that a script starts with, if that is certain without running the script.
fn first_command(script: &str) -> Option<&str> {
    // A script with alternatives may expect its first command to fail.
    if script.contains("||") {
        return None;
    }
    let mut words = script.split_whitespace().skip_while(|word| *word == "exec");
    let name = words.next()?.trim_end_matches(';');
    let defines_function = words.next().is_some_and(|word| word.starts_with('('));
    (is_plain_word(name) && !defines_function).then_some(name)
}

/// The command that a wrapper such as `env` or `tini` runs, unless an option or a new PATH makes that uncertain.
fn wrapped_command(words: &[String]) -> Option<&[String]> {
    let (wrapper, rest) = words.split_first()?;
    let skipped = match wrapper.rsplit('/').next()? {
        "env" => rest
            .iter()
            .take_while(|word| word.contains('=') && !word.starts_with(['-', '$']) && !word.starts_with("PATH="))
            .count(),
        "nice" | "nohup" | "setsid" | "tini" | "dumb-init" => usize::from(rest.first()? == "--"),
        _ => return None,
    };
    let command = &rest[skipped..];
    is_plain_word(command.first()?).then_some(command)
}

fn words_of(list: &Value) -> impl Iterator<Item = String> {
    list.items().iter().map(|word| word.text().to_owned())
}

impl Preflight {
    /// For the words of one command, which would run in `container` of the pod with this `spec`.
    pub fn of_command(words: &[String], container: &Value, spec: &Value) -> Self {
        let mut preflight = Self::default();
        preflight.add(words, container, spec);
        preflight
    }

    /// For the commands in a container's spec. The words are left for the kubelet to expand.
    pub fn of_container(container: &Value, spec: &Value) -> Self {
        let mut preflight = Self::default();
        if !container["command"].items().is_empty() {
            let words = Vec::from_iter(words_of(&container["command"]).chain(words_of(&container["args"])));
            preflight.add(&words, container, spec);
        }
        for hook in HOOKS.iter().filter_map(|hook| container.pointer(hook)) {
            let words = Vec::from_iter(words_of(&hook["exec"]["command"]).map(|word| escape_variables(&word)));
            preflight.add(&words, container, spec);
        }
        preflight
    }

    fn add(&mut self, words: &[String], container: &Value, spec: &Value) {
        let can_be_seen = |program: &str| !sharing::may_be_filled_later(program, container, spec);
        let Some(program) = words.first().filter(|program| can_be_seen(program)) else { return };
        self.checks.push(Check::Program(program.clone()));
        if let Some(command) = wrapped_command(words) {
            return self.add(command, container, spec);
        }
        if let [shell, flags, script, ..] = words
            && SHELLS.contains(&shell.rsplit('/').next().unwrap_or_default())
            && matches!(flags.as_str(), "-c" | "-ec" | "-xc" | "-euc" | "-exc" | "-euxc")
            && !script.starts_with('-')
        {
            // Bash parses some scripts only after it has run their `shopt`.
            if !script.contains("shopt") {
                self.checks.push(Check::Syntax { shell: shell.clone(), script: script.clone() });
            }
            if let Some(name) = first_command(script).filter(|name| can_be_seen(name)) {
                self.checks.push(Check::Command { shell: shell.clone(), name: name.into() });
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.checks.is_empty()
    }

    /// The arguments of `preflight.sh`.
    pub fn arguments(&self) -> Vec<String> {
        let arguments = self.checks.iter().flat_map(|check| match check {
            Check::Program(program) => ["program", program, ""],
            Check::Syntax { shell, script } => ["syntax", shell, script],
            Check::Command { shell, name } => ["command", shell, name],
        });
        arguments.map(String::from).collect()
    }

    /// What is wrong, given the exit status of `preflight.sh`.
    pub fn failure(&self, status: u8) -> Option<String> {
        let check = status.checked_sub(FIRST_FAILURE).and_then(|index| self.checks.get(usize::from(index)));
        match check {
            _ if status == 0 => None,
            Some(Check::Program(name) | Check::Command { name, .. }) => {
                Some(format!("its image has no program {name:?}"))
            }
            Some(Check::Syntax { shell, .. }) => Some(format!("the script for {shell} has a syntax error")),
            None => Some(format!(
                "the script that looks for its program exited with status {status}; the image may be for another processor"
            )),
        }
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::process::Command;

    use serde_json::json;

    use super::*;
    use crate::pod_exec::scripts::{Script, Shell};

    fn failure_of(mut container: Value) -> Option<String> {
        container["volumeMounts"] = json!([{"name": "scratch", "mountPath": "/filled"}]);
        let preflight = Preflight::of_container(&container, &json!({"volumes": [{"name": "scratch", "emptyDir": {}}]}));
        let words = Script::Preflight.command(Shell::Sh, &preflight.arguments());
        let status = Command::new(&words[0]).args(&words[1..]).status().unwrap();
        preflight.failure(status.code().unwrap().try_into().unwrap())
    }

    #[test]
    fn a_command_that_can_start_passes_and_is_not_run() {
        let folder = tempfile::tempdir().unwrap();
        let touch = format!("touch {}/ran", folder.path().display());
        for script in [&touch, "while :; do :; done", "A=1 absent", "f () { :; }; f", "absent || :", "/filled/app"] {
            assert_eq!(failure_of(json!({"command": ["sh", "-c"], "args": [script]})), None, "{script}");
        }
        for program in ["false", "/bin/false", "/filled/by-an-init-container"] {
            assert_eq!(failure_of(json!({"command": [program]})), None, "{program}");
        }
        for wrapped in [["env", "PATH=/opt", "absent"], ["env", "-u", "absent"], ["env", "A=1", "true"]] {
            assert_eq!(failure_of(json!({"command": wrapped})), None, "{wrapped:?}");
        }
        assert!(!folder.path().join("ran").exists());
    }

    #[test]
    fn a_missing_program_is_named() {
        for container in [
            json!({"command": ["absent", "100"]}),
            json!({"command": ["env", "A=1", "nice", "absent"]}),
            json!({"command": ["sh", "-c", "absent 100"]}),
            json!({"command": ["/bin/sh", "-ec", "exec absent"]}),
            json!({"command": ["true"], "lifecycle": {"postStart": {"exec": {"command": ["absent"]}}}}),
        ] {
            assert_eq!(failure_of(container).unwrap(), "its image has no program \"absent\"");
        }
        assert!(failure_of(json!({"command": ["/"]})).is_some());
        assert!(failure_of(json!({"command": ["sh", "-c", "if true"]})).unwrap().contains("syntax error"));
    }
}
