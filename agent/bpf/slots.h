// Delivers records to subscribers. Each subscriber has a slot, and a set of slots is a mask with one bit for each.
#pragma once
#include "common.h"
#include "records.h"

// A loop that builds a mask must have no branch inside: the verifier of Linux 6.12 would follow every combination.
#define UP_TO_LAST_SLOT(slot, mask) _Pragma("nounroll") for (u32 slot = 0; slot < SLOTS && (mask) >> slot; slot++)
#define FOR_EACH_SLOT(slot, mask) UP_TO_LAST_SLOT(slot, mask) if ((mask) >> slot & 1)

// Set once, before loading.
const volatile struct node node = {};

// The agent rewrites this as subscribers come and go.
volatile struct settings settings SEC(".data.settings") = {};

// Each slot has a ring of its own, so that a slow reader or a noisy pod costs the others nothing.
struct ring {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 16);
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, SLOTS);
    __type(key, u32);
    __array(values, struct ring);
} rings SEC(".maps");

MAP(lost, BPF_MAP_TYPE_ARRAY, u32, u64, SLOTS);

static __always_inline void count_loss(u32 slot) {
    u64 *count = bpf_map_lookup_elem(&lost, &slot);
    if (count)
        __sync_fetch_and_add(count, 1);
}

// A snoop polls its ring, since waking the agent would cost the traced process more than the record does. The recorder
// sleeps until one of its rare events comes.
static __always_inline bool write_ring(u32 slot, void *record, u64 size) {
    void *ring = bpf_map_lookup_elem(&rings, &slot);
    u64 flags = BPF_RB_NO_WAKEUP & ~((settings.recorders & ~settings.failed_only) >> slot);
    return !ring || bpf_ringbuf_output(ring, record, size, flags) == 0;
}

static __noinline void emit(u64 slots, void *record, u64 size) {
    FOR_EACH_SLOT(slot, slots) {
        if (!write_ring(slot, record, size))
            count_loss(slot);
    }
}

// Changes nothing, but makes the verifier take every path that has filled this memory for the same.
static __always_inline void forget_content(void *memory, u32 size) {
    bpf_probe_read_kernel(memory, size, memory);
}

// Those of `slots` that want an event of this kind, given whether it is a failure.
static __always_inline u64 wanting(u64 slots, enum kind kind, bool is_failure) {
    slots &= settings.kinds[kind];
    return is_failure ? slots : slots & ~settings.failed_only;
}

// Those of `slots` that were open at `time`. A mask that was stored then may hold slots that have been reused since.
__noinline u64 open_since(u64 slots, u64 time) {
    u64 open = 0;
    UP_TO_LAST_SLOT(slot, slots) {
        open |= (~(time - settings.slots[slot].since) >> 63) << slot;
    }
    return open & slots;
}

// Those of `slots` for which work from `start` to `end` is slow enough. Work that began before a slot was opened has
// lasted at least since then.
__noinline u64 slow_enough(u64 slots, u64 start, u64 end) {
    u64 too_fast = 0;
    u64 choosy = slots & settings.slower_only;
    UP_TO_LAST_SLOT(slot, choosy) {
        u64 latest_start = end - settings.slots[slot].slower;
        too_fast |= (((latest_start - start) | (latest_start - settings.slots[slot].since)) >> 63) << slot;
    }
    return slots & ~(too_fast & choosy);
}
