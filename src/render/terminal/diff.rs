//! `diff` on a terminal.

use std::io;

use super::Screen;
use crate::analysis::diff::DiffResult;
use crate::render::diff::tables;

const ROWS: usize = 4;

pub fn write(result: &DiffResult, screen: &mut Screen) -> io::Result<()> {
    screen.sentences(&result.findings)?;
    tables(result).into_iter().try_for_each(|table| screen.table(table, ROWS))
}
