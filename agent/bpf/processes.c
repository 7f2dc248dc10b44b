// Programs that start, processes that end, and signals.
#include "rare.h"
#include "runtime.h"

MAP(exec_scratch, BPF_MAP_TYPE_PERCPU_ARRAY, u32, struct exec_record, 1);

// The arguments and the environment lie next to each other. The agent needs the environment to mask the arguments.
static __always_inline void write_exec(void *ring, u32 slot, struct exec_record *head, u64 strings, const u32 room) {
    struct exec_record *record = bpf_ringbuf_reserve(ring, sizeof(*head) + room, 0);
    if (!record) {
        count_loss(slot);
        return;
    }
    bpf_probe_read_kernel(record, sizeof(*head), head);
    u64 size = head->total_bytes;
    barrier_var(size);
    if (size > room)
        size = room;
    record->copied_bytes = bpf_probe_read_user(record + 1, size, (void *)strings) == 0 ? size : 0;
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

// A reservation's size must be a constant.
__noinline int emit_exec(u32 slot, u64 strings) {
    u32 zero = 0;
    struct exec_record *head = bpf_map_lookup_elem(&exec_scratch, &zero);
    void *ring = bpf_map_lookup_elem(&rings, &slot);
    if (!head || !ring)
        return 0;
    u32 size = head->total_bytes;
    if (size <= 2 << 10)
        write_exec(ring, slot, head, strings, 2 << 10);
    else if (size <= 8 << 10)
        write_exec(ring, slot, head, strings, 8 << 10);
    else if (size <= 48 << 10)
        write_exec(ring, slot, head, strings, 48 << 10);
    else
        write_exec(ring, slot, head, strings, 256 << 10);
    return 0;
}

SEC("raw_tp/sched_process_exec")
int snoop_exec(struct tracepoint *tracepoint) {
    struct task_struct *task = current_task();
    // The recorder masks the paths of failed calls with the environments of the programs that have started.
    u64 slots = slots_of(task) & settings.kinds[KIND_EXEC] & (settings.recorders | ~settings.failed_only);
    u32 zero = 0;
    struct exec_record *record = bpf_map_lookup_elem(&exec_scratch, &zero);
    if (!slots || !record || !describe(&record->header.process, task))
        return 0;
    if (is_new_child_of_runc(&record->header.process, task))
        return 0;
    record->header.time = bpf_ktime_get_ns();
    record->header.type = RECORD_EXEC;
    describe_parent(&record->parent, task);
    record->is_32_bit = is_32_bit(task);
    struct linux_binprm *program = (struct linux_binprm *)tracepoint->args[2];
    bpf_probe_read_kernel_str(record->path, sizeof(record->path), BPF_CORE_READ(program, filename));
    struct mm_struct *memory = BPF_CORE_READ(task, mm);
    u64 strings = BPF_CORE_READ(memory, arg_start);
    record->argument_bytes = BPF_CORE_READ(memory, arg_end) - strings;
    record->total_bytes = BPF_CORE_READ(memory, env_end) - strings;
    FOR_EACH_SLOT(slot, slots) {
        emit_exec(slot, strings);
    }
    return 0;
}

// Two threads that exit together can both see that none is left.
struct life {
    u64 start;
    u64 pid;
};
MAP(reported_exits, BPF_MAP_TYPE_LRU_HASH, struct life, u8, 1024);

enum { SIGKILL = 9, SIGUSR1 = 10, SIGUSR2 = 12, SIGPIPE = 13, SIGCHLD = 17, SIGURG = 23, SIGXFSZ = 25, SIGSETXID = 33 };

static __always_inline struct upid innermost_pid(struct task_struct *task) {
    struct pid *pid = BPF_CORE_READ(task, group_leader, thread_pid);
    return pid_at_level(pid, BPF_CORE_READ(pid, level));
}

// Whether the recorder may want this exit: it could be a container's, or a signal has caused it. A broken pipe is
// routine, and so are the deaths that follow that of a pid namespace's first process.
static __always_inline bool may_be_rare_exit(struct task_struct *task, u32 status) {
    const u32 pidns_adding = 1U << 31;
    struct upid pid = innermost_pid(task);
    struct pid_namespace *namespace = pid.ns;
    u32 signal = status & 0x7f;
    if (pid.nr == 1 || !status)
        return pid.nr == 1;
    if (signal && signal != SIGPIPE)
        return BPF_CORE_READ(namespace, pid_allocated) & pidns_adding;
    return !has_parent_in_same_cgroup(task);
}

// Whether the recorder has room for it. A death that it has none for is counted.
static __always_inline bool is_within_allowance(const struct exit_record *record) {
    const struct process *process = &record->header.process;
    bool is_by_signal = record->status & 0x7f;
    if (process->container_pid == 1 || is_allowed(process->cgroup, LIMITED_DEATHS, is_by_signal))
        return true;
    struct trouble_key key = {.cgroup = process->cgroup, .kind = TROUBLE_UNLISTED_DEATHS};
    if (is_by_signal)
        count_trouble(&key);
    return false;
}

SEC("raw_tp/sched_process_exit")
int snoop_exit(struct tracepoint *tracepoint) {
    enum { SIGNAL_GROUP_EXIT = 0x4 };
    struct task_struct *task = current_task();
    struct signal_struct *group = BPF_CORE_READ(task, signal);
    if (BPF_CORE_READ(group, live.counter) || BPF_CORE_READ(task, flags) & PF_KTHREAD)
        return 0;
    struct task_struct *leader = BPF_CORE_READ(task, group_leader);
    struct exit_record record = {.header = {.time = bpf_ktime_get_ns(), .type = RECORD_EXIT}};
    bool is_group_exit = BPF_CORE_READ(group, flags) & SIGNAL_GROUP_EXIT;
    record.status = is_group_exit ? BPF_CORE_READ(group, group_exit_code) : BPF_CORE_READ(leader, exit_code);
    u64 slots = wanting(slots_of(task), KIND_EXIT, record.status != 0);
    if (slots & settings.recorders && !may_be_rare_exit(task, record.status))
        slots &= ~settings.recorders;
    if (!slots || !describe(&record.header.process, task))
        return 0;
    if (record.status == 0 && is_runtime(&record.header.process, task))
        return 0;
    record.start = BPF_CORE_READ(leader, start_time);
    struct life life = {record.start, record.header.process.pid};
    u8 yes = true;
    // Before Linux 6.4, only the lower half of this result is set.
    if ((int)bpf_map_update_elem(&reported_exits, &life, &yes, BPF_NOEXIST) == -EEXIST)
        return 0;
    if (slots & settings.recorders && !is_within_allowance(&record))
        slots &= ~settings.recorders;
    describe_parent(&record.parent, task);
    emit(slots, &record, sizeof(record));
    return 0;
}

enum { SI_USER = 0, SI_KERNEL = 0x80, SI_TIMER = -2 };
// What stands in for a `siginfo` where there is none: from the current task, or from the kernel.
enum { SEND_SIG_NOINFO = 0, SEND_SIG_PRIV = 1 };

// The start of `siginfo`, whose layout is part of the kernel's ABI.
struct signal_info {
    s32 signal, error, code, padding;
    u64 address;
};

// The OOM killer sends SIGKILL and then marks its victim, without leaving the CPU.
struct kernel_kill {
    u64 time;
    u64 task;
    u64 slots;
};
MAP(last_kernel_kill, BPF_MAP_TYPE_PERCPU_ARRAY, u32, struct kernel_kill, 1);

// The current task is the sender only if it asked for the signal. Otherwise it may be any that an interrupt found.
static __always_inline void find_origin(struct signal_record *record, u64 info, struct task_struct *target) {
    struct task_struct *task = current_task();
    if (info == SEND_SIG_NOINFO) {
        bool is_for_a_write = task == target && (record->signal == SIGPIPE || record->signal == SIGXFSZ);
        record->origin = is_for_a_write ? FROM_KERNEL : FROM_PROCESS;
        return;
    }
    if (info == SEND_SIG_PRIV) {
        bool is_init = innermost_pid(task).nr == 1;
        bool is_teardown = record->signal == SIGKILL && is_init && BPF_CORE_READ(task, flags) & PF_EXITING;
        record->code = SI_KERNEL;
        record->origin = is_teardown ? FROM_PID_NAMESPACE : FROM_KERNEL;
        return;
    }
    struct signal_info details = {};
    bpf_probe_read_kernel(&details, sizeof(details), (void *)info);
    // A process may give a timer's code too. Its details are then on its own kernel stack, and a real timer's are not.
    enum { STACK_BYTES = 16 << 10 };
    bool is_timer = details.code == SI_TIMER && info - (u64)BPF_CORE_READ(task, stack) >= STACK_BYTES;
    record->code = details.code;
    record->address = details.address;
    record->origin = details.code > SI_USER || is_timer ? FROM_KERNEL : FROM_PROCESS;
}

// Whether a signal is one that the recorder keeps: by default it ends a process, and it is no timer's and no pipe's.
static __always_inline bool may_be_fatal(u32 signal) {
    // SIGHUP to SIGUSR2, SIGTERM, SIGXCPU, SIGXFSZ and SIGSYS.
    const u32 signals = 0x1ffe | 1 << 15 | 1 << 24 | 1 << 25 | 1U << 31;
    return signal < 32 && signals >> signal & 1;
}

// Databases wake their own processes with the user's signals, and a container's main process must not lose its killer
// to its children's.
static __always_inline bool is_rare_signal(const struct signal_record *record) {
    const struct process *target = &record->header.process;
    bool is_for_user = record->signal == SIGUSR1 || record->signal == SIGUSR2;
    if (record->origin == FROM_PID_NAMESPACE || (record->is_ignored && record->sender.cgroup == target->cgroup))
        return false;
    u32 detail = record->signal | (target->container_pid == 1) << 8 | (record->origin == FROM_KERNEL) << 9;
    return !(is_for_user && record->sender.cgroup == target->cgroup) &&
           is_allowed(target->cgroup, LIMITED_SIGNALS, detail);
}

SEC("raw_tp/signal_generate")
int snoop_signal(struct tracepoint *tracepoint) {
    enum { TRACE_SIGNAL_IGNORED = 1 };
    struct task_struct *target = (struct task_struct *)tracepoint->args[2];
    struct task_struct *sender = current_task();
    u64 slots = settings.kinds[KIND_SIGNAL] & ~(may_be_fatal(tracepoint->args[0]) ? 0 : settings.recorders);
    if (slots)
        slots &= slots_of(target);
    if (!slots)
        return 0;
    struct signal_record record = {.header = {.time = bpf_ktime_get_ns(), .type = RECORD_SIGNAL}};
    record.signal = tracepoint->args[0];
    record.is_ignored = (u32)tracepoint->args[4] == TRACE_SIGNAL_IGNORED;
    find_origin(&record, tracepoint->args[1], target);
    // The kernel's SIGCHLD repeats an exit, and Go preempts its own threads with SIGURG many times a second.
    // glibc tells its threads of a change of user with SIGSETXID, as in every start by runc 1.4.
    bool is_to_itself = BPF_CORE_READ(sender, signal) == BPF_CORE_READ(target, signal);
    bool is_internal = (record.signal == SIGURG || record.signal == SIGSETXID) && is_to_itself;
    if (record.origin == FROM_PROCESS ? is_internal : record.signal == SIGCHLD)
        return 0;
    // A pid namespace's first process kills all in it as it exits, also its own threads.
    if (record.origin == FROM_PID_NAMESPACE && is_to_itself)
        return 0;
    if (!describe(&record.header.process, target))
        return 0;
    if (record.origin != FROM_KERNEL && describe(&record.sender, sender))
        describe_parent(&record.sender_parent, sender);
    forget_content(&record, sizeof(record));
    if (slots & settings.recorders && !is_rare_signal(&record))
        slots &= ~settings.recorders;
    emit(slots, &record, sizeof(record));

    u32 zero = 0;
    struct kernel_kill *kill = bpf_map_lookup_elem(&last_kernel_kill, &zero);
    if (kill && record.signal == SIGKILL && record.origin != FROM_PROCESS)
        *kill = (struct kernel_kill){record.header.time, (u64)target, slots};
    return 0;
}

// Finds the nearest of a task's memory cgroups that is full, if any is.
static __always_inline void find_exhausted_limit(struct oom_record *record, struct task_struct *task) {
    enum { SLACK_PAGES = 256 };
    if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, memory_cgrp_id))
        return;
    void *cgroup = controller_state(task, bpf_core_enum_value(enum cgroup_subsys_id, memory_cgrp_id));
    struct page_counter *counter = cgroup + FIELD_OFFSET(struct mem_cgroup, memory);
