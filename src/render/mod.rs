//! Results as tables, CSV, JSON or HTML. Text from a trace stays text in all of them.

pub mod bandwidth;
pub mod collectives;
pub mod csv;
pub mod info;
mod json;
pub mod layers;
pub mod notices;
pub mod report;
#[cfg(test)]
mod schemas;
pub mod steps;
pub mod table;
pub mod text;

pub use json::write_json;
