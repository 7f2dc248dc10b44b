//! Ranks a profile's functions, and finds who calls each.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use nodescope_proto::v1::{Frame, FrameKind, WaitReason};
use serde::Serialize;

use super::merged::Profile;

const MAX_CALLERS: usize = 3;
const MAX_CHAIN: usize = 8;
/// A chain of callers goes on while this share of its first caller's samples agree.
const AGREEING_PERCENT: u64 = 90;

/// A function, with its samples.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HotFunction {
    /// Its function, or else its file and address.
    pub name: String,
    /// Its line is the one that has the most samples of its own.
    #[serde(flatten)]
    pub frame: Frame,
    /// In a profile of waiting, what for. A function that waits for several things is listed once for each.
    pub reason: Option<WaitReason>,
    /// Those in which it is the innermost. In a profile of waiting, the kernel's frames do not count for that.
    pub self_samples: u64,
    /// Those in which it is anywhere.
    pub total_samples: u64,
    /// The commonest callers of its own samples. For the kernel's functions, these are outside the kernel if any are.
    pub callers: Vec<Callers>,
}

/// One way in which a function is reached.
#[derive(Debug, Serialize)]
pub struct Callers {
    /// The function's own samples that have all of these callers.
    pub samples: u64,
    /// The nearest first. A function that calls itself is named once.
    pub names: Vec<String>,
}

/// The functions above the innermost one of a stack, and its samples.
type Path = (Vec<usize>, u64);

#[derive(Default)]
struct Sums {
    total: u64,
    paths: Vec<Path>,
    /// By frame, which tells the line.
    own: BTreeMap<u32, u64>,
}

/// The functions at one depth of these paths, each with its samples, and with the most first.
fn commonest(paths: &[&Path], depth: usize) -> Vec<(usize, u64)> {
    let mut sums = BTreeMap::<_, u64>::new();
    paths.iter().for_each(|(path, samples)| {
        path.get(depth).into_iter().for_each(|it| *sums.entry(*it).or_default() += samples)
    });
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, samples)| Reverse(*samples));
    sums
}

fn callers(paths: &[Path], functions: &[Frame]) -> Vec<Callers> {
    let all = Vec::from_iter(paths);
    let follow = |(first, of_first): (usize, u64)| {
        let mut agreeing = all.clone();
        let mut chain = Callers { samples: 0, names: Vec::new() };
        let mut next = Some((first, of_first));
        while let Some((function, samples)) = next.filter(|(_, samples)| 100 * samples >= AGREEING_PERCENT * of_first) {
            agreeing.retain(|(path, _)| path.get(chain.names.len()) == Some(&function));
            chain.samples = samples;
            chain.names.push(functions[function].name());
            next = commonest(&agreeing, chain.names.len()).first().copied();
        }
        chain
    };
    commonest(&all, 0).into_iter().take(MAX_CALLERS).map(follow).collect()
}

impl Profile {
    /// Every function, by falling samples of its own, and then of all.
    pub fn hottest(&self) -> Vec<HotFunction> {
        let mut functions = Vec::new();
        let mut numbers = HashMap::new();
        let number = |frame: &Frame| {
            // Each function that has no name of its own is one function to V8, but not to its user.
            let line = frame.line.filter(|_| frame.kind() == FrameKind::Jit);
            *numbers.entry(Frame { line, ..frame.clone() }).or_insert_with_key(|function| {
                functions.push(function.clone());
                functions.len() - 1
            })
        };
        let function_of = Vec::from_iter(self.frames.iter().map(number));
        let is_kernel = |frame: &&u32| self.frames[**frame as usize].kind() == FrameKind::Kernel;

        let mut sums = BTreeMap::<_, Sums>::new();
        for stack in &self.stacks {
            let in_kernel = stack.frames.iter().take_while(is_kernel).count() % stack.frames.len().max(1);
            let frames = &stack.frames[if self.off_cpu { in_kernel } else { 0 }..];
            let Some(innermost) = frames.first() else { continue };
            let mut path = vec![function_of[*innermost as usize]];
            path.extend(stack.frames[in_kernel..].iter().map(|frame| function_of[*frame as usize]));
            path.dedup();
            let own = sums.entry((path.remove(0), stack.reason)).or_default();
            *own.own.entry(*innermost).or_default() += stack.count;
            path.truncate(MAX_CHAIN);
            own.paths.push((path, stack.count));

            let mut distinct = Vec::from_iter(frames.iter().map(|frame| function_of[*frame as usize]));
            distinct.sort_unstable();
            distinct.dedup();
            distinct
                .into_iter()
                .for_each(|function| sums.entry((function, stack.reason)).or_default().total += stack.count);
        }
        let describe = |((function, reason), sums): ((usize, i32), Sums)| {
            let busiest =
                sums.own.iter().max_by_key(|(_, samples)| **samples).map(|(frame, _)| &self.frames[*frame as usize]);
            HotFunction {
                name: functions[function].name(),
                frame: busiest.unwrap_or(&functions[function]).clone(),
                reason: WaitReason::try_from(reason).ok().filter(|_| self.off_cpu),
                self_samples: sums.own.values().sum(),
                total_samples: sums.total,
                callers: callers(&sums.paths, &functions),
            }
        };
        let mut hottest = Vec::from_iter(sums.into_iter().map(describe));
        hottest.sort_by_cached_key(|it| (Reverse((it.self_samples, it.total_samples)), it.name.clone()));
        hottest
    }
}

#[cfg(test)]
mod tests {
    use nodescope_proto::v1::SampledStack;

    use super::*;

    fn lines(off_cpu: bool, stacks: &[(&str, u64)]) -> Vec<String> {
        let frame = |name: char| {
            let kind = if name.is_uppercase() { FrameKind::Kernel } else { FrameKind::Native };
            Frame { function: Some(name.into()), ..Frame::of_kind(kind) }
        };
        let stack = |(names, count): &(&str, u64)| SampledStack {
            frames: names.bytes().map(Into::into).collect(),
            count: *count,
            ..Default::default()
        };
        let frames = ('\0'..='z').map(frame).collect();
        let profile = Profile { off_cpu, frames, stacks: stacks.iter().map(stack).collect(), ..Default::default() };
        let line = |it: HotFunction| {
            let callers = String::from_iter(
                it.callers.iter().map(|chain| format!(" {}:{}", chain.names.concat(), chain.samples)),
            );
            format!("{} {}/{}{callers}", it.name, it.self_samples, it.total_samples)
        };
        profile.hottest().into_iter().map(line).collect()
    }

    #[test]
    fn recursion_counts_once_and_a_chain_ends_where_its_samples_part() {
        let stacks = [("fffgm", 50), ("fhxm", 20), ("fhym", 20), ("KLwm", 9), ("KL", 1)];
        assert_eq!(lines(false, &stacks)[..3], ["f 90/90 gm:50 h:40", "K 10/10 wm:9 L:1", "m 0/99"]);
        assert_eq!(lines(true, &stacks)[1..3], ["w 9/9 m:9", "K 1/1 L:1"]);
    }
}
