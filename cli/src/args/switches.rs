//! kubectl takes `--follow=true` and `--follow=false` for every flag that has no value.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command};

/// As Go's `ParseBool` reads it.
fn truth(value: &str) -> Option<bool> {
    match value {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

fn is_switch_named(flag: &Arg, name: &str) -> bool {
    let mut longs = flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default());
    let is_named =
        longs.any(|long| name == format!("--{long}")) || flag.get_short().is_some_and(|it| name == format!("-{it}"));
    is_named && matches!(flag.get_action(), ArgAction::SetTrue)
}

/// Writes a switch that is given as true without its value, and leaves out one that is false. Then it also conflicts
/// with nothing.
pub fn without_values(program: &Command, words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut command = None;
    let mut is_past_flags = false;
    let rewrite = |word: OsString| {
        is_past_flags |= word == "--";
        command = command.or(program.find_subcommand(&word));
        let given = word.to_str().and_then(|word| word.split_once('=')).filter(|_| !is_past_flags);
        let mut flags = program.get_arguments().chain(command.into_iter().flat_map(Command::get_arguments));
        match given.filter(|(name, _)| flags.any(|flag| is_switch_named(flag, name))) {
            Some((name, value)) if truth(value).is_some() => (truth(value) == Some(true)).then(|| name.into()),
            _ => Some(word),
        }
    };
    words.into_iter().filter_map(rewrite).collect()
}

#[test]
fn only_the_commands_own_switches_lose_their_values() {
    let follow = Arg::new("follow").short('f').long("follow").action(ArgAction::SetTrue);
    let program = Command::new("n").subcommand(Command::new("logs").arg(follow).arg(Arg::new("tail").long("tail")));
    let line = "n logs -f=true --follow=false --tail=1 --follow=maybe -- -f=true".split(' ').map(OsString::from);
    assert_eq!(without_values(&program, line).join(" ".as_ref()), "n logs -f --tail=1 --follow=maybe -- -f=true");
}
