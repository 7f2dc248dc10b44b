// Tells which slots watch a task, and describes it.
//
// A task belongs to a pod by its cgroup. A cgroup's id is never reused, and a pod's cgroup outlives its containers, so
// a new container is watched from its first instruction.
#pragma once
#include "slots.h"

enum { MAX_CGROUP_DEPTH = 32, MAX_NODE_PID_LEVEL = 8, UNWATCHED_CGROUPS = 1024 };

// By cgroup id, the slots that watch it and all below it.
MAP(cgroup_rules, BPF_MAP_TYPE_HASH, u64, struct cgroup_rule, 4096);

// What the rules came to for one cgroup. It holds until the agent raises the generation.
struct verdict {
    u64 generation;
    u64 slots;
    u64 cgroup;
};
MAP(verdicts, BPF_MAP_TYPE_LRU_HASH, u64, struct verdict, 4096);

// The same for cgroups that nobody watches, at the cost of one load: every call of every bystander comes here.
// An entry is one word, so that it cannot be read half written.
u64 unwatched[UNWATCHED_CGROUPS];

// A cgroup may be gone by the time that the agent reads its events, so its path is kept here.
// With one list for all CPUs, each of them would evict a hundred entries at a time to keep for itself.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(map_flags, BPF_F_NO_COMMON_LRU);
    __type(key, u64);
    __type(value, struct cgroup_path);
    __uint(max_entries, 1024);
} cgroup_paths SEC(".maps");
const volatile struct cgroup_path no_path = {};

// How deep the node's pid namespace lies, plus one. It is 0 until a task of the node has been seen.
u32 node_pid_depth;

static __always_inline u32 v1_controller_index(void) {
    if (node.controller == CONTROLLER_PIDS)
        return bpf_core_enum_value(enum cgroup_subsys_id, pids_cgrp_id);
    return bpf_core_enum_value(enum cgroup_subsys_id, cpu_cgrp_id);
}

static __always_inline struct cgroup_subsys_state *controller_state(struct task_struct *task, u32 index) {
    struct cgroup_subsys_state *state = 0;
    void *states = (void *)BPF_CORE_READ(task, cgroups) + FIELD_OFFSET(struct css_set, subsys);
    bpf_probe_read_kernel(&state, sizeof(state), states + index * sizeof(state));
    return state;
}

static __always_inline struct cgroup *cgroup_of(struct task_struct *task) {
    if (node.controller == CONTROLLER_UNIFIED)
        return BPF_CORE_READ(task, cgroups, dfl_cgrp);
    struct cgroup_subsys_state *state = controller_state(task, v1_controller_index());
    return BPF_CORE_READ(state, cgroup);
}

static __always_inline u64 cgroup_id(struct cgroup *cgroup) {
    return BPF_CORE_READ(cgroup, kn, id);
}

static __always_inline struct cgroup *parent_cgroup(struct cgroup *cgroup) {
    return BPF_CORE_READ(cgroup, self.parent, cgroup);
}

static __always_inline u64 current_cgroup_id(void) {
    if (node.controller == CONTROLLER_UNIFIED)
        return bpf_get_current_cgroup_id();
    if (!bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_get_current_task_btf))
        return cgroup_id(cgroup_of(current_task()));
    // From Linux 5.11 these are plain loads, which are several times faster than the helper's.
    void *states = (void *)bpf_get_current_task_btf()->cgroups + FIELD_OFFSET(struct css_set, subsys);
    return ((struct cgroup_subsys_state **)states)[v1_controller_index()]->cgroup->kn->id;
}

static __always_inline u64 unwatched_mark(u64 cgroup, u64 generation) {
    return cgroup ^ generation << 40;
}

static __always_inline bool is_known_unwatched(u64 cgroup) {
    return unwatched[cgroup % UNWATCHED_CGROUPS] == unwatched_mark(cgroup, settings.generation);
}

// Applies the rules of a cgroup and of its ancestors. Global functions, which are verified only once, take no pointers.
__noinline u64 judge_cgroup(u64 address) {
    struct cgroup *cgroup = (struct cgroup *)address;
    struct verdict verdict = {.generation = settings.generation, .cgroup = cgroup_id(cgroup)};
    u64 excluded = 0;
#pragma nounroll
    for (u32 depth = 0; depth < MAX_CGROUP_DEPTH && cgroup; depth++) {
        u64 id = cgroup_id(cgroup);
        struct cgroup_rule *rule = bpf_map_lookup_elem(&cgroup_rules, &id);
        if (rule) {
            verdict.slots |= rule->include;
            excluded |= rule->exclude;
        }
        cgroup = parent_cgroup(cgroup);
    }
    verdict.slots &= ~excluded;
    bpf_map_update_elem(&verdicts, &verdict.cgroup, &verdict, BPF_ANY);
    return verdict.slots;
}

static __always_inline bool is_of_node(struct upid number) {
    struct pid_namespace *namespace = number.ns;
    return BPF_CORE_READ(namespace, ns.inum) == node.pid_namespace;
}

