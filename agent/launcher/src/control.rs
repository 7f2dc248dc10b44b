//! The messages on a session's control socket: JSON, each after its length as four big-endian bytes.
//!
//! The agent sends one [`Job`], then any number of [`Order`]s. Closing its side ends the session.

use std::{
    ffi::OsString,
    io,
    io::{Read, Write},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// What to run.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Job {
    /// The program and its arguments. Empty starts a shell.
    pub command: Vec<OsString>,
    /// Shells to try in order. A name with no slash is looked up in PATH.
    pub shells: Vec<OsString>,
    /// Whether a shell reads the login profile.
    pub login: bool,
    /// Variables to set, on top of those inherited.
    pub environment: Vec<(OsString, OsString)>,
    /// Whether standard input is a terminal that should control the command.
    pub terminal: bool,
    /// Whether to give up the agent's protection from the OOM killer.
    pub reset_oom_score: bool,
    /// Whether to start the command just as a container runtime would: with no toolbox, and nothing added.
    pub like_runtime: bool,
    /// Whether the toolbox comes before the target's own programs in PATH, and not after them.
    pub toolbox_first: bool,
    /// Whether the command moves from the session's cgroup to the container's before it starts.
    pub joins_container: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Send this signal to the command's process group.
    Signal(i32),
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// The target has no program of this name, so the toolbox's runs.
    FromToolbox(String),
    /// The program was found, and has been started.
    Started,
    /// The session could not be set up.
    Failed(String),
    /// The container's runtime did not start the launcher.
    RuntimeFailed(String),
    /// The command ended with this shell status. `left_nothing` says that none of its processes still runs.
    Exited { status: u8, left_nothing: bool },
    /// The processes that the command left behind have ended by themselves.
    LeftoversEnded,
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = serde_json::to_vec(message)?;
    Ok([&u32::try_from(body.len()).map_err(io::Error::other)?.to_be_bytes(), &body[..]].concat())
}

pub fn send(mut socket: impl Write, message: &impl Serialize) -> io::Result<()> {
    socket.write_all(&encode(message)?)
}

/// Reads one message and not a byte more, because the socket may be handed to another process next.
pub fn receive<T: DeserializeOwned>(mut socket: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut body = Vec::new();
    socket.take(u32::from_be_bytes(length).into()).read_to_end(&mut body)?;
    Ok(serde_json::from_slice(&body)?)
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    /// A container can write to the socket.
    #[test]
    fn fuzz_reports() {
        let reports = [Report::Exited { status: 7, left_nothing: true }, Report::Failed("no".into()), Report::Started];
        fuzz(reports.map(|report| encode(&report).unwrap())).bytes(|bytes| {
            let Ok(report) = receive::<Report>(bytes) else { return };
            assert_eq!(receive::<Report>(&encode(&report).unwrap()[..]).unwrap(), report);
        });
    }
}
