//! `steps` as tables and as CSV.

use std::io::{self, Write};

use super::csv::Csv;
use super::table::Table;
use super::text::{counted, millis, or_dash, percent, printable, word};
use crate::analysis::statistics::Statistics;
use crate::analysis::steps::{
    Breakdown, Communication, Sequence, SourceSteps, StepSummary, StepsResult,
};
use crate::model::Nanos;

/// Past this many sources, only the leading table is printed unless more is asked for.
const DETAILED_SOURCES: usize = 8;

pub fn write_tables(result: &StepsResult, out: &mut dyn Write) -> io::Result<()> {
    let sources = &result.sources;
    if sources.len() > 1 {
        write_overview(sources, out)?;
    }
    // A stage's bubble depends on all stages, so --ranks is no way to its details.
    let needs_details = |source: &SourceSteps| source.sequence.is_some() || source.is_pipeline;
    if sources.len() > DETAILED_SOURCES && !sources.iter().any(needs_details) {
        return writeln!(
            out,
            "For the details, choose up to {DETAILED_SOURCES} ranks with --ranks, or use --json."
        );
    }
    sources.iter().try_for_each(|source| write_source(source, out))
}

fn breakdown_cells(gpu: &Breakdown) -> [String; 6] {
    [
        gpu.span_us,
        gpu.idle_us,
        gpu.compute_us,
        gpu.comm_us,
        gpu.exposed_comm_us,
        gpu.exposed_memcpy_us,
    ]
    .map(millis)
}

fn write_overview(sources: &[SourceSteps], out: &mut dyn Write) -> io::Result<()> {
    let all_pipelines = sources.iter().all(|source| source.is_pipeline);
    let mut table = Table::new(if all_pipelines {
        &["<source", "steps", "mean wall", "mean busy", "bubble"]
    } else {
        &[
            "<source",
            "steps",
            "mean wall",
            "GPU span",
            "idle",
            "compute",
            "comm",
            "exp. comm",
            "exp. memcpy",
        ]
    });
    for source in sources {
        let wall = Statistics::of(source.steps.iter().map(|step| step.wall_us)).mean_us;
        let mut cells = vec![
            source.label.clone(),
            source.steps.len().to_string(),
            or_dash(source.steps.first().map(|_| millis(wall))),
        ];
        match source.summaries.first() {
            summary if all_pipelines => cells.extend(
                [
                    summary.map(|s| millis(s.busy.mean_us)),
                    summary.and_then(|s| s.bubble).map(percent),
                ]
                .map(or_dash),
            ),
            _ => cells.extend(breakdown_cells(&source.gpu)),
        }
        table.row(cells);
    }
    writeln!(out, "All sources (ms)\n{table}")
}

fn write_source(source: &SourceSteps, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "== {}: {} ==\n", printable(&source.label), printable(&source.path))?;
    source.missing.iter().try_for_each(|advice| writeln!(out, "This source has {advice}.\n"))?;
    let unit = if source.is_pipeline { "job" } else { "GPU event" };
    source
        .summaries
        .iter()
        .try_for_each(|summary| write_summary(summary, source.is_pipeline, out))?;
    if !source.steps.is_empty() && source.unassigned_count > 0 {
        writeln!(
            out,
            "In no analysed step: {} ms in {}\n",
            millis(source.unassigned_us),
            counted(source.unassigned_count, unit)
        )?;
    }
    if !source.is_pipeline && !source.categories.is_empty() {
        let mut table =
            Table::new(&["GPU span", "idle", "compute", "comm", "exposed comm", "exposed memcpy"]);
        table.row(breakdown_cells(&source.gpu));
        writeln!(out, "Whole trace (ms)\n{table}")?;
        let share = |time: Nanos| percent(time.share_of(source.gpu.total_us));
        if source.steps.is_empty() {
            let mut table = Table::new(&["<category", "ms", "share", "count"]);
            source.categories.iter().for_each(|(name, total)| {
                table.row([
                    name.clone(),
                    millis(total.time_us),
                    share(total.time_us),
                    total.count.to_string(),
                ])
            });
            writeln!(out, "{table}")?;
        }
        let mut table = Table::new(&["ms", "share", "count", "<category", "<top kernels"]);
        for kernel in &source.top_kernels {
            table.row([
                millis(kernel.time_us),
                share(kernel.time_us),
                kernel.count.to_string(),
                kernel.category.clone(),
                kernel.name.clone(),
            ]);
        }
        writeln!(out, "{table}")?;
    }
    source.sequence.iter().try_for_each(|sequence| write_sequence(sequence, out))
}

