//! Prints what many targets have answered, reports those that failed, and gives the exit status.

use std::io::{BufWriter, Write};

use nodescope_client::{
    error::Result,
    listing::{List, Listing},
    target::Failure,
};
use serde::Serialize;

use super::{Format, Syntax, table::Table, text, write_failed};
use crate::status::FAILED;

const BUFFER_BYTES: usize = 64 << 10;

/// Returns the exit status.
pub fn report_failures(failures: &[Failure]) -> u8 {
    failures.iter().for_each(|failure| super::error(&failure.error));
    if failures.is_empty() { 0 } else { FAILED }
}

/// Colours are dropped unless standard output is a terminal.
pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, anstream::stdout().lock());
    write(&mut out)?;
    out.flush().map_err(write_failed)
}

/// Writes `{items, errors}` a row at a time, laid out as serde_json would lay out the whole.
fn write_json<T: Serialize + 'static>(out: &mut dyn Write, listing: &Listing<T>) -> Result<()> {
    fn indented(value: &impl Serialize, new_line: &str) -> Result<String> {
        Ok(text::escape_json(serde_json::to_string_pretty(value)?).replace('\n', new_line))
    }
    let mut write = |text: &str| out.write_all(text.as_bytes()).map_err(write_failed);
    write("{\n  \"items\": [")?;
    for (index, row) in listing.rows().enumerate() {
        write(if index == 0 { "\n    " } else { ",\n    " })?;
        write(&indented(&row?, "\n    ")?)?;
    }
    write(if listing.is_empty() { "]" } else { "\n  ]" })?;
    write(&format!(",\n  \"errors\": {}\n}}\n", indented(&listing.failures, "\n  ")?))
}

fn write_yaml<T: Serialize + 'static>(out: &mut dyn Write, listing: &Listing<T>) -> Result<()> {
    let mut write = |text: &str| out.write_all(text.as_bytes()).map_err(write_failed);
    let indented = |yaml: String| String::from_iter(yaml.lines().map(|line| format!("  {line}\n")));
    write(if listing.is_empty() { "items: []\n" } else { "items:\n" })?;
    for row in listing.rows() {
        write(&format!("- {}", &indented(Syntax::Yaml.document(&row?)?).trim_start()))?;
    }
    write(&format!("errors:\n{}", indented(Syntax::Yaml.document(&listing.failures)?)))
}

fn print_data<T: Serialize + 'static>(listing: &Listing<T>, syntax: Syntax) -> Result<()> {
    to_stdout(|out| if syntax == Syntax::Json { write_json(out, listing) } else { write_yaml(out, listing) })
}

/// Prints the items as JSON or by `table`. With no items there is no table, and `if_empty` is a notice.
pub fn print_list<T: Serialize>(
    list: &List<T>,
    format: Format,
    if_empty: &str,
    table: impl FnOnce(&[T]) -> Table,
) -> Result<u8> {
    match format {
        Format::Data(syntax) => syntax.print(list)?,
        Format::Text if list.items.is_empty() && !list.errors.is_empty() => {}
        Format::Text if list.items.is_empty() => super::notice(if_empty),
        Format::Text => super::print(table(&list.items))?,
    }
    Ok(report_failures(&list.errors))
}

/// As [`print_list`], for a list of any length.
pub fn print_listing<T: Serialize + 'static>(
    listing: &Listing<T>,
    format: Format,
    if_empty: &str,
    write_table: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<u8> {
    match format {
        Format::Data(syntax) => print_data(listing, syntax)?,
        Format::Text if listing.is_empty() && !listing.failures.is_empty() => {}
        Format::Text if listing.is_empty() => super::notice(if_empty),
        Format::Text => to_stdout(write_table)?,
    }
    Ok(report_failures(&listing.failures))
}

/// Writes reports that each take several tables, with a blank line between them.
pub fn write_reports<T: 'static>(out: &mut dyn Write, reports: &Listing<T>, text: impl Fn(&T) -> String) -> Result<()> {
    for (index, report) in reports.rows().enumerate() {
        let gap = if index == 0 { "" } else { "\n" };
        write!(out, "{gap}{}", text(&report?)).map_err(write_failed)?;
    }
    Ok(())
}

/// Prints reports as JSON, or each by `text`.
pub fn print_reports<T: Serialize + 'static>(
    reports: &Listing<T>,
    format: Format,
    text: impl Fn(&T) -> String,
) -> Result<u8> {
    match format {
        Format::Data(syntax) => print_data(reports, syntax)?,
        Format::Text => to_stdout(|out| write_reports(out, reports, text))?,
    }
    Ok(report_failures(&reports.failures))
}
