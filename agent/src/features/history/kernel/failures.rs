//! The last different calls that have failed in one run of a container.

use std::{collections::VecDeque, net::SocketAddr};

use nodescope_proto::{
    json::{from_bytes, word},
    mask::Masker,
    v1::FailedCall,
};

use crate::{
    features::snoop::{calls, flows, processes},
    linux::bpf::records::{Header, Record, TcpStep},
};

const CALLS_KEPT: usize = 20;
const MAX_TARGET_CHARS: usize = 300;
/// Past these, paths cannot be masked, and so are withheld.
const MAX_ENVIRONMENTS: usize = 64;
const MAX_KNOWN_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Failures {
    /// Oldest first, each with the time of its last failure. Their paths are not masked yet.
    calls: VecDeque<(u64, FailedCall)>,
    /// Has the environment of each program that the run has started.
    masker: Masker,
    has_first_program: bool,
    has_unknown_environment: bool,
}

/// The call, and its path or address.
fn describe(record: &Record) -> Option<(String, String)> {
    let unmasked = Masker::unless(true);
    match record {
        Record::FailedExec(call) => Some(("execve".into(), calls::failed_exec(call, &unmasked).path)),
        Record::File(call) => calls::file(call, 0, &unmasked).map(|file| (file.call, file.path.unwrap_or_default())),
        Record::Tcp(tcp) => {
            let end = match tcp.step()? {
                TcpStep::Connect => &tcp.peer,
                TcpStep::Bind | TcpStep::Accept => &tcp.local,
                _ => return None,
            };
            Some((word(flows::tcp(tcp)?.operation()), SocketAddr::new(end.ip()?, end.port).to_string()))
        }
        _ => None,
    }
}

impl Failures {
    pub fn add(&mut self, header: &Header, record: &Record) {
        if let Record::Exec(exec) = record {
            self.has_first_program |= exec.parent.is_in_same_cgroup == 0;
            let has_room = self.masker.environments() < MAX_ENVIRONMENTS && self.masker.known_bytes() < MAX_KNOWN_BYTES;
            match exec.arguments_and_environment.filter(|_| has_room) {
                Some((_, variables)) => self.masker = self.masker.with_environment(variables.split(|&byte| byte == 0)),
                None => self.has_unknown_environment = true,
            }
        }
        let Some((call, target)) = describe(record).filter(|_| header.error != 0) else { return };
        let command = processes::command(&header.process.command);
        let mut failed =
            FailedCall { command, call, target, error: calls::error_name(header.error), ..Default::default() };
        let is_same =
            |it: &FailedCall| (&it.target, &it.call, &it.error) == (&failed.target, &failed.call, &failed.error);
        let earlier = self.calls.iter().rposition(|(_, it)| is_same(it)).and_then(|index| self.calls.remove(index));
        failed.count = 1 + earlier.map_or(0, |(_, earlier)| earlier.count);
        self.calls.push_back((header.time, failed));
        self.calls.drain(..self.calls.len().saturating_sub(CALLS_KEPT));
    }

    /// Whether the run was seen from its first instruction.
    pub fn is_from_start(&self) -> bool {
        self.has_first_program || self.calls.iter().any(|(_, call)| call.call == "execve")
    }

    /// `end` is when the run ended, on the kernel programs' clock. `environment` is what the runtime gave it.
    pub fn finish(self, end: u64, environment: Option<Vec<String>>) -> Vec<FailedCall> {
        let masker = match environment {
            _ if self.has_unknown_environment => Masker::withholding(),
            Some(variables) => self.masker.with_environment(variables.iter().map(String::as_bytes)),
            None if self.has_first_program => self.masker,
            None => Masker::withholding(),
        };
        let finish = |(time, mut call): (u64, FailedCall)| {
            if call.target.parse::<SocketAddr>().is_err() {
                call.target = from_bytes(&masker.path(call.target.as_bytes()));
            }
            if let Some((cut, _)) = call.target.char_indices().nth(MAX_TARGET_CHARS) {
                call.target.replace_range(cut.., "…");
            }
            FailedCall { before_microseconds: end.saturating_sub(time) / 1000, ..call }
        };
        self.calls.into_iter().map(finish).collect()
    }
}
