//! Prometheus metrics. Anyone who reaches their port can read them, so no label holds a name from the cluster.

use std::sync::LazyLock;

use nodescope_proto::VERSION;
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge, info::Info},
    registry::Registry,
};

/// Static strings, which cannot hold a user's text.
type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Default)]
pub struct Metrics {
    calls: Family<Labels<2>, Counter>,
    bytes: Family<Labels<2>, Counter>,
    running: Family<Labels<1>, Gauge>,
    handshakes: Family<Labels<1>, Counter>,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);

impl Metrics {
    pub fn call_started(&self, call: &'static str) {
        self.running.get_or_create(&[("call", call)]).inc();
    }

    pub fn call_refused(&self, call: &'static str) {
        self.calls.get_or_create(&[("call", call), ("status", "refused")]).inc();
    }

    pub fn call_ended(&self, call: &'static str, status: &'static str, bytes_in: u64, bytes_out: u64) {
        self.running.get_or_create(&[("call", call)]).dec();
        self.calls.get_or_create(&[("call", call), ("status", status)]).inc();
        for (direction, bytes) in [("in", bytes_in), ("out", bytes_out)] {
            self.bytes.get_or_create(&[("call", call), ("direction", direction)]).inc_by(bytes);
        }
    }

    pub fn handshake(&self, admitted: bool) {
        self.handshakes.get_or_create(&[("outcome", if admitted { "admitted" } else { "refused" })]).inc();
    }

    /// In the OpenMetrics text format.
    pub fn text(&self, connections: usize) -> String {
        let mut registry = Registry::with_prefix("nodescope");
        let open = Gauge::<i64>::default();
        open.set(connections.try_into().unwrap_or(i64::MAX));
        registry.register("build", "The agent's release", Info::new([("version", VERSION)]));
        registry.register("calls", "Calls that have ended or were refused", self.calls.clone());
        registry.register("call_bytes", "The data of calls that have ended", self.bytes.clone());
        registry.register("sessions", "Calls that are running", self.running.clone());
        registry.register("handshakes", "Callers that have offered a key", self.handshakes.clone());
        registry.register("connections", "Admitted connections that are open", open);
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &registry);
        text
    }
}
