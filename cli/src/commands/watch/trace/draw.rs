//! A tree as lines of text.

use std::collections::BTreeSet;

use anstyle::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::tree::{Health, Node, Warning};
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

/// Replicas tend to fail alike, and then one explanation serves for all.
fn fails_alike(a: &Node, b: &Node) -> bool {
    let warnings =
        |node: &Node| node.warnings.iter().map(|it| (it.reason.clone(), it.message.clone())).collect::<BTreeSet<_>>();
    !a.reasons.is_empty() && a.reasons == b.reasons && warnings(a) == warnings(b)
}

fn remarks(node: &Node) -> impl Iterator<Item = (Style, String)> {
    let warning = |warning: &Warning| {
        let time = warning.time.parse::<jiff::Timestamp>().map(|time| time.strftime(" %b %d %H:%M:%SZ").to_string());
        let count = if warning.count > 1 { format!(" ×{}", warning.count) } else { String::new() };
        let said = node.reasons.iter().any(|reason| reason.contains(&warning.message));
        let message = if said { String::new() } else { format!(": {}", warning.message) };
        (WARNING, format!("! Warning {}{count}{}{message}", warning.reason, time.unwrap_or_default()))
    };
    let reasons = node.reasons.iter().map(|reason| (Style::new(), reason.clone()));
    let details = node.details.iter().map(|detail| (Style::new().dimmed(), detail.clone()));
    reasons.chain(details).chain(node.warnings.iter().map(warning))
}

fn add(node: &Node, above: Option<&Node>, name: &str, lead: &str, below: &str, lines: &mut Vec<Line>) {
    let (mark, style) = match node.health {
        Health::Ready => ('✓', GOOD),
        Health::NotReady => ('…', WARNING),
        Health::Failed => ('✗', BAD),
    };
    let inside = format!("{below}{}", if node.children.is_empty() { "    " } else { "│   " });
    let repeats = above.is_some_and(|above| fails_alike(above, node));
    let text = format!("{mark} {name}: {}{}", node.summary, if repeats { ", as above" } else { "" });
    lines.push(Line::new(lead, &inside, style, &text));
    let hanging = format!("{inside}  ");
    lines.extend(remarks(node).filter(|_| !repeats).map(|(style, text)| Line::new(&inside, &hanging, style, &text)));
    for (index, child) in node.children.iter().enumerate() {
        let (branch, trunk) = if index + 1 == node.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let name = match child.identity.namespace == node.identity.namespace {
            true => format!("{} {}", child.identity.kind, child.identity.name),
            false => child.identity.to_string(),
        };
        let above = node.children[..index].last();
        add(child, above, &name, &format!("{below}{branch}"), &format!("{below}{trunk}"), lines);
    }
}

pub fn lines(root: &Node) -> Vec<Line> {
    let mut lines = Vec::new();
    add(root, None, &root.identity.to_string(), "", "", &mut lines);
    lines
}
