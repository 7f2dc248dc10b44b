//! Names the frames of stripped programs, from unstripped copies or files of debugging symbols on this machine.
//!
//! A file is matched by its build id alone, so that another build's names are never shown.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    fs::File,
    path::{Path, PathBuf},
};

use nodescope_proto::v1::Frame;
use nodescope_symbols::{Elf, ReadCache};

use crate::{
    error::{Error, Result},
    notices::Notices,
};

const MAX_ENTRIES: usize = 200_000;

/// The ELF files in some folders, by build id.
#[derive(Clone, Debug, Default)]
pub struct Symbols {
    files: BTreeMap<String, Vec<PathBuf>>,
    /// Whether the user has named any.
    is_given: bool,
}

fn with_elf<T>(path: &Path, read: impl FnOnce(Elf<&ReadCache<File>>) -> Option<T>) -> Option<T> {
    read(Elf::parse(&ReadCache::new(File::open(path).ok()?))?)
}

impl Symbols {
    /// Each of `places` is a file, or a folder that is searched at any depth.
    pub fn find(places: &[PathBuf]) -> Result<Self> {
        let mut symbols = Self { files: BTreeMap::new(), is_given: !places.is_empty() };
        for place in places {
            let refuse = |cause: &dyn std::fmt::Display| {
                Error::new(format!("cannot take symbols from {}: {cause}", place.display()))
                    .hint("give --symbols the unstripped program, its .debug file, or a folder that has one")
            };
            let mut waiting = vec![place.canonicalize().map_err(|error| refuse(&error))?];
            // Links are followed, as a `.build-id` folder has them, and may lead in a circle.
            let mut seen = BTreeSet::new();
            let mut has_elf = false;
            while let Some(path) = waiting.pop() {
                let Some(path) = path.canonicalize().ok().filter(|path| seen.insert(path.clone())) else { continue };
                if seen.len() + waiting.len() > MAX_ENTRIES {
                    return Err(refuse(&format_args!("it has over {MAX_ENTRIES} files")));
                }
                waiting.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
                if let Some(id) = path.is_file().then(|| with_elf(&path, |elf| elf.build_id())).flatten() {
                    symbols.files.entry(id).or_default().push(path);
                    has_elf = true;
                }
            }
            if !has_elf {
                return Err(refuse(
                    &"it has no readable 64-bit ELF file with a build id; an archive must be unpacked first",
                ));
            }
        }
        Ok(symbols)
    }

    /// Names those of `frames` that have no name, and that one of the files covers.
    pub(crate) fn name<'a>(&self, frames: impl Iterator<Item = &'a mut Frame>, notices: &Notices) {
        let mut by_build = BTreeMap::<_, Vec<_>>::new();
        for frame in frames.filter(|frame| frame.function.is_none() && frame.address.is_some()) {
            by_build.entry(frame.build_id.clone()).or_default().push(frame);
        }
        if self.is_given && !by_build.is_empty() && !by_build.keys().flatten().any(|id| self.files.contains_key(id)) {
            notices.warn("no file of --symbols has the build id of code that lacks names, so they are of other builds");
        }
        for (id, mut frames) in by_build {
            frames.sort_by_key(|frame| frame.address);
            let addresses = Vec::from_iter(frames.iter().map(|frame| frame.address()));
            let mut useless = Vec::new();
            for path in id.and_then(|id| self.files.get(&id)).into_iter().flatten() {
                let names = with_elf(path, |elf| Some(elf.names(&addresses))).unwrap_or_default();
                if names.iter().all(Option::is_none) {
                    let cause = "is of the right build, but names none of its code; is it stripped, or cut short?";
                    useless.push(format!("{} {cause}", path.display()));
                }
                for (frame, name) in frames.iter_mut().zip(names) {
                    frame.function = frame.function.take().or(name);
                }
            }
            if frames.iter().all(|frame| frame.function.is_none()) {
                useless.iter().for_each(|warning| notices.warn(warning));
            }
        }
    }
}

/// The files of the frames that have no name, each with its build id if it has one.
pub fn unnamed_modules<'a>(frames: impl Iterator<Item = &'a Frame>) -> BTreeSet<(&'a str, Option<&'a str>)> {
    let unnamed = frames.filter(|frame| frame.function.is_none() && frame.address.is_some());
    unnamed.filter_map(|frame| Some((frame.module.as_deref()?, frame.build_id.as_deref()))).collect()
}
