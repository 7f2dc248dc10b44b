//! Which connections the agent lets through to gRPC. These tests speak the handshake themselves, to the lab's own agents.

use std::{
    fs,
    io::Read,
    net::{SocketAddr, TcpStream},
};

use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use nodescope_link::{
    handshake::{
        Key, Purpose, Role, receive_admission, send_admission, send_renewal,
        tls::{AgentTls, CallerHello, CallerTls, Hello},
    },
    http2::Channel,
    tunnel::{Io, Opening, Tunnel},
};
use nodescope_proto::{
    names::{AGENT_PORT, AGENT_USER},
    v1::{Admission, Renewal, Verdict, WatchUsageRequest, top_service_client::TopServiceClient},
};
use nodescope_tests::{BUSYBOX, Lab, Undo, wait_until};
use tokio::{io::AsyncReadExt, runtime::Runtime};

pub fn agent_address(lab: &Lab, node: u8) -> SocketAddr {
    SocketAddr::new(
        lab.get(&format!("-n nodescope pod/{}", lab.agent_pod(node)), ".status.podIP").parse().unwrap(),
        AGENT_PORT,
    )
}

pub fn create_key_request(lab: &Lab, flags: &str, request: &CertificateSigningRequest) {
    lab.kubectl(&format!("{flags} create -f -")).stdin(serde_json::to_vec(request).unwrap()).ok();
}

pub fn registered_key(lab: &Lab, user: &str) -> Key {
    let key = Key::generate().unwrap();
    create_key_request(
        lab,
        &format!("--as {user} --as-group developers"),
        &key.signing_request(Role::Caller, user, None).unwrap(),
    );
    key
}

/// Dials the agent's port directly, as any pod could.
async fn dial(agent: SocketAddr, tls: &CallerTls, purpose: Purpose) -> (impl Io + use<>, Admission) {
    let tunnel = Tunnel::open(tokio::net::TcpStream::connect(agent).await.unwrap(), Opening::Normal).await.unwrap();
    let (mut stream, _) = CallerHello::new(purpose, None).unwrap().connect(tunnel, tls).await.unwrap();
    let admission = receive_admission(&mut stream).await.unwrap();
    (stream, admission)
}

pub fn try_handshake(agent: SocketAddr, key: &Key) -> (Verdict, String) {
    let (_, admission) = Runtime::new().unwrap().block_on(dial(agent, &CallerTls::new(key).unwrap(), Purpose::Calls));
    (admission.verdict(), admission.reason)
}

/// Watches the node's usage as a client that never renews its key, and returns the error that ends the call.
pub fn call_without_renewing(agent: SocketAddr, key: &Key) -> tonic::Status {
    Runtime::new().unwrap().block_on(async {
        let (stream, _) = dial(agent, &CallerTls::new(key).unwrap(), Purpose::Calls).await;
        let mut client = TopServiceClient::new(Channel::over(stream).await.unwrap());
        let request = WatchUsageRequest { interval_ms: 5000, ..Default::default() };
        let mut samples = client.watch_usage(request).await.unwrap().into_inner();
        let until_error = async {
            loop {
                match samples.message().await {
                    Ok(sample) => assert!(sample.is_some(), "the call ended as if it were whole"),
                    Err(status) => return status,
                }
            }
        };
        tokio::time::timeout(nodescope_tests::PATIENCE, until_error).await.unwrap()
    })
}

#[test]
fn only_its_own_user_renews_a_connection() {
    let lab = Lab::shared();
    let agent = agent_address(&lab, 1);
    let [first, second, others] =
        ["ann", "ann", "bob"].map(|user| CallerTls::new(&registered_key(&lab, user)).unwrap());
    Runtime::new().unwrap().block_on(async {
        let (_open, admission) = dial(agent, &first, Purpose::Calls).await;
        for (tls, connection_id, expected) in [
            (&others, admission.connection_id.clone(), "the new key is not of the user who opened the connection"),
            (&second, "another".into(), "the connection to renew is not open"),
            (&second, admission.connection_id.clone(), ""),
        ] {
            let (mut stream, _) = dial(agent, tls, Purpose::Renewal).await;
            send_renewal(&mut stream, &Renewal { connection_id }).await.unwrap();
            let answer = receive_admission(&mut stream).await.unwrap();
            assert_eq!(answer.reason, expected);
            assert_eq!(answer.verdict() == Verdict::Admitted, expected.is_empty());
        }
    });
}

#[test]
fn reaching_the_port_grants_nothing() {
    let lab = Lab::shared();
    let agent = agent_address(&lab, 1);
    lab.pod("neighbour", BUSYBOX);
    assert!(!lab.kubectl(&format!("exec neighbour -- timeout 20 wget -qO- http://{agent}/")).succeeds());
    for flags in ["-plaintext", "-insecure"] {
        assert!(!lab.command("grpcurl", &format!("{flags} -connect-timeout 2 {agent} list")).succeeds());
    }
    assert_eq!(
        try_handshake(agent, &Key::generate().unwrap()),
        (Verdict::StaleKey, "the key has no signing request".into())
    );
    assert_eq!(try_handshake(agent, &registered_key(&lab, "ann")).0, Verdict::Admitted);

    let mut idle = TcpStream::connect(agent).unwrap();
    idle.set_read_timeout(Some(nodescope_tests::PATIENCE)).unwrap();
    assert_eq!(idle.read(&mut [0]).unwrap(), 0, "a connection that says nothing is closed");
}

