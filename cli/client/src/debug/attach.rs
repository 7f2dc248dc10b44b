//! Streams to and from a container's main process, by `pods/attach` and `pods/log`.
//!
//! Attach misses what was written before it. So with no terminal, all output comes from the log, and attach
//! carries only input. A terminal needs attach, since the log holds back a line until it ends.

use std::time::Duration;

use futures::TryStreamExt;
use http_body_util::BodyExt;
use kube::client::Body;
use tokio::time::timeout;

use super::{console::Console, options::Stdio};
use crate::{
    cluster,
    cluster::Cluster,
    error::{Context, Error, Result, root_cause},
    notices::Notices,
    pod_exec::spool,
    pods,
    pods::{
        remote_command::{Output, Outputs, Reply, Request},
        start::Wait,
    },
    stdio::{OutputSender, Stream},
};

/// How long the kubelet may take to report an exit, once the container's output has ended.
const REPORT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long output that is already in the log may take to arrive by attach.
const CATCH_UP: Duration = Duration::from_millis(200);
const MAX_BACKLOG_BYTES: usize = 1 << 20;
/// The kubelet's default size for one file of a log.
const ROTATION_BYTES: usize = 10 << 20;
/// What the runtime puts before each line of a log: the time, the stream and a tag.
const LINE_PREFIX_BYTES: usize = 40;

/// The part of a terminal's log that came before `attached`. The log has lost its carriage returns.
fn missed<'a>(log: &'a [u8], attached: &[u8]) -> &'a [u8] {
    let mut seen = Vec::with_capacity(attached.len());
    for (index, &byte) in attached.iter().enumerate() {
        if byte != b'\r' || attached.get(index + 1) != Some(&b'\n') {
            seen.push(byte);
        }
    }
    &log[..log.len() - overlap(log, &seen)]
}

/// The length of the longest start of `next` that `text` ends with. It is Knuth, Morris and Pratt's search, since
/// trying each length is quadratic in output that repeats itself.
fn overlap(text: &[u8], next: &[u8]) -> usize {
    let extend = |borders: &[usize], mut length: usize, byte: u8| {
        while length > 0 && next.get(length) != Some(&byte) {
            length = borders[length - 1];
        }
        length + usize::from(next.get(length) == Some(&byte))
    };
    let mut borders = vec![0; next.len()];
    for at in 1..next.len() {
        borders[at] = extend(&borders, borders[at - 1], next[at]);
    }
    text[text.len().saturating_sub(next.len())..].iter().fold(0, |length, &byte| extend(&borders, length, byte))
}

fn cut_off(cause: &str) -> Error {
    Error::new(format!("its output was cut off: {cause}")).hint("the agent and --streams exec do not depend on the log")
}

/// These releases close a container's pipes as soon as it exits, without reading what is left in them.
fn drops_last_output(runtime: &str) -> bool {
    let numbers = runtime.strip_prefix("containerd://").unwrap_or_default().split(|c: char| !c.is_ascii_digit());
    matches!(
        Vec::from_iter(numbers.map_while(|number| number.parse::<u32>().ok()))[..],
        [1, 6, ..22, ..] | [1, 7, ..3, ..]
    )
}

/// Warns if the node's runtime drops the last output of a container whose main process is the user's command.
pub async fn warn_of_lossy_runtime(cluster: &Cluster, node: &str, notices: &Notices) {
    let node = pods::get(cluster, &format!("/api/v1/nodes/{node}")).await.unwrap_or_default();
    if let Some(runtime) =
        node["status"]["nodeInfo"]["containerRuntimeVersion"].as_str().filter(|it| drops_last_output(it))
    {
        notices.warn(format_args!(
            "the node's {runtime} can drop what a container writes just as it ends; an image with sh and a command after -- avoid that"
        ));
    }
}

/// What has come from the log.
#[derive(Default)]
struct LogRead {
    total: usize,
    lines: usize,
    last: Vec<u8>,
}

impl LogRead {
    fn add(&mut self, bytes: &[u8]) {
        self.total += bytes.len();
        self.lines += bytes.iter().filter(|byte| **byte == b'\n').count();
        self.last.extend_from_slice(bytes);
        if self.last.len() > 2 * MAX_BACKLOG_BYTES {
            self.last.drain(..self.last.len() - MAX_BACKLOG_BYTES);
        }
    }
}

pub struct Attach<'a> {
    pub container: Wait<'a>,
    pub notices: &'a Notices,
    pub stdio: Stdio,
    /// False when re-attaching, where earlier output is another session's.
    pub from_start: bool,
}

