//! Reads every source, and settles which are kept and whose they are.

use std::path::PathBuf;

use indexmap::IndexMap;
use rayon::prelude::*;

use super::store::{Parked, Store};
use super::{Intake, Needs, Settings, Stage, split_into_waves};
use crate::budget::system;
use crate::derive::{self, Matching};
use crate::error::{Error, Result};
use crate::input::{Discovery, Item, Skipped};
use crate::model::{
    ArgStore, Args, Collective, Kind, Notice, NoticeKind, NumberSet, Slice, Summary, Trace,
};
use crate::text::{or_dash, size};

/// Less than this in a temporary folder is not worth a word, even if it takes memory.
const MUCH_SPILLED: usize = 256 << 20;

/// A dataset in the making: its sources are read, and not yet placed in time.
pub struct Loader {
    /// By run, and then by rank.
    pub sources: Vec<Summary>,
    pub matching: Matching,
    pub intake: Intake,
    pub(super) parked: Vec<Parked>,
}

/// One source, between reading and sorting.
struct ReadSource {
    summary: Summary,
    parked: Parked,
}

/// What came of reading one item.
enum Outcome {
    Sources(Vec<ReadSource>),
    /// The fault is the item's own, so the others can still be read.
    Unreadable(Error),
}

impl Loader {
    pub fn read(found: Discovery, settings: &Settings) -> Result<Self> {
        let mut files: Vec<PathBuf> = found.files().map(PathBuf::from).collect();
        files.extend(settings.read.header_path().cloned());
        let Discovery { items, skipped, mut failures } = found;
        if !settings.keep_going && !failures.is_empty() {
            return Err(failures.remove(0));
        }
        let is_subset = settings.ranks.is_some();
        let mut intake = Intake { files, skipped, failures, is_subset, ..Intake::default() };

        // An item whose name or header tells an unwanted rank is not parsed at all.
        let mut wanted = Vec::new();
        let mut unread_ranks = Vec::new();
        for item in items {
            match (item.rank(), &settings.ranks) {
                (Some(rank), Some(ranks)) if !ranks.contains(rank) => unread_ranks.push(rank),
                _ => wanted.push(item),
            }
        }

        settings.observer.meter(&mut wanted);
        let mut read = read_items(&wanted, settings, &mut intake)?;
        drop_copies(&mut read, &mut intake);
        derive::settle_ranks(
            &mut read.iter_mut().map(|source| &mut source.summary.source).collect::<Vec<_>>(),
            &unread_ranks,
            intake.unreadable(),
        );
        if let Some(ranks) = &settings.ranks {
            let mut all = unread_ranks;
            all.extend(read.iter().filter_map(|source| source.summary.source.rank));
            all.sort_unstable();
            intake.all_ranks =
                (!all.is_empty()).then(|| NumberSet::of(all.into_iter().map(u64::from)));
            read.retain(|source| {
                source.summary.source.rank.is_some_and(|rank| ranks.contains(rank))
            });
        }
        drop_empty(&mut read, settings, &mut intake)?;

        settle_runs(&mut read, settings, &mut intake)?;

        // Within a run, sources without a rank come last.
        read.sort_by_key(|ReadSource { summary, .. }| {
            (summary.source.run, summary.source.rank.is_none(), summary.source.rank)
        });
        let (mut sources, parked): (Vec<Summary>, _) =
            read.into_iter().map(|source| (source.summary, source.parked)).unzip();
        derive::qualify_labels(&mut sources);
        Ok(Self { matching: Matching::new(&sources), sources, intake, parked })
    }

    /// The most telling reason why no source is left.
    pub fn why_empty(mut self, inputs: &[PathBuf], settings: &Settings) -> Error {
        if !self.intake.failures.is_empty() {
            return self.intake.failures.remove(0);
        }
        if let Some(empty) = self.intake.skipped.iter().find(|skipped| skipped.is_notable) {
            return Error::new(empty.reason.clone()).in_file(&empty.path);
        }
        nothing_found(inputs, settings.ranks.as_ref().zip(self.intake.all_ranks.as_ref()))
    }

