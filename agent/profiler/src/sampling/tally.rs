//! Counts stacks. A long profile is sent in parts, so that its memory is bounded.

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
    rc::Rc,
};

use nodescope_proto::{
    numbered::Numbered,
    v1::{ProfilePart, SampledProgram, SampledStack, WaitReason},
};

use crate::{messages::Samples, names, names::Detail, site::Site, stack::Stack, unwind::tables::Tables};

const MAX_SITES: usize = 20_000;
const MAX_FRAMES_IN_STACKS: usize = 500_000;

/// The processes of one name in one cgroup.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Program {
    pub cgroup: Rc<PathBuf>,
    pub command: Rc<str>,
}

#[derive(Default)]
pub struct Tally {
    pub lost: u64,
    sites: Numbered<Site>,
    programs: Numbered<Program>,
    notices: HashMap<u32, BTreeSet<&'static str>>,
    /// Each key has a count of 0.
    counts: HashMap<SampledStack, u64>,
    frames_in_stacks: usize,
}

impl Tally {
    pub fn add(&mut self, program: Program, stack: Stack, reason: WaitReason, count: u64) {
        let program = self.programs.number(program);
        let frames = Vec::from_iter(stack.sites.into_iter().map(|site| self.sites.number(site)));
        let length = frames.len();
        let key = SampledStack { program, frames, count: 0, cut: stack.cut.is_some(), reason: reason.into() };
        *self.counts.entry(key).or_insert_with(|| {
            self.frames_in_stacks += length + 8;
            0
        }) += count;
    }

    pub fn add_notices(&mut self, program: &Program, notices: &BTreeSet<&'static str>) {
        if !notices.is_empty() {
            self.notices.entry(self.programs.number(program.clone())).or_default().extend(notices);
        }
    }

    pub fn is_full(&self) -> bool {
        self.sites.count() >= MAX_SITES || self.frames_in_stacks >= MAX_FRAMES_IN_STACKS
    }

    pub fn into_samples(mut self, tables: &mut Tables) -> Samples {
        let (frames, indexes) = names::name(&self.sites.into_list(), Detail::Function, tables);
        let mut counts = HashMap::<_, u64>::new();
        for (mut stack, count) in self.counts {
            stack.frames.iter_mut().for_each(|frame| *frame = indexes[*frame as usize]);
            *counts.entry(stack).or_default() += count;
        }
        let stacks = counts.into_iter().map(|(stack, count)| SampledStack { count, ..stack }).collect();
        let describe = |(index, Program { cgroup, command })| {
            let notices = self.notices.remove(&index).into_iter().flatten().map(Into::into).collect();
            (
                SampledProgram { command: String::from(&*command), notices, ..Default::default() },
                cgroup.to_string_lossy().into_owned(),
            )
        };
        let (programs, cgroups) = (0..).zip(self.programs.into_list()).map(describe).unzip();
        Samples { part: ProfilePart { frames, programs, stacks, lost: self.lost, sampled_ms: 0 }, cgroups }
    }
}
