//! Lists processes with their pods and containers.

use std::{collections::HashMap, io::Read, sync::mpsc, thread, time::Duration};

use bytes::Bytes;
use nodescope_proto::v1::{PodTarget, Process};
use procfs::{Current, FromRead, Uptime, process::Stat};

use crate::{
    fault::{Attempt, Result},
    node::{Host, Inventory, Placement, process, users},
};

const MAX_COMMAND_BYTES: usize = 4096;
/// Reading a command line waits for the process's memory lock, which a hung process may hold for good.
const COMMAND_PATIENCE: Duration = Duration::from_secs(1);

struct Reader<'a> {
    inventory: &'a Inventory,
    user_names: HashMap<u32, String>,
    uptime_ms: u64,
    ticks_per_second: u64,
    page_bytes: u64,
}

fn read_file(process: &procfs::process::Process, name: &str, limit: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(2048);
    process.open_relative(name).ok()?.take(limit as u64).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The numbers on one line of a `status` file.
fn numbers<'a>(status: &'a str, key: &str) -> impl Iterator<Item = u32> + 'a {
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
    line.split_whitespace().filter_map(|number| number.parse().ok())
}

fn split_arguments(command_line: &[u8]) -> Vec<Bytes> {
    // Programs that rewrite their title pad it with zeros.
    let end = command_line.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let arguments = command_line[..end].split(|&byte| byte == 0).filter(|_| end > 0);
    arguments.map(Bytes::copy_from_slice).collect()
}

/// Reads the command line of a process in uninterruptible sleep, on a thread that can be left behind.
fn command_line_of_sleeper(process: &procfs::process::Process) -> Option<Vec<u8>> {
    let file = process.open_relative("cmdline").ok()?;
    let (sender, receiver) = mpsc::channel();
    let read = move || {
        let mut bytes = Vec::new();
        let _ = sender.send(file.take(MAX_COMMAND_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes));
    };
    thread::Builder::new().spawn(read).ok()?;
    receiver.recv_timeout(COMMAND_PATIENCE).ok()?.ok()
}

impl Reader<'_> {
    /// `None` if the process is not wanted, or ended while being read.
    fn read(&self, pid: i32, wanted: impl Fn(Option<&Placement>) -> bool, patient: &mut bool) -> Option<Process> {
        // Everything after this reads through the held folder, so it fails if the pid is reused.
        let process = procfs::process::Process::new(pid).ok()?;
        let placement = Placement::of(pid);
        if !wanted(placement.as_ref()) {
            return None;
        }
        let stat = Stat::from_read(&read_file(&process, "stat", 4096)?[..]).ok()?;
        let status = read_file(&process, "status", 1 << 20)?;
        let status = String::from_utf8_lossy(&status);
        let mut command_line = match stat.state {
            // After one has hung, the rest are not waited for.
            'D' => patient.then(|| command_line_of_sleeper(&process)).flatten().unwrap_or_else(|| {
                *patient = false;
                Vec::new()
            }),
            _ => read_file(&process, "cmdline", MAX_COMMAND_BYTES + 1)?,
        };
        let arguments_truncated = command_line.len() > MAX_COMMAND_BYTES;
        command_line.truncate(MAX_COMMAND_BYTES);
        let uid = numbers(&status, "Uid:").nth(1)?;
        let in_container = placement.as_ref().is_some_and(|placement| placement.container_id.is_some());
        let milliseconds = |ticks: u64| ticks.saturating_mul(1000) / self.ticks_per_second;
        Some(Process {
            pid: pid.unsigned_abs(),
            parent_pid: stat.ppid.unsigned_abs(),
            // The second level, if there is one, is the container's. Deeper ones are of its own making.
            container_pid: numbers(&status, "NSpid:").take(2).last().filter(|_| in_container),
            uid,
            user: self.user_names.get(&uid).filter(|_| !in_container).cloned().unwrap_or_default(),
            state: stat.state.into(),
            cpu_ms: milliseconds(stat.utime + stat.stime),
            age_ms: self.uptime_ms.saturating_sub(milliseconds(stat.starttime)),
            resident_bytes: stat.rss * self.page_bytes,
            threads: u32::try_from(stat.num_threads).unwrap_or_default(),
            name: stat.comm.into(),
            arguments: split_arguments(&command_line),
            arguments_truncated,
            owner: placement.map(|placement| self.inventory.owner(&placement)),
        })
    }
}

/// Gives `each` the processes of `pod`, or of the whole node, until it returns false.
pub fn list(
    host: &Host,
    inventory: &Inventory,
    pod: Option<&PodTarget>,
    mut each: impl FnMut(Process) -> bool,
) -> Result<()> {
    let belongs = pod.map(|pod| process::membership(inventory, pod)).transpose()?;
    let wanted = |placement: Option<&Placement>| belongs.as_ref().is_none_or(|belongs| placement.is_some_and(belongs));
    let uptime = Uptime::current().map_err(std::io::Error::other).attempting("read the uptime")?;
    let reader = Reader {
        inventory,
        user_names: users::accounts(host).into_iter().rev().map(|account| (account.uid, account.name)).collect(),
        uptime_ms: (uptime.uptime * 1000.0) as u64,
        ticks_per_second: procfs::ticks_per_second().max(1),
        page_bytes: procfs::page_size(),
    };
    let mut patient = true;
    process::pids()?.into_iter().filter_map(|pid| reader.read(pid, wanted, &mut patient)).all(&mut each);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_keep_empty_ones_but_not_padding() {
        assert_eq!(split_arguments(b"a\0\0b c\0\0\0"), ["a", "", "b c"]);
        assert!(split_arguments(b"").is_empty());
    }
}
