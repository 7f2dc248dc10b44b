// Connections that open and close, retransmissions and resets. Accepts and failed binds are in calls.c.
#include "connections.h"

static __always_inline u64 tcp_slots(struct tcp_record *record, const struct sock *socket) {
    return add_owner(&record->header, socket) | network_slots(network_of_socket(socket));
}

// A connect runs in the process that asked for it. An incoming connection gets its owner when it is accepted.
static __noinline void begin_connection(const struct sock *socket, bool is_outgoing) {
    u64 key = (u64)socket;
    u64 now = bpf_ktime_get_ns();
    struct connection connection = {.start = now, .seen = now};
    connection.peer_port = BPF_CORE_READ(socket, __sk_common.skc_dport);
    u32 network = network_of_socket(socket);
    // On the node's network, only the accept will tell whether a watched pod owns it.
    bool is_watched = network_slots(network) || (!is_outgoing && network == node.network);
    if (is_outgoing) {
        struct task_struct *task = current_task();
        u64 slots = slots_of(task);
        if ((slots || is_watched) && describe(&connection.owner, task))
            connection.slots = slots;
    }
    if (is_watched || connection.slots)
        bpf_map_update_elem(&connections, &key, &connection, BPF_ANY);
    else
        bpf_map_delete_elem(&connections, &key);
}

static __always_inline void count_bytes(struct tcp_record *record, const struct sock *socket) {
    enum { SOCK_DONE = 1 << 1 };
    const struct tcp_sock *tcp = (const struct tcp_sock *)socket;
    record->bytes_sent = BPF_CORE_READ(tcp, bytes_sent) - BPF_CORE_READ(tcp, bytes_retrans);
    record->bytes_received = BPF_CORE_READ(tcp, bytes_received);
    // The kernel counts the peer's FIN as a byte.
    if (record->bytes_received && BPF_CORE_READ(socket, __sk_common.skc_flags) & SOCK_DONE)
        record->bytes_received--;
}

SEC("raw_tp/inet_sock_set_state")
int snoop_tcp_state(struct tracepoint *tracepoint) {
    const struct sock *socket = (const struct sock *)tracepoint->args[0];
    u32 before = tracepoint->args[1];
    u32 after = tracepoint->args[2];
    if (!is_tcp(socket))
        return 0;
    if (after == STATE_SYN_SENT || (before == STATE_SYN_RECV && after == STATE_ESTABLISHED)) {
        begin_connection(socket, after == STATE_SYN_SENT);
        return 0;
    }
    bool is_connect = before == STATE_SYN_SENT && (after == STATE_ESTABLISHED || after == STATE_CLOSE);
    bool was_open = before != STATE_LISTEN && before != STATE_CLOSE && before != STATE_SYN_RECV;
    if (!is_connect && !(was_open && after == STATE_CLOSE))
        return 0;

    struct tcp_record record = new_tcp_record(is_connect ? TCP_CONNECT : TCP_CLOSE);
    u64 slots = tcp_slots(&record, socket);
    struct connection *connection = connection_of(socket);
    record.start = connection ? connection->start : 0;
    if (after == STATE_CLOSE)
        record.header.error = BPF_CORE_READ(socket, sk_err);
    if (is_connect && after == STATE_CLOSE) {
        // It failed before a packet was sent, so only the system call knows why.
        if (!BPF_CORE_READ((const struct tcp_sock *)socket, segs_out))
            slots = 0;
        if (!record.header.error)
            record.header.error = ECANCELED;
        if (connection)
            connection->reported_error = record.header.error;
    } else if (after == STATE_CLOSE && connection) {
        forget_connection(socket, connection, record.header.time);
    }
    slots = wanting(slots, KIND_TCP, record.header.error != 0);
    if (is_connect)
        slots = slow_enough(slots, record.start, record.header.time);
    if (!slots)
        return 0;
    read_endpoints(&record, socket);
    if (!is_connect)
        count_bytes(&record, socket);
    emit(slots, &record, sizeof(record));
    return 0;
}

static __always_inline int report_trouble(enum tcp_operation operation, const struct sock *socket) {
    struct tcp_record record = new_tcp_record(operation);
    u64 slots = wanting(tcp_slots(&record, socket), KIND_TCP, true);
    if (slots) {
        read_endpoints(&record, socket);
        emit(slots, &record, sizeof(record));
    }
    return 0;
}

SEC("raw_tp/tcp_retransmit_skb")
int snoop_resend(struct tracepoint *tracepoint) {
    return report_trouble(TCP_RETRANSMIT, (const struct sock *)tracepoint->args[0]);
}

// The second argument is the half-open connection, which starts as a socket does.
SEC("raw_tp/tcp_retransmit_synack")
int snoop_synack(struct tracepoint *tracepoint) {
    return report_trouble(TCP_RETRANSMIT, (const struct sock *)tracepoint->args[1]);
}

SEC("raw_tp/tcp_receive_reset")
int snoop_reset_in(struct tracepoint *tracepoint) {
    return report_trouble(TCP_RESET_RECEIVED, (const struct sock *)tracepoint->args[0]);
}

// A reset that answers a packet may have no socket, or only a listener. The packet then tells the flow.
SEC("raw_tp/tcp_send_reset")
int snoop_reset_out(struct tracepoint *tracepoint) {
    const struct sock *socket = (const struct sock *)tracepoint->args[0];
    const struct sk_buff *packet = (const struct sk_buff *)tracepoint->args[1];
    struct flow flow = {};
    if (!packet || !read_flow(&flow, packet))
        return socket ? report_trouble(TCP_RESET_SENT, socket) : 0;
    struct tcp_record record = new_tcp_record(TCP_RESET_SENT);
    record.network = socket ? network_of_socket(socket) : network_of_packet(packet);
    record.state = BPF_CORE_READ(socket, __sk_common.skc_state);
    record.local = flow.destination;
    record.peer = flow.source;
    u64 slots = add_owner(&record.header, socket) | network_slots(record.network);
    emit(wanting(slots, KIND_TCP, true), &record, sizeof(record));
    return 0;
}
