//! Copies files to and from a target, through a process that runs in it.

use std::{ffi::OsString, future::pending, os::unix::ffi::OsStringExt, sync::Arc};

use bytes::BytesMut;
use futures::TryStreamExt;
use nodescope_launcher::copy;
use nodescope_proto::{
    MAX_REQUEST_BYTES,
    v1::{
        DownloadRequest, DownloadResponse, ExitedRun, Mark, Piece, UploadRequest, UploadResponse, UploadStart, piece,
        upload_request,
    },
};
use prost::Message;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use super::{
    shell::{
        destination::Destination,
        entry,
        input::Input,
        output::{Event, Leftovers, Output},
        purpose::Purpose,
        spawn,
        spawn::SpawnRequest,
    },
    streams::{Requests, Sender},
};
use crate::{
    access::sessions::session::Session,
    error::{Context, Error, Result},
};

/// Where the copy runs.
async fn find(session: &Session, exited: Option<&ExitedRun>, path: &[u8]) -> Result<Destination> {
    let Some(pod) = session.pod() else { return Ok(Destination::Node) };
    let destination = entry::container(session, pod, exited, Default::default()).await?;
    let missing_folder = match &destination {
        Destination::Exited(container) => &container.missing_folder,
        Destination::Container(container) => &container.missing_folder,
        _ => &None,
    };
    if let Some(folder) = missing_folder.as_ref().filter(|_| !path.starts_with(b"/")) {
        let error = Error::not_found(format!("the working folder {folder} has been removed"));
        return Err(error.hint("give a path that begins with /"));
    }
    Ok(destination)
}

/// Starts the process that reads or writes the files, as a session in the target. See [`copy::COMMAND`] for `arguments`.
async fn start(
    session: &Session,
    destination: Destination,
    mode: &str,
    arguments: [&[u8]; 3],
) -> Result<(Input, Output)> {
    let purpose = if mode == copy::RECEIVE { Purpose::Upload } else { Purpose::Download };
    let mut command = vec![copy::COMMAND.into(), mode.into()];
    command.extend(arguments.map(|bytes| OsString::from_vec(bytes.into())));
    if let Destination::Exited(container) = &destination {
        command.extend(container.lost_volumes.iter().map(Into::into));
    }
    let request = SpawnRequest {
        session_id: session.record.id.clone(),
        destination,
        purpose,
        command,
        terminal: None,
        leftovers: Leftovers::End,
    };
    let (mut input, mut output) = spawn::start(&session.node().host, request).await?;
    // That process knows a whole tree from part of one.
    input.end_when_dropped();
    output.wait_for_start().await?;
    session.post_event();
    Ok((input, output))
}

/// Where the pieces of a download go.
struct Recipient {
    sender: Sender<DownloadResponse>,
    accepts_holes: bool,
    accepts_batches: bool,
}

impl Recipient {
    async fn send_one(&self, kind: piece::Kind) -> Result<()> {
        self.sender.send(DownloadResponse { piece: Some(Piece { kind: Some(kind) }), ..Default::default() }).await
    }

    /// It leaves out the end of the tree, which [`Recipient::finish`] sends.
    async fn send(&self, mut pieces: Vec<Piece>) -> Result<()> {
        pieces.retain(|piece| !matches!(piece.kind, Some(piece::Kind::End(_))));
        if self.accepts_batches && self.accepts_holes && !pieces.is_empty() {
            let piece = Some(pieces.remove(0));
            return self.sender.send(DownloadResponse { piece, further_pieces: pieces, ..Default::default() }).await;
        }
        for kind in pieces.into_iter().filter_map(|piece| piece.kind) {
            match kind {
                piece::Kind::Hole(length) if !self.accepts_holes => {
                    for zeros in nodescope_files::zeros(length) {
                        self.send_one(piece::Kind::Data(zeros.into())).await?;
                    }
                }
                kind => self.send_one(kind).await?,
            }
        }
        Ok(())
    }

    /// Call this once the source is known to have been there to the end.
    async fn finish(self) -> Result<()> {
        self.send_one(piece::Kind::End(Mark {})).await
    }
}

/// Passes on the pieces that the process writes, until it has ended well.
async fn forward_output(session: &Session, mut output: Output, to: Option<&Recipient>) -> Result<()> {
    let mut frames = LengthDelimitedCodec::builder().max_frame_length(MAX_REQUEST_BYTES).new_codec();
    let mut pending = BytesMut::new();
    let mut stderr = String::new();
    loop {
        match output.next().await? {
            Event::Stdout(bytes) => pending.extend_from_slice(&bytes),
            Event::Stderr(bytes) if stderr.is_empty() => stderr = String::from_utf8_lossy(&bytes).into_owned(),
            Event::Notice(notice) => {
                if let Some(recipient) = to {
                    recipient.sender.send(DownloadResponse { notice, ..Default::default() }).await?;
                }
            }
            Event::Started | Event::Stderr(_) => {}
            Event::Exit(0) => return Ok(()),
            Event::Exit(status) if stderr.is_empty() => {
                return Err(Error::failed_precondition(format!("the copying process ended with status {status}")));
            }
            Event::Exit(_) => return Err(Error::failed_precondition(stderr)),
        }
        let mut pieces = Vec::new();
        while let Some(frame) = frames.decode(&mut pending).context("read the files")? {
            session.count_out(frame.len());
            pieces.push(Piece::decode(frame.freeze()).context("read the files")?);
        }
        if let Some(recipient) = to {
            recipient.send(pieces).await?;
        }
    }
}

async fn forward_input(session: &Session, mut requests: Requests<UploadRequest>, mut input: Input) -> Result<()> {
    while let Some(request) = requests.try_next().await? {
        if let Some(upload_request::Event::Piece(piece)) = request.event {
            let frame = copy::frame(&piece);
            session.count_in(frame.len());
            input.write(&frame).await;
        }
    }
    input.close().await;
    pending().await
}

pub async fn download(session: Arc<Session>, request: DownloadRequest, sender: Sender<DownloadResponse>) -> Result<()> {
    let DownloadRequest { path, claim_folder, accepts_holes, accepts_batches, .. } = request;
    let destination = find(&session, request.exited.as_ref(), &path).await?;
    let mode = if request.may_be_pattern { copy::SEND_MATCHES } else { copy::SEND };
    let (_input, output) = start(&session, destination, mode, [&path, b"", claim_folder.as_bytes()]).await?;
    let recipient = Recipient { sender, accepts_holes, accepts_batches };
    forward_output(&session, output, Some(&recipient)).await?;
    recipient.finish().await
}

pub async fn upload(
    session: Arc<Session>,
    to: UploadStart,
    requests: Requests<UploadRequest>,
    sender: Sender<UploadResponse>,
) -> Result<()> {
    let destination = find(&session, to.exited.as_ref(), &to.path).await?;
    if matches!(destination, Destination::Exited(_)) && !to.exited.is_some_and(|run| run.writable) {
        return Err(Error::failed_precondition("the container has exited, so its files are read-only")
            .hint("to write to one of its volumes, add --writable"));
    }
    let (input, output) =
        start(&session, destination, copy::RECEIVE, [&to.path, &to.name, to.claim_folder.as_bytes()]).await?;
    tokio::select! {
        outcome = forward_output(&session, output, None) => outcome?,
        outcome = forward_input(&session, requests, input) => outcome?,
    }
    sender.send(UploadResponse {}).await
}
