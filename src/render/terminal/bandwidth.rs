//! `bandwidth` on a terminal.

use std::io::{self, Write};

use super::grid::Grid;
use crate::analysis::Outcome;
use crate::analysis::bandwidth::BandwidthResult;
use crate::analysis::table::{Rate, Table};
use crate::text::{or_dash, printable};

const SPARKLINE_WIDTH: usize = 40;

pub fn write(result: &BandwidthResult, out: &mut dyn Write) -> io::Result<()> {
    let [events, tracks, longest]: [Table; 3] =
        result.tables().try_into().expect("there are three tables");
    let Some(event) = &result.event else {
        writeln!(out, "{}", Grid::in_micros(events))?;
        return writeln!(
            out,
            "For one event's tracks, longest spans and throughput, pass --event NAME."
        );
    };
    writeln!(out, "{}\n", printable(event))?;
    writeln!(out, "{}\n{}", Grid::in_micros(tracks), Grid::in_micros(longest))?;

    let interval = or_dash(result.series.first().map(|series| series.interval_us));
    let title = format!("throughput in buckets of {interval} (--json has every value)");
    let throughput = Table::of(title, &result.series)
        .with("rank", |series| series.rank)
        .with("buckets", |series| series.gb_per_s.len())
        .with("mean GB/s", |series| Rate(mean(&series.gb_per_s)))
        .with("peak GB/s", |series| series.gb_per_s.iter().copied().reduce(f64::max).map(Rate))
        .with("over time", |series| sparkline(&series.gb_per_s));
    writeln!(out, "{}", Grid::in_micros(throughput.finish()))
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn sparkline(values: &[f64]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let means: Vec<f64> = values.chunks(values.len().div_ceil(SPARKLINE_WIDTH)).map(mean).collect();
    let peak = means.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    means.iter().map(|mean| BARS[(mean / peak * 7.0).round() as usize]).collect()
}
