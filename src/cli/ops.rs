//! `ops`: what each operator costs.

use std::num::NonZeroUsize;

use clap::{Args, ValueEnum};
use regex::Regex;

use super::choices::{ByFlag, SortFlag};
use super::console;
use super::flags::{CaptureFlag, DatasetFlags, ResultFlags};
use super::wording::put_flags;
use crate::analysis::Outcome;
use crate::analysis::ops::{self, OpsQuery};
use crate::render::terminal::ops as terminal;
use crate::render::{csv, write_json};

/// How many rows a person is shown unless told otherwise.
const SHOWN_ROWS: usize = 20;

/// Show what each operator costs on the GPU and the CPU, with rates and memory
#[derive(Args)]
#[command(after_help = "Examples:
  tracebraid ops traces/
  tracebraid ops trace.json.gz --by shapes --name 'mm$' --table kernels
  tracebraid ops vllm.json.gz --graph-captures capture_traces/")]
pub struct Ops {
    #[command(flatten)]
    result: ResultFlags,
    /// What a row is of
    #[arg(long, visible_alias = "group-by", value_name = "WHAT", default_value = "operator")]
    by: ByFlag,
    /// What rows are ordered by, the largest first
    #[arg(long, value_name = "WHAT", default_value = "gpu")]
    sort: SortFlag,
    /// Keep only the rows whose name matches
    #[arg(long, value_name = "REGEX")]
    name: Option<Regex>,
    /// Keep only the first N rows [default: 20; all in JSON and CSV]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Which table to print
    #[arg(long, default_value = "operators")]
    table: TableFlag,
    /// The device's peak for the types in use [default: its datasheet's, for 16-bit floats]
    #[arg(long, value_name = "TFLOP/S", value_parser = positive)]
    peak_tflops: Option<f64>,
    /// The peak of the device's memory [default: its datasheet's]
    #[arg(long, value_name = "GB/S", value_parser = positive)]
    peak_gb_per_s: Option<f64>,
    #[command(flatten)]
    captures: CaptureFlag,
    #[command(flatten)]
    dataset: DatasetFlags,
}

/// In the order of the result's tables.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum TableFlag {
    Operators,
    /// Each operator, opened to its kernels
    Kernels,
    /// Each device's peak, and what holds it
    Memory,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    match text.parse::<f64>() {
        Ok(number) if number.is_normal() && number > 0.0 => Ok(number),
        _ => Err("expected a number above 0"),
    }
}

impl Ops {
    pub fn run(self) -> anyhow::Result<()> {
        let query = self.query()?;
        let mut result = ops::run(&self.dataset.load()?, &query)?;
        put_flags(&mut result.findings);
        if self.table == TableFlag::Memory && result.memory.is_empty() {
            anyhow::bail!("no allocations were recorded; profile_memory=True gives them");
        }
        if self.result.csv {
            for finding in &result.findings {
                tracing::info!("{finding}");
            }
        }
        console::print(|out| {
            if self.result.json {
                return write_json(&result, out);
            }
            if self.result.csv {
                return csv::write_table(&result.tables()[self.table as usize], out);
            }
            terminal::write_findings(&result, out)?;
            match self.table {
                TableFlag::Memory => terminal::write_memory(&result, out),
                table => terminal::write_operators(&result, table == TableFlag::Kernels, out),
            }
        })
    }

    fn query(&self) -> anyhow::Result<OpsQuery> {
        Ok(OpsQuery {
            group_by: self.by.into(),
            sort_by: self.sort.into(),
            name: self.name.clone(),
            top: self
                .top
                .map(NonZeroUsize::get)
                .or(self.result.is_for_people().then_some(SHOWN_ROWS)),
            peak_tflops: self.peak_tflops,
            peak_gb_per_s: self.peak_gb_per_s,
            captures: self.captures.load()?,
        })
    }
}
