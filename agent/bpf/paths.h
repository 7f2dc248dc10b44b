// Builds the record of a system call, with the paths that it names.
#pragma once
#include "tasks.h"

enum { MAX_PATH_STEPS = 96, FILE_NAME_BYTES = 256, TEXT_ROOM = 4 * PATH_BYTES };

// Only calls.c uses this, from a task, so no interrupt can write to it meanwhile.
struct call_scratch {
    // The newest kernels may preempt one of its two programs, and run the other on the same CPU.
    u32 is_in_use;
    u32 used;
    struct call_record record;
    // The texts follow each other with no gaps. The verifier needs room for a whole one past any offset.
    char texts[TEXT_ROOM + PATH_BYTES];
};
MAP(call_scratch, BPF_MAP_TYPE_PERCPU_ARRAY, u32, struct call_scratch, 1);

static __always_inline struct call_scratch *get_call_scratch(void) {
    u32 zero = 0;
    return bpf_map_lookup_elem(&call_scratch, &zero);
}

static __always_inline char *free_text(struct call_scratch *scratch) {
    return &scratch->texts[*(volatile u32 *)&scratch->used % TEXT_ROOM];
}

static __always_inline void end_text(struct call_scratch *scratch, enum text text, u32 bytes, enum text_state state) {
    scratch->record.text_bytes[text % TEXTS] = bytes;
    scratch->record.text_states[text % TEXTS] = state;
}

// A call's strings are read when it returns, since by then the kernel has paged them in.
static __always_inline void add_string(struct call_scratch *scratch, enum text text, u64 address) {
    long size = bpf_probe_read_user_str(free_text(scratch), PATH_BYTES, (void *)address);
    if (size > 0) {
        scratch->used += size - 1;
        end_text(scratch, text, size - 1, size < PATH_BYTES ? TEXT_WHOLE : TEXT_CUT);
    }
}

static __always_inline void add_socket_address(struct call_scratch *scratch, u64 address, u32 given_bytes) {
    enum { SOCKADDR_BYTES = 128 };
    u64 size = given_bytes;
    barrier_var(size);
    if (size <= SOCKADDR_BYTES && bpf_probe_read_user(free_text(scratch), size, (void *)address) == 0) {
        scratch->used += size;
        end_text(scratch, TEXT_PATH, size, TEXT_WHOLE);
    }
}

static __always_inline struct file *open_file(u32 descriptor) {
    struct task_struct *task = current_task();
    struct fdtable *table = BPF_CORE_READ(task, files, fdt);
    struct file *file = 0;
    if (descriptor < BPF_CORE_READ(table, max_fds))
        bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(table, fd) + descriptor);
    return file;
}

static __always_inline u32 file_type(struct file *file) {
    return BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT;
}

// Adds the path of an open file, or of the working folder, from the task's own root. Its names come last first, each
// with a NUL after it.
__noinline int add_path_of(u32 text, s32 descriptor) {
    struct call_scratch *scratch = get_call_scratch();
    if (!scratch)
        return 0;
    struct task_struct *task = current_task();
    struct fs_struct *folders = BPF_CORE_READ(task, fs);
    struct path *path = &folders->pwd;
    if (descriptor != AT_FDCWD) {
        struct file *file = open_file(descriptor);
        if (!file)
            return 0;
        path = &file->f_path;
    }
    struct dentry *entry = BPF_CORE_READ(path, dentry);
    struct mount *mount = (void *)BPF_CORE_READ(path, mnt) - FIELD_OFFSET(struct mount, mnt);
    struct mount *root_mount = (void *)BPF_CORE_READ(folders, root.mnt) - FIELD_OFFSET(struct mount, mnt);
    struct dentry *root = BPF_CORE_READ(folders, root.dentry);
    u32 first = scratch->used;
    enum text_state state = TEXT_CUT;
#pragma nounroll
    for (u32 step = 0; step < MAX_PATH_STEPS; step++) {
        if (entry == root && mount == root_mount) {
            state = TEXT_WHOLE;
            break;
        }
        if (entry == BPF_CORE_READ(mount, mnt.mnt_root)) {
            struct mount *above = BPF_CORE_READ(mount, mnt_parent);
            if (above == mount) {
                state = TEXT_OUTSIDE_ROOT;
                break;
            }
            entry = BPF_CORE_READ(mount, mnt_mountpoint);
            mount = above;
            continue;
        }
        if (*(volatile u32 *)&scratch->used - first > PATH_BYTES - FILE_NAME_BYTES)
            break;
        long size = bpf_probe_read_kernel_str(free_text(scratch), FILE_NAME_BYTES, BPF_CORE_READ(entry, d_name.name));
        if (size < 0)
            break;
        scratch->used += size;
        struct dentry *above = BPF_CORE_READ(entry, d_parent);
        if (above == entry) {
            state = file_type(open_file(descriptor)) == S_IFIFO ? TEXT_PIPE : TEXT_OUTSIDE_ROOT;
            break;
        }
        entry = above;
    }
    end_text(scratch, text, scratch->used - first, state);
    return 0;
}
