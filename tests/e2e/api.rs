//! The gRPC API, as a client that is not ours sees it.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use nodescope_tests::{Lab, Run, Running, program};

pub fn grpcurl(lab: &Lab, method: &str, request: &str) -> Run {
    lab.command("grpcurl", "-plaintext -d").arg(request).arg("unix:agent.sock").arg(method)
}

/// Offers the chosen node's agent at `agent.sock`, for the user that `flags` stand for.
pub fn proxy(lab: &Lab, flags: &str) -> Running {
    lab.nodescope(&format!("proxy node/{} --socket agent.sock {flags}", nodescope_tests::chosen_node_name()))
        .spawn()
        .until("agent.sock")
}

fn serves_the_api(lab: &Lab, server: Running, hostname: &str) {
    assert_eq!(lab.file("agent.sock").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let services = lab.command("grpcurl", "-plaintext unix:agent.sock list").ok();
    assert!(services.contains("nodescope.v1.ShellService") && services.contains("grpc.health.v1.Health"), "{services}");
    assert_eq!(grpcurl(lab, "grpc.health.v1.Health/Check", "{}").json()["status"], "SERVING");
    assert_eq!(grpcurl(lab, "nodescope.v1.AgentService/GetInfo", "{}").json()["node"], hostname);
    // "d2M=" is `wc`, and the answer is its count of "hi\n".
    let replies =
        grpcurl(lab, "nodescope.v1.ShellService/Run", r#"{"start": {"command": ["d2M=", "LWM="]}} {"stdin": "aGkK"}"#)
            .ok();
    assert!(replies.contains(r#""stdout": "Mwo=""#) && replies.contains("exit"), "{replies}");
    server.signal(Signal::SIGTERM);
    server.finish().ok();
    assert!(!lab.file("agent.sock").exists());
}

#[test]
fn grpcurl_lists_and_calls_a_local_agent() {
    let lab = Lab::shared();
    let agent = lab.command(program("nodescope-agent"), "serve --socket agent.sock").spawn().until("listening");
    serves_the_api(&lab, agent, &lab.command("hostname", "").ok());
}

#[test]
fn grpcurl_lists_and_calls_a_nodes_agent_through_the_proxy() {
    let lab = Lab::shared();
    serves_the_api(&lab, proxy(&lab, ""), "node1");
}
