//! Full-screen displays, drawn with ratatui on the terminal's alternate screen.
//!
//! This only makes the escape sequences. The caller writes them, so that a terminal that has stopped reading need not
//! stall the program.

use anstyle::{Color, Effects};
use crossterm::{cursor, queue, terminal};
use nodescope_client::error::Result;
use ratatui::{
    backend::{Backend, CrosstermBackend},
    buffer::{Buffer, Cell},
    layout::{Constraint, Rect},
    style::{Modifier, Style},
    text::Span,
    widgets,
    widgets::{Row, Widget},
};

use super::table::{GAP, Table};

/// For a terminal that does not say its size.
const DEFAULT_AREA: Rect = Rect::new(0, 0, 80, 24);

/// The whole terminal.
pub fn area() -> Rect {
    match terminal::size() {
        Ok((columns @ 1.., rows @ 1..)) => Rect::new(0, 0, columns, rows),
        _ => DEFAULT_AREA,
    }
}

/// Switches to the alternate screen.
pub fn enter() -> Result<Vec<u8>> {
    let mut out = Vec::new();
    queue!(out, terminal::EnterAlternateScreen, terminal::DisableLineWrap, cursor::Hide)?;
    Ok(out)
}

/// Gives the terminal back as it was before [`enter`].
pub fn leave() -> Result<Vec<u8>> {
    let mut out = Vec::new();
    queue!(out, cursor::Show, terminal::EnableLineWrap, terminal::LeaveAlternateScreen)?;
    Ok(out)
}

/// Paints every cell, and not only those that changed, since a warning or a typed key may have been written over any.
pub fn paint(frame: &Buffer) -> Result<Vec<u8>> {
    let mut unknown = Cell::default();
    unknown.modifier = Modifier::HIDDEN;
    let mut out = Vec::new();
    CrosstermBackend::new(&mut out).draw(Buffer::filled(frame.area, unknown).diff(frame).into_iter())?;
    queue!(out, cursor::MoveTo(0, 0))?;
    Ok(out)
}

/// Text in one of the styles of the other output. It is plain where the user wants no colour.
pub fn span<'a>(text: impl Into<std::borrow::Cow<'a, str>>, style: anstyle::Style, colour: bool) -> Span<'a> {
    if !colour {
        return Span::raw(text);
    }
    let mut converted = Style::new();
    if let Some(Color::Ansi(ansi)) = style.get_fg_color() {
        converted = converted.fg(ratatui::style::Color::Indexed(anstyle::Ansi256Color::from_ansi(ansi).index()));
    }
    for (effect, modifier) in [(Effects::BOLD, Modifier::BOLD), (Effects::DIMMED, Modifier::DIM)] {
        if style.get_effects().contains(effect) {
            converted = converted.add_modifier(modifier);
        }
    }
    Span::styled(text, converted)
}

/// Draws the columns that fit whole, since part of a number is another number.
pub fn draw_table(table: &Table, area: Rect, frame: &mut Buffer, colour: bool) {
    let mut room = usize::from(area.width) + GAP;
    let fits = |width: &usize| room.checked_sub(width + GAP).inspect(|rest| room = *rest).is_some();
    let widths = Vec::from_iter(table.widths().take_while(fits).map(|width| Constraint::Length(width as u16)));
    let rows = table.styled_rows().take(area.height.into());
    let rows =
        rows.map(|cells| Row::new(cells.into_iter().take(widths.len()).map(|(text, style)| span(text, style, colour))));
    widgets::Table::new(Vec::from_iter(rows), widths).column_spacing(GAP as u16).render(area, frame);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::table;

    #[test]
    fn a_column_that_does_not_fit_whole_is_left_out() {
        let table = Table::new(&["N", "MEM", "PIDS"]).rows([["網", "157Mi", "20"].map(table::Cell::new)]);
        for lines in
            [["N   MEM    PIDS", "網  157Mi  20  "], ["N   MEM       ", "網  157Mi     "], ["N       ", "網      "]]
        {
            let expected = Buffer::with_lines(lines);
            let mut frame = Buffer::empty(expected.area);
            draw_table(&table, frame.area, &mut frame, false);
            assert_eq!(frame, expected);
        }
    }
}