#[test]
fn a_copied_or_borrowed_request_is_refused() {
    let lab = Lab::shared();
    let agent = agent_address(&lab, 1);
    let key = Key::generate().unwrap();
    create_key_request(&lab, "", &key.signing_request(Role::Caller, "ann", None).unwrap());
    let (verdict, reason) = try_handshake(agent, &key);
    assert!(verdict == Verdict::Refused && reason.contains("is a copy"), "{reason}");

    // The admin's own request, under the name that another key's certificate gives.
    let borrower = Key::generate().unwrap();
    let mut admins = key.signing_request(Role::Caller, "admin", None).unwrap();
    admins.metadata.name = Some(borrower.request_name().into());
    create_key_request(&lab, "", &admins);
    assert_eq!(try_handshake(agent, &borrower), (Verdict::Refused, "the signing request is for another key".into()));
}

#[test]
fn an_agent_cannot_act_on_another() {
    let lab = Lab::shared();
    let (verdict, reason) = try_handshake(agent_address(&lab, 2), &registered_key(&lab, AGENT_USER));
    assert_eq!((verdict, reason.as_str()), (Verdict::Refused, "an agent may not call another agent"));
    for action in [
        "get pods",
        "create pods",
        "get secrets",
        "get pods --subresource proxy",
        "create pods --subresource exec",
        "delete csr",
        "get nodes",
    ] {
        assert_eq!(
            lab.kubectl(&format!("auth can-i -n nodescope --as {AGENT_USER} {action}")).run().text(),
            "no",
            "{action}"
        );
    }
}

#[test]
fn the_cli_sends_nothing_to_anything_but_the_nodes_own_agent() {
    let lab = Lab::exclusive();
    let node1 = agent_address(&lab, 1);
    let node2 = agent_address(&lab, 2);
    let divert = |to: SocketAddr| {
        let rule = format!("OUTPUT -t nat -p tcp -d {} --dport {AGENT_PORT} -j DNAT --to-destination {to}", node1.ip());
        lab.command("iptables", &format!("-A {rule}")).ok();
        Undo::by(lab.command("iptables", &format!("-D {rule}")))
    };
    let shell = || lab.nodescope("shell node/node1 --route proxy -- hostname");
    let diverted = divert(node2);
    shell().fails(125, "not the agent of node node1: its key is another pod's");
    drop(diverted);

    // Another pod's account, filing under the agents' signer with that pod's own token.
    lab.pod("pretender", BUSYBOX);
    let account = format!("system:serviceaccount:{}:default", lab.namespace);
    let _remove = Undo::by(lab.kubectl("delete clusterrolebinding").arg(&lab.namespace));
    lab.kubectl(&format!(
        "create clusterrolebinding {} --clusterrole nodescope-handshake --user {account}",
        lab.namespace
    ))
    .ok();
    let token = lab.kubectl("create token default --bound-object-kind Pod --bound-object-name pretender").ok();
    let key = Key::generate().unwrap();
    let request = key.signing_request(Role::Agent, &account, Some(&lab.get("pod/pretender", ".metadata.uid"))).unwrap();
    create_key_request(
        &lab,
        &format!("--kubeconfig {}", crate::login::with_user(&lab, serde_json::json!({"token": token}))),
        &request,
    );

    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("198.18.0.1:0")).unwrap();
    let _diverted = divert(listener.local_addr().unwrap());
    let received = runtime.spawn(async move {
        let hello = Hello::receive(Tunnel::accept(listener.accept().await.unwrap().0).await.unwrap().0).await.unwrap();
        let (mut stream, _) = AgentTls::new(&key).unwrap().accept(hello).await.unwrap();
        send_admission(&mut stream, &Admission { verdict: Verdict::Admitted.into(), ..Default::default() })
            .await
            .unwrap();
        stream.read_u8().await.ok()
    });
    shell().fails(125, &format!("its key is {account}'s"));
    assert_eq!(runtime.block_on(received).unwrap(), None);
}

#[test]
fn unknown_keys_neither_shut_callers_out_nor_flood_the_api_server() {
    // Connections with unknown keys must come faster than the agent's rate limit for them refills.
    let lab = Lab::unloaded();
    let agent = agent_address(&lab, 2);
    let idle: Vec<_> = (0..400).map(|_| TcpStream::connect(agent).unwrap()).collect();
    lab.nodescope("shell node/node2 --route proxy -- true").ok();
    drop(idle);

    let keys: Vec<_> = (0..150).map(|_| Key::generate().unwrap()).collect();
    let throttled = keys.iter().filter(|key| try_handshake(agent, key).0 == Verdict::Busy).count();
    let audit = fs::read_to_string(Lab::state("audit/audit.log")).unwrap();
    let recent = &audit[audit.floor_char_boundary(audit.len().saturating_sub(2 << 20))..];
    let looked_up = keys.iter().filter(|key| recent.contains(key.request_name())).count();
    assert!(throttled > 75 && looked_up == keys.len() - throttled, "{throttled} throttled, {looked_up} looked up");
    // From the same address as the flood: with a known key, and with a new one.
    lab.nodescope("shell node/node2 --route proxy -- true").ok();
    lab.nodescope("shell node/node2 -- true").env("XDG_CACHE_HOME", lab.file("other")).ok();
    // Replaces the agent, so that later tests do not meet a rate limit that is used up.
    lab.kubectl("-n nodescope delete pod").arg(lab.agent_pod(2)).ok();
    lab.nodescope("install").ok();
}

#[test]
fn deleting_every_request_only_makes_both_ends_file_new_keys() {
    let lab = Lab::exclusive();
    lab.nodescope("shell node/node1 -- true").ok();
    lab.kubectl("delete csr --wait=false -l app.kubernetes.io/part-of=nodescope").ok();
    wait_until("the requests to go", || !lab.kubectl("get csr -o name").ok().contains("nodescope"));
    lab.nodescope("shell --all-nodes -- true").ok();
}
