//! Asks a HotSpot JVM for its own thread dump, as `jstack` does.
//!
//! On SIGQUIT a JVM that finds a certain file in its /tmp opens a socket there, on which it takes commands. Any other
//! prints the dump to its standard output. So where /tmp is read-only, the dump is read from the container's log.

use std::{
    io,
    io::{BufRead, BufReader, Read, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use nix::libc::SIGQUIT;
use nodescope_proto::{
    json::from_bytes,
    v1::{DumpJavaThreadsRequest, DumpJavaThreadsResponse, LogLine, LogRange, PodTarget},
};
use rustix::{
    fs::{AtFlags, Mode, OFlags, Uid, fchown, openat, unlinkat},
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};

use crate::{
    access::{sessions::session::Session, target},
    error::{Context, Error, Result},
    features::{logs, logs::range::Range, profiler::Quotas, sink::Sink, streams::Sender},
    linux::{
        detached_io,
        proc_handle::ProcHandle,
        proc_text::{field, mask, numbers},
    },
    pods::view::TargetView,
};

const PATIENCE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(100);
const MAX_BYTES: u64 = 16 << 20;
const MESSAGE_BYTES: usize = 256 << 10;
/// The protocol's version, the command, and three arguments. `-l` adds the locks of `java.util.concurrent`.
const COMMAND: &[u8] = b"1\0threaddump\0-l\0\0\0";

const FROM_OUTSIDE: &str = "without --thread-dump, its stacks are read from outside";

fn has_library(process: &ProcHandle, name: &'static str) -> bool {
    let Some(maps) = process.file("maps") else { return false };
    let has_library = move |line: Vec<u8>| line.strip_suffix(b" (deleted)").unwrap_or(&line).ends_with(name.as_bytes());
    let search = move || BufReader::new(maps).split(b'\n').map_while(io::Result::ok).any(has_library);
    detached_io::run(format!("memory of {}", process.pid), search).unwrap_or(false)
}

fn find(view: &TargetView, pid: u32) -> Result<ProcHandle> {
    let is_jvm = |process: &ProcHandle| has_library(process, "/libjvm.so");
    let mut found = match view.pod.is_some() && pid == 0 {
        true => view.live_processes()?.filter(is_jvm).take(2).collect(),
        false => Vec::from_iter(Some(view.process(pid)?).filter(is_jvm)),
    };
    match (found.pop(), found.is_empty()) {
        (Some(only), true) => Ok(only),
        (Some(_), false) => Err(Error::failed_precondition("it runs several JVMs").hint("name one with --pid")),
        (None, _) => Err(Error::not_found("it runs no HotSpot JVM").hint("leave out --thread-dump")),
    }
}

/// The file that tells a JVM to open its socket. It is removed when this is dropped.
struct Trigger {
    folder: OwnedFd,
    name: String,
}

impl Trigger {
    fn create(jvm: &ProcHandle, inner_pid: u32, user: u32) -> Option<Self> {
        let folder = jvm.root()?.handle("/tmp").ok()?;
        let name = format!(".attach_pid{inner_pid}");
        let file = openat(&folder, &name, OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR)
            .ok()?;
        let _ = fchown(file, Some(Uid::from_raw(user)), None);
        Some(Self { folder, name })
    }
}

impl Drop for Trigger {
    fn drop(&mut self) {
        let _ = unlinkat(&self.folder, &self.name, AtFlags::empty());
    }
}

/// `None` unless the JVM itself listens there.
fn connect(jvm: &ProcHandle, path: &str) -> Option<UnixStream> {
    let handle = jvm.root()?.handle(path).ok()?;
    let connecting = move || UnixStream::connect(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok();
    let socket = detached_io::run(format!("the socket of JVM {}", jvm.pid), connecting)??;
    let peer = rustix::net::sockopt::socket_peercred(&socket).ok()?;
    (peer.pid.as_raw_nonzero().get().unsigned_abs() == jvm.pid).then_some(socket)
}

fn no_answer() -> Error {
    Error::unavailable("the JVM has given no thread dump in time, as when it cannot reach a safepoint")
        .hint(FROM_OUTSIDE)
}

fn ask(mut socket: UnixStream) -> Result<String> {
    socket.set_read_timeout(Some(PATIENCE)).and_then(|()| socket.write_all(COMMAND)).context("ask the JVM")?;
    let mut answer = Vec::new();
    socket.take(MAX_BYTES).read_to_end(&mut answer).map_err(|_| no_answer())?;
    match answer.strip_prefix(b"0\n") {
        _ if answer.len() as u64 == MAX_BYTES => {
            Err(Error::resource_exhausted("the thread dump is over 16 MiB").hint(FROM_OUTSIDE))
        }
        Some(dump) if dump.split(|&byte| byte == b'\n').any(|line| line.starts_with(b"JNI global ref")) => {
            Ok(from_bytes(dump))
        }
        _ => Err(Error::failed_precondition("the JVM has refused, or has ended before its thread dump did")),
    }
}

/// The dump among the lines of a log.
#[derive(Default)]
struct LoggedDump {
    text: String,
    has_threads: bool,
    is_whole: bool,
}

impl Sink<LogLine> for LoggedDump {
    fn item(&mut self, line: LogLine) -> Result<()> {
        let has_begun = !self.text.is_empty() || line.message.starts_with("Full thread dump ");
        if has_begun && !self.is_whole && line.stream() == "stdout" && (self.text.len() as u64) < MAX_BYTES {
            self.has_threads |= line.message.starts_with("JNI global ref");
            // After the threads come any deadlocks, and then a summary of the heap.
            self.is_whole = self.has_threads && line.message == "Heap";
            self.text.extend(
                [line.message.as_str(), if line.partial { "" } else { "\n" }].into_iter().filter(|_| !self.is_whole),
            );
        }
        Ok(())
    }

    fn notice(&mut self, _: String) {}

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

fn dump_in_log(view: &TargetView, jvm: &ProcHandle, since: jiff::Timestamp) -> Option<String> {
    let owner = view.owner(jvm)?;
    let container =
        PodTarget { namespace: owner.namespace, name: owner.pod, uid: owner.pod_uid, container: owner.container };
    let range =
        Range::new(Some(LogRange { since_unix_ms: Some(since.as_millisecond()), ..Default::default() })).ok()?;
    let mut dump = LoggedDump::default();
    logs::container::read(&view.host, &container, false, range, &mut dump).ok()?;
    dump.is_whole.then_some(dump.text)
}

fn quit(jvm: &ProcHandle) -> Result<()> {
    let process = Pid::from_raw(jvm.pid.cast_signed()).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
    // Read only now, the status also shows that the pid is still the JVM's.
    let (process, status) =
        process.zip(jvm.text("status")).ok_or_else(|| Error::failed_precondition("the JVM has ended"))?;
    // A program that has a JVM inside it may catch the signal itself, and exit.
    if !has_library(jvm, "/libjli.so") {
        return Err(
            Error::failed_precondition("its JVM was not started by `java`, so SIGQUIT might end it").hint(FROM_OUTSIDE)
        );
    }
    let takes_signals = jvm
        .entries("task")
        .any(|tid| jvm.text(&format!("task/{tid}/comm")).is_some_and(|it| it.starts_with("Signal Dispatch")));
    if mask(&status, "SigCgt:") >> (SIGQUIT - 1) & 1 == 0 || !takes_signals {
        return Err(Error::failed_precondition("the JVM does not handle SIGQUIT, as with -Xrs, and it would end it")
            .hint(FROM_OUTSIDE));
    }
    if field(&status, "State:").is_some_and(|state| state.starts_with(['T', 't'])) {
        return Err(Error::failed_precondition("the JVM is stopped").hint(FROM_OUTSIDE));
    }
    pidfd_send_signal(process, Signal::QUIT).context("signal the JVM")
}

/// The dump, and what asking for it has left behind.
fn thread_dump(view: &TargetView, jvm: &ProcHandle) -> Result<(String, Option<String>)> {
    let status = jvm.text("status").unwrap_or_default();
    let inner_pid = numbers(&status, "NSpid:").last().unwrap_or(jvm.pid);
    let socket_path = format!("/tmp/.java_pid{inner_pid}");
    if let Some(socket) = connect(jvm, &socket_path) {
        return Ok((ask(socket)?, None));
    }
    let trigger = Trigger::create(jvm, inner_pid, numbers(&status, "Uid:").nth(1).unwrap_or(0));
    let since = jiff::Timestamp::now();
    let deadline = Instant::now() + PATIENCE;
    quit(jvm)?;
    while Instant::now() < deadline {
        thread::sleep(POLL);
        if let Some(socket) = connect(jvm, &socket_path) {
            drop(trigger);
            return Ok((ask(socket)?, Some(format!("the JVM has opened {socket_path}, and keeps it until it ends"))));
        }
        if let Some(dump) = dump_in_log(view, jvm, since) {
            let notice =
                "the JVM opens no socket in /tmp, so it has printed the dump to its log, among its other lines";
            return Ok((dump, Some(notice.into())));
        }
    }
    Err(no_answer()
        .hint("it may have printed it to its standard output; without --thread-dump, its stacks are read from outside"))
}

pub async fn run(
    session: Arc<Session>,
    request: DumpJavaThreadsRequest,
    quotas: Arc<Quotas>,
    sender: Sender<DumpJavaThreadsResponse>,
) -> Result<()> {
    let _slots = quotas.take(&session)?;
    let view = session.view().await?;
    let jvm = view.read(move |view| find(view, request.pid)).await?;
    target::require_node_if_beyond_pod(&session, &view, &jvm).await?;
    session.post_event();
    let (text, mut notice) = view.read(move |view| thread_dump(view, &jvm)).await?;
    session.count_out(text.len());
    let mut lines = text.split_inclusive('\n').peekable();
    while lines.peek().is_some() {
        let mut text = String::new();
        while let Some(line) = lines.next_if(|_| text.len() < MESSAGE_BYTES) {
            text.push_str(line);
        }
        sender.send(DumpJavaThreadsResponse { text, notices: Vec::from_iter(notice.take()) }).await?;
    }
    Ok(())
}
