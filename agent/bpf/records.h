// What the programs and the agent exchange. `src/linux/bpf/records.rs` has the same layouts, and explains each field.
// Both files assert the same sizes.
#pragma once
#include "kernel.h"

enum { SLOTS = 64, CALLS_PER_ABI = 512, DROP_REASONS = 256 };
enum { CGROUP_LEVELS = 8, CGROUP_NAME_BYTES = 160, PATH_BYTES = 4096, FUNCTION_NAME_BYTES = 48 };

enum kind { KIND_EXEC, KIND_EXIT, KIND_SIGNAL, KIND_FILE, KIND_TCP, KIND_DROP, KIND_SYSCALL, KIND_TROUBLE, KINDS };

// Settings

enum controller { CONTROLLER_UNIFIED, CONTROLLER_PIDS, CONTROLLER_CPU };

struct node {
    u64 root_cgroup;
    u32 controller;
    u32 pid_namespace;
    u32 network;
    u32 owns_kernel;
    u32 own_pids[2];
};
_Static_assert(sizeof(struct node) == 32, "");

enum call_class {
    CALL_OTHER,
    CALL_FILE,
    CALL_STAT,
    CALL_OPEN_HOW,
    CALL_WRITE,
    CALL_EXEC,
    CALL_CONNECT,
    CALL_BIND,
    CALL_ACCEPT,
    CALL_FORK,
    CALL_EXIT,
};

struct call {
    u8 class;
    u8 path[2];
    u8 folder[2];
    u8 address;
    u8 padding[2];
};
_Static_assert(sizeof(struct call) == 8, "");

struct slot_settings {
    u64 since;
    u64 slower;
};

struct settings {
    u64 generation;
    u64 whole_node;
    u64 whole_node_calls;
    u64 kinds[KINDS];
    u64 recorders;
    u64 failed_only;
    u64 slower_only;
    u64 summary;
    u64 summary_epoch;
    u64 sockets_since;
    struct slot_settings slots[SLOTS];
};
_Static_assert(sizeof(struct settings) == 1160, "");

struct cgroup_rule {
    u64 include;
    u64 exclude;
};

struct cgroup_path {
    u64 is_whole;
    char names[CGROUP_LEVELS][CGROUP_NAME_BYTES];
};
_Static_assert(sizeof(struct cgroup_path) == 1288, "");

struct summary_key {
    u64 cgroup;
    u16 slot;
    u16 epoch;
    u16 is_32_bit;
    u16 number;
};

struct summary {
    u64 count;
    u64 errors;
    u64 timed;
    u64 total_time;
    u64 longest_time;
};

enum trouble { TROUBLE_CONNECT, TROUBLE_RESET_SENT, TROUBLE_RESET_RECEIVED, TROUBLE_DROP, TROUBLE_UNLISTED_DEATHS };

struct trouble_key {
    u8 source[16];
    u8 destination[16];
    u64 cgroup;
    u32 network;
    u32 reason;
    u16 port;
    u16 kind;
    u32 protocol;
};
_Static_assert(sizeof(struct trouble_key) == 56, "");

struct trouble_count {
    u64 first;
    u64 last;
    u64 count;
};

// Records

enum record_type {
    RECORD_EXEC,
    RECORD_FAILED_EXEC,
    RECORD_EXIT,
    RECORD_SIGNAL,
    RECORD_OOM_VICTIM,
    RECORD_FILE,
    RECORD_SYSCALL,
    RECORD_TCP,
    RECORD_DROP,
};

struct process {
    u64 cgroup;
    u32 pid;
    u32 tid;
    u32 container_pid;
    u32 uid;
    char command[16];
};

struct header {
    u64 time;
    u32 type;
    u32 error;
    struct process process;
};
_Static_assert(sizeof(struct header) == 56, "");

struct parent {
    u32 pid;
    u32 is_in_same_cgroup;
    char command[16];
};

struct exec_record {
    struct header header;
    struct parent parent;
    u32 argument_bytes;
    u32 total_bytes;
    u32 copied_bytes;
    u32 is_32_bit;
    char path[512];
};
_Static_assert(sizeof(struct exec_record) == 608, "");

struct exit_record {
    struct header header;
    struct parent parent;
    u64 start;
    u64 status;
};
_Static_assert(sizeof(struct exit_record) == 96, "");

enum signal_origin { FROM_PROCESS, FROM_KERNEL, FROM_PID_NAMESPACE };

struct signal_record {
    struct header header;
    struct process sender;
    struct parent sender_parent;
    u64 address;
    u32 signal;
    s32 code;
    u32 origin;
    u32 is_ignored;
};
_Static_assert(sizeof(struct signal_record) == 144, "");

struct oom_record {
    struct header header;
    u64 limit_pages;
    u64 levels_up;
};
_Static_assert(sizeof(struct oom_record) == 72, "");

enum text { TEXT_PATH, TEXT_SECOND_PATH, TEXT_FOLDER, TEXT_SECOND_FOLDER, TEXTS };
enum text_state { TEXT_ABSENT, TEXT_WHOLE, TEXT_CUT, TEXT_OUTSIDE_ROOT, TEXT_PIPE };

struct call_record {
    struct header header;
    u64 start;
    s64 result;
    u64 arguments[6];
    u32 number;
    u16 is_32_bit;
    u16 has_returned;
    u16 text_bytes[TEXTS];
    u16 text_states[TEXTS];
};
_Static_assert(sizeof(struct call_record) == 144, "");

struct endpoint {
    u8 address[16];
    u16 port;
    u16 is_known;
};

enum tcp_operation { TCP_CONNECT, TCP_ACCEPT, TCP_BIND, TCP_CLOSE, TCP_RETRANSMIT, TCP_RESET_SENT, TCP_RESET_RECEIVED };

struct tcp_record {
    struct header header;
    struct endpoint local;
    struct endpoint peer;
    u64 start;
    u64 bytes_sent;
    u64 bytes_received;
    u32 network;
    u16 operation;
    u16 state;
};
_Static_assert(sizeof(struct tcp_record) == 128, "");

struct flow {
    struct endpoint source;
    struct endpoint destination;
    u32 protocol;
    u32 tcp_flags;
};

struct drop_record {
    struct header header;
    struct flow flow;
    u32 network;
    u32 reason;
    char interface[16];
    char function[FUNCTION_NAME_BYTES];
};
_Static_assert(sizeof(struct drop_record) == 176, "");
