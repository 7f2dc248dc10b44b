//! From the evidence to a verdict on each step.

use std::net::SocketAddr;

use nodescope_proto::{
    units::{count, microseconds},
    v1::{Dial, DialProtocol, DialResult, PathMtu},
};

use super::{
    evidence::Evidence,
    firewall::Retry,
    judge_dns,
    service::{Endpoint, ServiceFacts},
    step::{Status, Step, StepKind},
};

fn socket(dial: &Dial) -> Option<SocketAddr> {
    Some(SocketAddr::new(dial.address.parse().ok()?, dial.port.unwrap_or(0).try_into().ok()?))
}

fn peer(dial: &Dial) -> String {
    socket(dial).filter(|_| dial.port.is_some()).map_or(dial.address.clone(), |socket| socket.to_string())
}

/// Whether the next hop never told its hardware address.
fn has_dead_neighbour(dial: &Dial) -> bool {
    dial.neighbour.as_ref().is_some_and(|neighbour| neighbour.mac.is_none())
}

fn route_words(dial: &Dial) -> String {
    let Some((route, hop)) = dial.route.as_ref().and_then(|route| Some((route, route.next_hops.first()?))) else {
        // These are the errors that the kernel gives for routes of those kinds.
        let cause = match dial.error.as_deref() {
            Some("invalid argument") => "a blackhole route discards it",
            Some("permission denied") => "a prohibit route forbids it",
            error => error.unwrap_or("none is needed"),
        };
        return format!("no route to {}: {cause}", dial.address);
    };
    let parts = [("via", &hop.gateway), ("dev", &hop.interface), ("from", &route.source)];
    let parts = parts.iter().filter_map(|(name, value)| Some(format!(" {name} {}", value.as_ref()?)));
    format!("{}{}", dial.address, parts.collect::<String>())
}

impl Evidence {
    fn status(&self, dial: &Dial) -> Status {
        let is_discarded = !self.drops.is_empty();
        match dial.result() {
            DialResult::Answered if dial.proxy_port.is_some() => Status::Unknown,
            DialResult::Answered => Status::Ok,
            // Few UDP servers reply to an empty datagram.
            DialResult::Timeout if self.protocol == DialProtocol::Udp && dial.port != Some(53) => {
                if is_discarded || has_dead_neighbour(dial) { Status::Failed } else { Status::Unknown }
            }
            _ => Status::Failed,
        }
    }

    fn words(&self, dial: &Dial) -> String {
        let peer = peer(dial);
        let time = microseconds(dial.elapsed_microseconds);
        if let Some(port) = dial.proxy_port {
            return format!(
                "{peer} is not proven: a proxy on port {port} of this end took the connection in its place"
            );
        }
        match (dial.result(), self.protocol, &dial.neighbour) {
            (DialResult::Answered, ..) => format!("{peer} answered in {time}"),
            (DialResult::NoRoute, ..) => route_words(dial),
            (_, _, Some(next)) if has_dead_neighbour(dial) => {
                format!("{peer} is unreachable: nothing on the link has the address {}", next.address)
            }
            (DialResult::Refused, ..) => format!("{peer} refused: nothing listens there, or a rule rejects it"),
            (DialResult::Timeout, DialProtocol::Icmp, _) => {
                format!("{peer} did not answer a ping in {time}; give a port to test a connection")
            }
            (DialResult::Timeout, DialProtocol::Udp, _) => format!("{peer} neither replied nor refused in {time}"),
            (DialResult::Timeout, ..) => format!("{peer} timed out after {time}"),
            _ => format!("{peer}: {}", dial.error.as_deref().unwrap_or("it failed")),
        }
    }

