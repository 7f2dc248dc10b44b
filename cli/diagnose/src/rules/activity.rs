//! What a container's time goes to.

use nodescope_proto::{
    units::bytes,
    v1::{BusyProgram, Transfers},
};

use crate::facts::Container;

/// In the 300 ms for which the agent watches. Fewer are what any program makes.
const MANY_CALLS: u64 = 100;
const MANY_BYTES: u64 = 1 << 20;
/// A buffered program moves at least this much in each call.
const SMALL_BYTES: u64 = 512;

pub struct Activity {
    /// As in "`dd if=/data/prices bs=64`, which keeps reading /data/prices, 64B in each call".
    pub text: String,
    /// What to do about it, if it looks like a mistake rather than work.
    pub fix: Option<&'static str>,
}

fn is_heavy(moved: &Transfers) -> bool {
    moved.calls >= MANY_CALLS || moved.bytes >= MANY_BYTES
}

fn describe(verb: &str, moved: &Transfers) -> (String, Option<&'static str>) {
    let what = if moved.files.is_empty() { String::new() } else { format!(" {}", moved.files.join(" and ")) };
    let size = moved.bytes / moved.calls.max(1);
    let fix = (size < SMALL_BYTES).then_some("have it do less of that I/O, and in larger pieces");
    (format!("keeps {verb}{what}, {} in each call", bytes(size)), fix)
}

/// The program that was busy for most of the time in which the agent watched, and any stray loop beside it.
pub fn busiest(container: Container) -> Option<Activity> {
    let mut busy = programs(container).filter(|it| it.busy_percent >= 50);
    let first = busy.next()?;
    let activity = activity_of(first);
    // The work that a loop starves piles up, and soon has more processes than the loop.
    let is_stray_loop = |program: &BusyProgram| !program.has_waited && !program.is_main_process;
    Some(match busy.find(|other| is_stray_loop(other) && !is_stray_loop(first)).map(activity_of) {
        Some(stray) => {
            Activity { text: format!("{}, and {}", activity.text, stray.text), fix: stray.fix.or(activity.fix) }
        }
        None => activity,
    })
}

/// The same for a container that is known to be busy, where one that was seen briefly at much I/O will do too.
pub fn busiest_of_throttled(container: Container) -> Option<Activity> {
    let has_heavy_io = |program: &&BusyProgram| program.reads.iter().chain(&program.writes).any(is_heavy);
    busiest(container).or_else(|| programs(container).find(has_heavy_io).map(activity_of))
}

fn programs<'a>(container: Container<'a>) -> impl Iterator<Item = &'a BusyProgram> {
    container.pod.evidence().into_iter().flat_map(|it| &it.busy).filter(move |it| it.container == container.name)
}

fn activity_of(program: &BusyProgram) -> Activity {
    let both = [("reading", program.reads.as_ref()), ("writing", program.writes.as_ref())];
    let heavy = both.into_iter().filter_map(|(verb, moved)| Some((verb, moved.filter(|it| is_heavy(it))?)));
    // A program that copies does both, and the side that has a file says more.
    let io = heavy.min_by_key(|(_, moved)| moved.files.is_empty()).map(|(verb, moved)| describe(verb, moved));
    let (doing, fix) = match io {
        Some((doing, fix)) => (format!(", which {doing}"), fix),
        None if program.has_waited => (String::new(), None),
        None if program.is_main_process => (", which computes and never waits, as a busy loop does".into(), None),
        None => (
            ", which is not its first process, and computes and never waits, as a busy loop does".into(),
            Some("find out what started that, and end it if it is not meant"),
        ),
    };
    let several = if program.processes > 1 { format!(" in {} processes", program.processes) } else { String::new() };
    Activity { text: format!("`{}`{several}{doing}", program.command), fix }
}
