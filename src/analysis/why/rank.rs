//! All that is taken from one source in the first pass over it.

use std::collections::HashMap;

use super::graph::{Graph, NodeId};
use super::host::{Host, has_unknown_device};
use super::host_chain::HostChain;
use super::idle;
use super::profile::{self, StepProfile};
use super::results::GpuIdle;
use super::stages::{self, StageJob};
use super::streams::link_tasks;
use super::tasks::Tasks;
use crate::dataset::View;
use crate::derive::{Flaw, step_times};
use crate::model::{Interval, Kind, Phase, SliceId, Summary, Trace};

pub struct Rank {
    /// The source's place in the dataset.
    pub source: usize,
    pub steps: Vec<RankStep>,
    /// The node of the arrival at each of the summary's collectives. The transfer's is the next.
    pub arrivals: Vec<Option<NodeId>>,
    pub jobs: Vec<StageJob>,
    pub idle: Vec<GpuIdle>,
    pub has_host_events: bool,
    pub has_gpu_work: bool,
    /// It shows the work of a device that is not understood. The host's waits for that are hidden.
    pub hides_waits: bool,
}

pub struct RankStep {
    pub number: u64,
    pub phase: Option<Phase>,
    /// The same on all sources of the step.
    pub merged: Interval,
    /// From the end of the previous step's work to the end of its own.
    pub time: Interval,
    /// When the host was in it.
    pub on_host: Interval,
    pub flaw: Option<Flaw>,
    pub is_in_scope: bool,
    pub end: NodeId,
    pub profile: StepProfile,
}

impl Rank {
    /// The ids in a rank are those of the graph that comes with it.
    pub fn new(view: View, summary: &Summary, source: usize) -> (Self, Graph) {
        let trace = view.trace;
        let mut graph = Graph::default();
        let host = Host::new(trace);
        let tasks = Tasks::new(trace, summary, source, &mut graph);
        let mut steps = steps_of(view);

        // The last task of each step on each track.
        let mut last_tasks: Vec<Vec<NodeId>> = vec![Vec::new(); steps.len()];
        for of_step in
            tasks.all.chunk_by(|a, b| (a.slice.track(), a.step) == (b.slice.track(), b.step))
        {
            if let Some(step) = of_step[0].step {
                last_tasks[step]
                    .extend(of_step.iter().max_by_key(|task| task.time.end).map(|task| task.last));
            }
        }
        let mut host_ends = Vec::new();
        for (step, last) in steps.iter().zip(&last_tasks) {
            let is_ended_by_task = last.iter().any(|&node| graph[node].end >= step.time.end);
            host_ends.push(if is_ended_by_task {
                step.on_host.end.min(step.time.end)
            } else {
                step.time.end
            });
        }
        let mut cuts = host_ends.clone();
        cuts.extend(steps.iter().flat_map(|step| [step.on_host.start, step.on_host.end]));
        let chain = HostChain::new(trace, &host, &tasks, &cuts, source, &mut graph);
        link_tasks(trace, &tasks, &chain, &mut graph);

        for ((step, mut last), host_end) in steps.iter_mut().zip(last_tasks).zip(host_ends) {
            // With no host events, the host's chain would only pin the step to its recorded end.
            if !host.tracks.is_empty() || last.is_empty() {
                last.push(chain.node_at(host_end));
            }
            step.end = graph.add_moment(source, step.time.end);
            let awaited: Vec<_> = last.into_iter().map(|node| graph.end_of(node)).collect();
            graph.wait(step.end, &awaited);
        }
        profile::fill(trace, &host, &tasks, &chain, &mut steps);

        let communication = tasks.all.iter().filter(|task| task.is_communication);
        let arrival_at: HashMap<SliceId, NodeId> =
            communication.map(|task| (task.slice, task.first)).collect();
        let rank = Self {
            source,
            steps,
            arrivals: summary
                .collectives
                .iter()
                .map(|call| arrival_at.get(&call.slice).copied())
                .collect(),
            jobs: stages::jobs_of(trace, &tasks),
            idle: idle::of_gpus(view, &host, &tasks, &chain, &graph),
            has_host_events: !host.tracks.is_empty(),
            has_gpu_work: trace.gpu_work().next().is_some(),
            hides_waits: has_unknown_device(trace) || trace.source.hides_waits,
        };
        (rank, graph)
    }
}

/// A trace without markers is one step.
fn steps_of(view: View) -> Vec<RankStep> {
    let trace = view.trace;
    if trace.steps.is_empty() {
        let time = work_extent(trace);
        return vec![RankStep {
            number: 0,
            phase: None,
            merged: Interval::default(),
            time,
            on_host: time,
            flaw: None,
            is_in_scope: view.scope.has(time, None, &[]),
            end: 0,
            profile: StepProfile::default(),
        }];
    }
    let mut steps = Vec::new();
    for (step, true_time) in trace.steps.iter().zip(step_times(trace)) {
        steps.push(RankStep {
            number: step.number,
            phase: step.phase,
            merged: step.merged,
            time: true_time.time,
            on_host: Interval { start: step.owns.start, end: step.owns.start + step.wall },
            flaw: true_time.flaw,
            is_in_scope: view.scope.has_whole(step),
            end: 0,
            profile: StepProfile::default(),
        });
    }
    steps
}

/// From the first piece of work to the last. Python's frames and the profiler's own span reach
/// further, into the time that starting and stopping the profiler takes.
fn work_extent(trace: &Trace) -> Interval {
    let on_host = trace.slices().filter(|slice| {
        matches!(slice.kind, Kind::Op | Kind::Annotation | Kind::RuntimeCall | Kind::Job)
    });
    let times = on_host
        .map(|slice| slice.interval())
        .chain(trace.gpu_work().map(|work| trace.clipped_time(work)));
    times.reduce(Interval::hull).or(trace.extent()).unwrap_or_default()
}
