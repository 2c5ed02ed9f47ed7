//! Places the sources in time: each one's offset, then the origin and the merged steps.

use super::{Job, Settings};
use crate::error::{Error, Result};
use crate::model::Nanos;
use crate::transform::{self, NumberSet};

/// How the clocks of the sources are brought together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Align {
    /// Estimate offsets from the ends of collectives that all members leave together.
    Collectives,
    /// Start all sources together, to compare two runs.
    Start,
}

impl Job {
    /// Puts the sources on one timeline.
    pub(super) fn place(&mut self, settings: &Settings) -> Result<()> {
        self.align(settings)?;
        self.settle_times();

        if let Some((earlier, later, gap)) = transform::gap_between_ranks(&self.sources) {
            self.warnings.push(format!(
                "the sources do not overlap in time: {} starts {gap} after {} ends. They are of different runs, or their clocks \
                 disagree; see --align and --offset",
                later.label(),
                earlier.label()
            ));
        }
        self.check_chosen_steps()
    }

    fn check_chosen_steps(&mut self) -> Result<()> {
        let Some(wanted) = &self.cut.steps else { return Ok(()) };
        let steps = self.sources.iter().flat_map(|summary| &summary.steps);
        let mut numbers: Vec<u64> = steps.map(|step| step.number).collect();
        numbers.sort_unstable();
        let Some(unmet) = wanted.unmet_by(&numbers) else { return Ok(()) };
        let present = if numbers.is_empty() {
            "no steps; see --step-marker".into()
        } else {
            format!("steps {}", NumberSet::of(numbers))
        };
        let message = format!("--steps {unmet} selects nothing: the inputs have {present}");
        if unmet == *wanted {
            return Err(Error::new(message));
        }
        self.warnings.push(message);
        Ok(())
    }

    /// What follows from the sources' times, whenever those have changed.
    pub(super) fn settle_times(&mut self) {
        // In an output that was cut, a step can start before every event.
        let steps = self.sources.iter().filter_map(|summary| summary.steps.first());
        let events = self.sources.iter().map(|summary| summary.extent.start);
        let first = events.chain(steps.map(|step| step.window.start)).min().unwrap_or_default();
        // A whole microsecond keeps whole times whole, and Perfetto reads those exactly.
        self.origin = first.floor_to_micros();
        transform::merge_steps(&mut self.sources);
    }

    /// Returns what was added to each source.
    pub(super) fn align(&mut self, settings: &Settings) -> Result<Vec<Nanos>> {
        let mut offsets = vec![Nanos::ZERO; self.sources.len()];
        match settings.align {
            Some(Align::Start) => {
                let reference =
                    self.sources.first().map(|first| first.extent.start).unwrap_or_default();
                offsets =
                    self.sources.iter().map(|summary| reference - summary.extent.start).collect();
            }
            Some(Align::Collectives) => {
                let estimates = transform::estimate_offsets(&self.sources);
                if estimates.iter().any(|estimate| estimate.anchors > 0) {
                    offsets = estimates.iter().map(|estimate| estimate.offset).collect();
                    self.estimates = Some(estimates);
                } else {
                    self.warnings.push(self.why_not_aligned().into());
                }
            }
            None => {}
        }
        for manual in &settings.offsets {
            let chosen: Vec<usize> = (0..offsets.len())
                .filter(|&index| manual.applies_to(&self.sources[index].source))
                .collect();
            if chosen.is_empty() {
                return Err(Error::new(format!(
                    "--offset {}: no source has this rank, host or path",
                    manual.text
                )));
            }
            chosen.into_iter().for_each(|index| offsets[index] = manual.by);
        }
        self.sources.iter_mut().zip(&offsets).for_each(|(summary, &offset)| summary.shift(offset));
        if settings.align.is_none() && self.sources.len() > 1 {
            self.check_clocks();
        }
        Ok(offsets)
    }

    fn why_not_aligned(&self) -> &'static str {
        let first_host = self.sources.first().and_then(|first| first.source.host.as_ref());
        if first_host.is_some()
            && self.sources.iter().all(|summary| summary.source.host.as_ref() == first_host)
        {
            "nothing was shifted: all sources are of one host, and so share its clock"
        } else {
            "nothing was shifted: no sound anchor was found. Anchors are all-reduces, all-gathers, reduce-scatters or barriers \
             that several ranks recorded; broadcasts and point-to-point calls do not end together. --offset sets offsets by hand"
        }
    }

    fn check_clocks(&mut self) {
        let estimates = transform::estimate_offsets(&self.sources);
        let significant =
            self.sources.iter().zip(&estimates).filter(|(_, estimate)| estimate.is_significant);
        if let Some((summary, estimate)) =
            significant.max_by_key(|(_, estimate)| estimate.offset.abs())
        {
            self.warnings.push(format!(
                "the clocks disagree: collectives end {} {} on {} than on {}; --align collectives corrects this",
                estimate.offset.abs(),
                if estimate.offset < Nanos::ZERO { "later" } else { "earlier" },
                summary.source.label(),
                self.sources[estimate.reference].source.label(),
            ));
        }
    }
}
