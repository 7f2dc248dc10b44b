//! Loads the object, attaches the programs that each kind of event needs, and says why one cannot be.

use std::{
    collections::HashMap,
    error::Error,
    fs,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::MetadataExt,
    },
};

use aya::{
    Ebpf, EbpfLoader, include_bytes_aligned,
    maps::{HashMap as KernelMap, Map, MapError},
    programs::{ProgramError, RawTracePoint, raw_trace_point::RawTracePointLink},
};
use nix::sys::resource::{RLIM_INFINITY, Resource, setrlimit};

use super::{
    drop_reasons::{DropReasons, ROUTINE_FUNCTIONS},
    records::{KINDS, NodeConstants},
    syscalls,
};
use crate::linux::{cgroups::layout, host::Host, namespace::Namespace, proc_text::numbers};

static OBJECT: &[u8] = include_bytes_aligned!(concat!(env!("OUT_DIR"), "/snoop.o"));
const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";
/// The inode number of the kernel's first pid namespace.
const FIRST_PID_NAMESPACE: u32 = 0xefff_fffc;

/// A kind of event, in the order of `enum kind` in `agent/bpf/records.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Exec,
    Exit,
    Signal,
    File,
    Tcp,
    Drop,
    Syscall,
    /// Counts of failed connects, resets and drops.
    Trouble,
}

/// Whom the programs serve, which decides the size of their maps.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// The calls of `client_pid` are left out, as the agent's own are.
    Snoop { client_pid: Option<u32> },
    /// They stay loaded, and hook the system calls of only a few containers at a time.
    Recorder,
}

/// A program's name, and its tracepoint.
type Hook = (&'static str, &'static str);

const CALL_ENTRY: Hook = ("snoop_enter", "sys_enter");
const CALL_RETURN: Hook = ("snoop_leave", "sys_exit");
const SOCKET_STATE: Hook = ("snoop_tcp_state", "inet_sock_set_state");
const DROP_COUNTER: Hook = ("count_drop", "kfree_skb");

impl Kind {
    pub const ALL: [Self; KINDS] =
        [Self::Exec, Self::Exit, Self::Signal, Self::File, Self::Tcp, Self::Drop, Self::Syscall, Self::Trouble];

    fn hooks(self) -> &'static [Hook] {
        match self {
            Self::Exec => &[("snoop_exec", "sched_process_exec"), CALL_RETURN],
            Self::Exit => &[("snoop_exit", "sched_process_exit")],
            Self::Signal => &[("snoop_signal", "signal_generate"), ("snoop_oom", "mark_victim")],
            Self::File | Self::Syscall => &[CALL_ENTRY, CALL_RETURN],
            Self::Tcp => &[
                SOCKET_STATE,
                CALL_RETURN,
                ("snoop_resend", "tcp_retransmit_skb"),
                ("snoop_synack", "tcp_retransmit_synack"),
                ("snoop_reset_in", "tcp_receive_reset"),
                ("snoop_reset_out", "tcp_send_reset"),
            ],
            Self::Drop => &[("snoop_drop", "kfree_skb"), SOCKET_STATE],
            Self::Trouble => &[
                ("count_connect", "inet_sock_set_state"),
                ("count_reset_in", "tcp_receive_reset"),
                ("count_reset_out", "tcp_send_reset"),
                DROP_COUNTER,
            ],
        }
    }

    pub fn needs_system_calls(self) -> bool {
        self.hooks().contains(&CALL_RETURN)
    }
}

pub struct Programs {
    object: Ebpf,
    attached: HashMap<Hook, RawTracePointLink>,
    has_drop_reasons: bool,
}

/// The innermost cause, which is the one that says what the kernel answered.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

fn node_constants(host: &Host, client_pid: Option<u32>) -> std::io::Result<NodeConstants> {
    let inode = |kind: Namespace| Ok::<_, std::io::Error>(kind.open(host.pid())?.metadata()?.ino() as u32);
    let hierarchy = layout::hierarchy_of_tasks(host).ok_or(std::io::Error::other("it has no cgroups mounted"))?;
    let pid_namespace = inode(Namespace::Pid)?;
    Ok(NodeConstants {
        root_cgroup: hierarchy.root.metadata()?.ino(),
        controller: match () {
            () if hierarchy.is_v2 => 0,
            () if hierarchy.has("pids") => 1,
            () => 2,
        },
        pid_namespace,
        network: inode(Namespace::Net)?,
        owns_kernel: (pid_namespace == FIRST_PID_NAMESPACE).into(),
        own_pids: [std::process::id(), client_pid.unwrap_or(0)],
    })
}

/// The kernel's BTF, unless something rules out every program. The kernel's own refusals would not name these causes.
pub(super) fn check_kernel(host: &Host) -> Result<Vec<u8>, String> {
    let lockdown = fs::read_to_string(host.path("/sys/kernel/security/lockdown")).unwrap_or_default();
    if lockdown.contains("[confidentiality]") {
        return Err("the kernel is in lockdown=confidentiality, which forbids reading its memory".into());
    }
    let has = |capability| caps::has_cap(None, caps::CapSet::Effective, capability).unwrap_or(false);
    use caps::Capability::{CAP_BPF, CAP_PERFMON, CAP_SYS_ADMIN};
    if !(has(CAP_SYS_ADMIN) || has(CAP_BPF) && has(CAP_PERFMON)) {
        return Err("only root may load kernel programs, and the agent is not root".into());
    }
    let btf = fs::read(KERNEL_BTF).map_err(|error| format!("the kernel has no BTF: {KERNEL_BTF}: {error}"))?;
    match aya::sys::is_map_supported(aya::maps::MapType::RingBuf) {
        Ok(true) => Ok(btf),
        Ok(false) => Err("the kernel has no BPF ring buffer, and Linux 5.10 or later is needed".into()),
        Err(error) => Err(format!("the kernel refuses BPF: {}", root_cause(&error))),
    }
}

