//! Runs the stages over many sources, in parallel and in bounded memory.
//!
//! Every command reads all sources once and keeps a summary of each. What crosses sources is decided
//! from the summaries; then the sources come back, a few at a time, to be written or analysed.

mod batch;
mod load;
mod place;
#[cfg(test)]
mod properties;
mod scripts;
mod store;
mod write;

use std::ops::Range;
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use rayon::prelude::*;
use same_file::Handle;

pub use batch::{Batch, Conversion};
pub use place::Align;
pub use scripts::{run_npkit_script, run_paddle_script};
pub use write::Written;

use crate::error::{Error, Result};
use crate::input::{ReadOptions, Skipped};
use crate::model::{Collective, Nanos, Summary, Trace};
use crate::transform::{Cut, Estimate, ManualOffset, NumberSet, StepRule};
use store::{Parked, Store};

/// The memory for the sources that are being worked on at one time.
const WAVE_BYTES: usize = 120 << 20;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub read: ReadOptions,
    pub step_rule: StepRule,
    pub ranks: Option<NumberSet>,
    pub cut: Cut,
    pub align: Option<Align>,
    pub offsets: Vec<ManualOffset>,
    pub strict: bool,
    pub keep_going: bool,
    /// The memory for sources that wait for their turn; the rest wait on disk.
    pub held_bytes: Option<usize>,
    pub progress: Option<ProgressBar>,
}

/// All sources of one command, read and placed in time.
#[derive(Debug)]
pub struct Job {
    /// In the order of ranks.
    pub sources: Vec<Summary>,
    /// The timeline's start.
    pub origin: Nanos,
    pub cut: Cut,
    /// For each source, if offsets were estimated from collectives.
    pub estimates: Option<Vec<Estimate>>,
    pub skipped: Vec<Skipped>,
    /// The inputs that `keep_going` went past.
    pub failures: Vec<Error>,
    /// About the sources together.
    pub warnings: Vec<String>,
    chooses_ranks: bool,
    store: Store,
    input_files: Vec<PathBuf>,
    progress: ProgressBar,
}

impl Job {
    /// Runs `f` on each source, shifted and cut. This uses the sources up.
    pub fn map<T: Send>(&mut self, f: impl Fn(&Trace) -> Result<T> + Sync) -> Result<Vec<T>> {
        let mut results = Vec::new();
        self.for_each_wave(
            WAVE_BYTES,
            |trace| f(trace),
            |_, wave| {
                results.extend(wave.into_iter().map(|(_, result)| result));
                Ok(())
            },
        )?;
        Ok(results)
    }

    /// Brings the sources back in waves of `room` bytes: `prepare` sees them in parallel, then
    /// `consume` gets them with the index of the first. Where two waves fit in memory, the next is
    /// prepared while one is consumed.
    fn for_each_wave<T: Send>(
        &mut self,
        room: usize,
        prepare: impl Fn(&mut Trace) -> Result<T> + Sync,
        mut consume: impl FnMut(usize, Vec<(Trace, T)>) -> Result<()> + Send,
    ) -> Result<()> {
        self.progress.reset();
        self.progress.set_length(self.sources.len() as u64);
        self.progress.set_message("processing");
        let revive = |(parked, summary): (Parked, &mut Summary)| {
            let mut trace = parked.restore()?;
            trace.shift_slices(summary.source.offset - trace.source.offset);
            (trace.source, trace.steps) = (summary.source.clone(), summary.steps.clone());
            self.cut.apply(&mut trace, self.origin);
            let prepared = prepare(&mut trace)?;
            summary.diagnostics.absorb(&trace.diagnostics);
            self.progress.inc(1);
            Ok((trace, prepared))
        };
        let mut hand_over =
            |ready: Option<_>| ready.map_or(Ok(()), |(first, wave)| consume(first, wave));
        let weights = self.store.weights();
        let (mut ready, mut ready_bytes) = (None, 0);
        for range in waves(weights.iter().copied(), room) {
            let bytes: usize = weights[range.clone()].iter().sum();
            if ready_bytes + bytes > WAVE_BYTES {
                hand_over(ready.take())?;
            }
            let parked = self.store.take(range.len()).into_par_iter();
            let next = parked.zip(&mut self.sources[range.clone()]).with_max_len(1).map(revive);
            let (consumed, wave) =
                rayon::join(|| hand_over(ready), || next.collect::<Vec<Result<_>>>());
            consumed?;
            ready = Some((range.start, wave.into_iter().collect::<Result<_>>()?));
            ready_bytes = bytes;
        }
        hand_over(ready)?;
        self.progress.finish_and_clear();
        Ok(())
    }

    /// Whether the cuts keep a collective of the source with this index.
    pub fn keeps_collective(&self, source: usize, call: &Collective) -> bool {
        self.cut.keeps(call.time, call.launched, &self.sources[source].steps, self.origin)
    }

    /// Counts another file among those that are never overwritten.
    pub fn add_input(&mut self, path: &Path) {
        self.input_files.push(path.to_owned());
    }

    pub fn refuse_to_overwrite(&self, output: &Path) -> Result<()> {
        refuse_to_overwrite(output, &self.input_files)
    }
}

fn refuse_to_overwrite<'a>(
    output: &Path,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    // Opening a pipe to compare it would wait for its other end.
    let handle = |path: &Path| path.is_file().then(|| Handle::from_path(path).ok()).flatten();
    let of_input =
        |path: &PathBuf| if path == Path::new("-") { Handle::stdin().ok() } else { handle(path) };
    if handle(output)
        .is_some_and(|output| inputs.into_iter().filter_map(of_input).any(|input| input == output))
    {
        return Err(
            Error::new("this is one of the inputs, which are never overwritten").in_file(output)
        );
    }
    Ok(())
}

/// Splits work of the given weights into runs that each fit in `room`, or hold one item.
fn waves(weights: impl IntoIterator<Item = usize>, room: usize) -> Vec<Range<usize>> {
    let mut waves: Vec<Range<usize>> = Vec::new();
    let mut load = 0usize;
    for (index, weight) in weights.into_iter().enumerate() {
        load = load.saturating_add(weight);
        match waves.last_mut().filter(|_| load <= room) {
            Some(wave) => wave.end = index + 1,
            None => {
                waves.push(index..index + 1);
                load = weight;
            }
        }
    }
    waves
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_waves_arrive_in_order_and_an_error_ends_them() {
        let arrivals = |failing: usize| {
            let mut job = Job::load(&["examples/paddle".into()], &Settings::default()).unwrap();
            let mut seen = Vec::new();
            let result = job.for_each_wave(
                0,
                |trace| Ok(trace.source.rank),
                |first, wave| {
                    seen.extend(wave.iter().map(|(_, rank)| (first, rank.unwrap())));
                    if first == failing { Err(Error::new("full")) } else { Ok(()) }
                },
            );
            (seen, result.is_ok())
        };
        assert_eq!(arrivals(9), (vec![(0, 0), (1, 1), (2, 2), (3, 3)], true));
        assert_eq!(arrivals(1), (vec![(0, 0), (1, 1)], false));
    }
}
