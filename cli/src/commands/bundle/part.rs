//! What became of each file of a bundle.

use nodescope_client::{
    Notice,
    error::{Error, Kind, Result},
};
use serde::Serialize;

use super::files::{BundleFile, Draft, MAX_LOG_LINES};
use crate::output;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Complete,
    /// The node has no such thing, so nothing is lost.
    NotApplicable,
    /// The archive has only some of it.
    Cut,
    /// The archive has none of it.
    Failed,
}

#[derive(Serialize)]
pub struct Part {
    pub file: String,
    command: String,
    pub state: State,
    /// Whether `state` is `Complete`.
    complete: bool,
    /// What `command` would print on standard error: why it failed, or what it left out.
    notices: Vec<String>,
    #[serde(skip)]
    pub content: Vec<u8>,
    #[serde(skip)]
    pub error: Option<Error>,
}

fn without_colours(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

impl Part {
    pub fn new(
        file: &BundleFile,
        command: String,
        draft: Draft,
        mut notices: Vec<Notice>,
        outcome: Result<()>,
    ) -> Self {
        let content = match file {
            BundleFile::SavedHistory => draft.content,
            _ => without_colours(&String::from_utf8_lossy(&draft.content)).into(),
        };
        let mut error = outcome.err();
        if error.is_none() && file.is_log() && std::io::BufRead::lines(&content[..]).count() >= MAX_LOG_LINES as usize {
            let cause = format!("it has reached the limit of {MAX_LOG_LINES} lines, so a later --since is needed");
            error = Some(Error::new(cause));
        }
        let state = match &error {
            None => State::Complete,
            Some(_) if !content.is_empty() => State::Cut,
            Some(error) if file.is_optional() && error.kind == Kind::NotFound => State::NotApplicable,
            Some(_) => State::Failed,
        };
        notices.extend(draft.why_empty.map(|reason| Notice::Info(reason.into())));
        notices.extend(error.clone().map(Notice::Error));
        let notices = without_colours(&String::from_iter(notices.iter().map(output::notice_text)));
        let notices = notices.lines().map(String::from).collect();
        Self { file: file.file_name(), command, state, complete: state == State::Complete, notices, content, error }
    }

    pub fn is_lost(&self) -> bool {
        matches!(self.state, State::Cut | State::Failed)
    }

    pub fn is_in_archive(&self) -> bool {
        matches!(self.state, State::Complete | State::Cut)
    }

    /// Tells the user if it is not all there.
    pub fn report(&self) {
        match (self.state, self.error.clone(), self.notices.first()) {
            (State::NotApplicable, Some(cause), _) => {
                output::notice(format_args!("{} does not apply to this node: {cause}", self.file));
            }
            (_, Some(cause), _) => {
                output::error(&Error { message: format!("{} is left out or cut short: {cause}", self.file), ..cause });
            }
            (_, None, Some(reason)) if self.content.is_empty() => {
                output::warning(format_args!("{} is empty: {reason}", self.file));
            }
            (_, None, _) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_that_the_node_lacks_is_no_loss_and_one_that_is_refused_or_cut_is() {
        let limit = MAX_LOG_LINES as usize;
        for (file, lines, failure, expected) in [
            (BundleFile::KubeletLog, limit - 1, None, State::Complete),
            (BundleFile::KubeletLog, limit, None, State::Cut),
            (BundleFile::KubeletLog, 1, Some(Kind::Other), State::Cut),
            (BundleFile::KubeletLog, 0, Some(Kind::NotFound), State::NotApplicable),
            (BundleFile::Pressure("io"), 0, Some(Kind::NotFound), State::NotApplicable),
            (BundleFile::Pressure("io"), 0, Some(Kind::Forbidden), State::Failed),
            (BundleFile::UnitLog("named".into()), 0, Some(Kind::NotFound), State::Failed),
        ] {
            let draft = Draft { content: "line\n".repeat(lines).into(), why_empty: None };
            let outcome = failure.map_or(Ok(()), |kind| Err(Error::new("no").kind(kind)));
            let part = Part::new(&file, String::new(), draft, Vec::new(), outcome);
            assert_eq!(part.state, expected, "{file:?} {lines}");
            assert_eq!(part.notices.first().is_some_and(|line| line.starts_with("error: ")), !part.complete);
        }
    }
}
