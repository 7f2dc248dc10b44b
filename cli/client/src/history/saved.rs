//! Saves the agents' answers as they are, so that the same timeline can be made later with no cluster.

use std::io::{BufRead, Read};

use nodescope_history::{TimelineReader, Window, timestamp};
use nodescope_proto::v1::{HistoryContext, ReadHistoryResponse, SavedHistory, SavedWindow, saved_history::Record};
use prost::Message;

use super::{
    matcher::Matcher,
    reading,
    reading::{Answer, Question, Reader},
    search,
    search::Search,
    timeline::{History, Options},
};
use crate::{
    client::Client,
    error::{Error, Result},
    listing::{List, MAX_REPORT_BYTES},
    target::{Failure, Location, Selection, TargetName},
};

/// How a saved history starts. Its version and a newline follow.
pub const MARK: &[u8] = b"nodescope history ";
const VERSION: &[u8] = b"1\n";

fn append(bytes: &mut Vec<u8>, record: Record) {
    bytes.extend(SavedHistory { record: Some(record) }.encode_length_delimited_to_vec());
}

/// The file ends with a checksum, since a changed byte would otherwise be read as another figure.
fn seal(bytes: &mut Vec<u8>) {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    bytes.extend(digest.as_ref());
}

impl Reader for Vec<u8> {
    fn add(&mut self, response: &ReadHistoryResponse) {
        let mut response = response.clone();
        response.chunks.retain(|chunk| !chunk.is_context || chunk.pod.iter().all(|pod| pod.is_node()));
        append(self, Record::Answer(response));
    }
}

/// The history of what is selected, without its processes, and the nodes that did not answer.
pub async fn save(client: &Client, selection: &Selection, window: Window) -> Result<(Vec<u8>, Vec<Failure>)> {
    let question =
        Question { window, processes: false, context: HistoryContext::Node, container: selection.container.as_deref() };
    let mut bytes = [MARK, VERSION].concat();
    append(
        &mut bytes,
        Record::Window(SavedWindow {
            since_ms: window.since.as_millisecond(),
            until_ms: window.until.as_millisecond(),
        }),
    );
    let mut failures = Vec::new();
    for search in search::plan(client, selection, window, true).await? {
        let answers = reading::ask_all(client, &search, question, Vec::new).await?;
        let pods = Vec::from_iter(answers.items.iter().flat_map(|answer| answer.pods.values().cloned()));
        let concerned = answers.items.into_iter().filter(|it| it.has_pods() || search.nodes.contains(&it.location));
        concerned.for_each(|answer| bytes.extend(answer.reader));
        search.own_events(&pods).into_iter().for_each(|event| append(&mut bytes, Record::Event(event)));
        let missing = search.missing.into_iter().chain(answers.errors.iter().map(|failure| failure.error.to_string()));
        missing.for_each(|cause| append(&mut bytes, Record::Missing(nodescope_proto::mask::text(&cause).into())));
        failures.extend(answers.errors);
    }
    append(&mut bytes, Record::Finished(true));
    seal(&mut bytes);
    Ok((bytes, failures))
}

fn damaged(how: &str) -> Error {
    Error::new(format!("it is {how}")).hint("get it again, and copy it as a binary file")
}

/// Reads the records of a saved history, and checks at the end that they were whole.
struct Records<R> {
    input: R,
    digest: ring::digest::Context,
}

impl<R: BufRead> Records<R> {
    fn take(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.input.by_ref().take(length as u64).read_to_end(&mut bytes)?;
        self.digest.update(&bytes);
        if bytes.len() < length { Err(damaged("cut short")) } else { Ok(bytes) }
    }

    fn open(input: R) -> Result<Self> {
        let mut records = Self { input, digest: ring::digest::Context::new(&ring::digest::SHA256) };
        if records.take(MARK.len()).ok().as_deref() != Some(MARK) {
            let error = Error::new("it is neither a saved history nor a bundle");
            return Err(error.hint("make one with `nodescope history -w FILE` or `nodescope bundle`; the output of -o json cannot be read back"));
        }
        match &records.take(VERSION.len())?[..] {
            VERSION => Ok(records),
            b"1\r" => Err(damaged("damaged: its line ends were converted")),
            _ => Err(Error::new("it is from a newer nodescope").hint("upgrade nodescope")),
        }
    }

    /// `None` after the last.
    fn next(&mut self) -> Result<Option<Record>> {
        loop {
            let mut length = self.take(1)?;
            while length.last().is_some_and(|byte| byte & 0x80 != 0) && length.len() < 5 {
                length.extend(self.take(1)?);
            }
            let length = prost::decode_length_delimiter(&length[..]).ok().filter(|length| *length <= MAX_REPORT_BYTES);
            let bytes = self.take(length.ok_or_else(|| damaged("damaged"))?)?;
            match SavedHistory::decode(&bytes[..]).map_err(|_| damaged("damaged"))?.record {
                Some(Record::Finished(_)) => {
                    let digest = self.digest.clone().finish();
                    let is_whole =
                        self.take(digest.as_ref().len())? == digest.as_ref() && self.input.fill_buf()?.is_empty();
                    return if is_whole { Ok(None) } else { Err(damaged("damaged: its checksum is wrong")) };
                }
                Some(record) => return Ok(Some(record)),
                None => {}
            }
        }
    }
}

