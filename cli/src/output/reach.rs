//! The report on a connection test.

use nodescope_client::{
    reach::{Discard, Dropped, Report, Status, Step},
    target::Target,
};
use nodescope_proto::{json::word, units::count};

use super::{BAD, GOOD, WARNING, layout, snoop::flow_words, text::escape};

/// How many lines of a step the text form shows. The search list is at most about this long.
const SHOWN_DETAILS: usize = 36;

fn place(node: &str, pod: &Option<String>) -> String {
    pod.as_ref().map_or_else(|| format!("on {}", Target::node(node)), |pod| format!("in pod {pod}"))
}

fn drop_words(Dropped { node, pod, first, packets }: &Dropped) -> String {
    format!(
        "{}, the kernel dropped {} for {}: {}",
        place(node, pod),
        count(*packets, "packet"),
        first.reason,
        flow_words(first)
    )
}

fn rule_words(Discard { node, pod, rule, busy, confirmed }: &Discard) -> String {
    let packets = count(rule.new_packets, "packet");
    let busy = if *busy { ", and was rising before the test, so not all were the test's" } else { "" };
    let doubt = if *confirmed { "" } else { "; they may be other traffic's" };
    let place = place(node, pod);
    format!("{place}, {} {} `{}` ({}) discarded {packets}{busy}{doubt}", rule.table, rule.chain, rule.rule, rule.tool)
}

pub fn text(report: &Report) -> String {
    let protocol = word(report.evidence.protocol);
    let mut text = layout::heading(format_args!("from {} to {}, by {protocol}", report.source, report.destination));
    for Step { step, status, summary, details, .. } in &report.steps {
        let style = match status {
            Status::Ok => GOOD,
            Status::Failed => BAD,
            Status::Unknown => WARNING,
            Status::Skipped => Default::default(),
        };
        text += &format!("  {:11}{style}{:9}{style:#}{}\n", word(step), word(status), escape(summary));
        let more = details.len().checked_sub(SHOWN_DETAILS + 1).map(|left| format!("… and {} more", left + 1));
        let lines = details.iter().take(SHOWN_DETAILS).chain(&more);
        text.extend(lines.map(|line| format!("{:24}{}\n", "", escape(line))));
    }
    text += &format!("\n{}", layout::heading(&report.summary));
    text.extend(report.evidence.drops.iter().map(|drop| format!("dropped: {}\n", escape(&drop_words(drop)))));
    text.extend(report.evidence.firewall.iter().map(|rule| format!("firewall: {}\n", escape(&rule_words(rule)))));
    text
}
