//! What the agent and the profiler say to each other: protobuf, each message after its length as four big-endian bytes.
//! Both are the same program, so these may change freely.

use nodescope_proto::v1::{DumpResponse, Frame, ProfilePart, WaitReason};
use prost::{Message, Oneof};

#[derive(Message)]
pub struct Job {
    #[prost(oneof = "Task", tags = "1, 2, 3")]
    pub task: Option<Task>,
}

#[derive(Oneof)]
pub enum Task {
    #[prost(message, tag = "1")]
    Profile(ProfileJob),
    #[prost(message, tag = "2")]
    Stacks(StacksJob),
    #[prost(message, tag = "3")]
    Dump(DumpJob),
}

/// A process that the agent has checked. Its start tells it from a later one with the same pid.
#[derive(Clone, Copy, Message)]
pub struct ProcessId {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint64, tag = "2")]
    pub start_ticks: u64,
}

#[derive(Message)]
pub struct ProfileJob {
    /// The folder of the cgroup to sample, with all below it, in the hierarchy of the `perf_event` controller.
    #[prost(bytes, tag = "1")]
    pub cgroup: Vec<u8>,
    /// If not 0, only this process and its descendants count.
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint32, tag = "3")]
    pub frequency: u32,
    #[prost(bool, tag = "4")]
    pub off_cpu: bool,
    /// 0 is until the agent says stop.
    #[prost(uint64, tag = "5")]
    pub duration_ms: u64,
    /// If there are any, only the cgroups whose paths have one of these count.
    #[prost(string, repeated, tag = "6")]
    pub cgroup_marks: Vec<String>,
}

#[derive(Message)]
pub struct StacksJob {
    #[prost(message, repeated, tag = "1")]
    pub processes: Vec<ProcessId>,
    #[prost(bool, tag = "2")]
    pub may_pause: bool,
}

#[derive(Message)]
pub struct DumpJob {
    #[prost(message, required, tag = "1")]
    pub process: ProcessId,
    #[prost(uint32, tag = "2")]
    pub max_pause_ms: u32,
    #[prost(bool, tag = "3")]
    pub with_files: bool,
    #[prost(bool, tag = "4")]
    pub compress: bool,
    /// The caller's own file for the core, if it may be written directly.
    #[prost(string, optional, tag = "5")]
    pub core_file: Option<String>,
}

#[derive(Message)]
pub struct Envelope {
    #[prost(oneof = "Report", tags = "1, 2, 3, 4, 5, 6, 7, 8")]
    pub report: Option<Report>,
}

#[derive(Oneof)]
pub enum Report {
    /// Sampling has begun.
    #[prost(message, tag = "1")]
    Started(()),
    /// What the answer lacks, for the user.
    #[prost(string, tag = "2")]
    Notice(String),
    #[prost(message, tag = "3")]
    Samples(Samples),
    #[prost(message, tag = "4")]
    Threads(Threads),
    #[prost(message, tag = "5")]
    Dump(DumpResponse),
    /// It still works, and has nothing else to say.
    #[prost(message, tag = "6")]
    Alive(()),
    /// The last report, unless the profiler crashes.
    #[prost(message, tag = "7")]
    Done(()),
    #[prost(message, tag = "8")]
    Failed(Failure),
}

/// Why a job could not be done.
#[derive(Message)]
pub struct Failure {
    #[prost(string, tag = "1")]
    pub message: String,
    /// What to do next.
    #[prost(string, optional, tag = "2")]
    pub hint: Option<String>,
}

impl Failure {
    pub(crate) fn hinted(message: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
        anyhow::Error::msg(Self { message: message.into(), hint: Some(hint.into()) })
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self { message: format!("{error:#}"), hint: None })
    }
}

#[derive(Message)]
pub struct Samples {
    /// Its programs have no owner yet.
    #[prost(message, required, tag = "1")]
    pub part: ProfilePart,
    /// The folder of each program's cgroup.
    #[prost(string, repeated, tag = "2")]
    pub cgroups: Vec<String>,
}

/// The threads of one process.
#[derive(Message)]
pub struct Threads {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<Frame>,
    #[prost(message, repeated, tag = "3")]
    pub threads: Vec<Thread>,
    #[prost(string, repeated, tag = "4")]
    pub notices: Vec<String>,
}

#[derive(Message)]
pub struct Thread {
    #[prost(uint32, tag = "1")]
    pub tid: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub state: String,
    /// Indexes into the process's frames, innermost first.
    #[prost(uint32, repeated, tag = "4")]
    pub frames: Vec<u32>,
    #[prost(string, optional, tag = "5")]
    pub cut: Option<String>,
    #[prost(uint32, tag = "6")]
    pub paused_microseconds: u32,
    #[prost(message, optional, tag = "7")]
    pub wait: Option<Awaited>,
}

/// What a thread waits for, by the numbers in its system call.
#[derive(Message)]
pub struct Awaited {
    #[prost(enumeration = "WaitReason", tag = "1")]
    pub reason: i32,
    #[prost(string, optional, tag = "2")]
    pub call: Option<String>,
    #[prost(uint32, repeated, tag = "3")]
    pub descriptors: Vec<u32>,
    /// The file that it is opening.
    #[prost(bytes, optional, tag = "4")]
    pub path: Option<Vec<u8>>,
    /// The lock that it wants on its one descriptor.
    #[prost(message, optional, tag = "5")]
    pub file_lock: Option<FileLock>,
    /// The thread of the same process that has the mutex which it wants.
    #[prost(uint32, optional, tag = "7")]
    pub holding_thread: Option<u32>,
    /// The child that it waits for, or its debugger.
    #[prost(uint32, optional, tag = "8")]
    pub other_process: Option<u32>,
}

#[derive(Clone, Copy, Message)]
pub struct FileLock {
    /// Locks by `flock` and by `fcntl` do not see each other.
    #[prost(bool, tag = "1")]
    pub is_flock: bool,
    #[prost(bool, tag = "2")]
    pub is_exclusive: bool,
    #[prost(uint64, tag = "3")]
    pub first_byte: u64,
    #[prost(uint64, tag = "4")]
    pub last_byte: u64,
}
