//! A typed table, as the page's template takes it.

use serde::Serialize;

use crate::analysis::table::{ColumnType, Table};
use crate::render::cells::{self, TimeUnit};
use crate::text::name;

#[derive(Serialize)]
pub struct HtmlTable {
    caption: String,
    headers: Vec<HtmlCell>,
    rows: Vec<Vec<HtmlCell>>,
}

#[derive(Serialize)]
struct HtmlCell {
    content: String,
    /// Text is set left, and numbers right.
    is_text: bool,
}

impl HtmlTable {
    /// Times are in milliseconds.
    pub fn new(table: &Table) -> Self {
        let mut headers = Vec::new();
        let mut rows: Vec<Vec<HtmlCell>> = (0..table.row_count()).map(|_| Vec::new()).collect();
        for column in table.columns() {
            let is_text = column.column_type() == ColumnType::Text;
            headers.push(HtmlCell { content: column.name().into(), is_text });
            for (row, content) in rows.iter_mut().zip(cells::of(column, TimeUnit::Millis)) {
                row.push(HtmlCell { content: name(&content), is_text });
            }
        }
        Self { caption: name(table.name()), headers, rows }
    }
}
