//! A container's log, from the files that the runtime writes under /var/log/pods.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    mem,
    path::PathBuf,
};

use jiff::Timestamp;
use nodescope_proto::{
    json::from_bytes,
    v1::{LogLine, Owner, PodTarget},
};
use serde::Deserialize;

use super::{
    MAX_LINE_BYTES, Range,
    follow::{self, Log},
};
use crate::{
    fault::{Attempt, Kind, Result},
    node::{Host, Root, Sink, cgroups, kubelet_files},
};

const STREAMS: [&str; 2] = ["stdout", "stderr"];

/// One line of the file. A runtime splits a long line of the container's into several.
struct Part {
    time: Timestamp,
    stream: usize,
    text: Vec<u8>,
    ends_line: bool,
}

/// `TIME STREAM P|F TEXT`, or Docker's JSON.
fn parse(line: &[u8]) -> Option<Part> {
    #[derive(Deserialize)]
    struct Docker {
        log: String,
        stream: String,
        time: Timestamp,
    }
    let index = |name: &[u8]| STREAMS.iter().position(|stream| stream.as_bytes() == name);
    if line.starts_with(b"{") {
        let Docker { log, stream, time } = serde_json::from_slice(line).ok()?;
        let text = log.strip_suffix('\n').unwrap_or(&log).into();
        return Some(Part { time, stream: index(stream.as_bytes())?, text, ends_line: log.ends_with('\n') });
    }
    let mut fields = line.splitn(4, |&byte| byte == b' ');
    let (time, stream) = (str::from_utf8(fields.next()?).ok()?.parse().ok()?, index(fields.next()?)?);
    let ends_line = !fields.next()?.starts_with(b"P");
    Some(Part { time, stream, text: fields.next().unwrap_or_default().into(), ends_line })
}

fn names_in(host: &Host, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(host.path(folder)).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// The numbers of the runs that have a log, in rising order.
fn runs(names: &[String]) -> Vec<u32> {
    let mut runs: Vec<_> = names.iter().filter_map(|name| name.split_once(".log")?.0.parse().ok()).collect();
    runs.sort_unstable();
    runs.dedup();
    runs
}

/// The times at which a run's log was rotated. Its files are RUN.log.TIME, and later RUN.log.TIME.gz.
fn rotations(names: &[String], run: u32) -> BTreeSet<String> {
    let prefix = format!("{run}.log.");
    names.iter().filter_map(|name| name.strip_prefix(&prefix)?.split('.').next()).map(Into::into).collect()
}

struct ContainerLog<'a> {
    host: &'a Host,
    root: Root,
    folder: String,
    owner: Owner,
    range: Range,
    /// The run that is being read. The kubelet may remove its log before that of an earlier one.
    run: u32,
    rotated: BTreeSet<String>,
    /// Gone once the pod has ended, while the log stays until the pod is deleted.
    pod_cgroup: Option<PathBuf>,
    /// For each stream, the line so far and when it began.
    unfinished: [(Option<Timestamp>, Vec<u8>); 2],
}

impl ContainerLog<'_> {
    fn send(&mut self, stream: usize, sink: &mut dyn Sink<LogLine>) -> Result<()> {
        let (time, text) = mem::take(&mut self.unfinished[stream]);
        let Some(time) = time.filter(|&time| self.range.includes(time)) else { return Ok(()) };
        let (stream, owner) = (Some(STREAMS[stream].into()), Some(self.owner.clone()));
        sink.item(LogLine { time: Some(time.to_string()), message: from_bytes(&text), stream, priority: None, owner })
    }
}

