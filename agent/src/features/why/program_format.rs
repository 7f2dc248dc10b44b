//! Reads what the kernel would make of a program's first bytes.

use nodescope_proto::v1::ProgramFormat;
use object::{
    Endianness, elf,
    read::elf::{FileHeader, ProgramHeader},
};

/// A loader's name lies just behind the program headers.
pub const START_BYTES: u64 = 8192;
/// The kernel reads no more of a `#!` line.
const LINE_BYTES: usize = 256;

#[cfg(target_arch = "aarch64")]
const NATIVE_MACHINES: [u16; 2] = [elf::EM_AARCH64, elf::EM_ARM];
#[cfg(not(target_arch = "aarch64"))]
const NATIVE_MACHINES: [u16; 2] = [elf::EM_X86_64, elf::EM_386];

fn of_elf<Header: FileHeader<Endian = Endianness>>(start: &[u8]) -> Option<(ProgramFormat, Vec<&[u8]>)> {
    let header = Header::parse(start).ok()?;
    let endian = header.endian().ok()?;
    if !NATIVE_MACHINES.contains(&header.e_machine(endian)) {
        return Some((ProgramFormat::OtherCpu, Vec::new()));
    }
    let segments = header.program_headers(endian, start).unwrap_or_default();
    Some((ProgramFormat::Runnable, Vec::from_iter(segments.iter().find_map(|it| it.interpreter(endian, start).ok()?))))
}

/// Its format, and the programs that it needs in order to start: its interpreter, and what `env` is to run.
pub fn read(start: &[u8]) -> (ProgramFormat, Vec<&[u8]>) {
    if let Some(rest) = start.strip_prefix(b"#!") {
        let line = rest[..rest.len().min(LINE_BYTES)].split(|&byte| byte == b'\n').next().unwrap_or_default();
        // A carriage return is part of a word, as it is for the kernel.
        let mut words = line.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty());
        let interpreter = words.next();
        let is_env = interpreter.is_some_and(|path| path.ends_with(b"/env"));
        let through_env = words.next().filter(|word| is_env && !word.starts_with(b"-") && !word.contains(&b'='));
        return (ProgramFormat::Runnable, interpreter.into_iter().chain(through_env).collect());
    }
    let other = if start.starts_with(b"\xef\xbb\xbf#!") { ProgramFormat::ByteOrderMark } else { ProgramFormat::Other };
    of_elf::<elf::FileHeader64<_>>(start)
        .or_else(|| of_elf::<elf::FileHeader32<_>>(start))
        .unwrap_or((other, Vec::new()))
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn fuzz_program_starts() {
        assert_eq!(read(b"#! /usr/bin/env python3\r\nx").1, [&b"/usr/bin/env"[..], b"python3\r"]);
        assert_eq!(read("\u{feff}#!/bin/sh".as_bytes()).0, ProgramFormat::ByteOrderMark);
        let mut own = std::fs::read("/proc/self/exe").unwrap();
        own.truncate(START_BYTES as usize);
        assert!(matches!(read(&own), (ProgramFormat::Runnable, loader) if loader[0].starts_with(b"/lib")));
        fuzz([&own[..1024], b"#!/bin/sh -e\n"]).bytes(|start| assert!(read(start).1.len() <= 2));
        own[18] = elf::EM_RISCV as u8;
        assert_eq!(read(&own).0, ProgramFormat::OtherCpu);
    }
}
