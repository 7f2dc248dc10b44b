// Lists what /proc does not tell of a thread that is off the CPU: all of its registers, and whether it is throttled.
#include "own_pids.h"

enum { TASK_RUNNING = 0, KERNEL_STACK_BYTES = 16384, X86_REGISTERS = 21, MAX_REGISTERS = 34 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct cfs_rq {
    int throttle_count;
};

struct sched_entity {
    struct cfs_rq *cfs_rq;
};

struct task_struct___scheduled {
    unsigned int __state;
    int on_cpu;
    struct sched_entity se;
};

// Before Linux 5.14.
struct task_struct___old {
    long state;
};

struct pt_regs {
    unsigned long sp;
};

#pragma clang attribute pop

struct iteration {
    struct seq_file *output;
};

struct task_iterator {
    struct iteration *iteration;
    struct task_struct *task;
};

// `kernel/threads.rs` has the same layouts.
struct runnable_thread {
    u32 tid;
    u32 is_throttled;
};

struct thread_registers {
    u64 tid;
    u64 registers[MAX_REGISTERS];
};

static __always_inline bool can_run(struct task_struct *task) {
    if (HAS_FIELD(struct task_struct___scheduled, __state))
        return BPF_CORE_READ((struct task_struct___scheduled *)task, __state) == TASK_RUNNING;
    return BPF_CORE_READ((struct task_struct___old *)task, state) == TASK_RUNNING;
}

SEC("iter/task")
int list_runnable(struct task_iterator *iterator) {
    struct task_struct *task = iterator->task;
    struct task_struct___scheduled *scheduled = (void *)task;
    if (!task || !can_run(task) || BPF_CORE_READ_BITFIELD_PROBED(scheduled, on_cpu))
        return 0;
    struct runnable_thread thread = {.tid = own_pid(task)};
    // The count covers the limits of the cgroups above too.
    if (HAS_FIELD(struct cfs_rq, throttle_count))
        thread.is_throttled = BPF_CORE_READ(scheduled, se.cfs_rq, throttle_count) > 0;
    bpf_seq_write(iterator->iteration->output, &thread, sizeof(thread));
    return 0;
}

// Where the kernel keeps the registers that a task had when it left its own code.
static __always_inline void *user_registers(struct task_struct *task) {
    if (bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_task_pt_regs))
        return (void *)bpf_task_pt_regs(task);
    return BPF_CORE_READ(task, stack) + KERNEL_STACK_BYTES - bpf_core_type_size(struct pt_regs);
}

SEC("iter/task")
int list_registers(struct task_iterator *iterator) {
    struct task_struct *task = iterator->task;
    if (!task || BPF_CORE_READ(task, flags) & PF_KTHREAD)
        return 0;
    struct thread_registers thread = {.tid = own_pid(task)};
    if (is_x86())
        bpf_probe_read_kernel(thread.registers, X86_REGISTERS * sizeof(u64), user_registers(task));
    else
        bpf_probe_read_kernel(thread.registers, sizeof(thread.registers), user_registers(task));
    bpf_seq_write(iterator->iteration->output, &thread, sizeof(thread));
    return 0;
}
