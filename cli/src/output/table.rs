//! Aligned columns, in the manner of kubectl.

use std::fmt;

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::text;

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
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self { rows: vec![headings.iter().map(Cell::new).collect()], hidden: Vec::new() }
    }

    /// Leaves out the column with this heading, unless `shown`.
    pub fn show_if(mut self, heading: &'static str, shown: bool) -> Self {
        self.hidden.extend((!shown).then_some(heading));
        self
    }

    pub fn rows<R: Into<Vec<Cell>>>(mut self, rows: impl IntoIterator<Item = R>) -> Self {
        self.rows.extend(rows.into_iter().map(Into::into));
        self
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width =
            |column: usize| self.rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.text.width()).max();
        let headings = self.rows.iter().take(1).flatten().enumerate();
        let shown = headings.filter(|(_, heading)| !self.hidden.contains(&heading.text.as_str()));
        let columns: Vec<_> = shown.map(|(column, _)| (column, width(column).unwrap_or(0))).collect();
        for row in &self.rows {
            let mut padding = 0;
            for (Cell { text, style }, width) in
                columns.iter().filter_map(|&(column, width)| Some((row.get(column)?, width)))
            {
                write!(f, "{}{style}{text}{style:#}", " ".repeat(padding))?;
                padding = width - text.width() + 2;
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
}