impl Log for ContainerLog<'_> {
    fn ends_line(&self, head: &[u8]) -> bool {
        head.starts_with(b"{") || head.split(|&byte| byte == b' ').nth(2).is_none_or(|flags| !flags.starts_with(b"P"))
    }

    fn line(&mut self, line: &[u8], sink: &mut dyn Sink<LogLine>) -> Result<()> {
        // A full disk or a crash leaves torn lines, which may still be of use.
        let Some(part) = parse(line) else {
            let torn = LogLine { message: from_bytes(line), owner: Some(self.owner.clone()), ..Default::default() };
            return if self.range.since.is_none() { sink.item(torn) } else { Ok(()) };
        };
        let (time, text) = &mut self.unfinished[part.stream];
        time.get_or_insert(part.time);
        text.extend(part.text);
        if part.ends_line || text.len() >= MAX_LINE_BYTES { self.send(part.stream, sink) } else { Ok(()) }
    }

    fn caught_up(&mut self, sink: &mut dyn Sink<LogLine>) -> Result<()> {
        if self.range.follow { Ok(()) } else { self.finish(sink) }
    }

    fn finish(&mut self, sink: &mut dyn Sink<LogLine>) -> Result<()> {
        (0..STREAMS.len()).try_for_each(|stream| self.send(stream, sink))
    }

    fn current(&mut self, sink: &mut dyn Sink<LogLine>) -> Option<File> {
        let names = names_in(self.host, &self.folder);
        let next = runs(&names).into_iter().find(|&run| run > self.run);
        let (run, rotated) = (next.unwrap_or(self.run), rotations(&names, self.run));
        // The file in hand is the first that was rotated since the last look.
        let passed_over = rotated.difference(&self.rotated).count().saturating_sub(next.is_none().into());
        let first_of_next = next.map(|next| rotations(&names, next));
        if passed_over > 0 || run - self.run > 1 || first_of_next.as_ref().is_some_and(|it| !it.is_empty()) {
            sink.notice("some lines are left out: the kubelet rotated the log faster than it was read".into());
        }
        (self.run, self.rotated) = (run, first_of_next.unwrap_or(rotated));
        self.root.file(format!("{}/{}.log", self.folder, self.run)).ok()
    }

    fn is_over(&self) -> bool {
        !self.host.path(&self.folder).exists() || self.pod_cgroup.as_ref().is_some_and(|cgroup| !cgroup.exists())
    }
}

/// The container's log folder, and whose it is.
fn locate(host: &Host, target: &PodTarget) -> Result<(String, Owner)> {
    let inventory = kubelet_files::inventory(host)?;
    let made = |pod: &&crate::node::Pod| fs::metadata(host.path(pod.log_folder())).and_then(|is| is.modified()).ok();
    let pod = inventory.matching(target).unwrap_or_default().into_iter().max_by_key(made);
    let pod = pod.ok_or_else(|| Kind::NotFound.because("the node has no logs of that pod"))?;
    let container = match (&target.container, &names_in(host, &pod.log_folder())[..]) {
        (named, [only]) if named.is_empty() => only.clone(),
        (named, all) if all.contains(named) => named.clone(),
        (_, []) => return Err(Kind::NotFound.because("none of its containers has started, so it has no log")),
        (_, all) => {
            let fault = Kind::NotFound.because("the node has no log of that container");
            return Err(fault.hint(format!("the containers that have started: {}", all.join(", "))));
        }
    };
    let (namespace, name, pod_uid) = (pod.namespace.clone(), pod.name.clone(), pod.uid.clone());
    Ok((
        format!("{}/{container}", pod.log_folder()),
        Owner { namespace, pod: name, pod_uid, container, ..Default::default() },
    ))
}

