// What the programs of `snoop` and of the profiler share.
#pragma once
#include "kernel.h"

#define MAP(name, map_type, key_type, value_type, entries)                                                             \
    struct {                                                                                                           \
        __uint(type, map_type);                                                                                        \
        __type(key, key_type);                                                                                         \
        __type(value, value_type);                                                                                     \
        __uint(max_entries, entries);                                                                                  \
    } name SEC(".maps")

static __always_inline struct task_struct *current_task(void) {
    return (struct task_struct *)bpf_get_current_task();
}

static __always_inline struct upid pid_at_level(struct pid *pid, u32 level) {
    struct upid number = {};
    if (level <= BPF_CORE_READ(pid, level))
        bpf_probe_read_kernel(&number, sizeof(number),
                              (void *)pid + FIELD_OFFSET(struct pid, numbers) + level * sizeof(number));
    return number;
}

static __always_inline bool is_x86(void) {
    return HAS_FIELD(struct pt_regs___x86, orig_ax);
}
