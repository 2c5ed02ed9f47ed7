//! Whether two sets of steps differ by more than steps differ among themselves.

use super::results::{PhaseChange, StepTime, Verdict};
use crate::analysis::statistics::noise;
use crate::model::{Nanos, Phase};

/// With fewer steps on a side, its noise is not known.
pub const FEWEST_STEPS: usize = 3;
/// An outlier is this many deviations from the median, and this share of it. The share keeps a few
/// steps that agree by luck from making outliers of the rest.
const OUTLIER_DEVIATIONS: f64 = 5.0;
const OUTLIER_SHARE: f64 = 0.1;
/// Two runs of one job differ by more than the steps of one show: by 2% in our recordings.
const BETWEEN_RUNS: f64 = 0.03;
/// Means that differ by so many times the sum of both sides' ranges leave a wide gap between them.
const APART_RANGES: f64 = 1.5;
/// Student's t at 99% on both sides, from so many degrees of freedom on.
const CRITICAL_VALUES: [(f64, f64); 10] = [
    (60.0, 2.66),
    (30.0, 2.75),
    (15.0, 2.95),
    (10.0, 3.17),
    (8.0, 3.36),
    (6.0, 3.71),
    (5.0, 4.03),
    (4.0, 4.60),
    (3.0, 5.84),
    (0.0, 9.92),
];

/// One side's steps of one phase.
pub struct Sample {
    /// For each step, in the order in which they were given.
    pub is_kept: Vec<bool>,
    kept: Vec<Nanos>,
    outliers: Vec<StepTime>,
}

impl Sample {
    pub fn new(steps: Vec<StepTime>) -> Self {
        let mut times: Vec<Nanos> = steps.iter().map(|step| step.time_us).collect();
        let median = Nanos::median(&mut times);
        let deviations: Vec<Nanos> = times.iter().map(|&time| time - median).collect();
        let limit = noise(&deviations).times(OUTLIER_DEVIATIONS).max(median.times(OUTLIER_SHARE));
        let mut sample = Self { is_kept: Vec::new(), kept: Vec::new(), outliers: Vec::new() };
        for step in steps {
            let is_kept = (step.time_us - median).abs() <= limit;
            sample.is_kept.push(is_kept);
            if is_kept {
                sample.kept.push(step.time_us);
            } else {
                sample.outliers.push(step);
            }
        }
        assert!(!sample.kept.is_empty(), "half of the steps are within one deviation");
        sample
    }

    pub fn kept_count(&self) -> usize {
        self.kept.len()
    }

    fn mean(&self) -> Nanos {
        Nanos::mean(&self.kept)
    }

    fn range(&self) -> Nanos {
        let longest = self.kept.iter().copied().fold(Nanos::MIN, Nanos::max);
        longest - self.kept.iter().copied().fold(Nanos::MAX, Nanos::min)
    }

    /// The variance of the mean, in square nanoseconds. It needs two steps.
    fn uncertainty(&self) -> f64 {
        let count = self.kept.len() as f64;
        let mean = self.mean();
        let squares: f64 = self.kept.iter().map(|&time| ((time - mean).get() as f64).powi(2)).sum();
        squares / (count - 1.0) / count
    }
}

/// By Welch's test. The result has no parts yet.
pub fn compare(phase: Option<Phase>, before: &Sample, after: &Sample) -> PhaseChange {
    let delta_us = after.mean() - before.mean();
    let has_enough = [before, after].iter().all(|side| side.is_kept.len() >= FEWEST_STEPS);
    let noise_us = has_enough.then(|| margin(before, after).max(before.mean().times(BETWEEN_RUNS)));
    let verdict = match noise_us {
        None => Verdict::TooFewSteps,
        Some(noise) if delta_us > noise => Verdict::Slower,
        Some(noise) if delta_us < -noise => Verdict::Faster,
        Some(_) => Verdict::WithinNoise,
    };
    PhaseChange {
        phase,
        verdict,
        before_us: before.mean(),
        after_us: after.mean(),
        delta_us,
        delta_share: delta_us.share_of(before.mean()),
        noise_us,
        before_steps: before.kept.len(),
        after_steps: after.kept.len(),
        before_outliers: before.outliers.clone(),
        after_outliers: after.outliers.clone(),
        parts: Vec::new(),
    }
}

/// The difference of means that chance seldom exceeds.
fn margin(before: &Sample, after: &Sample) -> Nanos {
    let uncertainty = before.uncertainty() + after.uncertainty();
    if uncertainty == 0.0 {
        return Nanos::ZERO;
    }
    let weight = |side: &Sample| side.uncertainty().powi(2) / (side.kept.len() - 1) as f64;
    let freedom = uncertainty.powi(2) / (weight(before) + weight(after));
    let (_, critical) = CRITICAL_VALUES
        .into_iter()
        .find(|&(least, _)| freedom.round() >= least)
        .expect("the last takes any");
    let by_test = Nanos::new((critical * uncertainty.sqrt()) as i64);
    // With few steps the test is blind even to sides that lie far apart.
    let far_apart = (before.range() + after.range())
        .times(APART_RANGES)
        .max(before.mean().times(OUTLIER_SHARE));
    by_test.min(far_apart)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(before: &[i64], after: &[i64]) -> Verdict {
        let sample = |times: &[i64]| {
            let step = |&time| StepTime { run: 0, number: 0, time_us: Nanos::from_micros(time) };
            Sample::new(times.iter().map(step).collect())
        };
        compare(None, &sample(before), &sample(after)).verdict
    }

    #[test]
    fn an_outlier_neither_makes_nor_hides_a_change() {
        assert_eq!(verdict(&[100, 101, 99, 100], &[100, 900, 101, 99]), Verdict::WithinNoise);
        assert_eq!(verdict(&[100, 900, 99, 101], &[110, 111, 109, 110]), Verdict::Slower);
    }

    #[test]
    fn a_change_must_exceed_the_scatter_and_what_runs_differ_by() {
        assert_eq!(verdict(&[80, 100, 120], &[90, 110, 130]), Verdict::WithinNoise);
        assert_eq!(verdict(&[100; 3], &[102; 3]), Verdict::WithinNoise);
        assert_eq!(verdict(&[100; 3], &[96; 3]), Verdict::Faster);
        assert_eq!(verdict(&[100; 3], &[200, 230, 260]), Verdict::Slower);
        assert_eq!(verdict(&[100; 2], &[200; 9]), Verdict::TooFewSteps);
    }
}
