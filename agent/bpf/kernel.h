// The parts of the kernel's types that the programs read.
//
// The loader looks each field up by name in the running kernel's BTF, so order and omissions do not matter. A suffix
// after three underscores marks another version of the same type.
#pragma once

typedef unsigned char __u8, u8;
typedef unsigned short __u16, __be16, u16;
typedef unsigned int __u32, __be32, __wsum, u32;
typedef unsigned long long __u64, u64;
typedef int __s32, s32;
typedef long long __s64, s64;
typedef _Bool bool;
enum { false, true };

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>

// Constants that are the same on every kernel and on both architectures.
enum { BPF_MAP_TYPE_HASH = 1, BPF_MAP_TYPE_ARRAY = 2, BPF_MAP_TYPE_PERCPU_ARRAY = 6, BPF_MAP_TYPE_LRU_HASH = 9 };
enum { BPF_MAP_TYPE_ARRAY_OF_MAPS = 12, BPF_MAP_TYPE_RINGBUF = 27 };
enum { BPF_ANY = 0, BPF_NOEXIST = 1, BPF_RB_NO_WAKEUP = 1, BPF_F_NO_COMMON_LRU = 2 };
enum { EINTR = 4, EAGAIN = 11, EEXIST = 17, EISCONN = 106, EALREADY = 114, EINPROGRESS = 115, ECANCELED = 125 };
enum { ERESTARTSYS = 512, MAX_ERRNO = 4095 };
enum { PF_EXITING = 0x4, PF_FORKNOEXEC = 0x40, PF_KTHREAD = 0x200000 };
enum { AF_INET = 2, AF_INET6 = 10, IPPROTO_TCP = 6, IPPROTO_UDP = 17, IPPROTO_SCTP = 132 };
enum { S_IFMT = 0170000, S_IFSOCK = 0140000, S_IFIFO = 0010000, AT_FDCWD = -100 };

// The arguments of a raw tracepoint.
struct tracepoint {
    u64 args[6];
};

// The loader replaces the values of these.
enum cgroup_subsys_id { cpu_cgrp_id, memory_cgrp_id, pids_cgrp_id };
enum bpf_func_id { BPF_FUNC_get_current_task_btf, BPF_FUNC_snprintf, BPF_FUNC_task_pt_regs };

// This one is read whole, since it lies in an array of no fixed length.
struct upid {
    int nr;
    struct pid_namespace *ns;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

// Tasks

struct ns_common {
    unsigned int inum;
};

struct pid_namespace {
    struct ns_common ns;
    unsigned int pid_allocated;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

typedef struct {
    int counter;
} atomic_t;

typedef struct {
    s64 counter;
} atomic64_t;

typedef struct {
    u32 val;
} kuid_t;

struct cred {
    kuid_t euid;
};

struct signal_struct {
    atomic_t live;
    int group_exit_code;
    unsigned int flags;
};

struct mm_struct {
    unsigned long arg_start, arg_end, env_end;
};

struct thread_info {
    unsigned long flags;
    u32 status;
};

struct task_struct {
    struct thread_info thread_info;
    void *stack;
    unsigned int flags;
    int pid, tgid, exit_code;
    u64 start_time;
    char comm[16];
    struct task_struct *real_parent, *group_leader;
    struct pid *thread_pid;
    const struct cred *real_cred;
    struct signal_struct *signal;
    struct mm_struct *mm;
    struct fs_struct *fs;
    struct files_struct *files;
    struct css_set *cgroups;
};

struct linux_binprm {
    const char *filename;
};

struct pt_regs___x86 {
    unsigned long di, si, dx, r10, r8, r9, bx, cx, bp, orig_ax;
};

struct pt_regs___arm64 {
    u64 orig_x0;
    s32 syscallno;
};

// Cgroups

struct kernfs_node {
    const char *name;
    u64 id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
};

struct css_set {
    struct cgroup_subsys_state *subsys[1];
    struct cgroup *dfl_cgrp;
};

struct page_counter {
    atomic64_t usage;
    unsigned long max;
    struct page_counter *parent;
};

struct mem_cgroup {
    struct page_counter memory;
};

// Files

struct qstr {
    const unsigned char *name;
};

struct dentry {
    struct dentry *d_parent;
    struct qstr d_name;
};

struct vfsmount {
    struct dentry *mnt_root;
};

struct mount {
    struct mount *mnt_parent;
    struct dentry *mnt_mountpoint;
    struct vfsmount mnt;
};

struct path {
    struct vfsmount *mnt;
    struct dentry *dentry;
};

struct fs_struct {
    struct path root, pwd;
};

struct inode {
    unsigned short i_mode;
};

struct file {
    struct path f_path;
    struct inode *f_inode;
    void *private_data;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

// The network

struct net {
    struct ns_common ns;
};

typedef struct {
    struct net *net;
} possible_net_t;

struct net_device {
    char name[16];
    possible_net_t nd_net;
};

struct dst_entry {
    struct net_device *dev;
};

struct in6_addr {
    u8 bytes[16];
};

struct sock_common {
    u32 skc_daddr, skc_rcv_saddr;
    u16 skc_dport, skc_num, skc_family;
    unsigned char skc_state;
    possible_net_t skc_net;
    struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
    unsigned long skc_flags;
};

struct sock {
    struct sock_common __sk_common;
    u16 sk_protocol;
    int sk_err;
};

struct socket {
    struct sock *sk;
};

struct inet_sock {
    u16 inet_sport;
};

struct tcp_sock {
    u32 segs_out;
    u64 bytes_received, bytes_sent, bytes_retrans;
};

struct sk_buff {
    struct net_device *dev;
    struct sock *sk;
    unsigned long _skb_refdst;
    unsigned int len;
    u16 protocol, network_header;
    unsigned char *head;
};

#pragma clang attribute pop

#define FIELD_OFFSET(type, field) __builtin_preserve_field_info(((type *)0)->field, BPF_FIELD_BYTE_OFFSET)
#define HAS_FIELD(type, field) bpf_core_field_exists(((type *)0)->field)
