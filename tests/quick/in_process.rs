//! The client library and the agent library in one process, joined by socket pairs.
//!
//! A test here calls a typed operation on [`Selection::local`], and checks the values that it returns.

use std::{
    fs,
    io::Write,
    net::{Shutdown, TcpListener},
    os::unix::net::UnixStream,
    process,
    sync::{Arc, Mutex},
};

use futures::StreamExt;
use nix::sys::signal::Signal;
use nodescope_client::{
    Client, Config, Notices,
    config::LocalAgent,
    connect, cp,
    error::Kind,
    follow::{Event, Events},
    inspect, logs, ps, shell, sockets,
    target::{Selection, Target},
};
use nodescope_proto::VERSION;
use nodescope_tests::{PATIENCE, Scratch, program, random_bytes, sha256};
use tokio::time::timeout;

/// The connections that a client has opened to its agent.
#[derive(Clone, Default)]
struct Connections(Arc<Mutex<Vec<UnixStream>>>);

impl Connections {
    /// Breaks them all, as a failing network would.
    fn cut(&self) {
        for connection in self.0.lock().unwrap().drain(..) {
            connection.shutdown(Shutdown::Both).unwrap();
        }
    }
}

/// A client whose local agent runs on the test's own runtime.
fn client_with_connections() -> (Client, Connections) {
    // The agent runs shells and copies in child processes, which need its program.
    let agent_program = program("nodescope-agent");
    let connections = Connections::default();
    let opened = connections.clone();
    let local_agent = LocalAgent::Custom(Arc::new(move || {
        let (client_end, agent_end) = tokio::net::UnixStream::pair()?;
        tokio::spawn(nodescope_agent::serve_connection(agent_end, agent_program.clone()));
        let client_end = client_end.into_std()?;
        opened.0.lock().unwrap().push(client_end.try_clone()?);
        Ok(Box::new(tokio::net::UnixStream::from_std(client_end)?))
    }));
    let kubeconfig = Some("/nonexistent/kubeconfig".into());
    (Client::new(Config { local_agent, kubeconfig, ..Config::default() }, Notices::discarded()), connections)
}

fn client() -> Client {
    client_with_connections().0
}

#[tokio::test]
async fn the_agent_says_which_machine_it_serves() {
    let info = connect::info(client().connect(&Target::local()).await.unwrap()).await.unwrap();
    assert_eq!(info.version, VERSION);
    assert_eq!(*info.node, nix::unistd::gethostname().unwrap());
}

#[tokio::test]
async fn arguments_are_masked_unless_they_are_asked_for() {
    let scratch = Scratch::default();
    let child = scratch.command("sh", "-c 'echo up; read _' name --password hunter2").spawn().until("up");
    for (arguments, expected) in [
        (ps::Arguments::Masked, "sh -c echo up; read _ name --password (masked)"),
        (ps::Arguments::Revealed, "sh -c echo up; read _ name --password hunter2"),
        (ps::Arguments::Omitted, "sh"),
    ] {
        let options = ps::Options { arguments, ..ps::Options::default() };
        let processes = ps::list(&client(), &Selection::local(), options).await.unwrap();
        assert!(processes.failures.is_empty(), "{:?}", processes.failures);
        let row = processes.rows().map(Result::unwrap).find(|row| row.pid.cast_signed() == child.pid().as_raw());
        let row = row.expect("the child is not listed");
        assert_eq!(row.command, expected);
        assert_eq!(row.parent_pid, process::id());
    }
}

#[tokio::test]
async fn a_listening_socket_is_listed_with_its_process() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let options = sockets::Options { listening: true, ports: vec![port], ..sockets::Options::default() };
    let listed = sockets::list(&client(), &Selection::local(), &options).await.unwrap();
    let socket = listed.rows().next().expect("no socket is listed").unwrap().item.socket;
    assert_eq!(socket.local_address.as_deref(), Some("127.0.0.1"));
    assert_eq!(socket.local_port, Some(port.into()));
    assert_eq!(socket.pid, Some(process::id()));
}

#[tokio::test]
async fn the_kind_of_an_agents_error_reaches_the_caller() {
    // No kernel allows a pid this high.
    let options = inspect::Options { pid: Some(1 << 23), ..inspect::Options::default() };
    let error = inspect::describe(&client(), &Selection::local(), options).await.unwrap_err();
    assert_eq!(error.kind, Kind::NotFound, "{error}");
}

