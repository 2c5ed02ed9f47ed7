//! What each section of the report draws.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use serde::Serialize;

use super::chart::{Axis, Chart, Figure, Mark, PALETTE};
use super::figures::{self, Items, Join, Series, amount, colour};
use super::{category_times, largest_first, name, tree};
use crate::analysis::bandwidth::BandwidthResult;
use crate::analysis::collectives::{CollectivesResult, SizeRow};
use crate::analysis::report::{Report, Stage};
use crate::analysis::steps::{Breakdown, SourceSteps};
use crate::error::Result;
use crate::model::Nanos;
use crate::render::text::{counted, millis, or_dash, percent, shorten, size, word};

const MOST_STAGES: usize = 32;
const MOST_JOBS: usize = 5000;
const MOST_SIZES: usize = 1000;
const REST: usize = PALETTE.len() - 1;

#[derive(Default, Serialize)]
pub struct Section {
    title: String,
    figures: Vec<Figure>,
    /// A caption, and rows of time, share, count, category and name.
    kernels: Option<(String, Vec<[String; 5]>)>,
    trees: Vec<tree::Tree>,
}

pub fn all(report: &Report) -> Result<Vec<Section>> {
    let section = |title: &str, charts: Vec<Option<Chart>>| -> Result<Section> {
        let figures = charts.into_iter().flatten().map(Chart::draw).collect::<Result<_>>()?;
        Ok(Section { title: title.into(), figures, ..Section::default() })
    };
    let (stages, on_gpu): (Vec<&SourceSteps>, Vec<&SourceSteps>) = report
        .steps
        .iter()
        .filter(|source| !source.categories.is_empty())
        .partition(|source| source.is_pipeline);
    let mut sections = vec![
        section("Steps", vec![step_times(&report.steps)])?,
        Section {
            kernels: top_kernels(&on_gpu),
            ..section(
                "GPU time",
                vec![breakdown(&on_gpu), categories("Summed GPU time by category", &on_gpu)],
            )?
        },
        Section { trees: tree::all(&report.layers), ..section("Layers", Vec::new())? },
        section(
            "Collectives",
            vec![
                waits(&report.collectives),
                caused_waits(&report.collectives),
                rates(&report.collectives),
            ],
        )?,
        section(
            "Pipeline",
            vec![
                report.pipeline.as_ref().map(|(number, stages)| pipeline(*number, stages)),
                categories("Summed time by job type", &stages),
            ],
        )?,
    ];
    for result in &report.bandwidth {
        let title = format!("NPKit: {}", name(result.event.as_deref().unwrap_or_default()));
        sections.push(section(&title, vec![Some(span_rates(result)), throughput(result)])?);
    }
    sections.retain(|section| !section.figures.is_empty() || !section.trees.is_empty());
    Ok(sections)
}

fn labels(sources: &[&SourceSteps]) -> Vec<String> {
    sources.iter().map(|source| name(&source.label)).collect()
}

fn in_millis(title: &str, colour_index: usize, times: impl Iterator<Item = Nanos>) -> Series {
    Series {
        name: name(title),
        colour: colour(colour_index),
        values: times.map(|time| Some(time.as_millis())).collect(),
    }
}

fn step_times(sources: &[SourceSteps]) -> Option<Chart> {
    let sources: Vec<&SourceSteps> =
        sources.iter().filter(|source| !source.steps.is_empty()).collect();
    let numbers: BTreeSet<u64> =
        sources.iter().flat_map(|source| &source.steps).map(|step| step.number).collect();
    let numbers: IndexSet<u64> = numbers.into_iter().collect();
    if numbers.len() <= 1 {
        let walls = in_millis("wall time", 0, sources.iter().map(|source| source.steps[0].wall_us));
        return Some(figures::bars(
            &format!("Wall time of step {}", numbers.first()?),
            "ms",
            &labels(&sources),
            &[walls],
            Join::Max,
        ));
    }
    let series = |(index, source): (usize, &&SourceSteps)| {
        let mut values = vec![None; numbers.len()];
        source.steps.iter().for_each(|step| {
            values[numbers.get_index_of(&step.number).unwrap_or(0)] = Some(step.wall_us.as_millis())
        });
        Series { name: name(&source.label), colour: colour(index), values }
    };
    let items = Items {
        title: "step",
        plural: "steps",
        labels: numbers.iter().map(u64::to_string).collect(),
    };
    Some(figures::lines_or_heat_map(
        "Wall time by step",
        "ms",
        &items,
        &sources.iter().enumerate().map(series).collect::<Vec<_>>(),
        Join::Max,
    ))
}

