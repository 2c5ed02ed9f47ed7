//! Gathers, in one pass over the sources, all that the report shows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::bandwidth::{self, BandwidthQuery, BandwidthResult};
use super::collectives::CollectivesResult;
use super::layers::{self, LayersQuery, SourceLayers};
use super::steps::{self, SourceSteps, StepsQuery};
use crate::error::Result;
use crate::model::{Interval, Kind, Nanos, Slice, Step, Summary, Trace};

/// About how many buckets a throughput series gets.
const BUCKETS: i64 = 400;
/// How many of NPKit's events get charts.
const CHARTED_EVENTS: usize = 2;

pub struct ReportQuery {
    steps: StepsQuery,
    backward: bool,
    /// With no event chosen.
    bandwidth: BandwidthQuery,
    event: Option<String>,
    origin: Nanos,
    /// The step whose pipeline is drawn.
    charted_step: Option<Step>,
}

/// One source's share of the report.
pub struct Part {
    steps: SourceSteps,
    layers: Option<SourceLayers>,
    bandwidth: Vec<BandwidthResult>,
    stage: Option<Stage>,
}

pub struct Stage {
    pub label: String,
    pub bubble: Option<f64>,
    pub jobs: Vec<StageJob>,
}

pub struct StageJob {
    pub name: String,
    pub category: String,
    /// From the merged step's start.
    pub time: Interval,
}

pub struct Report {
    pub steps: Vec<SourceSteps>,
    /// Only the sources that have module calls.
    pub layers: Vec<SourceLayers>,
    pub collectives: CollectivesResult,
    /// One for each charted event.
    pub bandwidth: Vec<BandwidthResult>,
    /// A step's number and its stages.
    pub pipeline: Option<(u64, Vec<Stage>)>,
}

impl ReportQuery {
    /// `shown` tells the steps that the cuts keep.
    pub fn new(
        steps: StepsQuery,
        backward: bool,
        event: Option<String>,
        sources: &[Summary],
        origin: Nanos,
        shown: impl Fn(&Step) -> bool,
    ) -> Self {
        let longest =
            sources.iter().map(|summary| summary.extent.length()).max().unwrap_or_default();
        let least = (longest.get() / BUCKETS).max(1);
        let round = [1, 2, 5, 10]
            .map(|digit| digit * 10i64.pow(least.ilog10()))
            .into_iter()
            .find(|&width| width >= least);
        let bandwidth = BandwidthQuery {
            event: None,
            tids: None,
            longest: 0,
            interval: Nanos::new(round.unwrap_or(least)),
        };
        let pipeline = sources.iter().find(|summary| summary.has_jobs && !summary.steps.is_empty());
        let candidates: Vec<Step> =
            pipeline.iter().flat_map(|summary| &summary.steps).copied().filter(shown).collect();
        Self {
            steps,
            backward,
            bandwidth,
            event,
            origin,
            charted_step: candidates.get(candidates.len() / 2).copied(),
        }
    }
}

pub fn analyse(trace: &Trace, query: &ReportQuery) -> Result<Part> {
    let steps = steps::analyse(trace, &query.steps)?;
    let has_modules = trace.slices().any(|slice| slice.kind == Kind::Module);
    let layers = has_modules
        .then(|| {
            layers::analyse(
                trace,
                LayersQuery { backward: query.backward, ..LayersQuery::default() },
            )
        })
        .transpose()?;

    let listed =
        bandwidth::combine(vec![bandwidth::analyse(trace, &query.bandwidth, query.origin)?], 0)
            .events;
    // One more than is charted, since ranks may differ on which events are the largest.
    let largest = listed.into_iter().take(CHARTED_EVENTS + 1).map(|event| event.name);
    let events: Vec<String> =
        query.event.clone().map_or_else(|| largest.collect(), |event| vec![event]);
    let of_event = |event| {
        bandwidth::analyse(
            trace,
            &BandwidthQuery { event: Some(event), ..query.bandwidth.clone() },
            query.origin,
        )
    };
    let bandwidth = events.into_iter().map(of_event).collect::<Result<_>>()?;
    let stage = query
        .charted_step
        .filter(|_| steps.is_pipeline)
        .and_then(|step| stage(trace, &steps, step.merged));
    Ok(Part { steps, layers, bandwidth, stage })
}

fn stage(trace: &Trace, steps: &SourceSteps, merged: Interval) -> Option<Stage> {
    let step = trace.steps.iter().find(|step| step.merged == merged)?;
    let jobs = trace.slices().filter(|slice| {
        slice.kind == Kind::Job && (step.owns.start..step.owns.end).contains(&slice.start)
    });
    let job = |slice: &Slice| StageJob {
        name: trace.name(slice).into(),
        category: trace.strings[slice.category].into(),
        time: slice.interval().shifted(-merged.start),
    };
    let row = steps
        .steps
        .iter()
        .find(|row| row.number == step.number && row.merged_us == Some(merged.length()));
    Some(Stage {
        label: steps.label.clone(),
        bubble: row.and_then(|row| row.bubble),
        jobs: jobs.map(job).collect(),
    })
}

pub fn combine(parts: Vec<Part>, query: &ReportQuery, collectives: CollectivesResult) -> Report {
    let (mut steps, mut layers, mut stages, mut events) =
        (Vec::new(), Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for part in parts {
        steps.push(part.steps);
        layers.extend(part.layers);
        stages.extend(part.stage);
        part.bandwidth
            .into_iter()
            .for_each(|result| events.entry(result.event.clone()).or_default().push(result));
    }
    let mut bandwidth: Vec<_> = events
        .into_values()
        .map(|parts| bandwidth::combine(parts, 0))
        .filter(|result| !result.tracks.is_empty())
        .collect();
    bandwidth.sort_by_key(|result| {
        Reverse(
            result
                .tracks
                .iter()
                .fold((0, 0), |sum, track| (sum.0 + track.total.bytes, sum.1 + track.total.spans)),
        )
    });
    bandwidth.truncate(CHARTED_EVENTS);
    let pipeline =
        query.charted_step.filter(|_| !stages.is_empty()).map(|step| (step.number, stages));
    Report { steps, layers, collectives, bandwidth, pipeline }
}
