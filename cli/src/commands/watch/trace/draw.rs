//! A tree as lines of text.

use anstyle::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::tree::{Health, Node};
use crate::output::{BAD, GOOD, WARNING, text::escape};

pub struct Line {
    /// The branches to its left.
    lead: String,
    /// The branches to the left of the rest of it, if it is wrapped.
    hanging: String,
    style: Style,
    text: String,
}

impl Line {
    fn new(lead: &str, hanging: &str, style: Style, text: &str) -> Self {
        Self { lead: lead.into(), hanging: hanging.into(), style, text: escape(text).into() }
    }

    pub fn note(text: &str) -> Self {
        Self::new("", "  ", WARNING, text)
    }

    /// Rows of at most `columns`, each with its width.
    pub fn rows(&self, columns: usize) -> Vec<(String, usize)> {
        let (mut rows, mut rest, mut lead, style) = (Vec::new(), self.text.as_str(), &self.lead, self.style);
        while !rest.is_empty() {
            let mut width = lead.width();
            let overflows = |&(index, c): &(usize, char)| {
                width += c.width().unwrap_or(0);
                width > columns && index > 0
            };
            let end = match rest.char_indices().find(overflows) {
                Some((end, _)) => {
                    rest[..end].rfind(' ').filter(|space| *space > end / 2).map_or(end, |space| space + 1)
                }
                None => rest.len(),
            };
            let (row, after) = rest.split_at(end);
            rows.push((format!("{lead}{style}{row}{style:#}\n"), lead.width() + row.width()));
            (rest, lead) = (after, &self.hanging);
        }
        rows
    }
}

fn add(node: &Node, name: &str, lead: &str, below: &str, lines: &mut Vec<Line>) {
    let (mark, style) = match node.health {
        Health::Ready => ('✓', GOOD),
        Health::NotReady => ('…', WARNING),
        Health::Failed => ('✗', BAD),
    };
    let inside = format!("{below}{}", if node.children.is_empty() { "    " } else { "│   " });
    lines.push(Line::new(lead, &inside, style, &format!("{mark} {name}: {}", node.summary)));
    let mut remark = |style, text: &str| lines.push(Line::new(&inside, &format!("{inside}  "), style, text));
    node.reasons.iter().for_each(|reason| remark(Style::new(), reason));
    node.details.iter().for_each(|detail| remark(Style::new().dimmed(), detail));
    for warning in &node.warnings {
        let time = warning.time.parse::<jiff::Timestamp>().map(|time| time.strftime(" %b %d %H:%M:%SZ").to_string());
        let count = if warning.count > 1 { format!(" ×{}", warning.count) } else { String::new() };
        remark(
            WARNING,
            &format!("! Warning {}{count}{}: {}", warning.reason, time.unwrap_or_default(), warning.message),
        );
    }
    for (index, child) in node.children.iter().enumerate() {
        let (branch, trunk) = if index + 1 == node.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let name = match child.identity.namespace == node.identity.namespace {
            true => format!("{} {}", child.identity.kind, child.identity.name),
            false => child.identity.to_string(),
        };
        add(child, &name, &format!("{below}{branch}"), &format!("{below}{trunk}"), lines);
    }
}

pub fn lines(root: &Node) -> Vec<Line> {
    let mut lines = Vec::new();
    add(root, &root.identity.to_string(), "", "", &mut lines);
    lines
}
