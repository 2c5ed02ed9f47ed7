//! Charts of collectives.

use indexmap::IndexSet;

use super::chart::{Axis, Chart, Mark};
use super::figures::{self, Join, REST, Series, amount, colour, in_millis};
use crate::analysis::collectives::{CollectivesResult, SizeRow};
use crate::text::{counted, or_dash, size, word};

const MOST_SIZES: usize = 1000;

fn by_rank(result: &CollectivesResult, title: &str, series: Series, join: Join) -> Option<Chart> {
    let mut labels = Vec::new();
    for row in &result.ranks {
        let run = if result.runs.len() > 1 { format!("run {}, ", row.run) } else { String::new() };
        labels.push(format!("{run}rank {}", or_dash(row.rank)));
    }
    result
        .ranks
        .iter()
        .any(|row| row.collectives > 0)
        .then(|| figures::bars(title, "ms", &labels, &[series], join))
}

pub fn waits(result: &CollectivesResult) -> Option<Chart> {
    by_rank(
        result,
        "Wait for peers",
        in_millis(
            "from its own start to the latest, summed",
            0,
            result.ranks.iter().map(|row| row.wait_us),
        ),
        Join::Mean,
    )
}

pub fn caused_waits(result: &CollectivesResult) -> Option<Chart> {
    let series = in_millis(
        "the others' wait where it came last",
        1,
        result.ranks.iter().map(|row| row.caused_wait_us),
    );
    by_rank(result, "Wait caused", series, Join::Max)
}

pub fn rates(result: &CollectivesResult) -> Option<Chart> {
    let point = |row: &SizeRow| {
        row.bytes.filter(|&bytes| bytes > 0).zip(row.bus_gb_per_s.or(row.algorithm_gb_per_s))
    };
    let rows: Vec<(&SizeRow, (u64, f64))> =
        result.summary.iter().filter_map(|row| Some((row, point(row)?))).collect();
    let decades = || rows.iter().map(|(_, (bytes, _))| bytes.ilog10());
    let (first, last) = (decades().min()?, decades().max()? + 1);
    let kinds: IndexSet<_> = rows.iter().map(|(row, _)| row.kind).collect();
    let dot = |&(row, (bytes, rate)): &(&SizeRow, (u64, f64))| {
        let text = format!(
            "{} of {}: {} GB/s, the median of {}",
            word(row.kind),
            size(bytes),
            amount(rate),
            counted(row.count, "call")
        );
        Mark::Dot(
            ((bytes as f64).log10() - f64::from(first), rate),
            colour(kinds.get_index_of(&row.kind).unwrap_or(REST)),
            text,
        )
    };
    let notes = [
        (
            rows.iter().any(|(row, _)| row.includes_waiting),
            "Not all ranks are here, so these rates include waiting.",
        ),
        (
            rows.iter().any(|(row, _)| row.bus_gb_per_s.is_none()),
            "Where a group's size is unknown, the rate is the algorithm's.",
        ),
        (rows.len() > MOST_SIZES, "A sample of the sizes is shown."),
    ];
    Some(Chart {
        title: "Bus bandwidth against size".into(),
        note: notes
            .iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, note)| *note)
            .collect::<Vec<_>>()
            .join(" "),
        x: Axis::columns(
            "size (logarithmic)",
            (first..=last)
                .map(|decade| size(10u64.saturating_pow(decade)).replace(".0", ""))
                .collect(),
        ),
        y: Axis::amount("GB/s", rows.iter().map(|(_, (_, rate))| *rate).fold(0.0, f64::max)),
        height: 220,
        marks: rows.iter().step_by(rows.len().div_ceil(MOST_SIZES)).map(dot).collect(),
        legend: kinds
            .iter()
            .enumerate()
            .map(|(index, &kind)| (word(kind), colour(index)))
            .collect(),
    })
}
