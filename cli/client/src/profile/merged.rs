//! The samples of all targets, as one profile.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use jiff::Timestamp;
use nodescope_proto::{
    json,
    numbered::Numbered,
    v1::{Frame, Owner, ProfilePart, SampledStack, WaitReason},
};
use serde::Serialize;

use crate::{notices::Notices, symbols::Symbols, target::Failure};

/// The processes of one name in one container, or in one of the node's own services.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Program {
    /// The node's name.
    pub node: String,
    /// Their pod and container. `None` for the node's own.
    #[serde(flatten, serialize_with = "json::owner")]
    pub owner: Option<Owner>,
    /// The systemd unit of the node's own.
    pub service: Option<String>,
    /// Their short name.
    pub command: String,
}

/// Counted stacks.
#[derive(Debug, Default)]
pub struct Profile {
    /// When sampling began, by this machine's clock.
    pub started: Timestamp,
    /// The longest that a target was sampled.
    pub duration: Duration,
    /// Samples a second.
    pub frequency: u32,
    /// Whether the samples are of waiting.
    pub off_cpu: bool,
    /// What the stacks' frames are indexes into.
    pub frames: Vec<Frame>,
    /// What the stacks' programs are indexes into.
    pub programs: Vec<Program>,
    /// Each distinct stack, in a fixed order. Every index in them is valid.
    pub stacks: Vec<SampledStack>,
    /// How many more samples were taken, and could not be kept.
    pub lost: u64,
    /// The targets that were not sampled to the end.
    pub failures: Vec<Failure>,
}

/// Sums the samples by a key, with the most first.
fn shares<K: Ord>(stacks: &[SampledStack], key: impl Fn(&SampledStack) -> K) -> Vec<(K, u64)> {
    let mut sums = BTreeMap::<_, u64>::new();
    stacks.iter().for_each(|stack| *sums.entry(key(stack)).or_default() += stack.count);
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, samples)| std::cmp::Reverse(*samples));
    sums
}

impl Profile {
    /// The number of samples that it has.
    pub fn samples(&self) -> u64 {
        self.stacks.iter().map(|stack| stack.count).sum()
    }

    /// The number of those whose stack lacks frames, or may.
    pub fn cut(&self) -> u64 {
        self.stacks.iter().filter(|stack| stack.cut).map(|stack| stack.count).sum()
    }

    /// How many threads it takes to give this many samples. On a CPU, that is a number of CPUs.
    pub fn threads(&self, samples: u64) -> f64 {
        let ticks = f64::from(self.frequency) * self.duration.as_secs_f64();
        // Waiting threads all count at the same ticks, of which there is a whole number.
        samples as f64 / if self.off_cpu { ticks.round() } else { ticks }.max(1.0)
    }

    /// The frames of one of its stacks, innermost first.
    pub fn frames_of<'a>(&'a self, stack: &'a SampledStack) -> impl DoubleEndedIterator<Item = &'a Frame> + Clone {
        stack.frames.iter().map(|index| &self.frames[*index as usize])
    }

    /// Each program's samples, with the most first.
    pub fn by_program(&self) -> Vec<(&Program, u64)> {
        let shares = shares(&self.stacks, |stack| stack.program).into_iter();
        shares.map(|(index, samples)| (&self.programs[index as usize], samples)).collect()
    }

    /// The samples of each reason to wait, with the most first. Empty unless they are of waiting.
    pub fn by_reason(&self) -> Vec<(WaitReason, u64)> {
        if self.off_cpu { shares(&self.stacks, SampledStack::reason) } else { Vec::new() }
    }
}

#[derive(Default)]
pub struct Merger {
    frames: Numbered<Frame>,
    programs: Numbered<Program>,
    /// Each key has a count of 0.
    counts: HashMap<SampledStack, u64>,
    lost: u64,
    /// By what they say, the commands that they are about.
    notices: BTreeMap<String, BTreeSet<String>>,
}

