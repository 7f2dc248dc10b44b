//! Words for amounts, times and senders that several outputs share.

use std::time::Duration;

use jiff::Timestamp;
use nodescope_proto::{
    units,
    v1::{SenderKind, SignalSender},
};

/// `250m`, as Kubernetes writes CPU.
pub fn cores(cores: f64) -> String {
    format!("{:.0}m", cores * 1000.0)
}

/// `5ms`, `1.20s`, `3m20s`.
pub fn duration(milliseconds: u64) -> String {
    match milliseconds {
        ..1000 => format!("{milliseconds}ms"),
        1000..10_000 => format!("{:.1}s", milliseconds as f64 / 1000.0),
        _ => units::age(Duration::from_millis(milliseconds.saturating_add(500))),
    }
}

/// `03:12:07`, in UTC.
pub fn clock(time: Timestamp) -> String {
    time.strftime("%H:%M:%S").to_string()
}

/// `ADDRESS:PORT`, with brackets around an IPv6 address. A port of 0 is left out.
pub fn endpoint(address: &str, port: u32) -> String {
    match port {
        0 => address.into(),
        _ if address.contains(':') => format!("[{address}]:{port}"),
        _ => format!("{address}:{port}"),
    }
}

/// Whether it is what stops a container for the kubelet.
pub fn is_runtime(sender: &SignalSender) -> bool {
    sender.owner.is_none() && ["runc", "crun", "crio", "containerd-shim"].contains(&sender.command())
}

/// Who sent a signal, to follow "from".
pub fn sender(sender: &SignalSender) -> String {
    match sender.kind() {
        SenderKind::Kernel => return "the kernel".into(),
        SenderKind::Process => {}
        SenderKind::Outside => return "a process outside the pod that you may not inspect".into(),
        SenderKind::Unknown | SenderKind::Unspecified => return "a process that the node cannot name".into(),
    }
    let mut notes = vec![format!("pid {}", sender.pid()), format!("uid {}", sender.uid())];
    notes.extend(sender.parent.as_ref().map(|parent| format!("parent {} {}", parent.command, parent.pid)));
    let place = match (&sender.owner, &sender.service) {
        (Some(owner), _) if owner.container.is_empty() => format!("in pod {}", owner.pod_label()),
        (Some(owner), _) => format!("in container {} of pod {}", owner.container, owner.pod_label()),
        (None, Some(service)) => format!("in {service} on the node"),
        (None, None) => "on the node".into(),
    };
    format!("{} ({}) {place}", sender.command(), notes.join(", "))
}
