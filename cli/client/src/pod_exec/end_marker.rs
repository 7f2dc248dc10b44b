//! Runs a command by `pods/exec` so that all of its output and its true status arrive, or else an error.
//!
//! When an exec's process ends, the runtime drops what is still on its way, and can then report success whatever the
//! status was. So a script runs the command, waits for what that left running, ends both outputs with a random
//! marker, and stays while they drain.

use std::time::Duration;

use bytes::Bytes;
use futures::stream;
use tokio::time::timeout;

use super::{
    Container,
    scripts::{Script, Shell},
    spool,
};
use crate::{
    error::{Error, Result},
    pods::remote_command::{Output, Outputs, Reply},
    stdio::{OutputSender, Stream},
};

const FIRST_BYTE: u8 = 0o36;
const STATUS_DIGITS: usize = 3;
/// Output that happens to end like a marker's start is held back this long at most.
const MAX_DELAY: Duration = Duration::from_secs(1);
/// More of a random marker than this is no accident.
const CERTAIN_BYTES: usize = 8;

pub struct EndMarker {
    text: String,
    shell: Shell,
    outputs: Outputs,
}

/// Looks for the marker in one output.
#[derive(Default)]
struct Scanner {
    /// The last bytes, which may be the start of the marker.
    held: Vec<u8>,
    /// How many of the held bytes have been passed on after all.
    released: usize,
    status: Option<u8>,
}

/// Whether `bytes` starts with a status, or with part of one. The command can learn the marker, and write anything after it.
fn may_be_status(bytes: &[u8]) -> bool {
    let digits = &bytes[..bytes.len().min(STATUS_DIGITS)];
    digits.iter().all(u8::is_ascii_digit) && digits <= b"255".as_slice()
}

impl Scanner {
    /// Returns the bytes that are the command's.
    fn scan(&mut self, marker: &[u8], bytes: &[u8]) -> Bytes {
        if self.status.is_some() {
            return Bytes::new();
        }
        let mut all = std::mem::take(&mut self.held);
        all.extend_from_slice(bytes);
        let may_be_marker = |&at: &usize| {
            let after = &all[at + 1..];
            let status = all.get(at + 1 + marker.len()..).unwrap_or_default();
            all[at] == FIRST_BYTE && after.iter().zip(marker).all(|(a, b)| a == b) && may_be_status(status)
        };
        let end = (0..all.len()).find(may_be_marker).unwrap_or(all.len());
        self.held = all.split_off(end);
        let digits = self.held.get(1 + marker.len()..1 + marker.len() + STATUS_DIGITS);
        self.status = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        let skipped = self.released.min(all.len());
        self.released -= skipped;
        Bytes::from(all).slice(skipped..)
    }

    /// Whether the bytes that are held back may well be the command's own.
    fn may_hold_output(&self) -> bool {
        (self.released + 1..CERTAIN_BYTES).contains(&self.held.len())
    }

    fn release(&mut self) -> Bytes {
        Bytes::copy_from_slice(&self.held[std::mem::replace(&mut self.released, self.held.len())..])
    }
}

impl EndMarker {
    pub fn new(shell: Shell, outputs: Outputs) -> Self {
        Self { text: format!("{:032x}", fastrand::u128(..)), shell, outputs }
    }

    pub fn wrap(&self, command: &[String]) -> Vec<String> {
        Script::MarkEnd.command(self.shell, &[std::slice::from_ref(&self.text), command].concat())
    }

    /// Sends a signal to the wrapped command and what it has started, which `pods/exec` itself cannot.
    pub async fn signal(&self, container: &Container, number: u32) -> Result<()> {
        let (first, second) = self.text.split_at(self.text.len() / 2);
        let status =
            container.status_of(Script::Signal, self.shell, &[number.to_string(), first.into(), second.into()]).await?;
        status.map(drop).ok_or_else(|| Error::new("the command could not be sent its signal, and may still be running"))
    }

    async fn next(&self, output: &mut Output, scanners: &mut [Scanner; 2]) -> Result<Option<(Stream, Bytes)>> {
        let [stdout, stderr] = &*scanners;
        if stdout.status.is_some() && (stderr.status.is_some() || self.outputs == Outputs::Terminal) {
            return Ok(None);
        }
        let delayed =
            [Stream::Out, Stream::Err].into_iter().find(|&stream| scanners[stream as usize].may_hold_output());
        let reply = match delayed {
            None => output.next().await,
            Some(stream) => match timeout(MAX_DELAY, output.next()).await {
                Ok(reply) => reply,
                Err(_) => return Ok(Some((stream, scanners[stream as usize].release()))),
            },
        };
        match reply? {
            Reply::Output(stream, bytes) => {
                Ok(Some((stream, scanners[stream as usize].scan(self.text.as_bytes(), &bytes))))
            }
            Reply::Exit(_) => Err(Error::new("the session ended before the command's output and status had come")),
        }
    }

    /// Writes all output, and returns the status.
    pub async fn drain(&self, output: &mut Output, out: &OutputSender) -> Result<u8> {
        let mut scanners = <[Scanner; 2]>::default();
        let pieces = stream::try_unfold((output, &mut scanners), async |(output, scanners)| {
            Ok(self.next(output, scanners).await?.map(|piece| (piece, (output, scanners))))
        });
        spool::pass_on(pieces, out).await?;
        scanners[0].status.ok_or_else(|| Error::new("the command's status did not come"))
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::{fuzz, pieces};

    use super::*;

    #[test]
    fn wherever_the_output_is_cut_its_bytes_pass_and_the_marker_does_not() {
        let marker = b"0123456789abcdef";
        let own = b"a\x1e\x1e012x\x1e";
        let written = [&own[..], b"\x1e", marker, b"007", b"from the background"].concat();
        for (cut, gives_up_waiting) in (0..written.len()).flat_map(|cut| [(cut, false), (cut, cut <= own.len())]) {
            let mut scanner = Scanner::default();
            let mut passed = scanner.scan(marker, &written[..cut]).to_vec();
            if gives_up_waiting && scanner.may_hold_output() {
                passed.extend(scanner.release());
            }
            passed.extend(scanner.scan(marker, &written[cut..]));
            assert_eq!((&passed[..], scanner.status), (&own[..], Some(7)), "{cut}");
        }
    }

    #[test]
    fn fuzz_marked_output() {
        const MARKER: &[u8] = b"0123456789abcdef";
        fuzz([&b"a\x1e\x1e012x\x1e"[..], b"a\x1e0123456789abcdef042b"]).bytes(|own| {
            let written = [own, b"\x1e", MARKER, b"007 and more"].concat();
            let mut whole = Scanner::default();
            let mut cut = Scanner::default();
            let passed = whole.scan(MARKER, &written);
            assert_eq!(Vec::from_iter(pieces(&written).flat_map(|piece| cut.scan(MARKER, piece))), passed);
            assert!(own.starts_with(&passed) && whole.status.is_some() && whole.status == cut.status);
        });
    }

    #[test]
    fn a_marker_with_no_status_holds_nothing_back() {
        for output in [&b"\x1emarker04S and on"[..], b"\x1emarker256", b"\x1emarker+07"] {
            let mut scanner = Scanner::default();
            assert_eq!((&scanner.scan(b"marker", output)[..], scanner.status), (output, None));
        }
    }
}
