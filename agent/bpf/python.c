// Copies the chain of a thread's Python frames at the moment of a sample. They lie on the heap, and would have changed
// by the time that the profiler could read them.
#include "own_pids.h"

enum { MAX_PYTHON_THREADS = 1024, MAX_PYTHON_FRAMES = 256, NEXT_THREAD = 8, MAX_THREAD_HEADER = 4096 };
enum { STRING_LENGTH = 16, FINGERPRINT_FACTOR = 1000003 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct thread_struct___x86 {
    unsigned long fsbase;
};

struct task_struct___x86 {
    struct thread_struct___x86 thread;
};

struct thread_struct___arm64 {
    struct {
        unsigned long tp_value;
    } uw;
};

struct task_struct___arm64 {
    struct thread_struct___arm64 thread;
};

#pragma clang attribute pop

// How to get from the interpreter to a thread's frames. `python/layout.rs` has the same layouts, and explains them.
struct frame_path {
    u64 interpreter;
    u32 first_thread, thread_id, thread_frame;
    s32 indirect_frame;
    u32 code, position, caller;
    u32 file, name, first_line, line_table, ascii_text;
};

struct python_frame {
    u64 code, position, fingerprint;
};

struct python_stack {
    u64 time;
    u32 tid;
    u16 count, is_whole;
    struct python_frame frames[MAX_PYTHON_FRAMES];
};

// By pid.
MAP(interpreters, BPF_MAP_TYPE_LRU_HASH, u32, struct frame_path, 4096);

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4 << 20);
} python_stacks SEC(".maps");

// 0 if it cannot be read.
static __always_inline u64 user_word(u64 address) {
    u64 word = 0;
    bpf_probe_read_user(&word, sizeof(word), (void *)address);
    return word;
}

static __always_inline u64 thread_pointer(struct task_struct *task) {
    if (HAS_FIELD(struct thread_struct___x86, fsbase))
        return BPF_CORE_READ((struct task_struct___x86 *)task, thread.fsbase);
    return BPF_CORE_READ((struct task_struct___arm64 *)task, thread.uw.tp_value);
}

// The current thread's state. Python knows a thread by its `pthread_t`, which is its thread pointer on x86, and lies
// just below that on arm64.
__noinline u64 find_thread_state(u64 state, u64 id_offset) {
    u64 pointer = thread_pointer(current_task());
#pragma nounroll
    for (u32 step = 0; step < MAX_PYTHON_THREADS && state; step++) {
        if (pointer - user_word(state + id_offset) < MAX_THREAD_HEADER)
            return state;
        state = user_word(state + NEXT_THREAD);
    }
    return 0;
}

// Mixes the last bytes of a string into a fingerprint, as `python/fingerprint.rs` does. 0 if they cannot be read.
__noinline u64 mix_string(u64 fingerprint, u64 string, u64 text_offset) {
    u64 tail[4] = {};
    u64 length = user_word(string + STRING_LENGTH);
    if (!fingerprint || !length ||
        bpf_probe_read_user(tail, sizeof(tail), (void *)(string + text_offset + length - sizeof(tail))))
        return 0;
#pragma unroll
    for (u32 index = 0; index < 4; index++)
        fingerprint = fingerprint * FINGERPRINT_FACTOR + tail[index];
    return fingerprint * FINGERPRINT_FACTOR | 1;
}

static __always_inline u64 fingerprint_of(u64 code, struct frame_path *path) {
    u64 fingerprint = user_word(code + path->line_table) + (user_word(code + path->first_line) << 32);
    fingerprint = mix_string(fingerprint, user_word(code + path->name), path->ascii_text);
    return mix_string(fingerprint, user_word(code + path->file), path->ascii_text);
}

// It returns 1, so that the kernel goes on to write the sample.
SEC("perf_event")
int copy_python_frames(void *context) {
    struct task_struct *task = current_task();
    u32 pid = own_pid(BPF_CORE_READ(task, group_leader));
    struct frame_path *path = bpf_map_lookup_elem(&interpreters, &pid);
    if (!path)
        return 1;
    u64 state = find_thread_state(user_word(user_word(path->interpreter) + path->first_thread), path->thread_id);
    if (!state)
        return 1;
    u64 frame = user_word(state + path->thread_frame);
    if (path->indirect_frame >= 0)
        frame = user_word(frame + path->indirect_frame);
    u32 tid = own_pid(task);
    struct python_stack *stack = bpf_ringbuf_reserve(&python_stacks, sizeof(*stack), 0);
    if (!stack)
        return 1;
    stack->time = bpf_ktime_get_ns();
    stack->tid = tid;
    u32 count = 0;
    u64 code = 0;
#pragma nounroll
    for (; count < MAX_PYTHON_FRAMES && frame; count++) {
        stack->frames[count].code = code = user_word(frame + path->code);
        stack->frames[count].position = user_word(frame + path->position);
        stack->frames[count].fingerprint = fingerprint_of(code, path);
        frame = user_word(frame + path->caller);
    }
    stack->count = count;
    // A frame that could not be read also ends the loop.
    stack->is_whole = !frame && code;
    bpf_ringbuf_submit(stack, BPF_RB_NO_WAKEUP);
    return 1;
}
