//! Makes one tree of several sources, or of what a pattern matches: a folder that is merged into the destination.

use std::collections::HashSet;

use bytes::Bytes;
use jiff::Timestamp;
use nodescope_files::Piece;
use nodescope_proto::v1::{FileEntry, Mark};

use crate::error::Error;

#[derive(Default)]
pub struct Gatherer {
    /// Whether the sources go into a folder of their own.
    is_several: bool,
    /// The name that the destination is to give the tree, once that is known.
    pub name: Option<Bytes>,
    /// The names that are taken in that folder.
    taken: HashSet<Bytes>,
    total_bytes: u64,
    source: Current,
}

/// The source whose pieces are coming.
#[derive(Default)]
struct Current {
    /// `None` for a pattern, whose entries have their own.
    name: Option<Bytes>,
    open_folders: usize,
    /// Whether an entry is being left out, since its name is taken.
    is_skipping: bool,
}

impl Current {
    /// `dir/.` stands for the folder's contents.
    fn is_contents(&self) -> bool {
        self.name.as_ref().is_some_and(Bytes::is_empty)
    }
}

impl Gatherer {
    /// From here on the sources go into one folder. Returns the piece that opens it.
    pub fn expect_several(&mut self) -> Option<Piece> {
        self.name = Some(Bytes::new());
        let modified_ns = Timestamp::now().as_nanosecond().try_into().unwrap_or_default();
        let folder = FileEntry { mode: Some(0o755), modified_ns, ..Default::default() };
        (!std::mem::replace(&mut self.is_several, true)).then_some(Piece::Folder(folder))
    }

    pub fn begin_source(&mut self, name: Bytes) {
        self.source = Current { name: Some(name), ..Current::default() };
    }

    /// Names an entry at the top of a source. `Some` is the failure to send in its place.
    fn place(&mut self, entry: &mut FileEntry) -> Option<Piece> {
        if let Some(name) = self.source.name.clone().filter(|name| !name.is_empty()) {
            entry.name = name;
        }
        self.name.get_or_insert_with(|| self.source.name.clone().unwrap_or_else(|| entry.name.clone()));
        self.source.is_skipping = !self.taken.insert(entry.name.clone());
        let name = String::from_utf8_lossy(&entry.name);
        let failure = format!("another source is also named {name}, and only the first is copied");
        self.source.is_skipping.then_some(Piece::Failed(failure))
    }

    /// What to send for one piece of the current source.
    pub fn add(&mut self, mut piece: Piece) -> Option<Piece> {
        let top = usize::from(self.is_several && self.source.is_contents());
        let depth = self.source.open_folders;
        match &piece {
            Piece::Folder(_) => self.source.open_folders += 1,
            Piece::FolderEnd(_) => self.source.open_folders = depth.saturating_sub(1),
            _ => {}
        }
        match &mut piece {
            Piece::Matches(count) => {
                self.source.name.take_if(|name| !name.is_empty());
                (*count != 1).then(|| self.expect_several())?
            }
            Piece::TotalBytes(bytes) => {
                self.total_bytes = self.total_bytes.saturating_add(*bytes);
                Some(Piece::TotalBytes(self.total_bytes))
            }
            Piece::End(_) if self.is_several => None,
            Piece::Folder(_) if depth < top => None,
            Piece::FolderEnd(_) if depth == top && self.is_several => None,
            Piece::Folder(entry) | Piece::File(entry) | Piece::Link(entry) if depth == top => {
                self.place(entry).or(Some(piece))
            }
            Piece::Failed(_) => Some(piece),
            _ => (!self.source.is_skipping).then_some(piece),
        }
    }

    /// What to send for one of several sources that has failed, perhaps midway.
    pub fn fail_source(&mut self, error: &Error) -> Vec<Piece> {
        let mut pieces = vec![Piece::Failed(error.message.clone())];
        for _ in 0..self.source.open_folders {
            pieces.extend(self.add(Piece::FolderEnd(Mark {})));
        }
        pieces
    }

    /// What to send after the last source.
    pub fn finish(&mut self) -> Vec<Piece> {
        self.name.get_or_insert_default();
        if self.is_several { vec![Piece::FolderEnd(Mark {}), Piece::End(Mark {})] } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each source is its name, and then words: `name{` and `}` for a folder, `*N` for matches, or a file's name.
    fn gathered(sources: &[&str]) -> String {
        let mut gatherer = Gatherer::default();
        let mut pieces = Vec::from_iter((sources.len() > 1).then(|| gatherer.expect_several()).flatten());
        let entry = |name: &str| FileEntry { name: name.to_owned().into(), ..Default::default() };
        for source in sources {
            let mut words = source.split(' ');
            gatherer.begin_source(words.next().unwrap().to_owned().into());
            for word in words {
                pieces.extend(match word {
                    "!" => gatherer.fail_source(&Error::new("cut")),
                    "}" => Vec::from_iter(gatherer.add(Piece::FolderEnd(Mark {}))),
                    _ if word.starts_with('*') => {
                        Vec::from_iter(gatherer.add(Piece::Matches(word[1..].parse().unwrap())))
                    }
                    _ => Vec::from_iter(gatherer.add(
                        word.strip_suffix('{').map_or(Piece::File(entry(word)), |name| Piece::Folder(entry(name))),
                    )),
                });
            }
        }
        pieces.extend(gatherer.finish());
        let word = |piece| match piece {
            Piece::Folder(entry) => format!("{}{{", entry.name.escape_ascii()),
            Piece::File(entry) => entry.name.escape_ascii().to_string(),
            Piece::FolderEnd(_) => "}".into(),
            Piece::Failed(_) => "!".into(),
            _ => ".".into(),
        };
        format!("{}: {}", gatherer.name.unwrap().escape_ascii(), Vec::from_iter(pieces.into_iter().map(word)).join(" "))
    }

    #[test]
    fn sources_get_their_own_names_and_none_replaces_another() {
        assert_eq!(gathered(&["a x", "b x{ a }", " x{ c a }"]), ": { a b{ a } c ! } .");
        assert_eq!(gathered(&["*.log *3 a d{ e } d{ f }"]), ": { a d{ e } ! } .");
        assert_eq!(gathered(&["*.log *1 a.log"]), "a.log: a.log");
        assert_eq!(gathered(&[" *2 d{ a } e{ b }"]), ": { a b } .");
        assert_eq!(gathered(&[" *1 d{ a }"]), ": d{ a }");
        assert_eq!(gathered(&["d x{ e{ f !", "g x"]), ": { d{ e{ f ! } } g } .");
    }
}
