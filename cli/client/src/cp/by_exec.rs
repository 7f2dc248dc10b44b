//! Copies by `pods/exec`, with the container's own `sh` and `tar`.

use std::{io, path::PathBuf};

use bytes::Bytes;
use futures::stream;
use nodescope_files::Piece;
use tokio::{io::AsyncReadExt, sync::mpsc::Sender, task::spawn_blocking};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{blocking::read_blocking, pack, unpack};
use crate::{
    error::{Error, Result},
    pod_exec::{
        Container,
        scripts::{Script, Shell},
    },
    shell,
    shell::{Event, INPUT_CHUNK_BYTES, Input, Output},
    stdio::Stream,
};

/// How much of the script's error output is read, and how many of its lines are quoted.
const MAX_COMPLAINT_BYTES: usize = 16 << 20;
const QUOTED_LINES: usize = 10;

/// A file that has shrunk comes first, since that decides what can be kept.
fn quote(complaint: &[u8]) -> String {
    if complaint.len() == MAX_COMPLAINT_BYTES {
        return "too many files could not be read".into();
    }
    let complaint = String::from_utf8_lossy(complaint);
    let mut lines = Vec::from_iter(complaint.lines());
    lines.sort_by_key(|line| !unpack::SHRANK.iter().any(|words| line.contains(words)));
    let more = lines.len().saturating_sub(QUOTED_LINES);
    let quoted = lines[..lines.len() - more].join("; ");
    if more == 0 { quoted } else { format!("{quoted}; and {more} more") }
}

fn text(path: &[u8]) -> Result<String> {
    String::from_utf8(path.to_vec()).map_err(|_| Error::new("it takes only a path that is UTF-8"))
}

async fn start(container: Container, script: Script, path: &[u8], name: &[u8]) -> Result<(Input, Output)> {
    // A tool would take a name that begins with a dash for an option.
    let path = if path.starts_with(b"/") { text(path)? } else { format!("./{}", text(path)?) };
    let options = shell::Options::command(script.command(Shell::Sh, &[path, text(name)?]));
    shell::by_exec::start(container, &shell::Options { stdin: script == Script::ReceiveFiles, ..options }).await
}

/// The script's next output. `None` once it has succeeded.
async fn next(output: &mut Output, complaint: &mut Vec<u8>) -> Result<Option<Bytes>> {
    loop {
        match output.next().await? {
            Event::Output(Stream::Out, bytes) => return Ok(Some(bytes)),
            Event::Output(Stream::Err, bytes) => {
                complaint.extend(bytes.iter().take(MAX_COMPLAINT_BYTES - complaint.len()))
            }
            Event::Notice(_) => {}
            Event::Exit(exit) if exit.status == 0 => return Ok(None),
            Event::Exit(exit) => {
                return Err(Error::new(format!("{} (status {})", quote(complaint), exit.status)));
            }
        }
    }
}

pub async fn download(container: Container, path: &[u8], out: Sender<Piece>) -> Result<()> {
    let (_input, output) = start(container, Script::SendFiles, path, b"").await?;
    let chunks = stream::try_unfold((output, Vec::new()), async |(mut output, mut complaint)| {
        let bytes = next(&mut output, &mut complaint).await.map_err(io::Error::other)?;
        io::Result::Ok(bytes.map(|bytes| (bytes, (output, complaint))))
    });
    let from = SyncIoBridge::new(StreamReader::new(Box::pin(futures::StreamExt::fuse(chunks))));
    let source = PathBuf::from(text(path)?);
    read_blocking(out, move |sink| unpack::read(from, &source, sink)).await
}

/// `pieces` may block.
pub async fn upload(
    container: Container,
    path: &[u8],
    name: &[u8],
    pieces: impl Iterator<Item = Piece> + Send + 'static,
) -> Result<()> {
    let (input, mut output) = start(container, Script::ReceiveFiles, path, name).await?;
    let (writer, mut reader) = tokio::io::duplex(INPUT_CHUNK_BYTES);
    let to = SyncIoBridge::new(writer);
    let writing = spawn_blocking(move || pack::write(pieces, to));
    let send = async {
        let mut buffer = vec![0; INPUT_CHUNK_BYTES];
        while let length @ 1.. = reader.read(&mut buffer).await? {
            input.write(Bytes::copy_from_slice(&buffer[..length])).await;
        }
        // Also after a failure, so that the script removes what it has unpacked.
        input.end().await;
        writing.await?
    };
    let finish = async {
        let mut complaint = Vec::new();
        while next(&mut output, &mut complaint).await?.is_some() {}
        Ok::<_, Error>(())
    };
    let mut finish = std::pin::pin!(finish);
    tokio::select! {
        outcome = &mut finish => outcome,
        sent = send => {
            let finished = finish.await;
            sent.map_err(Error::from).and(finished)
        }
    }
}
