//! What the lab has no part for: cluster DNS, a plugin that enforces NetworkPolicies, and an API server's own refusals.

use nodescope_proto::v1::{ClientConnections, ContainerSetup, NetworkHealth, PodEvidence, ValueFlaw, VariableFacts};
use serde_json::{Value, json};

use super::{Case, object};
use crate::object::Kind;

fn crashed_with(line: &str) -> Case {
    let mut case = Case::pod().restarted(("Error", 1), 2, 30).waiting("CrashLoopBackOff", "");
    [Kind::Service, Kind::NetworkPolicy, Kind::RoleBinding]
        .into_iter()
        .for_each(|kind| case.facts.set_whole_list(kind, "shop"));
    case.examined(|examination| drop(examination.last_logs.insert("app".into(), vec![line.into()])))
}

fn database(namespace: &str) -> Value {
    object("Service", "db", json!({"metadata": {"namespace": namespace}, "spec": {"clusterIP": "10.0.0.7"}}))
}

fn deny_egress(except: Value) -> Value {
    let spec = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": except});
    object("NetworkPolicy", "closed", json!({"apiVersion": "networking.k8s.io/v1", "spec": spec}))
}

#[test]
fn a_name_that_does_not_resolve_is_told_from_a_wrong_one() {
    let looking_up = |name| crashed_with(&format!("dial tcp: lookup {name} on 10.0.0.10:53: no such host"));
    looking_up("db").beside(database("data")).is("wrong-address", "Service db is in namespace data");
    looking_up("cache").beside(database("shop")).is("wrong-address", "there is no such Service");
    looking_up("db")
        .beside(database("shop"))
        .with(json!({"spec": {"hostNetwork": true}}))
        .is("dns", "ClusterFirstWithHostNet");
    looking_up("db").beside(database("shop")).beside(deny_egress(json!([]))).is("dns", "closed");
}

#[test]
fn a_policy_is_blamed_only_for_a_connection_that_it_does_not_allow() {
    let dialling = || {
        let mut case = crashed_with("dial tcp 192.0.2.1:5432: i/o timeout");
        case.facts.searched_addresses.insert([192, 0, 2, 1].into());
        case
    };
    let to = |cidr| json!([{"to": [{"ipBlock": {"cidr": cidr}}], "ports": [{"port": 5432}]}]);
    dialling().beside(deny_egress(to("10.0.0.0/8"))).is("network-policy", "closed");
    dialling().beside(deny_egress(to("192.0.2.0/24"))).is("network-failures", "192.0.2.1:5432");
    Case::pod().beside(deny_egress(json!([]))).has_no_fault();
}

#[test]
fn a_refusal_of_the_api_server_names_the_right_that_is_lacking() {
    let line = r#"error: pods is forbidden: User "system:serviceaccount:shop:default" cannot list resource "pods" in API group """#;
    crashed_with(line).is("api-forbidden", "to list resource pods: no RoleBinding");
}

#[test]
fn a_ready_container_may_log_errors_of_its_clients_and_its_telemetry() {
    let logging = |line: &str| Case::pod().examined(|it| drop(it.logs.insert("app".into(), vec![line.into(); 20])));
    logging("ERROR a client sent a bad token: permission denied").has_no_fault();
    logging("ERROR cannot export spans: dial tcp 192.0.2.1:4317: connection refused").has_no_fault();
    logging("ERROR connect: Cannot assign requested address").is("logs-errors", "keeps logging");
    logging("ERROR wget: server returned error: HTTP/1.1 404 Not Found").is("logs-errors", "its requests keep failing");
}

#[test]
fn a_reference_to_a_service_that_was_gone_at_the_start_names_that_service() {
    let variables = vec![VariableFacts { name: "URL".into(), flaw: ValueFlaw::Reference.into() }];
    let setups = vec![ContainerSetup { container: "app".into(), variables, ..Default::default() }];
    let finding = crashed_with("ERROR wget: bad address '$(CART_SERVICE_HOST):8080'")
        .seen(PodEvidence { setups, ..Default::default() })
        .container(json!({"env": [{"name": "URL", "value": "http://$(CART_SERVICE_HOST):8080"}]}))
        .is("bad-value", "there is no Service cart");
    assert!(finding.fix.contains("create the Service"), "{finding:?}");
}

#[test]
fn what_only_looks_like_a_mistake_in_a_setting() {
    let setup = || PodEvidence {
        setups: vec![ContainerSetup { container: "app".into(), uid: 1000, ..Default::default() }],
        ..Default::default()
    };
    let crashed =
        |line| crashed_with(line).seen(setup()).container(json!({"env": [{"name": "ENV", "value": "production"}]}));
    crashed(r#"{"level":"error","env":"production","msg":"invalid journal"}"#).is("crash", "invalid journal");
    crashed(r#"{"level":"error","msg":"unknown mode 'production'"}"#).is("bad-value", "variable ENV");
    crashed("ERROR INVALID_ARGUMENT: name is required").is("crash", "INVALID_ARGUMENT");
    crashed("listen unix /run/x.sock: bind: permission denied").is("crash", "x.sock");
    crashed("listen tcp :80: bind: permission denied").is("not-permitted", "port 80");
    crashed("dial tcp: lookup api.example.com on 10.0.0.10:53: i/o timeout").is("dns", "no answer");
}

#[test]
fn a_full_server_names_who_fills_it_and_its_client_does_not() {
    let clients = vec![ClientConnections { address: "::ffff:10.1.2.9".into(), count: 98 }];
    let network = Some(NetworkHealth { clients, ..Default::default() });
    let reports = object("Pod", "reports", json!({"status": {"podIP": "10.1.2.9", "podIPs": [{"ip": "10.1.2.9"}]}}));
    let full = || {
        let log = vec!["FATAL: sorry, too many clients already".into(); 5];
        let case = Case::pod().examined(|it| drop(it.logs.insert("app".into(), log)));
        case.seen(PodEvidence { network: network.clone(), ..Default::default() }).beside(reports.clone())
    };
    full().is("connection-limit", "pod reports holds 98 connections");
    let client = full().beside(database("shop")).container(json!({"env": [{"name": "DB", "value": "db:5432"}]}));
    client.is("connection-limit", "a limit on connections is reached: FATAL");
}

#[test]
fn an_error_that_only_a_server_gives_names_that_server() {
    let failing = || crashed_with("ERROR cannot save: -OOM command not allowed when used memory > 'maxmemory'.");
    let env = json!({"env": [{"name": "CACHE", "value": "db:6379"}]});
    failing().beside(database("shop")).container(env).is("server-error", "Service db has reached its maxmemory");
    failing().is("crash", "OOM command not allowed");
}