    /// Leaves out addresses with no route where others have one, as a client does with the second IP family.
    fn routable<'a>(dials: impl Iterator<Item = &'a Dial> + Clone) -> Vec<&'a Dial> {
        let has_route = |dial: &&Dial| dial.result() != DialResult::NoRoute;
        let family_works = |is_ipv6| dials.clone().filter(has_route).any(|dial| dial.address.contains(':') == is_ipv6);
        let is_spare = |dial: &Dial| {
            let is_ipv6 = dial.address.contains(':');
            !family_works(is_ipv6) && family_works(!is_ipv6)
        };
        dials.clone().filter(|dial| !is_spare(dial)).collect()
    }

    /// The worst of several tries, which is tried again unless it is fine.
    fn worst(&self, kind: StepKind, dials: &[&Dial]) -> Option<Step> {
        let with = |status| dials.iter().copied().filter(move |dial| self.status(dial) == status);
        let status = [Status::Failed, Status::Unknown, Status::Ok].into_iter().find(|it| with(*it).next().is_some())?;
        let step = kind.is(status, self.words(with(status).next()?));
        let retry = Retry::Dial(self.protocol, with(status).filter_map(socket).collect());
        Some(if status == Status::Ok || with(status).all(|dial| dial.proxy_port.is_some()) {
            step
        } else {
            step.retry(retry)
        })
    }

    fn ready(&self) -> impl Iterator<Item = &Endpoint> + Clone {
        self.endpoints.iter().flatten().filter(|endpoint| endpoint.ready)
    }

    fn route(&self) -> Step {
        let endpoints = self.ready().filter_map(|endpoint| endpoint.dial.as_ref()).filter(|_| self.dials.is_empty());
        let dials = Self::routable(self.dials.iter().chain(endpoints));
        match (dials.iter().find(|dial| dial.result() == DialResult::NoRoute), dials.first()) {
            (Some(dial), _) => StepKind::Route.is(Status::Failed, route_words(dial)),
            (_, Some(dial))
                if has_dead_neighbour(dial) && dial.neighbour.as_ref().is_some_and(|it| it.address != dial.address) =>
            {
                StepKind::Route.is(Status::Failed, format!("{}, but that gateway does not answer", route_words(dial)))
            }
            (_, Some(dial)) => StepKind::Route.is(Status::Ok, route_words(dial)),
            (_, None) => StepKind::Route.is(Status::Skipped, "there is no address to try"),
        }
    }

    fn own_addresses(&self, kind: StepKind) -> Step {
        let step = self.worst(kind, &Self::routable(self.dials.iter()));
        let details = self.dials.iter().filter(|_| self.dials.len() > 1).map(|dial| self.words(dial));
        step.unwrap_or_else(|| kind.is(Status::Skipped, "there is no address to try")).details(details)
    }

    fn service_address(&self, service: &ServiceFacts, endpoints: &Step) -> Step {
        let name = format!("svc/{}/{}", service.namespace, service.name);
        if service.port.is_none() {
            let meant = service.meant_port.map(|port| format!("; that is the targetPort of its port {port}"));
            let ports = service.ports.join(", ");
            return StepKind::Service
                .is(Status::Failed, format!("{name} has no such port, only {ports}{}", meant.unwrap_or_default()));
        }
        if service.headless && self.dials.is_empty() {
            return StepKind::Service.is(Status::Skipped, format!("{name} is headless, so clients dial its endpoints"));
        }
        let step = self.own_addresses(StepKind::Service);
        let none_here = service.node_local && !self.ready().any(|it| it.node.as_ref() == Some(&self.node));
        let (status, cause) = match (step.status, endpoints.status) {
            // The address leads to an endpoint at random, so its failure is theirs.
            (Status::Failed, Status::Failed) => (Status::Unknown, "; the endpoints explain that"),
            (Status::Failed, _) if none_here => {
                (Status::Failed, "; internalTrafficPolicy is Local, and no endpoint is on this node")
            }
            (Status::Failed, Status::Ok) => {
                (Status::Failed, "; its endpoints answer, so look at kube-proxy or what replaces it")
            }
            (status, _) => (status, ""),
        };
        Step { status, summary: format!("{name} at {}{cause}", step.summary), ..step }
    }

    fn endpoint_words(&self, endpoint: &Endpoint) -> String {
        let tried =
            endpoint.dial.as_ref().map_or(format!("{} was not tried", endpoint.address), |dial| self.words(dial));
        let pod = endpoint.pod.as_ref().map(|pod| format!("pod {pod}"));
        let node = endpoint.node.as_ref().map(|node| format!("on {node}"));
        let place: Vec<_> =
            pod.into_iter().chain(node).chain((!endpoint.ready).then(|| "(not ready)".into())).collect();
        if place.is_empty() { tried } else { format!("{}: {tried}", place.join(" ")) }
    }

    fn each_endpoint(&self, service: &ServiceFacts) -> Step {
        let kind = StepKind::Endpoints;
        let Some(endpoints) = &self.endpoints else {
            return kind.is(
                Status::Skipped,
                if service.port.is_some() { "they could not be listed" } else { "there is no port to try" },
            );
        };
        let dials = Self::routable(self.ready().filter_map(|endpoint| endpoint.dial.as_ref()));
        let fails = |endpoint: &&Endpoint| {
            endpoint.dial.as_ref().is_some_and(|it| dials.contains(&it) && self.status(it) == Status::Failed)
        };
        let of_all = format!("of {}", count(dials.len(), "ready endpoint"));
        let step = match (self.worst(kind, &dials), self.ready().find(fails)) {
            (Some(step), Some(first)) => {
                let failing = self.ready().filter(fails).count();
                Step { summary: format!("{failing} {of_all} failed: {}", self.endpoint_words(first)), ..step }
            }
            (Some(step), None) if dials.iter().any(|dial| dial.proxy_port.is_some()) => step,
            (Some(step), None) => {
                let answering = dials.iter().filter(|dial| self.status(dial) == Status::Ok).count();
                Step { summary: format!("{answering} {of_all} answered"), ..step }
            }
            (None, _) => {
                let cause = match endpoints.len() {
                    0 => "the Service has no endpoints: its selector matches no pod with that port".into(),
                    all => format!("the Service has no ready endpoints, and {all} not ready"),
                };
                let step = kind.is(Status::Failed, format!("{cause}; see `nodescope why svc/{}`", service.name));
                Step { retry: self.own_addresses(kind).retry, ..step }
            }
        };
        // The summary names one that fails, so alone it needs no line of its own.
        let mut listed: Vec<_> = endpoints.iter().filter(|it| endpoints.len() > 1 || !fails(it)).collect();
        listed.sort_by_key(|endpoint| !fails(endpoint));
        step.details(listed.into_iter().map(|endpoint| self.endpoint_words(endpoint)))
    }

    fn mtu(&self) -> Step {
        let kind = StepKind::Mtu;
        let Some(PathMtu { address, local_mtu, path_mtu, black_hole }) = &self.path else {
            return kind.is(Status::Skipped, "there is nothing to measure against");
        };
        match path_mtu {
            None => kind.is(
                Status::Unknown,
                format!("{address} does not answer pings; this end sends up to {local_mtu} bytes"),
            ),
            Some(mtu) if *black_hole => {
                let summary = format!(
                    "packets over {mtu} bytes to {address} vanish without notice, and this end sends up to {local_mtu}: \
                     connections open, then hang on large data"
                );
                Step { retry: address.parse().ok().map(Retry::Measure), ..kind.is(Status::Failed, summary) }
            }
            Some(mtu) if mtu < local_mtu => kind.is(
                Status::Ok,
                format!("{mtu} bytes to {address}, below this end's {local_mtu}, and the path says so"),
            ),
            Some(mtu) => kind.is(Status::Ok, format!("{mtu} bytes to {address}")),
        }
    }

    pub(super) fn judge(&self) -> Vec<Step> {
        let middle = match &self.service {
            Some(service) => {
                let endpoints = self.each_endpoint(service);
                vec![self.service_address(service, &endpoints), endpoints]
            }
            None => vec![self.own_addresses(StepKind::Connect)],
        };
        [judge_dns::judge(self), self.route()].into_iter().chain(middle).chain([self.mtu()]).collect()
    }
}

