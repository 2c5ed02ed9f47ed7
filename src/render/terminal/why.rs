//! `why` on a terminal.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::grid::Grid;
use crate::analysis::table::{Share, Table};
use crate::analysis::why::{
    Cause, EventTime, GpuIdle, IdleReason, RunAnswer, SegmentKind, WhyResult, largest_events,
};
use crate::model::{Nanos, NumberSet};
use crate::text::{counted, percent, printable, word, words};

/// A part of the path that is smaller than this share gets no row.
const LISTED_SHARE: f64 = 0.001;
/// How many of a stack's innermost frames are shown.
const FRAMES: usize = 6;

pub fn write(result: &WhyResult, out: &mut dyn Write) -> io::Result<()> {
    for run in &result.runs {
        if result.runs.len() > 1 {
            writeln!(out, "== Run {} ==\n", run.run)?;
        }
        for finding in &run.findings {
            writeln!(out, "{}\n", printable(finding))?;
        }
        let causes: Vec<&Cause> =
            result.causes.iter().filter(|cause| cause.run == run.run).collect();
        write_causes(&causes, out)?;
        writeln!(out, "{}", Grid::in_millis(path_table(result, run)))?;
        let gpus: Vec<&GpuIdle> = result.gpus.iter().filter(|gpu| gpu.run == run.run).collect();
        if gpus.iter().any(|gpu| gpu.idle_us > Nanos::ZERO) {
            writeln!(out, "{}", Grid::in_millis(idle_table(&gpus)))?;
        }
        let error = percent(run.replay_error.abs());
        let outcome = match run.replay_error {
            share if share.abs() < LISTED_SHARE => "within 0.1% of what they were".into(),
            share if share > 0.0 => format!("{error} longer than they were"),
            _ => format!("{error} shorter than they were"),
        };
        writeln!(out, "Replayed unchanged, the steps come out {outcome}.\n")?;
    }
    Ok(())
}

fn write_causes(causes: &[&Cause], out: &mut dyn Write) -> io::Result<()> {
    let Some(costliest) = causes.first() else { return Ok(()) };
    let table = Table::of("Causes (ms a step)", causes)
        .with("rank", |cause| cause.rank)
        .with("where", |cause| word(cause.place))
        .with("steps", |cause| NumberSet::of(cause.steps.iter().copied()).to_string())
        .with("cost", |cause| cause.cost_us)
        .with("takes", |cause| cause.own_us)
        .with("typical", |cause| cause.typical_us)
        .with("what", |cause| &*cause.name);
    writeln!(out, "{}", Grid::in_millis(table.finish()))?;
    if costliest.stack.len() > 1 {
        writeln!(out, "The stack of the first, innermost last:")?;
        for frame in &costliest.stack[costliest.stack.len().saturating_sub(FRAMES)..] {
            writeln!(out, "  {}", printable(frame))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn path_table(result: &WhyResult, run: &RunAnswer) -> Table {
    let mut by_rank: BTreeMap<(SegmentKind, Option<u32>), Nanos> = BTreeMap::new();
    for step in result.steps.iter().filter(|step| step.run == run.run && step.is_compared) {
        for segment in &step.path {
            *by_rank.entry((segment.kind, segment.rank)).or_default() += segment.time_us;
        }
    }
    let main_rank = |kind: SegmentKind| {
        let of_kind = by_rank.iter().filter(|((other, _), _)| *other == kind);
        of_kind.max_by_key(|(_, time)| **time).and_then(|((_, rank), _)| *rank)
    };
    let has_ranks =
        by_rank.keys().any(|key| by_rank.keys().next().is_some_and(|first| first.1 != key.1));
    let listed = run.path.iter().filter(|part| part.share >= LISTED_SHARE);
    Table::of("Critical path (ms a step)", listed)
        .with("kind", |part| words(part.kind))
        .with("time", |part| part.time_us)
        .with("share", |part| Share(part.share))
        .with_if(has_ranks, "most on rank", |part| main_rank(part.kind))
        .with("most in", |part| part.largest.first().map_or("", |event| &*event.name))
        .finish()
}

/// The mean over the GPUs.
fn idle_table(gpus: &[&GpuIdle]) -> Table {
    let mut by_reason: BTreeMap<IdleReason, (Nanos, Vec<EventTime>)> = BTreeMap::new();
    for idle in gpus.iter().flat_map(|gpu| &gpu.reasons) {
        let (time, events) = by_reason.entry(idle.reason).or_default();
        *time += idle.time_us;
        events.extend(idle.events.iter().cloned());
    }
    let mut rows: Vec<_> = by_reason
        .into_iter()
        .map(|(reason, (time, events))| (reason, time, largest_events(events)))
        .collect();
    rows.sort_by_key(|(_, time, _)| -*time);
    let span: Nanos = gpus.iter().map(|gpu| gpu.span_us).sum();
    let idle: Nanos = gpus.iter().map(|gpu| gpu.idle_us).sum();
    let title = match gpus.len() {
        1 => format!("The GPU is idle {} of the time (ms in all)", percent(idle.share_of(span))),
        count => format!(
            "The {} are idle {} of the time (ms in all, for each)",
            counted(count, "GPU"),
            percent(idle.share_of(span))
        ),
    };
    Table::of(title, &rows)
        .with("reason", |(reason, ..)| words(reason))
        .with("time", |(_, time, _)| time.times(1.0 / gpus.len() as f64))
        .with("share", |(_, time, _)| Share(time.share_of(span)))
        .with("the host is most in", |(.., events)| events.first().map_or("", |event| &*event.name))
        .finish()
}
