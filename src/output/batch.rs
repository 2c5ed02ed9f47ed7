//! Converts each trace, dump and log folder on its own.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use rayon::prelude::*;

use super::{WriteSettings, Written, guard, write_timeline};
use crate::dataset::{Loader, Observer, Settings, Stage, nothing_found, notices, split_into_waves};
use crate::derive::ManualOffset;
use crate::error::{Error, InFile, Result};
use crate::input::{self, Discovery, Item, Skipped};
use crate::model::Notice;

pub struct Batch {
    units: Vec<Unit>,
    writing: WriteSettings,
    pub skipped: Vec<Skipped>,
    pub failures: Vec<Error>,
}

struct Unit {
    input: PathBuf,
    output: PathBuf,
    items: Vec<Item>,
    /// What a survey of all inputs found for its sources.
    offsets: Vec<ManualOffset>,
}

pub struct Conversion {
    pub output: PathBuf,
    pub sources: usize,
    pub notices: Vec<Notice>,
    /// `None` if the input proved to hold nothing to convert.
    pub written: Option<Written>,
}

impl Batch {
    /// Works out every output's name, and refuses clashes before anything is written.
    pub fn plan(
        inputs: &[PathBuf],
        folder: &Path,
        writing: WriteSettings,
        gzip: bool,
    ) -> Result<Self> {
        let Discovery { items, skipped, failures } = input::discover(inputs)?;
        let mut grouped: IndexMap<PathBuf, Vec<Item>> = IndexMap::new();
        for item in items.into_iter() {
            grouped.entry(item.unit.clone()).or_default().push(item);
        }
        let extension = format!("{}{}", writing.format.extension(), if gzip { ".gz" } else { "" });
        let unit = |(input, items): (PathBuf, Vec<Item>)| Unit {
            output: folder.join(output_name(&input, &items[0].root, &extension)),
            input,
            items,
            offsets: Vec::new(),
        };
        let units: Vec<Unit> = grouped.into_iter().map(unit).collect();

        let input_files: HashSet<PathBuf> = units
            .iter()
            .flat_map(|unit| &unit.items)
            .flat_map(Item::files)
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
                return Err(Error::request(message).in_file(output));
            }
            let same_input = output.canonicalize().ok().and_then(|path| input_files.get(&path));
            guard::refuse_input(output, same_input)?;
            guard::refuse_recording(output, writing.force)?;
        }
        if units.is_empty() && failures.is_empty() {
            return Err(nothing_found(inputs, None));
        }
        Ok(Self { units, writing, skipped, failures })
    }

    /// Clocks and runs are found among all inputs, so where those are asked for, all are first read
    /// together. Returns what that showed, and keeps the offsets, and leaves the runs in `settings`.
    pub fn survey(&mut self, inputs: &[PathBuf], settings: &mut Settings) -> Result<Vec<Notice>> {
        let is_needed =
            settings.align.is_some() || !settings.offsets.is_empty() || settings.runs.is_some();
        if self.units.len() == 1 || !is_needed {
            return Ok(Vec::new());
        }
        if let Some(pipe) =
            self.units.iter().flat_map(|unit| &unit.items).find(|item| item.is_pipe())
        {
            let message = "with Options::align, Options::offset or Options::runs several inputs are read twice, which a pipe cannot be";
            return Err(Error::request(message).in_file(&pipe.path));
        }
        let mut loader = Loader::read(
            input::discover(inputs)?,
            &Settings { keep_going: true, runs: None, ..settings.clone() },
        )?;
        if settings.runs.is_some() {
            let mut known = HashMap::new();
            for summary in &loader.sources {
                let key = (summary.source.path.clone(), summary.recorded_extent().start);
                known.insert(key, summary.source.run);
            }
            settings.known_runs = Some(Arc::new(known));
        }
        let added = loader.align(settings)?;
        let sources = || loader.sources.iter().map(|summary| &summary.source);
        let mut seen = HashSet::new();
        let shared: HashSet<_> =
            sources().map(|source| &source.path).filter(|&path| !seen.insert(path)).collect();
        let mut offsets: HashMap<&PathBuf, Vec<ManualOffset>> = HashMap::new();
        for (source, by) in sources().zip(added) {
            let offset = ManualOffset::of(source, shared.contains(&source.path), by);
            offsets.entry(&source.path).or_default().push(offset);
        }
        for Unit { items, offsets: own, .. } in &mut self.units {
            own.extend(items.iter().filter_map(|item| offsets.remove(&item.path)).flatten());
        }
        settings.offsets.clear();
        settings.align = None;
        Ok(notices::about_clocks(&loader.sources, &loader.intake))
    }

    /// Converts in parallel, and shows `report` the results in order.
    pub fn run(
        self,
        settings: &Settings,
        mut report: impl FnMut(Result<Conversion>),
    ) -> Result<()> {
        let counter = settings.observer.begin(Stage::Processing, self.units.len())?;
        let unobserved = Settings { observer: Observer::default(), ..settings.clone() };

        let weights = self.units.iter().map(|unit| unit.items.iter().map(|item| item.weight).sum());
        let waves = split_into_waves(weights, settings.read.budget.wave());
        let mut units = self.units.into_iter();
        for wave in waves {
            let wave: Vec<Unit> = units.by_ref().take(wave.len()).collect();
            let converted = wave
                .into_par_iter()
                .with_max_len(1)
                .map(|unit| unit.convert(&self.writing, &unobserved));
            for result in converted.collect::<Vec<_>>() {
                report(result);
                counter.advance()?;
            }
        }
        Ok(())
    }
}