#pragma nounroll
    for (u32 depth = 0; depth < MAX_CGROUP_DEPTH && counter; depth++) {
        u64 limit = BPF_CORE_READ(counter, max);
        if (BPF_CORE_READ(counter, usage.counter) + SLACK_PAGES >= limit) {
            record->limit_pages = limit;
            record->levels_up = depth;
            return;
        }
        counter = BPF_CORE_READ(counter, parent);
    }
}

// The agent adds this record to the SIGKILL before it. A task that is dying anyway is marked with no such signal.
SEC("raw_tp/mark_victim")
int snoop_oom(struct tracepoint *tracepoint) {
    enum { MAX_DELAY_NS = 100 * 1000 * 1000 };
    u32 zero = 0;
    struct kernel_kill *kill = bpf_map_lookup_elem(&last_kernel_kill, &zero);
    struct oom_record record = {.header = {.time = bpf_ktime_get_ns(), .type = RECORD_OOM_VICTIM}};
    if (!kill || record.header.time - kill->time > MAX_DELAY_NS)
        return 0;
    struct task_struct *victim = (struct task_struct *)kill->task;
    // The argument is a pid on older kernels, and a task on newer ones.
    u64 marked = tracepoint->args[0];
    if (marked != (u64)victim && marked != (u32)BPF_CORE_READ(victim, pid))
        return 0;
    u64 slots = open_since(kill->slots, kill->time);
    kill->time = 0;
    find_exhausted_limit(&record, victim);
    if (!describe(&record.header.process, victim))
        return 0;
    FOR_EACH_SLOT(slot, slots) {
        write_ring(slot, &record, sizeof(record));
    }
    return 0;
}
