use std::{
    fs,
    process::{Command, Output},
};

use tempfile::TempDir;

use super::*;

/// Runs a script in a session of its own, as a runtime does. `sleep` is a shell function, so that no time passes.
fn run(script: Script, shell: Shell, sleep: &str, arguments: &[&str]) -> Command {
    let mut words = script.command(shell, &Vec::from_iter(arguments.iter().map(|word| word.to_string())));
    let text = words.iter().position(|word| word == "-c").unwrap() + 1;
    words[text] = format!("sleep() {{ {sleep}; }}\n{}", words[text]);
    let mut command = Command::new("setsid");
    command.args(["--fork", "--wait"]).args(words);
    command
}

/// The keep-alive script's status, and how many seconds it waited. `each_second` can write the lease `$file` at second `$now`.
fn keep_alive(each_second: &str) -> (Option<i32>, usize) {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("lease");
    fs::write(&file, "").unwrap();
    let sleep = format!("now=$((now + 1)); echo; {each_second}");
    let mut script = run(Script::KeepAlive, Shell::Sh, &sleep, &[file.to_str().unwrap()]);
    let Output { status, stdout, .. } = script.env("file", &file).output().unwrap();
    assert_eq!(fs::read(file).unwrap(), b"");
    (status.code(), stdout.len())
}

#[test]
fn the_keep_alive_script_ends_whatever_becomes_of_its_lease() {
    let never_taken = ":";
    assert_eq!(keep_alive(never_taken), (Some(125), 60));
    let alive_but_not_renewed = r#"echo "lease $$ 0" >"$file""#;
    assert_eq!(keep_alive(alive_but_not_renewed), (Some(125), 61));
    let process_gone = r#"echo "lease 99999999 0" >"$file""#;
    assert_eq!(keep_alive(process_gone), (Some(125), 2));
    let renewed_then_released =
        r#"if [ $now -lt 200 ]; then echo "lease $$ $((now / 10))"; else echo "exit 7"; fi >"$file""#;
    assert_eq!(keep_alive(renewed_then_released), (Some(7), 200));
    let released_as_busybox_is_removed = r#"echo "exit 7" >"$file"; false"#;
    assert_eq!(keep_alive(released_as_busybox_is_removed), (Some(7), 1));
    assert_eq!(keep_alive("false"), (Some(127), 1));
}

#[test]
fn the_marker_follows_the_work_that_the_command_left_running() {
    for shell in [Shell::Sh, Shell::Bash] {
        let folder = TempDir::new().unwrap();
        // The work goes on only once the script waits for it.
        let work = "(read -r _ <go; echo late) & echo $status; exit 3";
        assert!(Command::new("mkfifo").arg(folder.path().join("go")).status().unwrap().success());
        let sleep = "[ -n \"$told\" ] || echo >go; told=yes; [ $1 = 60 ] || command sleep 0.2";
        let mut marked = run(Script::MarkEnd, shell, sleep, &["MARKER", "sh", "-c", work]);
        let output = marked.current_dir(&folder).env("status", "early").output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "early\nlate\n\x1eMARKER003", "{shell:?}");
    }
}

#[test]
fn giving_up_on_idle_work_is_never_a_success() {
    for (own, status) in [("0", "125"), ("7", "007")] {
        let work = format!("sleep 100 >&- 2>&- & exit {own}");
        let end_the_work = "[ $1 != 60 ] || kill 0";
        let output = run(Script::MarkEnd, Shell::Sh, end_the_work, &["MARKER", "sh", "-c", &work]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), format!("\x1eMARKER{status}"));
        assert!(String::from_utf8_lossy(&output.stderr).contains("giving up"));
    }
}

#[test]
fn a_command_that_signals_its_group_has_its_own_status_and_output() {
    let output = run(Script::MarkEnd, Shell::Sh, ":", &["MARKER", "sh", "-c", "kill 0"]).output().unwrap();
    assert_eq!([output.stdout, output.stderr], [b"\x1eMARKER143", b"\x1eMARKER143"]);
}

#[test]
fn every_variable_reaches_the_command_whichever_the_shell() {
    let value = "it's $HOME\n`x` \\ \"\n";
    for shell in [Shell::Sh, Shell::Bash] {
        let mut marked = run(Script::MarkEnd, shell, ":", &["MARKER", "printenv", "a.b", "1-c", "TEXT"]);
        let output = marked.envs([("a.b", value), ("1-c", ""), ("TEXT", "a\nb.c=d")]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), format!("{value}\n\na\nb.c=d\n\x1eMARKER000"), "{shell:?}");
    }
    let checked = run(Script::CheckShell, Shell::Bash, ":", &[]).env("a.b", value).output().unwrap();
    assert!(checked.status.success());
}

#[test]
fn a_file_may_grow_while_it_is_sent_but_not_shrink() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("log");
    let succeeds_after = |change: &str| {
        fs::write(&file, "whole").unwrap();
        let stand_in = format!(r#":; }}; cat() {{ command cat "$1"; {change}"#);
        run(Script::SendFiles, Shell::Sh, &stand_in, &[file.to_str().unwrap()]).output().unwrap().status.success()
    };
    assert_eq!([":", r#"echo more >>"$1""#, r#": >"$1""#].map(succeeds_after), [true, true, false]);
}
