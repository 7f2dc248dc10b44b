//! The system calls of this machine's two ABIs: their names, their main arguments, and the events that they make.

use std::{collections::HashMap, sync::LazyLock};

use nodescope_proto::v1::FileOperation;
#[cfg(target_arch = "aarch64")]
use syscalls::{aarch64::Sysno as Native, arm::Sysno as Compat};
#[cfg(not(target_arch = "aarch64"))]
use syscalls::{x86::Sysno as Compat, x86_64::Sysno as Native};

pub const CALLS_PER_ABI: usize = 512;

/// How an argument is shown. The letter is the one that stands for it in [`SIGNATURES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// `i`: 32 bits, as a descriptor or a pid is.
    Int,
    /// `u`: a size.
    Size,
    /// `l`: a 64-bit offset, which takes two registers in a 32-bit program.
    Offset,
    /// `x`: flags, or an address.
    Hex,
    /// `o`: a file's mode.
    Mode,
    /// `w`: the descriptor that is written to.
    Output,
    /// `d`: the folder that the next path is relative to.
    Folder,
    /// `p`
    Path,
    /// `s`: a name that is no path of the process, such as a link's target.
    Name,
    /// `A`: a socket address, whose length follows.
    Address,
    /// `F`
    OpenFlags,
    /// `R`: the mode of `access`.
    Access,
    /// `P`: memory protection.
    Protection,
    /// `S`
    Signal,
    /// `D`: a socket's address family.
    Family,
    /// `T`
    SocketType,
    /// `U`
    FutexOperation,
    /// `_`: a buffer or a pointer, which is never read.
    Hidden,
}

/// Each line has the letters of [`Argument`], or `-` for none, and then the calls that take those.
const SIGNATURES: &str = "
    - getpid gettid getppid getuid geteuid getgid getegid getuid32 geteuid32 getgid32 getegid32 getpgrp setsid sync
    - fork vfork pause sched_yield rt_sigreturn sigreturn restart_syscall inotify_init munlockall vhangup
    i close dup fchdir exit exit_group setuid setgid setuid32 setgid32 setfsuid setfsgid getpgid getsid epoll_create
    i eventfd alarm timer_delete timer_getoverrun sched_getscheduler sched_get_priority_max sched_get_priority_min
    ii dup2 listen shutdown setpgid setreuid setregid flock inotify_rm_watch getpriority ioprio_get
    iii setresuid setresgid setpriority fchown fchown32 ioprio_set
    iix dup3 close_range pidfd_getfd
    ix eventfd2 pidfd_open setns timerfd_create
    io fchmod
    o umask
    x brk unshare epoll_create1 inotify_init1 mlockall userfaultfd personality set_tid_address
    i_ fstat fstat64 fstatfs clock_gettime clock_getres clock_settime clock_gettime64 getrusage getrlimit ugetrlimit
    i_ setrlimit getgroups setgroups getitimer timerfd_gettime timer_gettime io_uring_setup sched_getparam
    i__ accept getsockname getpeername setitimer timer_create
    i__x accept4
    i_u read getdents getdents64 flistxattr
    i_i readv
    i_ul pread64
    i_il preadv preadv2
    w_u write
    w_i writev
    w_ul pwrite64
    w_il pwritev pwritev2
    w fsync fdatasync syncfs
    wl ftruncate ftruncate64
    wxll fallocate
    wllx sync_file_range
    wi_u sendfile sendfile64
    i_w_ux splice copy_file_range
    ili lseek
    illi fadvise64
    ilu readahead
    ix_ ioctl arch_prctl
    iix fcntl fcntl64
    ixxxx prctl
    ix__ clock_nanosleep clock_nanosleep_time64 timerfd_settime timer_settime
    i_x_ wait4
    ii_x_ waitid
    ii__ prlimit64
    iu_ sched_getaffinity sched_setaffinity
    i____ select _newselect pselect6
    _ui poll
    _u__ ppoll
    iii_ epoll_ctl
    i_ii epoll_wait epoll_pwait
    i_i_ epoll_pwait2
    iiix io_uring_enter
    ii_i io_uring_register
    _ pipe uname sysinfo times time
    _x pipe2
    _u getcwd clone3 set_robust_list sethostname
    _ux getrandom
    _uxx rseq
    __ nanosleep gettimeofday sigaltstack capget capset
    ___ getresuid getresgid getcpu
    x____ clone
    xuPxi mmap mmap2
    xuP mprotect pkey_mprotect
    xu munmap mlock munlock
    xui madvise
    xux msync mlock2
    xuux mremap
    xUi futex futex_time64
    ix_ seccomp
    i_u bpf
    S__ rt_sigaction
    i__ rt_sigprocmask
    iS kill tkill
    iiS tgkill
    iS_ rt_sigqueueinfo pidfd_send_signal
    iiS_ rt_tgsigqueueinfo
    ii__ ptrace
    DTi socket
    DTi_ socketpair
    iAi bind connect
    i_uxAi sendto
    i_ux__ recvfrom
    i_x sendmsg recvmsg
    i_ix sendmmsg recvmmsg
    iii__ setsockopt getsockopt
    pFo open
    dpFo openat
    dpF openat2
    po creat mkdir chmod
    dpo mkdirat fchmodat
    dpox fchmodat2 mknodat
    pox mknod
    p chdir chroot rmdir unlink
    p_ stat lstat stat64 lstat64 statfs utime utimes
    pu_ statfs64
    dp_x newfstatat fstatat fstatat64 utimensat utimensat_time64
    dp_ futimesat
    dpxx_ statx
    pR access
    dpR faccessat
    dpRx faccessat2
    p_u readlink listxattr llistxattr
    dp_u readlinkat
    dpx unlinkat open_tree
    pp rename link pivot_root
    dpdp renameat
    dpdpx renameat2 linkat move_mount
    sp symlink
    sdp symlinkat
    pii chown lchown chown32 lchown32
    dpiix fchownat
    pl truncate truncate64
    ps_u getxattr lgetxattr setxattr lsetxattr
    is_u fgetxattr fsetxattr
    ps removexattr lremovexattr
    ipx inotify_add_watch
    sx memfd_create
    sp_x_ mount
    px umount2
    p__ execve
    dp__x execveat
