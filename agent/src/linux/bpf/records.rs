//! What the kernel programs and the agent exchange. `agent/bpf/records.h` has the same layouts.
//!
//! Times are in nanoseconds of the monotonic clock. A set of slots is a mask with one bit for each.

use std::net::{IpAddr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};

pub const SLOTS: usize = 64;
pub const KINDS: usize = 8;

/// Declares structs that the kernel programs share, and checks each size as the C header does.
macro_rules! shared {
    ($($(#[$about:meta])* struct $name:ident: $size:literal { $($(#[$note:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$about])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        pub struct $name { $($(#[$note])* pub $field: $type,)* }
        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}

shared! {
    /// What never changes while the programs are loaded.
    struct NodeConstants: 32 {
        /// Paths are kept from here down.
        root_cgroup: u64,
        /// The hierarchy that tells a task's pod: 0 for cgroup v2, 1 for v1's `pids`, 2 for v1's `cpu`.
        controller: u32,
        /// The inode numbers of the node's own namespaces.
        pid_namespace: u32,
        network: u32,
        /// 0 for a node that is a container, and shares its kernel with others.
        owns_kernel: u32,
        /// The processes whose calls are never shown.
        own_pids: [u32; 2],
    }

    struct SlotSettings: 16 {
        /// When it was opened.
        since: u64,
        /// The least time that a call must take, for a slot in `slower_only`.
        slower: u64,
    }

    struct Settings: 1160 {
        /// Raised after each change to the cgroup rules.
        generation: u64,
        whole_node: u64,
        /// Those of them that need system calls.
        whole_node_calls: u64,
        /// The slots that want each kind.
        kinds: [u64; KINDS],
        recorders: u64,
        failed_only: u64,
        slower_only: u64,
        summary: u64,
        /// Each slot counts into one of two sets of entries, while the agent empties the other.
        summary_epoch: u64,
        /// When the programs that follow sockets were attached.
        sockets_since: u64,
        slots: [SlotSettings; SLOTS],
    }

    struct SummaryKey: 16 {
        cgroup: u64,
        slot: u16,
        epoch: u16,
        is_32_bit: u16,
        number: u16,
    }

    struct Summary: 40 {
        count: u64,
        errors: u64,
        /// The calls whose start was seen.
        timed: u64,
        total_time: u64,
        longest_time: u64,
    }

    /// What the recorder counts. An address is all zeros where there were too many to tell apart.
    struct TroubleKey: 56 {
        /// For a connection, its local end.
        source: [u8; 16],
        destination: [u8; 16],
        /// Only for deaths.
        cgroup: u64,
        network: u32,
        /// An errno, or the reason for a drop.
        reason: u32,
        port: u16,
        /// See [`TroubleKey::kind`].
        kind_number: u16,
        protocol: u32,
    }

    struct TroubleCount: 24 {
        /// When the first happened.
        first: u64,
        last: u64,
        count: u64,
    }

    /// Ids are as the node sees them. The pid is 0 if the process is not known.
    struct Process: 40 {
        cgroup: u64,
        pid: u32,
        tid: u32,
        /// 0 for a process in the node's own pid namespace.
        container_pid: u32,
        uid: u32,
        command: [u8; 16],
    }

    struct Header: 56 {
        time: u64,
        record_type: u32,
        /// An errno, or 0.
        error: u32,
        process: Process,
    }

    struct Parent: 24 {
        pid: u32,
        is_in_same_cgroup: u32,
        command: [u8; 16],
    }

    /// The arguments and then the environment follow it.
    struct ExecRecord: 608 {
        header: Header,
        parent: Parent,
        argument_bytes: u32,
        /// Of the arguments and the environment together, of which `copied_bytes` follow.
        total_bytes: u32,
        copied_bytes: u32,
        is_32_bit: u32,
        path: [u8; 512],
    }

    struct ExitRecord: 96 {
        header: Header,
        parent: Parent,
        start: u64,
        /// As `wait` gives it.
        status: u64,
    }

    /// The header's process is the signal's target.
    struct SignalRecord: 144 {
        header: Header,
        sender: Process,
        sender_parent: Parent,
        /// `si_addr`, for a fault.
        address: u64,
        signal: u32,
        /// `si_code`.
        code: i32,
        /// See [`SignalRecord::origin`].
        origin_number: u32,
        is_ignored: u32,
    }

    /// Says that the SIGKILL just before it was the OOM killer's.
    struct OomRecord: 72 {
        header: Header,
        /// The limit of the victim's nearest cgroup that is full, or 0.
        limit_pages: u64,
        /// How far that cgroup lies above the victim's own.
        levels_up: u64,
    }

    /// Four texts follow it: two strings that the call names, and the folder of each. See [`Text`].
    struct CallRecord: 144 {
        header: Header,
        /// 0 if the call's start was not seen.
        start: u64,
        result: i64,
        arguments: [u64; 6],
        number: u32,
        is_32_bit: u16,
        has_returned: u16,
        text_bytes: [u16; 4],
        text_states: [u16; 4],
    }

    struct Endpoint: 20 {
        /// An IPv4 address is in IPv6's form.
        address: [u8; 16],
        port: u16,
        is_known: u16,
    }

    struct TcpRecord: 128 {
        header: Header,
        local: Endpoint,
        peer: Endpoint,
        /// 0 if the connection's start was not seen.
        start: u64,
        bytes_sent: u64,
        bytes_received: u64,
        /// The inode number of its network namespace.
        network: u32,
        /// See [`TcpRecord::step`].
        step_number: u16,
        state: u16,
    }

    struct DropRecord: 176 {
        header: Header,
        source: Endpoint,
        destination: Endpoint,
        protocol: u32,
        tcp_flags: u32,
        network: u32,
        reason: u32,
        interface: [u8; 16],
        function: [u8; 48],
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalOrigin {
    Process,
    Kernel,
    /// The kernel, because the first process of the target's pid namespace has exited.
    PidNamespace,
}

impl SignalRecord {
    pub fn origin(&self) -> SignalOrigin {
        match self.origin_number {
            0 => SignalOrigin::Process,
            2 => SignalOrigin::PidNamespace,
            _ => SignalOrigin::Kernel,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TcpStep {
    Connect,
    Accept,
    Bind,
    Close,
    Retransmit,
    ResetSent,
    ResetReceived,
}

impl TcpRecord {
    pub fn step(&self) -> Option<TcpStep> {
        use TcpStep::*;
        [Connect, Accept, Bind, Close, Retransmit, ResetSent, ResetReceived].get(usize::from(self.step_number)).copied()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Connect,
    ResetSent,
    ResetReceived,
    Drop,
    UnlistedDeaths,
}

impl TroubleKey {
    pub fn kind(&self) -> Option<Trouble> {
        use Trouble::*;
        [Connect, ResetSent, ResetReceived, Drop, UnlistedDeaths].get(usize::from(self.kind_number)).copied()
    }

    /// The source and the destination.
    pub fn addresses(&self) -> [Option<IpAddr>; 2] {
        [self.source, self.destination].map(|bytes| (bytes != [0; 16]).then(|| Ipv6Addr::from(bytes).to_canonical()))
    }
}

impl Endpoint {
    pub fn ip(&self) -> Option<IpAddr> {
        (self.is_known != 0).then(|| Ipv6Addr::from(self.address).to_canonical())
    }
}

/// A string of the process, a socket address, or the names of a folder: last first, each with a NUL after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Text<'a> {
    /// The call has none, or it could not be read.
    Absent,
    Whole(&'a [u8]),
    Cut(&'a [u8]),
    /// A folder that cannot be reached from the process's root.
    OutsideRoot(&'a [u8]),
    Pipe,
}

#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub record: CallRecord,
    pub strings: [Text<'a>; 2],
    pub folders: [Text<'a>; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct Exec<'a> {
    pub parent: Parent,
    pub is_32_bit: bool,
    pub path: Text<'a>,
    /// Each with a NUL after it. `None` unless they and the environment are whole.
    pub arguments_and_environment: Option<(&'a [u8], &'a [u8])>,
}

#[derive(Clone, Copy, Debug)]
pub enum Record<'a> {
    Exec(Exec<'a>),
    FailedExec(Call<'a>),
    Exit(ExitRecord),
    Signal(SignalRecord),
    OomVictim(OomRecord),
    File(Call<'a>),
    Syscall(Call<'a>),
    Tcp(TcpRecord),
    Drop(DropRecord),
}

/// The bytes before the first NUL.
pub fn c_string(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(head), rest))
}

fn call(bytes: &[u8]) -> Option<Call<'_>> {
    let (record, mut rest) = split::<CallRecord>(bytes)?;
    let mut text = |index: usize| {
        let bytes = rest.split_off(..record.text_bytes[index].into())?;
        Some(match record.text_states[index] {
            1 => Text::Whole(bytes),
            2 => Text::Cut(bytes),
            3 => Text::OutsideRoot(bytes),
            4 => Text::Pipe,
            _ => Text::Absent,
        })
    };
    Some(Call { record, strings: [text(0)?, text(1)?], folders: [text(2)?, text(3)?] })
}

fn exec(bytes: &[u8]) -> Option<Exec<'_>> {
    let (record, strings) = split::<ExecRecord>(bytes)?;
    let path = c_string(&bytes[std::mem::offset_of!(ExecRecord, path)..size_of::<ExecRecord>()]);
    let whole = strings.get(..record.copied_bytes as usize).filter(|_| record.copied_bytes == record.total_bytes);
    Some(Exec {
        parent: record.parent,
        is_32_bit: record.is_32_bit != 0,
        path: if path.len() + 1 < record.path.len() { Text::Whole(path) } else { Text::Cut(path) },
        arguments_and_environment: whole.and_then(|whole| whole.split_at_checked(record.argument_bytes as usize)),
    })
}

pub fn parse(bytes: &[u8]) -> Option<(Header, Record<'_>)> {
    let (header, _) = split::<Header>(bytes)?;
    let record = match header.record_type {
        0 => Record::Exec(exec(bytes)?),
        1 => Record::FailedExec(call(bytes)?),
        2 => Record::Exit(split(bytes)?.0),
        3 => Record::Signal(split(bytes)?.0),
        4 => Record::OomVictim(split(bytes)?.0),
        5 => Record::File(call(bytes)?),
        6 => Record::Syscall(call(bytes)?),
        7 => Record::Tcp(split(bytes)?.0),
        8 => Record::Drop(split(bytes)?.0),
        _ => return None,
    };
    Some((header, record))
}

/// A flag that says whether it is whole, and then the names from the node's root cgroup down.
pub type CgroupPath = [u8; 8 + 8 * CGROUP_NAME_BYTES];
const CGROUP_NAME_BYTES: usize = 160;

pub fn cgroup_path(stored: &CgroupPath) -> Option<String> {
    let (is_whole, names) = split::<u64>(stored)?;
    let names = names.chunks(CGROUP_NAME_BYTES).map(c_string).take_while(|name| !name.is_empty());
    (is_whole != 0).then(|| names.map(|name| format!("/{}", String::from_utf8_lossy(name))).collect())
}