// A task's id as the node sees it, or 0 if it does not. Nodes that are containers share one kernel.
__noinline u32 node_pid(u64 address) {
    struct task_struct *task = (struct task_struct *)address;
    if (node.owns_kernel)
        return BPF_CORE_READ(task, pid);
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    u32 depth = node_pid_depth;
    if (depth) {
        struct upid number = pid_at_level(pid, depth - 1);
        return is_of_node(number) ? number.nr : 0;
    }
#pragma nounroll
    for (u32 level = 0; level < MAX_NODE_PID_LEVEL; level++) {
        struct upid number = pid_at_level(pid, level);
        if (is_of_node(number)) {
            node_pid_depth = level + 1;
            return number.nr;
        }
    }
    return 0;
}

// The slots that watch the pod of a task, which is in the cgroup `id`.
static __noinline u64 pod_slots(struct task_struct *task, u64 id) {
    u64 generation = settings.generation;
    u64 slots;
    volatile struct verdict *known = bpf_map_lookup_elem(&verdicts, &id);
    // An entry that is evicted is reused at once, so its key is checked after it has been read.
    if (!known || known->generation != generation || (slots = known->slots, known->cgroup != id))
        slots = judge_cgroup((u64)cgroup_of(task));
    if (!slots)
        unwatched[id % UNWATCHED_CGROUPS] = unwatched_mark(id, generation);
    return slots;
}

// The slots that may watch a task. Those of the whole node still depend on `describe`.
static __always_inline u64 slots_in_cgroup(struct task_struct *task, u64 id) {
    return settings.whole_node | (is_known_unwatched(id) ? 0 : pod_slots(task, id));
}

static __always_inline u64 slots_of(struct task_struct *task) {
    return slots_in_cgroup(task, cgroup_id(cgroup_of(task)));
}

// Stores the names from the node's root cgroup down to this one, as far as there is room.
__noinline int remember_path(u64 address, u64 id) {
    bpf_map_update_elem(&cgroup_paths, &id, (void *)&no_path, BPF_NOEXIST);
    struct cgroup_path *path = bpf_map_lookup_elem(&cgroup_paths, &id);
    if (!path)
        return 0;
    u32 depth = 0;
    struct cgroup *cgroup = (struct cgroup *)address;
#pragma nounroll
    for (; depth < MAX_CGROUP_DEPTH && cgroup_id(cgroup) != node.root_cgroup; depth++) {
        cgroup = parent_cgroup(cgroup);
        if (!cgroup)
            break;
    }
    // Hidden from the verifier, which would otherwise check the next loop once for each depth.
    volatile u32 stored_depth = depth;
    bpf_probe_read_kernel(&depth, sizeof(depth), (void *)&stored_depth);
    cgroup = (struct cgroup *)address;
#pragma nounroll
    for (u32 step = 0; step < MAX_CGROUP_DEPTH && step < depth; step++) {
        u64 level = depth - step - 1;
        barrier_var(level);
        if (level < CGROUP_LEVELS)
            bpf_probe_read_kernel_str(path->names[level], CGROUP_NAME_BYTES, BPF_CORE_READ(cgroup, kn, name));
        cgroup = parent_cgroup(cgroup);
    }
    path->is_whole = true;
    return 0;
}

// False for a task that the node cannot see.
static __noinline bool describe_in_cgroup(struct process *process, struct task_struct *task, u64 cgroup) {
    struct task_struct *leader = BPF_CORE_READ(task, group_leader);
    process->cgroup = cgroup;
    process->pid = node_pid((u64)leader);
    if (!process->pid)
        return false;
    process->tid = task == leader ? process->pid : node_pid((u64)task);
    process->container_pid = pid_at_level(BPF_CORE_READ(leader, thread_pid), node.owns_kernel ? 1 : node_pid_depth).nr;
    process->uid = BPF_CORE_READ(task, real_cred, euid.val);
    bpf_core_read(process->command, sizeof(process->command), &leader->comm);
    struct cgroup_path *path = bpf_map_lookup_elem(&cgroup_paths, &cgroup);
    if (!path || !path->is_whole)
        remember_path((u64)cgroup_of(task), cgroup);
    return true;
}

static __always_inline bool describe(struct process *process, struct task_struct *task) {
    return describe_in_cgroup(process, task, cgroup_id(cgroup_of(task)));
}

static __always_inline bool has_parent_in_same_cgroup(struct task_struct *task) {
    return cgroup_of(BPF_CORE_READ(task, real_parent)) == cgroup_of(task);
}

static __noinline void describe_parent(struct parent *parent, struct task_struct *task) {
    struct task_struct *leader = BPF_CORE_READ(task, real_parent, group_leader);
    parent->pid = node_pid((u64)leader);
    parent->is_in_same_cgroup = has_parent_in_same_cgroup(task);
    bpf_core_read(parent->command, sizeof(parent->command), &leader->comm);
}

// The agent's own work would cause events without end.
static __always_inline bool is_own(const struct process *process) {
    return process->pid == node.own_pids[0] || process->pid == node.own_pids[1];
}

// Whether the task's present system call is of the 32-bit ABI.
static __always_inline bool is_32_bit(struct task_struct *task) {
    enum { X86_TS_COMPAT = 0x2, ARM64_TIF_32BIT = 22 };
    if (is_x86())
        return BPF_CORE_READ(task, thread_info.status) & X86_TS_COMPAT;
    return BPF_CORE_READ(task, thread_info.flags) >> ARM64_TIF_32BIT & 1;
}
