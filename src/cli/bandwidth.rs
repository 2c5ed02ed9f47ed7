//! `bandwidth`: the rates in an NPKit dump.

use clap::Args;

use super::console;
use super::flags::{DatasetFlags, ResultFlags};
use crate::analysis::bandwidth::{self, BandwidthQuery, TrackTotal};
use crate::analysis::table::{Cell, Value};
use crate::model::{Nanos, NumberSet};
use crate::render::{csv, terminal};

/// Show the rates in an NPKit dump, or in NPKit's JSON
#[derive(Args)]
#[command(after_help = "Examples:
  tracebraid bandwidth npkit_dump/
  tracebraid bandwidth npkit_dump/ --event ALL_REDUCE_RING --ranks 0 --tids 1-4 --interval 50us
  tracebraid bandwidth npkit_event_trace.json --event NET_SEND --csv > matrix.csv")]
pub struct Bandwidth {
    #[command(flatten)]
    result: ResultFlags,
    /// The event to look at, with or without NPKIT_EVENT_ and _ENTRY [default: list the events]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Keep only the tracks with these tids, such as 1-4,1000
    #[arg(long, aliases = ["tid", "track", "tracks"], value_name = "LIST")]
    tids: Option<NumberSet>,
    /// How many of the longest spans to list
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// The width of a bucket of the throughput series; a bare number is in microseconds
    #[arg(long, value_name = "TIME", default_value = "100us", value_parser = interval)]
    interval: Nanos,
    #[command(flatten)]
    dataset: DatasetFlags,
}

/// RCCL's script takes microseconds.
fn interval(text: &str) -> Result<Nanos, String> {
    let interval = format!("{text}us").parse().or_else(|_| text.parse())?;
    if interval > Nanos::ZERO { Ok(interval) } else { Err("the interval must be above 0".into()) }
}

impl Bandwidth {
    pub fn run(self) -> anyhow::Result<()> {
        let query = BandwidthQuery {
            event: self.event,
            tids: self.tids,
            longest: self.top,
            interval: self.interval,
        };
        let result = bandwidth::run(&self.dataset.load()?, &query)?;
        if self.result.csv && result.event.is_some() {
            return console::print(|out| {
                csv::write_rows(result.tracks.iter().map(matrix_row), out)
            });
        }
        self.result.print(&result, terminal::bandwidth::write)
    }
}

/// A row of the ragged matrix that RCCL's script writes: a rank, a tid and each span's rate.
fn matrix_row(track: &TrackTotal) -> Vec<Value> {
    let mut row = vec![track.rank.into_value(), track.tid.into_value()];
    row.extend(track.rates.iter().map(|rate| rate.into_value()));
    row
}
