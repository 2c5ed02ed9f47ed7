//! The sentences that the report opens with.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::Report;
use crate::analysis::bandwidth::BandwidthResult;
use crate::analysis::collectives::verdict;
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

pub fn all(report: &Report, sources: &[Summary]) -> Vec<String> {
    let on_gpu: Vec<&SourceSteps> = report
        .steps
        .iter()
        .filter(|source| !source.is_pipeline && !source.categories.is_empty())
        .collect();
    let damaged = sources.iter().filter(|summary| summary.diagnostics.damage().is_some()).count();
    let findings = [
        report.collectives.straggler.map(|_| verdict(&report.collectives)),
        step_times(&report.steps),
        gpu_use(&on_gpu),
        largest_category(&on_gpu),
        report.layers.first().and_then(largest_module),
        bubbles(&report.steps),
    ];
    let damage = (damaged > 0).then(|| {
        format!(
            "Events were repaired or lost in {}; the last section lists them.",
            counted(damaged, "source")
        )
    });
    findings
        .into_iter()
        .chain(report.bandwidth.iter().map(transfer_rates))
        .chain([damage])
        .flatten()
        .collect()
}

/// ` on rank 3`, unless there is only one source to be on.
fn on(source: &SourceSteps, count: usize) -> String {
    if count > 1 { format!(" on {}", name(&source.label)) } else { String::new() }
}

fn step_times(sources: &[SourceSteps]) -> Option<String> {
    let steps =
        || sources.iter().flat_map(|source| source.steps.iter().map(move |step| (source, step)));
    let (source, slowest) = steps().max_by_key(|(_, step)| step.wall_us)?;
    let mut phases: BTreeMap<_, Vec<Nanos>> = BTreeMap::new();
    steps().for_each(|(_, step)| phases.entry(step.phase).or_default().push(step.wall_us));
    let noun = |phase: Option<Phase>| {
        phase.map_or("step".into(), |phase| format!("{} step", phase.label()))
    };
    if steps().count() == 1 {
        return Some(format!(
            "The one {} takes {} on the host.",
            noun(slowest.phase),
            slowest.wall_us
        ));
    }
    let medians: Vec<String> = phases
        .into_iter()
        .map(|(phase, mut walls)| format!("{} takes {}", noun(phase), Nanos::median(&mut walls)))
        .collect();
    let place = on(source, sources.len());
    Some(format!(
        "The median {}; the slowest is step {}{place}, at {}.",
        medians.join(", the median "),
        slowest.number,
        slowest.wall_us
    ))
}

fn gpu_use(sources: &[&SourceSteps]) -> Option<String> {
    let sum =
        |of: fn(&Breakdown) -> Nanos| sources.iter().map(|source| of(&source.gpu)).sum::<Nanos>();
    let share = |of| percent(sum(of).share_of(sum(|gpu| gpu.span_us)));
    let worst = sources.iter().max_by_key(|source| source.gpu.exposed_comm_us)?;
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
            worst.gpu.exposed_comm_us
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