";

/// The events that a call makes besides `syscall`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    None,
    File(FileOperation),
    Exec,
    Connect,
    Bind,
    Accept,
    /// It returns in the child too.
    Fork,
    /// It never returns.
    Exit,
}

const ROLES: &[(Role, &str)] = &[
    (Role::File(FileOperation::Open), "open openat openat2"),
    (
        Role::File(FileOperation::Stat),
        "stat lstat stat64 lstat64 newfstatat fstatat fstatat64 statx statfs statfs64 access faccessat faccessat2 \
         readlink readlinkat",
    ),
    (Role::File(FileOperation::Create), "creat mkdir mkdirat mknod mknodat link linkat symlink symlinkat"),
    (Role::File(FileOperation::Rename), "rename renameat renameat2"),
    (Role::File(FileOperation::Remove), "unlink unlinkat rmdir"),
    (
        Role::File(FileOperation::Write),
        "write writev pwrite64 pwritev pwritev2 sendfile sendfile64 splice copy_file_range fsync fdatasync \
         sync_file_range fallocate ftruncate ftruncate64",
    ),
    (
        Role::File(FileOperation::Change),
        "chmod fchmodat fchmodat2 chown lchown chown32 lchown32 fchownat truncate truncate64 utime utimes futimesat \
         utimensat utimensat_time64",
    ),
    (Role::Exec, "execve execveat"),
    (Role::Connect, "connect"),
    (Role::Bind, "bind"),
    (Role::Accept, "accept accept4"),
    (Role::Fork, "fork vfork clone clone3"),
    (Role::Exit, "exit exit_group"),
];

#[derive(Clone, Debug)]
pub struct Syscall {
    pub name: &'static str,
    /// `None` if they are not known.
    pub arguments: Option<Vec<Argument>>,
    pub role: Role,
}

fn argument(letter: char) -> Option<Argument> {
    use Argument::*;
    let all = [
        Int,
        Size,
        Offset,
        Hex,
        Mode,
        Output,
        Folder,
        Path,
        Name,
        Address,
        OpenFlags,
        Access,
        Protection,
        Signal,
        Family,
        SocketType,
        FutexOperation,
        Hidden,
    ];
    "iulxowdpsAFRPSDTU_".find(letter).map(|index| all[index])
}

fn signatures() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = SIGNATURES.lines().filter_map(|line| line.trim().split_once(' '));
    lines.flat_map(|(letters, names)| names.split(' ').map(move |name| (name, letters)))
}

