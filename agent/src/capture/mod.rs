//! Captures packets in one network namespace.
//!
//! libpcap compiles the filter, so it means what it means in tcpdump. One packet socket serves all interfaces:
//! unlike libpcap's `any` device it keeps each packet's own link header, and unlike a handle for each
//! interface it needs one buffer, tells the direction, and sees interfaces that appear later.

mod blocks;
mod budget;
mod filter;
#[allow(unsafe_code)]
mod ring;
pub mod transport;

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use blocks::Link;
pub use budget::BufferBudget;
use caps::{CapSet, Capability};
use nodescope_proto::v1::{CaptureInterface, PacketBatch};
use ring::Ring;
use rustix::net::netdevice::{index_to_name, name_to_index};
use tokio::{
    io::{Interest, unix::AsyncFd},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    fault::{Attempt, Kind, Result},
    node::process::in_network,
    readiness,
};

/// tcpdump's default, and its limit.
const MAX_SNAP_LENGTH: u32 = 262_144;
/// After a stop, the kernel hands over its last block within two of its timeouts.
const LAST_BLOCK_PATIENCE: Duration = Duration::from_millis(10 * ring::BLOCK_TIMEOUT_MS as u64);

pub struct Settings {
    pub interfaces: Vec<String>,
    pub filter: String,
    /// A filter for packets to leave out.
    pub left_out: Option<String>,
    pub snap_length: u32,
    pub count: u64,
}

pub struct Capture {
    /// Taken only when dropping.
    ring: Option<(Ring, budget::Share)>,
    socket: Arc<AsyncFd<OwnedFd>>,
    stopped: CancellationToken,
    snap_length: u32,
    /// The numbers given to interfaces, by the kernel's index and link type.
    interface_ids: BTreeMap<(u32, Link), u32>,
    wanted: u64,
    captured: u64,
    /// What the kernel has put in the ring, and what it has dropped, as far as it has been asked.
    accepted: u64,
    dropped: u64,
}

/// Stops a capture from outside. The packets that it holds can still be read.
pub struct Stopper {
    socket: Arc<AsyncFd<OwnedFd>>,
    stopped: CancellationToken,
}

impl Stopper {
    pub fn stop(&self) -> Result<()> {
        ring::attach_filter(self.socket.as_fd(), &filter::NOTHING).attempting("stop the capture")?;
        self.stopped.cancel();
        Ok(())
    }
}

fn interface_index(socket: &OwnedFd, network: &File, name: &str) -> Result<u32> {
    name_to_index(socket, name).map_err(|_| {
        let names = in_network(network, || {
            Ok(nix::net::if_::if_nameindex()?.iter().map(|known| known.name().to_string_lossy().into_owned()).collect())
        });
        let names: Vec<String> = names.unwrap_or_default();
        Kind::NotFound
            .because(format!("it has no interface {name:?}"))
            .hint(format!("its interfaces: {}", names.join(", ")))
    })
}

impl Capture {
    /// A host name in a filter is looked up in DNS, which may be what is broken.
    pub const OPEN_DEADLINE: Duration = Duration::from_secs(6);

