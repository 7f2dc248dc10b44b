//! Which pods a Service sends to, and at which port.

use crate::{
    facts::{Facts, Pod},
    object::{Kind, Object, Port, ServicePort, labels_missing},
};

pub fn selects(service: &Object, pod: &Object) -> bool {
    let selector = service.as_service().and_then(|spec| spec.pod_selector());
    selector.is_some_and(|selector| labels_missing(selector, &pod.metadata.labels) == 0)
}

/// The pods that a Service selects, but for those that have ended.
pub fn pods<'a>(facts: &'a Facts, service: &'a Object) -> Vec<&'a Object> {
    let selected = facts.all(Kind::Pod, service.namespace()).filter(|pod| selects(service, pod));
    selected.filter(|pod| !Pod::new(facts, pod).has_ended()).collect()
}

/// Those that get its traffic.
pub fn ready_pods<'a>(facts: &'a Facts, service: &'a Object) -> Vec<Pod<'a>> {
    let all = pods(facts, service).into_iter().map(|pod| Pod::new(facts, pod));
    all.filter(|pod| pod.is_ready() && !pod.object.is_deleting()).collect()
}

/// The number of a `targetPort` in this pod. `None` for a name that the pod does not declare.
pub fn target_number(port: &ServicePort, pod: Pod) -> Option<u16> {
    match port.target() {
        Port::Name(name) => pod.containers().find_map(|container| container.port_named(&name))?.try_into().ok(),
        Port::Number(number) => number.try_into().ok(),
    }
}
