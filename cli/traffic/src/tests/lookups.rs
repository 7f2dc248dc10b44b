//! DNS over UDP.

use super::{
    scripts::dns,
    wire::{START, Sent, address, analyze},
};
use crate::{Detail, Verdict, exchange::MILLISECOND};

const NXDOMAIN: Option<u8> = Some(3);
const NOERROR: Option<u8> = Some(0);

/// Each name is asked for in turn, and gets its result if it has one. The server's port is not DNS's own.
fn queries(names: &[(&str, Option<u8>)]) -> Vec<Sent> {
    let [client, server] = ["10.0.0.1:4000", "10.0.0.2:1053"].map(address);
    let mut sent = Vec::new();
    for (id, (name, result)) in (1..).zip(names) {
        let time = START + u64::from(id) * 10 * MILLISECOND;
        sent.push(Sent::udp(time, client, server, dns(id, name, None)));
        sent.extend(result.map(|_| Sent::udp(time + MILLISECOND, server, client, dns(id, name, *result))));
    }
    sent.push(Sent::udp(START + 3000 * MILLISECOND, client, server, b"something else".into()));
    sent
}

/// As `ROUTE STATUS`, where a miss on the search path has `~` for its status.
fn results(sent: &[Sent]) -> String {
    let found = analyze(sent, Detail::Route);
    let words = |it: &crate::Exchange| {
        format!("{} {}", &it.route[2..], if it.verdict == Verdict::SearchMiss { "~" } else { &it.status })
    };
    let mut all = found.exchanges();
    all.sort_by_key(|exchange| exchange.start);
    Vec::from_iter(all.into_iter().map(words)).join(", ")
}

#[test]
fn misses_on_the_search_path_are_grouped_under_the_name_that_was_asked_for() {
    let along = |name: &str, last| {
        let names = ["shop.svc.cluster.local", "svc.cluster.local", "cluster.local", "corp.example"]
            .map(|it| format!("{name}.{it}"));
        results(&queries(&Vec::from_iter(names.iter().map(|name| (name.as_str(), NXDOMAIN)).chain([(name, last)]))))
    };
    assert_eq!(along("api.example.com", NOERROR), "api.example.com ~, ".repeat(4) + "api.example.com NOERROR");
    assert_eq!(along("db", NXDOMAIN), "db ~, ".repeat(4) + "db NXDOMAIN");
    assert_eq!(along("db", None), "db ~, ".repeat(4) + "db no answer");
    let other_namespace = [("db.shop.shop.svc.k8s", NXDOMAIN), ("db.shop.svc.k8s", NOERROR)];
    assert_eq!(results(&queries(&other_namespace)), "db.shop ~, db.shop NOERROR");
}

#[test]
fn names_that_only_begin_alike_are_lookups_of_their_own() {
    let names = [
        ("api.one.example", NXDOMAIN),
        ("api.two.example", NOERROR),
        ("db.a.svc.k8s", NXDOMAIN),
        ("db.a.svc.k8s", NXDOMAIN),
    ];
    let expected = "api.one.example NXDOMAIN, api.two.example NOERROR, db.a.svc.k8s NXDOMAIN, db.a.svc.k8s NXDOMAIN";
    assert_eq!(results(&queries(&names)), expected);
}

#[test]
fn a_copy_after_nat_is_no_second_query_and_a_retry_is() {
    let [query, answer, _] = &queries(&[("a.example", NOERROR)])[..] else { panic!() };
    let pod = address("10.9.9.9:53");
    let copies = [
        query.clone(),
        Sent { source: 1, to: pod, ..query.clone() },
        Sent { source: 1, from: pod, ..answer.clone() },
        answer.clone(),
    ];
    let found = analyze(&copies, Detail::Route);
    assert_eq!(
        (results(&copies), found.exchanges()[0].peers.translated),
        ("a.example NOERROR".into(), Some(pod.into()))
    );
    let later = |sent: &Sent| Sent { time: sent.time + 5000 * MILLISECOND, ip_id: 77, ..sent.clone() };
    assert_eq!(results(&[query.clone(), later(query), later(answer)]), "a.example no answer, a.example NOERROR");
}