fn write_summary(summary: &StepSummary, is_pipeline: bool, out: &mut dyn Write) -> io::Result<()> {
    let mut table = Table::new(&[
        "<per step (ms)",
        "mean",
        "median",
        "min",
        "max",
        if is_pipeline { "jobs" } else { "kernels" },
    ]);
    let cells = |name: &str, time: &Statistics| {
        [name.into()]
            .into_iter()
            .chain([time.mean_us, time.median_us, time.min_us, time.max_us].map(millis))
    };
    table.row(cells("wall", &summary.wall));
    if !summary.categories.is_empty() {
        table.row(cells("GPU busy", &summary.busy));
        for (name, category) in &summary.categories {
            table.row(
                cells(&format!("  {name}"), &category.time)
                    .chain([format!("{:.1}", category.count_per_step)]),
            );
        }
        let count: f64 = summary.categories.values().map(|category| category.count_per_step).sum();
        table.row([
            "  sum".into(),
            millis(summary.sum_us),
            String::new(),
            String::new(),
            String::new(),
            format!("{count:.1}"),
        ]);
    }
    if let Some(communication) = &summary.communication {
        table.row(cells("NCCL and the like", &communication.per_step));
    }
    let noun = summary.phase.map_or("step".into(), |phase| format!("{} step", phase.label()));
    writeln!(out, "{}\n{table}", counted(summary.steps, &noun))?;
    if let Some(bubble) = summary.bubble {
        writeln!(out, "Pipeline bubble: {} of the merged step\n", percent(bubble))?;
    }
    summary
        .communication
        .iter()
        .try_for_each(|communication| write_communication(communication, out))
}

fn write_communication(communication: &Communication, out: &mut dyn Write) -> io::Result<()> {
    let percentiles: Vec<String> = communication
        .percentiles_us
        .iter()
        .map(|(name, length)| format!("{name}={:.0}", length.as_micros()))
        .collect();
    writeln!(out, "NCCL kernel lengths (us): {}", percentiles.join(" "))?;
    let (short, long) =
        (percent(communication.short_kernel_share), percent(communication.long_time_share));
    writeln!(out, "{short} of them are under 150 us; those over 300 us take {long} of their time\n")
}

fn write_sequence(sequence: &Sequence, out: &mut dyn Write) -> io::Result<()> {
    let mut table = Table::new(&["offset (ms)", "time (us)", "count", "<name"]);
    sequence.runs.iter().for_each(|run| {
        table.row([
            millis(run.offset_us),
            run.time_us.micros_text(),
            run.count.to_string(),
            run.name.clone(),
        ])
    });
    writeln!(
        out,
        "Sequence of step {} (wall {} ms)\n{table}",
        sequence.number,
        millis(sequence.wall_us)
    )
}

/// A row for each step and category, and one for what is in no step; or the sequence, if asked for.
pub fn write_csv(result: &StepsResult, out: &mut dyn Write) -> io::Result<()> {
    let mut csv = Csv::new(out);
    if result.sources.iter().any(|source| source.sequence.is_some()) {
        csv.header("path,rank,number,offset_us,time_us,count,name")?;
        for (source, sequence) in
            result.sources.iter().filter_map(|source| Some((source, source.sequence.as_ref()?)))
        {
            for run in &sequence.runs {
                csv.row(&[
                    &source.path,
                    &source.rank,
                    &sequence.number,
                    &run.offset_us,
                    &run.time_us,
                    &run.count,
                    &run.name,
                ])?;
            }
        }
        return csv.finish();
    }
    csv.header("path,rank,number,phase,wall_us,gpu_span_us,busy_us,bubble,category,time_us,count")?;
    let none = &None::<u32>;
    for SourceSteps { path, rank, steps, unassigned_us, unassigned_count, .. } in &result.sources {
        for step in steps {
            let phase = word(step.phase);
            for category in
                step.categories.iter().map(Some).chain(step.categories.is_empty().then_some(None))
            {
                let (name, total) =
                    category.map(|(name, total)| (name.clone(), *total)).unwrap_or_default();
                csv.row(&[
                    path,
                    rank,
                    &step.number,
                    &phase,
                    &step.wall_us,
                    &step.gpu_span_us,
                    &step.busy_us,
                    &step.bubble,
                    &name,
                    &total.time_us,
                    &total.count,
                ])?;
            }
        }
        if *unassigned_count > 0 {
            csv.row(&[
                path,
                rank,
                none,
                none,
                none,
                none,
                none,
                none,
                &String::from("unassigned"),
                unassigned_us,
                unassigned_count,
            ])?;
        }
    }
    csv.finish()
}
