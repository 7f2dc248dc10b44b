//! Streams the core of a live process. Nothing is written on the node.

mod layout;
mod libraries;
mod notes;
mod pieces;
mod regions;

use std::{
    fs::File,
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nodescope_proto::{
    json::from_bytes,
    units,
    v1::{DumpSummary, DumpedFile, DumpedProcess, dump_response::Step},
};
use object::elf::NT_PRSTATUS;

use self::{
    layout::{Layout, Part},
    libraries::Library,
    pieces::{PIECE_BYTES, Pieces},
    regions::Region,
};
use crate::{
    kernel::threads::ThreadLister,
    messages::{DumpJob, Failure},
    pause::{Paused, RegisterSets, while_paused},
    target::{folder::ProcFolder, maps::Mapping},
    threads::state::ThreadState,
};

const ENDED: &str = "the process has ended";

struct Dumper<'a> {
    job: &'a DumpJob,
    folder: &'a ProcFolder,
    /// This reads what the process itself may not, as a page that it has protected.
    forced_memory: File,
    /// Loaded before the pause, if the kernel holds a thread then.
    lister: Option<ThreadLister>,
    pieces: Pieces,
    buffer: Vec<u8>,
    summary: DumpSummary,
}

fn too_long(job: &DumpJob, done: u64, total: u64) -> anyhow::Error {
    let limit = units::microseconds(1000 * u64::from(job.max_pause_ms));
    let progress = if total == 0 {
        String::new()
    } else {
        format!(", with {} of {} read", units::bytes(done), units::bytes(total))
    };
    let message = format!("the pause reached its limit of {limit}{progress}, and the process has been let go on");
    Failure::hinted(message, "raise --max-pause, as far as its liveness probe allows, or use a faster link or disk")
}

