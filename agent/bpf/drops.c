// Packets that the kernel discards.
#include "connections.h"
#include "drop_reasons.h"

// Where the kernel gives no reason, these functions' frees are routine.
struct function_name {
    char text[FUNCTION_NAME_BYTES];
};
MAP(routine_frees, BPF_MAP_TYPE_HASH, struct function_name, u8, 64);

// By a pod's address, the slots that watch it. The node's firewall and routes drop a pod's packets outside the pod.
struct address {
    u8 bytes[16];
};
MAP(addresses, BPF_MAP_TYPE_HASH, struct address, u64, 1024);

static __always_inline u64 address_slots(const struct endpoint *endpoint) {
    u64 *slots = bpf_map_lookup_elem(&addresses, endpoint->address);
    return slots ? *slots : 0;
}

// The kernel prints `br_flood [bridge]`, and the compiler adds such endings as `.constprop.0`.
static __always_inline void cut_suffix(char *name) {
    // Arithmetic in place of a branch, which would double the verifier's work at each letter.
    s64 is_past_name = 0;
    for (u32 i = 0; i < FUNCTION_NAME_BYTES; i++) {
        s64 below_digits = (s64)(u8)name[i] - '0';
        barrier_var(below_digits);
        is_past_name |= below_digits >> 63;
        name[i] &= ~is_past_name;
    }
}

SEC("raw_tp/kfree_skb")
int snoop_drop(struct tracepoint *tracepoint) {
    const struct sk_buff *packet = (const struct sk_buff *)tracepoint->args[0];
    u32 reason = tracepoint->args[2];
    u8 class = class_of_reason(reason);
    if (class == REASON_ROUTINE)
        return 0;
    struct drop_record record = {.header = {.type = RECORD_DROP}, .reason = reason};
    if (!read_flow(&record.flow, packet))
        return 0;
    forget_content(&record.flow, sizeof(record.flow));
    // `reach` must account for every packet that a rule has counted.
    if (is_multicast(&record.flow.destination) && class != REASON_FIREWALL)
        return 0;
    record.network = network_of_packet(packet);
    u64 slots = network_slots(record.network);
    // In TCP's receive queue nothing tells a packet's namespace, but there it has reached its destination.
    if (!record.network)
        slots |= address_slots(&record.flow.destination);
    if (record.network == node.network)
        slots |= address_slots(&record.flow.source) | address_slots(&record.flow.destination);
    // A packet keeps its sender's socket on its way into the next namespace, whose drops are not the sender's to see.
    const struct sock *socket = BPF_CORE_READ(packet, sk);
    if (socket && network_of_socket(socket) == record.network)
        slots |= add_owner(&record.header, socket);
    slots = wanting(slots, KIND_DROP, true);
    if (!slots)
        return 0;
    if (bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_snprintf)) {
        static const char format[] = "%ps";
        u64 location = tracepoint->args[1];
        bpf_snprintf(record.function, sizeof(record.function), format, &location, sizeof(location));
        cut_suffix(record.function);
    }
    if (class == REASON_UNSPECIFIED && bpf_map_lookup_elem(&routine_frees, record.function))
        return 0;
    struct net_device *device = device_of(packet);
    if (device)
        bpf_core_read(record.interface, sizeof(record.interface), &device->name);
    record.header.time = bpf_ktime_get_ns();
    forget_content(&record, sizeof(record));
    emit(slots, &record, sizeof(record));
    return 0;
}
