//! Which Service or pod an address or a name means, and which ones a container's configuration names.

use std::net::IpAddr;

use super::symptom::Symptom;
use crate::{
    facts::{Container, Pod},
    object::{Kind, Object},
    rules::selection,
    text::short_list,
};

pub fn service_at<'a>(pod: Pod<'a>, address: IpAddr) -> Option<&'a Object> {
    pod.facts
        .all(Kind::Service, "")
        .find(|service| service.as_service().is_some_and(|it| it.cluster_ip.parse() == Ok(address)))
}

pub fn pod_at<'a>(pod: Pod<'a>, address: IpAddr) -> Option<Pod<'a>> {
    let mut all = pod.facts.all(Kind::Pod, "").map(|other| Pod::new(pod.facts, other));
    all.find(|other| other.has_address(address) && !other.has_ended() && !other.spec.host_network)
}

/// The Service that a DNS name means: `SERVICE[.NAMESPACE[.svc…]]`, or one of its pods as `POD.SERVICE…`.
pub fn service_named<'a>(pod: Pod<'a>, name: &str) -> Option<&'a Object> {
    let labels = Vec::from_iter(name.split('.').take_while(|label| *label != "svc"));
    let get = |namespace, name| pod.facts.get(Kind::Service, namespace, name);
    match labels[..] {
        [service] => get(pod.object.namespace(), service),
        [first, second] => get(second, first).or(get(pod.object.namespace(), second)),
        [_, service, namespace] => get(namespace, service),
        _ => None,
    }
}

/// What the names of the variables start with that the kubelet sets for a Service.
pub fn variable_prefix(service: &Object) -> String {
    service.name().to_uppercase().replace('-', "_")
}

/// Each text of its configuration that can be read, with where it stands.
pub fn settings(container: Container<'_>) -> Vec<(String, &str)> {
    let variables = container.declared_variables().into_iter().rev();
    let mut texts = Vec::from_iter(
        variables.filter_map(|it| Some((format!("variable {}, from {},", it.name, it.origin()), it.value?))),
    );
    texts.extend(container.command_words().map(|word| ("its command".into(), word)));
    for (_, source) in container.mounted_sources() {
        let keys = source.keys().into_iter().flatten();
        texts.extend(keys.filter_map(|key| Some((format!("key {key} of {source}"), source.value(key)?))));
    }
    texts.extend(
        container
            .pod
            .spec
            .host_aliases
            .iter()
            .map(|alias| (format!("the hostAliases entry for {}", short_list(&alias.hostnames)), &*alias.ip)),
    );
    texts
}

/// Whether the word stands in the text, and not as part of a longer name or number.
pub fn has_word(text: &str, word: &str) -> bool {
    let is_part = |letter: char| letter.is_ascii_alphanumeric() || letter == '-' || letter == '_';
    text.match_indices(word)
        .any(|(at, _)| !text[..at].ends_with(is_part) && !text[at + word.len()..].starts_with(is_part))
}

/// Whether a setting leads to the Service: by its name, its address, or the kubelet's variable for it.
fn names_service(text: &str, service: &Object) -> bool {
    let (name, address) = (service.name(), service.as_service().map_or("", |it| &it.cluster_ip));
    text == name
        || [":", "."].iter().any(|after| text.starts_with(&format!("{name}{after}")))
        || has_word(text, &format!("//{name}"))
        || has_word(text, &format!("{}_SERVICE_HOST", variable_prefix(service)))
        || address.contains('.') && has_word(text, address)
}

/// Whether the pod is configured to call the Service. A pod's bare name may be its own, so that does not count.
pub fn is_client_of(pod: Pod, service: &Object) -> bool {
    pod.containers().flat_map(settings).any(|(_, text)| text != service.name() && names_service(text, service))
}

/// The Services that its configuration or its errors name, or to which it is connected.
pub fn mentioned<'a>(symptom: &Symptom<'a>) -> Vec<(&'a Object, String)> {
    let (container, pod) = (symptom.container, symptom.container.pod);
    let settings = settings(container);
    let connections = pod.evidence().and_then(|it| it.network.as_ref()).map_or(&[][..], |network| &network.connections);
    let link = |service: &'a Object| {
        let (name, address) = (service.name(), &*service.as_service()?.cluster_ip);
        let place = settings.iter().find(|(_, text)| names_service(text, service));
        let how = match place {
            _ if selection::selects(service, pod.object) => return None,
            _ if connections.iter().any(|group| !address.is_empty() && group.peer_address == address) => {
                "it has connections to".into()
            }
            Some((place, _)) => format!("{place} names"),
            None => symptom.lines.iter().any(|line| has_word(line, name)).then(|| "its log names".to_owned())?,
        };
        Some((service, format!("{how} {}", service.kind_and_name())))
    };
    pod.facts.all(Kind::Service, pod.object.namespace()).filter_map(link).collect()
}
