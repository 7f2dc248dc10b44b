//! The end of a copy that is on a node or in a container.

use std::{
    sync::{Arc, Mutex, PoisonError},
    task::{Context as TaskContext, Poll, ready},
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use nodescope_files::Piece;
use nodescope_link::http2::Channel;
use nodescope_proto::{
    v1,
    v1::{DownloadRequest, UploadRequest, UploadStart, cp_service_client::CpServiceClient, upload_request::Event},
};
use tokio::sync::mpsc::{Receiver, Sender};

use super::by_exec;
use crate::{
    client::Client,
    error::{Context, Error, Kind, Result, connection_lost},
    files::Place,
    pod_exec::Container,
};

/// More than can be on its way to an agent that has read none of it.
const MAX_KEPT_BYTES: usize = 4 << 20;

pub fn cut_short() -> Error {
    connection_lost("it ended before the copy did")
}

/// The pieces of an upload. The first are kept, in case the agent turns out to be unable to enter the container.
struct Upload {
    pieces: Receiver<Piece>,
    /// `None` once there are too many.
    sent: Option<Vec<Piece>>,
    sent_bytes: usize,
}

impl Upload {
    fn poll_next(&mut self, cx: &mut TaskContext<'_>) -> Poll<Option<Piece>> {
        let Some(piece) = ready!(self.pieces.poll_recv(cx)) else { return Poll::Ready(None) };
        self.sent_bytes = self.sent_bytes.saturating_add(piece.encoded_len());
        self.sent.take_if(|_| self.sent_bytes > MAX_KEPT_BYTES);
        self.sent.iter_mut().for_each(|sent| sent.push(piece.clone()));
        Poll::Ready(Some(piece))
    }

    /// All pieces from the first on. It blocks.
    fn again(mut self) -> Option<impl Iterator<Item = Piece>> {
        Some(self.sent.take()?.into_iter().chain(std::iter::from_fn(move || self.pieces.blocking_recv())))
    }
}

/// A path on a target.
pub struct RemotePath {
    client: Client,
    /// The only error is that the target's node can have no agent.
    channel: Result<Channel>,
    place: Place,
    path: Bytes,
}

impl RemotePath {
    pub async fn connect(client: &Client, place: Place, path: Bytes) -> Result<Self> {
        let target = &place.target;
        let channel = client.connect(target).await;
        if let Some(error) = channel.as_ref().err().filter(|error| error.kind != Kind::OnlyByExec) {
            return Err(error.clone()).context(format_args!("cannot reach {target}"));
        }
        if let Ok(channel) = &channel {
            place.check_agent(channel).await?;
        }
        Ok(Self { client: client.clone(), channel, place, path })
    }

    /// `pods/exec` reaches only the run that is going on.
    async fn in_place_of_agent(&self, refusal: Error) -> Result<Container> {
        if self.place.earlier_run().is_some() {
            return Err(refusal);
        }
        Container::in_place_of_agent(&self.client, &self.place.target, &refusal).await
    }

    async fn download_from_agent(&self, out: &Sender<Piece>) -> Result<()> {
        let request = DownloadRequest {
            target: Some(self.place.target.proto.clone()),
            path: self.path.clone(),
            accepts_holes: true,
            exited: self.place.exited.clone(),
            may_be_pattern: true,
            claim_folder: self.place.folder.clone().unwrap_or_default(),
            accepts_batches: true,
        };
        let mut replies = CpServiceClient::new(self.channel.clone()?).download(request).await?.into_inner();
        while let Some(reply) = replies.message().await? {
            for piece in reply.piece.into_iter().chain(reply.further_pieces).filter_map(|piece| piece.kind) {
                let _ = out.send(piece).await;
            }
            if !reply.notice.is_empty() {
                self.client.notices().info(reply.notice);
            }
        }
        Ok(())
    }

    pub async fn download(self, out: Sender<Piece>) -> Result<()> {
        let either_way = async {
            let Err(refusal) = self.download_from_agent(&out).await else { return Ok(()) };
            let container = self.in_place_of_agent(refusal).await?;
            by_exec::download(container, &self.path, out).await
        };
        either_way.await.context(format!("cannot copy from {}", self.place.target))
    }

    async fn upload_to_agent(&self, name: Bytes, upload: Arc<Mutex<Option<Upload>>>) -> Result<()> {
        let start = UploadStart {
            target: Some(self.place.target.proto.clone()),
            path: self.path.clone(),
            name,
            exited: self.place.exited.clone(),
            claim_folder: self.place.folder.clone().unwrap_or_default(),
        };
        let pieces = stream::poll_fn(move |cx| {
            upload.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map_or(Poll::Pending, |it| it.poll_next(cx))
        });
        let pieces = pieces.map(|piece| Event::Piece(v1::Piece { kind: Some(piece) }));
        let requests =
            stream::iter([Event::Start(start)]).chain(pieces).map(|event| UploadRequest { event: Some(event) });
        let mut replies = CpServiceClient::new(self.channel.clone()?).upload(requests).await?.into_inner();
        replies.message().await?.map(drop).ok_or_else(cut_short)
    }

    /// `name` is that of the source.
    pub async fn upload(self, name: Bytes, pieces: Receiver<Piece>) -> Result<()> {
        let upload = Arc::new(Mutex::new(Some(Upload { pieces, sent: Some(Vec::new()), sent_bytes: 0 })));
        let either_way = async {
            let Err(refusal) = self.upload_to_agent(name.clone(), upload.clone()).await else { return Ok(()) };
            let again = upload.lock().unwrap_or_else(PoisonError::into_inner).take().and_then(Upload::again);
            let pieces = again.ok_or_else(|| refusal.clone())?;
            let container = self.in_place_of_agent(refusal).await?;
            by_exec::upload(container, &self.path, &name, pieces).await
        };
        either_way.await.context(format!("cannot copy to {}", self.place.target))
    }
}
