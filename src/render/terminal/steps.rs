//! `steps` on a terminal.

use std::io::{self, Write};

use super::grid::Grid;
use crate::analysis::statistics::Statistics;
use crate::analysis::steps::{
    Breakdown, Communication, Sequence, SourceSteps, StepSummary, StepsResult,
    about_clipped_kernels,
};
use crate::analysis::table::{Share, Table, TableBuilder};
use crate::derive::Flaw;
use crate::model::Nanos;
use crate::text::{counted, millis, percent, printable};

/// Past this many sources, only the leading table is printed unless more is asked for.
const DETAILED_SOURCES: usize = 8;
/// The host is said to run ahead if it needs less than this share of a step.
const HOST_AHEAD: f64 = 0.9;

pub fn write(result: &StepsResult, out: &mut dyn Write) -> io::Result<()> {
    let sources = &result.sources;
    if sources.len() > 1 {
        writeln!(out, "{}", Grid::in_millis(overview(sources)))?;
    }
    // A stage's bubble depends on all stages, so --ranks is no way to its details.
    let needs_details =
        sources.iter().any(|source| source.sequence.is_some() || source.is_pipeline);
    if sources.len() > DETAILED_SOURCES && !needs_details {
        return writeln!(
            out,
            "For the details, choose up to {DETAILED_SOURCES} ranks with --ranks, or use --json."
        );
    }
    for source in sources {
        write_source(source, out)?;
    }
    Ok(())
}

fn with_breakdown<R: Copy>(table: TableBuilder<R>, gpu: fn(R) -> Breakdown) -> Table {
    table
        .with("GPU span", |row| gpu(row).span_us)
        .with("idle", |row| gpu(row).idle_us)
        .with("compute", |row| gpu(row).compute_us)
        .with("comm", |row| gpu(row).comm_us)
        .with("exp. comm", |row| gpu(row).exposed_comm_us)
        .with("exp. memcpy", |row| gpu(row).exposed_memcpy_us)
        .finish()
}

fn overview(sources: &[SourceSteps]) -> Table {
    let table = Table::of("All sources (ms)", sources)
        .with("source", |source| &source.label)
        .with("steps", |source| source.steps.len())
        .with("mean step", |source| {
            let sound = source.steps.iter().filter(|step| step.flaw.is_none());
            let times: Vec<Nanos> = sound.map(|step| step.time_us).collect();
            (!times.is_empty()).then(|| Nanos::mean(&times))
        });
    if sources.iter().all(|source| source.is_pipeline) {
        table
            .with("mean busy", |source| Some(source.summaries.first()?.busy.mean_us))
            .with("bubble", |source| source.summaries.first()?.bubble.map(Share))
            .finish()
    } else {
        with_breakdown(table, |source| source.gpu)
    }
}

fn write_source(source: &SourceSteps, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "== {}: {} ==\n", printable(&source.label), printable(&source.path))?;
    for advice in &source.missing {
        writeln!(out, "This source has {}.\n", printable(advice))?;
    }
    for summary in &source.summaries {
        write_summary(summary, source.is_pipeline, out)?;
    }
    for step in &source.steps {
        let what = match step.flaw {
            Some(Flaw::Stub) => "is a stub with next to no work",
            Some(Flaw::CutOff) => "is cut off by the capture",
            None => continue,
        };
        writeln!(out, "Step {} {what}, and is left out of the means.\n", step.number)?;
    }
    if let Some(notice) = about_clipped_kernels(source) {
        writeln!(out, "In {}.\n", printable(&notice.text))?;
    }
    if !source.steps.is_empty() && source.unassigned_count > 0 {
        let unit = if source.is_pipeline { "job" } else { "GPU event" };
        let count = counted(source.unassigned_count, unit);
        writeln!(out, "In no analysed step: {} ms in {count}\n", millis(source.unassigned_us))?;
    }
    if !source.is_pipeline && !source.categories.is_empty() {
        write_whole_trace(source, out)?;
    }
    if let Some(sequence) = &source.sequence {
        writeln!(out, "{}", Grid::in_micros(sequence_table(sequence)))?;
    }
    Ok(())
}

