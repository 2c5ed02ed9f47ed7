//! `bandwidth` as tables and as CSV.

use std::io::{self, Write};

use super::csv::{Cell, Csv};
use super::table::Table;
use super::text::{grouped, or_dash, printable, rate};
use crate::analysis::bandwidth::{BandwidthResult, Traffic};

const SPARKLINE_WIDTH: usize = 40;

fn traffic_cells(total: &Traffic) -> [String; 4] {
    [
        total.spans.to_string(),
        grouped(total.bytes),
        total.time_us.micros_text(),
        rate(total.gb_per_s),
    ]
}

pub fn write_tables(result: &BandwidthResult, out: &mut dyn Write) -> io::Result<()> {
    let Some(event) = &result.event else {
        let mut table = Table::new(&["<event", "spans", "bytes", "time (us)", "GB/s"]);
        result.events.iter().for_each(|event| {
            table.row([event.name.clone()].into_iter().chain(traffic_cells(&event.total)))
        });
        return writeln!(
            out,
            "{table}\nFor one event's tracks, longest spans and throughput, pass --event NAME."
        );
    };
    let mut table = Table::new(&["rank", "tid", "spans", "bytes", "time (us)", "GB/s"]);
    result.tracks.iter().for_each(|track| {
        table.row(
            [or_dash(track.rank), track.tid.to_string()]
                .into_iter()
                .chain(traffic_cells(&track.total)),
        )
    });
    writeln!(out, "{} by track\n{table}", printable(event))?;

    let mut table = Table::new(&["rank", "tid", "start (us)", "time (us)", "bytes", "GB/s"]);
    for span in &result.longest {
        table.row([
            or_dash(span.rank),
            span.tid.to_string(),
            span.start_us.micros_text(),
            span.time_us.micros_text(),
            grouped(span.bytes),
            rate(span.gb_per_s),
        ]);
    }
    writeln!(out, "Longest spans\n{table}")?;

    let mut table = Table::new(&["rank", "buckets", "mean GB/s", "peak GB/s", "<over time"]);
    for series in &result.series {
        let rates = &series.gb_per_s;
        let peak = rates.iter().copied().reduce(f64::max);
        table.row([
            or_dash(series.rank),
            rates.len().to_string(),
            rate(Some(mean(rates))),
            rate(peak),
            sparkline(rates),
        ]);
    }
    let interval = or_dash(result.series.first().map(|series| series.interval_us));
    writeln!(out, "Throughput in buckets of {interval} (--json has every value)\n{table}")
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

/// With an event, the ragged matrix of RCCL's script: no header, and a row for each track.
pub fn write_csv(result: &BandwidthResult, out: &mut dyn Write) -> io::Result<()> {
    let mut csv = Csv::new(out);
    if result.event.is_none() {
        csv.header("name,spans,bytes,time_us,gb_per_s")?;
        for event in &result.events {
            csv.row(&[
                &event.name,
                &event.total.spans,
                &event.total.bytes,
                &event.total.time_us,
                &event.total.gb_per_s,
            ])?;
        }
    }
    for track in &result.tracks {
        let rates = track.rates.iter().map(|rate| rate as &dyn Cell);
        csv.row(
            &[&track.rank as &dyn Cell, &track.tid].into_iter().chain(rates).collect::<Vec<_>>(),
        )?;
    }
    csv.finish()
}
