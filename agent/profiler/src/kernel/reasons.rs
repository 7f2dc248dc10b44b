//! Tells why a thread sleeps, by the kernel functions that it is in.

use nodescope_proto::v1::WaitReason;

use crate::site::Site;

/// Parts of functions' names. Within one function, an earlier line wins.
const SIGNS: [(WaitReason, &str); 9] = [
    (WaitReason::Stopped, "do_signal_stop ptrace_stop refrigerator do_freezer_trap do_jobctl_trap"),
    (
        WaitReason::Disk,
        "io_schedule folio_wait folio_lock wait_on_page lock_page wait_on_buffer jbd2_ blk_ submit_bio fsync \
         balance_dirty_pages _dio_ nfs rpc_wait fuse_ request_wait_answer read_events filemap_ xlog_ swap_",
    ),
    (WaitReason::Lock, "futex locks_ _flock fcntl_setlk rwsem_ mutex_lock semtimedop"),
    (WaitReason::Network, "sk_wait sk_stream_wait tcp_ inet_ unix_ sock_ __skb_wait udp_ netlink_"),
    (WaitReason::Pipe, "pipe_ fifo_open wait_for_partner tty_"),
    (WaitReason::Poll, "ep_poll epoll_ do_select do_sys_poll do_poll poll_schedule io_cqring_wait eventfd_read"),
    (WaitReason::Sleep, "nanosleep _pause sigsuspend sigtimedwait timerfd_read signalfd_"),
    (WaitReason::Child, "do_wait kernel_wait vfork kernel_clone"),
    (WaitReason::RunQueue, "sched_yield cond_resched preempt_schedule"),
];

/// The innermost frame that tells anything decides.
pub fn reason_of(kernel_frames: &[Site]) -> WaitReason {
    let of_function = |function: &str| {
        let fits = |(_, signs): &&(_, &str)| signs.split(' ').any(|sign| function.contains(sign));
        SIGNS.iter().find(fits).map(|(reason, _)| *reason)
    };
    // Unlike `do_wait` itself, these serve any kind of wait.
    let functions = kernel_frames.iter().filter_map(Site::function);
    functions.filter(|function| !function.starts_with("do_wait_")).find_map(of_function).unwrap_or(WaitReason::Other)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::symbols::site_of;

    #[test]
    fn the_innermost_known_function_decides() {
        for (stack, reason) in [
            ("__schedule schedule futex_do_wait __futex_wait do_futex", WaitReason::Lock),
            ("schedule locks_lock_inode_wait __do_sys_flock", WaitReason::Lock),
            ("schedule jbd2_log_wait_commit ext4_sync_file", WaitReason::Disk),
            ("schedule_timeout wait_woken sk_wait_data tcp_recvmsg", WaitReason::Network),
            ("schedule_hrtimeout_range_clock ep_poll", WaitReason::Poll),
            ("do_nanosleep hrtimer_nanosleep __x64_sys_clock_nanosleep", WaitReason::Sleep),
            ("anon_pipe_read vfs_read", WaitReason::Pipe),
            ("do_wait_intr_irq eventfd_read vfs_read", WaitReason::Poll),
            ("do_wait kernel_wait4", WaitReason::Child),
            ("schedule some_driver_wait", WaitReason::Other),
        ] {
            assert_eq!(reason_of(&Vec::from_iter(stack.split(' ').map(site_of))), reason, "{stack}");
        }
    }
}
