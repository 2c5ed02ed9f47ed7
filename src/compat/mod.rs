//! The two commands that stand in for upstream scripts, under their file names.

mod npkit_files;
mod paddle_files;
mod paddle_logs;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub use paddle_logs::LogChoice;

use crate::dataset::{Dataset, Loader, Settings};
use crate::derive;
use crate::error::Result;
use crate::input::{self, Discovery};
use crate::model::{Notice, Trace};
use crate::output::{Layout, OutputFile, Sink, Written, guard};
use paddle_files::{PaddleRow, PaddleStyle};

/// What a script's stand-in did.
pub struct Outcome {
    pub sources: usize,
    pub notices: Vec<Notice>,
    pub paths: Vec<PathBuf>,
    /// What each of the files holds.
    pub written: Written,
}

pub fn run_paddle_script(
    folder: &Path,
    choice: &LogChoice,
    settings: &Settings,
) -> Result<Outcome> {
    let logs = paddle_logs::logs_in(folder, choice)?;
    let paths: Vec<PathBuf> = logs.iter().map(|log| log.path.clone()).collect();
    let dataset = read_whole(input::discover(&paths)?, folder, settings)?;
    let traces = dataset.traces()?;
    let windows = derive::step_windows(&dataset.sources, |_| true);
    let layouts: Vec<Layout> =
        traces.iter().map(|trace| Layout::new(trace, &[])).collect::<Result<_>>()?;
    let mut runs_of: HashMap<&PathBuf, Vec<(&Trace, &Layout)>> = HashMap::new();
    for (trace, layout) in traces.iter().zip(&layouts) {
        runs_of.entry(&trace.source.path).or_default().push((trace, layout));
    }
    let no_jobs = Trace::default();
    let width = logs.iter().map(|log| log.position + 1).max().unwrap_or(0);
    let mut rows = Vec::new();
    for log in &logs {
        let empty = PaddleRow {
            trace: &no_jobs,
            lanes: &[],
            machine: log.machine,
            device: log.device,
            number: log.machine.unwrap_or(0) as usize * width + log.position,
        };
        rows.push(empty);
        // All runs of a log share its row.
        for &(trace, layout) in runs_of.get(&log.path).into_iter().flatten() {
            rows.push(PaddleRow { trace, lanes: &layout.lanes[0], ..empty });
        }
    }
    let write = |name: &str, style| {
        finished_file(&dataset, &folder.join(name), |sink| {
            paddle_files::write_paddle_profile(sink, style, &rows, &windows)
        })
    };
    let (chrome, perfetto) = rayon::join(
        || write("pipeline_profile.json", PaddleStyle::Chrome),
        || write("pipeline_profile_perfetto.json", PaddleStyle::Perfetto),
    );
    commit(&dataset, vec![chrome?, perfetto?], windows.len())
}

pub fn run_npkit_script(
    dump: &Path,
    output_folder: &Path,
    statistics: bool,
    settings: &Settings,
) -> Result<Outcome> {
    let dataset = read_whole(
        Discovery { items: input::npkit::dump_in(dump)?, ..Discovery::default() },
        dump,
        settings,
    )?;
    let traces = dataset.traces()?;
    let file = if statistics {
        finished_file(&dataset, &output_folder.join("npkit_event_stats.txt"), |sink| {
            npkit_files::write_npkit_statistics(sink, &traces)
        })
    } else {
        finished_file(&dataset, &output_folder.join("npkit_event_trace.json"), |sink| {
            npkit_files::write_npkit_trace(sink, &traces)
        })
    }?;
    commit(&dataset, vec![file], 0)
}

/// These files order their events across sources, so all sources are in memory at once.
fn read_whole(found: Discovery, folder: &Path, settings: &Settings) -> Result<Dataset> {
    let settings = &Settings { held_bytes: Some(usize::MAX), ..settings.clone() };
    let loader = Loader::read(found, settings)?;
    if loader.sources.is_empty() {
        return Err(loader.why_empty(&[folder.to_owned()], settings));
    }
    Ok(loader.finish(settings))
}

/// The names are fixed, so whatever stands under them is an earlier output.
fn finished_file(
    dataset: &Dataset,
    path: &Path,
    write: impl FnOnce(&mut Sink) -> Result<()>,
) -> Result<OutputFile> {
    guard::refuse_input(path, &dataset.intake.files)?;
    let mut sink = Sink::new(OutputFile::create(path)?)?;
    write(&mut sink)?;
    sink.finish()
}

fn commit(dataset: &Dataset, files: Vec<OutputFile>, steps: usize) -> Result<Outcome> {
    let paths = files.iter().map(|file| file.path.clone()).collect();
    for file in files {
        file.commit()?;
    }
    let slices = dataset.sources.iter().map(|summary| summary.slices).sum();
    let written = Written { slices, arrows: 0, steps };
    Ok(Outcome { sources: dataset.sources.len(), notices: dataset.notices(), paths, written })
}
