// Reads the flow of a packet, and tells which slots watch a network namespace.
#pragma once
#include "tasks.h"

// By the namespace's inode number. The agent holds each of them open, so the number cannot be reused meanwhile.
MAP(networks, BPF_MAP_TYPE_HASH, u32, u64, 4096);

static __always_inline u64 network_slots(u32 network) {
    u64 *slots = bpf_map_lookup_elem(&networks, &network);
    return (slots ? *slots : 0) | (node.owns_kernel ? settings.whole_node : 0);
}

static __always_inline u32 network_of_socket(const struct sock *socket) {
    return BPF_CORE_READ(socket, __sk_common.skc_net.net, ns.inum);
}

// The device that a packet was at. In socket queues, other data lies in that field's place.
static __always_inline struct net_device *device_of(const struct sk_buff *packet) {
    enum { FIRST_NAMESPACE_INODE = 0xE0000000 };
    struct net_device *device = BPF_CORE_READ(packet, dev);
    return BPF_CORE_READ(device, nd_net.net, ns.inum) >= FIRST_NAMESPACE_INODE ? device : 0;
}

// 0 if nothing in the packet tells.
static __always_inline u32 network_of_packet(const struct sk_buff *packet) {
    struct net_device *device = device_of(packet);
    struct sock *socket = BPF_CORE_READ(packet, sk);
    if (!device && socket)
        return network_of_socket(socket);
    if (!device) {
        // The lowest bit says whether the route's reference is counted.
        struct dst_entry *route = (struct dst_entry *)(BPF_CORE_READ(packet, _skb_refdst) & ~1UL);
        device = BPF_CORE_READ(route, dev);
    }
    return BPF_CORE_READ(device, nd_net.net, ns.inum);
}

// IPv4 addresses are kept in IPv6's form, ::ffff:A.B.C.D.
static __always_inline void read_ipv4(struct endpoint *endpoint, const void *address) {
    endpoint->address[10] = endpoint->address[11] = 0xff;
    endpoint->is_known = bpf_probe_read_kernel(&endpoint->address[12], 4, address) == 0;
}

static __always_inline void read_ipv6(struct endpoint *endpoint, const void *address) {
    endpoint->is_known = bpf_probe_read_kernel(endpoint->address, 16, address) == 0;
}

// False unless it is an IP packet. The ports stay 0 for a later fragment, and behind IPv6's extension headers.
static __noinline bool read_flow(struct flow *flow, const struct sk_buff *packet) {
    enum { ETH_P_IP = 0x0800, ETH_P_IPV6 = 0x86DD };
    u16 protocol = bpf_ntohs(BPF_CORE_READ(packet, protocol));
    const u8 *ip = BPF_CORE_READ(packet, head) + BPF_CORE_READ(packet, network_header);
    const u8 *transport = 0;
    u8 bytes[14] = {};
    bpf_probe_read_kernel(bytes, 10, ip);
    if (protocol == ETH_P_IP && bytes[0] >> 4 == 4) {
        read_ipv4(&flow->source, ip + 12);
        read_ipv4(&flow->destination, ip + 16);
        flow->protocol = bytes[9];
        bool is_later_fragment = (bytes[6] & 0x1f) | bytes[7];
        transport = is_later_fragment ? 0 : ip + (bytes[0] & 0xf) * 4;
    } else if (protocol == ETH_P_IPV6 && bytes[0] >> 4 == 6) {
        read_ipv6(&flow->source, ip + 8);
        read_ipv6(&flow->destination, ip + 24);
        flow->protocol = bytes[6];
        transport = ip + 40;
    } else {
        return false;
    }
    bool has_ports = flow->protocol == IPPROTO_TCP || flow->protocol == IPPROTO_UDP || flow->protocol == IPPROTO_SCTP;
    if (has_ports && bpf_probe_read_kernel(bytes, sizeof(bytes), transport) == 0) {
        flow->source.port = bytes[0] << 8 | bytes[1];
        flow->destination.port = bytes[2] << 8 | bytes[3];
        flow->tcp_flags = flow->protocol == IPPROTO_TCP ? bytes[13] : 0;
    }
    return true;
}
