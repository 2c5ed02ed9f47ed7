//! `diff` on a terminal.

use std::io::{self, Write};

use super::grid::Grid;
use crate::analysis::diff::DiffResult;
use crate::render::diff::tables;
use crate::text::printable;

pub fn write(result: &DiffResult, top: usize, out: &mut dyn Write) -> io::Result<()> {
    for finding in &result.findings {
        writeln!(out, "{}", printable(finding))?;
    }
    for table in tables(result, top) {
        write!(out, "\n{}", Grid::in_millis(table))?;
    }
    Ok(())
}