fn breakdown(sources: &[&SourceSteps]) -> Option<Chart> {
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

fn categories(title: &str, sources: &[&SourceSteps]) -> Option<Chart> {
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

fn top_kernels(sources: &[&SourceSteps]) -> Option<(String, Vec<[String; 5]>)> {
    let source = sources.first()?;
    let rows = source.top_kernels.iter().map(|kernel| {
        let share = percent(kernel.time_us.share_of(source.gpu.total_us));
        [
            millis(kernel.time_us),
            share,
            kernel.count.to_string(),
            name(&kernel.category),
            name(&kernel.name),
        ]
    });
    Some((format!("Top kernels of {}", name(&source.label)), rows.collect()))
}

fn by_rank(result: &CollectivesResult, title: &str, series: Series, join: Join) -> Option<Chart> {
    let labels: Vec<String> =
        result.ranks.iter().map(|row| format!("rank {}", or_dash(row.rank))).collect();
    result
        .ranks
        .iter()
        .any(|row| row.collectives > 0)
        .then(|| figures::bars(title, "ms", &labels, &[series], join))
}

fn waits(result: &CollectivesResult) -> Option<Chart> {
    by_rank(
        result,
        "Wait for peers",
        in_millis(
            "from its own start to the latest, summed",
            0,
            result.ranks.iter().map(|row| row.wait_us),
        ),
        Join::Mean,
    )
}

fn caused_waits(result: &CollectivesResult) -> Option<Chart> {
    let series = in_millis(
        "the others' wait where it came last",
        1,
        result.ranks.iter().map(|row| row.caused_wait_us),
    );
    by_rank(result, "Wait caused", series, Join::Max)
}

fn rates(result: &CollectivesResult) -> Option<Chart> {
    let point = |row: &SizeRow| {
        row.bytes.filter(|&bytes| bytes > 0).zip(row.bus_gb_per_s.or(row.algorithm_gb_per_s))
    };
    let rows: Vec<(&SizeRow, (u64, f64))> =
        result.summary.iter().filter_map(|row| Some((row, point(row)?))).collect();
    let decades = || rows.iter().map(|(_, (bytes, _))| bytes.ilog10());
    let (first, last) = (decades().min()?, decades().max()? + 1);
    let kinds: IndexSet<_> = rows.iter().map(|(row, _)| row.kind).collect();
    let dot = |&(row, (bytes, rate)): &(&SizeRow, (u64, f64))| {
        let text = format!(
            "{} of {}: {} GB/s, the median of {}",
            word(row.kind),
            size(bytes),
            amount(rate),
            counted(row.count, "call")
        );
        Mark::Dot(
            ((bytes as f64).log10() - f64::from(first), rate),
            colour(kinds.get_index_of(&row.kind).unwrap_or(REST)),
            text,
        )
    };
    let notes = [
        (
            rows.iter().any(|(row, _)| row.includes_waiting),
            "Not all ranks are here, so these rates include waiting.",
        ),
        (
            rows.iter().any(|(row, _)| row.bus_gb_per_s.is_none()),
            "Where a group's size is unknown, the rate is the algorithm's.",
        ),
        (rows.len() > MOST_SIZES, "A sample of the sizes is shown."),
    ];
    Some(Chart {
        title: "Bus bandwidth against size".into(),
        note: notes
            .iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, note)| *note)
            .collect::<Vec<_>>()
            .join(" "),
        x: Axis::columns(
            "size (logarithmic)",
            (first..=last)
                .map(|decade| size(10u64.saturating_pow(decade)).replace(".0", ""))
                .collect(),
        ),
        y: Axis::amount("GB/s", rows.iter().map(|(_, (_, rate))| *rate).fold(0.0, f64::max)),
        height: 220,
        marks: rows.iter().step_by(rows.len().div_ceil(MOST_SIZES)).map(dot).collect(),
        legend: kinds
            .iter()
            .enumerate()
            .map(|(index, &kind)| (word(kind), colour(index)))
            .collect(),
    })
}

fn pipeline(number: u64, stages: &[Stage]) -> Chart {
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

fn span_rates(result: &BandwidthResult) -> Chart {
    let row = |track: &crate::analysis::bandwidth::TrackTotal| Series {
        name: format!("rank {} tid {}", or_dash(track.rank), track.tid),
        colour: colour(0),
        values: track.rates.clone(),
    };
    let spans = result.tracks.iter().map(|track| track.rates.len()).max().unwrap_or(0);
    let items = Items {
        title: "span",
        plural: "spans",
        labels: (0..spans).map(|index| index.to_string()).collect(),
    };
    let mut chart = figures::heat_map(
        "Bandwidth of each span",
        "GB/s",
        &items,
        &result.tracks.iter().map(row).collect::<Vec<_>>(),
        Join::Mean,
    );
    if result.tracks.iter().any(|track| track.rates.contains(&None)) {
        chart.note += " Spans with no length have no rate, and are blank.";
    }
    chart
}

/// Each rank's series starts at its own first span, so it is placed to the nearest bucket.
fn throughput(result: &BandwidthResult) -> Option<Chart> {
    const MOST_BUCKETS: usize = 4000;
    let (start, interval) =
        (result.series.iter().map(|series| series.start_us).min()?, result.series[0].interval_us);
    let place = |from: Nanos| (from - start).share_of(interval).round() as usize;
    // Sources of different runs lie too far apart for one axis.
    let are_near = result.series.iter().all(|series| place(series.start_us) < MOST_BUCKETS);
    let line = |(index, series): (usize, &crate::analysis::bandwidth::Series)| {
        let before = std::iter::repeat_n(None, if are_near { place(series.start_us) } else { 0 });
        Series {
            name: format!("rank {}", or_dash(series.rank)),
            colour: colour(index),
            values: before.chain(series.gb_per_s.iter().copied().map(Some)).collect(),
        }
    };
    let series: Vec<Series> = result.series.iter().enumerate().map(line).collect();
    let buckets = series.iter().map(|series| series.values.len()).max()? as i64;
    let labels = (0..buckets)
        .map(|index| Nanos::new(interval.get().saturating_mul(index)).as_millis().to_string())
        .collect();
    let items = Items { title: "ms from the first span", plural: "buckets", labels };
    Some(figures::lines_or_heat_map(
        &format!("Throughput in buckets of {interval}"),
        "GB/s",
        &items,
        &series,
        Join::Mean,
    ))
}
