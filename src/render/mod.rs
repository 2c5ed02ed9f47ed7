//! Results as tables, CSV, JSON or HTML. Text from a trace stays text in all of them.

pub mod bandwidth;
pub mod collectives;
pub mod csv;
pub mod info;
pub mod layers;
pub mod notices;
pub mod report;
#[cfg(test)]
mod schemas;
pub mod steps;
pub mod table;
pub mod text;

use std::io::{self, Write};

use serde::Serialize;

pub fn write_json(result: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, result)?;
    writeln!(out)
}