impl Programs {
    /// Creates the maps, and attaches nothing yet. The error says why no kind of event can be had.
    pub fn load(host: &Host, purpose: Purpose) -> Result<(Self, Option<DropReasons>), String> {
        let cpus = aya::util::nr_cpus().unwrap_or(1) as u32;
        let (client_pid, sizes) = match purpose {
            Purpose::Snoop { client_pid } => {
                (client_pid, vec![("cgroup_paths", 1024 + 32 * cpus), ("troubles", 1), ("allowances", 1)])
            }
            Purpose::Recorder => {
                let small = ["connections", "in_progress", "verdicts"].map(|name| (name, 512));
                let unused = ["summaries", "networks", "addresses", "closed"].map(|name| (name, 1));
                (None, [&[("cgroup_paths", 64 + 4 * cpus), ("cgroup_rules", 256)], &small[..], &unused].concat())
            }
        };
        let drop_reasons = DropReasons::of_kernel(&check_kernel(host)?);
        let node = node_constants(host, client_pid).map_err(|error| format!("cannot read the node: {error}"))?;
        // Before Linux 5.11, maps count against this limit.
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY);
        let calls = syscalls::table_for_kernel();
        let classes = drop_reasons.as_ref().map(DropReasons::classes).unwrap_or([0; _]);
        let mut loader = EbpfLoader::new();
        for (name, entries) in sizes {
            loader.map_max_entries(name, entries);
        }
        let object = loader
            .override_global("node", bytemuck::bytes_of(&node), true)
            .override_global("calls", &calls[..], true)
            .override_global("reason_classes", &classes, true)
            .load(OBJECT)
            .map_err(|error| format!("the kernel refuses the programs' maps: {}", root_cause(&error)))?;
        let mut programs = Self { object, attached: HashMap::new(), has_drop_reasons: drop_reasons.is_some() };
        programs.name_routine_frees().map_err(|error| root_cause(&error))?;
        Ok((programs, drop_reasons))
    }

    fn name_routine_frees(&mut self) -> Result<(), MapError> {
        let map = self.object.map_mut("routine_frees").ok_or(MapError::KeyNotFound)?;
        let mut map: KernelMap<_, [u8; 48], u8> = map.try_into()?;
        let padded = |name: &str| std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0));
        ROUTINE_FUNCTIONS.split(' ').try_for_each(|name| map.insert(padded(name), 1, 0))
    }

    /// A program can be loaded only while the maps that it uses are open, so keep what this returns.
    pub fn take_map<M: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<M, String> {
        let map = self.object.take_map(name).ok_or_else(|| format!("the programs have no map {name}"))?;
        map.try_into().map_err(|error| format!("map {name}: {error}"))
    }

    fn program(&mut self, name: &str) -> Result<&mut RawTracePoint, ProgramError> {
        self.object.program_mut(name).ok_or(ProgramError::UnexpectedProgramType)?.try_into()
    }

    fn attach_hook(&mut self, hook: Hook) -> Result<(), String> {
        let (name, tracepoint) = hook;
        let refused = |error: ProgramError| {
            tracing::warn!(program = name, "{}", last_lines(&error.to_string()));
            format!("the kernel refuses the program for {tracepoint}: {}", root_cause(&error))
        };
        let program = self.program(name).map_err(refused)?;
        if program.fd().is_err() {
            program.load().map_err(refused)?;
        }
        let link = program.attach(tracepoint).and_then(|id| program.take_link(id)).map_err(|error| match error {
            ProgramError::SyscallError(error) if error.io_error.kind() == std::io::ErrorKind::NotFound => {
                format!("the kernel has no tracepoint {tracepoint}")
            }
            error => refused(error),
        })?;
        self.attached.insert(hook, link);
        Ok(())
    }

    /// The error says why this kind cannot be had.
    pub fn attach(&mut self, kind: Kind) -> Result<(), String> {
        if kind == Kind::Drop && !self.has_drop_reasons {
            return Err("the kernel gives no reasons for drops, which came with Linux 5.17".into());
        }
        let is_possible = |hook: &&Hook| **hook != DROP_COUNTER || self.has_drop_reasons;
        let unattached =
            Vec::from_iter(kind.hooks().iter().filter(is_possible).filter(|hook| !self.attached.contains_key(hook)));
        unattached.into_iter().try_for_each(|hook| self.attach_hook(*hook))
    }

    /// Detaches the programs that none of these kinds needs.
    pub fn keep_only(&mut self, kinds: &[Kind]) {
        self.attached.retain(|hook, _| kinds.iter().any(|kind| kind.hooks().contains(hook)));
    }

    pub fn follows_sockets(&self) -> bool {
        self.attached.contains_key(&SOCKET_STATE)
    }

    /// How often the kernel has skipped the programs of these kinds, because one was already running on that CPU.
    pub fn skipped_runs(&mut self, kinds: &[Kind]) -> u64 {
        let needed = |hook: &&Hook| kinds.iter().any(|kind| kind.hooks().contains(hook));
        let names = Vec::from_iter(self.attached.keys().filter(needed).map(|(name, _)| *name));
        let skipped = |name| {
            let descriptor = self.program(name).ok()?.fd().ok()?.as_fd().as_raw_fd();
            let details = fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
            numbers::<u64>(&details, "recursion_misses:").next()
        };
        names.into_iter().filter_map(skipped).sum()
    }
}

/// The verifier says at the end of its log what it objects to.
fn last_lines(log: &str) -> String {
    let lines = Vec::from_iter(log.lines());
    lines[lines.len().saturating_sub(12)..].join("\n")
}
