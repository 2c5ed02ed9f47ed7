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

use super::{Adapter, Blob, Claim, Item, ReadOptions, folder_of, lower_case_name};
use crate::error::{Error, InFile, Result};
use crate::model::{Problem, Trace, TraceBuilder};
use clock::Clocks;
use record::{EventFile, Side};

static FILE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(concat!(
        r"^(gpu_events|cpu_events|gpu_clock_rate|cpu_clock_period_(?:num|den)|clock_calibration_[a-z_]+)",
        r"_rank_([0-9]{1,9})(?:_(?:buf|channel)_([0-9]{1,5}))?$"
    ))
    .unwrap()
});

/// How NPKit starts the name of a transfer.
pub const TRANSFER_PREFIX: &str = "NPKIT_EVENT_";

/// A transfer's name without the prefix, and without `_ENTRY` or `_EXIT`.
pub fn transfer_stem(name: &str) -> &str {
    let name = name.strip_prefix(TRANSFER_PREFIX).unwrap_or(name);
    name.strip_suffix("_ENTRY").or(name.strip_suffix("_EXIT")).unwrap_or(name)
}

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
        let mut events = Vec::new();
        let mut clock_files = BTreeMap::new();
        for blob in &item.blobs {
            match parse_name(&lower_case_name(&blob.path)) {
                Some((_, Content::Events(side, index))) => {
                    events.push(EventFile { side, index, bytes: blob.bytes()? });
                }
                Some((_, Content::Clock(name))) => {
                    clock_files.insert(name, blob.path.as_path());
                }
                None => {}
            }
        }
        let rank = item.rank().unwrap_or_default();
        let mut builder = TraceBuilder::default();
        let clocks = Clocks::read(&clock_files, rank, &events, &mut builder.trace.diagnostics)?;
        let ids = options.npkit_ids.clone().unwrap_or_else(|| EventIds::detect(&events, &clocks));
        spans::build(&mut builder, rank, &events, &ids, &clocks, options.npkit_warmup)?;

        let mut trace = builder.finish();
        trace.source.format = "npkit-dump";
        trace.source.remark = Some(format!("NPKit event ids: {}", ids.origin));
        let why = if events.is_empty() {
            ", since its event files are missing"
        } else if trace.diagnostics.get(Problem::WarmupRecord).is_some() {
            " after its warm-up runs"
        } else {
            "; build with ENABLE_NPKIT and a pair of ENABLE_NPKIT_EVENT_*_ENTRY and _EXIT flags that the run reaches"
        };
        trace.source.why_empty = Some(format!("rank {rank} has no events{why}"));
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
    let mut sides_with_records = BTreeSet::new();
    for entry in folder.read_dir().in_file(folder)? {
        let path = entry.in_file(folder)?.path();
        let Some((rank, content)) = parse_name(&lower_case_name(&path)) else { continue };
        if let Content::Events(side, index) = content {
            let count = counts.entry(side).or_default();
            *count = (index as usize + 1).max(*count);
            if path.metadata().is_ok_and(|about| about.len() > 0) {
                sides_with_records.insert(side);
            }
        }
        ranks.entry(rank).or_default().insert(content, path);
    }
    let item = |(rank, files): (u32, BTreeMap<Content, PathBuf>)| {
        let mut item = Item::new(&Npkit, Claim { rank: Some(rank), ..Claim::default() }, folder);
        let present = files.keys().filter(|content| matches!(content, Content::Events(..))).count();
        item.diagnostics.count(Problem::MissingEventFile, counts.values().sum::<usize>() - present);
        for &side in &sides_with_records {
            let has_side = files
                .keys()
                .any(|content| matches!(content, Content::Events(of, _) if *of == side));
            if !has_side && present > 0 {
                item.diagnostics.count(Problem::LostEventFiles, 1);
            }
        }
        item.blobs = files.values().map(|path| Blob::file(path)).collect();
        let bytes: u64 =
            files.values().filter_map(|path| path.metadata().ok()).map(|about| about.len()).sum();
        // A pair of records grows into a slice with its args.
        item.weight = bytes as usize * 6;
        item
    };
    Ok(ranks.into_iter().map(item).collect())
}