pub fn read(host: &Host, target: &PodTarget, previous: bool, range: Range, sink: &mut dyn Sink<LogLine>) -> Result<()> {
    let (folder, owner) = locate(host, target)?;
    let mut pod_cgroups = if range.follow { cgroups::of_pods(host) } else { Default::default() };
    let pod_cgroup = pod_cgroups.remove(&owner.pod_uid);
    // On a node that shows no pod's cgroup, a missing one says nothing.
    let has_ended = pod_cgroup.is_none() && !pod_cgroups.is_empty();
    let names = names_in(host, &folder);
    let run = runs(&names).into_iter().nth_back(previous.into()).ok_or_else(|| match previous {
        true => Kind::NotFound
            .because("the node has no log of an earlier run")
            .hint("a run that has just ended is read without --previous"),
        false => Kind::NotFound.because("it has not started"),
    })?;
    let root = Root::of_node(host).attempting("open the node's root")?;
    // Rotated files are RUN.log.TIME, so their names sort by age.
    let (current, rotated) = (format!("{run}.log"), format!("{run}.log."));
    let rotated = names.iter().filter(|name| name.starts_with(&rotated) && !name.ends_with(".tmp"));
    let (compressed, plain): (Vec<_>, Vec<_>) = rotated.partition(|name| name.ends_with(".gz"));
    if !compressed.is_empty() && range.tail.is_none() {
        sink.notice(format!("older lines are left out: the kubelet has compressed them in {folder}"));
    }
    // A rotation may take a file away just now.
    let opened = plain.into_iter().chain([&current]).map(|name| root.file(format!("{folder}/{name}")));
    let (files, failures): (Vec<_>, Vec<_>) = opened.partition(|file| file.is_ok());
    if files.is_empty() {
        failures.into_iter().try_for_each(|failure| failure.map(drop)).attempting("open the log")?;
    }
    let range = Range { follow: range.follow && !previous && !has_ended, ..range };
    let (rotated, unfinished) = (rotations(&names, run), Default::default());
    let mut log = ContainerLog { host, root, folder, owner, range, run, rotated, pod_cgroup, unfinished };
    follow::read(files.into_iter().flatten().collect(), range, &mut log, sink)
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;
    use crate::logs::tests::lines_of;

    fn log_in(folder: String) -> ContainerLog<'static> {
        let ((owner, range, run, rotated, pod_cgroup, unfinished), host) = (Default::default(), &Host::Here);
        ContainerLog {
            host,
            root: Root::of_node(host).unwrap(),
            folder,
            owner,
            range,
            run,
            rotated,
            pod_cgroup,
            unfinished,
        }
    }

    #[derive(Default)]
    struct Notices(usize);

    impl Sink<LogLine> for Notices {
        fn item(&mut self, _: LogLine) -> Result<()> {
            Ok(())
        }

        fn notice(&mut self, _: String) {
            self.0 += 1;
        }

        fn flush(&mut self) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_reader_that_is_behind_takes_each_run_in_turn_and_hears_of_what_it_missed() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = log_in(folder.path().display().to_string());
        for (new_files, read, missed) in [
            ("0.log 0.log.a", "0.log", 0),
            ("0.log.a.gz 0.log.b", "0.log", 0),
            ("0.log.c 0.log.d", "0.log", 1),
            ("1.log 2.log", "1.log", 0),
            ("4.log", "2.log", 0),
            ("4.log", "4.log", 1),
        ] {
            new_files.split(' ').for_each(|name| fs::write(folder.path().join(name), name).unwrap());
            let mut notices = Notices::default();
            let content = std::io::read_to_string(log.current(&mut notices).unwrap()).unwrap();
            assert_eq!((&*content, notices.0), (read, missed), "{new_files}");
        }
    }

    #[test]
    fn fuzz_container_logs() {
        let cri = "2030-01-01T00:00:01Z stdout P a\n2030-01-01T00:00:02.5Z stderr F b\n2030-01-01T01:00:03+01:00 stdout F c\n";
        let docker = r#"{"log":"d\n","stream":"stderr","time":"2030-01-01T00:00:00Z"}"#;
        let mut log = log_in(String::new());
        fuzz([cri, docker]).rounds(200).bytes(|bytes| {
            let [whole, tail] = [None, Some(2)].map(|tail| lines_of(bytes, tail, &mut log));
            assert!(whole.concat().len() <= 4 * bytes.len() && tail.len() <= whole.len());
        });
    }
}
