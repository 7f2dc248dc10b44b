//! Loads `agent/bpf/hold.c`, which sends some of the kubelet's connections to the node's loopback.

use std::{
    error::Error,
    fs::File,
    net::{IpAddr, SocketAddr},
    os::unix::fs::MetadataExt,
    time::Duration,
};

use aya::{
    Ebpf, EbpfLoader, include_bytes_aligned,
    maps::Array,
    programs::{CgroupAttachMode, CgroupSockAddr},
};
use bytemuck::{Pod, Zeroable};
use nix::{
    libc::{AF_INET, AF_INET6},
    time::ClockId,
};

use super::programs::{check_kernel, root_cause};
use crate::linux::{cgroups::layout, host::Host};

static OBJECT: &[u8] = include_bytes_aligned!(concat!(env!("OUT_DIR"), "/hold.o"));

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Redirect {
    address: [u8; 16],
    family: u32,
    port: [u8; 2],
    new_port: [u8; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Hold {
    /// In nanoseconds of the monotonic clock.
    lease_end: u64,
    kubelets: [u32; 4],
    redirects: [Redirect; 4],
}

const HOLD_BYTES: usize = 120;
const _: () = assert!(size_of::<Hold>() == HOLD_BYTES);

/// The attached programs. They go when this is dropped, or the agent dies.
pub struct Redirects {
    object: Ebpf,
    hold: Hold,
}

fn attach(cgroup: &File) -> Result<Ebpf, Box<dyn Error>> {
    let namespace = std::fs::metadata("/proc/self/ns/pid")?.ino() as u32;
    let mut object = EbpfLoader::new().override_global("own_pid_namespace", &namespace, true).load(OBJECT)?;
    for name in ["hold_ipv4", "hold_ipv6"] {
        let program: &mut CgroupSockAddr = object.program_mut(name).ok_or("a program is missing")?.try_into()?;
        program.load()?;
        // As a link, it runs beside the programs of a network plugin.
        program.attach(cgroup, CgroupAttachMode::Single)?;
    }
    Ok(object)
}

impl Redirects {
    /// Each of at most four destinations is to go to a port on the loopback address of its family.
    /// Nothing is redirected before [`Redirects::renew`].
    pub fn attach(host: &Host, destinations: &[(SocketAddr, u16)]) -> Result<Self, String> {
        check_kernel(host)?;
        let hierarchy = layout::hierarchies(host).into_iter().find(|hierarchy| hierarchy.is_v2);
        let root = hierarchy.ok_or("the node has no cgroup v2 hierarchy mounted")?.root;
        let cgroup = File::open(root).map_err(|error| format!("cannot open the node's cgroup: {error}"))?;
        let object =
            attach(&cgroup).map_err(|error| format!("the kernel refuses the program: {}", root_cause(&*error)))?;
        let mut hold = Hold::zeroed();
        for (redirect, (destination, new_port)) in hold.redirects.iter_mut().zip(destinations) {
            match destination.ip() {
                IpAddr::V4(address) => redirect.address[..4].copy_from_slice(&address.octets()),
                IpAddr::V6(address) => redirect.address = address.octets(),
            }
            redirect.family = if destination.is_ipv4() { AF_INET } else { AF_INET6 } as u32;
            redirect.port = destination.port().to_be_bytes();
            redirect.new_port = new_port.to_be_bytes();
        }
        Ok(Self { object, hold })
    }

    /// Redirects the connections of these processes for the next `lease`.
    pub fn renew(&mut self, kubelets: &[u32], lease: Duration) -> Result<(), String> {
        let mut write = || -> Result<(), Box<dyn Error>> {
            self.hold.lease_end = (Duration::from(ClockId::CLOCK_MONOTONIC.now()?) + lease).as_nanos() as u64;
            self.hold.kubelets = std::array::from_fn(|index| kubelets.get(index).copied().unwrap_or(0));
            let map = self.object.map_mut("holds").ok_or("its map is missing")?;
            let bytes: [u8; HOLD_BYTES] = bytemuck::cast(self.hold);
            Ok(Array::<_, [u8; HOLD_BYTES]>::try_from(map)?.set(0, bytes, 0)?)
        };
        write().map_err(|error| format!("cannot tell the kernel program: {}", root_cause(&*error)))
    }
}
