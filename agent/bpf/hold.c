// Sends the kubelet's connections to a pod's probed ports to the agent, for `--hold-probes`.
//
// This is the one program that changes anything. Only the agent's descriptors hold it, and it does nothing once the
// agent has stopped renewing its lease.
#include "own_pids.h"

enum { MAX_KUBELETS = 4, MAX_REDIRECTS = 4, SOCK_STREAM = 1, ALLOW = 1 };

// The start of the program's context, which is the same on every kernel.
struct bpf_sock_addr {
    u32 user_family;
    u32 user_ip4;
    u32 user_ip6[4];
    u32 user_port;
    u32 family;
    u32 type;
};

// In the network's byte order. An IPv4 address is the first word.
struct redirect {
    u32 address[4];
    u32 family;
    u16 port;
    u16 new_port;
};

// `Hold` in `agent/src/linux/bpf/redirect.rs` has the same layout.
struct hold {
    u64 lease_end;
    u32 kubelets[MAX_KUBELETS];
    struct redirect redirects[MAX_REDIRECTS];
};
_Static_assert(sizeof(struct hold) == 120, "");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, struct hold);
} holds SEC(".maps");

static __always_inline bool is_kubelet(const struct hold *hold) {
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    u32 pid = own_pid(BPF_CORE_READ(task, group_leader));
    for (int index = 0; index < MAX_KUBELETS; index++)
        if (pid && hold->kubelets[index] == pid)
            return true;
    return false;
}

// The agent's port for this connection, or 0 to leave it alone.
static __always_inline u16 new_port(u32 family, const u32 address[4], u16 port) {
    u32 first = 0;
    const struct hold *hold = bpf_map_lookup_elem(&holds, &first);
    if (!hold || bpf_ktime_get_ns() > hold->lease_end)
        return 0;
    for (int index = 0; index < MAX_REDIRECTS; index++) {
        const struct redirect *redirect = &hold->redirects[index];
        const u32 *held = redirect->address;
        if (redirect->family == family && redirect->port == port && held[0] == address[0] && held[1] == address[1] &&
            held[2] == address[2] && held[3] == address[3])
            return is_kubelet(hold) ? redirect->new_port : 0;
    }
    return 0;
}

SEC("cgroup/connect4")
int hold_ipv4(volatile struct bpf_sock_addr *call) {
    u32 address[4] = {call->user_ip4};
    u16 port = call->type == SOCK_STREAM ? new_port(AF_INET, address, call->user_port) : 0;
    if (port) {
        call->user_ip4 = bpf_htonl(0x7f000001);
        call->user_port = port;
    }
    return ALLOW;
}

SEC("cgroup/connect6")
int hold_ipv6(volatile struct bpf_sock_addr *call) {
    u32 address[4] = {call->user_ip6[0], call->user_ip6[1], call->user_ip6[2], call->user_ip6[3]};
    u16 port = call->type == SOCK_STREAM ? new_port(AF_INET6, address, call->user_port) : 0;
    if (port) {
        call->user_ip6[0] = 0;
        call->user_ip6[1] = 0;
        call->user_ip6[2] = 0;
        call->user_ip6[3] = bpf_htonl(1);
        call->user_port = port;
    }
    return ALLOW;
}

// The kernel lets only GPL-compatible programs read its memory.
char licence[] SEC("license") = "Dual BSD/GPL";
