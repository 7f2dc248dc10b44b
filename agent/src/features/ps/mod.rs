//! Lists processes with their pods and containers.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use nodescope_proto::{
    mask::{MASK, Masker},
    right::Right,
    v1::{IdRange, ListProcessesRequest, ListProcessesResponse, Process},
};

use crate::{
    access::sessions::session::Session,
    error::Result,
    features::{batches, sink::Sink, streams::Sender},
    linux::{proc_handle::ProcHandle, proc_text::numbers, process_memory::MemoryReader, users},
    pods::{environments::Environments, view::TargetView},
};

const MAX_COMMAND_BYTES: usize = 4096;
/// More is read than is shown, so that a credential across the cut is still seen whole.
pub const READ_COMMAND_BYTES: usize = 2 * MAX_COMMAND_BYTES;
/// The end of what was read may be the start of a credential that cannot be recognised.
const UNSAFE_TAIL_BYTES: usize = 128;

pub struct ProcessReader<'a> {
    view: &'a TargetView,
    user_names: HashMap<u32, String>,
    uptime_ms: u64,
    reveal: bool,
    memory: MemoryReader,
    environments: Environments,
    /// Whether some arguments were left out because they could not be masked.
    withheld: bool,
}

pub fn milliseconds(ticks: u64) -> u64 {
    ticks.saturating_mul(1000) / procfs::ticks_per_second().max(1)
}

pub fn split_arguments(command_line: &[u8]) -> Vec<Bytes> {
    // Programs that rewrite their title pad it with zeros.
    let end = command_line.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let arguments = command_line[..end].split(|&byte| byte == 0).filter(|_| end > 0);
    arguments.map(Bytes::copy_from_slice).collect()
}

/// Reads `uid_map` or `gid_map`.
pub fn id_map(process: &ProcHandle, name: &str) -> Vec<IdRange> {
    let range = |line| match numbers(line, "").collect::<Vec<_>>()[..] {
        [inside, host, count] => Some(IdRange { inside, host, count }),
        _ => None,
    };
    process.text(name).unwrap_or_default().lines().filter_map(range).collect()
}

fn id_inside(map: &[IdRange], id: u32) -> Option<u32> {
    map.iter().find_map(|range| id.checked_sub(range.host).filter(|&nth| nth < range.count)?.checked_add(range.inside))
}

/// For masked text that was cut before it could be masked.
pub fn drop_unsafe_tail(masked: &mut Vec<u8>) {
    if !masked.ends_with(MASK.as_bytes()) {
        masked.truncate(masked.len().saturating_sub(UNSAFE_TAIL_BYTES));
    }
}

/// Masks a command line and then cuts it, so that its length says nothing of a credential's. True if it was cut.
pub fn masked_and_cut(command_line: &[u8], masker: &Masker) -> (Vec<u8>, bool) {
    let mut shown = masker.command_line(command_line);
    // A title is padded with zeros, which say how long the arguments were.
    shown.truncate(shown.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    let is_partly_read = command_line.len() == READ_COMMAND_BYTES && !command_line.ends_with(&[0, 0]);
    if is_partly_read {
        drop_unsafe_tail(&mut shown);
    }
    let is_cut = is_partly_read || shown.len() > MAX_COMMAND_BYTES;
    shown.truncate(MAX_COMMAND_BYTES);
    (shown, is_cut)
}

impl<'a> ProcessReader<'a> {
    /// With `reveal`, nothing is masked. The caller must have the right to that.
    pub fn new(view: &'a TargetView, reveal: bool) -> Self {
        let accounts = users::accounts(&view.host).into_iter().rev();
        Self {
            view,
            user_names: accounts.map(|account| (account.uid, account.name)).collect(),
            uptime_ms: crate::linux::process::uptime().as_millis() as u64,
            reveal,
            memory: MemoryReader::default(),
            environments: Environments::default(),
            withheld: false,
        }
    }

    /// What the processes read so far leave out.
    pub fn notices(&self) -> Vec<String> {
        let hung = "a blocked process did not give its command line, so some show only their [name]";
        let withheld = "some processes inherit more environment than can be masked, and show only their [name]; \
                        --reveal shows their arguments";
        let notices = [self.memory.has_hung.then_some(hung), self.withheld.then_some(withheld)];
        notices.into_iter().flatten().map(String::from).collect()
    }

    /// The process, and the masker for other text about it. `None` if it ended while being read.
    pub fn read(&mut self, process: &ProcHandle) -> Option<(Process, Masker)> {
        let stat = process.stat()?;
        let mut strings = self.memory.strings(process, &stat, READ_COMMAND_BYTES);
        let status = process.text("status")?;
        let mut masker = Masker::unless(self.reveal);
        // A kernel thread or a zombie has nothing to mask.
        if !self.reveal && (!strings.command_line.is_empty() || self.memory.has_hung) {
            match self.environments.masker(process, stat.parent_pid, strings.environment, &mut self.memory) {
                Some(found) => masker = found,
                None => {
                    process.stat()?;
                    strings.command_line.clear();
                    masker = Masker::withholding();
                    self.withheld = true;
                }
            }
        }
        let (command_line, arguments_truncated) = masked_and_cut(&strings.command_line, &masker);
        let uid = numbers(&status, "Uid:").nth(1)?;
        let in_container = process.pod_ids.as_ref().is_some_and(|pod_ids| pod_ids.container_id.is_some());
        let shown = Process {
            pid: process.pid,
            parent_pid: stat.parent_pid,
            // The second level, if there is one, is the container's. The container made any deeper ones itself.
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
            masked: !self.reveal,
            owner: self.view.owner(process),
        };
        Some((shown, masker))
    }
}

fn list(view: &TargetView, reveal: bool, sink: &mut dyn Sink<Process>) -> Result<()> {
    let mut reader = ProcessReader::new(view, reveal);
    view.processes()?.filter_map(|process| reader.read(&process)).try_for_each(|(process, _)| sink.item(process))?;
    reader.notices().into_iter().for_each(|notice| sink.notice(notice));
    Ok(())
}

pub async fn run(
    session: Arc<Session>,
    request: ListProcessesRequest,
    sender: Sender<ListProcessesResponse>,
) -> Result<()> {
    if request.reveal {
        session.require_also(Right::Exec, "--reveal shows secrets").await?;
    }
    let view = session.view().await?;
    batches::send_notices(&sender, view.sandbox_notices()).await?;
    batches::send(session, sender, move |sink| list(&view, request.reveal, sink)).await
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
    fn no_part_of_a_credential_shows_wherever_the_line_is_cut() {
        let masker = Masker::default().with_environment([&b"A=QQQQQQQQQQQQ"[..]]);
        // A long credential first makes the masked line far shorter than what was read.
        for padding in ["--padding", "--password"] {
            for end in [MAX_COMMAND_BYTES, READ_COMMAND_BYTES] {
                for length in end - 60..end {
                    let line = format!("app\0{padding}\0{}\0QQQQQQQQQQQQ\0x://a:QQQZZZ@b\0", "x".repeat(length));
                    let (shown, _) = masked_and_cut(&line.as_bytes()[..line.len().min(READ_COMMAND_BYTES)], &masker);
                    assert!(!shown.contains(&b'Q') && shown.len() <= MAX_COMMAND_BYTES, "{padding} {length}");
                }
            }
        }
        let long_password = format!("app\0--password\0{}\0", "x".repeat(5000));
        assert_eq!(masked_and_cut(long_password.as_bytes(), &masker), (b"app\0--password\0(masked)".to_vec(), false));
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
