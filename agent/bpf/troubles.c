// Counts failed connects, resets and drops by peer, for the recorder. These programs are always attached.
#include "connections.h"
#include "drop_reasons.h"
#include "rare.h"

// A source that has too many peers gets one count for the rest of them, and so does a network that has too many
// sources.
static __noinline int count_by_peer(struct trouble_key *key) {
    forget_content(key, sizeof(*key));
    if (add_to_known_trouble(key))
        return 0;
    u32 source;
    __builtin_memcpy(&source, &key->source[12], sizeof(source));
    if (!is_allowed(key->network, LIMITED_PEERS, source)) {
        __builtin_memset(key->destination, 0, sizeof(key->destination));
        key->port = 0;
        if (add_to_known_trouble(key))
            return 0;
    }
    if (!is_allowed(key->network, LIMITED_FLOWS, 0)) {
        __builtin_memset(key->source, 0, sizeof(key->source));
        __builtin_memset(key->destination, 0, sizeof(key->destination));
        key->port = 0;
    }
    count_trouble(key);
    return 0;
}

static __always_inline u16 lower(u16 one, u16 other) {
    return one < other ? one : other;
}

static __noinline int count_for_socket(const struct sock *socket, u8 kind, u32 error) {
    // The agent marks the sockets of `probe` and `reach` with two options that mean nothing together.
    enum { SOCK_URGINLINE = 1 << 2, SOCK_BROADCAST = 1 << 6, AGENTS_MARK = SOCK_URGINLINE | SOCK_BROADCAST };
    if ((BPF_CORE_READ(socket, __sk_common.skc_flags) & AGENTS_MARK) == AGENTS_MARK)
        return 0;
    struct tcp_record ends = {};
    read_endpoints(&ends, socket);
    struct trouble_key key = {.network = ends.network, .reason = error, .kind = kind, .protocol = IPPROTO_TCP};
    __builtin_memcpy(key.source, ends.local.address, sizeof(key.source));
    __builtin_memcpy(key.destination, ends.peer.address, sizeof(key.destination));
    key.port = kind == TROUBLE_CONNECT ? ends.peer.port : lower(ends.peer.port, ends.local.port);
    return count_by_peer(&key);
}

SEC("raw_tp/inet_sock_set_state")
int count_connect(struct tracepoint *tracepoint) {
    const struct sock *socket = (const struct sock *)tracepoint->args[0];
    if ((u32)tracepoint->args[1] != STATE_SYN_SENT || (u32)tracepoint->args[2] != STATE_CLOSE || !is_tcp(socket))
        return 0;
    // It failed before a packet was sent, so only the system call knows why.
    if (!BPF_CORE_READ((const struct tcp_sock *)socket, segs_out))
        return 0;
    return count_for_socket(socket, TROUBLE_CONNECT, BPF_CORE_READ(socket, sk_err) ?: ECANCELED);
}

// A reset of a connect is counted as that connect's failure, and one while both ends close loses nothing.
SEC("raw_tp/tcp_receive_reset")
int count_reset_in(struct tracepoint *tracepoint) {
    const struct sock *socket = (const struct sock *)tracepoint->args[0];
    bool is_open = BPF_CORE_READ(socket, __sk_common.skc_state) == STATE_ESTABLISHED;
    return is_open ? count_for_socket(socket, TROUBLE_RESET_RECEIVED, 0) : 0;
}

// A reset that answers a packet is counted as that packet's drop.
SEC("raw_tp/tcp_send_reset")
int count_reset_out(struct tracepoint *tracepoint) {
    const struct sock *socket = (const struct sock *)tracepoint->args[0];
    return socket && !tracepoint->args[1] ? count_for_socket(socket, TROUBLE_RESET_SENT, 0) : 0;
}

SEC("raw_tp/kfree_skb")
int count_drop(struct tracepoint *tracepoint) {
    enum { FIN = 0x1, SYN = 0x2, RST = 0x4 };
    const struct sk_buff *packet = (const struct sk_buff *)tracepoint->args[0];
    u32 reason = tracepoint->args[2];
    // With no reason, only the slow look-up of the kernel's function would tell a drop from a routine free.
    u8 class = class_of_reason(reason);
    struct flow flow = {};
    if (class == REASON_ROUTINE || class == REASON_UNSPECIFIED || !read_flow(&flow, packet))
        return 0;
    // A packet that ends a connection which has gone already loses nothing.
    if (flow.tcp_flags & (FIN | RST) || is_multicast(&flow.destination))
        return 0;
    struct trouble_key key = {.network = network_of_packet(packet), .reason = reason, .kind = TROUBLE_DROP};
    __builtin_memcpy(key.source, flow.source.address, sizeof(key.source));
    __builtin_memcpy(key.destination, flow.destination.address, sizeof(key.destination));
    key.port = flow.tcp_flags == SYN ? flow.destination.port : lower(flow.source.port, flow.destination.port);
    key.protocol = flow.protocol;
    return count_by_peer(&key);
}
