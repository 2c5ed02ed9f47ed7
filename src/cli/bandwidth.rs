//! `bandwidth`: the rates in an NPKit dump.

use clap::Args;

use super::console;
use super::flags::{ResultFlags, Selection};
use crate::analysis::bandwidth::{self, BandwidthQuery};
use crate::analysis::lack;
use crate::model::Nanos;
use crate::render;
use crate::transform::NumberSet;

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
    selection: Selection,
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
        let mut job = self.selection.load()?;
        let origin = job.origin;
        let result = bandwidth::combine(
            job.map(|trace| bandwidth::analyse(trace, &query, origin))?,
            query.longest,
        );
        console::tell_about(&job);
        match (&query.tids, &result.event) {
            (Some(tids), _) if result.events.is_empty() => {
                anyhow::bail!("--tids {tids}: no such track has NPKit spans")
            }
            _ if result.events.is_empty() => {
                anyhow::bail!(
                    "the inputs have {}",
                    lack(bandwidth::NO_TRANSFERS, job.cut.cuts_time())
                )
            }
            (_, Some(event)) if result.tracks.is_empty() => {
                let names: Vec<&str> =
                    result.events.iter().map(|event| event.name.as_str()).collect();
                anyhow::bail!("there is no span of {event}; there are {}", names.join(", "))
            }
            _ => self.result.print(
                &result,
                render::bandwidth::write_tables,
                render::bandwidth::write_csv,
            ),
        }
    }
}
