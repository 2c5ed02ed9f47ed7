//! A typed table, as the page's template takes it.

use serde::Serialize;

use crate::analysis::table::{ColumnType, Table};
use crate::render::cells;
use crate::signature::short_names;
use crate::text::{printable, shorten, shorten_apart};

/// A longer table of a chart's values is left out of print.
const PRINTED_ROWS: usize = 16;
const SHORT_NAME: usize = 90;
/// Few signatures are longer, and a page must stay small whatever a trace holds.
const WHOLE_NAME: usize = 3000;

#[derive(Serialize)]
pub struct HtmlTable {
    caption: String,
    headers: Vec<HtmlCell>,
    rows: Vec<Vec<HtmlCell>>,
    is_short: bool,
}

#[derive(Serialize)]
pub struct HtmlCell {
    content: String,
    /// What a click opens, if `content` is a short form.
    whole: Option<String>,
    /// Text is set left, and numbers right.
    is_text: bool,
}

/// Names that are shown together, and stay distinct.
pub fn name_cells(names: &[&str]) -> Vec<HtmlCell> {
    let mut cells = Vec::new();
    for (short, &name) in shorten_apart(&short_names(names), names, SHORT_NAME).iter().zip(names) {
        let whole = (short != name).then(|| printable(&shorten(name, WHOLE_NAME)).into_owned());
        cells.push(HtmlCell { content: printable(short).into_owned(), whole, is_text: true });
    }
    cells
}

impl HtmlTable {
    pub fn new(table: &Table) -> Self {
        let table = table.clone().without_empty_columns();
        let mut headers = Vec::new();
        let mut rows: Vec<Vec<HtmlCell>> = (0..table.row_count()).map(|_| Vec::new()).collect();
        for column in table.columns() {
            let is_text = column.column_type() == ColumnType::Text;
            headers.push(HtmlCell { content: column.name().into(), whole: None, is_text });
            let texts = cells::of(column);
            let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
            for (row, cell) in rows.iter_mut().zip(name_cells(&texts)) {
                row.push(HtmlCell { is_text, ..cell });
            }
        }
        let is_short = rows.len() <= PRINTED_ROWS;
        Self {
            caption: printable(&shorten(table.name(), 200)).into_owned(),
            headers,
            rows,
            is_short,
        }
    }
}
