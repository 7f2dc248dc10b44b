//! The target's side of `cp`. Pieces travel on standard input or output, each after its length as four big-endian
//! bytes.

use std::{
    ffi::OsString,
    io,
    io::{BufWriter, Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use nix::sys::signal::{SigSet, Signal};
use nodescope_files::{Receiver, own_descriptor, send_matches, send_tree};
use nodescope_proto::v1::{Piece, piece};
use prost::Message;

use crate::{bounds::Bounds, pattern};

/// The first argument that makes the launcher, or the agent, do this. A mode follows, then the path, the name for what
/// is received, the folder of a claim, and the paths of lost volumes. One that does not apply is empty.
pub const COMMAND: &str = "copy";
pub const SEND: &str = "send";
/// As `SEND`, but a path that does not exist is a pattern.
pub const SEND_MATCHES: &str = "send-matches";
pub const RECEIVE: &str = "receive";

pub fn frame(piece: &Piece) -> Vec<u8> {
    let length = piece.encoded_len();
    let mut frame = Vec::with_capacity(4 + length);
    frame.extend((length as u32).to_be_bytes());
    // Encoding into a Vec cannot fail.
    let _ = piece.encode(&mut frame);
    frame
}

/// What a path that does not exist matches. `None` if it is no pattern.
fn matches(path: &Path, bounds: &Bounds) -> io::Result<Option<Vec<PathBuf>>> {
    let (folder, pattern) = bounds.split(path);
    if !pattern::has_wildcard(pattern.as_os_str()) || path.symlink_metadata().is_ok() {
        return Ok(None);
    }
    let only_folders = [&b"/"[..], b"/."].iter().any(|end| path.as_os_str().as_bytes().ends_with(end));
    pattern::expand(folder, pattern, only_folders).map(Some)
}

fn send(path: &Path, may_be_pattern: bool, bounds: &Bounds) -> io::Result<()> {
    bounds.check(path)?;
    let mut out = BufWriter::with_capacity(64 << 10, std::fs::File::from(nix::unistd::dup(io::stdout())?));
    let sink = &mut |piece| out.write_all(&frame(&Piece { kind: Some(piece) }));
    let mut failures = Vec::new();
    match if may_be_pattern { matches(path, bounds)? } else { None } {
        Some(mut paths) => {
            paths.retain(|path| bounds.check(path).map_err(|error| failures.push(error.to_string())).is_ok());
            let lost = bounds.lost_in(path, &paths).into_iter();
            failures.extend(Vec::from_iter(lost.filter(|lost| !failures.iter().any(|it| it.starts_with(lost)))));
            if paths.is_empty() {
                let none = || format!("nothing matches {}", bounds.split(path).1.display());
                return Err(io::Error::other(failures.pop().unwrap_or_else(none)));
            }
            send_matches(&paths, sink)?;
        }
        None => {
            failures = bounds.lost_in(path, &[path.into()]);
            send_tree(path, sink)?;
        }
    }
    // The agent moves the end of the tree after these.
    failures.into_iter().map(piece::Kind::Failed).try_for_each(sink)?;
    out.flush()
}

fn receive(path: &OsString, name: &OsString, bounds: &Bounds) -> io::Result<()> {
    bounds.check(path.as_ref())?;
    if own_descriptor(path.as_ref()).is_some() {
        let cause = "it is a stream of the copying process itself; for the application's output, name /proc/1/fd/1";
        return Err(io::Error::other(format!("cannot write {}: {cause}", path.display())));
    }
    // When a session is cut, the end of input gives this a moment to delete the file that it was writing.
    SigSet::from(Signal::SIGHUP).thread_block()?;
    let mut receiver = Receiver::new(path.as_ref(), name.as_bytes())?;
    let mut input = io::stdin().lock();
    while !receiver.is_complete() {
        let mut length = [0; 4];
        input.read_exact(&mut length).map_err(|_| io::Error::other("the upload ended early"))?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        input.read_exact(&mut body)?;
        Piece::decode(prost::bytes::Bytes::from(body))?.kind.map_or(Ok(()), |piece| receiver.accept(piece))?;
    }
    Ok(())
}

/// `arguments` are those after [`COMMAND`]. A failure is one line on standard error.
pub fn run(arguments: &[OsString]) -> ExitCode {
    let outcome = match arguments {
        [mode, path, name, claim_folder, lost_volumes @ ..] => {
            let bounds = Bounds {
                claim_folder: (!claim_folder.is_empty()).then(|| claim_folder.into()),
                lost_volumes: lost_volumes.iter().map(Into::into).collect(),
            };
            if mode == RECEIVE {
                receive(path, name, &bounds)
            } else {
                send(path.as_ref(), mode == SEND_MATCHES, &bounds)
            }
        }
        _ => Err(io::Error::other("only the nodescope agent starts this")),
    };
    outcome.inspect_err(|error| _ = write!(io::stderr(), "{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
