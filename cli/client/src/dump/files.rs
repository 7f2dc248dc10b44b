//! Writes the files of a dump. What the node sends cannot make it write outside them.

use std::{
    fs,
    fs::File,
    io,
    io::{Read, Seek, SeekFrom, Write},
    path::{Component, Path, PathBuf},
};

use nodescope_proto::{
    json::from_bytes,
    v1::{DumpPiece, DumpedFile, dump_response::Step},
};

use super::{Destination, Dumped};
use crate::error::{Error, Result};

const MAX_PIECE_BYTES: usize = 1 << 20;

fn damaged() -> Error {
    Error::new("the agent sent a core that cannot be read").hint("compare versions with: nodescope version")
}

/// A reader that goes away is a failure too, since part of a core is of no use.
fn write_failed(error: io::Error) -> Error {
    Error::new(format!("cannot write the dump: {error}"))
}

/// Removes what has not got its final name, when it is dropped.
pub struct PartialFiles(Vec<PathBuf>);

impl Drop for PartialFiles {
    fn drop(&mut self) {
        for path in &self.0 {
            let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
        }
    }
}

/// A file or a folder, under a name that says that it is not whole.
fn create_beside<T>(
    wanted: &Path,
    flag: &str,
    #[cfg_attr(not(unix), expect(unused_variables))] mode: u32,
    create: impl FnOnce(&tempfile::Builder, &Path) -> io::Result<T>,
) -> Result<T> {
    let refuse = |cause: String| Error::new(cause).hint(format!("give {flag} another name"));
    if wanted.symlink_metadata().is_ok() {
        return Err(refuse(format!("{} already exists", wanted.display())));
    }
    let mut builder = tempfile::Builder::new();
    builder.prefix("nodescope-dump-").suffix(".partial");
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
    let folder = wanted.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if !folder.is_dir() {
        return Err(refuse(format!("cannot create {}: there is no folder {}", wanted.display(), folder.display())));
    }
    create(&builder, folder).map_err(|error| refuse(format!("cannot create {}: {}", wanted.display(), error.kind())))
}

enum Output {
    File(File),
    Stream(Box<dyn Write + Send>),
}

/// The file that is being written.
struct Current {
    output: Output,
    position: u64,
    bytes: u64,
}

impl Current {
    fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        match &mut self.output {
            _ if offset == self.position => {}
            Output::File(file) => drop(file.seek(SeekFrom::Start(offset))?),
            Output::Stream(stream) => drop(io::copy(&mut io::repeat(0).take(offset - self.position), stream)?),
        }
        self.position = offset;
        Ok(())
    }

    fn write(&mut self, piece: &DumpPiece) -> Result<()> {
        let length: usize = piece.extents.iter().map(|extent| extent.bytes as usize).sum();
        let mut decompressed = Vec::new();
        if piece.compressed && length <= MAX_PIECE_BYTES {
            decompressed.reserve_exact(length);
            let mut decoder = ruzstd::decoding::FrameDecoder::new();
            // The decoder allocates the window that a frame asks for.
            decoder.set_max_window_size(2 * MAX_PIECE_BYTES as u64);
            decoder.decode_all_to_vec(&piece.data, &mut decompressed).map_err(|_| damaged())?;
        }
        let mut rest = if piece.compressed { &decompressed } else { &piece.data[..] };
        for extent in &piece.extents {
            let end = extent.offset.checked_add(extent.bytes.into()).filter(|end| *end <= self.bytes);
            let bytes = rest.split_off(..extent.bytes as usize).filter(|_| extent.offset >= self.position);
            let (end, bytes) = end.zip(bytes).ok_or_else(damaged)?;
            self.skip_to(extent.offset).map_err(write_failed)?;
            match &mut self.output {
                Output::File(file) => file.write_all(bytes),
                Output::Stream(stream) => stream.write_all(bytes),
            }
            .map_err(write_failed)?;
            self.position = end;
        }
        if rest.is_empty() { Ok(()) } else { Err(damaged()) }
    }

    fn finish(mut self) -> io::Result<()> {
        self.skip_to(self.bytes)?;
        match self.output {
            Output::File(file) => file.set_len(self.bytes),
            Output::Stream(mut stream) => stream.flush(),
        }
    }
}

/// A path of the container's, as one below a folder here. `..` is resolved, as it would be with no links.
fn relative(path: &[u8]) -> Option<PathBuf> {
    let mut relative = PathBuf::new();
    for name in from_bytes(path).split('/') {
        match Vec::from_iter(Path::new(name).components())[..] {
            [] | [Component::CurDir] => {}
            [Component::ParentDir] => drop(relative.pop()),
            [Component::Normal(name)] => relative.push(name),
            _ => return None,
        }
    }
    Some(relative).filter(|path| path.file_name().is_some())
}

/// Where something is being written, and the name that it gets once all is whole.
struct Staged<T> {
    partial: T,
    wanted: PathBuf,
}

pub struct Writer {
    /// Until the core begins.
    core_output: Option<Output>,
    core: Option<Staged<tempfile::TempPath>>,
    folder: Option<Staged<tempfile::TempDir>>,
    current: Option<Current>,
    core_bytes: u64,
    files: u32,
    program: Option<PathBuf>,
}

