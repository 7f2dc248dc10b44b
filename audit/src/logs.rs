//! A set of logs, and the questions that can be put to it.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
};

use jiff::Timestamp;

use crate::{
    formats::Reader,
    interest::Interest,
    object::Subject,
    read::{self, Fault},
    report::{Answer, Listing},
    store::Store,
    trace::Tracer,
};

/// Each reading follows the owners one level further than their names suggest.
const MAX_READINGS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {name}: {fault}")]
    Read { name: String, fault: Fault },
    #[error("there are no audit events in {name}{}", if *.damaged { ", or none that can be read" } else { "" })]
    NoEvents { name: String, damaged: bool },
}

fn unreadable(name: impl ToString) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::Read { name: name.to_string(), fault: error.into() }
}

/// Which deletions to list, by the request that began them.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub user: Option<String>,
}

/// How far one reading has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub bytes: u64,
    /// Unknown while a stream is among the inputs.
    pub total: Option<u64>,
}

enum Content {
    Path(PathBuf),
    Open(File),
    /// Copied to a nameless temporary file as it is first read, in case the trace needs it again.
    Stream(Box<dyn Read + Send>),
}

#[derive(Default)]
pub struct Logs {
    inputs: Vec<(String, Content)>,
    /// What was named, for when it turns out to hold nothing.
    names: Vec<String>,
}

/// Shows each piece that is read to a function.
struct Watched<R, F>(R, F);

impl<R: Read, F: FnMut(&[u8]) -> io::Result<()>> Read for Watched<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1(&buffer[..count]).map(|()| count)
    }
}

impl Content {
    fn size(&self) -> Option<u64> {
        match self {
            Self::Path(path) => fs::metadata(path).ok().map(|file| file.len()),
            Self::Open(file) => file.metadata().ok().map(|file| file.len()),
            Self::Stream(_) => None,
        }
    }

    /// Returns whether the input was whole.
    fn read_into(&mut self, store: &mut Store, advance: &mut dyn FnMut(usize)) -> Result<bool, Fault> {
        let mut reader = Reader::new(store);
        let mut read = |input: &mut dyn Read| {
            let counted = Watched(input, |bytes: &[u8]| {
                advance(bytes.len());
                Ok(())
            });
            read::records(counted, &mut |record| reader.take(record))
        };
        let whole = match self {
            Self::Path(path) => read(&mut File::open(path)?)?,
            Self::Open(file) => {
                file.rewind()?;
                read(file)?
            }
            Self::Stream(stream) => {
                let no_copy = |error| {
                    io::Error::other(format!("cannot keep a copy in {}: {error}", std::env::temp_dir().display()))
                };
                let mut copy = tempfile::tempfile().map_err(no_copy)?;
                let whole = read(&mut Watched(stream, |bytes: &[u8]| copy.write_all(bytes).map_err(no_copy)))?;
                *self = Self::Open(copy);
                whole
            }
        };
        reader.finish();
        Ok(whole)
    }
}

impl Logs {
    /// Adds a file, a pipe, or every file below a folder.
    pub fn add_path(&mut self, path: &Path) -> Result<(), Error> {
        let name = path.display().to_string();
        let kind = fs::metadata(path).map_err(unreadable(&name))?;
        if !kind.is_dir() && !kind.is_file() {
            self.add_stream(&name, File::open(path).map_err(unreadable(&name))?);
            return Ok(());
        }
        self.names.push(name);
        self.walk(path.into())
    }

    fn walk(&mut self, path: PathBuf) -> Result<(), Error> {
        if !path.is_dir() {
            self.inputs.push((path.display().to_string(), Content::Path(path)));
            return Ok(());
        }
        let entries = fs::read_dir(&path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<PathBuf> = entries.map_err(unreadable(path.display()))?;
        entries.sort();
        // A link to a folder could lead round in a circle.
        entries.retain(|entry| entry.is_file() || (entry.is_dir() && !entry.is_symlink()));
        entries.into_iter().try_for_each(|entry| self.walk(entry))
    }

    pub fn add_file(&mut self, name: &str, file: File) {
        self.names.push(name.into());
        self.inputs.push((name.into(), Content::Open(file)));
    }

    pub fn add_stream(&mut self, name: &str, stream: impl Read + Send + 'static) {
        self.names.push(name.into());
        self.inputs.push((name.into(), Content::Stream(Box::new(stream))));
    }

    fn read(&mut self, interest: Interest, report: &mut dyn FnMut(Progress)) -> Result<Store, Error> {
        let mut store = Store::new(interest);
        let mut progress = Progress { bytes: 0, total: self.inputs.iter().map(|(_, content)| content.size()).sum() };
        for (name, content) in &mut self.inputs {
            let before = store.tally.events;
            let whole = content.read_into(&mut store, &mut |count| {
                progress.bytes += count as u64;
                report(progress);
            });
            if !whole.map_err(|fault| Error::Read { name: name.clone(), fault })? {
                store.tally.damaged_files.push(name.clone());
            }
            let tally = &mut store.tally;
            if tally.events == before { &mut tally.files_without_events } else { &mut tally.files }.push(name.clone());
        }
        if store.tally.events == 0 {
            let name = match &self.names[..] {
                [one] => one.clone(),
                many => format!("any of these {} files", many.len()),
            };
            return Err(Error::NoEvents {
                name,
                damaged: store.tally.unreadable > 0 || !store.tally.damaged_files.is_empty(),
            });
        }
        store.settle();
        Ok(store)
    }

    /// Reads until `question` has had every object that it looks up.
    fn ask<T>(
        &mut self,
        subject: &Subject,
        report: &mut dyn FnMut(Progress),
        question: impl Fn(&Tracer<'_>) -> T,
    ) -> Result<T, Error> {
        let (mut interest, mut readings) = (Interest::new(subject.clone()), 0);
        loop {
            let store = self.read(interest.clone(), report)?;
            let tracer = Tracer::new(&store);
            let answer = question(&tracer);
            let news =
                tracer.looked_up().into_iter().map(|object| usize::from(interest.ask_for(object))).sum::<usize>();
            readings += 1;
            if news == 0 || readings == MAX_READINGS {
                return Ok(answer);
            }
        }
    }

    /// Who deleted the one object that `subject` names.
    pub fn who_deleted(
        &mut self,
        subject: &Subject,
        filter: &Filter,
        report: &mut dyn FnMut(Progress),
    ) -> Result<Answer, Error> {
        self.ask(subject, report, |tracer| tracer.answer(filter))
    }

    /// Every deletion that `subject` and `filter` match.
    pub fn deletions(
        &mut self,
        subject: &Subject,
        filter: &Filter,
        report: &mut dyn FnMut(Progress),
    ) -> Result<Listing, Error> {
        self.ask(subject, report, |tracer| tracer.listing(filter))
    }
}
