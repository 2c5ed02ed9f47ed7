//! Sums up the steps of one phase.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::{
    CategorySummary, Communication, StepRow, StepSummary, Total, Work, communication_lengths,
    totals,
};
use crate::analysis::statistics::Statistics;
use crate::model::{Nanos, Phase};

const PERCENTILES: [usize; 7] = [10, 25, 50, 75, 90, 95, 99];
const SHORT_KERNEL: Nanos = Nanos::from_micros(150);
const LONG_KERNEL: Nanos = Nanos::from_micros(300);

pub(super) fn summarise(phase: Option<Phase>, steps: &[(&StepRow, &[&Work])]) -> StepSummary {
    let rows = || steps.iter().map(|(row, _)| *row);
    let over_steps = |figure: &dyn Fn(&StepRow) -> Nanos| Statistics::of(rows().map(figure));
    // Most steps lack most categories where there are thousands of both.
    let mut times_of: HashMap<&str, Vec<Nanos>> = HashMap::new();
    for (name, total) in rows().flat_map(|row| &row.categories) {
        times_of.entry(name).or_default().push(total.time_us);
    }
    let category = |(name, total): (String, Total)| {
        let times = times_of.remove(name.as_str()).unwrap_or_default();
        let steps_without = steps.len() - times.len();
        let time = Statistics::with_zeros(times, steps_without);
        (name, CategorySummary { time, count_per_step: total.count as f64 / steps.len() as f64 })
    };
    let categories: IndexMap<_, _> =
        totals(steps.iter().flat_map(|(_, work)| work.iter().copied()))
            .into_iter()
            .map(category)
            .collect();

    let mut lengths: Vec<Nanos> =
        steps.iter().flat_map(|(_, work)| communication_lengths(work)).collect();
    lengths.sort_unstable();
    let communication = (!lengths.is_empty()).then(|| Communication {
        per_step: over_steps(&|row| row.comm_us),
        percentiles_us: PERCENTILES
            .iter()
            .map(|q| (format!("p{q}"), lengths[lengths.len() * q / 100]))
            .collect(),
        short_kernel_share: lengths.iter().filter(|&&length| length < SHORT_KERNEL).count() as f64
            / lengths.len() as f64,
        long_time_share: lengths
            .iter()
            .copied()
            .filter(|&length| length > LONG_KERNEL)
            .sum::<Nanos>()
            .share_of(lengths.iter().copied().sum()),
    });
    let merged: Option<Nanos> = rows().map(|row| row.merged_us).sum();
    StepSummary {
        phase,
        steps: steps.len(),
        time: over_steps(&|row| row.time_us),
        wall: over_steps(&|row| row.wall_us),
        busy: over_steps(&|row| row.busy_us),
        sum_us: categories.values().map(|category| category.time.mean_us).sum(),
        categories,
        communication,
        bubble: merged
            .map(|merged| (merged - rows().map(|row| row.busy_us).sum()).share_of(merged)),
    }
}
