//! Lists processes with their pods and containers.

use std::{collections::HashMap, io::Read};

use bytes::Bytes;
use nodescope_proto::v1::{IdRange, Process};

use crate::{
    fault::Result,
    node::{Held, Sink, View, held::numbers, patient, users},
};

const MAX_COMMAND_BYTES: usize = 4096;

pub struct Reader<'a> {
    view: &'a View,
    user_names: HashMap<u32, String>,
    uptime_ms: u64,
    /// Set once a command line has hung, after which those of other sleepers are not waited for.
    impatient: bool,
}

pub fn milliseconds(ticks: u64) -> u64 {
    ticks.saturating_mul(1000) / rustix::param::clock_ticks_per_second().max(1)
}

pub fn split_arguments(command_line: &[u8]) -> Vec<Bytes> {
    // Programs that rewrite their title pad it with zeros.
    let end = command_line.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let arguments = command_line[..end].split(|&byte| byte == 0).filter(|_| end > 0);
    arguments.map(Bytes::copy_from_slice).collect()
}

/// Reads `uid_map` or `gid_map`.
pub fn id_map(process: &Held, name: &str) -> Vec<IdRange> {
    let range = |line| match numbers(line, "").collect::<Vec<_>>()[..] {
        [inside, host, count] => Some(IdRange { inside, host, count }),
        _ => None,
    };
    process.text(name).unwrap_or_default().lines().filter_map(range).collect()
}

fn id_inside(map: &[IdRange], id: u32) -> Option<u32> {
    map.iter().find_map(|range| id.checked_sub(range.host).filter(|&nth| nth < range.count)?.checked_add(range.inside))
}

/// Reads `cmdline` or `environ`. That waits for the process's memory lock, which a hung process may hold for good.
pub fn read_memory(process: &Held, name: &str, limit: usize) -> Option<Vec<u8>> {
    let file = process.file(name)?;
    let read = move || {
        let mut bytes = Vec::new();
        file.take(limit as u64).read_to_end(&mut bytes).map(|_| bytes)
    };
    patient::one(format!("memory of {}", process.pid), read)?.ok()
}

impl<'a> Reader<'a> {
    pub fn new(view: &'a View) -> Self {
        let accounts = users::accounts(&view.host).into_iter().rev();
        Self {
            view,
            user_names: accounts.map(|account| (account.uid, account.name)).collect(),
            uptime_ms: crate::node::uptime().as_millis() as u64,
            impatient: false,
        }
    }

    fn command_line(&mut self, process: &Held, may_hang: bool) -> Option<Vec<u8>> {
        if !may_hang {
            let mut buffer = [0; MAX_COMMAND_BYTES + 1];
            let length = process.file("cmdline")?.read(&mut buffer).ok()?;
            return Some(buffer[..length].into());
        }
        let read = (!self.impatient).then(|| read_memory(process, "cmdline", MAX_COMMAND_BYTES + 1)).flatten();
        self.impatient |= read.is_none() && process.stat().is_some();
        Some(read.unwrap_or_default())
    }

    /// `None` if the process ended while being read.
    pub fn read(&mut self, process: &Held) -> Option<Process> {
        let (stat, status) = (process.stat()?, process.text("status")?);
        // Any thread may hold the lock, and the state is only that of the first.
        let mut command_line = self.command_line(process, stat.state == 'D' || stat.threads > 1)?;
        let arguments_truncated = command_line.len() > MAX_COMMAND_BYTES;
        command_line.truncate(MAX_COMMAND_BYTES);
        let uid = numbers(&status, "Uid:").nth(1)?;
        let in_container = process.placement.as_ref().is_some_and(|placement| placement.container_id.is_some());
        Some(Process {
            pid: process.pid,
            parent_pid: stat.parent_pid,
            // The second level, if there is one, is the container's. Deeper ones are of its own making.
            container_pid: in_container.then(|| numbers(&status, "NStgid:").take(2).last()).flatten(),
            uid,
            container_uid: in_container.then(|| id_inside(&id_map(process, "uid_map"), uid)).flatten(),
            user: self.user_names.get(&uid).filter(|_| !in_container).cloned().unwrap_or_default(),
            state: stat.state.into(),
            cpu_ms: milliseconds(stat.cpu_ticks),
            age_ms: self.uptime_ms.saturating_sub(milliseconds(stat.start_ticks)),
            resident_bytes: numbers::<u64>(&status, "VmRSS:").next().unwrap_or(0) << 10,
            threads: stat.threads,
            name: stat.name.into(),
            arguments: split_arguments(&command_line),
            arguments_truncated,
            owner: self.view.owner(process),
        })
    }
}

pub fn list(view: &View, sink: &mut dyn Sink<Process>) -> Result<()> {
    let mut reader = Reader::new(view);
    view.processes()?.filter_map(|process| reader.read(&process)).try_for_each(|process| sink.item(process))?;
    if reader.impatient {
        sink.notice("a blocked process did not give its command line, so some show only their [name]".into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn arguments_keep_empty_ones_but_not_padding() {
        assert_eq!(split_arguments(b"a\0\0b c\0\0\0"), ["a", "", "b c"]);
        assert!(split_arguments(b"").is_empty());
    }

    #[test]
    fn a_host_id_maps_back_only_within_its_range() {
        let map = [IdRange { inside: 0, host: 131_072, count: 65_536 }];
        assert_eq!([131_072, 132_072, 196_608, 0].map(|id| id_inside(&map, id)), [Some(0), Some(1000), None, None]);
    }

    #[test]
    fn fuzz_command_lines() {
        fuzz([b"sh\0-c\0\0a b\0\0\0"]).bytes(|line| {
            let mut joined = split_arguments(line).join(&0);
            joined.resize(line.len(), 0);
            assert_eq!(joined, line);
        });
    }
}