impl Attach<'_> {
    async fn log(&self, query: &str) -> Result<Body> {
        let Wait { cluster, pod, container } = self.container;
        let request = http::Request::get(format!("{}/log?container={container}&{query}", pod.path()));
        let (head, body) = cluster.client.send(request.body(Body::empty())?).await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(cluster::refusal(&http::Response::from_parts(head, body.collect_bytes().await?)))
            .context("cannot read its log")
    }

    async fn status(&self) -> Result<u8> {
        let end = self.container.until_ended(REPORT_TIMEOUT).await?;
        end.map(|end| end.status).ok_or_else(|| Error::new("its output was cut off while it was still running"))
    }

    /// How many bytes of the log are from earlier sessions. Asking for no lines instead would race with the answer to the input.
    async fn earlier_bytes(&self) -> Result<usize> {
        if self.from_start {
            return Ok(0);
        }
        let pieces = self.log("").await?.into_data_stream();
        Ok(pieces.try_fold(0, async |total, bytes| Ok(total + bytes.len())).await?)
    }

    async fn follow_log(&self, earlier_bytes: usize, out: &OutputSender) -> Result<u8> {
        let mut seen = LogRead::default();
        let pieces = self.log("follow=true").await?.into_data_stream().map_err(|error| cut_off(&root_cause(&error)));
        let pieces = pieces.map_ok(|bytes| {
            let start = earlier_bytes.saturating_sub(seen.total).min(bytes.len());
            seen.add(&bytes);
            (Stream::Out, bytes.slice(start..))
        });
        spool::pass_on(pieces, out).await?;
        let status = self.status().await?;
        if seen.total < earlier_bytes || !seen.last.ends_with(&self.log("tailLines=1").await?.collect_bytes().await?) {
            return Err(cut_off("the kubelet rotated the log"));
        }
        if seen.total + seen.lines * LINE_PREFIX_BYTES > ROTATION_BYTES {
            self.notices.warn(
                "this much output makes the kubelet rotate the log, and skip parts if the link is slower than the command; --streams exec is exact",
            );
        }
        Ok(status)
    }

    /// Shows what the log has from before the attach, and then what has come since. Returns whether attach has ended.
    async fn catch_up(&self, output: &mut Output, out: &OutputSender) -> Result<bool> {
        let log = self.log(&format!("limitBytes={MAX_BACKLOG_BYTES}")).await?.collect_bytes().await?;
        let mut attached = Vec::new();
        let mut ended = false;
        let collect = async {
            while !ended && attached.len() < MAX_BACKLOG_BYTES {
                match output.next().await {
                    Ok(Reply::Output(_, bytes)) => attached.extend(bytes),
                    // If that was an error, the container's state will tell.
                    _ => ended = true,
                }
            }
        };
        let _ = timeout(CATCH_UP, collect).await;
        // A container that ended just then may have logged more than attach caught.
        let log = if ended { self.log("").await?.collect_bytes().await? } else { log };
        let lines = missed(&log, &attached).split(|&byte| byte == b'\n').collect::<Vec<_>>();
        let _ = out.send((Stream::Out, [lines.join(&b"\r\n"[..]), attached].concat().into())).await;
        Ok(ended)
    }

    pub async fn run(&self, has_ended: bool, console: &impl Console) -> Result<u8> {
        let Wait { cluster, pod, container } = &self.container;
        let stdio = self.stdio;
        let outputs = if stdio.tty { Outputs::Terminal } else { Outputs::None };
        let request = Request { pod, container, command: None, stdin: stdio.stdin, outputs };
        let attached = match stdio.stdin && !has_ended {
            false => None,
            true => match request.open(cluster).await {
                Ok(attached) => Some(attached),
                Err(_) if self.container.until_ended(Duration::from_secs(5)).await?.is_some() => None,
                Err(error) => return Err(error).context("cannot attach"),
            },
        };
        let earlier_bytes = if stdio.tty && attached.is_some() { 0 } else { self.earlier_bytes().await? };
        let (input, output) = attached.unzip();
        let receive = async |out: &OutputSender| match output {
            Some(mut output) if stdio.tty => {
                if !(self.from_start && self.catch_up(&mut output, out).await?) {
                    spool::drain(&mut output, out).await?;
                }
                self.status().await
            }
            Some(mut output) => {
                // The server's pings and answers have to be read, or its side of the connection fills up.
                let idle = async {
                    while let Ok(Reply::Output(..)) = output.next().await {}
                    std::future::pending().await
                };
                tokio::select! {
                    status = self.follow_log(earlier_bytes, out) => status,
                    never = idle => never,
                }
            }
            None => self.follow_log(earlier_bytes, out).await,
        };
        console.join_api(input.as_ref(), stdio, true, receive).await
    }
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;

    use super::*;

    #[test]
    fn only_early_containerd_is_known_to_drop_output() {
        for lossy in ["1.6.20~ds1", "1.6.9", "1.7.2-k3s1"] {
            assert!(drops_last_output(&format!("containerd://{lossy}")), "{lossy}");
        }
        for other in ["containerd://1.6.22", "containerd://1.7.27", "containerd://2.1.0", "cri-o://1.6.0", ""] {
            assert!(!drops_last_output(other), "{other}");
        }
    }

    #[test]
    fn wherever_attach_begins_each_byte_is_shown_once() {
        let written = b"one\r\ntwo\r\nthree\r\n$ ";
        let log = b"one\ntwo\nthree\n";
        for start in 0..=17 {
            let shown = [missed(log, &written[start..]), &written[start..]].concat();
            assert_eq!(String::from_utf8(shown).unwrap().replace('\r', ""), "one\ntwo\nthree\n$ ", "{start}");
        }
    }

    #[test]
    fn fuzz_overlaps() {
        fuzz(["one\ntwo\nthree\n|two\r\nthree\r\n$ ", "aabaabaa|aabaaab"]).text(|text| {
            let (log, attached) = text.split_once('|').unwrap_or_default();
            let log = log.as_bytes();
            let seen = attached.replace("\r\n", "\n");
            let start = (0..=log.len()).find(|&start| seen.as_bytes().starts_with(&log[start..])).unwrap();
            assert_eq!(missed(log, attached.as_bytes()), &log[..start]);
        });
    }

    #[test]
    fn a_full_backlog_that_repeats_itself_is_matched() {
        let attached = vec![b'y'; MAX_BACKLOG_BYTES];
        let log = [&attached[..], b"ny"].concat();
        assert_eq!(missed(&log, &attached).len(), log.len() - 1);
    }
}
