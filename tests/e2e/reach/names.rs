//! From a name to a Service's endpoints.

use nodescope_tests::{BUSYBOX, Lab, chosen_node_name, server, wait_until};
use serde_json::{Value, json};

use super::{create_server, each, expose, in_network, report};

#[test]
fn each_step_from_the_search_list_to_the_endpoints_is_shown() {
    let lab = Lab::shared();
    create_server(&lab, "near", &chosen_node_name());
    create_server(&lab, "far", "node2");
    let near = lab.ready("near");
    let far = lab.ready("far");
    let web = expose(&lab, "web", &["near", "far"], json!({}));
    expose(&lab, "direct", &["far"], json!({"clusterIP": "None"}));
    expose(&lab, "unlisted", &["near"], json!({}));
    expose(&lab, "recreated", &["near"], json!({}));
    expose(&lab, "moved", &["far"], json!({"clusterIP": "None"}));
    expose(&lab, "nameless", &["far"], json!({"clusterIP": "None"}));

    let namespace = &lab.namespace;
    let domain = format!("{namespace}.svc.cluster.test");
    let many: String = (1..=60).map(|last| format!(" --host-record=many.test,127.0.0.{last}")).collect();
    let dnsmasq = format!(
        "echo nobody:x:1:1::/:/bin/false >/etc/passwd
         exec /usr/sbin/dnsmasq --no-daemon --no-resolv --no-hosts --conf-file= --log-queries --local=/#/ \
         --host-record=web.{domain},{web} --host-record=direct.{domain},{far}{many} \
         --host-record=recreated.{domain},moved.{domain},moved.{namespace}.svc.other.test,127.0.0.1"
    );
    let mut dns = server::container("app", &["sh", "-c", &dnsmasq]);
    dns["readinessProbe"] = json!({"tcpSocket": {"port": 53}, "periodSeconds": 1});
    lab.create_pod("dns", BUSYBOX, dns, json!({"nodeName": "node1", "volumes": server::volumes(&lab)}));
    let nameserver = lab.ready("dns");
    let client = |name, nameservers: Value, container: Value| {
        let options = json!([{"name": "ndots", "value": "5"}]);
        let config = json!({"nameservers": nameservers, "searches": [domain, "svc.cluster.test", "cluster.test"], "options": options});
        let aliases = json!([{"ip": far, "hostnames": ["pinned"]}]);
        lab.create_pod(
            name,
            BUSYBOX,
            container,
            json!({"dnsPolicy": "None", "dnsConfig": config, "hostAliases": aliases}),
        );
    };
    client("client", json!([nameserver]), json!({}));
    client("lost", json!([near]), json!({}));
    client("second", json!([near, nameserver]), json!({}));
    client("crashing", json!([nameserver]), json!({"command": ["false"]}));
    for name in ["client", "lost", "second"] {
        lab.ready(name);
    }
    let user = lab.user_with(&["exec"]);
    let reach = |arguments: &str| lab.nodescope(&format!("{user} reach --timeout 30s {arguments}"));

    let whole = report(reach(&format!("client web.{}:80", lab.namespace)), None, "reaches");
    assert_eq!(json!(each(&whole["steps"], "/step")), json!(["dns", "route", "service", "endpoints", "mtu"]));
    assert_eq!(each(&whole["steps"], "/status")[..4], ["ok"; 4]);
    let queries = &whole["dns"]["queries"];
    assert_eq!(json!(each(queries, "/result")), json!(["nxdomain", "nxdomain", "answered", "no-data"]));
    wait_until("dnsmasq's log", || {
        let log = lab.kubectl("logs dns").ok();
        queries
            .as_array()
            .unwrap()
            .iter()
            .all(|it| log.contains(&format!("query[{}] {}", it["record"], it["name"]).replace('"', "")))
    });
    let route: Value = serde_json::from_str(&in_network(&lab, "client", &format!("ip -j route get {web}"))).unwrap();
    assert_eq!(
        whole["dials"][0]["route"]["nextHops"],
        json!([{"gateway": route[0]["gateway"], "interface": route[0]["dev"]}])
    );
    let mut addresses = [&near, &far];
    addresses.sort();
    assert_eq!(json!(each(&whole["endpoints"], "/dial/address")), json!(addresses));
    assert_eq!(whole["path"]["address"], far);

    let text = reach("client web").ok();
    assert!(
        text.contains(&format!("web.{domain} @{nameserver}: A {web}"))
            && text.contains("2 of 2 ready endpoints answered"),
        "{text}"
    );
    let missing = report(reach("client typo:80"), Some("dns"), "typo does not exist");
    assert_eq!(each(&missing["dns"]["queries"], "/name").len(), 8);
    let stale = report(reach("client unlisted:web"), Some("dns"), "although the Service exists");
    assert_eq!(stale["endpoints"][0]["dial"]["result"], "answered");
    report(reach("client nameless:18400"), Some("dns"), "although the Service exists");
    report(reach(&format!("client web.{namespace}.svc.typo.test")), Some("dns"), &format!("which is web.{domain}"));
    let recreated = report(reach("client recreated"), Some("dns"), "127.0.0.1, which is not the address of");
    assert_eq!(recreated["dials"][0]["result"], "answered");
    report(reach("client moved:18400"), Some("dns"), "127.0.0.1, which is not an endpoint of");
    report(reach(&format!("client moved.{namespace}.svc.other.test:18400")), Some("connect"), "refused");
    report(reach("lost web"), Some("dns"), &format!("no nameserver answers: {near}: connection refused"));
    assert!(reach("second web").ok().contains("left a query unanswered"));
    assert_eq!(report(reach("lost pinned:18400"), None, "")["dns"]["fromHostsFile"], true);
    wait_until("a crash", || !lab.get("pod/crashing", ".status.containerStatuses[0].lastState.terminated").is_empty());
    report(reach("crashing web"), None, "reaches");
    report(reach("crashing pinned:18400"), None, "reaches");
    let long = report(reach("client many.test.:18410"), Some("connect"), "refused");
    assert_eq!(json!([long["dns"]["queries"][0]["tcp"], each(&long["dns"]["addresses"], "").len()]), json!([true, 60]));
    assert_eq!(report(reach("client direct:18400"), None, "")["service"]["headless"], true);
    report(reach("client web:18400"), Some("service"), "that is the targetPort of its port 80");

    report(reach(&format!("client {nameserver}:53 --udp")), None, "reaches");
    report(reach("client pod/far:18410 --udp"), Some("connect"), "refused");
    assert_eq!(report(reach("client pod/far"), None, "reaches")["protocol"], "icmp");
    report(lab.nodescope("reach node/node1 svc/web --timeout 30s"), None, "node node1 reaches");
    reach("node/node1 svc/web").fails(2, "you lack \"exec\"");
    lab.kubectl("create service clusterip portless --clusterip None").ok();
    reach("client svc/portless").fails(2, "declares no TCP or UDP port");
    reach("client svc/none").fails(2, "there is no service none");
    reach("client pod/far:web").fails(2, "only a Service has a port named web");
}