    pub(super) fn warn_of_missing_ranks(&mut self, settings: &Settings) {
        let warnings = &mut self.intake.warnings;
        if let Some(wanted) = &settings.ranks {
            let ranks = self.sources.iter().filter_map(|summary| summary.source.rank);
            let mut present: Vec<u64> = ranks.map(u64::from).collect();
            present.sort_unstable();
            if let Some(unmet) = wanted.unmet_by(&present) {
                let all = or_dash(self.intake.all_ranks.as_ref());
                let text = format!(
                    "Options::ranks: there is no rank {unmet}; the inputs have ranks {all}"
                );
                warnings.push(Notice::warning(NoticeKind::Selection, text));
            }
            return;
        }
        let runs = derive::sources_by_run(&self.sources);
        let mut runs_by_text: IndexMap<String, Vec<u64>> = IndexMap::new();
        for run in &runs {
            let sources = &self.sources[run.clone()];
            let Some((world_size, gaps)) = derive::missing_ranks(sources) else { continue };
            let ranks: NumberSet = gaps
                .into_iter()
                .map(|gap| u64::from(*gap.start())..=u64::from(*gap.end()))
                .collect();
            let text = match world_size {
                Some(size) => format!("the job had {size} ranks; missing here: {ranks}"),
                None => format!(
                    "ranks {ranks} are missing; bubbles are measured against the stages here alone"
                ),
            };
            runs_by_text.entry(text).or_default().push(sources[0].source.run.into());
        }
        for (mut text, numbers) in runs_by_text {
            if runs.len() > 1 {
                text = format!("run {}: {text}", NumberSet::of(numbers));
            }
            warnings.push(Notice::warning(NoticeKind::LeftOut, text));
        }
    }
}

/// Gives each source its run, and keeps those of the runs that are wanted.
fn settle_runs(read: &mut Vec<ReadSource>, settings: &Settings, intake: &mut Intake) -> Result<()> {
    let summaries: Vec<&Summary> = read.iter().map(|source| &source.summary).collect();
    let found = derive::find_runs(&summaries);
    for (ReadSource { summary, .. }, run) in read.iter_mut().zip(found) {
        // Where inputs are read one by one, a source keeps the run that it had among all of them.
        let key = (summary.source.path.clone(), summary.recorded_extent().start);
        let known = settings.known_runs.as_ref().and_then(|known| known.get(&key));
        summary.source.run = known.copied().unwrap_or(run);
    }
    let Some(wanted) = &settings.runs else { return Ok(()) };
    let mut present: Vec<u64> =
        read.iter().map(|source| source.summary.source.run.into()).collect();
    present.sort_unstable();
    read.retain(|source| wanted.contains(source.summary.source.run));
    // Where inputs are read one by one, the wanted run may be in another.
    if settings.known_runs.is_none()
        && !present.is_empty()
        && let Some(unmet) = wanted.unmet_by(&present)
    {
        let present = NumberSet::of(present);
        let text = format!("Options::runs {unmet} selects nothing: the inputs have runs {present}");
        if read.is_empty() {
            return Err(Error::request(text));
        }
        intake.warnings.push(Notice::warning(NoticeKind::Selection, text));
    }
    Ok(())
}

/// Reads the items a wave at a time, and parks what they hold.
fn read_items(items: &[Item], settings: &Settings, intake: &mut Intake) -> Result<Vec<ReadSource>> {
    // Sources that may all stay in memory afterward may as well be read together.
    let budget = settings.read.budget;
    let room = budget.wave().max(settings.held_bytes.unwrap_or(0));
    let waves = split_into_waves(items.iter().map(|item| item.weight), room);
    // What is in memory all at once anyway gains nothing from a trip to the disk.
    let default_budget = if waves.len() == 1 {
        usize::MAX
    } else {
        let all: f64 = items.iter().map(|item| item.weight as f64).sum();
        // Such a question drops most of each source, and keeps a large answer for each instead.
        let held =
            if settings.needs == Needs::Everything { budget.held() } else { budget.held() / 2 };
        held.saturating_sub((all * settings.answer_share) as usize)
    };
    let store = Store::new(settings.held_bytes.unwrap_or(default_budget));
    let counter = settings.observer.begin(Stage::Reading, items.len())?;

    let mut read = Vec::new();
    for wave in waves {
        let wave = &items[wave];
        let outcomes = wave.par_iter().with_max_len(1).map(|item| {
            let outcome = read_item(item, settings, &store)?;
            counter.advance()?;
            Ok(outcome)
        });
        for (item, outcome) in wave.iter().zip(outcomes.collect::<Vec<Result<Outcome>>>()) {
            match outcome? {
                Outcome::Sources(sources) => read.extend(sources),
                Outcome::Unreadable(error) if item.is_doubtful() => {
                    intake.skipped.push(Skipped::new(&item.path, error.reason()));
                }
                Outcome::Unreadable(error) if settings.keep_going => intake.failures.push(error),
                Outcome::Unreadable(error) => return Err(error),
            }
        }
    }
    let folder = tempfile::env::temp_dir();
    if store.bytes_in_files() > MUCH_SPILLED && system::is_in_memory(&folder) {
        let text = format!(
            "{} of sources wait in {}, which is kept in memory; choose a temporary folder on a disk, as with TMPDIR",
            size(store.bytes_in_files() as u64),
            folder.display()
        );
        intake.warnings.push(Notice::warning(NoticeKind::Output, text));
    }
    Ok(read)
}

