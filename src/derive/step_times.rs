//! How long each step of a source truly takes, and which steps are no fair sample.
//!
//! A host that runs ahead is done with a step long before the GPU is. So a step takes from the end
//! of the previous step's work to the end of its own, on the host and on the GPU.

use schemars::JsonSchema;
use serde::Serialize;

use crate::model::{Interval, Kind, Nanos, Trace, TrackKind, step_at};

/// A stub has less than this share of the usual step's events, and of its length on the host.
const STUB_SHARE: f64 = 0.1;
/// A cut-off step has less than this share of the events of steps that agree with one another.
const CUT_OFF_SHARE: f64 = 0.75;
const AGREEMENT: f64 = 0.95;

/// Why a step is kept out of means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    /// The profiler began or ended a step around next to no work.
    Stub,
    /// The capture holds only part of its work.
    CutOff,
}

#[derive(Clone, Copy, Debug)]
pub struct StepTime {
    pub time: Interval,
    pub flaw: Option<Flaw>,
}

/// One for each of the trace's steps.
pub fn step_times(trace: &Trace) -> Vec<StepTime> {
    let steps = &trace.steps;
    let Some(first) = steps.first() else { return Vec::new() };
    let mut gpu_ends = vec![Nanos::MIN; steps.len()];
    let mut counts = vec![0usize; steps.len()];
    let mut has_wrong_end = vec![false; steps.len()];
    let mut first_owned_start = Nanos::MAX;
    let mut unowned = Vec::new();
    for work in trace.gpu_work() {
        let time = trace.clipped_time(work);
        let Some(index) = trace.step_of(work) else {
            unowned.push(time);
            continue;
        };
        gpu_ends[index] = gpu_ends[index].max(time.end);
        counts[index] += 1;
        has_wrong_end[index] |= time.end != work.slice.end();
        first_owned_start = first_owned_start.min(time.start);
    }
    if counts.iter().all(|&count| count == 0) {
        count_host_work(trace, &mut counts);
    }

    // What the GPU still had to do when the capture began is the previous step's work.
    let earlier = unowned.iter().filter(|time| time.end <= first_owned_start);
    let mut previous_end = first.window.start;
    if first_owned_start != Nanos::MAX {
        previous_end = earlier.map(|time| time.end).fold(previous_end, Nanos::max);
    }
    let mut times = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let mut end = step.window.end;
        if has_wrong_end[index] {
            end = gpu_ends[index].max(step.window.start + step.wall);
        }
        let time = Interval { start: previous_end, end: end.max(previous_end) };
        times.push(StepTime { time, flaw: None });
        previous_end = time.end;
    }
    // A capture can only go wrong at its two ends.
    for edge in [0, steps.len() - 1] {
        times[edge].flaw = flaw_of(trace, edge, &counts);
    }
    times
}

/// Counts the operators or the jobs that each step owns.
fn count_host_work(trace: &Trace, counts: &mut [usize]) {
    for (_, slice) in trace.slices_on(|track| track.kind != TrackKind::Stream) {
        if matches!(slice.kind, Kind::Op | Kind::Job)
            && let Some(index) = step_at(&trace.steps, slice.start)
        {
            counts[index] += 1;
        }
    }
}

fn flaw_of(trace: &Trace, index: usize, counts: &[usize]) -> Option<Flaw> {
    let step = &trace.steps[index];
    let mut others = Vec::new();
    let mut walls = Vec::new();
    for (other_index, other) in trace.steps.iter().enumerate() {
        if other_index != index && other.phase == step.phase {
            others.push(counts[other_index]);
            walls.push(other.wall);
        }
    }
    others.sort_unstable();
    let usual = *others.get(others.len() / 2)? as f64;
    let own = counts[index] as f64;
    if own < usual * STUB_SHARE && step.wall < Nanos::median(&mut walls).times(STUB_SHARE) {
        return Some(Flaw::Stub);
    }
    // The other edge may be cut off too, so the lowest quarter has no say.
    let others_agree = others.len() >= 2 && others[others.len() / 4] as f64 >= usual * AGREEMENT;
    (others_agree && own < usual * CUT_OFF_SHARE).then_some(Flaw::CutOff)
}
