//! Reads every source, and settles which are kept and whose they are.

use std::path::PathBuf;

use indicatif::ProgressBar;
use rayon::prelude::*;

use super::store::{Parked, Store};
use super::{Job, Settings, WAVE_BYTES, waves};
use crate::error::{Error, Result};
use crate::input::{self, Discovery, Item, Skipped};
use crate::model::{InputFormat, Nanos, Problem, Summary};
use crate::transform::{self, NumberSet};

const HELD_BYTES: usize = 180 << 20;

impl Job {
    pub fn load(inputs: &[PathBuf], settings: &Settings) -> Result<Self> {
        let found = input::discover(inputs)?;
        let has_several = found.items.len() + found.failures.len() > 1;
        let files: Vec<PathBuf> = found.files().map(PathBuf::from).collect();
        let mut job = Self::read(found, settings).map_err(|error| {
            let is_of_one = has_several && files.iter().any(|file| error.path() == Some(file));
            if is_of_one { error.advising("--keep-going goes on without it") } else { error }
        })?;
        if job.sources.is_empty() {
            return Err(job.why_empty(inputs, settings));
        }
        job.warn_of_missing_ranks(settings);
        job.place(settings)?;
        Ok(job)
    }

    /// Like [`Self::load`], but a job with nothing readable in it is a result too.
    pub fn survey(inputs: &[PathBuf], settings: &Settings) -> Result<Self> {
        let mut job = Self::read(
            input::discover(inputs)?,
            &Settings { keep_going: true, ..settings.clone() },
        )?;
        job.warn_of_missing_ranks(settings);
        job.place(settings)?;
        Ok(job)
    }

    pub(super) fn read(found: Discovery, settings: &Settings) -> Result<Self> {
        let input_files =
            found.files().map(PathBuf::from).chain(settings.read.header_path().cloned()).collect();
        let Discovery { items, skipped, mut failures } = found;
        if !settings.keep_going && !failures.is_empty() {
            return Err(failures.remove(0));
        }
        let is_wanted =
            |rank: u32| settings.ranks.as_ref().is_none_or(|ranks| ranks.contains(rank));
        let (items, unread): (Vec<Item>, Vec<Item>) =
            items.into_iter().partition(|item| item.rank().is_none_or(is_wanted));
        let room = WAVE_BYTES.max(settings.held_bytes.unwrap_or(0));
        let waves = waves(items.iter().map(|item| item.weight), room);
        // What is in memory all at once anyway gains nothing from a trip to the disk.
        let budget =
            settings.held_bytes.unwrap_or(if waves.len() == 1 { usize::MAX } else { HELD_BYTES });
        let mut job = Self {
            sources: Vec::new(),
            origin: Nanos::ZERO,
            cut: settings.cut.clone(),
            estimates: None,
            skipped,
            failures,
            warnings: Vec::new(),
            chooses_ranks: settings.ranks.is_some(),
            store: Store::new(budget),
            input_files,
            progress: settings.progress.clone().unwrap_or_else(ProgressBar::hidden),
        };
        job.progress.set_length(items.len() as u64);
        job.progress.set_message("reading");

        let mut read = Vec::new();
        for wave in waves.into_iter().map(|range| &items[range]) {
            let results: Vec<_> =
                wave.par_iter().with_max_len(1).map(|item| job.read_item(item, settings)).collect();
            for (item, result) in wave.iter().zip(results) {
                match result? {
                    Ok(sources) => read.extend(sources),
                    Err(error) if item.is_doubtful() => {
                        job.skipped.push(Skipped::new(&item.path, error.reason()))
                    }
                    Err(error) if settings.keep_going => job.failures.push(error),
                    Err(error) => return Err(error),
                }
            }
        }

        job.skip_copies(&mut read);
        let unread: Vec<u32> = unread.iter().filter_map(Item::rank).collect();
        input::settle_ranks(
            &mut read.iter_mut().map(|(summary, _)| &mut summary.source).collect::<Vec<_>>(),
            &unread,
            job.failures.iter().filter_map(Error::path).collect(),
        );
        read.retain(|(summary, _)| {
            settings.ranks.is_none() || summary.source.rank.is_some_and(is_wanted)
        });
        for (summary, _) in read.extract_if(.., |(summary, _)| summary.slices == 0) {
            job.note_empty(&summary, settings)?;
        }
        read.sort_by_key(|(summary, _)| (summary.source.rank.is_none(), summary.source.rank));
        let (summaries, parked): (Vec<_>, Vec<_>) = read.into_iter().unzip();
        job.sources = summaries;
        job.store.enqueue(parked);
        Ok(job)
    }

