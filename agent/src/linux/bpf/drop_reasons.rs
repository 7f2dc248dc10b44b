//! The kernel's reasons for dropping a packet. Each kernel numbers them anew, so they are read from its BTF.

use std::collections::HashMap;

use nodescope_proto::names::FIREWALL_DROP;

use super::btf;

/// Frees that lose nothing: a duplicate, the queue of a closed socket, the copy for a capture, a reset, which `tcp`
/// shows, or a packet that a bridge flooded and that is another pod's.
const ROUTINE_REASONS: &str = "NOT_DROPPED_YET CONSUMED QUEUE_PURGE SOCKET_CLOSE PACKET_SOCK_ERROR OTHERHOST \
    IPV6_NDISC_NS_OTHERHOST TCP_OLD_DATA TCP_OLD_ACK TCP_OLD_SEQUENCE TCP_OFOMERGE TCP_OFO_DROP TCP_RFC7323_PAWS_ACK \
    TCP_RESET TCP_CLOSE TCP_ABORT_ON_DATA";

/// Where older kernels do the same and give no reason.
pub const ROUTINE_FUNCTIONS: &str = "skb_queue_purge __skb_queue_purge sk_stream_kill_queues inet_sock_destruct \
    inet_sock_destruct_common skb_rbtree_purge udp_destruct_common udp_destruct_sock tcp_disconnect skb_release_data \
    packet_rcv tpacket_rcv packet_release packet_sock_destruct raw_destroy rawv6_rcv raw_rcv icmp_rcv icmpv6_rcv \
    tcp_v4_rcv tcp_v6_rcv tcp_v4_do_rcv tcp_v6_do_rcv tcp_rcv_state_process br_flood br_handle_frame_finish \
    ip_rcv_core ip6_rcv_core tcp_drop_reason tcp_validate_incoming";

/// The programs' table has an entry for each reason below this.
const TABLE_ENTRIES: usize = 256;

pub struct DropReasons(HashMap<u32, String>);

impl DropReasons {
    /// `None` for a kernel that gives no reasons.
    pub fn of_kernel(btf: &[u8]) -> Option<Self> {
        let values = btf::enum_values(btf, "skb_drop_reason")?.into_iter();
        let short = |name: String| name.trim_start_matches("SKB_").trim_start_matches("DROP_REASON_").into();
        Some(Self(values.map(|(number, name)| (number, short(name))).collect()))
    }

    /// A module, such as Open vSwitch, has reasons of its own that the kernel's BTF does not name.
    pub fn name(&self, reason: u32) -> String {
        self.0.get(&reason).cloned().unwrap_or_else(|| format!("REASON_{reason:#x}"))
    }

    /// For each reason, its `enum reason_class` of `agent/bpf/drops.c`.
    pub(super) fn classes(&self) -> [u8; TABLE_ENTRIES] {
        std::array::from_fn(|reason| match self.0.get(&(reason as u32)).map(String::as_str) {
            Some(name) if ROUTINE_REASONS.split(' ').any(|routine| routine == name) => 1,
            Some("NOT_SPECIFIED") => 2,
            Some(FIREWALL_DROP) => 3,
            _ => 0,
        })
    }
}
