// System calls, and the events that are made of them: files, failed execs, accepts, and failed binds and connects.
//
// These two programs run for every call on the node, so a bystander must leave them within a few loads.
#include "connections.h"
#include "paths.h"
#include "runtime.h"

// By ABI and number. The agent fills this in, so one object serves every architecture.
const volatile struct call calls[2][CALLS_PER_ABI] = {};

// The call that a thread is in. An entry stays for the thread's next call, which saves inserting it again.
struct call_in_progress {
    u64 start;
    u32 number;
    u32 is_32_bit;
};
MAP(in_progress, BPF_MAP_TYPE_LRU_HASH, u64, struct call_in_progress, 32768);

MAP(summaries, BPF_MAP_TYPE_HASH, struct summary_key, struct summary, 16384);

static __always_inline const volatile struct call *call_of(bool is_32_bit, u64 number) {
    barrier_var(number);
    // The last entry is no call's.
    if (number >= CALLS_PER_ABI)
        number = CALLS_PER_ABI - 1;
    return is_32_bit ? &calls[1][number] : &calls[0][number];
}

static __always_inline bool is_file_class(u8 class) {
    return class >= CALL_FILE && class <= CALL_WRITE;
}

static __always_inline s32 number_in(void *registers) {
    if (is_x86())
        return BPF_CORE_READ((struct pt_regs___x86 *)registers, orig_ax);
    return BPF_CORE_READ((struct pt_regs___arm64 *)registers, syscallno);
}

// The registers still hold a call's arguments when it returns.
static __noinline void read_arguments(struct call_record *record, void *registers) {
    u64 *arguments = record->arguments;
    if (!is_x86()) {
        bpf_probe_read_kernel(arguments, sizeof(record->arguments), registers);
        arguments[0] = BPF_CORE_READ((struct pt_regs___arm64 *)registers, orig_x0);
    } else if (record->is_32_bit) {
        struct pt_regs___x86 *x86 = registers;
        arguments[0] = BPF_CORE_READ(x86, bx);
        arguments[1] = BPF_CORE_READ(x86, cx);
        arguments[2] = BPF_CORE_READ(x86, dx);
        arguments[3] = BPF_CORE_READ(x86, si);
        arguments[4] = BPF_CORE_READ(x86, di);
        arguments[5] = BPF_CORE_READ(x86, bp);
    } else {
        // These lie together, in an order that is part of ptrace's ABI.
        struct {
            u64 r10, r9, r8, ax, cx, dx, si, di;
        } saved;
        bpf_probe_read_kernel(&saved, sizeof(saved), registers + FIELD_OFFSET(struct pt_regs___x86, r10));
        arguments[0] = saved.di;
        arguments[1] = saved.si;
        arguments[2] = saved.dx;
        arguments[3] = saved.r10;
        arguments[4] = saved.r8;
        arguments[5] = saved.r9;
    }
    if (record->is_32_bit) {
        for (u32 i = 0; i < 6; i++)
            arguments[i] = (u32)arguments[i];
    }
}

// The table counts positions from 1, and has 0 for none.
static __always_inline u64 argument(struct call_record *record, u64 position) {
    u64 index = position - 1;
    barrier_var(index);
    return index < 6 ? record->arguments[index] : 0;
}

__noinline int add_to_summary(u32 slot) {
    struct call_scratch *scratch = get_call_scratch();
    if (!scratch)
        return 0;
    struct call_record *record = &scratch->record;
    slot %= SLOTS;
    struct summary_key key = {.cgroup = record->header.process.cgroup, .slot = slot, .is_32_bit = record->is_32_bit};
    key.epoch = settings.summary_epoch >> slot & 1;
    // A process could otherwise fill the map with numbers that are no calls.
    key.number = record->number < CALLS_PER_ABI ? record->number : CALLS_PER_ABI - 1;
    struct summary *summary = bpf_map_lookup_elem(&summaries, &key);
    if (!summary) {
        struct summary empty = {};
        bpf_map_update_elem(&summaries, &key, &empty, BPF_NOEXIST);
        summary = bpf_map_lookup_elem(&summaries, &key);
    }
    if (!summary) {
        count_loss(slot);
        return 0;
    }
    __sync_fetch_and_add(&summary->count, 1);
    if (record->header.error)
        __sync_fetch_and_add(&summary->errors, 1);
    if (record->start >= settings.slots[slot].since) {
        u64 time = record->header.time - record->start;
        __sync_fetch_and_add(&summary->timed, 1);
        __sync_fetch_and_add(&summary->total_time, time);
        if (time > summary->longest_time)
            summary->longest_time = time;
    }
    return 0;
}

