//! The jobs of the upstream scripts, under their file names.

use std::path::{Path, PathBuf};

use super::{Job, Settings, Written};
use crate::error::Result;
use crate::input::{self, Discovery, LogChoice};
use crate::model::Trace;
use crate::output::{self, OutputFile, PaddleRow, PaddleStyle, Sink};
use crate::transform::{self, Layout};

/// The job, and the files that were written with what each holds.
type Outcome = (Job, Vec<PathBuf>, Written);

pub fn run_paddle_script(
    folder: &Path,
    choice: &LogChoice,
    settings: &Settings,
) -> Result<Outcome> {
    let logs = input::logs_in(folder, choice)?;
    let paths: Vec<PathBuf> = logs.iter().map(|log| log.path.clone()).collect();
    let (job, traces) = read_whole(input::discover(&paths)?, folder, settings)?;
    let windows = transform::step_windows(&job.sources, |_| true);
    let layouts: Vec<Layout> =
        traces.iter().map(|trace| Layout::new(trace, &[])).collect::<Result<_>>()?;
    let (no_jobs, width) =
        (Trace::default(), logs.iter().map(|log| log.position + 1).max().unwrap_or(0));
    let row = |log: &input::PaddleLog| {
        let read = traces.iter().position(|trace| trace.source.path == log.path);
        PaddleRow {
            trace: read.map_or(&no_jobs, |index| &traces[index]),
            lanes: read.map_or(&[], |index| &layouts[index].lanes[0]),
            machine: log.machine,
            device: log.device,
            number: log.machine.unwrap_or(0) as usize * width + log.position,
        }
    };
    let rows: Vec<PaddleRow> = logs.iter().map(row).collect();
    let write = |name: &str, style| {
        finished_file(&job, &folder.join(name), |sink| {
            output::write_paddle_profile(sink, style, &rows, &windows)
        })
    };
    let (chrome, perfetto) = rayon::join(
        || write("pipeline_profile.json", PaddleStyle::Chrome),
        || write("pipeline_profile_perfetto.json", PaddleStyle::Perfetto),
    );
    commit(job, vec![chrome?, perfetto?], windows.len())
}

pub fn run_npkit_script(
    dump: &Path,
    output_folder: &Path,
    statistics: bool,
    settings: &Settings,
) -> Result<Outcome> {
    let (job, traces) = read_whole(
        Discovery { items: input::dump_in(dump)?, ..Discovery::default() },
        dump,
        settings,
    )?;
    let file = if statistics {
        finished_file(&job, &output_folder.join("npkit_event_stats.txt"), |sink| {
            output::write_npkit_statistics(sink, &traces)
        })
    } else {
        finished_file(&job, &output_folder.join("npkit_event_trace.json"), |sink| {
            output::write_npkit_trace(sink, &traces)
        })
    }?;
    commit(job, vec![file], 0)
}

/// These files order their events across sources, so all sources are in memory at once.
fn read_whole(found: Discovery, folder: &Path, settings: &Settings) -> Result<(Job, Vec<Trace>)> {
    let settings = &Settings { held_bytes: Some(usize::MAX), ..settings.clone() };
    let mut job = Job::read(found, settings)?;
    if job.sources.is_empty() {
        return Err(job.why_empty(&[folder.to_owned()], settings));
    }
    job.settle_times();
    let mut traces = Vec::new();
    job.for_each_wave(
        usize::MAX,
        |_| Ok(()),
        |_, wave| {
            traces.extend(wave.into_iter().map(|(trace, ())| trace));
            Ok(())
        },
    )?;
    Ok((job, traces))
}

fn finished_file(
    job: &Job,
    path: &Path,
    write: impl FnOnce(&mut Sink) -> Result<()>,
) -> Result<OutputFile> {
    job.refuse_to_overwrite(path)?;
    let mut sink = Sink::new(OutputFile::create(path)?)?;
    write(&mut sink)?;
    sink.finish()
}

fn commit(job: Job, files: Vec<OutputFile>, steps: usize) -> Result<Outcome> {
    let paths = files.iter().map(|file| file.path.clone()).collect();
    files.into_iter().try_for_each(OutputFile::commit)?;
    let slices = job.sources.iter().map(|summary| summary.slices).sum();
    Ok((job, paths, Written { slices, arrows: 0, steps }))
}
