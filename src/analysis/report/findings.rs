//! The sentences that the report opens with.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::Report;
use crate::analysis::bandwidth::BandwidthResult;
use crate::analysis::layers::{Node, SourceLayers};
use crate::analysis::steps::{Breakdown, SourceSteps};
use crate::model::{Nanos, Phase, Summary};
use crate::text::{counted, name, or_dash, percent, rate, size};

/// Sums times by name.
pub fn largest_first<'a>(
    times: impl Iterator<Item = (&'a str, Nanos)>,
) -> IndexMap<&'a str, Nanos> {
    let mut totals: IndexMap<&str, Nanos> = IndexMap::new();
    times.for_each(|(key, time)| *totals.entry(key).or_default() += time);
    totals.sort_by_key(|_, time| -*time);
    totals
}

pub fn category_times<'a>(sources: &[&'a SourceSteps]) -> IndexMap<&'a str, Nanos> {
    largest_first(
        sources
            .iter()
            .flat_map(|source| &source.categories)
            .map(|(category, total)| (category.as_str(), total.time_us)),
    )
}

/// The findings of so many runs are given; a page cannot hold those of thousands of cycles.
const DESCRIBED_RUNS: usize = 8;

pub fn all(report: &Report, sources: &[Summary]) -> Vec<String> {
    let runs: Vec<&[SourceSteps]> = report.steps.chunk_by(|a, b| a.run == b.run).collect();
    let mut findings = Vec::new();
    for &of_run in runs.iter().take(DESCRIBED_RUNS) {
        let prefix =
            if runs.len() > 1 { format!("Run {}: ", of_run[0].run) } else { String::new() };
        findings
            .extend(about_run(report, of_run).into_iter().map(|text| format!("{prefix}{text}")));
    }
    if runs.len() > DESCRIBED_RUNS {
        let more = counted(runs.len() - DESCRIBED_RUNS, "more run");
        findings.push(format!("There are no findings here for {more}; choose fewer to see them."));
    }
    findings.extend(report.bandwidth.iter().filter_map(transfer_rates));
    let damaged = sources.iter().filter(|summary| summary.diagnostics.damage().is_some()).count();
    if damaged > 0 {
        let count = counted(damaged, "source");
        findings
            .push(format!("Events were repaired or lost in {count}; the last section lists them."));
    }
    findings
}

fn about_run(report: &Report, sources: &[SourceSteps]) -> Vec<String> {
    let run = sources[0].run;
    let on_gpu: Vec<&SourceSteps> = sources
        .iter()
        .filter(|source| !source.is_pipeline && !source.categories.is_empty())
        .collect();
    let verdict =
        report.collectives.runs.iter().find(|verdict| verdict.run == run && sources.len() > 1);
    let findings = [
        verdict.map(|verdict| verdict.verdict.clone()),
        step_times(sources),
        gpu_use(&on_gpu),
        largest_category(&on_gpu),
        report.layers.iter().find(|source| source.run == run).and_then(largest_module),
        bubbles(sources),
    ];
    let answer = report.why.runs.iter().filter(|answer| answer.run == run);
    answer
        .flat_map(|answer| answer.findings.clone())
        .chain(findings.into_iter().flatten())
        .collect()
}

/// ` on rank 3`, unless there is only one source to be on.
fn on(source: &SourceSteps, count: usize) -> String {
    if count > 1 { format!(" on {}", name(&source.label)) } else { String::new() }
}

fn step_times(sources: &[SourceSteps]) -> Option<String> {
    let mut steps = Vec::new();
    for source in sources {
        steps.extend(
            source.steps.iter().filter(|step| step.flaw.is_none()).map(|step| (source, step)),
        );
    }
    let &(source, slowest) = steps.iter().max_by_key(|(_, step)| step.time_us)?;
    if steps.len() == 1 {
        return Some(format!("The one {} takes {}.", noun(slowest.phase), slowest.time_us));
    }
    let mut phases: BTreeMap<_, Vec<Nanos>> = BTreeMap::new();
    for (_, step) in steps {
        phases.entry(step.phase).or_default().push(step.time_us);
    }
    let mut medians = Vec::new();
    for (phase, mut times) in phases {
        medians.push(format!("{} takes {}", noun(phase), Nanos::median(&mut times)));
    }
    Some(format!(
        "The median {}; the slowest is step {}{}, at {}.",
        medians.join(", the median "),
        slowest.number,
        on(source, sources.len()),
        slowest.time_us
    ))
}