impl Dumper<'_> {
    /// Fills the buffer from `address` on. Returns how many bytes could be read, which is 0 only if the first cannot.
    fn read(&mut self, part: &Part, address: u64) -> usize {
        let buffer = &mut self.buffer[..PIECE_BYTES.min((part.addresses.end - address) as usize)];
        let mapping = &part.region.mapping;
        match &part.region.backing {
            Some(file) => file.read_at(buffer, mapping.offset + (address - mapping.addresses.start)).unwrap_or(0),
            None if mapping.has(b'r') => self.folder.memory().read_some(address, buffer),
            None => self.forced_memory.read_at(buffer, address).unwrap_or(0),
        }
    }

    /// A file may be shorter than its mapping. The process cannot read there either.
    fn is_past_end_of_file(&self, mapping: &Mapping, address: u64) -> bool {
        let file = (mapping.inode != 0).then(|| mapping.open(self.folder)?.metadata().ok()).flatten();
        file.is_some_and(|file| mapping.offset + (address - mapping.addresses.start) >= file.len())
    }

    fn copy_memory(&mut self, parts: &[Part], paused: &Paused) -> Result<()> {
        let total = parts.iter().map(|part| part.addresses.end - part.addresses.start).sum();
        let mut done = 0;
        let mut unreadable = 0;
        for part in parts {
            let mut address = part.addresses.start;
            while address < part.addresses.end {
                ensure!(Instant::now() < paused.deadline, too_long(self.job, done, total));
                if !self.pieces.wait_for_room(Some(paused.deadline)) {
                    continue;
                }
                let length = self.read(part, address);
                self.pieces.add(part.offset + (address - part.addresses.start), &self.buffer[..length])?;
                let skipped = if length == 0 { rustix::param::page_size() as u64 } else { 0 };
                ensure!(skipped == 0 || self.is_alive(paused), ENDED);
                if skipped > 0 && self.is_past_end_of_file(&part.region.mapping, address) {
                    break;
                }
                unreadable += skipped;
                address += length as u64 + skipped;
                done += length as u64 + skipped;
            }
        }
        ensure!(Instant::now() < paused.deadline, too_long(self.job, done, total));
        if unreadable > 0 {
            self.summary
                .losses
                .push(format!("{} of its memory could not be read, and is zeros", units::bytes(unreadable)));
        }
        Ok(())
    }

    /// Only SIGKILL ends a paused process.
    fn is_alive(&self, paused: &Paused) -> bool {
        let lives =
            |tid: &u32| self.folder.status(*tid).is_some_and(|it| !it.has_ended() && !it.field("VmSize").is_empty());
        paused.threads.keys().next().is_some_and(lives)
    }

    /// What can be had of the registers of the threads that the kernel holds.
    fn held_threads(&mut self, paused: &Paused) -> Vec<(u32, RegisterSets)> {
        let held = Vec::from_iter(paused.threads.iter().filter(|(_, sets)| sets.is_none()).map(|(tid, _)| *tid));
        if held.is_empty() {
            return Vec::new();
        }
        let count = units::count(held.len(), "thread");
        self.summary.notices.push(format!("the core has only some registers of {count} that the kernel holds"));
        let listed =
            self.lister.as_mut().and_then(|it| it.registers(|tid| held.contains(&tid)).ok()).unwrap_or_default();
        let of = |tid: u32| {
            let entry = ThreadState::of(self.folder, tid, listed.get(&tid)).and_then(|state| state.entry);
            let words = entry.map(|entry| entry.registers).unwrap_or_default().to_user_words();
            (tid, RegisterSets(vec![(NT_PRSTATUS, bytemuck::cast_slice(&words).to_vec())]))
        };
        held.iter().copied().map(of).collect()
    }

    fn describe_omissions(&mut self, regions: &[Region]) {
        let size_of = |picks: fn(&&Region) -> bool| {
            let bytes =
                regions.iter().filter(picks).map(|it| it.mapping.addresses.end - it.mapping.addresses.start).sum();
            (bytes > 0).then(|| units::bytes(bytes))
        };
        let DumpSummary { notices, losses, .. } = &mut self.summary;
        let withheld = size_of(|region| region.is_withheld);
        notices.extend(
            withheld.map(|size| format!("the core leaves out {size} that the process has marked MADV_DONTDUMP")),
        );
        let in_files = size_of(|Region { mapping, .. }| {
            mapping.has(b's') && mapping.has(b'w') && mapping.name.starts_with(b"/") && !mapping.is_deleted()
        });
        notices.extend(
            in_files.map(|size| {
                format!("the core leaves out {size} of files that it shares and can write, as in /dev/shm")
            }),
        );
        let partial = size_of(|region| region.is_partial);
        losses.extend(
            partial.map(|size| {
                format!("of {size} of shared memory, only root can read what other processes have written")
            }),
        );
    }

    /// Returns the libraries to send afterwards.
    fn copy_core(&mut self, paused: &Paused) -> Result<Vec<Library>> {
        let held = self.held_threads(paused);
        let stopped = paused.threads.iter().filter_map(|(tid, sets)| Some((*tid, sets.as_ref()?)));
        let mut threads = Vec::from_iter(stopped.chain(held.iter().map(|(tid, sets)| (*tid, sets))));
        threads.sort_by_key(|(tid, _)| (*tid != self.folder.pid, *tid));
        ensure!(threads.iter().all(|(_, sets)| sets.general().is_some()), "only a 64-bit program can be dumped");
        self.summary.threads = threads.len() as u32;

        let in_time = || if Instant::now() < paused.deadline { Ok(()) } else { Err(too_long(self.job, 0, 0)) };
        let regions = regions::read(self.folder, &in_time);
        ensure!(self.is_alive(paused), ENDED);
        let regions = regions?;
        self.describe_omissions(&regions);
        let layout = Layout::new(&regions, &notes::write(self.folder, &threads, &regions));
        let pid = self.folder.pid;
        self.pieces
            .announce(Step::Process(DumpedProcess { pid, command: self.folder.name(pid).unwrap_or_default() }))?;
        self.pieces.announce(Step::File(DumpedFile { bytes: layout.bytes, ..Default::default() }))?;
        self.pieces.add(0, &layout.head)?;
        let libraries = if self.job.with_files { libraries::find(self.folder, &regions) } else { Vec::new() };
        self.copy_memory(&layout.parts, paused)?;
        ensure!(self.is_alive(paused), ENDED);
        Ok(libraries)
    }

    fn copy_library(&mut self, Library { paths, file, is_program }: Library) -> Result<()> {
        let name = from_bytes(&paths[0]);
        let Some(file) = file else {
            self.summary.losses.push(format!("{name} could not be opened"));
            return Ok(());
        };
        let bytes = file.metadata()?.len();
        let paths = paths.into_iter().map(Into::into).collect();
        self.pieces.announce(Step::File(DumpedFile { bytes, paths, is_program }))?;
        for offset in (0..bytes).step_by(PIECE_BYTES) {
            self.pieces.wait_for_room(None);
            let buffer = &mut self.buffer[..PIECE_BYTES.min((bytes - offset) as usize)];
            file.read_exact_at(buffer, offset).with_context(|| format!("cannot read {name}"))?;
            self.pieces.add(offset, buffer)?;
        }
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        let limit = Duration::from_millis(self.job.max_pause_ms.into());
        let (libraries, time) = while_paused(self.folder, None, limit, |paused| self.copy_core(paused))?;
        self.summary.paused_microseconds = time.as_micros().try_into().unwrap_or(u32::MAX);
        libraries.into_iter().try_for_each(|library| self.copy_library(library))?;
        self.pieces.announce(Step::Finished(std::mem::take(&mut self.summary)))
    }
}

/// If this fails, the core is sent as for any other caller.
fn open_if_empty(path: &str) -> Option<File> {
    std::fs::metadata(path).ok().filter(|file| file.is_file() && file.len() == 0)?;
    File::options().write(true).open(path).ok()
}

pub fn run(job: &DumpJob) -> Result<()> {
    let folder = &ProcFolder::of(job.process).context(ENDED)?;
    let refused = |error| Failure::hinted(format!("cannot read its memory: {error}"), "with --local, use sudo");
    let has_held_thread =
        folder.threads().into_iter().any(|tid| folder.status(tid).is_some_and(|it| it.state() == 'D'));
    let mut dumper = Dumper {
        job,
        folder,
        forced_memory: File::open(folder.path("mem")).map_err(refused)?,
        lister: has_held_thread.then(|| ThreadLister::load().ok()).flatten(),
        pieces: Pieces::new(job.compress, job.core_file.as_deref().and_then(open_if_empty))?,
        buffer: vec![0; PIECE_BYTES],
        summary: DumpSummary::default(),
    };
    let outcome = dumper.run();
    let closed = dumper.pieces.close(outcome.is_err());
    // A sender that has failed makes the dump fail too, and only its own error says why.
    closed.and(outcome)
}
