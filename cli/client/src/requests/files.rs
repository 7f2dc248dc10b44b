//! Requests from capture files.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use nodescope_proto::json::from_bytes;
use nodescope_traffic::{
    Name, file,
    file::{Reader, Record},
};

use super::{
    read_ahead::ReadAhead,
    study::{Request, Study},
};
use crate::{
    address_names::Holder,
    error::{Error, Result},
};

/// Packets from two CPUs can be a little out of order.
const ORDER_TOLERANCE_NS: u64 = 100_000_000;
/// The longest that DNS allows.
const MAX_NAME_BYTES: usize = 253;

fn open(path: &Path) -> io::Result<ReadAhead> {
    if path == "-" { ReadAhead::new(io::stdin()) } else { ReadAhead::new(File::open(path)?) }
}

fn explain(path: &Path, cause: &file::Error) -> Error {
    let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
    let (verb, hint) = match cause {
        file::Error::Cut => (
            "read all of",
            "the results are of the packets before that; was it copied whole, and had its capture ended?",
        ),
        file::Error::Damaged(_) => {
            ("read all of", "the results are of the packets before that; copy it again, as binary")
        }
        file::Error::Compressed(_) => ("read", "decompress it first, or into a pipe to `-r -`"),
        file::Error::Io(_) => ("read", "name a file, or - for standard input"),
        _ => ("read", "write one with nodescope capture -w, tcpdump -w or Wireshark; in PowerShell, > damages it"),
    };
    Error::new(format!("cannot {verb} {name}: {cause}")).hint(hint)
}

/// Reads files as one capture, in the order given. `-` is standard input. It blocks.
///
/// `each` gets the requests as they end, and its error stops the reading. The errors that are returned are of files that
/// were read only in part, or not at all. It fails if that leaves no packet.
pub fn read_files(
    study: &mut Study,
    paths: &[PathBuf],
    mut each: impl FnMut(Vec<Request>) -> Result<()>,
) -> Result<Vec<Error>> {
    let mut reader = Reader::default();
    let mut errors = Vec::new();
    let (mut first, mut last) = (u64::MAX, 0u64);
    let mut handed_on = Ok(());
    for path in paths {
        let mut end_of_earlier = Some(last);
        let mut overlaps = false;
        let take = &mut |record: Record| {
            match record {
                Record::Frame(frame)
                    if end_of_earlier.take().is_some_and(|end| frame.time < end.saturating_sub(ORDER_TOLERANCE_NS)) =>
                {
                    overlaps = true;
                    return false;
                }
                Record::Frame(frame) => {
                    (first, last) = (if frame.time == 0 { first } else { first.min(frame.time) }, last.max(frame.time));
                    study.add(&frame);
                    study.collect(|_| {});
                }
                Record::Name(address, name) => {
                    let name = from_bytes(&name[..name.len().min(2 * MAX_NAME_BYTES)]);
                    let party =
                        Holder::from_dns_name(&name).map_or_else(|| Name::alone(&name, false), |it| it.as_party());
                    study.names.name(address, party);
                }
                Record::Source(source, label) => study.names.name_source(source, label),
                Record::Dropped(packets) => study.analyzer().count_dropped(packets),
            }
            if study.has_requests() {
                handed_on = each(study.take_requests());
            }
            handed_on.is_ok()
        };
        let outcome = open(path).map_err(file::Error::Io).and_then(|file| reader.read(file, take));
        errors.extend(outcome.err().map(|cause| explain(path, &cause)));
        handed_on.clone()?;
        if overlaps {
            return Err(Error::new(format!(
                "{} begins before the file before it ends, so requests could count twice",
                path.display()
            ))
            .hint("name the files in the order of their times, or merge them: mergecap -w all.pcapng FILE..."));
        }
    }
    let coverage = study.analyzer().coverage();
    if coverage.packets == 0 && !errors.is_empty() {
        let error = errors.remove(0);
        return Err(Error { message: error.message.replacen("read all of", "read", 1), ..error });
    }
    if coverage.packets > 0 && coverage.unreadable_packets == coverage.packets {
        return Err(Error::new("no packet can be read: its link type is not Ethernet, raw IP, Linux cooked or loopback, or its snap length is too short")
            .hint("see both with: capinfos FILE"));
    }
    study.duration = Duration::from_nanos(last.saturating_sub(first));
    study.analyzer().finish();
    study.collect(|_| {});
    each(study.take_requests())?;
    Ok(errors)
}
