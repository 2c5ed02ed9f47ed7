//! Summaries of lengths and of intervals.

use schemars::JsonSchema;
use serde::Serialize;

use crate::model::{Interval, Nanos};

#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Statistics {
    pub mean_us: Nanos,
    pub median_us: Nanos,
    pub min_us: Nanos,
    pub max_us: Nanos,
}

impl Statistics {
    pub fn of(values: impl Iterator<Item = Nanos>) -> Self {
        Self::with_zeros(values.collect(), 0)
    }

    /// Of `lengths`, none of which is negative, and of so many zeros beside them.
    pub fn with_zeros(mut lengths: Vec<Nanos>, zeros: usize) -> Self {
        let count = zeros + lengths.len();
        if count == 0 {
            return Self::default();
        }
        lengths.sort_unstable();
        let nth =
            |place: usize| place.checked_sub(zeros).map_or(Nanos::ZERO, |index| lengths[index]);
        let sum: i128 = lengths.iter().map(|length| i128::from(length.get())).sum();
        Self {
            mean_us: Nanos::new(((sum + count as i128 / 2) / count as i128) as i64),
            median_us: Nanos::median(&mut [nth((count - 1) / 2), nth(count / 2)]),
            min_us: nth(0),
            max_us: nth(count - 1),
        }
    }
}

/// The time that at least one of the intervals covers. They must come in the order of their starts.
pub fn union_length(intervals: impl Iterator<Item = Interval>) -> Nanos {
    let mut covered_until = Nanos::MIN;
    let new_part = |interval: Interval| {
        let from = interval.start.max(covered_until);
        covered_until = interval.end.max(from);
        covered_until - from
    };
    intervals.map(new_part).sum()
}

/// The standard deviation that normal noise would need to give these deviations. Outliers do not
/// move it.
pub fn noise(deviations: &[Nanos]) -> Nanos {
    const MEDIAN_TO_DEVIATION: f64 = 1.4826;
    let mut sizes: Vec<Nanos> = deviations.iter().map(|deviation| deviation.abs()).collect();
    Nanos::median(&mut sizes).times(MEDIAN_TO_DEVIATION)
}

/// Gives each of some values the median of the others, without sorting them again.
pub struct OthersMedian(Vec<Nanos>);

impl OthersMedian {
    pub fn new(values: impl IntoIterator<Item = Nanos>) -> Self {
        let mut values: Vec<Nanos> = values.into_iter().collect();
        values.sort_unstable();
        Self(values)
    }

    /// `own` is one of the values. `None` if it is the only one.
    pub fn without(&self, own: Nanos) -> Option<Nanos> {
        let others = self.0.len().checked_sub(1).filter(|&others| others > 0)?;
        let skipped = self.0.partition_point(|&value| value < own);
        let other = |index: usize| self.0[if index < skipped { index } else { index + 1 }];
        Some(Nanos::median(&mut [other((others - 1) / 2), other(others / 2)]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_has_no_say_in_the_median_of_the_others() {
        let values = OthersMedian::new([1, 2, 4, 10].map(Nanos::new));
        let medians = [1, 2, 4, 10].map(|own| values.without(Nanos::new(own)).unwrap());
        assert_eq!(medians, [4, 4, 2, 2].map(Nanos::new));
        assert_eq!(OthersMedian::new([Nanos::ZERO]).without(Nanos::ZERO), None);
    }

    #[test]
    fn overlap_counts_once() {
        let intervals = [(0, 10), (2, 4), (8, 12), (20, 21)]
            .map(|(start, end)| Interval { start: Nanos::new(start), end: Nanos::new(end) });
        assert_eq!(union_length(intervals.into_iter()), Nanos::new(13));
    }

    #[test]
    fn an_even_count_has_its_median_between_the_middle_two() {
        let statistics = Statistics::of([9, 1, 2, 4].map(Nanos::new).into_iter());
        assert_eq!(
            [statistics.mean_us, statistics.median_us, statistics.min_us, statistics.max_us],
            [4, 3, 1, 9].map(Nanos::new)
        );
    }
}