#[cfg(test)]
mod tests {
    use DialResult::*;

    use super::*;

    fn dial(address: &str, result: DialResult) -> Dial {
        Dial { address: address.into(), port: Some(80), result: result.into(), ..Default::default() }
    }

    fn failed(evidence: &Evidence) -> Vec<StepKind> {
        evidence.judge().iter().filter(|step| step.status == Status::Failed).map(|step| step.step).collect()
    }

    fn service(address: DialResult, endpoints: &[(bool, DialResult)]) -> Evidence {
        let endpoint = |&(ready, result): &(bool, DialResult)| {
            let address = [192, 0, 2, 2].into();
            Endpoint { address, port: 80, ready, pod: None, node: None, dial: Some(dial("192.0.2.2", result)) }
        };
        Evidence {
            dials: vec![dial("192.0.2.1", address)],
            service: Some(ServiceFacts { port: Some(80), ..Default::default() }),
            endpoints: Some(endpoints.iter().map(endpoint).collect()),
            ..Default::default()
        }
    }

    #[test]
    fn a_dead_endpoint_is_blamed_whichever_one_the_service_picked() {
        for address in [Answered, Refused, Timeout] {
            assert_eq!(failed(&service(address, &[(true, Answered), (true, Refused)])), [StepKind::Endpoints]);
        }
        assert_eq!(failed(&service(Refused, &[(false, Answered)])), [StepKind::Endpoints]);
        assert_eq!(failed(&service(Timeout, &[(true, Answered), (false, Refused)])), [StepKind::Service]);
        assert_eq!(failed(&service(Answered, &[(true, Answered), (false, Refused)])), []);
    }

    #[test]
    fn a_second_family_with_no_route_is_no_fault() {
        let of = |dials| failed(&Evidence { dials, ..Default::default() });
        assert_eq!(of(vec![dial("192.0.2.1", Answered), dial("2001:db8::1", NoRoute)]), []);
        assert_eq!(of(vec![dial("192.0.2.1", Answered), dial("192.0.2.2", NoRoute)])[0], StepKind::Route);
        assert_eq!(of(vec![dial("2001:db8::1", NoRoute)])[0], StepKind::Route);
    }

    #[test]
    fn silence_on_udp_proves_nothing() {
        let udp = |result| Evidence {
            protocol: DialProtocol::Udp,
            dials: vec![dial("192.0.2.1", result)],
            ..Default::default()
        };
        assert_eq!((failed(&udp(Timeout)), failed(&udp(Refused))), (vec![], vec![StepKind::Connect]));
    }
}