/// The 64-bit calls by number, and then the 32-bit ones.
static TABLE: LazyLock<Vec<Option<Syscall>>> = LazyLock::new(|| {
    let signatures: HashMap<_, _> = signatures().collect();
    let describe = |name: &'static str, is_32_bit: bool| {
        // 32-bit x86 passes the arguments of these two in memory.
        let letters = signatures.get(name).filter(|_| !(is_32_bit && ["mmap", "select"].contains(&name)));
        let role = ROLES.iter().find(|(_, names)| names.split(' ').any(|listed| listed == name));
        let arguments = letters.map(|letters| letters.chars().filter_map(argument).collect());
        Syscall { name, arguments, role: role.map_or(Role::None, |(role, _)| *role) }
    };
    let native = (0..CALLS_PER_ABI).map(|number| Some(describe(Native::new(number)?.name(), false)));
    let compat = (0..CALLS_PER_ABI).map(|number| Some(describe(Compat::new(number)?.name(), true)));
    native.chain(compat).collect()
});

pub fn find(number: u32, is_32_bit: bool) -> Option<&'static Syscall> {
    let number = Some(number as usize).filter(|number| *number < CALLS_PER_ABI)?;
    TABLE[usize::from(is_32_bit) * CALLS_PER_ABI + number].as_ref()
}

impl Syscall {
    /// The positions of the arguments of these sorts, from 0.
    pub fn positions<'a>(&'a self, sorts: &'a [Argument]) -> impl Iterator<Item = usize> + 'a {
        let arguments = self.arguments.iter().flatten().enumerate();
        arguments.filter(|(_, argument)| sorts.contains(argument)).map(|(position, _)| position)
    }

    /// Its `struct call` of `agent/bpf/records.h`, which counts positions from 1.
    fn for_kernel(&self) -> [u8; 8] {
        let class = match self.role {
            _ if self.name == "openat2" => 3,
            Role::None => 0,
            Role::File(FileOperation::Stat) => 2,
            Role::File(FileOperation::Write) => 4,
            Role::File(_) => 1,
            Role::Exec => 5,
            Role::Connect => 6,
            Role::Bind => 7,
            Role::Accept => 8,
            Role::Fork => 9,
            Role::Exit => 10,
        };
        let nth = |sorts, index| self.positions(sorts).nth(index).map_or(0, |position| position as u8 + 1);
        let strings = [0, 1].map(|index| nth(&[Argument::Path, Argument::Name], index));
        let is_folder = |position: u8| self.positions(&[Argument::Folder]).any(|at| at as u8 + 1 == position);
        let mut folders = strings.map(|string| string.checked_sub(1).filter(|before| is_folder(*before)).unwrap_or(0));
        folders[0] = folders[0].max(nth(&[Argument::Output], 0));
        [class, strings[0], strings[1], folders[0], folders[1], nth(&[Argument::Address], 0), 0, 0]
    }
}

/// The table that tells the kernel programs what to read for each call.
pub(super) fn table_for_kernel() -> Vec<[u8; 8]> {
    TABLE.iter().map(|call| call.as_ref().map(Syscall::for_kernel).unwrap_or_default()).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_listed_call_exists_once_and_has_a_signature_if_it_has_a_role() {
        let mut real = HashSet::new();
        real.extend((0..CALLS_PER_ABI).filter_map(syscalls::x86_64::Sysno::new).map(|call| call.name()));
        real.extend((0..CALLS_PER_ABI).filter_map(syscalls::x86::Sysno::new).map(|call| call.name()));
        real.extend((0..CALLS_PER_ABI).filter_map(syscalls::aarch64::Sysno::new).map(|call| call.name()));
        let mut listed = HashSet::new();
        for (name, letters) in signatures() {
            assert!(real.contains(name) && listed.insert(name), "{name}");
            assert!(letters == "-" || letters.len() <= 6 && letters.chars().all(|it| argument(it).is_some()), "{name}");
        }
        for name in ROLES.iter().flat_map(|(_, names)| names.split(' ')) {
            assert!(listed.contains(name), "{name}");
        }
    }

    #[test]
    fn the_kernel_is_told_where_each_path_and_its_folder_are() {
        let told = |name| TABLE.iter().flatten().find(|call| call.name == name).unwrap().for_kernel();
        assert_eq!(told("renameat2"), [1, 2, 4, 1, 3, 0, 0, 0]);
        assert_eq!(told("symlinkat"), [1, 1, 3, 0, 2, 0, 0, 0]);
        assert_eq!(told("splice"), [4, 0, 0, 3, 0, 0, 0, 0]);
        assert_eq!(told("sendto"), [0, 0, 0, 0, 0, 5, 0, 0]);
        assert_eq!(find(nix::libc::SYS_openat as u32, false).unwrap().name, "openat");
    }
}
