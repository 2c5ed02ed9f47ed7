//! Ranks that can only be settled once every source is known.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;

use super::file_name;
use crate::model::{RankOrigin, Source};

/// Gives each source without a rank the lowest one that is free, and tells apart the sources
/// that share one. `sources` is in natural order; `unread` are ranks whose files were left out.
pub fn settle_ranks(sources: &mut [&mut Source], unread: &[u32]) {
    let taken: HashSet<u32> =
        sources.iter().filter_map(|source| source.rank).chain(unread.iter().copied()).collect();
    let mut free = (0..).filter(|rank| !taken.contains(rank));
    let mut workers = HashMap::new();
    for source in sources.iter_mut().filter(|source| source.rank.is_none()) {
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
        let names: Vec<String> = sharing.iter().map(|&index| sources[index].name()).collect();
        let distinct = names.iter().collect::<HashSet<_>>().len() == names.len();
        for (position, (&index, name)) in sharing.iter().zip(names).enumerate() {
            sources[index].qualifier =
                if distinct { name } else { format!("{name} #{}", position + 1) };
        }
    }
}

/// The world size, and the ranges of ranks below it that no source has.
pub fn missing_ranks<'a>(
    sources: impl Iterator<Item = &'a Source> + Clone,
) -> Option<(u32, Vec<RangeInclusive<u32>>)> {
    let world_size = sources.clone().filter_map(|source| source.world_size).max()?;
    let present: BTreeSet<u32> =
        sources.filter_map(|source| source.rank).filter(|&rank| rank < world_size).collect();
    let (mut gaps, mut next) = (Vec::new(), 0);
    for rank in present.into_iter().chain([world_size]) {
        if rank > next {
            gaps.push(next..=rank - 1);
        }
        next = rank.saturating_add(1);
    }
    (!gaps.is_empty()).then_some((world_size, gaps))
}
