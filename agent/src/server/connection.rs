//! Serves HTTP/2 on one connection whose caller is known.

use std::{io, pin::pin, sync::Arc, time::Duration};

use nodescope_link::{
    http2::{Allowance, Server},
    tunnel::Io,
};
use tokio_util::task::TaskTracker;

use super::router::Router;
use crate::{
    access::caller::{Caller, Connection, Transport},
    memory::{MemoryBudget, MemoryUse},
};

/// How long a client with an expired key has to read the end of its last session.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(20);

/// Accepts the next connection. It tries again after an error, since one such as a lack of descriptors passes with
/// time.
pub async fn accept_next<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(error) => tracing::warn!("cannot accept a connection: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

pub async fn serve(io: impl Io, caller: Arc<Caller>, transport: Transport, router: Router) {
    until_closed(io, caller, transport, router).await;
    crate::heap::release_soon();
}

/// Reserves each growth twice, since a shell's queue for input grows with the window.
fn allowance(budget: MemoryBudget) -> Allowance {
    let mut held = Vec::new();
    Box::new(move |bytes| {
        budget.reserve(MemoryUse::Windows, 2 * (bytes >> 20) as usize).map(|it| held.push(it)).is_some()
    })
}

async fn until_closed(io: impl Io, caller: Arc<Caller>, transport: Transport, router: Router) {
    let stopping = router.agent.stopping.clone();
    let sessions = TaskTracker::new();
    let mut takes_no_more_calls = pin!(stopping.run_until_cancelled(caller.expired()));
    let mut server = tokio::select! {
        server = Server::over(io, allowance(router.agent.handlers.memory.clone())) => match server {
            Ok(server) => server,
            Err(_) => return,
        },
        _ = &mut takes_no_more_calls => return,
    };
    let widening = server.widening();
    let connection = Arc::new(Connection { caller: caller.clone(), transport, widening, sessions: sessions.clone() });
    let handler = move |request| router.clone().dispatch(request, connection.clone());
    tokio::select! {
        () = server.serve(&handler) => return,
        _ = takes_no_more_calls => {}
    }
    // The sessions are being ended as well, and their clients have yet to hear why.
    server.go_away();
    sessions.close();
    // A call that is no session, such as a health watch, must not keep the connection open.
    let unused = async {
        sessions.wait().await;
        tokio::time::sleep(LAST_OUTPUT_TIMEOUT).await;
    };
    tokio::select! {
        () = server.serve(&handler) => {}
        () = unused => {}
    }
}