__noinline int emit_call(u64 slots, u32 type) {
    struct call_scratch *scratch = get_call_scratch();
    if (scratch && slots) {
        scratch->record.header.type = type;
        emit(slots, &scratch->record, sizeof(scratch->record) + scratch->used % TEXT_ROOM);
    }
    return 0;
}

// Reports the call in the scratch record as a `syscall` event.
__noinline int report_syscall(u64 slots) {
    u64 counting = slots & settings.summary;
    FOR_EACH_SLOT(slot, counting) {
        add_to_summary(slot);
    }
    return emit_call(slots & ~counting, RECORD_SYSCALL);
}

// Adds the strings and the socket address that the call in the scratch record points to.
__noinline int add_texts(void) {
    struct call_scratch *scratch = get_call_scratch();
    if (!scratch)
        return 0;
    struct call_record *record = &scratch->record;
    const volatile struct call *call = call_of(record->is_32_bit, record->number);
    if (call->class == CALL_EXEC && !record->header.error) {
        // The old program's memory is gone. The kernel has put the path after the new one's environment.
        struct task_struct *task = current_task();
        add_string(scratch, TEXT_PATH, BPF_CORE_READ(task, mm, env_end));
        return 0;
    }
    if (call->path[0])
        add_string(scratch, TEXT_PATH, argument(record, call->path[0]));
    if (call->path[1])
        add_string(scratch, TEXT_SECOND_PATH, argument(record, call->path[1]));
    if (call->address)
        add_socket_address(scratch, argument(record, call->address), argument(record, call->address + 1));
    // openat2's flags are the first field of a struct.
    if (call->class == CALL_OPEN_HOW)
        bpf_probe_read_user(&record->arguments[2], sizeof(u64), (void *)record->arguments[2]);
    return 0;
}

// Reports the call in the scratch record as a `file` event or a failed exec, with the folders of its relative paths.
__noinline int report_path(u64 slots, u32 type) {
    struct call_scratch *scratch = get_call_scratch();
    if (!scratch)
        return 0;
    struct call_record *record = &scratch->record;
    const volatile struct call *call = call_of(record->is_32_bit, record->number);
    s32 folder = call->folder[0] ? argument(record, call->folder[0]) : AT_FDCWD;
    u32 first_bytes = record->text_bytes[TEXT_PATH] % PATH_BYTES;
    // With an empty path, this is the C library's fstat.
    if (call->class == CALL_STAT && folder != AT_FDCWD && !first_bytes && !record->header.error)
        return 0;
    if (call->class == CALL_WRITE && file_type(open_file(folder)) == S_IFSOCK)
        return 0;
    if (!first_bytes || scratch->texts[0] != '/')
        add_path_of(TEXT_FOLDER, folder);
    if (record->text_bytes[TEXT_SECOND_PATH] && scratch->texts[first_bytes] != '/')
        add_path_of(TEXT_SECOND_FOLDER, call->folder[1] ? argument(record, call->folder[1]) : AT_FDCWD);
    return emit_call(slots, type);
}

static __always_inline struct sock *tcp_socket(u32 descriptor) {
    struct file *file = open_file(descriptor);
    struct socket *socket = file_type(file) == S_IFSOCK ? BPF_CORE_READ(file, private_data) : 0;
    struct sock *inner = BPF_CORE_READ(socket, sk);
    return is_tcp(inner) ? inner : 0;
}

static __always_inline void read_socket_address(struct endpoint *endpoint, const u8 *address, u32 size) {
    u16 family = address[0] | address[1] << 8;
    *endpoint = (struct endpoint){.port = address[2] << 8 | address[3]};
    if (family == AF_INET && size >= 8)
        read_ipv4(endpoint, address + 4);
    else if (family == AF_INET6 && size >= 24)
        read_ipv6(endpoint, address + 8);
}

static __always_inline void take_ownership(struct tcp_record *record, const struct sock *socket, u64 slots) {
    struct connection *known = connection_of(socket);
    struct connection connection = {.seen = record->header.time, .slots = slots, .owner = record->header.process};
    connection.peer_port = bpf_htons(record->peer.port);
    connection.start = known && known->peer_port == connection.peer_port ? known->start : 0;
    u64 key = (u64)socket;
    // A connection can be reset while it waits to be accepted, and nothing would remove its entry then.
    if (record->state != STATE_CLOSE)
        bpf_map_update_elem(&connections, &key, &connection, BPF_ANY);
}

