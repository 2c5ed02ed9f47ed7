//! Where each step's time goes.

mod results;
mod tables;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use indexmap::IndexMap;

pub use results::*;
pub use tables::about_bubbles;

use super::rules::{Role, Rules};
use super::statistics::{Statistics, union_length};
use crate::dataset::{Dataset, View};
use crate::error::{Error, Result};
use crate::model::{Interval, Kind, Nanos, Phase, Step, Symbol, TrackKind, step_at};

const PERCENTILES: [usize; 7] = [10, 25, 50, 75, 90, 95, 99];
const SHORT_KERNEL: Nanos = Nanos::from_micros(150);
const LONG_KERNEL: Nanos = Nanos::from_micros(300);

pub const NO_GPU_WORK: &str =
    "no GPU events: add ProfilerActivity.CUDA to the profiler's activities";
pub const NO_STEPS: &str = "no steps: give the profiler a schedule and call its step(), or pass Options::step_marker or Options::graph_launches";

/// How [`Dataset::steps`](crate::Dataset::steps) sorts and counts GPU work.
#[derive(Clone, Debug)]
pub struct StepsQuery {
    pub(crate) rules: Rules,
    pub(crate) by_start: bool,
    pub(crate) trim: bool,
    pub(crate) sequence: Option<usize>,
    pub(crate) top: usize,
}

impl Default for StepsQuery {
    fn default() -> Self {
        Self { rules: Rules::default(), by_start: false, trim: false, sequence: None, top: 10 }
    }
}

struct Work<'a> {
    time: Interval,
    name: &'a str,
    category: &'a str,
    role: Role,
    step: Option<usize>,
}

pub fn run(dataset: &Dataset, query: &StepsQuery) -> Result<StepsResult> {
    let sources = dataset.map(|view| analyse(view, query))?;
    Ok(StepsResult { sources, is_subset: dataset.intake.is_subset })
}

pub fn analyse(view: View, query: &StepsQuery) -> Result<SourceSteps> {
    let trace = view.trace;
    let is_pipeline = trace.has_jobs();
    let work = collect_work(view, query);
    let mut owned: Vec<(&Step, Vec<&Work>)> =
        trace.steps.iter().map(|step| (step, Vec::new())).collect();
    for item in &work {
        if let Some(index) = item.step {
            owned[index].1.push(item);
        }
    }
    owned.retain(|(step, _)| view.scope.has_whole(step));
    let has_steps = !owned.is_empty();
    if query.trim {
        owned.retain(|(_, work)| !work.is_empty());
        owned.pop();
        owned.drain(..owned.len().min(1));
    }
    let steps: Vec<StepRow> =
        owned.iter().map(|(step, work)| step_row(step, work, is_pipeline)).collect();
    let mut phases: BTreeMap<Option<Phase>, Vec<(&StepRow, &[&Work])>> = BTreeMap::new();
    steps
        .iter()
        .zip(&owned)
        .for_each(|(row, (_, work))| phases.entry(row.phase).or_default().push((row, work)));

    let gpu = breakdown(&work);
    let assigned = || owned.iter().flat_map(|(_, work)| work);
    let goes_by_start = !trace.records_launches && !is_pipeline && assigned().next().is_some();
    let lacks = [
        (work.is_empty(), NO_GPU_WORK),
        (!has_steps, NO_STEPS),
        (
            goes_by_start && !query.by_start,
            "no recorded launches, so GPU work goes to the step in which it starts",
        ),
        (
            owned.is_empty() && has_steps,
            "no steps after StepsQuery::trim, which needs at least three with GPU work",
        ),
    ];
    Ok(SourceSteps {
        path: trace.source.path_text(),
        rank: trace.source.rank,
        label: trace.source.label(),
        is_pipeline,
        unassigned_us: gpu.total_us - assigned().map(|item| item.time.length()).sum(),
        unassigned_count: work.len() - assigned().count(),
        gpu,
        categories: totals(work.iter()),
        top_kernels: top_kernels(&work, query.top),
        summaries: phases.into_iter().map(|(phase, steps)| summarise(phase, &steps)).collect(),
        sequence: query
            .sequence
            .map(|position| {
                sequence(&owned, position).map_err(|error| error.in_file(&trace.source.path))
            })
            .transpose()?,
        steps,
        missing: super::lacks(view, lacks),
    })
}

/// In the order of starts.
fn collect_work<'a>(view: View<'a>, query: &'a StepsQuery) -> Vec<Work<'a>> {
    let trace = view.trace;
    let mut classes: HashMap<Symbol, (&str, Role)> = HashMap::default();
    let mut work = Vec::new();
    for item in trace.gpu_work() {
        let time = item.slice.interval();
        let owned_at = if query.by_start { Some(time.start) } else { trace.launch_time(item) };
        if !view.scope.has(time, owned_at, &trace.steps) {
            continue;
        }
        let name = trace.name(item.slice);
        let (category, role) = *classes
            .entry(item.slice.name)
            .or_insert_with(|| query.rules.classify(name, item.slice.role));
        let step = owned_at.and_then(|moment| step_at(&trace.steps, moment));
        work.push(Work { time, name, category, role, step });
    }
    for (_, job) in trace.slices_on(|track| track.kind == TrackKind::Jobs) {
        if job.kind == Kind::Job && view.has(job) {
            work.push(Work {
                time: job.interval(),
                name: trace.name(job),
                category: &trace.strings[job.category],
                role: Role::Compute,
                step: step_at(&trace.steps, job.start),
            });
        }
    }
    work.sort_by_key(|item| item.time.start);
    work
}

