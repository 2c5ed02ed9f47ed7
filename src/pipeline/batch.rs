//! Converts each trace, dump and log folder on its own.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use indicatif::ProgressBar;
use rayon::prelude::*;

use super::{Job, Settings, WAVE_BYTES, Written, waves};
use crate::error::{Error, Result};
use crate::input::{self, Discovery, Item, Skipped};
use crate::output::Format;
use crate::transform::ManualOffset;

pub struct Batch {
    units: Vec<Unit>,
    format: Format,
    pub skipped: Vec<Skipped>,
    pub failures: Vec<Error>,
}

struct Unit {
    input: PathBuf,
    output: PathBuf,
    items: Vec<Item>,
}

pub struct Conversion {
    pub output: PathBuf,
    pub job: Job,
    /// `None` if the input proved to hold nothing to convert.
    pub written: Option<Written>,
}

impl Batch {
    /// Works out every output's name, and refuses clashes before anything is written.
    pub fn plan(inputs: &[PathBuf], folder: &Path, format: Format, gzip: bool) -> Result<Self> {
        let Discovery { items, skipped, failures } = input::discover(inputs)?;
        let mut grouped: IndexMap<PathBuf, Vec<Item>> = IndexMap::new();
        items.into_iter().for_each(|item| grouped.entry(item.unit.clone()).or_default().push(item));
        let extension = format!("{}{}", format.extension(), if gzip { ".gz" } else { "" });
        let unit = |(input, items): (PathBuf, Vec<Item>)| Unit {
            output: folder.join(output_name(&input, &items[0].root, &extension)),
            input,
            items,
        };
        let units: Vec<Unit> = grouped.into_iter().map(unit).collect();

        let input_files: HashSet<PathBuf> = units
            .iter()
            .flat_map(|unit| &unit.items)
            .flat_map(|item| &item.files)
            .filter_map(|file| file.canonicalize().ok())
            .collect();
        let mut claimed = HashMap::new();
        for Unit { input, output, .. } in &units {
            if let Some(other) = claimed.insert(output, input) {
                let message = format!(
                    "both {} and {} would be written here; convert them apart",
                    other.display(),
                    input.display()
                );
                return Err(Error::new(message).in_file(output));
            }
            super::refuse_to_overwrite(
                output,
                output.canonicalize().ok().and_then(|path| input_files.get(&path)),
            )?;
        }
        if units.is_empty() && failures.is_empty() {
            return Err(super::load::nothing_found(inputs, None));
        }
        Ok(Self { units, format, skipped, failures })
    }

    /// Clocks are set against one another, so where that is asked for, all inputs are first read
    /// together. Returns that job, and leaves its offsets in `settings`.
    pub fn settle_clocks(
        &self,
        inputs: &[PathBuf],
        settings: &mut Settings,
    ) -> Result<Option<Job>> {
        if self.units.len() == 1 || (settings.align.is_none() && settings.offsets.is_empty()) {
            return Ok(None);
        }
        if let Some(pipe) =
            self.units.iter().flat_map(|unit| &unit.items).find(|item| item.is_pipe())
        {
            let message =
                "with --align or --offset several inputs are read twice, which a pipe cannot be";
            return Err(Error::new(message).in_file(&pipe.path));
        }
        let mut job = Job::read(
            input::discover(inputs)?,
            &Settings { keep_going: true, ..settings.clone() },
        )?;
        let added = job.align(settings)?;
        let sources = || job.sources.iter().map(|summary| &summary.source);
        let mut seen = HashSet::new();
        let shared: HashSet<_> =
            sources().map(|source| &source.path).filter(|&path| !seen.insert(path)).collect();
        let offsets = sources()
            .zip(added)
            .map(|(source, by)| ManualOffset::of(source, shared.contains(&source.path), by));
        (settings.align, settings.offsets) = (None, offsets.collect());
        Ok(Some(job))
    }

    /// Converts in parallel, and shows `report` the results in order.
    pub fn run(self, settings: &Settings, mut report: impl FnMut(Result<Conversion>)) {
        let progress = settings.progress.clone().unwrap_or_else(ProgressBar::hidden);
        progress.set_length(self.units.len() as u64);
        progress.set_message("converting");
        let settings = Settings { progress: None, ..settings.clone() };
        let is_alone = self.units.len() == 1;
        let waves = waves(
            self.units.iter().map(|unit| unit.items.iter().map(|item| item.weight).sum()),
            WAVE_BYTES,
        );
        let mut units = self.units.into_iter();
        for wave in waves {
            let wave: Vec<Unit> = units.by_ref().take(wave.len()).collect();
            let converted = wave
                .into_par_iter()
                .with_max_len(1)
                .map(|unit| unit.convert(self.format, &settings, is_alone));
            let results: Vec<_> = converted.inspect(|_| progress.inc(1)).collect();
            progress.suspend(|| results.into_iter().for_each(&mut report));
        }
        progress.finish_and_clear();
    }
}

impl Unit {
    fn convert(self, format: Format, settings: &Settings, is_alone: bool) -> Result<Conversion> {
        let mut job = Job::read(Discovery { items: self.items, ..Discovery::default() }, settings)?;
        if job.sources.is_empty() {
            if !job.failures.is_empty() || job.skipped.iter().any(|skipped| skipped.is_notable) {
                return Err(job.why_empty(&[self.input], settings));
            }
            return Ok(Conversion { output: self.output, job, written: None });
        }
        let applies = |offset: &&ManualOffset| {
            is_alone || job.sources.iter().any(|summary| offset.applies_to(&summary.source))
        };
        let settings = Settings {
            offsets: settings.offsets.iter().filter(applies).cloned().collect(),
            ..settings.clone()
        };
        let written = job
            .place(&settings)
            .and_then(|()| job.write(&self.output, format))
            .map_err(|error| error.in_file(&self.input))?;
        Ok(Conversion { output: self.output, job, written: Some(written) })
    }
}

/// The input's path below `root`, with the output's extension in place of its own.
fn output_name(input: &Path, root: &Path, extension: &str) -> PathBuf {
    let own_name = || {
        input
            .canonicalize()
            .ok()
            .and_then(|path| Some(PathBuf::from(path.file_name()?)))
            .unwrap_or("trace".into())
    };
    let mut name = match input.strip_prefix(root).ok().or(input.file_name().map(Path::new)) {
        _ if input == Path::new("-") => "stdin".into(),
        Some(relative) if relative.file_name().is_some() => relative.to_owned(),
        _ => own_name(),
    };
    for known in [&["gz", "zst"][..], &["json", "jsonl"], &["perfetto", "chrome"]] {
        if !input.is_dir()
            && name
                .extension()
                .is_some_and(|own| known.iter().any(|known| own.eq_ignore_ascii_case(known)))
        {
            name.set_extension("");
        }
    }
    name.with_added_extension(extension)
}