impl Writer {
    pub fn new(destination: Destination, folder: Option<PathBuf>) -> Result<Self> {
        let (output, core) = match destination {
            Destination::Stream(stream) => (Output::Stream(stream), None),
            Destination::File(wanted) if Some(&wanted) == folder.as_ref() => {
                return Err(Error::new("-w and --files have the same name").hint("give --files another"));
            }
            Destination::File(wanted) if wanted.to_string_lossy().ends_with(std::path::is_separator) => {
                return Err(Error::new(format!("{} names a folder", wanted.display())).hint("give -w a file"));
            }
            Destination::File(wanted) => {
                let (file, partial) =
                    create_beside(&wanted, "-w", 0o600, |new, folder| new.tempfile_in(folder))?.into_parts();
                (Output::File(file), Some(Staged { partial, wanted }))
            }
        };
        let stage = |wanted: PathBuf| {
            Ok::<_, Error>(Staged {
                partial: create_beside(&wanted, "--files", 0o700, |new, at| new.tempdir_in(at))?,
                wanted,
            })
        };
        let folder = folder.map(stage).transpose()?;
        Ok(Self { core_output: Some(output), core, folder, current: None, core_bytes: 0, files: 0, program: None })
    }

    /// A path by which a child of this process can open the core's file, whatever happens to its name.
    pub fn core_for_child(&self) -> Option<String> {
        #[cfg(target_os = "linux")]
        if let Some(Output::File(file)) = &self.core_output {
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
            return Some(format!("/proc/{}/fd/{descriptor}", fs::read_link("/proc/self").ok()?.display()));
        }
        None
    }

    /// The writer removes them too, but the program may exit before its thread gets to that.
    pub fn partial_files(&self) -> PartialFiles {
        let core = self.core.iter().map(|core| core.partial.to_path_buf());
        PartialFiles(core.chain(self.folder.iter().map(|folder| folder.partial.path().into())).collect())
    }

    /// No symbolic link is ever made there, so none can be followed.
    fn create_library(&mut self, library: &DumpedFile) -> Result<File> {
        let Staged { partial, wanted } = self.folder.as_ref().ok_or_else(damaged)?;
        let mut paths = library.paths.iter().filter_map(|path| relative(path));
        let first = paths.next().ok_or_else(damaged)?;
        let place = |path: &Path| {
            let place = partial.path().join(path);
            fs::create_dir_all(place.parent().unwrap_or(&place)).map(|()| place)
        };
        let real = place(&first).map_err(write_failed)?;
        // An earlier library may have been opened by this name, before that led here.
        let _ = fs::remove_file(&real);
        let file = File::create_new(&real).map_err(write_failed)?;
        for alias in paths.filter(|alias| !partial.path().join(alias).exists()) {
            place(&alias).and_then(|alias| fs::hard_link(&real, alias)).map_err(write_failed)?;
        }
        self.files += 1;
        if library.is_program {
            self.program = Some(wanted.join(first));
        }
        Ok(file)
    }

    fn finish_current(&mut self) -> Result<()> {
        self.current.take().map_or(Ok(()), Current::finish).map_err(write_failed)
    }

    pub fn apply(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Piece(piece) => return self.current.as_mut().ok_or_else(damaged)?.write(&piece),
            Step::File(file) => {
                self.finish_current()?;
                let output = match self.core_output.take() {
                    Some(output) => {
                        self.core_bytes = file.bytes;
                        output
                    }
                    None => Output::File(self.create_library(&file)?),
                };
                self.current = Some(Current { output, position: 0, bytes: file.bytes });
            }
            Step::Process(_) | Step::Written(_) | Step::Finished(_) => {}
        }
        Ok(())
    }

    /// Gives the files their names.
    pub fn finish(mut self, dumped: Dumped) -> Result<Dumped> {
        self.current.is_some().then_some(()).ok_or_else(damaged)?;
        self.finish_current()?;
        if let Some(Staged { partial, wanted }) = self.core {
            partial.persist_noclobber(wanted).map_err(|failure| write_failed(failure.error))?;
        }
        if let Some(Staged { partial, wanted }) = &self.folder {
            fs::rename(partial, wanted).map_err(write_failed)?;
        }
        Ok(Dumped { core_bytes: self.core_bytes, files: self.files, program: self.program, ..dumped })
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;
    use nodescope_proto::v1::DumpExtent;
    use prost::Message;

    use super::*;

    #[test]
    fn fuzz_library_paths() {
        assert_eq!(relative(b"/opt/jdk/bin/../lib/./libjli.so").unwrap(), Path::new("opt/jdk/lib/libjli.so"));
        assert_eq!([&b"/../.."[..], b""].map(relative), [None, None]);
        fuzz(["/../a/./b", "C:\\a"]).bytes(|path| {
            assert!(relative(path).is_none_or(|path| path.components().all(|it| matches!(it, Component::Normal(_)))));
        });
    }

    #[test]
    fn fuzz_pieces() {
        let extents = vec![DumpExtent { offset: 1, bytes: 2 }, DumpExtent { offset: 5, bytes: 1 }];
        let zstd = ruzstd::encoding::compress_to_vec(&b"abc"[..], ruzstd::encoding::CompressionLevel::Fastest);
        let pieces = [(b"abc".to_vec(), false), (zstd, true)].map(|(data, compressed)| {
            DumpPiece { extents: extents.clone(), data: data.into(), compressed }.encode_to_vec()
        });
        let written = |bytes: &[u8]| {
            let mut file = tempfile::tempfile().unwrap();
            let mut current = Current { output: Output::File(file.try_clone().unwrap()), position: 0, bytes: 8 };
            current.write(&DumpPiece::decode(bytes).ok()?).ok()?;
            current.finish().unwrap();
            file.rewind().unwrap();
            Some(Vec::from_iter(io::BufReader::new(file).bytes().flatten()))
        };
        assert!(pieces.iter().all(|piece| written(piece).unwrap() == b"\0ab\0\0c\0\0"));
        fuzz(pieces).bytes(|bytes| assert!(written(bytes).is_none_or(|file| file.len() == 8)));
    }
}
