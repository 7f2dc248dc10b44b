//! The lines of a log, as text or as JSON.

use std::collections::HashMap;

use anstyle::{AnsiColor, Style};
use base64::{Engine, prelude::BASE64_STANDARD};
use nodescope_client::{
    error::Result,
    listing::OnNode,
    logs::{Lines, Log, bytes_of},
};
use nodescope_proto::v1::LogLine;
use serde::Serialize;

use super::{BAD, Format, text::escape};

const SOURCE_COLOURS: [AnsiColor; 6] =
    [AnsiColor::Cyan, AnsiColor::Green, AnsiColor::Magenta, AnsiColor::Yellow, AnsiColor::Blue, AnsiColor::BrightRed];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonLine {
    #[serde(flatten)]
    line: OnNode<LogLine>,
    /// The exact bytes, where `message` is not just those.
    #[serde(skip_serializing_if = "Option::is_none")]
    message_base64: Option<String>,
}

pub struct LineWriter {
    format: Format,
    /// Whether a line starts with its time.
    pub show_times: bool,
    /// Whether text is the log's own bytes. Otherwise control characters are escaped.
    pub keep_bytes: bool,
    /// Whether sources, and the pod that an OOM kill hit, are coloured.
    pub colour: bool,
    /// By their labels, the order in which they first had a line.
    sources: HashMap<String, usize>,
    names_oom_victims: bool,
    /// The last line had no newline in the log. It gets one only if another line follows.
    owes_newline: bool,
}

impl LineWriter {
    /// The kernel's log and the journal are laid out for reading, with times. Other logs keep their own bytes.
    pub fn new(log: &Log, format: Format) -> Self {
        let is_laid_out = matches!(log, Log::Kernel | Log::Unit(_));
        Self {
            format,
            show_times: is_laid_out,
            keep_bytes: !is_laid_out,
            colour: false,
            sources: HashMap::new(),
            names_oom_victims: *log == Log::Kernel,
            owes_newline: false,
        }
    }

    /// The line's time and a space, or nothing.
    fn time(&self, line: &LogLine) -> String {
        line.time.as_ref().filter(|_| self.show_times).map(|time| format!("{} ", escape(time))).unwrap_or_default()
    }

    fn escaped(&self, line: &LogLine) -> String {
        let time = self.time(line);
        // Tabs are harmless, and stack traces are full of them.
        let message = line.message.split('\t').map(escape).collect::<Vec<_>>().join("\t");
        let Some(victim) = line.owner.as_ref().filter(|_| self.names_oom_victims) else {
            return format!("{time}{message}\n");
        };
        let mut name = victim.pod_label();
        if !victim.container.is_empty() {
            name += &format!(", container {}", victim.container);
        }
        let style = if self.colour { BAD } else { Style::new() };
        format!("{time}{style}[pod {}]{style:#} {message}\n", escape(&name))
    }

    /// Each source gets the next colour, so the first six all differ.
    fn prefix(&mut self, label: &str) -> String {
        let count = self.sources.len();
        let index = *self.sources.entry(label.into()).or_insert(count);
        let style = if self.colour { SOURCE_COLOURS[index % SOURCE_COLOURS.len()].on_default() } else { Style::new() };
        format!("{style}{label}{style:#} ")
    }

    /// `label` goes before each line of text, where lines come from several targets.
    pub fn render(&mut self, lines: Lines, label: Option<&str>) -> Result<Vec<u8>> {
        let prefix = label.map(|label| self.prefix(label)).unwrap_or_default();
        let mut out = Vec::new();
        for line in lines.lines {
            match self.format {
                Format::Data(syntax) => {
                    let message_base64 = line.exact.as_ref().map(|bytes| BASE64_STANDARD.encode(bytes));
                    let line = OnNode { node: lines.node.clone(), item: line };
                    out.extend(syntax.line(&JsonLine { line, message_base64 })?.as_bytes());
                }
                Format::Text if self.keep_bytes => {
                    out.extend(self.owes_newline.then_some(b'\n'));
                    out.extend(prefix.as_bytes());
                    out.extend(self.time(&line).as_bytes());
                    out.extend(bytes_of(&line));
                    self.owes_newline = line.unterminated && label.is_none();
                    out.extend((!self.owes_newline).then_some(b'\n'));
                }
                Format::Text => {
                    out.extend(prefix.as_bytes());
                    out.extend(self.escaped(&line).as_bytes());
                }
            }
        }
        Ok(out)
    }
}