/// An error here, such as a full disk, ends the loading whatever the settings say.
fn read_item(item: &Item, settings: &Settings, store: &Store) -> Result<Outcome> {
    let traces = match item.read(&settings.read) {
        Ok(traces) => traces,
        Err(error) => return Ok(Outcome::Unreadable(error)),
    };
    let mut sources = Vec::new();
    for mut trace in traces {
        derive::find_steps(&mut trace, &settings.step_rule);
        derive::count_oddities(&mut trace);
        if let Some(error) = damage_under_strict(&trace, settings) {
            return Ok(Outcome::Unreadable(error));
        }
        let summary = Summary::extract(&mut trace);
        tracing::debug!(
            "read {}: {} slices, {} steps",
            item.path.display(),
            summary.slices,
            summary.steps.len()
        );
        drop_unneeded(&mut trace, settings.needs);
        store.charge(summary.collectives.len() * size_of::<Collective>());
        sources.push(ReadSource { summary, parked: store.park(trace)? });
    }
    Ok(Outcome::Sources(sources))
}

fn drop_unneeded(trace: &mut Trace, needs: Needs) {
    match needs {
        Needs::Everything => {}
        Needs::Times => {
            trace.args = ArgStore::default();
            let is_frame = |slice: &Slice| matches!(slice.kind, Kind::Python | Kind::Module);
            if trace.slices().any(is_frame) {
                trace.retain(|_, slice| !is_frame(slice));
            }
            for track in &mut trace.tracks {
                track.slices.shrink_to_fit();
                for slice in &mut track.slices {
                    slice.args = Args::NONE;
                }
            }
        }
        Needs::Summaries => *trace = Trace { source: trace.source.clone(), ..Trace::default() },
    }
}

fn damage_under_strict(trace: &Trace, settings: &Settings) -> Option<Error> {
    if !settings.strict {
        return None;
    }
    let (problem, found) = trace.diagnostics.damage()?;
    Some(too_strict(&found.describe(problem)).in_file(&trace.source.path))
}

fn too_strict(what: &str) -> Error {
    Error::new(format!("Options::strict allows no repair or loss, but {what}"))
}

/// Drops the sources that only repeat another.
fn drop_copies(read: &mut Vec<ReadSource>, intake: &mut Intake) {
    let summaries: Vec<&Summary> = read.iter().map(|source| &source.summary).collect();
    let originals = derive::find_copies(&summaries);
    for (source, original) in std::mem::take(read).into_iter().zip(originals) {
        if let Some(original) = original {
            let reason = format!("it repeats {original}, which is an input too");
            intake.skipped.push(Skipped::new(&source.summary.source.path, reason));
        } else {
            read.push(source);
        }
    }
}

/// Drops the sources without events. One is a failure if damage took its events, or if it is a
/// silent rank among others and the settings are strict. Otherwise it is only worth a warning.
fn drop_empty(read: &mut Vec<ReadSource>, settings: &Settings, intake: &mut Intake) -> Result<()> {
    let empty: Vec<ReadSource> = read.extract_if(.., |source| source.summary.slices == 0).collect();
    for ReadSource { summary, .. } in empty {
        let Summary { source, diagnostics, .. } = summary;
        let reason = source.why_empty.as_deref().unwrap_or("it has no events");
        let failure = if let Some((problem, found)) = diagnostics.damage()
            && source.why_empty.is_none()
        {
            let damage = found.describe(problem);
            Error::new(format!("no event could be read: {damage}. {}", problem.advice()))
        } else if settings.strict && !read.is_empty() && source.rank.is_some() {
            too_strict(reason)
        } else {
            intake.skipped.push(Skipped { is_notable: true, ..Skipped::new(&source.path, reason) });
            continue;
        };
        if !settings.keep_going {
            return Err(failure.in_file(&source.path));
        }
        intake.failures.push(failure.in_file(&source.path));
    }
    Ok(())
}

/// `ranks` is those that were wanted, and those that are there.
pub fn nothing_found(inputs: &[PathBuf], ranks: Option<(&NumberSet, &NumberSet)>) -> Error {
    let error = match ranks {
        Some((wanted, all)) => Error::request(format!(
            "no trace of rank {wanted} was found; the inputs have ranks {all}"
        )),
        None => Error::new(
            "no trace was found: no Chrome JSON, Paddle workerlog, NPKit dump, Nsight Systems export or output of rocprofv3",
        ),
    };
    if let [input] = inputs { error.in_file(input) } else { error }
}
