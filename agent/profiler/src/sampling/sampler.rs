//! What both kinds of profile share: the kernel's records, the processes, and the counted stacks.

use std::{
    io,
    path::PathBuf,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::Result;
use nodescope_proto::v1::WaitReason;

use super::{
    cgroups::Cgroups,
    processes::Processes,
    records::{Kind, Record, Sample, User},
    rings::{Rings, Trigger},
    tally::{Program, Tally},
};
use crate::{
    kernel::{python_frames::PythonFrames, symbols::KernelSymbols},
    messages::{Failure, ProfileJob, Report},
    output,
    python::Chain,
    site::Site,
    stack::Stack,
    unwind::{Cut, tables::Tables},
};

/// A long profile that fails keeps the parts that were sent.
const PART_INTERVAL: Duration = Duration::from_secs(30);

pub struct Sampler {
    /// When the time that counts began, as records have it.
    pub began: u64,
    last_part: Instant,
    pub rings: Rings,
    pub cgroups: Cgroups,
    pub processes: Processes,
    pub tables: Tables,
    pub kernel: KernelSymbols,
    tally: Tally,
    /// `None` until the first Python process is seen.
    python: Option<Option<PythonFrames>>,
    /// The time up to which records have been taken.
    taken_until: u64,
    lost_by_records: u64,
    was_skipped: bool,
}

pub fn notice(text: impl Into<String>) -> io::Result<()> {
    output::send(Report::Notice(text.into()))
}

impl Sampler {
    /// It samples from when this returns.
    pub fn start(job: &ProfileJob, trigger: Trigger) -> Result<Self> {
        let top = PathBuf::from(<std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(job.cgroup.clone()));
        let mut cgroups = Cgroups::below(top, &job.cgroup_marks);
        let mut processes = Processes::default();
        if job.pid != 0 {
            let own = cgroups.processes().into_iter().find(|(pid, _)| *pid == job.pid);
            let (_, folder) = own.ok_or_else(|| Failure::hinted("the process has ended", "see: nodescope ps"))?;
            cgroups = Cgroups::below(folder.to_path_buf(), &[]);
            processes.narrow_to(job.pid, cgroups.processes().into_iter().map(|(pid, _)| pid));
        }
        let mut sampler = Self {
            rings: Rings::open(&cgroups.top, trigger)?,
            cgroups,
            processes,
            tables: Tables::default(),
            kernel: KernelSymbols::load(),
            tally: Tally::default(),
            python: None,
            began: 0,
            last_part: Instant::now(),
            taken_until: 0,
            lost_by_records: 0,
            was_skipped: false,
        };
        if sampler.kernel.is_empty() {
            let unnamed =
                if job.off_cpu { "short waits have no reason" } else { "the kernel's functions are not named" };
            notice(format!("{unnamed}, since kernel.kptr_restrict hides the kernel's symbols"))?;
        }
        for (pid, _) in sampler.cgroups.processes() {
            sampler.watch_if_python(pid)?;
        }
        sampler.rings.set_enabled(true)?;
        // No record tells of what they have done meanwhile, so they are read again.
        for (pid, _) in sampler.cgroups.processes() {
            sampler.processes.read_again(pid);
            sampler.rings.drain();
        }
        sampler.processes.modules.release_pages();
        Ok(sampler)
    }

    fn watch_if_python(&mut self, pid: u32) -> io::Result<()> {
        let Some(sampled) = self.processes.get(pid).filter(|sampled| !sampled.is_watched_python) else { return Ok(()) };
        let Some(python) = sampled.process.python() else { return Ok(()) };
        sampled.is_watched_python = true;
        if self.python.is_none() {
            let attached = PythonFrames::attach(&self.rings.events);
            if let Err(error) = &attached {
                notice(format!("samples of running code have no Python frames: {}", error.root_cause()))?;
            }
            self.python = Some(attached.ok());
        }
        self.python.iter_mut().flatten().for_each(|frames| frames.watch(pid, python.layout.path));
        Ok(())
    }

    /// The records up to `time`, in order. Give each to [`Sampler::apply`], unless it is a sample.
    pub fn records_until(&mut self, time: u64) -> Vec<Record> {
        self.rings.drain();
        let earlier = std::mem::replace(&mut self.taken_until, time);
        self.python.iter_mut().flatten().for_each(|frames| frames.drain(earlier));
        self.rings.take_until(time)
    }

    pub fn apply(&mut self, record: Record) {
        match record.kind {
            Kind::Lost(count) => {
                self.lost_by_records += count;
                self.tally.lost += count;
            }
            Kind::Skipped => self.was_skipped = true,
            _ => {}
        }
        self.processes.apply(record);
    }

    /// Whose a sample is. `None` if its process does not count, or if its cgroup has gone, which is a loss.
    pub fn program(&mut self, pid: u32, cgroup: u64) -> Option<Program> {
        self.processes.counts(pid).then_some(())?;
        let folder = self.cgroups.folder(cgroup);
        self.tally.lost += u64::from(folder.is_none());
        self.program_in(pid, folder.filter(|folder| self.cgroups.counts(folder))?)
    }

    pub fn program_in(&mut self, pid: u32, cgroup: Rc<PathBuf>) -> Option<Program> {
        let sampled = self.processes.get(pid)?;
        sampled.process.space.cgroup = Some(cgroup.clone());
        Some(Program { cgroup, command: sampled.command.clone() })
    }

    /// The Python frames that the kernel copied with a sample.
    pub fn python_frames(&mut self, pid: u32, tid: u32, time: u64) -> io::Result<Option<Chain>> {
        self.watch_if_python(pid)?;
        Ok(self.python.as_mut().and_then(|frames| frames.as_mut()?.take(tid, time)))
    }

    /// The frames of a sample outside the kernel.
    pub fn user_stack(&mut self, pid: u32, sample: &Sample, chain: Option<&Chain>) -> Stack {
        match (sample.user, self.processes.get(pid)) {
            (User::At(registers), Some(sampled)) => {
                sampled.process.unwind(registers, &sample.stack, chain, &mut self.tables)
            }
            (User::NotA64BitProgram, _) => Stack::unknown(Cut::NotA64BitProgram),
            _ => Stack::default(),
        }
    }

    pub fn count(
        &mut self,
        (pid, program): (u32, &Program),
        kernel: &[Site],
        user: &Stack,
        reason: WaitReason,
        count: u64,
    ) {
        if let Some(sampled) = self.processes.get(pid) {
            self.tally.add_notices(program, &sampled.process.notices);
        }
        self.tally.add(program.clone(), Stack { sites: [kernel, &user.sites].concat(), cut: user.cut }, reason, count);
    }

    fn send_part(&mut self) -> io::Result<()> {
        let mut samples = std::mem::take(&mut self.tally).into_samples(&mut self.tables);
        samples.part.sampled_ms = self.taken_until.saturating_sub(self.began) / 1_000_000;
        self.last_part = Instant::now();
        output::send(Report::Samples(samples))
    }

    pub fn send_if_due(&mut self) -> io::Result<()> {
        if self.tally.is_full() || self.last_part.elapsed() > PART_INTERVAL { self.send_part() } else { Ok(()) }
    }

    /// Call this every second.
    pub fn tidy(&mut self) -> io::Result<()> {
        for pid in self.processes.remove_ended() {
            self.python.iter_mut().flatten().for_each(|frames| frames.forget(pid));
        }
        self.processes.modules.release_pages();
        output::send(Report::Alive(()))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.tally.lost += self.rings.lost().saturating_sub(self.lost_by_records);
        if self.was_skipped {
            notice("the kernel has skipped samples to spare its CPUs, and does not say how many: lower --frequency")?;
        }
        self.send_part()
    }
}
