//! Copies files to and from a target, through a process that runs in it.

use std::{ffi::OsString, future::pending, os::unix::ffi::OsStringExt, sync::Arc};

use bytes::{Bytes, BytesMut};
use futures::TryStreamExt;
use nodescope_launcher::copy;
use nodescope_proto::{
    MAX_REQUEST_BYTES,
    v1::{DownloadRequest, DownloadResponse, Piece, UploadRequest, UploadResponse, UploadStart, piece, upload_request},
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

/// Starts the process that reads or writes the files, as a session in the target.
async fn start(session: &Session, purpose: Purpose, arguments: &[&Bytes]) -> Result<(Input, Output)> {
    let mode = if purpose == Purpose::Upload { copy::RECEIVE } else { copy::SEND };
    let destination = match session.pod() {
        Some(pod) => entry::container(session, pod, Default::default()).await?,
        None => Destination::Node,
    };
    let arguments = arguments.iter().map(|bytes| OsString::from_vec(bytes.to_vec()));
    let command = [copy::COMMAND.into(), mode.into()].into_iter().chain(arguments).collect();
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
}

impl Recipient {
    async fn send(&self, piece: Piece) -> Result<()> {
        let send = |piece| self.sender.send(DownloadResponse { piece: Some(piece) });
        match piece.kind {
            Some(piece::Kind::Hole(length)) if !self.accepts_holes => {
                for zeros in nodescope_files::zeros(length) {
                    send(Piece { kind: Some(piece::Kind::Data(zeros.into())) }).await?;
                }
                Ok(())
            }
            _ => send(piece).await,
        }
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
            Event::Started | Event::Stderr(_) | Event::Notice(_) => {}
            Event::Exit(0) => return Ok(()),
            Event::Exit(status) if stderr.is_empty() => {
                return Err(Error::failed_precondition(format!("the copying process ended with status {status}")));
            }
            Event::Exit(_) => return Err(Error::failed_precondition(stderr)),
        }
        while let Some(frame) = frames.decode(&mut pending).context("read the files")? {
            session.count_out(frame.len());
            let piece = Piece::decode(frame.freeze()).context("read the files")?;
            if let Some(recipient) = to {
                recipient.send(piece).await?;
            }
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
    let (_input, output) = start(&session, Purpose::Download, &[&request.path]).await?;
    forward_output(&session, output, Some(&Recipient { sender, accepts_holes: request.accepts_holes })).await
}

pub async fn upload(
    session: Arc<Session>,
    to: UploadStart,
    requests: Requests<UploadRequest>,
    sender: Sender<UploadResponse>,
) -> Result<()> {
    let (input, output) = start(&session, Purpose::Upload, &[&to.path, &to.name]).await?;
    tokio::select! {
        outcome = forward_output(&session, output, None) => outcome?,
        outcome = forward_input(&session, requests, input) => outcome?,
    }
    sender.send(UploadResponse {}).await
}
