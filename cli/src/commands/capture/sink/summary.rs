//! `--summary`: prints the conversations and the failed DNS lookups when the capture ends.

use std::net::IpAddr;

use nodescope_client::{capture::Batch, error::Result};
use nodescope_proto::units;
use serde::Serialize;

use super::{Consumer, catalog::Catalog};
use crate::{
    commands::capture::{
        decode::{
            conversations::{Conversations, Counts, Endpoint, FailedLookup, MOST_TRACKED},
            decode,
        },
        options::Capture,
    },
    output,
    output::{Cell, Format, SHORTEN_FIRST, Table, TableStyle},
};

/// A limit for the text form only. JSON has every row.
const ROWS_SHOWN: usize = 50;

#[derive(Serialize)]
struct Peer<'a> {
    address: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a String>,
}

#[derive(Serialize)]
struct Row<'a> {
    protocol: &'static str,
    client: Peer<'a>,
    server: Peer<'a>,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    conversations: Vec<Row<'a>>,
    failed_dns_lookups: Vec<FailedLookup>,
    untracked_packets: u64,
    /// The capture was narrowed, and has lookups but not one answer.
    dns_answers_may_be_hidden: bool,
}

pub struct Summary {
    format: Format,
    is_narrowed: bool,
    conversations: Conversations,
}

impl Summary {
    pub fn new(options: &Capture) -> Self {
        Self { format: options.output, is_narrowed: options.is_narrowed(), conversations: Conversations::default() }
    }
}

fn more(rows: usize) -> String {
    if rows > ROWS_SHOWN { format!("and {} more; -o json lists all\n", rows - ROWS_SHOWN) } else { String::new() }
}

fn text(report: &Report, catalog: &Catalog) -> String {
    let fault = |count: u64| if count > 0 { Cell::styled(count, output::BAD) } else { Cell::new(count) };
    let peer = |peer: &Peer| Cell::new(catalog.endpoint(peer.address, peer.port));
    let headings = [
        "PROTOCOL",
        "CLIENT",
        "SERVER",
        "CONNECTIONS",
        "PACKETS",
        "SENT",
        "RECEIVED",
        "RETRANSMISSIONS",
        "RESETS",
        "UNANSWERED-SYNS",
    ];
    let style = TableStyle { width: output::terminal_width(), ..TableStyle::default() };
    let table = Table::new(&headings)
        .styled(style, &["SENT", "RECEIVED", SHORTEN_FIRST, "PACKETS", "CONNECTIONS"])
        .with_rest_in("-o json")
        .rows(report.conversations.iter().take(ROWS_SHOWN).map(|Row { protocol, client, server, counts }| {
            [
                Cell::new(protocol),
                peer(client),
                peer(server),
                Cell::new(counts.connections),
                Cell::new(counts.packets),
                Cell::new(units::bytes(counts.bytes_sent)),
                Cell::new(units::bytes(counts.bytes_received)),
                fault(counts.retransmissions),
                output::requests::by_side(counts.resets_by_client, counts.resets_by_server),
                fault(counts.unanswered_syns),
            ]
        }));
    let mut text = format!("{table}{}", more(report.conversations.len()));
    if !report.failed_dns_lookups.is_empty() {
        let rows = report.failed_dns_lookups.iter().take(ROWS_SHOWN).map(|lookup| {
            let client = catalog.endpoint(lookup.client, None);
            [&lookup.name, &lookup.kind, &lookup.result, &client, &lookup.count.to_string()].map(Cell::new)
        });
        let table = Table::new(&["FAILED-DNS-LOOKUP", "TYPE", "RESULT", "CLIENT", "COUNT"]).rows(rows);
        text += &format!("\n{table}{}", more(report.failed_dns_lookups.len()));
    }
    if report.dns_answers_may_be_hidden {
        text += "no DNS answer was captured at all: check that the filter, -i and -Q let answers through\n";
    }
    if report.untracked_packets > 0 {
        let packets = units::count(report.untracked_packets, "packet");
        text += &format!("\n{packets} went uncounted, past the limit of {MOST_TRACKED} conversations or lookups\n");
    }
    text
}

impl Consumer for Summary {
    fn packets(&mut self, catalog: &Catalog, batch: &Batch) -> Result<usize> {
        for packet in batch.packets() {
            let link_type = catalog.interface(batch.source, packet.interface)?.1.link_type;
            let decoded = decode(link_type, packet.data, packet.wire_length as usize);
            self.conversations.add(
                (batch.source, packet.interface, packet.is_outgoing()),
                &decoded,
                packet.wire_length,
            );
        }
        Ok(batch.blocks.len())
    }

    fn finish(&mut self, catalog: &Catalog) -> Result<()> {
        let peer = |(address, port): Endpoint| Peer { address, port, name: catalog.names.get(&address) };
        let rows = self.conversations.worst_first().into_iter();
        let failed_dns_lookups = self.conversations.failed_lookups();
        let only_queries = !failed_dns_lookups.is_empty() && !self.conversations.saw_dns_answer;
        let report = Report {
            conversations: rows
                .map(|((protocol, client, server), counts)| Row {
                    protocol,
                    client: peer(client),
                    server: peer(server),
                    counts,
                })
                .collect(),
            failed_dns_lookups,
            dns_answers_may_be_hidden: self.is_narrowed && only_queries,
            untracked_packets: self.conversations.untracked,
        };
        match self.format {
            Format::Data(syntax) => syntax.print(&report),
            Format::Text => output::print(text(&report, catalog)),
        }
    }
}
