//! Writes the arguments of a system call much as strace does.

use std::net::{SocketAddrV4, SocketAddrV6};

use nix::libc;
use nodescope_proto::json::from_bytes;

use super::processes::signal_name;
use crate::linux::bpf::syscalls::Argument;

/// Stands for a buffer, a pointer, or a part of a path that is not shown.
pub const OMITTED: &str = "…";

macro_rules! named {
    ($($name:ident)*) => { &[$((libc::$name, stringify!($name))),*] };
}

type Names = &'static [(i32, &'static str)];

/// A flag that includes another comes before it.
const OPEN_FLAGS: Names = named!(O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_SYNC O_DSYNC O_DIRECT O_TMPFILE
    O_NOFOLLOW O_NOATIME O_CLOEXEC O_PATH O_DIRECTORY O_ASYNC);
/// The C library leaves this at 0 for 64-bit programs, but some still pass the kernel's bit.
const LARGE_FILE: Names = &[(if cfg!(target_arch = "aarch64") { 0o400000 } else { 0o100000 }, "O_LARGEFILE")];
const FUTEX_OPERATIONS: Names = named!(FUTEX_WAIT FUTEX_WAKE FUTEX_REQUEUE FUTEX_CMP_REQUEUE FUTEX_WAKE_OP FUTEX_LOCK_PI
    FUTEX_UNLOCK_PI FUTEX_TRYLOCK_PI FUTEX_WAIT_BITSET FUTEX_WAKE_BITSET);

fn one_of(names: Names, value: i32) -> String {
    names.iter().find(|(number, _)| *number == value).map_or_else(|| value.to_string(), |(_, name)| (*name).into())
}

/// `first`, and then the name of each flag that is set. Bits with no name come last, as a number.
fn with_flags(first: String, mut value: i32, names: &[Names]) -> String {
    let mut text = first;
    let mut add = |name: &str| {
        text.extend((!text.is_empty()).then_some('|'));
        text += name;
    };
    for (flag, name) in names.iter().copied().flatten() {
        if value & flag == *flag {
            add(name);
            value &= !flag;
        }
    }
    if value != 0 {
        add(&format!("{value:#x}"));
    }
    text
}

pub fn open_flags(value: i32) -> String {
    let mode = one_of(named!(O_RDONLY O_WRONLY O_RDWR), value & 3);
    with_flags(mode, value & !3, &[OPEN_FLAGS, LARGE_FILE])
}

/// `None` if it is cut short, or of a family that has no text form here.
pub fn socket_address(bytes: &[u8]) -> Option<String> {
    let (family, rest) = bytes.split_first_chunk()?;
    let port = || Some(u16::from_be_bytes(*rest.first_chunk()?));
    Some(match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => SocketAddrV4::new((*rest.get(2..)?.first_chunk::<4>()?).into(), port()?).to_string(),
        libc::AF_INET6 => SocketAddrV6::new((*rest.get(6..)?.first_chunk::<16>()?).into(), port()?, 0, 0).to_string(),
        libc::AF_UNIX => {
            // What follows the name is whatever was in the program's memory.
            let (mark, name) = rest.strip_prefix(&[0]).map_or(("", rest), |name| ("@", name));
            format!("unix:{mark}{}", from_bytes(name.split(|&byte| byte == 0).next()?))
        }
        _ => return None,
    })
}

/// An argument that is all in its register.
pub fn number(sort: Argument, value: u64) -> String {
    let int = value as i32;
    match sort {
        Argument::Folder if int == libc::AT_FDCWD => "AT_FDCWD".into(),
        Argument::Int | Argument::Output | Argument::Folder => int.to_string(),
        Argument::Size => value.to_string(),
        Argument::Offset => value.cast_signed().to_string(),
        Argument::Hex | Argument::Mode | Argument::Signal if value == 0 => "0".into(),
        Argument::Hex => format!("{value:#x}"),
        Argument::Mode => format!("0{:o}", value as u16),
        Argument::Signal => signal_name(value as u32),
        Argument::OpenFlags => open_flags(int),
        Argument::Access if int == 0 => "F_OK".into(),
        Argument::Access => with_flags(String::new(), int, &[named!(R_OK W_OK X_OK)]),
        Argument::Protection if int == 0 => "PROT_NONE".into(),
        Argument::Protection => with_flags(String::new(), int, &[named!(PROT_READ PROT_WRITE PROT_EXEC)]),
        Argument::Family => one_of(named!(AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_PACKET AF_VSOCK AF_XDP), int),
        Argument::SocketType => {
            let kind = one_of(named!(SOCK_STREAM SOCK_DGRAM SOCK_RAW SOCK_SEQPACKET), int & 0xf);
            with_flags(kind, int & !0xf, &[named!(SOCK_CLOEXEC SOCK_NONBLOCK)])
        }
        Argument::FutexOperation => {
            let flags = named!(FUTEX_PRIVATE_FLAG FUTEX_CLOCK_REALTIME);
            with_flags(one_of(FUTEX_OPERATIONS, int & 0x7f), int & !0x7f, &[flags])
        }
        Argument::Path | Argument::Name | Argument::Address if value == 0 => "NULL".into(),
        Argument::Path | Argument::Name | Argument::Address | Argument::Hidden => OMITTED.into(),
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn flags_are_named_once_and_unknown_bits_are_kept() {
        assert_eq!(open_flags(libc::O_RDONLY), "O_RDONLY");
        assert_eq!(open_flags(libc::O_RDWR | libc::O_TMPFILE | libc::O_SYNC), "O_RDWR|O_SYNC|O_TMPFILE");
        assert_eq!(open_flags(libc::O_WRONLY | libc::O_CREAT | 1 << 30), "O_WRONLY|O_CREAT|0x40000000");
        assert_eq!(number(Argument::Folder, 0xffff_ff9c), "AT_FDCWD");
        assert_eq!(number(Argument::FutexOperation, 128), "FUTEX_WAIT|FUTEX_PRIVATE_FLAG");
    }

    #[test]
    fn a_unix_address_shows_nothing_past_its_name() {
        assert_eq!(socket_address(b"\x01\0/run/a\0secret").unwrap(), "unix:/run/a");
        assert_eq!(socket_address(b"\x01\0\0a\0secret").unwrap(), "unix:@a");
        assert_eq!(socket_address(b"\x02\0\x1f\x90\xc0\0\x02\x01").unwrap(), "192.0.2.1:8080");
    }

    #[test]
    fn fuzz_socket_addresses() {
        fuzz([&b"\x02\0\x1f\x90\xc0\0\x02\x01"[..], b"\x01\0/run/a\0", &[10; 28]]).bytes(|bytes| {
            let is_whole = |text: String| text.starts_with("unix:") || text.parse::<std::net::SocketAddr>().is_ok();
            assert!(socket_address(bytes).is_none_or(is_whole));
        });
    }
}
