//! Charts of steps, GPU time and pipelines.

use std::collections::BTreeSet;

use indexmap::IndexSet;

use super::chart::{Axis, Chart, Mark, PALETTE};
use super::figures::{self, Items, Join, REST, Series, amount, colour, in_millis};
use super::name;
use crate::analysis::report::Stage;
use crate::analysis::report::findings::{category_times, largest_first};
use crate::analysis::steps::{Breakdown, SourceSteps};
use crate::analysis::table::{Share, Table};
use crate::model::Nanos;
use crate::text::{or_dash, percent, shorten};

const MOST_STAGES: usize = 32;
const MOST_JOBS: usize = 5000;

fn labels(sources: &[&SourceSteps]) -> Vec<String> {
    sources.iter().map(|source| name(&source.label)).collect()
}

pub fn step_times(sources: &[SourceSteps]) -> Option<Chart> {
    let sources: Vec<&SourceSteps> =
        sources.iter().filter(|source| !source.steps.is_empty()).collect();
    let numbers: BTreeSet<u64> =
        sources.iter().flat_map(|source| &source.steps).map(|step| step.number).collect();
    let numbers: IndexSet<u64> = numbers.into_iter().collect();
    if numbers.len() <= 1 {
        let times = in_millis("step time", 0, sources.iter().map(|source| source.steps[0].time_us));
        return Some(figures::bars(
            &format!("Time of step {}", numbers.first()?),
            "ms",
            &labels(&sources),
            &[times],
            Join::Max,
        ));
    }
    let series = |(index, source): (usize, &&SourceSteps)| {
        let mut values = vec![None; numbers.len()];
        for step in source.steps.iter().filter(|step| step.flaw.is_none()) {
            values[numbers.get_index_of(&step.number).unwrap_or(0)] =
                Some(step.time_us.as_millis());
        }
        Series { name: name(&source.label), colour: colour(index), values }
    };
    let items = Items {
        title: "step",
        plural: "steps",
        labels: numbers.iter().map(u64::to_string).collect(),
    };
    Some(figures::lines_or_heat_map(
        "Time by step",
        "ms",
        &items,
        &sources.iter().enumerate().map(series).collect::<Vec<_>>(),
        Join::Max,
    ))
}

pub fn breakdown(sources: &[&SourceSteps]) -> Option<Chart> {
    let part = |title, colour, of: fn(&Breakdown) -> Nanos| {
        in_millis(title, colour, sources.iter().map(|source| of(&source.gpu)))
    };
    let series = [
        part("compute", 0, |gpu| gpu.compute_us),
        part("exposed communication", 1, |gpu| gpu.exposed_comm_us),
        part("exposed memcpy", 2, |gpu| gpu.exposed_memcpy_us),
        part("idle", REST, |gpu| gpu.idle_us),
    ];
    (!sources.is_empty()).then(|| {
        figures::bars(
            "From the first GPU event to the last",
            "ms",
            &labels(sources),
            &series,
            Join::Mean,
        )
    })
}

pub fn categories(title: &str, sources: &[&SourceSteps]) -> Option<Chart> {
    let mut totals = category_times(sources);
    let has_rest = totals.len() > REST;
    totals.truncate(REST);
    // Communication keeps the colour that it has in the breakdown.
    let mut colours =
        (0..REST).filter(|&index| index != 1 || !totals.contains_key("communication"));
    let time = |source: &SourceSteps, category: &str| {
        source.categories.get(category).map_or(Nanos::ZERO, |total| total.time_us)
    };
    let series = |&category: &&str| {
        let colour = if category == "communication" { 1 } else { colours.next().unwrap_or(REST) };
        in_millis(category, colour, sources.iter().map(|source| time(source, category)))
    };
    let mut series: Vec<Series> = totals.keys().map(series).collect();
    let rest = sources.iter().map(|source| {
        source.gpu.total_us - totals.keys().map(|category| time(source, category)).sum()
    });
    series.extend(has_rest.then(|| in_millis("the rest", REST, rest)));
    (!sources.is_empty()).then(|| figures::bars(title, "ms", &labels(sources), &series, Join::Mean))
}

pub fn top_kernels(sources: &[&SourceSteps]) -> Option<Table> {
    let source = sources.first()?;
    let table = Table::of(format!("Top kernels of {}", source.label), &source.top_kernels)
        .with("ms", |kernel| kernel.time_us)
        .with("share", |kernel| Share(kernel.time_us.share_of(source.gpu.total_us)))
        .with("count", |kernel| kernel.count)
        .with("category", |kernel| &kernel.category)
        .with("name", |kernel| &kernel.name);
    Some(table.finish())
}

pub fn pipeline(number: u64, stages: &[Stage]) -> Chart {
    let jobs: usize = stages.iter().map(|stage| stage.jobs.len()).sum();
    let every = stages.len().div_ceil(MOST_STAGES).max(jobs.div_ceil(MOST_JOBS));
    let shown: Vec<&Stage> = stages.iter().step_by(every).collect();
    let end = shown
        .iter()
        .flat_map(|stage| &stage.jobs)
        .map(|job| job.time.end)
        .max()
        .unwrap_or_default();
    // Largest first, so that the colours are those of the chart of summed times.
    let types = largest_first(
        stages
            .iter()
            .flat_map(|stage| &stage.jobs)
            .map(|job| (job.category.as_str(), job.time.length())),
    );
    // About a pixel, which keeps neighbouring jobs apart.
    let gap = end.as_millis() / 700.0;
    let mut marks = Vec::new();
    for (row, stage) in shown.iter().enumerate() {
        for job in stage.jobs.iter().take(MOST_JOBS) {
            let (start, end, y) =
                (job.time.start.as_millis(), job.time.end.as_millis(), -(row as f64));
            let text = format!(
                "{}: {} ms, from {} ms",
                shorten(&name(&job.name), 40),
                amount(end - start),
                amount(start)
            );
            marks.push(Mark::Block(
                [
                    (start, y - 0.38),
                    (if end - start > 3.0 * gap { end - gap } else { end }, y + 0.38),
                ],
                colour(types.get_index_of(job.category.as_str()).unwrap_or(REST)),
                text,
            ));
        }
    }
    let label = |stage: &&Stage| {
        format!(
            "{}, bubble {}",
            shorten(&name(&stage.label), 20),
            or_dash(stage.bubble.map(percent))
        )
    };
    Chart {
        title: format!("Step {number}"),
        note: if every > 1 {
            format!("One stage in {every} is shown.")
        } else {
            "A stage's bubble is the share of the step in which it is idle.".into()
        },
        x: Axis::amount("ms from the step's start", end.as_millis()),
        y: Axis::rows(shown.iter().map(label).collect()),
        height: (28 * shown.len() as u32).clamp(56, 576),
        marks,
        legend: types
            .keys()
            .take(PALETTE.len())
            .enumerate()
            .map(|(index, job_type)| (name(job_type), colour(index)))
            .collect(),
    }
}