/// Starts a script, and waits for its first output.
async fn start_script(client: &Client, script: &str) -> (shell::Input, shell::Output) {
    let options = shell::Options { stdin: true, ..shell::Options::command(["sh", "-c", script]) };
    let (input, mut output) = shell::start(client, &Target::local(), &options).await.unwrap();
    while !matches!(output.next().await.unwrap(), shell::Event::Output(..)) {}
    (input, output)
}

#[tokio::test]
async fn a_command_gets_its_input_and_returns_its_streams_and_status() {
    // More than the agent queues, so that the input has to wait for acknowledgements.
    let data = random_bytes(1, 3 << 20);
    let (input, output) = start_script(&client(), "printf .; cat; echo apart >&2; exit 3").await;
    let send = async {
        input.write(data.clone().into()).await;
        input.end().await;
    };
    let ((), finished) = timeout(PATIENCE, async { tokio::join!(send, output.collect(drop)) }).await.unwrap();
    let finished = finished.unwrap().unwrap();
    assert_eq!(sha256(&finished.stdout), sha256(&data));
    assert_eq!(finished.stderr, b"apart\n");
    assert_eq!(finished.exit.status, 3);
}

#[tokio::test]
async fn a_signal_ends_a_command_and_a_cut_connection_is_an_error() {
    let (client, connections) = client_with_connections();
    let (input, output) = start_script(&client, "printf .; exec cat").await;
    input.signal(Signal::SIGTERM as u32).await;
    assert_eq!(output.collect(drop).await.unwrap().unwrap().exit.status, 143);

    let (_input, output) = start_script(&client, "printf .; exec cat").await;
    connections.cut();
    let error = output.collect(drop).await.unwrap_err();
    assert!(error.message.contains("the connection to the agent was lost"), "{error}");
}

#[tokio::test]
async fn a_file_is_copied_to_the_agent_and_back_with_its_checksum() {
    let scratch = Scratch::default();
    let data = random_bytes(2, 1 << 20);
    fs::write(scratch.file("original"), &data).unwrap();
    let remote = scratch.file("remote").display().to_string();
    for (source, destination) in [
        (
            cp::Source::Local(scratch.file("original")),
            cp::Destination::Remote(Target::local().into(), remote.clone().into()),
        ),
        (cp::Source::Remote(Target::local().into(), remote.into()), cp::Destination::Local(scratch.file("returned"))),
    ] {
        let summary = cp::connect(&client(), vec![source], destination).await.unwrap().run(|_| {}).await.unwrap();
        assert_eq!(summary.files, 1);
        assert_eq!(summary.sha256, Some(sha256(&data)));
    }
    assert!(fs::read(scratch.file("returned")).unwrap() == data);
}

/// The next lines of a log, or the error that ended it. `None` if it ended with no error.
async fn next_lines(events: &mut Events<logs::Lines>) -> Option<Result<Vec<String>, String>> {
    loop {
        match timeout(PATIENCE, events.next()).await.expect("the log's stream hangs")? {
            Event::Item(_, batch) if !batch.lines.is_empty() => {
                return Some(Ok(batch.lines.into_iter().map(|line| line.message).collect()));
            }
            Event::Failed(failure) => return Some(Err(failure.error.message)),
            _ => {}
        }
    }
}

/// Follows a new file, and checks that a line that is written afterwards arrives.
async fn follow_new_file(client: &Client, scratch: &Scratch) -> Events<logs::Lines> {
    let mut file = fs::File::create(scratch.file("log")).unwrap();
    file.write_all(b"first\n").unwrap();
    let log = logs::Log::File(scratch.file("log").display().to_string());
    let options = logs::Options { log, follow: true, ..logs::Options::default() };
    let mut events = logs::read(client, &Selection::local(), options).await.unwrap();
    assert_eq!(next_lines(&mut events).await, Some(Ok(vec!["first".into()])));
    file.write_all(b"second\n").unwrap();
    assert_eq!(next_lines(&mut events).await, Some(Ok(vec!["second".into()])));
    events
}

#[tokio::test]
async fn a_followed_log_ends_without_an_error_when_it_is_cancelled() {
    let client = client();
    let scratch = Scratch::default();
    let mut events = follow_new_file(&client, &scratch).await;
    client.cancellation().cancel();
    assert_eq!(next_lines(&mut events).await, None);
}

#[tokio::test]
async fn a_followed_log_fails_when_its_connection_is_cut() {
    let (client, connections) = client_with_connections();
    let scratch = Scratch::default();
    let mut events = follow_new_file(&client, &scratch).await;
    connections.cut();
    let error = next_lines(&mut events).await.expect("the stream ended as if it were whole").unwrap_err();
    assert!(error.contains("the connection to the agent was lost"), "{error}");
}
