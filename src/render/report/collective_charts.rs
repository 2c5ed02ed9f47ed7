//! Charts of collectives.

use super::axis::Unit;
use super::chart::Chart;
use super::colours;
use super::figures::{self, Bar, Items, Join, MOST_ROWS, Series};
use crate::analysis::collectives::{CollectivesResult, RankRow, SizeRow};
use crate::analysis::report::Report;
use crate::model::Nanos;
use crate::text::{counted, grouped, or_dash, rate, size, word};

fn by_rank(
    report: &Report,
    title: &str,
    note: &str,
    time: fn(&RankRow) -> Nanos,
    join: Join,
) -> Option<Chart> {
    let result = &report.collectives;
    let rows: Vec<&RankRow> = result.ranks.iter().filter(|row| row.collectives > 0).collect();
    if rows.iter().all(|row| time(row) == Nanos::ZERO) {
        return None;
    }
    let has_runs = rows.iter().any(|row| row.run != rows[0].run);
    let mut labels = Vec::new();
    for row in &rows {
        let run = if has_runs { format!("run {}, ", row.run) } else { String::new() };
        labels.push(format!("{run}rank {}", or_dash(row.rank)));
    }
    let named = rows.iter().position(|row| report.names(row.run, row.rank));
    let series = Series::of_times("wait", colours::AMOUNT, rows.iter().map(|row| time(row)));
    let mut chart =
        figures::bars(title, &Items { plural: "ranks", labels, named }, &[series], join);
    chart.notes.insert(0, note.into());
    Some(chart)
}

pub fn caused_waits(report: &Report) -> Option<Chart> {
    let note = "The others' wait in the collectives where it came last, summed over the trace.";
    by_rank(report, "Wait that each rank causes", note, |row| row.caused_wait_us, Join::Max)
}

pub fn waits(report: &Report) -> Option<Chart> {
    let note = "From its own start of a collective to the latest, summed over the trace.";
    by_rank(report, "Each rank's wait for its peers", note, |row| row.wait_us, Join::Mean)
}

pub fn rates(result: &CollectivesResult) -> Option<Chart> {
    let mut rated: Vec<(&SizeRow, u64, f64)> = Vec::new();
    for row in &result.summary {
        if let (Some(bytes @ 1..), Some(rate)) =
            (row.bytes, row.bus_gb_per_s.or(row.algorithm_gb_per_s))
        {
            rated.push((row, bytes, rate));
        }
    }
    if rated.is_empty() {
        return None;
    }
    let calls =
        |rows: &[(&SizeRow, u64, f64)]| rows.iter().map(|(row, ..)| row.count).sum::<usize>();
    let all = result.collectives.len();
    let without_rate = all - calls(&rated);
    rated.sort_by_key(|(row, ..)| -row.transfer_us.times(row.count as f64));
    let unshown = rated.split_off(rated.len().min(MOST_ROWS));
    rated.sort_by_key(|&(row, bytes, _)| (row.run, word(row.kind), bytes));

    let mut bars = Vec::new();
    for &(row, bytes, value) in &rated {
        let run = if result.runs.len() > 1 { format!("run {}, ", row.run) } else { String::new() };
        let name = format!("{run}{} {}", word(row.kind), size(bytes));
        let label = rate(Some(value)) + if row.includes_waiting { "*" } else { "" };
        bars.push(Bar { name, value, colour: colours::COMMUNICATION, label });
    }
    let title = "Median bus bandwidth by kind and size, in GB/s";
    let mut chart = figures::labelled_bars(title, Unit::GigabytesPerSecond, bars);
    if without_rate > 0 {
        chart.notes.push(format!(
            "This leaves out {} of {} for want of a size or a length.",
            grouped(without_rate as u64),
            counted(all, "collective")
        ));
    }
    if !unshown.is_empty() {
        chart.notes.push(format!(
            "Sizes that take less time, with {}, are not shown.",
            counted(calls(&unshown), "collective")
        ));
    }
    if rated.iter().any(|(row, ..)| row.includes_waiting) {
        chart.notes.push("* Not all ranks are here, so this rate may include waiting.".into());
    }
    if rated.iter().any(|(row, ..)| row.bus_gb_per_s.is_none()) {
        chart.notes.push("Where a group's size is unknown, the rate is the algorithm's.".into());
    }
    Some(chart)
}
