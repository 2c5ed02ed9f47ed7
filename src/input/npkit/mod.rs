//! NPKit's raw dumps. They have no magic, so files are known by name; each rank is one source.

mod clock;
mod ids;
mod record;
mod spans;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

pub use ids::{EventIds, PRESET_NAMES};

use super::{Adapter, Claim, Item, ReadOptions, folder_of, lower_case_name};
use crate::error::{Error, InFile, Result};
use crate::model::{Device, InputFormat, Problem, Process, Trace};
use clock::Clocks;
use record::{EventFile, Side};

static FILE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(concat!(
        r"^(gpu_events|cpu_events|gpu_clock_rate|cpu_clock_period_(?:num|den)|clock_calibration_[a-z_]+)",
        r"_rank_([0-9]{1,9})(?:_(?:buf|channel)_([0-9]{1,5}))?$"
    ))
    .unwrap()
});

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Content {
    Events(Side, u32),
    /// A text file with one number, by the part of its name before the rank.
    Clock(String),
}

fn parse_name(name: &str) -> Option<(u32, Content)> {
    let found = FILE_NAME.captures(name)?;
    let content = match (&found[1], found.get(3)) {
        ("gpu_events", index) => Content::Events(Side::Gpu, index?.as_str().parse().ok()?),
        ("cpu_events", index) => Content::Events(Side::Cpu, index?.as_str().parse().ok()?),
        (clock, _) => Content::Clock(clock.into()),
    };
    Some((found[2].parse().ok()?, content))
}

pub struct Npkit;

impl Adapter for Npkit {
    fn name(&self) -> &'static str {
        "npkit"
    }

    fn claim_name(&self, name: &str) -> Option<Claim> {
        parse_name(name).map(|(rank, _)| Claim { rank: Some(rank), ..Claim::default() })
    }

    /// Any file of a rank stands for all of them: events are useless without their clocks.
    fn arrange(&self, files: Vec<Item>) -> Result<Vec<Item>> {
        let mut dumps: BTreeMap<&Path, (&Path, BTreeSet<Option<u32>>)> = BTreeMap::new();
        for file in &files {
            dumps
                .entry(folder_of(&file.path))
                .or_insert((&file.root, BTreeSet::new()))
                .1
                .insert(file.rank());
        }
        let mut items = Vec::new();
        for (folder, (root, ranks)) in dumps {
            let named = ranks_in(folder)?.into_iter().filter(|item| ranks.contains(&item.rank()));
            items.extend(named.map(|item| Item { root: root.to_owned(), ..item }));
        }
        Ok(items)
    }

    fn read(&self, item: &Item, options: &ReadOptions) -> Result<Vec<Trace>> {
        let (mut events, mut clock_files) = (Vec::new(), BTreeMap::new());
        for path in &item.files {
            match parse_name(&lower_case_name(path)) {
                Some((_, Content::Events(side, index))) => {
                    events.push(EventFile {
                        side,
                        index,
                        bytes: std::fs::read(path).in_file(path)?,
                    });
                }
                Some((_, Content::Clock(name))) => drop(clock_files.insert(name, path.as_path())),
                None => {}
            }
        }
        let rank = item.rank().unwrap_or_default();
        let mut trace = Trace::default();
        let clocks = Clocks::read(&clock_files, rank, &events, &mut trace.diagnostics)?;
        let ids = options.npkit_ids.clone().unwrap_or_else(|| EventIds::detect(&events, &clocks));
        trace.source.format = InputFormat::NpkitDump;
        trace.source.remark = Some(format!("NPKit event ids: {}", ids.origin));
        for (device, label) in [(Device::Cpu, "CPU"), (Device::Gpu, "GPU")] {
            trace.processes.push(Process {
                id: rank.to_string(),
                label: label.into(),
                device,
                ..Process::default()
            });
        }
        spans::build(&mut trace, rank, &events, &ids, &clocks, options.npkit_warmup)?;
        Ok(vec![trace])
    }
}

/// The ranks of the dump in `folder`, which must hold one.
pub fn dump_in(folder: &Path) -> Result<Vec<Item>> {
    let items = ranks_in(folder)?;
    if items.is_empty() {
        let message =
            "no NPKit dump here: there are no gpu_events_rank_* or cpu_events_rank_* files";
        return Err(Error::new(message).in_file(folder));
    }
    Ok(items)
}

fn ranks_in(folder: &Path) -> Result<Vec<Item>> {
    let mut ranks: BTreeMap<u32, BTreeMap<Content, PathBuf>> = BTreeMap::new();
    let mut counts: BTreeMap<Side, usize> = BTreeMap::new();
    for entry in folder.read_dir().in_file(folder)? {
        let path = entry.in_file(folder)?.path();
        let Some((rank, content)) = parse_name(&lower_case_name(&path)) else { continue };
        if let Content::Events(side, index) = content {
            let count = counts.entry(side).or_default();
            *count = (index as usize + 1).max(*count);
        }
        ranks.entry(rank).or_default().insert(content, path);
    }
    let item = |(rank, files): (u32, BTreeMap<Content, PathBuf>)| {
        let mut item = Item::new(&Npkit, Claim { rank: Some(rank), ..Claim::default() }, folder);
        let present = files.keys().filter(|content| matches!(content, Content::Events(..))).count();
        item.diagnostics.count(Problem::MissingEventFile, counts.values().sum::<usize>() - present);
        item.files = files.into_values().collect();
        let bytes: u64 = item
            .files
            .iter()
            .filter_map(|path| path.metadata().ok())
            .map(|about| about.len())
            .sum();
        // A pair of records grows into a slice with its args.
        item.weight = bytes as usize * 6;
        item
    };
    Ok(ranks.into_iter().map(item).collect())
}
