// Tells a drop from a free that loses nothing.
#pragma once
#include "records.h"

enum reason_class { REASON_DROP, REASON_ROUTINE, REASON_UNSPECIFIED, REASON_FIREWALL };

// The reasons' numbers differ between kernels, so the agent sorts them by name.
const volatile u8 reason_classes[DROP_REASONS] = {};

static __always_inline u8 class_of_reason(u64 reason) {
    barrier_var(reason);
    return reason < DROP_REASONS ? reason_classes[reason] : REASON_DROP;
}

// Every host on a link gets these, and most have no use for them.
static __always_inline bool is_multicast(const struct endpoint *to) {
    const u32 *words = (const u32 *)to->address;
    bool is_ipv4 = !words[0] && !words[1] && words[2] == bpf_htonl(0xffff);
    return is_ipv4 ? to->address[12] >= 224 : to->address[0] == 0xff;
}