fn write_whole_trace(source: &SourceSteps, out: &mut dyn Write) -> io::Result<()> {
    let gpus =
        Table::of("Whole trace (ms)", &source.gpus)
            .with_if(source.gpus.len() > 1, "GPU", |gpu| &gpu.device);
    let whole = with_breakdown(gpus, |gpu| gpu.times);
    writeln!(out, "{}", Grid::in_millis(whole))?;
    let share = |time: Nanos| Share(time.share_of(source.gpu.total_us));
    if source.steps.is_empty() {
        let categories = Table::of("", &source.categories)
            .with("category", |(name, _)| name)
            .with("ms", |(_, total)| total.time_us)
            .with("share", |(_, total)| share(total.time_us))
            .with("count", |(_, total)| total.count);
        writeln!(out, "{}", Grid::in_millis(categories.finish()))?;
    }
    let kernels = Table::of("", &source.top_kernels)
        .with("ms", |kernel| kernel.time_us)
        .with("share", |kernel| share(kernel.time_us))
        .with("count", |kernel| kernel.count)
        .with("category", |kernel| &kernel.category)
        .with("top kernels", |kernel| &kernel.name);
    writeln!(out, "{}", Grid::in_millis(kernels.finish()))
}

/// A row of the table of a phase's steps.
struct Figure {
    name: String,
    mean: Nanos,
    /// A sum of means has no spread.
    spread: Option<Statistics>,
    count: Option<f64>,
}

impl Figure {
    fn new(name: &str, time: Statistics) -> Self {
        Self { name: name.into(), mean: time.mean_us, spread: Some(time), count: None }
    }
}

fn write_summary(summary: &StepSummary, is_pipeline: bool, out: &mut dyn Write) -> io::Result<()> {
    let mut figures = vec![
        Figure::new("step time", summary.time),
        Figure::new("wall, on the host", summary.wall),
    ];
    if !summary.categories.is_empty() {
        figures.push(Figure::new("GPU busy", summary.busy));
        for (name, category) in &summary.categories {
            let figure = Figure::new(&format!("  {name}"), category.time);
            figures.push(Figure { count: Some(category.count_per_step), ..figure });
        }
        let count = Some(summary.categories.values().map(|category| category.count_per_step).sum());
        figures.push(Figure { name: "  sum".into(), mean: summary.sum_us, spread: None, count });
    }
    if let Some(communication) = &summary.communication {
        figures.push(Figure::new("NCCL and the like", communication.per_step));
    }
    let noun = summary.phase.map_or("step".into(), |phase| format!("{} step", phase.label()));
    let table = Table::of(counted(summary.steps, &noun), &figures)
        .with("per step (ms)", |figure| &figure.name)
        .with("mean", |figure| figure.mean)
        .with("median", |figure| Some(figure.spread?.median_us))
        .with("min", |figure| Some(figure.spread?.min_us))
        .with("max", |figure| Some(figure.spread?.max_us))
        .with(if is_pipeline { "jobs" } else { "kernels" }, |figure| figure.count);
    writeln!(out, "{}", Grid::in_millis(table.finish()))?;
    if !is_pipeline && summary.wall.median_us < summary.time.median_us.times(HOST_AHEAD) {
        writeln!(
            out,
            "The host runs ahead of the GPU, so its wall time is not what a step takes.\n"
        )?;
    }
    if let Some(bubble) = summary.bubble {
        writeln!(out, "Pipeline bubble: {} of the merged step\n", percent(bubble))?;
    }
    if let Some(communication) = &summary.communication {
        write_communication(communication, out)?;
    }
    Ok(())
}

fn write_communication(communication: &Communication, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "NCCL kernel lengths (us):")?;
    for (name, length) in &communication.percentiles_us {
        write!(out, " {name}={:.0}", length.as_micros())?;
    }
    let short = percent(communication.short_kernel_share);
    let long = percent(communication.long_time_share);
    writeln!(
        out,
        "\n{short} of them are under 150 us; those over 300 us take {long} of their time\n"
    )
}

fn sequence_table(sequence: &Sequence) -> Table {
    let title =
        format!("Sequence of step {} (wall {} ms)", sequence.number, millis(sequence.wall_us));
    Table::of(title, &sequence.runs)
        .with("offset (us)", |streak| streak.offset_us)
        .with("time (us)", |streak| streak.time_us)
        .with("count", |streak| streak.count)
        .with("name", |streak| &streak.name)
        .finish()
}
