//! A task is work that a host hands off: GPU work, gloo's calls, or a pipeline's jobs.

use std::collections::BTreeMap;

use super::graph::{Graph, NodeId, Work};
use crate::model::{Interval, Kind, Nanos, Role, SliceId, Summary, Trace, TrackKind, step_at};

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Gpu,
    /// A host thread that communicates.
    Worker,
    /// A pipeline stage, of which only the jobs are known.
    Stage,
}

#[derive(Clone, Copy)]
pub struct Task {
    pub slice: SliceId,
    pub place: Place,
    pub time: Interval,
    pub launch: Option<SliceId>,
    /// When the host asked for it. The earliest of times if that was not recorded.
    pub launched: Nanos,
    pub step: Option<usize>,
    pub is_communication: bool,
    /// Its node. A collective has two: the arrival, and then the transfer.
    pub first: NodeId,
    pub last: NodeId,
}

pub struct Tasks {
    /// Track by track, and on each by start.
    pub all: Vec<Task>,
    /// Each of these holds indexes into `all`.
    by_end: Vec<usize>,
    by_launch: Vec<usize>,
    by_launch_on_track: BTreeMap<usize, Vec<usize>>,
}

impl Tasks {
    /// Adds their nodes to `graph`. Without steps, all is of step 0.
    pub fn new(trace: &Trace, summary: &Summary, source: usize, graph: &mut Graph) -> Self {
        let mut all = Vec::new();
        let mut add = |slice: SliceId, place, time: Interval, launch, launched: Option<Nanos>| {
            let work = match trace[slice].role {
                Role::Communication => Work::Transfer,
                Role::Copy => Work::Copy,
                _ => Work::Compute,
            };
            let first = graph.nodes.len() as NodeId;
            if work == Work::Transfer {
                graph.add(Work::Moment, source, slice, Interval { end: time.start, ..time });
            }
            let last = graph.add(work, source, slice, time);
            if first != last {
                graph.wait(last, &[graph.end_of(first)]);
            }
            let step = if trace.steps.is_empty() {
                Some(0)
            } else {
                launched.and_then(|at| step_at(&trace.steps, at))
            };
            let launched = launched.unwrap_or(Nanos::MIN);
            all.push(Task {
                slice,
                place,
                time,
                launch,
                launched,
                step,
                is_communication: first != last,
                first,
                last,
            });
        };
        for work in trace.gpu_work() {
            add(
                work.id,
                Place::Gpu,
                trace.clipped_time(work),
                work.launch,
                trace.launch_time(work),
            );
        }
        for call in summary.collectives.iter().filter(|call| call.is_on_host) {
            add(call.slice, Place::Worker, call.time, None, call.launched);
        }
        for (id, job) in trace.slices_on(|track| track.kind == TrackKind::Jobs) {
            if job.kind == Kind::Job {
                add(id, Place::Stage, job.interval(), None, Some(job.start));
            }
        }
        all.sort_by_key(|task| task.slice);

        let mut by_end: Vec<usize> = (0..all.len()).collect();
        by_end.sort_by_key(|&index| all[index].time.end);
        let mut by_launch = by_end.clone();
        by_launch.sort_by_key(|&index| (all[index].launched, all[index].time.start));
        let mut by_launch_on_track: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for &index in &by_launch {
            by_launch_on_track.entry(all[index].slice.track()).or_default().push(index);
        }
        Self { all, by_end, by_launch, by_launch_on_track }
    }

    pub fn in_launch_order(&self) -> impl Iterator<Item = (usize, &Task)> {
        self.by_launch.iter().map(|&index| (index, &self.all[index]))
    }

    pub fn tracks(&self) -> impl Iterator<Item = usize> {
        self.by_launch_on_track.keys().copied()
    }

    /// The task before `index` on its track.
    pub fn previous(&self, index: usize) -> Option<&Task> {
        let previous = &self.all[index.checked_sub(1)?];
        (previous.slice.track() == self.all[index].slice.track()).then_some(previous)
    }

    /// The tasks that had ended by `time`, the latest first.
    pub fn ended_by(&self, time: Nanos) -> impl Iterator<Item = &Task> {
        let count = self.by_end.partition_point(|&index| self.all[index].time.end <= time);
        self.by_end[..count].iter().rev().map(|&index| &self.all[index])
    }

    /// The tasks of a track that had been launched before `time`, the latest first.
    pub fn launched_before(&self, track: usize, time: Nanos) -> impl Iterator<Item = &Task> {
        let on_track = self.by_launch_on_track.get(&track).map_or(&[][..], Vec::as_slice);
        let count = on_track.partition_point(|&index| self.all[index].launched < time);
        on_track[..count].iter().rev().map(|&index| &self.all[index])
    }

    /// How many had been launched, and had not ended, at `time`.
    pub fn queued_at(&self, time: Nanos) -> usize {
        let launched = self.by_launch.partition_point(|&index| self.all[index].launched < time);
        launched
            .saturating_sub(self.by_end.partition_point(|&index| self.all[index].time.end <= time))
    }
}