fn noun(phase: Option<Phase>) -> String {
    phase.map_or("step".into(), |phase| format!("{} step", phase.label()))
}

fn gpu_use(sources: &[&SourceSteps]) -> Option<String> {
    let gpus = || sources.iter().flat_map(|source| &source.gpus);
    let sum = |of: fn(&Breakdown) -> Nanos| gpus().map(|gpu| of(&gpu.times)).sum::<Nanos>();
    let share = |of| percent(sum(of).share_of(sum(|gpu| gpu.span_us)));
    let most_exposed = |source: &SourceSteps| {
        source.gpus.iter().map(|gpu| gpu.times.exposed_comm_us).max().unwrap_or_default()
    };
    let worst = sources.iter().max_by_key(|source| most_exposed(source))?;
    let mut text = format!(
        "Compute fills {} of GPU time, and {} is idle.",
        share(|gpu| gpu.compute_us),
        share(|gpu| gpu.idle_us)
    );
    if sum(|gpu| gpu.comm_us) > Nanos::ZERO {
        text += &format!(
            " Communication that no compute hides takes {}",
            share(|gpu| gpu.exposed_comm_us)
        );
        text += &format!(
            "{} ({}).",
            if sources.len() > 1 { format!(", most{}", on(worst, 2)) } else { String::new() },
            most_exposed(worst)
        );
    }
    Some(text)
}

/// The first name, and its share.
fn largest(totals: &IndexMap<&str, Nanos>) -> Option<(String, String)> {
    let (key, time) = totals.first().filter(|(_, time)| **time > Nanos::ZERO)?;
    Some((name(key), percent(time.share_of(totals.values().copied().sum()))))
}

fn largest_category(sources: &[&SourceSteps]) -> Option<String> {
    let (category, share) = largest(&category_times(sources))?;
    Some(format!(
        "The largest category of GPU work is {category}, with {share} of its summed time."
    ))
}

fn largest_module(source: &SourceLayers) -> Option<String> {
    let (mut own_times, mut pending) =
        (Vec::new(), source.profile.summary_stats.iter().collect::<Vec<_>>());
    while let Some(Node { entry, children }) = pending.pop() {
        // A leaf with GPU time is a kernel.
        let kernels = children.iter().filter(|child| child.children.is_empty());
        own_times.push((entry.name.as_str(), kernels.map(|child| child.entry.cuda_time_us).sum()));
        pending.extend(children);
    }
    let (module, share) = largest(&largest_first(own_times.into_iter()))?;
    Some(format!(
        "The costliest kind of layer on {} is {module}: its own kernels take {share} of the GPU time under modules.",
        name(&source.label)
    ))
}

fn bubbles(sources: &[SourceSteps]) -> Option<String> {
    let stages: Vec<(&SourceSteps, f64)> = sources
        .iter()
        .filter_map(|source| Some((source, source.summaries.first()?.bubble?)))
        .collect();
    let (source, most) = stages.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let mean = stages.iter().map(|stage| stage.1).sum::<f64>() / stages.len() as f64;
    Some(format!(
        "The pipeline's bubble is {} of a step on average, and largest{} ({}).",
        percent(mean),
        on(source, 2),
        percent(*most)
    ))
}

fn transfer_rates(result: &BandwidthResult) -> Option<String> {
    let mut tracks: Vec<_> =
        result.tracks.iter().filter_map(|track| Some((track.total.gb_per_s?, track))).collect();
    tracks.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ((least, slowest), (most, _)) = (tracks.first()?, tracks.last()?);
    Some(format!(
        "{} moves {} on {}, at {} to {} GB/s; the slowest is tid {} of rank {}.",
        name(result.event.as_ref()?),
        size(result.tracks.iter().map(|track| track.total.bytes).sum()),
        counted(result.tracks.len(), "track"),
        rate(Some(*least)),
        rate(Some(*most)),
        slowest.tid,
        or_dash(slowest.rank)
    ))
}
