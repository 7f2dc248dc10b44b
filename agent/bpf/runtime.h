// Recognizes runc and crun, which set a container up from inside its cgroup, using the node's paths.
#pragma once
#include "tasks.h"

#define STARTS_WITH(name, four_letters)                                                                                \
    ((name)[0] == (four_letters)[0] && (name)[1] == (four_letters)[1] && (name)[2] == (four_letters)[2] &&             \
     (name)[3] == (four_letters)[3])

// Whether it is runc's child, just put in a container's cgroup. It has yet to name itself, or to leave the node's root.
static __noinline bool is_new_child_of_runc(const struct process *process, struct task_struct *task) {
    if (process->container_pid || has_parent_in_same_cgroup(task))
        return false;
    struct task_struct *parent = BPF_CORE_READ(task, real_parent, group_leader);
    char name[5] = {};
    bpf_core_read(name, sizeof(name), &parent->comm);
    bool has_same_root = BPF_CORE_READ(task, fs, root.mnt) == BPF_CORE_READ(task, real_parent, fs, root.mnt);
    return STARTS_WITH(name, "runc") && !name[4] && has_same_root;
}

// Whether it is the runtime's process that has yet to become the container's command. Any program may take its name,
// but only a fork that has run no program also has the flag.
static __always_inline bool is_runtime(const struct process *process, struct task_struct *task) {
    const char *name = process->command;
    // crun runs a copy of itself from a descriptor, and is then named for that.
    bool is_copy = (name[0] >= '3' && name[0] <= '9' && !name[1]) || STARTS_WITH(name, "memf");
    if ((STARTS_WITH(name, "runc") || STARTS_WITH(name, "crun") || is_copy) &&
        BPF_CORE_READ(task, group_leader, flags) & PF_FORKNOEXEC)
        return !has_parent_in_same_cgroup(task);
    return is_new_child_of_runc(process, task);
}
