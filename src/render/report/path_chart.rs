//! One step's critical path, across the ranks.

use std::collections::BTreeSet;

use super::chart::{Axis, Chart, Mark};
use super::figures::{REST, amount, colour};
use crate::analysis::why::{Segment, SegmentKind, StepPath, WhyResult};
use crate::model::{Interval, Nanos};
use crate::text::{name, or_dash, shorten, words};

/// Segments are joined into blocks of at least this share of the step, which is about a pixel.
const SMALLEST_BLOCK: f64 = 1.0 / 800.0;
const MOST_RANKS: usize = 32;

/// Neighbouring segments, drawn as the longest of them.
struct Block<'a> {
    longest: &'a Segment,
    /// From the step's start.
    time: Interval,
}

pub fn critical_path(why: &WhyResult) -> Option<Chart> {
    let step = choose_step(why)?;
    let blocks = blocks_of(step);
    let ranks: BTreeSet<Option<u32>> = blocks.iter().map(|block| block.longest.rank).collect();
    let ranks: Vec<Option<u32>> = ranks.into_iter().collect();
    let mut labels: Vec<String> =
        ranks.iter().map(|&rank| format!("rank {}", or_dash(rank))).collect();
    if labels.len() > MOST_RANKS {
        labels.truncate(MOST_RANKS);
        labels[MOST_RANKS - 1] = "the other ranks".into();
    }
    let mut marks = Vec::new();
    for Block { longest, time } in &blocks {
        let y = -(ranks.partition_point(|&rank| rank < longest.rank).min(MOST_RANKS - 1) as f64);
        let what = if longest.name.is_empty() {
            words(longest.kind)
        } else {
            shorten(&name(&longest.name), 60)
        };
        let text = format!(
            "{what}: {} ms, from {} ms",
            amount(time.length().as_millis()),
            amount(time.start.as_millis())
        );
        let corners = [(time.start.as_millis(), y - 0.38), (time.end.as_millis(), y + 0.38)];
        marks.push(Mark::Block(corners, colour(colour_index(longest.kind)), text));
    }
    let kinds: BTreeSet<SegmentKind> = blocks.iter().map(|block| block.longest.kind).collect();
    let of_run = if why.runs.len() > 1 { format!(" of run {}", step.run) } else { String::new() };
    Some(Chart {
        title: format!("The critical path of step {}{of_run}", step.number),
        note: "At each moment, the one piece of work that the step's end waits for. Ranks that it does not pass through are left out.".into(),
        x: Axis::amount("ms from the step's start", step.time_us.as_millis()),
        height: (28 * labels.len() as u32).clamp(56, 576),
        y: Axis::rows(labels),
        marks,
        legend: kinds.into_iter().map(|kind| (words(kind), colour(colour_index(kind)))).collect(),
    })
}

/// A step that the costliest cause touches, else any; of those, the one of median length.
fn choose_step(why: &WhyResult) -> Option<&StepPath> {
    let is_wanted = |step: &&StepPath| match why.causes.first() {
        Some(cause) => cause.run == step.run && cause.steps.contains(&step.number),
        None => step.is_compared && step.run == why.runs[0].run,
    };
    let mut steps: Vec<&StepPath> =
        why.steps.iter().filter(is_wanted).filter(|step| !step.path.is_empty()).collect();
    steps.sort_by_key(|step| step.time_us);
    steps.get(steps.len() / 2).copied()
}

fn blocks_of(step: &StepPath) -> Vec<Block<'_>> {
    let smallest = step.time_us.times(SMALLEST_BLOCK);
    let mut blocks: Vec<Block> = Vec::new();
    let mut now = Nanos::ZERO;
    for segment in &step.path {
        let time = Interval { start: now, end: now + segment.time_us };
        now = time.end;
        match blocks.last_mut() {
            Some(last) if last.time.length() < smallest => {
                last.time.end = now;
                if segment.time_us > last.longest.time_us {
                    last.longest = segment;
                }
            }
            _ => blocks.push(Block { longest: segment, time }),
        }
    }
    blocks
}

/// All that was not recorded or is not understood is grey.
fn colour_index(kind: SegmentKind) -> usize {
    (kind as usize).min(REST)
}
