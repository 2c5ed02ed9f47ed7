//! `collectives` as tables and as CSV.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::csv::Csv;
use super::table::Table;
use super::text::{counted, grouped, or_dash, rate, size, word};
use crate::analysis::collectives::{CollectiveRow, CollectivesResult, NO_SIZES};
use crate::model::Nanos;

/// The finding, in one sentence.
pub fn verdict(result: &CollectivesResult) -> String {
    let is_matched = result.ranks.iter().any(|row| row.collectives > 0);
    let transfers: Nanos = result.collectives.iter().map(|row| row.transfer_us).sum();
    match result.ranks.iter().find(|row| row.rank.is_some() && row.rank == result.straggler) {
        Some(row) => format!(
            "The straggler is rank {}: it came last to {} of {}, where the other ranks waited {} in all{}.",
            or_dash(row.rank),
            grouped(row.times_last as u64),
            counted(row.collectives, "collective"),
            row.caused_wait_us,
            if row.caused_wait_us.share_of(transfers) < 0.05 {
                ", which is little beside the transfers"
            } else {
                ""
            }
        ),
        None if is_matched => "There is no straggler: all ranks arrived together.".into(),
        None => "No straggler can be named: no collective could be matched between ranks.".into(),
    }
}

fn micros(time: Nanos) -> String {
    format!("{:.1}", time.as_micros())
}

fn marked(gb_per_s: Option<f64>, includes_waiting: bool) -> String {
    rate(gb_per_s) + if includes_waiting && gb_per_s.is_some() { "*" } else { "" }
}

/// Lists the `limit` collectives with the largest start skew.
pub fn write_tables(
    result: &CollectivesResult,
    limit: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out, "{}\n", verdict(result))?;
    let is_matched = result.ranks.iter().any(|row| row.collectives > 0);
    if is_matched {
        let mut table = Table::new(&[
            "rank",
            "collectives",
            "wait for peers",
            "came last",
            "wait caused",
            "offset",
        ]);
        for row in &result.ranks {
            table.row([
                or_dash(row.rank),
                row.collectives.to_string(),
                micros(row.wait_us),
                row.times_last.to_string(),
                micros(row.caused_wait_us),
                micros(row.offset_us),
            ]);
        }
        writeln!(out, "By rank (us)\n{table}")?;
    }

    let mut table =
        Table::new(&["<kind", "size", "count", "start skew", "transfer", "algbw", "busbw"]);
    for row in &result.summary {
        let rates = [row.algorithm_gb_per_s, row.bus_gb_per_s]
            .map(|rate| marked(rate, row.includes_waiting));
        table.row(
            [
                word(row.kind),
                or_dash(row.bytes.map(size)),
                row.count.to_string(),
                micros(row.start_skew_us),
                micros(row.transfer_us),
            ]
            .into_iter()
            .chain(rates),
        );
    }
    writeln!(out, "By kind and size (medians; us and GB/s)\n{table}")?;

    let mut listed: Vec<&CollectiveRow> = result.collectives.iter().collect();
    listed.sort_by_key(|row| Reverse((row.start_skew_us, row.transfer_us)));
    listed.truncate(limit);
    listed.sort_by_key(|row| row.number);
    let mut table = Table::new(&[
        "#",
        "<group",
        "<kind",
        "size",
        "start skew",
        "end skew",
        "transfer",
        "last",
        "algbw",
        "busbw",
    ]);
    for row in &listed {
        let names = [
            row.number.to_string(),
            or_dash(row.group.as_ref()),
            word(row.kind),
            or_dash(row.bytes.map(size)),
        ];
        let times = [row.start_skew_us, row.end_skew_us, row.transfer_us].map(micros);
        let rates = [row.algorithm_gb_per_s, row.bus_gb_per_s]
            .map(|rate| marked(rate, row.includes_waiting));
        table.row(names.into_iter().chain(times).chain([or_dash(row.last_rank)]).chain(rates));
    }
    let title = match result.collectives.len() {
        all if all == listed.len() => "Each collective".into(),
        all => format!(
            "The {} {} of {all} collectives",
            listed.len(),
            if is_matched { "most skewed" } else { "longest" }
        ),
    };
    writeln!(out, "{title} (us and GB/s)\n{table}")?;
    if result.collectives.iter().any(|row| row.includes_waiting && row.bytes.is_some()) {
        writeln!(out, "* Includes waiting: not all of the group's ranks are here.")?;
    }
    if result.collectives.iter().any(|row| row.bytes.is_none()) {
        writeln!(out, "Note that {NO_SIZES}.")?;
    }
    Ok(())
}

pub fn write_csv(result: &CollectivesResult, out: &mut dyn Write) -> io::Result<()> {
    let mut csv = Csv::new(out);
    csv.header("number,group,kind,bytes,members,start_us,start_skew_us,end_skew_us,transfer_us,last_rank,algorithm_gb_per_s,bus_gb_per_s,includes_waiting")?;
    for row in &result.collectives {
        csv.row(&[
            &row.number,
            &row.group,
            &word(row.kind),
            &row.bytes,
            &row.members,
            &row.start_us,
            &row.start_skew_us,
            &row.end_skew_us,
            &row.transfer_us,
            &row.last_rank,
            &row.algorithm_gb_per_s,
            &row.bus_gb_per_s,
            &row.includes_waiting,
        ])?;
    }
    csv.finish()
}
