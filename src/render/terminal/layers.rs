//! `layers` in the layout of vLLM's tables.

use std::cmp::Reverse;
use std::io;

use super::Screen;
use crate::analysis::layers::{
    LayersResult, Node, Profile, SourceLayers, about_low_coverage, describe_coverage,
};
use crate::model::Nanos;
use crate::signature::short_names;
use crate::text::{counted, printable, shorten, shorten_apart};

const NUMBER_WIDTH: usize = 13;
const SEPARATOR: &str = " | ";
const ROWS: usize = 24;

#[derive(Clone, Copy)]
pub struct Layout {
    /// The table of every call, rather than the summary.
    pub calls: bool,
    pub name_width: Option<usize>,
    pub trace_width: Option<usize>,
}

/// A line of either table.
struct Row<'a> {
    depth: usize,
    name: &'a str,
    gpu_time: Nanos,
    numbers: [f64; 3],
    trace: &'a str,
}

pub fn write(result: &LayersResult, layout: Layout, screen: &mut Screen) -> io::Result<()> {
    if let LayersResult::ByStep(document) = result {
        screen.style.all = true;
        for (phase, profile) in &document.phases {
            screen.sentences([format!("== {phase} ==")])?;
            write_table(profile, layout, screen)?;
        }
    }
    let sources = result.sources();
    if screen.style.all {
        return sources
            .iter()
            .try_for_each(|source| write_source(source, sources.len() > 1, layout, screen));
    }
    if let Some(source) = sources.iter().find(|source| !source.profile.summary_stats.is_empty()) {
        write_source(source, sources.len() > 1, layout, screen)?;
    }
    let others = sources.len().saturating_sub(1);
    screen.sentences((others > 0).then(|| {
        format!("--ranks chooses another, and --all shows the {}.", counted(others, "other source"))
    }))
}

fn write_source(
    source: &SourceLayers,
    has_title: bool,
    layout: Layout,
    screen: &mut Screen,
) -> io::Result<()> {
    screen.sentences(about_low_coverage(&source.coverage))?;
    screen.sentences(has_title.then(|| format!("== {}: {} ==", source.label, source.path)))?;
    write_table(&source.profile, layout, screen)?;
    screen.block()?;
    for line in describe_coverage(&source.coverage) {
        let text = line.trim_start();
        screen.item(&line[..line.len() - text.len()], text)?;
    }
    source
        .missing
        .iter()
        .try_for_each(|advice| screen.item("", &format!("This source has {advice}.")))
}

fn rows_of(profile: &Profile, layout: Layout) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    if layout.calls {
        for (depth, call) in Node::flatten(&profile.model_stats) {
            let numbers =
                [call.cpu_time_us.as_micros(), call.cuda_time_us.as_micros(), call.pct_cuda_time];
            rows.push(Row {
                depth,
                name: &call.name,
                gpu_time: call.cuda_time_us,
                numbers,
                trace: &call.trace,
            });
        }
    } else {
        for (depth, sum) in Node::flatten(&profile.summary_stats) {
            let numbers = [sum.cuda_time_us.as_micros(), sum.pct_cuda_time, sum.invocations as f64];
            rows.push(Row {
                depth,
                name: &sum.name,
                gpu_time: sum.cuda_time_us,
                numbers,
                trace: "",
            });
        }
    }
    // Rows without GPU time are hidden, unless there is no GPU time at all.
    if rows.iter().any(|row| row.gpu_time > Nanos::ZERO) {
        rows.retain(|row| row.gpu_time > Nanos::ZERO);
    }
    rows
}

/// No row costs more than its parent, so the costliest rows are still a tree.
fn keep_costliest(rows: &mut Vec<Row>, room: usize) {
    let mut order: Vec<usize> = (0..rows.len()).collect();
    order.sort_by_key(|&place| (Reverse(rows[place].gpu_time), rows[place].depth));
    let mut is_kept = vec![false; rows.len()];
    for place in order.into_iter().take(room) {
        is_kept[place] = true;
    }
    let mut is_kept = is_kept.into_iter();
    rows.retain(|_| is_kept.next() == Some(true));
}

fn write_table(profile: &Profile, layout: Layout, screen: &mut Screen) -> io::Result<()> {
    let mut rows = rows_of(profile, layout);
    let count = rows.len();
    keep_costliest(&mut rows, screen.rows(ROWS));

    // vLLM's widths, narrowed if the terminal is.
    let room = screen.style.width.saturating_sub(3 * (NUMBER_WIDTH + SEPARATOR.len())).max(24);
    let half = (room - SEPARATOR.len()).min(120) / 2;
    let originals: Vec<&str> = rows.iter().map(|row| row.name).collect();
    let mut names = if screen.style.full_names {
        originals.iter().map(|&name| name.into()).collect()
    } else {
        short_names(&originals)
    };
    for (name, row) in names.iter_mut().zip(&rows) {
        let indent =
            if row.depth == 0 { String::new() } else { format!("|{} ", "-".repeat(row.depth)) };
        *name = indent + &printable(name);
    }
    let fitting = if layout.calls { half } else { room.min(80) };
    let whole = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let name_width =
        layout.name_width.unwrap_or(if screen.style.full_names { whole } else { fitting });
    let trace_width = layout.trace_width.unwrap_or(half);

    let line = |name: &str, numbers: [String; 3], trace: &str| {
        let mut cells = vec![format!("{name:<name_width$}")];
        cells.extend(numbers.map(|number| format!("{number:>NUMBER_WIDTH$}")));
        cells.extend(
            layout
                .calls
                .then(|| shorten(&printable(&shorten(trace, trace_width + 1)), trace_width)),
        );
        cells.join(SEPARATOR).trim_end().to_owned()
    };
    let headers = if layout.calls {
        ["cpu_time_us", "cuda_time_us", "pct_cuda_time"]
    } else {
        ["cuda_time_us", "pct_cuda_time", "invocations"]
    };
    let header = line("name", headers.map(String::from), "trace");
    let out = screen.block()?;
    writeln!(out, "{header}\n{}", "=".repeat(header.len()))?;
    for (row, name) in rows.iter().zip(shorten_apart(&names, &originals, name_width)) {
        writeln!(
            out,
            "{}",
            line(&name, row.numbers.map(|number| format!("{number:.2}")), row.trace)
        )?;
    }
    if rows.len() < count {
        writeln!(out, "The costliest rows: {} of {count}; --all shows the rest.", rows.len())?;
    }
    Ok(())
}
