//! Counts what a copy has passed on.

use std::fmt;

use nodescope_files::Piece;
use nodescope_proto::units;
use serde::Serialize;

use crate::error::Error;

/// What happens during a copy.
#[derive(Debug)]
pub enum Progress<'a> {
    /// The size of the whole source, if that is known.
    TotalBytes(u64),
    /// This many more bytes have been read.
    Read(u64),
    /// Something that is never copied, such as a socket, was left out.
    Skipped(&'a str),
    /// One file could not be read. The copy goes on.
    Failed(&'a Error),
}

/// What a copy has done.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    /// How many files were copied whole.
    pub files: u64,
    /// The sum of their sizes.
    pub bytes: u64,
    /// The file's checksum in hex, if exactly one was copied.
    pub sha256: Option<String>,
    /// The files that could not be read. The copy is whole only if there are none.
    pub errors: Vec<Error>,
}

#[derive(Default)]
pub(super) struct Counter {
    pub summary: Summary,
    /// Kept apart, since a file that fails adds nothing to the summary.
    bytes_of_open_file: u64,
}

impl Counter {
    fn add_bytes(&mut self, length: u64) -> Progress<'static> {
        self.bytes_of_open_file += length;
        Progress::Read(length)
    }

    pub fn count(&mut self, piece: &Piece, report: &mut impl FnMut(Progress<'_>)) {
        match piece {
            Piece::TotalBytes(total) => report(Progress::TotalBytes(*total)),
            Piece::Data(data) => report(self.add_bytes(data.len() as u64)),
            Piece::Hole(length) => report(self.add_bytes((*length).into())),
            Piece::File(_) => self.bytes_of_open_file = 0,
            Piece::FileSha256(sha256) => {
                self.summary.bytes += self.bytes_of_open_file;
                self.summary.files += 1;
                self.summary.sha256 = (self.summary.files == 1).then(|| hex::encode(sha256));
            }
            Piece::Skipped(what) => report(Progress::Skipped(what)),
            Piece::Failed(why) => {
                let error = Error::new(why);
                report(Progress::Failed(&error));
                self.summary.errors.push(error);
            }
            _ => {}
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "copied {}, {}", units::count(self.files, "file"), units::bytes(self.bytes))?;
        match (&self.sha256, self.errors.len()) {
            (Some(sha256), 0) => write!(f, ", sha256 {sha256}"),
            (None, 0) => Ok(()),
            (_, failed) => write!(f, "; {failed} could not be copied"),
        }
    }
}
