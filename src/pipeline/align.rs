//! Decides each source's offset, and applies it to the summaries.

use super::{Job, Settings};
use crate::error::{Error, Result};
use crate::model::Nanos;
use crate::transform;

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
