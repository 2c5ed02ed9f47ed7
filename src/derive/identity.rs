//! What can only be settled once every source is known: which are copies, and whose they are.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;

use crate::input::{file_name, folder_of, lower_case_name, natural_order};
use crate::model::{Interval, RankOrigin, Source, Summary};

/// For each source, whether it was read back from our output while its original, in the same
/// folder, is a source too.
pub fn copies_beside_originals(sources: &[&Summary]) -> Vec<bool> {
    let recorded = |summary: &Summary| summary.extent.shifted(-summary.source.offset);
    let mut originals: HashMap<(&Path, String), Vec<Interval>> = HashMap::new();
    for summary @ Summary { source, .. } in sources {
        if source.original_name.is_none() {
            originals
                .entry((folder_of(&source.path), source.name()))
                .or_default()
                .push(recorded(summary));
        }
    }
    let is_copy = |summary @ Summary { source, .. }: &&Summary| {
        let named = source.original_name.clone().map(|name| (folder_of(&source.path), name));
        let times = named.and_then(|key| originals.get(&key));
        times.is_some_and(|times| times.iter().any(|time| time.encloses(recorded(summary))))
    };
    sources.iter().map(is_copy).collect()
}

/// Gives each source without a rank the lowest one that is free, and tells apart the sources
/// that share one. `sources` is in natural order. Files that were left out keep their ranks:
/// `unread` holds those that are known, and `failed` the files that could not be read.
pub fn settle_ranks(sources: &mut [&mut Source], unread: &[u32], mut failed: Vec<&Path>) {
    let named_rank = |path: &Path| file_name::rank(&lower_case_name(path));
    let taken: HashSet<u32> = (sources.iter().filter_map(|source| source.rank))
        .chain(unread.iter().copied())
        .chain(failed.iter().filter_map(|path| named_rank(path)))
        .collect();
    failed.sort_by(|a, b| natural_order(a, b));
    let mut failed = failed.into_iter().filter(|path| named_rank(path).is_none()).peekable();
    let mut free = (0..).filter(|rank| !taken.contains(rank));
    let mut workers = HashMap::new();
    for source in sources.iter_mut().filter(|source| source.rank.is_none()) {
        while failed.next_if(|path| natural_order(path, &source.path).is_lt()).is_some() {
            free.next();
        }
        if source.rank_origin == RankOrigin::Order {
            source.rank = match file_name::worker(&source.path) {
                Some(worker) => *workers.entry(worker).or_insert_with(|| free.next()),
                None => free.next(),
            };
        }
    }
    let mut by_rank: HashMap<Option<u32>, Vec<usize>> = HashMap::new();
    for (index, source) in sources.iter().enumerate() {
        by_rank.entry(source.rank).or_default().push(index);
    }
    for sharing in by_rank.values().filter(|sharing| sharing.len() > 1) {
        let qualifiers =
            tell_apart(&sharing.iter().map(|&index| &*sources[index]).collect::<Vec<_>>());
        for (&index, qualifier) in sharing.iter().zip(qualifiers) {
            sources[index].qualifier = qualifier;
        }
    }
}

/// By name, else by folder, else by number.
fn tell_apart(sources: &[&Source]) -> Vec<String> {
    let folder = |source: &Source| {
        folder_of(&source.path).file_name().unwrap_or_default().to_string_lossy().into_owned()
    };
    let distinct = |label: fn(&Source) -> String| {
        let labels: Vec<String> = sources.iter().map(|source| label(source)).collect();
        let is_telling =
            labels.iter().filter(|label| !label.is_empty()).collect::<HashSet<_>>().len()
                == labels.len();
        is_telling.then_some(labels)
    };
    let numbered = || {
        (1..).zip(sources).map(|(number, source)| format!("#{number} {}", source.name())).collect()
    };
    distinct(Source::name).or_else(|| distinct(folder)).unwrap_or_else(numbered)
}

/// The world size, and the ranges of ranks below it that no source has. A pipeline's logs record
/// no size, so there the last stage stands for it.
pub fn missing_ranks(sources: &[Summary]) -> Option<(Option<u32>, Vec<RangeInclusive<u32>>)> {
    let world_size = sources.iter().filter_map(|summary| summary.source.world_size).max();
    let stages = sources.iter().filter(|summary| summary.has_jobs);
    let end = world_size.or(stages.filter_map(|summary| summary.source.rank).max())?;
    let present: BTreeSet<u32> = sources
        .iter()
        .filter_map(|summary| summary.source.rank)
        .filter(|&rank| rank < end)
        .collect();
    let (mut gaps, mut next) = (Vec::new(), 0);
    for rank in present.into_iter().chain([end]) {
        if rank > next {
            gaps.push(next..=rank - 1);
        }
        next = rank.saturating_add(1);
    }
    (!gaps.is_empty()).then_some((world_size, gaps))
}
