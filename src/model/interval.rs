//! A stretch of time.

use super::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    pub start: Nanos,
    pub end: Nanos,
}

impl Interval {
    pub fn length(self) -> Nanos {
        self.end - self.start
    }

    /// The shortest interval that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    pub fn shifted(self, by: Nanos) -> Self {
        Self { start: self.start + by, end: self.end + by }
    }

    pub fn encloses(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// The time between the two; 0 if they touch or overlap.
    pub fn distance(self, other: Self) -> Nanos {
        (self.start.max(other.start) - self.end.min(other.end)).max(Nanos::ZERO)
    }

    /// Ends are exclusive, but an empty `other` counts where it lies.
    pub fn overlaps(self, other: Self) -> bool {
        other.start < self.end && (other.end > self.start || other.start == self.start)
    }
}

/// The union of some intervals, for asking how much of another one it covers.
#[derive(Debug, Default)]
pub struct Cover {
    /// They ascend and do not touch.
    parts: Vec<Interval>,
    /// The summed length of the parts before each.
    before: Vec<Nanos>,
}

impl Cover {
    pub fn new(mut intervals: Vec<Interval>) -> Self {
        intervals.sort();
        let mut cover = Self::default();
        for interval in intervals {
            match cover.parts.last_mut() {
                Some(last) if interval.start <= last.end => last.end = last.end.max(interval.end),
                _ => {
                    cover.before.push(cover.length_before(Nanos::MAX));
                    cover.parts.push(interval);
                }
            }
        }
        cover
    }

    pub fn length_within(&self, interval: Interval) -> Nanos {
        self.length_before(interval.end) - self.length_before(interval.start)
    }

    fn length_before(&self, time: Nanos) -> Nanos {
        if self.parts.last().is_some_and(|last| last.end <= time) {
            let last = self.parts.len() - 1;
            return self.before[last] + self.parts[last].length();
        }
        let Some(index) = self.parts.partition_point(|part| part.start < time).checked_sub(1)
        else {
            return Nanos::ZERO;
        };
        let part = self.parts[index];
        self.before[index] + (part.end.min(time) - part.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cover_counts_overlap_once() {
        let interval = |(start, end)| Interval { start: Nanos::new(start), end: Nanos::new(end) };
        let cover = Cover::new([(20, 21), (0, 10), (2, 4), (8, 12)].map(interval).into());
        for (asked, length) in [((-5, 30), 13), ((5, 9), 4), ((11, 20), 1), ((12, 20), 0)] {
            assert_eq!(cover.length_within(interval(asked)), Nanos::new(length));
        }
    }
}