impl Unit {
    fn convert(self, writing: &WriteSettings, settings: &Settings) -> Result<Conversion> {
        let Self { input, output, items, offsets } = self;
        let loader = Loader::read(Discovery { items, ..Discovery::default() }, settings)?;
        let sources = loader.sources.len();
        if sources == 0 {
            let intake = &loader.intake;
            if !intake.failures.is_empty() || intake.skipped.iter().any(|file| file.is_notable) {
                return Err(loader.why_empty(&[input], settings));
            }
            let notices = notices::about_skipped(&intake.skipped);
            return Ok(Conversion { output, sources, notices, written: None });
        }
        // A source that was dropped, or was not chosen, has no use for its offset.
        let mut settings = settings.clone();
        let applies = |offset: &ManualOffset| {
            loader.sources.iter().any(|summary| offset.applies_to(&summary.source))
        };
        settings.offsets.extend(offsets.into_iter().filter(applies));
        let dataset = loader.place(&settings).in_file(&input)?;
        let mut notices = dataset.notices();
        let outcome = write_timeline(dataset, &output, writing).in_file(&input)?;
        notices.extend(outcome.notices);
        let place = input.display().to_string();
        for notice in
            notices.iter_mut().filter(|notice| notice.is_warning && !notice.text.contains(&place))
        {
            notice.text = format!("{place}: {}", notice.text);
        }
        Ok(Conversion { output, sources, notices, written: Some(outcome.written) })
    }
}

/// The input's path below `root`, with the output's extension in place of its own.
fn output_name(input: &Path, root: &Path, extension: &str) -> PathBuf {
    const ENDINGS: [&[&str]; 3] =
        [&["gz", "zst", "xz"], &["json", "jsonl", "sqlite", "db", "csv"], &["perfetto", "chrome"]];
    let mut name = name_below(input, root);
    if !input.is_dir() {
        for endings in ENDINGS {
            let own = name.extension().unwrap_or_default();
            if endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)) {
                name.set_extension("");
            }
        }
    }
    name.with_added_extension(extension)
}

fn name_below(input: &Path, root: &Path) -> PathBuf {
    if input == Path::new("-") {
        return "stdin".into();
    }
    if let Some(relative) = input.strip_prefix(root).ok().or(input.file_name().map(Path::new))
        && relative.file_name().is_some()
    {
        return relative.to_owned();
    }
    // The input is the root itself, or a path such as `.`.
    let real = input.canonicalize().unwrap_or_default();
    real.file_name().map_or("trace".into(), PathBuf::from)
}
