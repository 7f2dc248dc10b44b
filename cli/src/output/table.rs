//! Aligned columns, in the manner of kubectl.

use std::{borrow::Cow, fmt};

use anstyle::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::text;

/// A line is left to wrap rather than cut its last column shorter than this.
const LEAST_ROOM: usize = 32;

/// One value. It is always escaped, and shows as `-` if it is empty.
pub struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub fn styled(value: impl ToString, style: Style) -> Self {
        let value = value.to_string();
        Self { text: if value.is_empty() { "-".into() } else { text::escape(&value).into_owned() }, style }
    }

    pub fn new(value: impl ToString) -> Self {
        Self::styled(value, Style::new())
    }

    pub fn maybe(value: Option<impl ToString>) -> Self {
        Self::new(value.map(|value| value.to_string()).unwrap_or_default())
    }
}

pub struct Table {
    rows: Vec<Vec<Cell>>,
    hidden: Vec<&'static str>,
    width: Option<usize>,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self { rows: vec![headings.iter().map(Cell::new).collect()], hidden: Vec::new(), width: None }
    }

    /// Leaves out the column with this heading, unless `shown`.
    pub fn show_if(mut self, heading: &'static str, shown: bool) -> Self {
        self.hidden.extend((!shown).then_some(heading));
        self
    }

    /// Cuts the last column, so that lines fit this width.
    pub fn cut_to(self, width: Option<usize>) -> Self {
        Self { width, ..self }
    }

    pub fn rows<R: Into<Vec<Cell>>>(mut self, rows: impl IntoIterator<Item = R>) -> Self {
        self.rows.extend(rows.into_iter().map(Into::into));
        self
    }
}

fn cut(text: &str, room: usize) -> Cow<'_, str> {
    if text.len() <= room || text.width() <= room {
        return text.into();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < room
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width =
            |column: usize| self.rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.text.width()).max();
        let headings = self.rows.iter().take(1).flatten().enumerate();
        let shown = headings.filter(|(_, heading)| !self.hidden.contains(&heading.text.as_str()));
        let columns: Vec<_> = shown.map(|(column, _)| (column, width(column).unwrap_or(0))).collect();
        let last = columns.last().map(|&(column, _)| column);
        let before_last: usize = columns.iter().rev().skip(1).map(|(_, width)| width + 2).sum();
        let room = self.width.map(|width| width.saturating_sub(before_last).max(LEAST_ROOM));
        for row in &self.rows {
            let mut padding = 0;
            for &(column, width) in &columns {
                let Some(Cell { text, style }) = row.get(column) else { continue };
                let text = room.filter(|_| Some(column) == last).map_or(text.into(), |room| cut(text, room));
                write!(f, "{}{style}{text}{style:#}", " ".repeat(padding))?;
                padding = width.saturating_sub(text.width()) + 2;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_displayed_width() {
        let rows = [["日本", "x", ""], ["a\tb", "y", "last"]].map(|row| row.map(Cell::new));
        let table = Table::new(&["N", "HIDDEN", "END"]).show_if("HIDDEN", false).rows(rows);
        assert_eq!(table.to_string(), "N     END\n日本  -\na\\tb  last\n");
    }

    #[test]
    fn only_the_last_column_is_cut_and_never_to_nothing() {
        let long = "x".repeat(40);
        let rows = || [[Cell::new(1), Cell::new(format!("{long}日本"))], [Cell::new(2), Cell::new("sh")]];
        for (width, shown) in
            [(49, format!("{long}日本")), (48, format!("{long}日…")), (1, format!("{}…", &long[..31]))]
        {
            let table = Table::new(&["PID", "COMMAND"]).rows(rows()).cut_to(Some(width));
            assert_eq!(table.to_string(), format!("PID  COMMAND\n1    {shown}\n2    sh\n"));
        }
    }
}