/// The one search that a selection stands for with no cluster. A node's name filters the answers instead.
fn offline_search(selection: &Selection, namespace: &str) -> Result<Search> {
    let matcher = match (&selection.targets[..], &selection.selector) {
        ([TargetName::Pod(name)], _) => Matcher::Named(name.clone()),
        ([TargetName::Workload(kind, name)], _) => Matcher::Workload(*kind, name.clone(), None),
        ([], Some(text)) => Matcher::Labelled(search::parse_selector(text)?),
        ([TargetName::Node(name)], _) => return Ok(Search::of_node(Location::Node(name.clone()))),
        ([], None) => Matcher::All,
        _ => return Err(Error::new("a saved history is read for one target at a time").hint("name one, or none")),
    };
    Ok(Search::of_pods(namespace, matcher))
}

/// The timeline in a saved history, or the part of it that is selected. `narrow` may shorten the time that was saved.
/// With no `namespace`, names are looked for in all.
pub fn from_saved(
    input: impl BufRead,
    selection: &Selection,
    namespace: Option<&str>,
    narrow: impl Fn(Window) -> Options,
) -> Result<History> {
    let mut records = Records::open(input)?;
    let Some(Record::Window(saved)) = records.next()? else { return Err(damaged("damaged")) };
    let saved = Window { since: timestamp(saved.since_ms), until: timestamp(saved.until_ms) };
    let options = narrow(saved);
    let window = Window { since: options.window.since.max(saved.since), until: options.window.until.min(saved.until) };
    let mut search = offline_search(selection, namespace.unwrap_or_default())?;
    let wanted_node = search.nodes.first().cloned();
    let container = selection.container.as_deref();
    let mut answers = Vec::<Answer<TimelineReader>>::new();
    let mut is_wanted = false;
    while let Some(record) = records.next()? {
        match record {
            Record::Answer(response) => {
                if let Some(source) = &response.source {
                    let location = Location::Node(source.node.clone());
                    is_wanted = wanted_node.as_ref().is_none_or(|wanted| *wanted == location);
                    if saved_whole_node(&search, namespace, source.is_whole_node) {
                        search = Search {
                            events: search.events,
                            missing: search.missing,
                            ..Search::of_node(location.clone())
                        };
                    }
                    if is_wanted && search.pods.is_none() && !search.nodes.contains(&location) {
                        search.nodes.push(location.clone());
                    }
                    answers.extend(
                        is_wanted.then(|| Answer::new(location, TimelineReader::new(window, search.resolution))),
                    );
                }
                if let Some(answer) = answers.last_mut().filter(|_| is_wanted) {
                    answer.add(response, &search, container);
                }
            }
            Record::Event(event) if namespace.is_none_or(|name| name == event.namespace) => search.events.push(event),
            Record::Missing(cause) => search.missing.push(cause),
            Record::Event(_) | Record::Window(_) | Record::Finished(_) => {}
        }
    }
    if window.since > window.until {
        return Err(Error::new(format!("it has only the time from {:.0} to {:.0}", saved.since, saved.until))
            .hint("give times within that, or none"));
    }
    if let (Some(node), []) = (&wanted_node, &answers[..]) {
        return Err(Error::new(format!("it has nothing of node {}", node.node().unwrap_or_default()))
            .hint("name no target to see what it has"));
    }
    let mut history = History::new(window);
    history.add(&search, List { items: answers, errors: Vec::new() }, container)?;
    history.arrange(options);
    Ok(history)
}

/// With nothing selected, the history of a node is shown as that of a node, and not as that of its pods.
fn saved_whole_node(search: &Search, namespace: Option<&str>, is_whole_node: bool) -> bool {
    is_whole_node && namespace.is_none() && search.pods.is_some() && matches!(search.matcher, Matcher::All)
}

#[cfg(test)]
mod tests {
    use nodescope_fuzz::fuzz;
    use nodescope_proto::v1::HistorySource;

    use super::*;

    fn sample() -> Vec<u8> {
        let mut bytes = [MARK, VERSION].concat();
        append(&mut bytes, Record::Window(SavedWindow { since_ms: 0, until_ms: 5000 }));
        let source = HistorySource { node: "n".into(), now_ms: 5000, is_whole_node: true, ..Default::default() };
        append(&mut bytes, Record::Answer(ReadHistoryResponse { source: Some(source), ..Default::default() }));
        append(&mut bytes, Record::Finished(true));
        seal(&mut bytes);
        bytes
    }

    fn read(bytes: &[u8]) -> Result<History> {
        from_saved(bytes, &Selection::default(), None, |window| Options { window, unfolded: false })
    }

    #[test]
    fn fuzz_saved_histories() {
        let whole = sample();
        assert_eq!(read(&whole).unwrap().timeline.items.len(), 1);
        assert!((0..whole.len()).all(|length| read(&whole[..length]).is_err()));
        fuzz([&whole]).bytes(|bytes| assert_eq!(read(bytes).is_ok(), bytes == whole));
    }
}