    pub fn open(network: &File, settings: &Settings, budget: &BufferBudget) -> Result<Self> {
        let snap_length = match settings.snap_length {
            0 => MAX_SNAP_LENGTH,
            length @ ..=MAX_SNAP_LENGTH => length,
            _ => return Err(Kind::Invalid.because(format!("the snap length is at most {MAX_SNAP_LENGTH}"))),
        };
        if !caps::has_cap(None, CapSet::Effective, Capability::CAP_NET_RAW).unwrap_or(true) {
            return Err(Kind::Denied
                .because("capturing needs root, or the capability CAP_NET_RAW")
                .hint("run it with sudo"));
        }
        let socket = in_network(network, ring::open_socket).attempting("open a packet socket")?;
        let names = settings.interfaces.iter().filter(|_| !settings.interfaces.iter().any(|name| name == "any"));
        let indexes = names.map(|name| interface_index(&socket, network, name)).collect::<Result<Vec<_>>>()?;
        let program = filter::program(&settings.filter, settings.left_out.as_deref(), &indexes, snap_length)?;
        ring::attach_filter(socket.as_fd(), &program).map_err(|error| {
            Kind::Invalid.because(format!("the kernel refused the filter: {error}")).hint("use a shorter one")
        })?;
        let share = budget.take()?;
        let ring = Ring::start(socket.as_fd(), share.bytes()).attempting("set up the capture buffer")?;
        Ok(Self {
            ring: Some((ring, share)),
            socket: Arc::new(readiness::watch(socket, Interest::READABLE).attempting("watch the packet socket")?),
            stopped: CancellationToken::new(),
            snap_length,
            interface_ids: BTreeMap::new(),
            wanted: if settings.count == 0 { u64::MAX } else { settings.count },
            captured: 0,
            accepted: 0,
            dropped: 0,
        })
    }

    pub fn snap_length(&self) -> u32 {
        self.snap_length
    }

    pub fn stopper(&self) -> Stopper {
        Stopper { socket: self.socket.clone(), stopped: self.stopped.clone() }
    }

    /// The packets captured and the packets dropped so far.
    pub fn totals(&mut self) -> Result<(u64, u64)> {
        let (accepted, dropped) = ring::take_counts(self.socket.as_fd()).attempting("read the capture's counters")?;
        self.accepted += accepted;
        self.dropped += dropped;
        Ok((self.captured, self.dropped))
    }

    fn take_block(&mut self) -> Option<(Vec<CaptureInterface>, PacketBatch)> {
        let (mut new_interfaces, mut count) = (Vec::new(), 0);
        let room = usize::try_from(self.wanted - self.captured).unwrap_or(usize::MAX);
        let blocks = self.ring.as_mut()?.0.take_block(|block| {
            let mut blocks = Vec::with_capacity(blocks::used_bytes(block));
            for packet in blocks::packets(block).take(room) {
                let unused_id = self.interface_ids.len() as u32;
                let id = *self.interface_ids.entry((packet.interface, packet.link)).or_insert_with(|| {
                    // It may be gone already.
                    let name =
                        index_to_name(&*self.socket, packet.interface).unwrap_or(format!("if{}", packet.interface));
                    new_interfaces.push(CaptureInterface { id: unused_id, name, link_type: packet.link.pcap_type() });
                    unused_id
                });
                packet.write(id, self.snap_length as usize, &mut blocks);
                count += 1;
            }
            blocks
        })?;
        self.captured += u64::from(count);
        Some((new_interfaces, PacketBatch { blocks: blocks.into(), count }))
    }

    async fn wait_for_block(socket: &AsyncFd<OwnedFd>) -> io::Result<()> {
        socket.readable().await.map(|mut ready| ready.clear_ready())
    }

    /// The next packets, with the interfaces that first appear among them. `None` once the capture is complete.
    pub async fn next(&mut self) -> Result<Option<(Vec<CaptureInterface>, PacketBatch)>> {
        while self.captured < self.wanted {
            match self.take_block() {
                Some((_, packets)) if packets.count == 0 => continue,
                Some(batch) => return Ok(Some(batch)),
                None => {}
            }
            // The kernel's counters have 32 bits, so they are read as the capture goes.
            self.totals()?;
            let block = Self::wait_for_block(&self.socket);
            if !self.stopped.is_cancelled() {
                self.stopped.run_until_cancelled(block).await.transpose().attempting("wait for packets")?;
            } else if self.captured >= self.accepted {
                break;
            } else if timeout(LAST_BLOCK_PATIENCE, block).await.is_err() {
                self.dropped += self.accepted - self.captured;
                break;
            }
        }
        Ok(None)
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        // Closing a packet socket waits for the kernel's readers to finish, which takes tens of milliseconds.
        let parts = (self.socket.clone(), self.ring.take());
        tokio::task::spawn_blocking(move || drop(parts));
    }
}
