// Numbers tasks as the loader's own pid namespace does. Nodes that are containers share one kernel.
#pragma once
#include "common.h"

enum { MAX_PID_LEVEL = 8 };

// The inode number of that namespace. Set once, before loading.
const volatile u32 own_pid_namespace = 0;

// Global functions, which are verified only once, take no pointers.
__noinline u32 own_number(u64 address) {
    struct pid *pid = (struct pid *)address;
#pragma nounroll
    for (u32 level = 0; level < MAX_PID_LEVEL; level++) {
        struct upid number = pid_at_level(pid, level);
        struct pid_namespace *namespace = number.ns;
        if (BPF_CORE_READ(namespace, ns.inum) == own_pid_namespace)
            return number.nr;
    }
    return 0;
}

// 0 for a task that the loader cannot see.
static __always_inline u32 own_pid(struct task_struct *task) {
    return own_number((u64)BPF_CORE_READ(task, thread_pid));
}