fn breakdown(work: &[Work]) -> Breakdown {
    let union = |roles: &[Role]| {
        union_length(work.iter().filter(|item| roles.contains(&item.role)).map(|item| item.time))
    };
    let span_us =
        work.iter().map(|item| item.time).reduce(Interval::hull).unwrap_or_default().length();
    let (compute_us, either) =
        (union(&[Role::Compute]), union(&[Role::Compute, Role::Communication]));
    let busy_us = union(&[Role::Compute, Role::Communication, Role::Copy]);
    Breakdown {
        span_us,
        busy_us,
        idle_us: span_us - busy_us,
        compute_us,
        comm_us: union(&[Role::Communication]),
        exposed_comm_us: either - compute_us,
        exposed_memcpy_us: busy_us - either,
        total_us: work.iter().map(|item| item.time.length()).sum(),
    }
}

/// Totals by `key`, the largest first.
fn totals_by<'a, K: std::hash::Hash + Ord + Copy>(
    work: impl Iterator<Item = &'a Work<'a>>,
    key: impl Fn(&Work<'a>) -> K,
) -> Vec<(K, Total)> {
    let mut totals: HashMap<K, Total> = HashMap::default();
    for item in work {
        let total = totals.entry(key(item)).or_default();
        (total.time_us, total.count) = (total.time_us + item.time.length(), total.count + 1);
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|&(key, total)| (Reverse(total.time_us), key));
    totals
}

fn totals<'a>(work: impl Iterator<Item = &'a Work<'a>>) -> IndexMap<String, Total> {
    totals_by(work, |item| item.category)
        .into_iter()
        .map(|(name, total)| (name.to_owned(), total))
        .collect()
}

fn top_kernels(work: &[Work], count: usize) -> Vec<KernelTotal> {
    let kernel = |((name, category), Total { time_us, count }): ((&str, &str), Total)| {
        KernelTotal { name: name.into(), category: category.into(), time_us, count }
    };
    totals_by(work.iter(), |item| (item.name, item.category))
        .into_iter()
        .take(count)
        .map(kernel)
        .collect()
}

fn communication_lengths<'a>(work: &'a [&Work]) -> impl Iterator<Item = Nanos> + 'a {
    work.iter().filter(|item| item.role == Role::Communication).map(|item| item.time.length())
}

fn step_row(step: &Step, work: &[&Work], is_pipeline: bool) -> StepRow {
    let times = || work.iter().map(|item| item.time);
    let (busy_us, merged_us) = (union_length(times()), is_pipeline.then(|| step.merged.length()));
    StepRow {
        number: step.number,
        phase: step.phase,
        wall_us: step.wall,
        gpu_span_us: times().reduce(Interval::hull).unwrap_or_default().length(),
        busy_us,
        comm_us: communication_lengths(work).sum(),
        merged_us,
        bubble: merged_us.map(|merged| (merged - busy_us).share_of(merged)),
        categories: totals(work.iter().copied()),
    }
}

fn summarise(phase: Option<Phase>, steps: &[(&StepRow, &[&Work])]) -> StepSummary {
    let rows = || steps.iter().map(|(row, _)| *row);
    let over_steps = |figure: &dyn Fn(&StepRow) -> Nanos| Statistics::of(rows().map(figure));
    let category = |(name, total): (String, Total)| {
        let time =
            over_steps(&|row| row.categories.get(&name).map_or(Nanos::ZERO, |total| total.time_us));
        (name, CategorySummary { time, count_per_step: total.count as f64 / steps.len() as f64 })
    };
    let categories: IndexMap<_, _> =
        totals(steps.iter().flat_map(|(_, work)| work.iter().copied()))
            .into_iter()
            .map(category)
            .collect();

    let mut lengths: Vec<Nanos> =
        steps.iter().flat_map(|(_, work)| communication_lengths(work)).collect();
    lengths.sort_unstable();
    let communication = (!lengths.is_empty()).then(|| Communication {
        per_step: over_steps(&|row| row.comm_us),
        percentiles_us: PERCENTILES
            .iter()
            .map(|q| (format!("p{q}"), lengths[lengths.len() * q / 100]))
            .collect(),
        short_kernel_share: lengths.iter().filter(|&&length| length < SHORT_KERNEL).count() as f64
            / lengths.len() as f64,
        long_time_share: lengths
            .iter()
            .copied()
            .filter(|&length| length > LONG_KERNEL)
            .sum::<Nanos>()
            .share_of(lengths.iter().copied().sum()),
    });
    let merged: Option<Nanos> = rows().map(|row| row.merged_us).sum();
    StepSummary {
        phase,
        steps: steps.len(),
        wall: over_steps(&|row| row.wall_us),
        busy: over_steps(&|row| row.busy_us),
        sum_us: categories.values().map(|category| category.time.mean_us).sum(),
        categories,
        communication,
        bubble: merged
            .map(|merged| (merged - rows().map(|row| row.busy_us).sum()).share_of(merged)),
    }
}

fn sequence(steps: &[(&Step, Vec<&Work>)], position: usize) -> Result<Sequence> {
    let too_few = || {
        Error::request(format!(
            "StepsQuery::sequence {position} counts from 0, and {} steps are analysed",
            steps.len()
        ))
    };
    let (step, work) = steps.get(position).ok_or_else(too_few)?;
    let streak = |items: &[&Work]| Streak {
        name: items[0].name.into(),
        offset_us: items[0].time.start - step.owns.start,
        time_us: items.iter().map(|item| item.time.length()).sum(),
        count: items.len(),
    };
    Ok(Sequence {
        number: step.number,
        wall_us: step.wall,
        runs: work.chunk_by(|a, b| a.name == b.name).map(streak).collect(),
    })
}
