//! Adding up, naming, and the endpoints that stand out.

use crate::{
    Directory, Event, Exchange, Grouping, Name, Peers, Protocol, Report, Tally, Verdict, exchange::MILLISECOND,
};

/// A request from 10.0.0.1 through the Service 10.1.0.1 to the pod 10.2.0.`pod`.
fn request(pod: u8, route: &str, status: u16, milliseconds: u64) -> Event {
    let [client, server, pod] =
        ["10.0.0.1:1", "10.1.0.1:80", &format!("10.2.0.{pod}:8080")].map(|it| it.parse().unwrap());
    let peers = Peers { client, server: pod, translated: Some(server), source: 0 };
    let verdict = if status >= 500 { Verdict::Failed } else { Verdict::Fine };
    let exchange = Exchange::new(Protocol::Http, peers, 1, route.into()).with_status(status.to_string(), verdict);
    Event::Exchange(exchange.answered_at(1 + milliseconds * MILLISECOND))
}

fn report(events: impl IntoIterator<Item = Event>) -> Report {
    let mut names = Directory::default();
    names.name([10, 1, 0, 1].into(), Name::alone("svc/web", true));
    let mut tally = Tally::default();
    events.into_iter().for_each(|event| tally.add(event, &names));
    // A name may come after its packets.
    names.name([10, 2, 0, 2].into(), Name { group: "deploy/web".into(), ..Name::alone("pod/web-2", false) });
    let mut report = Report {
        items: tally.items(&names, Grouping::Workloads, 2.0),
        has_merged_rows: tally.has_overflowed(),
        ..Report::default()
    };
    report.find_outliers(&tally.items(&names, Grouping::EndpointsAlone, 2.0));
    report
}

fn outliers(result: impl Fn(u8, u8) -> (u16, u64)) -> Vec<String> {
    let requests = (0..60).map(|index| (index % 3, result(index % 3, index / 3)));
    let report = report(requests.map(|(pod, (status, time))| request(pod, "GET /a", status, time)));
    report.outliers.iter().map(ToString::to_string).collect()
}

#[test]
fn a_services_pods_add_up() {
    let items =
        report([request(1, "GET /a", 200, 10), request(2, "GET /a", 503, 30), request(2, "GET /a", 200, 20)]).items;
    let [item] = &items[..] else { panic!("{items:?}") };
    assert_eq!((&*item.server, item.port, item.statuses_in_words()), ("svc/web", 80, "200×2, 503×1".into()));
    assert_eq!(
        (item.failed, item.per_second, item.p50_microseconds, item.p99_microseconds),
        (1, Some(1.5), Some(20_000), Some(30_000))
    );
}

#[test]
fn only_an_endpoint_that_is_unlike_the_others_stands_out() {
    let failing = outliers(|pod, round| (if pod == 2 && round % 2 == 0 { 503 } else { 200 }, 1));
    assert_eq!(failing, ["pod/web-2 fails 10 of 20 for GET /a, and the other endpoints 0 of 40"]);
    assert_eq!(
        outliers(|pod, _| (200, if pod == 2 { 300 } else { 4 })),
        ["pod/web-2 takes 300ms for GET /a, and the other endpoints 4.0ms"]
    );
    assert!(outliers(|_, round| (if round % 2 == 0 { 503 } else { 200 }, 300)).is_empty());
    assert!(outliers(|pod, round| (if pod == 2 && round == 0 { 503 } else { 200 }, 1 + u64::from(pod) * 9)).is_empty());
}

#[test]
fn endless_routes_make_a_bounded_table_that_loses_no_request() {
    let name = |index: u32| String::from_iter(index.to_string().bytes().map(|digit| char::from(digit + 49)));
    let users = report((0..5000).map(|index| request(1, &format!("GET /users/{}/cart", name(index)), 200, 1)));
    assert_eq!(
        (users.items.len(), &*users.items[0].route, users.items[0].count),
        (101, "GET /users/{other}/cart", 4900)
    );
    let methods = report((0..9000).map(|index| request(1, &name(index), 200, 1)));
    assert!(methods.has_merged_rows && methods.items.len() < 4100);
    assert_eq!(methods.items.iter().map(|item| item.count).sum::<u64>(), 9000);
}
