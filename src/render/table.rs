//! Tables that fit a terminal.

use std::fmt;

use comfy_table::{CellAlignment, presets};

use super::text::{printable, shorten};

const WIDTH_WITHOUT_TERMINAL: usize = 120;
const NARROWEST_TEXT: usize = 24;

pub fn terminal_width() -> usize {
    let columns = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured =
        || terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| width.0.into());
    columns.or_else(measured).unwrap_or(WIDTH_WITHOUT_TERMINAL)
}

pub struct Table {
    headers: Vec<&'static str>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A header that starts with `<` is of a column of text, which is set left and cut to fit.
    pub fn new(headers: &[&'static str]) -> Self {
        Self { headers: headers.to_vec(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| printable(&cell).into_owned()).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_text = |column: &usize| self.headers[*column].starts_with('<');
        let width = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).fold(self.headers[column].len(), usize::max)
        };
        let columns = 0..self.headers.len();
        let widest_text = columns.clone().filter(is_text).max_by_key(|&column| width(column));
        let others: usize = columns
            .filter(|&column| Some(column) != widest_text)
            .map(|column| width(column) + 2)
            .sum();
        let room = terminal_width().saturating_sub(others + 2).max(NARROWEST_TEXT);

        let mut table = comfy_table::Table::new();
        table
            .load_style(presets::NOTHING)
            .set_header(self.headers.iter().map(|header| header.trim_start_matches('<')));
        for row in &self.rows {
            table.add_row(row.iter().enumerate().map(|(column, cell)| {
                shorten(cell, if Some(column) == widest_text { room } else { usize::MAX })
            }));
        }
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((2, 0)).set_cell_alignment(if is_text(&index) {
                CellAlignment::Left
            } else {
                CellAlignment::Right
            });
        }
        writeln!(f, "{}", table.trim_fmt())
    }
}
