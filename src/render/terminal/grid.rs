//! Tables that fit a terminal.

use std::fmt;

use comfy_table::{CellAlignment, presets};

use crate::analysis::table::{ColumnType, Table};
use crate::render::cells::{self, TimeUnit};
use crate::text::{printable, shorten};

const WIDTH_WITHOUT_TERMINAL: usize = 120;
const PADDING: usize = 2;
const NARROWEST_TEXT: usize = 24;

pub fn terminal_width() -> usize {
    let columns = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured =
        || terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| width.0.into());
    columns.or_else(measured).unwrap_or(WIDTH_WITHOUT_TERMINAL)
}

/// Shows a table under its name, if it has one.
pub struct Grid {
    table: Table,
    unit: TimeUnit,
}

impl Grid {
    pub fn in_millis(table: Table) -> Self {
        Self { table, unit: TimeUnit::Millis }
    }

    pub fn in_micros(table: Table) -> Self {
        Self { table, unit: TimeUnit::Micros }
    }

    fn is_text(&self, column: usize) -> bool {
        self.table.columns()[column].column_type() == ColumnType::Text
    }

    /// Each column's cells, with the widest column of text cut so that the table fits.
    fn fitted_cells(&self) -> Vec<Vec<String>> {
        let mut columns = Vec::new();
        let mut widths = Vec::new();
        for column in self.table.columns() {
            let cells = cells::of(column, self.unit);
            let lengths = cells.iter().map(|cell| cell.chars().count());
            widths.push(lengths.fold(column.name().len(), usize::max));
            columns.push(cells);
        }
        let texts = (0..columns.len()).filter(|&column| self.is_text(column));
        if let Some(widest) = texts.max_by_key(|&column| widths[column]) {
            let others = widths.iter().sum::<usize>() - widths[widest] + PADDING * widths.len();
            let room = terminal_width().saturating_sub(others).max(NARROWEST_TEXT);
            for cell in &mut columns[widest] {
                *cell = shorten(cell, room);
            }
        }
        columns
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.table.name().is_empty() {
            writeln!(f, "{}", printable(self.table.name()))?;
        }
        let columns = self.fitted_cells();
        let mut drawn = comfy_table::Table::new();
        drawn
            .load_style(presets::NOTHING)
            .set_header(self.table.columns().iter().map(|column| column.name()));
        for row in 0..self.table.row_count() {
            drawn.add_row(columns.iter().map(|cells| &cells[row]));
        }
        for (index, column) in drawn.column_iter_mut().enumerate() {
            let alignment =
                if self.is_text(index) { CellAlignment::Left } else { CellAlignment::Right };
            column.set_padding((PADDING as u16, 0)).set_cell_alignment(alignment);
        }
        writeln!(f, "{}", drawn.trim_fmt())
    }
}
