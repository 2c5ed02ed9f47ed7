//! CSV in which no cell becomes a formula.

use std::io::{self, Write};

use super::text::printable;
use crate::model::Nanos;

pub struct Csv<'a>(csv::Writer<&'a mut dyn Write>);

/// Anything that can stand in a cell.
pub trait Cell {
    fn cell(&self) -> String;
}

impl Cell for str {
    /// Spreadsheets show a cell that starts with an apostrophe as text.
    fn cell(&self) -> String {
        let guard = if self.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        format!("{guard}{}", printable(self))
    }
}

impl Cell for String {
    fn cell(&self) -> String {
        self.as_str().cell()
    }
}

impl Cell for Nanos {
    fn cell(&self) -> String {
        self.micros_text()
    }
}

impl<T: Cell> Cell for Option<T> {
    fn cell(&self) -> String {
        self.as_ref().map(Cell::cell).unwrap_or_default()
    }
}

macro_rules! plain_cells {
    ($($type:ty),*) => {$(
        impl Cell for $type {
            fn cell(&self) -> String {
                format!("{self:?}")
            }
        }
    )*};
}

plain_cells!(bool, u32, u64, usize, f64);

impl<'a> Csv<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self(csv::WriterBuilder::new().flexible(true).from_writer(out))
    }

    /// `names` is separated by commas.
    pub fn header(&mut self, names: &str) -> io::Result<()> {
        self.write(names.split(',').map(String::from))
    }

    pub fn row(&mut self, cells: &[&dyn Cell]) -> io::Result<()> {
        self.write(cells.iter().map(|cell| cell.cell()))
    }

    fn write(&mut self, cells: impl Iterator<Item = String>) -> io::Result<()> {
        // The library's own conversion would hide that a pipe was closed.
        self.0.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}