// Reports the accept, bind or connect in the scratch record as a `tcp` event.
__noinline int report_socket_call(u64 slots, u32 class) {
    struct call_scratch *scratch = get_call_scratch();
    if (!scratch)
        return 0;
    struct call_record *call = &scratch->record;
    u32 error = call->header.error;
    struct sock *socket = tcp_socket(error ? call->arguments[0] : call->result);
    if (!socket)
        return 0;
    struct tcp_record record = {.header = call->header};
    record.header.type = RECORD_TCP;
    read_endpoints(&record, socket);
    record.peer.is_known = !error;
    if (class == CALL_ACCEPT) {
        record.operation = TCP_ACCEPT;
        if (!error)
            take_ownership(&record, socket, slots);
    } else if (class == CALL_BIND) {
        record.operation = TCP_BIND;
        read_socket_address(&record.local, (u8 *)scratch->texts, call->text_bytes[TEXT_PATH]);
    } else {
        u64 key = (u64)socket;
        struct connection *connection = connection_of(socket);
        bool is_reported = connection && connection->reported_error == error;
        if (connection && connection->reported_error)
            bpf_map_delete_elem(&connections, &key);
        if (is_reported)
            return 0;
        record.operation = TCP_CONNECT;
        record.start = call->start;
        record.local.is_known = false;
        read_socket_address(&record.peer, (u8 *)scratch->texts, call->text_bytes[TEXT_PATH]);
        slots = slow_enough(slots, record.start ?: record.header.time, record.header.time);
    }
    emit(wanting(slots, KIND_TCP, error != 0), &record, sizeof(record));
    return 0;
}

// Whether the call has failed, and is not merely to be made again.
static __always_inline bool is_real_failure(u32 error) {
    bool is_under_way = error == EINPROGRESS || error == EALREADY || error == EISCONN;
    return error && error != EAGAIN && error != EINTR && error < ERESTARTSYS && !is_under_way;
}

static __always_inline bool is_tcp_event(u8 class, u32 error) {
    if (class == CALL_ACCEPT && !error)
        return true;
    return (class == CALL_ACCEPT || class == CALL_BIND || class == CALL_CONNECT) && is_real_failure(error);
}

__noinline int lose_event(u64 slots) {
    FOR_EACH_SLOT(slot, slots) {
        count_loss(slot);
    }
    return 0;
}

// NULL if a program that was preempted has it, and then `slots` lose their event. Clear `is_in_use` to give it back.
static __always_inline struct call_scratch *take_scratch(u64 slots) {
    struct call_scratch *scratch = get_call_scratch();
    if (!scratch || *(volatile u32 *)&scratch->is_in_use) {
        lose_event(slots);
        return 0;
    }
    *(volatile u32 *)&scratch->is_in_use = true;
    return scratch;
}

// Starts the scratch record with what all calls have. False if the task is not to be shown.
static __noinline bool begin_record(struct call_scratch *scratch, u64 cgroup, struct call_in_progress *call,
                                    void *registers) {
    struct call_record *record = &scratch->record;
    struct process *process = &record->header.process;
    struct task_struct *task = current_task();
    if (!describe_in_cgroup(process, task, cgroup) || is_own(process))
        return false;
    // The runtime's exec of the container's command is the one call of its own that matters.
    bool is_exec = call_of(call->is_32_bit, call->number)->class == CALL_EXEC;
    if (is_exec ? is_new_child_of_runc(process, task) : is_runtime(process, task))
        return false;
    record->start = call->start;
    record->number = call->number;
    record->is_32_bit = call->is_32_bit;
    read_arguments(record, registers);
    scratch->used = 0;
    for (u32 text = 0; text < TEXTS; text++)
        end_text(scratch, text, 0, TEXT_ABSENT);
    return true;
}

static __noinline int enter_call(struct tracepoint *tracepoint, u64 cgroup) {
    struct task_struct *task = current_task();
    u64 slots = slots_in_cgroup(task, cgroup);
    u64 syscall_slots = slots & settings.kinds[KIND_SYSCALL];
    if (!syscall_slots && !(slots & settings.kinds[KIND_FILE]))
        return 0;
    struct call_in_progress call = {.number = tracepoint->args[1], .is_32_bit = is_32_bit(task)};
    u8 class = call_of(call.is_32_bit, call.number)->class;
    if (!syscall_slots && !is_file_class(class))
        return 0;
    if (class == CALL_EXIT) {
        slots = wanting(slots, KIND_SYSCALL, false) & ~settings.slower_only;
        struct call_scratch *scratch = take_scratch(slots);
        if (!scratch)
            return 0;
        if (begin_record(scratch, cgroup, &call, (void *)tracepoint->args[0])) {
            scratch->record.header.time = bpf_ktime_get_ns();
            scratch->record.header.error = 0;
            scratch->record.has_returned = false;
            report_syscall(slots);
        }
        scratch->is_in_use = false;
        return 0;
    }
    u64 key = (u64)task;
    struct call_in_progress *entry = bpf_map_lookup_elem(&in_progress, &key);
    call.start = bpf_ktime_get_ns();
    if (entry)
        *entry = call;
    else
        bpf_map_update_elem(&in_progress, &key, &call, BPF_ANY);
    return 0;
}