impl Merger {
    /// A stack with an index that leads nowhere counts as lost.
    fn add_stacks(&mut self, stacks: impl Iterator<Item = SampledStack>, frames: &[u32], programs: &[u32]) {
        for stack in stacks {
            let count = stack.count.min(u32::MAX.into());
            let own: Option<_> = stack.frames.iter().map(|index| frames.get(*index as usize).copied()).collect();
            match own.zip(programs.get(stack.program as usize)) {
                Some((frames, &program)) => {
                    *self.counts.entry(SampledStack { frames, program, count: 0, ..stack }).or_default() += count;
                }
                None => self.lost = self.lost.saturating_add(count),
            }
        }
    }

    pub fn add(&mut self, node: &str, part: ProfilePart) {
        self.lost = self.lost.saturating_add(part.lost);
        let frames = Vec::from_iter(part.frames.into_iter().map(|frame| self.frames.number(frame)));
        let mut programs = Vec::new();
        for sampled in part.programs {
            for notice in sampled.notices {
                self.notices.entry(notice).or_default().insert(sampled.command.clone());
            }
            let program =
                Program { node: node.into(), owner: sampled.owner, service: sampled.service, command: sampled.command };
            programs.push(self.programs.number(program));
        }
        self.add_stacks(part.stacks.into_iter(), &frames, &programs);
    }

    pub fn finish(mut self, symbols: &Symbols, notices: &Notices) -> Profile {
        for (notice, commands) in &self.notices {
            notices.warn(format_args!("{}: {notice}", Vec::from_iter(commands.iter().map(String::as_str)).join(", ")));
        }
        let mut frames = std::mem::take(&mut self.frames).into_list();
        symbols.name(frames.iter_mut(), notices);
        // Frames that now have one name become one.
        let merged = |frame: Frame| Frame { address: frame.address.filter(|_| frame.function.is_none()), ..frame };
        let frames = Vec::from_iter(frames.into_iter().map(|frame| self.frames.number(merged(frame))));
        let counted = |(stack, count)| SampledStack { count, ..stack };
        let stacks = std::mem::take(&mut self.counts).into_iter().map(counted);
        self.add_stacks(stacks, &frames, &Vec::from_iter(0..self.programs.count() as u32));
        let mut stacks = Vec::from_iter(self.counts.into_iter().map(counted));
        stacks.sort_by(|one, other| {
            (one.program, &one.frames, one.reason, one.cut).cmp(&(
                other.program,
                &other.frames,
                other.reason,
                other.cut,
            ))
        });
        Profile {
            frames: self.frames.into_list(),
            programs: self.programs.into_list(),
            stacks,
            lost: self.lost,
            ..Default::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use nodescope_proto::v1::SampledProgram;

    use super::*;

    #[test]
    fn like_stacks_of_two_parts_are_one_and_a_damaged_one_is_lost() {
        let frame = |name: &str| Frame { function: Some(name.into()), ..Default::default() };
        let part = |names: [&str; 2], stacks: &[[u32; 2]]| ProfilePart {
            frames: names.map(frame).into(),
            programs: vec![SampledProgram::default()],
            stacks: stacks
                .iter()
                .map(|it| SampledStack { frames: it.into(), count: 3, ..Default::default() })
                .collect(),
            lost: 1,
            sampled_ms: 0,
        };
        let mut merger = Merger::default();
        merger.add("node1", part(["leaf", "main"], &[[0, 1]]));
        merger.add("node1", part(["main", "leaf"], &[[1, 0], [1, 2]]));
        let profile = merger.finish(&Symbols::default(), &Notices::discarded());
        assert_eq!((profile.stacks.len(), profile.samples(), profile.lost), (1, 6, 5));
        assert_eq!(Vec::from_iter(profile.frames_of(&profile.stacks[0]).map(Frame::name)), ["leaf", "main"]);
    }
}
