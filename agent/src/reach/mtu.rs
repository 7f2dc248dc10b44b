//! Finds the largest packet that a path carries.

use std::{io, net::IpAddr, time::Duration};

use nodescope_proto::v1::PathMtu;
use tokio::sync::Mutex;

use super::echo::{Echo, SMALL};
use crate::net::dial::Dialer;

/// How often the largest size is lost before it counts as too large.
const LOSSES: usize = 3;
/// How many routers in a row may each ask for a smaller size.
const MAX_REPORTS: usize = 8;
const MIN_PATIENCE: Duration = Duration::from_millis(150);
const MAX_PATIENCE: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
enum Fate {
    Answered,
    /// A router, or the kernel, said that it is too large.
    Reported,
    Lost,
}

async fn fate(echo: &mut Echo, size: u32, patience: Duration, tries: usize) -> Fate {
    for _ in 0..tries {
        match echo.ping(size, patience).await {
            Ok(Some(_)) => return Fate::Answered,
            Err(error) if error.raw_os_error() == Some(nix::libc::EMSGSIZE) => return Fate::Reported,
            // A rule that discards or rejects large packets is a black hole too.
            Ok(None) | Err(_) => {}
        }
    }
    Fate::Lost
}

/// The largest size that passes, below one that does not. `passes` takes a size and how often to try it.
async fn edge<F: Future<Output = bool>>(ceiling: u32, mut passes: impl FnMut(u32, usize) -> F) -> u32 {
    let mut largest = SMALL;
    for _ in 0..LOSSES {
        let mut too_large = ceiling;
        while largest + 1 < too_large {
            let size = largest.midpoint(too_large);
            *(if passes(size, 1).await { &mut largest } else { &mut too_large }) = size;
        }
        // One lost packet is enough to mislead the search.
        if too_large == ceiling || !passes(too_large, LOSSES).await {
            break;
        }
        largest = too_large;
    }
    largest
}

pub async fn measure(dialer: &Dialer, address: IpAddr, timeout: Duration) -> io::Result<PathMtu> {
    let mut echo = Echo::open(dialer, address)?;
    let local_mtu = echo.known_mtu()?;
    let unknown = PathMtu { address: address.to_string(), local_mtu, path_mtu: None, black_hole: false };
    let Ok(Some(round_trip)) = echo.ping(SMALL, timeout).await else { return Ok(unknown) };
    let patience = (4 * round_trip).clamp(MIN_PATIENCE, MAX_PATIENCE);
    let mut too_large = local_mtu;
    for _ in 0..MAX_REPORTS {
        match fate(&mut echo, too_large, patience, LOSSES).await {
            Fate::Answered => return Ok(PathMtu { path_mtu: Some(too_large), ..unknown }),
            Fate::Reported => too_large = Echo::open(dialer, address)?.known_mtu()?,
            Fate::Lost => break,
        }
    }
    let (ceiling, shared) = (too_large, &Mutex::new(&mut echo));
    let try_size =
        |size, tries| async move { fate(*shared.lock().await, size, patience, tries).await == Fate::Answered };
    let passes = edge(ceiling, try_size).await;
    // A path that merely loses packets, or limits their rate, does not show the same edge again.
    Ok(match fate(&mut echo, ceiling, patience, LOSSES).await {
        Fate::Answered => PathMtu { path_mtu: Some(ceiling), ..unknown },
        _ if fate(&mut echo, passes, patience, LOSSES).await != Fate::Answered => unknown,
        _ => PathMtu { path_mtu: Some(passes), black_hole: true, ..unknown },
    })
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn one_lost_packet_does_not_move_the_edge() {
        for lost in 0..16 {
            let mut sent = 0..;
            let path = |size, tries| std::future::ready(sent.by_ref().take(tries).any(|at| at != lost && size <= 1404));
            assert_eq!(super::edge(1500, path).await, 1404, "packet {lost} is lost");
        }
    }
}