SEC("raw_tp/sys_enter")
int snoop_enter(struct tracepoint *tracepoint) {
    u64 cgroup = current_cgroup_id();
    return !settings.whole_node_calls && is_known_unwatched(cgroup) ? 0 : enter_call(tracepoint, cgroup);
}

// Finds when the returning call began. It has no start if it was under way before, or if seccomp refused it.
static __always_inline void recall_start(struct call_in_progress *call, struct task_struct *task, s64 result) {
    u64 key = (u64)task;
    struct call_in_progress *entry = bpf_map_lookup_elem(&in_progress, &key);
    if (!entry || !entry->start)
        return;
    // sigreturn wipes its own number, and an exec may change the ABI.
    bool was_exec = result == 0 && call_of(entry->is_32_bit, entry->number)->class == CALL_EXEC;
    if (entry->number == call->number || (s32)call->number == -1 || was_exec)
        *call = *entry;
    entry->start = 0;
}

static __noinline int leave_call(struct tracepoint *tracepoint, u64 cgroup) {
    struct task_struct *task = current_task();
    u64 slots = slots_in_cgroup(task, cgroup);
    if (!slots)
        return 0;
    void *registers = (void *)tracepoint->args[0];
    struct call_in_progress call = {.number = number_in(registers), .is_32_bit = is_32_bit(task)};
    s64 result = call.is_32_bit ? (s32)tracepoint->args[1] : (s64)tracepoint->args[1];
    u32 error = result < 0 && result >= -MAX_ERRNO ? -result : 0;
    u8 class = call_of(call.is_32_bit, call.number)->class;
    if (!(slots & settings.kinds[KIND_SYSCALL]) && class == CALL_OTHER)
        return 0;
    recall_start(&call, task, result);
    class = call_of(call.is_32_bit, call.number)->class;
    // A new child returns from a call that it never made.
    if ((class == CALL_FORK && result == 0) || (s32)call.number == -1)
        return 0;

    u64 syscall_slots = wanting(slots, KIND_SYSCALL, error != 0);
    u64 path_slots = 0;
    u64 tcp_slots = 0;
    if (class == CALL_WRITE ? is_real_failure(error) : is_file_class(class))
        path_slots = wanting(slots, KIND_FILE, error != 0);
    else if (class == CALL_EXEC && error)
        path_slots = wanting(slots, KIND_EXEC, true);
    else if (is_tcp_event(class, error))
        tcp_slots = slots & settings.kinds[KIND_TCP];
    if (!(syscall_slots | path_slots | tcp_slots))
        return 0;
    u64 now = bpf_ktime_get_ns();
    if (settings.slower_only) {
        u64 slow = slow_enough(slots, call.start, now);
        // A call with no start may also have been refused at once.
        if (!call.start && error)
            slow &= ~settings.slower_only;
        syscall_slots &= slow;
        path_slots &= class == CALL_EXEC ? slots : slow;
        if (!(syscall_slots | path_slots | tcp_slots))
            return 0;
    }

    struct call_scratch *scratch = take_scratch(syscall_slots | path_slots | tcp_slots);
    if (!scratch)
        return 0;
    if (begin_record(scratch, cgroup, &call, registers)) {
        scratch->record.header.time = now;
        scratch->record.header.error = error;
        scratch->record.result = result;
        scratch->record.has_returned = true;
        if ((syscall_slots & ~settings.summary) | path_slots | tcp_slots)
            add_texts();
        if (syscall_slots)
            report_syscall(syscall_slots);
        if (path_slots)
            report_path(path_slots, class == CALL_EXEC ? RECORD_FAILED_EXEC : RECORD_FILE);
        if (tcp_slots)
            report_socket_call(tcp_slots, class);
    }
    scratch->is_in_use = false;
    return 0;
}

SEC("raw_tp/sys_exit")
int snoop_leave(struct tracepoint *tracepoint) {
    u64 cgroup = current_cgroup_id();
    return !settings.whole_node_calls && is_known_unwatched(cgroup) ? 0 : leave_call(tracepoint, cgroup);
}
