//! `collectives` on a terminal.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::grid::Grid;
use crate::analysis::Outcome;
use crate::analysis::collectives::{CollectiveRow, CollectivesResult, UnmatchedCalls};
use crate::analysis::table::{Bytes, Rate, Table};
use crate::derive::Reason;
use crate::text::{counted, printable, word};

/// Lists the `limit` collectives with the largest start skew.
pub fn write(result: &CollectivesResult, limit: usize, out: &mut dyn Write) -> io::Result<()> {
    for finding in result.findings() {
        writeln!(out, "{}\n", printable(&finding))?;
    }
    for run in &result.runs {
        for UnmatchedCalls { reason, count } in &run.unmatched {
            let of_run =
                if result.runs.len() > 1 { format!(" in run {}", run.run) } else { String::new() };
            writeln!(out, "Unmatched{of_run}: {} {}.", counted(*count, "call"), explain(*reason))?;
        }
    }
    if result.runs.iter().any(|run| !run.unmatched.is_empty()) {
        writeln!(out)?;
    }
    let is_matched = result.ranks.iter().any(|row| row.collectives > 0);
    if is_matched {
        writeln!(out, "{}", Grid::in_micros(by_rank(result)))?;
    }
    writeln!(out, "{}", Grid::in_micros(by_size(result)))?;
    writeln!(out, "{}", Grid::in_micros(most_skewed(result, limit, is_matched)))?;
    if result.collectives.iter().any(|row| row.includes_waiting && row.bytes.is_some()) {
        writeln!(out, "* Includes waiting: not all of the group's ranks are here.")?;
    }
    if result.collectives.iter().any(|row| row.bytes.is_none()) {
        writeln!(out, "Note that {}.", result.advice.sizes)?;
    }
    Ok(())
}

fn explain(reason: Reason) -> &'static str {
    match reason {
        Reason::Alone => "with no other rank of the group here",
        Reason::OutsideCapture => "before or after what the other ranks recorded",
        Reason::NoPartner => "that nothing on the other ranks fits",
        Reason::UnknownGroup => "whose group could not be told",
        Reason::UnknownPeer => "whose peer could not be told",
    }
}

fn by_rank(result: &CollectivesResult) -> Table {
    Table::of("By rank (us)", &result.ranks)
        .with_if(result.runs.len() > 1, "run", |row| row.run)
        .with("rank", |row| row.rank)
        .with("collectives", |row| row.collectives)
        .with("wait for peers", |row| row.wait_us)
        .with("came last", |row| row.times_last)
        .with("wait caused", |row| row.caused_wait_us)
        .with("offset", |row| row.offset_us)
        .finish()
}

fn by_size(result: &CollectivesResult) -> Table {
    Table::of("By kind and size (medians; us and GB/s)", &result.summary)
        .with_if(result.runs.len() > 1, "run", |row| row.run)
        .with("kind", |row| word(row.kind))
        .with("size", |row| row.bytes.map(Bytes))
        .with("count", |row| row.count)
        .with("start skew", |row| row.start_skew_us)
        .with("transfer", |row| row.transfer_us)
        .with("algbw", |row| row.algorithm_gb_per_s.map(Rate))
        .with("busbw", |row| row.bus_gb_per_s.map(Rate))
        .with("", |row| if row.includes_waiting && row.bytes.is_some() { "*" } else { "" })
        .finish()
}

fn most_skewed(result: &CollectivesResult, limit: usize, is_matched: bool) -> Table {
    let mut listed: Vec<&CollectiveRow> = result.collectives.iter().collect();
    listed.sort_by_key(|row| Reverse((row.start_skew_us, row.transfer_us)));
    listed.truncate(limit);
    listed.sort_by_key(|row| row.number);
    let all = result.collectives.len();
    let title = if all == listed.len() {
        "Each collective".into()
    } else {
        let which = if is_matched { "most skewed" } else { "longest" };
        format!("The {} {which} of {all} collectives", listed.len())
    };
    Table::of(format!("{title} (us and GB/s)"), listed)
        .with("#", |row| row.number)
        .with_if(result.runs.len() > 1, "run", |row| row.run)
        .with("group", |row| row.group.as_ref())
        .with("ranks", |row| &row.ranks)
        .with("kind", |row| word(row.kind))
        .with("size", |row| row.bytes.map(Bytes))
        .with("start skew", |row| row.start_skew_us)
        .with("end skew", |row| row.end_skew_us)
        .with("transfer", |row| row.transfer_us)
        .with("last", |row| row.last_rank)
        .with("algbw", |row| row.algorithm_gb_per_s.map(Rate))
        .with("busbw", |row| row.bus_gb_per_s.map(Rate))
        .with("", |row| if row.includes_waiting && row.bytes.is_some() { "*" } else { "" })
        .finish()
}
