// What keeps the recorder's events rare: a limit on each source, and counts in place of records.
#pragma once
#include "tasks.h"

enum limited { LIMITED_DEATHS, LIMITED_SIGNALS, LIMITED_PEERS, LIMITED_FLOWS };

struct allowance_key {
    u64 source;
    u32 what;
    u32 detail;
};

struct allowance {
    u64 since;
    u64 used;
};
MAP(allowances, BPF_MAP_TYPE_LRU_HASH, struct allowance_key, struct allowance, 2048);

// Whether a source may have one more in these five seconds. A noisy pod then costs little, and crowds nobody out.
__noinline int is_allowed(u64 source, u32 what, u32 detail) {
    const u64 window_ns = 5000000000;
    u64 limit = what == LIMITED_DEATHS ? 8 : 16;
    if (what == LIMITED_FLOWS)
        limit = source == node.network ? 512 : 32;
    struct allowance_key key = {source, what, detail};
    struct allowance fresh = {bpf_ktime_get_ns(), 1};
    struct allowance *allowance = bpf_map_lookup_elem(&allowances, &key);
    if (allowance && fresh.since - allowance->since < window_ns)
        return allowance->used++ < limit;
    bpf_map_update_elem(&allowances, &key, &fresh, BPF_ANY);
    return true;
}

// The agent empties this at each sample.
MAP(troubles, BPF_MAP_TYPE_HASH, struct trouble_key, struct trouble_count, 2048);

static __always_inline bool add_to_known_trouble(struct trouble_key *key) {
    struct trouble_count *known = bpf_map_lookup_elem(&troubles, key);
    if (known) {
        known->last = bpf_ktime_get_ns();
        __sync_fetch_and_add(&known->count, 1);
    }
    return known;
}

// Not static, so that the verifier checks its loop only once.
__noinline int count_lost_trouble(void) {
    u64 slots = settings.kinds[KIND_TROUBLE];
    FOR_EACH_SLOT(slot, slots) {
        count_loss(slot);
    }
    return 0;
}

static __always_inline void count_trouble(struct trouble_key *key) {
    u64 now = bpf_ktime_get_ns();
    struct trouble_count first = {.first = now, .last = now, .count = 1};
    if (add_to_known_trouble(key) || bpf_map_update_elem(&troubles, key, &first, BPF_NOEXIST) == 0)
        return;
    // Either another CPU was first, or the map is full.
    if (!add_to_known_trouble(key))
        count_lost_trouble();
}
