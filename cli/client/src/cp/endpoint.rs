//! The two ends of a copy. Any kind of source can feed any kind of destination.

use std::{io::Read, path::PathBuf};

use bytes::Bytes;
use nodescope_files::{Checksum, Piece, send_stream, send_tree, zeros};
use tokio::sync::mpsc::{Receiver, Sender};

use super::{
    blocking::{read_blocking, write_blocking},
    remote::{RemotePath, cut_short},
};
use crate::{
    client::Client,
    error::{Error, Kind, Result},
    files::Place,
    stdio::{OutputSender, Stream},
};

/// What to copy.
pub enum Source {
    /// One file's contents. It is read on a thread that may block.
    Stream(Box<dyn Read + Send>),
    /// A file or a folder on this machine. A path that ends in `/.` stands for the folder's contents.
    Local(PathBuf),
    /// The same on a node or in a container. A path that does not exist there is a shell's pattern.
    Remote(Place, Bytes),
}

/// Where to copy it.
pub enum Destination {
    /// Takes one file's contents. The copy fails with [`Kind::ClosedPipe`] if the receiver goes.
    Stream(OutputSender),
    /// A path on this machine. If it is a folder, the source goes inside it.
    Local(PathBuf),
    /// The same on a node or in a container.
    Remote(Place, Bytes),
}

pub(super) enum OpenSource {
    Stream(Box<dyn Read + Send>),
    Local(PathBuf),
    Remote(Box<RemotePath>),
}

pub(super) enum OpenDestination {
    Stream(OutputSender),
    Local(PathBuf),
    Remote(Box<RemotePath>),
}

impl Source {
    /// The name that it gets inside a destination folder. Empty for `dir/.`, which stands for the folder's contents.
    pub(super) fn name(&self) -> Bytes {
        let (path, separators): (&[u8], &[u8]) = match self {
            Self::Stream(_) => return Bytes::new(),
            Self::Local(path) => (path.as_os_str().as_encoded_bytes(), if cfg!(windows) { b"/\\" } else { b"/" }),
            Self::Remote(_, path) => (path, b"/"),
        };
        let last = path.rsplit(|byte| separators.contains(byte)).find(|part| !part.is_empty());
        last.filter(|name| !matches!(*name, b"." | b"..")).map(Bytes::copy_from_slice).unwrap_or_default()
    }

    pub(super) fn may_be_pattern(&self) -> bool {
        matches!(self, Self::Remote(_, path) if path.iter().any(|byte| b"*?[".contains(byte)))
    }

    pub(super) async fn open(self, client: &Client) -> Result<OpenSource> {
        Ok(match self {
            Self::Stream(reader) => OpenSource::Stream(reader),
            Self::Local(path) => OpenSource::Local(path),
            Self::Remote(place, path) => OpenSource::Remote(RemotePath::connect(client, place, path).await?.into()),
        })
    }
}

impl Destination {
    pub(super) async fn open(self, client: &Client) -> Result<OpenDestination> {
        Ok(match self {
            Self::Stream(sender) => OpenDestination::Stream(sender),
            Self::Local(path) => OpenDestination::Local(path),
            Self::Remote(place, path) => {
                OpenDestination::Remote(RemotePath::connect(client, place, path).await?.into())
            }
        })
    }
}

fn store(path: PathBuf, name: Bytes, pieces: &mut dyn Iterator<Item = Piece>) -> Result<()> {
    let mut receiver = nodescope_files::Receiver::new(&path, &name)?;
    while !receiver.is_complete() {
        receiver.accept(pieces.next().ok_or_else(cut_short)?)?;
    }
    Ok(())
}

async fn send_contents(mut pieces: Receiver<Piece>, out: OutputSender) -> Result<()> {
    let mut checksum = Checksum::default();
    loop {
        let chunks = match pieces.recv().await.ok_or_else(cut_short)? {
            Piece::Data(data) => vec![data],
            Piece::Hole(length) => zeros(length).map(Bytes::from_static).collect(),
            Piece::FileSha256(expected) => checksum.verify(&expected).map(|()| Vec::new())?,
            Piece::Folder(_) => {
                let error = Error::new("the source is a folder or several files, and `-` takes one file");
                return Err(error.hint("for an archive: nodescope shell TARGET -- tar -cf - FOLDER"));
            }
            Piece::End(_) => return Ok(()),
            _ => Vec::new(),
        };
        for chunk in chunks {
            checksum.add(&chunk);
            if out.send((Stream::Out, chunk)).await.is_err() {
                return Err(Error::new("the reader of the copy has gone").kind(Kind::ClosedPipe));
            }
        }
    }
}

impl OpenSource {
    pub async fn read(self, out: Sender<Piece>) -> Result<()> {
        match self {
            Self::Stream(reader) => read_blocking(out, move |sink| send_stream(reader, sink)).await,
            Self::Local(path) => read_blocking(out, move |sink| send_tree(&path, sink)).await,
            Self::Remote(remote) => remote.download(out).await,
        }
    }
}

impl OpenDestination {
    /// `name` is that of the source: see [`Source::name`].
    pub async fn write(self, name: Bytes, pieces: Receiver<Piece>) -> Result<()> {
        match self {
            Self::Stream(out) => send_contents(pieces, out).await,
            Self::Local(path) => write_blocking(pieces, move |pieces| store(path, name, pieces)).await,
            Self::Remote(remote) => remote.upload(name, pieces).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    fn names_of(path: &str) -> [Bytes; 2] {
        [
            Source::Local(path.into()).name(),
            Source::Remote(crate::target::Target::local().into(), path.to_owned().into()).name(),
        ]
    }

    #[test]
    fn a_source_is_named_by_the_last_part_of_its_path() {
        for (path, name) in [("/var/log/", "log"), ("logs/.", ""), ("/", ""), (".", "")] {
            assert_eq!(names_of(path), [name, name], "{path}");
        }
        assert_eq!(Source::Stream(Box::new(std::io::empty())).name(), "");
    }

    #[test]
    fn fuzz_source_names() {
        fuzz(["/var/log/", "./12:00.log", "a/.."]).text(|path| {
            assert!(names_of(path).iter().all(|name| !name.contains(&b'/') && name != ".." && name != "."));
        });
    }
}
