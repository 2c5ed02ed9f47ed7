//! Links the jobs of a pipeline's stages, of which a log gives only the times.
//!
//! A micro-batch goes forward from each stage to the next, and backward the other way. With
//! virtual stages it goes round several times, from the last stage back to the first.

use std::collections::HashMap;

use super::graph::{Awaited, Gap, Graph, NodeId};
use super::tasks::{Place, Tasks};
use crate::input::paddle::{self, Pass};
use crate::model::{Nanos, Trace};

/// Handing a micro-batch on, or starting the next job, takes less than this share of a job.
const HANDOVER_SHARE: f64 = 0.5;

pub struct StageJob {
    node: NodeId,
    previous: Option<NodeId>,
    step: Option<u32>,
    pass: Option<Pass>,
}

pub fn jobs_of(trace: &Trace, tasks: &Tasks) -> Vec<StageJob> {
    let mut jobs = Vec::new();
    for (index, task) in tasks.all.iter().enumerate().filter(|(_, task)| task.place == Place::Stage)
    {
        let slice = &trace[task.slice];
        let previous = tasks.previous(index).map(|previous| previous.last);
        jobs.push(StageJob {
            node: task.first,
            previous,
            step: slice.job_step(),
            pass: paddle::pass_of(trace, slice),
        });
    }
    jobs
}

/// One stage's jobs, and what its nodes' ids were moved by.
pub struct Stage<'a> {
    pub jobs: &'a [StageJob],
    pub base: NodeId,
    pub host: Option<&'a str>,
}

impl Stage<'_> {
    fn nodes_by_pass(&self) -> HashMap<(Option<u32>, Pass), NodeId> {
        let passes =
            self.jobs.iter().filter_map(|job| Some(((job.step, job.pass?), job.node + self.base)));
        passes.collect()
    }
}

/// For each stage, what to add to its times beside its entry in `shifts`. Between two machines,
/// the quickest hand-over takes as long forward as backward; half the difference is an error.
pub fn clock_errors(stages: &[Stage], graph: &Graph, shifts: &[Nanos]) -> Vec<Nanos> {
    let mut errors = vec![Nanos::ZERO; stages.len()];
    for index in 1..stages.len() {
        let earlier = &stages[index - 1];
        let later = &stages[index];
        errors[index] = errors[index - 1];
        if earlier.host == later.host {
            continue;
        }
        let before = earlier.nodes_by_pass();
        let mut forward = Nanos::MAX;
        let mut backward = Nanos::MAX;
        for (key, node) in later.nodes_by_pass() {
            let Some(&other) = before.get(&key) else { continue };
            if key.1.is_backward {
                backward = backward.min(graph[other].start - graph[node].end);
            } else {
                forward = forward.min(graph[node].start - graph[other].end);
            }
        }
        if forward != Nanos::MAX && backward != Nanos::MAX {
            errors[index] += (backward - forward).times(0.5) + shifts[index - 1] - shifts[index];
        }
    }
    errors
}

/// `stages` are in the order of their ranks, and on one clock.
pub fn link(stages: &[Stage], graph: &mut Graph) {
    let nodes: Vec<_> = stages.iter().map(Stage::nodes_by_pass).collect();
    for (index, stage) in stages.iter().enumerate() {
        let lengths = stage.jobs.iter().map(|job| graph[job.node + stage.base].time().length());
        let handover = Nanos::median(&mut lengths.collect::<Vec<_>>()).times(HANDOVER_SHARE);
        for job in stage.jobs {
            let node = job.node + stage.base;
            let mut awaited: Vec<Awaited> = Vec::new();
            awaited.extend(job.previous.map(|previous| graph.end_of(previous + stage.base)));
            if let Some((feeder, pass)) = job.pass.and_then(|pass| feeder(index, stages.len(), pass))
                && let Some(&input) = nodes[feeder].get(&(job.step, pass))
                // Ranks that are side by side, and no neighbours in a pipeline, feed nothing.
                && graph[input].end <= graph[node].start + handover.times(0.1)
            {
                awaited.push(graph.end_of(input));
            }
            graph.wait(node, &awaited);
            if graph[node].start - graph[node].ready > handover {
                graph.set_gap(node, Gap::Unexplained);
            }
        }
    }
}

/// The stage and the pass that make the input of `pass` on `stage`.
fn feeder(stage: usize, stages: usize, pass: Pass) -> Option<(usize, Pass)> {
    let last = stages - 1;
    Some(match (pass.is_backward, stage) {
        (false, 0) => (last, Pass { chunk: pass.chunk.checked_sub(1)?, ..pass }),
        (false, _) => (stage - 1, pass),
        (true, _) if stage == last => (0, Pass { chunk: pass.chunk.checked_add(1)?, ..pass }),
        (true, _) => (stage + 1, pass),
    })
}
