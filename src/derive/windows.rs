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

    // A number can recur within a rank: in a log with several runs, or in a later file. So for each
    // rank: where its files so far end, and how often each number has come.
    let mut ranks: HashMap<Option<u32>, (Nanos, HashMap<u64, u64>)> = HashMap::new();
    let mut merged: HashMap<(u64, u64), (Interval, Option<u64>)> = HashMap::new();
    let mut keys = Vec::new();
    for index in order.into_iter().filter(|&index| !sources[index].steps.is_empty()) {
        let Summary { source, steps, extent, .. } = &sources[index];
        let (end, seen) = ranks.entry(source.rank).or_default();
        // Files of one rank that run side by side, as in a comparison, hold the same steps.
        if std::mem::replace(end, extent.end) > extent.start {
            seen.clear();
        }
        for step in steps {
            let number = if by_number { step.number } else { 0 };
            let count = seen.entry(number).or_default();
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