    /// The inner error is the item's own; the outer one ends the job whatever the settings.
    fn read_item(
        &self,
        item: &Item,
        settings: &Settings,
    ) -> Result<Result<Vec<(Summary, Parked)>>> {
        let traces = item.read(&settings.read);
        self.progress.inc(1);
        let mut sources = Vec::new();
        for mut trace in match traces {
            Ok(traces) => traces,
            Err(error) => return Ok(Err(error)),
        } {
            transform::find_steps(&mut trace, &settings.step_rule);
            transform::count_oddities(&mut trace);
            if let Some((problem, found)) = trace.diagnostics.damage().filter(|_| settings.strict) {
                return Ok(Err(Error::new(format!(
                    "--strict allows no repair or loss, but {}",
                    found.describe(problem)
                ))
                .in_file(&item.path)));
            }
            let summary = Summary::extract(&mut trace);
            tracing::debug!(
                "read {}: {} slices, {} steps",
                item.path.display(),
                summary.slices,
                summary.steps.len()
            );
            sources.push((summary, self.store.park(trace)?));
        }
        Ok(Ok(sources))
    }

    fn skip_copies(&mut self, read: &mut Vec<(Summary, Parked)>) {
        let summaries: Vec<&Summary> = read.iter().map(|(summary, _)| summary).collect();
        let mut are_copies = input::copies_beside_originals(&summaries).into_iter();
        for (Summary { source, .. }, _) in read.extract_if(.., |_| are_copies.next() == Some(true))
        {
            let reason = format!("its copy of {}, which is an input too", source.name());
            self.skipped.push(Skipped::new(&source.path, reason));
        }
    }

    /// A source with no events is a failure if damage took them, else only worth a warning.
    fn note_empty(
        &mut self,
        Summary { source, diagnostics, .. }: &Summary,
        settings: &Settings,
    ) -> Result<()> {
        let reason = match (diagnostics.damage(), source.format) {
            (Some((problem, found)), format) if format != InputFormat::PaddleLog => {
                let error = Error::new(format!("no event could be read: {}. {}", found.describe(problem), problem.advice()));
                self.failures.push(error.in_file(&source.path));
                return if settings.keep_going { Ok(()) } else { Err(self.failures.remove(0)) };
            }
            (_, InputFormat::PaddleLog) => {
                "it has no timed `Profiler Info: Job` lines; Paddle prints them on CUDA builds while its job schedule profiler is on".into()
            }
            (_, InputFormat::NpkitDump) if diagnostics.get(Problem::WarmupRecord).is_some() => {
                format!("{} has no events after its warm-up runs", source.label())
            }
            (_, InputFormat::NpkitDump) => format!(
                "{} has no events; build with ENABLE_NPKIT and a pair of ENABLE_NPKIT_EVENT_*_ENTRY and _EXIT flags that the run reaches",
                source.label()
            ),
            _ => "it has no events".into(),
        };
        self.skipped.push(Skipped { path: source.path.clone(), reason, is_notable: true });
        Ok(())
    }

    pub(super) fn why_empty(&mut self, inputs: &[PathBuf], settings: &Settings) -> Error {
        if !self.failures.is_empty() {
            return self.failures.remove(0);
        }
        if let Some(empty) = self.skipped.iter().find(|skipped| skipped.is_notable) {
            return Error::new(empty.reason.clone()).in_file(&empty.path);
        }
        nothing_found(inputs, settings.ranks.as_ref())
    }

    fn warn_of_missing_ranks(&mut self, settings: &Settings) {
        if let Some(wanted) = &settings.ranks {
            let ranks = self.sources.iter().filter_map(|summary| summary.source.rank);
            let unmet = wanted.unmet_by(&ranks.map(u64::from).collect::<Vec<_>>());
            self.warnings.extend(unmet.map(|unmet| format!("--ranks: there is no rank {unmet}")));
        } else if let Some((world_size, gaps)) = input::missing_ranks(&self.sources) {
            let ranks: NumberSet = gaps
                .into_iter()
                .map(|gap| u64::from(*gap.start())..=u64::from(*gap.end()))
                .collect();
            self.warnings.push(match world_size {
                Some(size) => format!("the job had {size} ranks; missing here: {ranks}"),
                None => format!(
                    "ranks {ranks} are missing; bubbles are measured against the stages here alone"
                ),
            });
        }
    }
}

pub(super) fn nothing_found(inputs: &[PathBuf], ranks: Option<&NumberSet>) -> Error {
    let error = Error::new(match ranks {
        Some(ranks) => format!("no trace of rank {ranks} was found"),
        None => "no Chrome JSON trace, Paddle workerlog or NPKit dump was found".into(),
    });
    if let [input] = inputs { error.in_file(input) } else { error }
}
