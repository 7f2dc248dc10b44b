//! Finds the largest packet that a path carries.

use std::{io, net::IpAddr, time::Duration};

use nodescope_proto::v1::PathMtu;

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
    let (ceiling, mut passes) = (too_large, SMALL);
    while passes + 1 < too_large {
        let size = passes.midpoint(too_large);
        *(if fate(&mut echo, size, patience, 1).await == Fate::Answered { &mut passes } else { &mut too_large }) = size;
    }
    // A path that merely loses packets, or limits their rate, does not show the same edge again.
    Ok(match fate(&mut echo, ceiling, patience, LOSSES).await {
        Fate::Answered => PathMtu { path_mtu: Some(ceiling), ..unknown },
        _ if fate(&mut echo, passes, patience, LOSSES).await != Fate::Answered => unknown,
        _ => PathMtu { path_mtu: Some(passes), black_hole: true, ..unknown },
    })
}
