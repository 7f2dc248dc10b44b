// Remembers who opened each TCP connection. Most of a connection's events happen in interrupts, where the current task
// has nothing to do with it.
#pragma once
#include "packets.h"

enum { STATE_ESTABLISHED = 1, STATE_SYN_SENT = 2, STATE_SYN_RECV = 3, STATE_TIME_WAIT = 6, STATE_CLOSE = 7 };
enum { STATE_LISTEN = 10, STATE_NEW_SYN_RECV = 12 };

struct connection {
    // When it began. 0 if that was not seen.
    u64 start;
    // When `slots` was found.
    u64 seen;
    u64 slots;
    struct process owner;
    // Set once a failed connect has been reported, so that the system call's result is not reported as well.
    u32 reported_error;
    u32 peer_port;
};

// By the address of the socket.
MAP(connections, BPF_MAP_TYPE_LRU_HASH, u64, struct connection, 32768);

static __always_inline struct connection *connection_of(const struct sock *socket) {
    u64 key = (u64)socket;
    struct connection *connection = bpf_map_lookup_elem(&connections, &key);
    // While the programs were detached, the address may have been given to another socket.
    return connection && connection->seen >= settings.sockets_since ? connection : 0;
}

// The kernel closes an aborted connection first, and sends its reset straight afterwards. `start` is when it closed.
MAP(closed, BPF_MAP_TYPE_LRU_HASH, u64, struct connection, 2048);

static __always_inline void forget_connection(const struct sock *socket, struct connection *connection, u64 now) {
    u64 key = (u64)socket;
    connection->start = now;
    bpf_map_update_elem(&closed, &key, connection, BPF_ANY);
    bpf_map_delete_elem(&connections, &key);
}

static __always_inline struct connection *just_closed(const struct sock *socket, u64 now) {
    enum { MAX_DELAY_NS = 10 * 1000 * 1000 };
    u64 key = (u64)socket;
    struct connection *connection = bpf_map_lookup_elem(&closed, &key);
    return connection && now - connection->start < MAX_DELAY_NS ? connection : 0;
}

// Names the socket's owner if that is known, and returns the slots that watch it.
static __noinline u64 add_owner(struct header *header, const struct sock *socket) {
    struct connection *connection = connection_of(socket) ?: just_closed(socket, header->time);
    if (!connection || connection->reported_error)
        return 0;
    if (connection->peer_port != BPF_CORE_READ(socket, __sk_common.skc_dport))
        return 0;
    header->process = connection->owner;
    return open_since(connection->slots, connection->seen);
}

static __noinline void read_endpoints(struct tcp_record *record, const struct sock *socket) {
    const struct sock_common *common = &socket->__sk_common;
    if (HAS_FIELD(struct sock_common, skc_v6_daddr) && BPF_CORE_READ(common, skc_family) == AF_INET6) {
        read_ipv6(&record->local, &common->skc_v6_rcv_saddr);
        read_ipv6(&record->peer, &common->skc_v6_daddr);
    } else {
        read_ipv4(&record->local, &common->skc_rcv_saddr);
        read_ipv4(&record->peer, &common->skc_daddr);
    }
    record->peer.port = bpf_ntohs(BPF_CORE_READ(common, skc_dport));
    record->state = BPF_CORE_READ(common, skc_state);
    record->network = network_of_socket(socket);
    // A closing socket has given its port up already, and only a full socket keeps a copy.
    bool is_full = record->state != STATE_TIME_WAIT && record->state != STATE_NEW_SYN_RECV;
    const struct inet_sock *full = (const struct inet_sock *)socket;
    record->local.port = is_full ? bpf_ntohs(BPF_CORE_READ(full, inet_sport)) : BPF_CORE_READ(common, skc_num);
}

static __always_inline struct tcp_record new_tcp_record(enum tcp_operation operation) {
    return (struct tcp_record){.header = {.time = bpf_ktime_get_ns(), .type = RECORD_TCP}, .operation = operation};
}

static __always_inline bool is_tcp(const struct sock *socket) {
    u16 family = BPF_CORE_READ(socket, __sk_common.skc_family);
    return (family == AF_INET || family == AF_INET6) && BPF_CORE_READ(socket, sk_protocol) == IPPROTO_TCP;
}
