//! Joins the steps of all sources.

use std::collections::{BTreeMap, HashMap};

use crate::model::{Interval, Nanos, Phase, Step, StepWindow, Summary};

/// Sets each step's `merged` interval. Steps are the same by number if every source recorded
/// numbers, else by position; then they take the number of a source that has one.
pub fn merge_steps(sources: &mut [Summary]) {
    let by_number =
        sources.iter().all(|summary| summary.steps.is_empty() || summary.source.numbered_steps);
    let mut order: Vec<usize> = (0..sources.len()).collect();
    order.sort_by_key(|&index| sources[index].extent.start);

    // A number can recur within a rank: in a log with several runs, or in a second file.
    let mut seen: HashMap<(Option<u32>, u64), u64> = HashMap::new();
    let mut merged: HashMap<(u64, u64), (Interval, Option<u64>)> = HashMap::new();
    let mut keys = Vec::new();
    for &index in &order {
        let Summary { source, steps, extent, .. } = &sources[index];
        // Files of one rank that run side by side, such as copies, hold the same steps.
        let beside = |&other: &usize| {
            sources[other].source.rank == source.rank && sources[other].extent.end > extent.start
        };
        if !steps.is_empty()
            && keys.iter().rev().map(|&(other, _)| other).take(1).any(|other| beside(&other))
        {
            seen.retain(|&(rank, _), _| rank != source.rank);
        }
        for step in steps {
            let number = if by_number { step.number } else { 0 };
            let count = seen.entry((source.rank, number)).or_default();
            let key = (number, std::mem::replace(count, *count + 1));
            let (time, recorded) = merged.entry(key).or_insert((step.window, None));
            *time = time.hull(step.window);
            *recorded = recorded.or(source.numbered_steps.then_some(step.number));
            keys.push((index, key));
        }
    }
    for group in keys.chunk_by(|a, b| a.0 == b.0) {
        let Summary { source, steps, .. } = &mut sources[group[0].0];
        for (step, (_, key)) in steps.iter_mut().zip(group) {
            let (time, recorded) = merged[key];
            step.merged = time;
            if !source.numbered_steps {
                step.number = recorded.unwrap_or(key.1);
            }
        }
    }
}

/// The windows to draw for the steps that `keep` accepts. None starts before the last has ended.
pub fn step_windows(sources: &[Summary], keep: impl Fn(&Step) -> bool) -> Vec<StepWindow> {
    let mut windows: BTreeMap<Interval, StepWindow> = BTreeMap::new();
    for step in sources.iter().flat_map(|summary| &summary.steps).filter(|step| keep(step)) {
        let window = windows.entry(step.merged).or_insert(StepWindow {
            number: step.number,
            phase: None,
            time: step.merged,
        });
        window.phase = Phase::combine(window.phase, step.phase);
    }
    let mut previous_end = Nanos::MIN;
    let follow = |mut window: StepWindow| {
        window.time = Interval {
            start: window.time.start.max(previous_end),
            end: window.time.end.max(previous_end),
        };
        previous_end = window.time.end;
        window
    };
    windows.into_values().map(follow).collect()
}
