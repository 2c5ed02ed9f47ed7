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

    /// Ends are exclusive, but an empty `other` counts where it lies.
    pub fn overlaps(self, other: Self) -> bool {
        other.start < self.end && (other.end > self.start || other.start == self.start)
    }
}
