//! What to run, and how.

use std::time::Duration;

use bytes::Bytes;
use nodescope_proto::{
    MAX_REQUEST_BYTES, v1,
    v1::{Entry, ExitedRun, RunStart, Terminal},
};

use crate::{
    error::{Error, Result},
    files::Place,
};

/// What a request needs beside the words of its command.
const REQUEST_OVERHEAD_BYTES: usize = 4096;
/// What protobuf adds to each word.
const WORD_OVERHEAD_BYTES: usize = 4;

/// What to run, and how. The default is a shell with no terminal and no input.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The program and its arguments, which no shell parses again. With none, a shell runs.
    pub command: Vec<Bytes>,
    /// Which of the target's namespaces the command enters.
    pub entry: Entry,
    /// `USER[:GROUP]`, by name or number. With none, the container's own user runs the command.
    pub user: Option<String>,
    /// Whether to run as root with every capability, in a container.
    pub privileged: bool,
    /// The command is ended after this long.
    pub timeout: Option<Duration>,
    /// The terminal to give the command.
    pub terminal: Option<Terminal>,
    /// Whether the caller will send input. Otherwise the command's standard input is empty.
    pub stdin: bool,
    /// See [`Place::exited`].
    pub exited: Option<ExitedRun>,
    /// In a container, the folder to start in.
    pub folder: Option<String>,
}

impl Options {
    /// Runs these words, with the defaults for the rest.
    pub fn command(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let command = words.into_iter().map(|word| Bytes::copy_from_slice(word.as_ref())).collect();
        Self { command, ..Self::default() }
    }

    /// The same, in the run or on the claim that `place` stands for.
    pub fn at(self, place: &Place) -> Self {
        Self { exited: place.exited.clone(), folder: place.folder.clone(), ..self }
    }

    /// Whether it asks for other files than those at the running container's working folder.
    pub(super) fn is_elsewhere(&self) -> bool {
        self.folder.is_some() || self.exited.as_ref().is_some_and(|run| !run.container_id.is_empty())
    }

    /// The first message of a session.
    pub(super) fn to_request(&self, target: &v1::Target) -> Result<RunStart> {
        let command_bytes: usize = self.command.iter().map(|word| word.len() + WORD_OVERHEAD_BYTES).sum();
        if command_bytes > MAX_REQUEST_BYTES - REQUEST_OVERHEAD_BYTES {
            let error = Error::new("the command line is longer than the limit of 1 MiB");
            return Err(error.hint("pass the data on standard input"));
        }
        Ok(RunStart {
            target: Some(target.clone()),
            command: self.command.clone(),
            terminal: self.terminal.clone(),
            entry: self.entry.into(),
            // Rounded up, since 0 means no limit.
            timeout_ms: self.timeout.map_or(0, |time| time.as_nanos().div_ceil(1_000_000) as u64),
            user: self.user.clone().unwrap_or_default(),
            privileged: self.privileged,
            exited: self.exited.clone(),
            folder: self.folder.clone().unwrap_or_default(),
            ..Default::default()
        })
    }
}
