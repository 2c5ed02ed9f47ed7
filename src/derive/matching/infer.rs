//! Works out the groups of collectives whose records name none.
//!
//! A lane can serve several groups, but its calls of one kind and size nearly always serve one. So
//! lanes are cut into such pieces, and each piece looks for its like on the other ranks. The groups
//! that the header lists, or that the file names show, are the candidates. With none, the group is
//! whoever leaves together.
//!
//! Groups that do the same work side by side end at nearly the same times too, so "nearly" proves
//! nothing. A larger group wins over a smaller one only if one part of it is seen to wait for the
//! other.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use indexmap::IndexMap;

use super::evidence::{Link, is_as_fine, is_better, one_side_waits};
use super::line_up::Reference;
use super::strand::{CLOSE, Call, Strand};
use super::walk::Membership;
use crate::input::file_name;
use crate::model::{Nanos, Size, Summary};

/// With fewer calls than this, a piece on a stream goes with the rest of its stream.
const TELLING_CALLS: usize = 4;
/// How many members of a listed group are compared before it is chosen.
const PROBED_MEMBERS: usize = 8;
/// With no listed groups, the search for members ends after this many misses in a row.
const MOST_MISSES: usize = 64;

pub struct InferredGroup<'a> {
    /// One for each member.
    pub strands: Vec<Strand<'a>>,
    pub membership: Membership,
    /// `None` if it is all the ranks that are here, so that there may be more.
    pub size: Option<u32>,
}

/// A lane's calls of one kind and size.
struct Piece<'a> {
    lane: usize,
    strand: Strand<'a>,
}

/// What has been found of one group so far.
struct Gathered<'a> {
    size: Option<u32>,
    /// For each member.
    calls: Vec<Vec<Call<'a>>>,
}

/// The pieces of one group, and its size.
type Choice = (Vec<usize>, Option<u32>);

pub fn groups<'a>(
    sources: &[Summary],
    run: Range<usize>,
    lanes: &[Strand<'a>],
) -> Vec<InferredGroup<'a>> {
    if lanes.len() < 2 {
        return Vec::new();
    }
    let listed = ListedGroups::new(sources, run);
    // Each group is known by its lanes, and holds the calls of each.
    let mut groups: IndexMap<Vec<usize>, Gathered> = IndexMap::new();
    let mut group_of_lane: HashMap<usize, usize> = HashMap::new();
    for pieces in cut_by_kind_and_size(lanes) {
        let mut search = Search::new(&listed, &pieces);
        for (index, piece) in pieces.iter().enumerate() {
            if !piece.is_telling()
                && let Some(&group) = group_of_lane.get(&piece.lane)
            {
                let (members, Gathered { calls, .. }) =
                    groups.get_index_mut(group).expect("it was added");
                let place = members.binary_search(&piece.lane).expect("the lane is a member");
                calls[place].extend(&piece.strand.calls);
                search.is_taken[index] = true;
            }
        }
        let has_subgroups = groups.keys().any(|members| members.len() < listed.rank_count());
        for (mut members, size) in search.choose_all(has_subgroups) {
            members.sort_by_key(|&piece| pieces[piece].lane);
            let entry = groups.entry(members.iter().map(|&piece| pieces[piece].lane).collect());
            let group = entry.index();
            let Gathered { calls, .. } =
                entry.or_insert_with(|| Gathered { size, calls: vec![Vec::new(); members.len()] });
            for (place, &piece) in members.iter().enumerate() {
                calls[place].extend(&pieces[piece].strand.calls);
                group_of_lane.entry(pieces[piece].lane).or_insert(group);
            }
        }
    }

    let mut inferred = Vec::new();
    for (members, Gathered { size, calls }) in groups {
        let strands: Vec<Strand> =
            members.iter().zip(calls).map(|(&lane, calls)| lanes[lane].with_calls(calls)).collect();
        let is_known = strands[0].is_on_host() && listed.has_only_one();
        let membership = if is_known { Membership::Known } else { Membership::Inferred };
        inferred.push(InferredGroup { strands, membership, size });
    }
    inferred
}

/// The pieces of each kind and size, the most telling first.
fn cut_by_kind_and_size<'a>(lanes: &[Strand<'a>]) -> Vec<Vec<Piece<'a>>> {
    let mut classes: BTreeMap<_, Vec<Piece>> = BTreeMap::new();
    for (lane, strand) in lanes.iter().enumerate() {
        let mut by_class: BTreeMap<_, Vec<Call>> = BTreeMap::new();
        for call in &strand.calls {
            let size = if call.has_one_size() { call.record.size } else { Size::Unknown };
            by_class.entry((strand.is_on_host(), call.record.kind, size)).or_default().push(*call);
        }
        for (class, calls) in by_class {
            classes
                .entry(class)
                .or_default()
                .push(Piece { lane, strand: strand.with_calls(calls) });
        }
    }
    let mut classes: Vec<Vec<Piece>> = classes.into_values().collect();
    classes.sort_by_cached_key(|pieces| {
        let calls: usize = pieces.iter().map(|piece| piece.strand.calls.len()).sum();
        (pieces[0].has_root(), Reverse(calls))
    });
    classes
}

impl Piece<'_> {
    fn has_root(&self) -> bool {
        self.strand.calls[0].record.kind.has_root()
    }

    fn is_telling(&self) -> bool {
        !self.has_root() && (self.strand.is_on_host() || self.strand.calls.len() >= TELLING_CALLS)
    }
}

/// What the headers and the file names of one run say about its groups.
struct ListedGroups<'s> {
    sources: &'s [Summary],
    run: Range<usize>,
    source_of_rank: HashMap<u32, usize>,
    /// The ranks of each tensor-parallel group, by replica and stage.
    by_name: HashMap<(u32, u32), Vec<u32>>,
}

impl<'s> ListedGroups<'s> {
    fn new(sources: &'s [Summary], run: Range<usize>) -> Self {
        let mut source_of_rank = HashMap::new();
        let mut by_name: HashMap<_, Vec<u32>> = HashMap::new();
        for index in run.clone() {
            let source = &sources[index].source;
            let Some(rank) = source.rank else { continue };
            if !sources[index].collectives.is_empty() {
                source_of_rank.insert(rank, index);
            }
            if let Some(place) = file_name::place(&source.name()) {
                by_name.entry((place.replica, place.stage)).or_default().push(rank);
            }
        }
        Self { sources, run, source_of_rank, by_name }
    }

    fn rank_count(&self) -> usize {
        self.source_of_rank.len()
    }

    fn has_only_one(&self) -> bool {
        let first = &self.sources[self.run.start].source.groups;
        first.len() == 1
            && self.sources[self.run.clone()].iter().all(|other| other.source.groups == *first)
    }

    /// The groups that a source is in, the smallest first.
    fn of(&self, source: usize) -> Vec<&[u32]> {
        let source = &self.sources[source].source;
        let mut groups: Vec<&[u32]> = source.groups.iter().map(Vec::as_slice).collect();
        if let Some(place) = file_name::place(&source.name())
            && let Some(ranks) = self.by_name.get(&(place.replica, place.stage))
            && ranks.len() > 1
            && !groups.contains(&&ranks[..])
        {
            groups.push(ranks);
        }
        groups.sort_by_key(|ranks| ranks.len());
        groups
    }
}

/// Sorts the pieces of one kind and size into groups.
struct Search<'p, 'a> {
    listed: &'p ListedGroups<'p>,
    pieces: &'p [Piece<'a>],
    of_source: HashMap<usize, Vec<usize>>,
    is_taken: Vec<bool>,
}

impl<'p, 'a> Search<'p, 'a> {
    fn new(listed: &'p ListedGroups, pieces: &'p [Piece<'a>]) -> Self {
        let mut of_source: HashMap<usize, Vec<usize>> = HashMap::new();
        for (index, piece) in pieces.iter().enumerate() {
            of_source.entry(piece.strand.source).or_default().push(index);
        }
        Self { listed, pieces, of_source, is_taken: vec![false; pieces.len()] }
    }

    /// `has_subgroups` tells whether other calls have shown that there is more than one world.
    fn choose_all(mut self, has_subgroups: bool) -> Vec<Choice> {
        let mut open: Vec<usize> =
            (0..self.pieces.len()).filter(|&at| !self.is_taken[at]).collect();
        let Some(first) = open.first().map(|&index| &self.pieces[index]) else { return Vec::new() };
        let has_one_world = self.listed.of(first.strand.source).len() <= 1
            && self.listed.by_name.len() <= 1
            && !has_subgroups
            && self.of_source.len() == self.pieces.len();
        let is_only_group = first.strand.is_on_host() && self.listed.has_only_one();
        if is_only_group || (first.has_root() && has_one_world) {
            return vec![(open, None)];
        }

        // A rank that comes last fits any group that it leaves with. One that waits long shows
        // whom it waits for, so it chooses first.
        open.sort_by_cached_key(|&index| {
            let calls = &self.pieces[index].strand.calls;
            Reverse(calls.iter().map(|call| call.time.length()).sum::<Nanos>())
        });
        let mut choices = Vec::new();
        for index in open {
            if std::mem::replace(&mut self.is_taken[index], true) {
                continue;
            }
            let (mut members, size) = self.choose(index);
            if members.is_empty() {
                continue;
            }
            for &member in &members {
                self.is_taken[member] = true;
            }
            members.push(index);
            choices.push((members, size));
        }
        choices
    }

    /// The other pieces of the group that `piece` is of.
    fn choose(&self, piece: usize) -> Choice {
        let own = &self.pieces[piece].strand;
        let reference = Reference::new(own);
        let candidates = self.listed.of(own.source);
        let mut best: Option<(&[u32], Vec<Link>)> = None;
        for &ranks in &candidates {
            let others = self.other_sources(ranks, own.source);
            let probed = others.iter().step_by(others.len().div_ceil(PROBED_MEMBERS).max(1));
            let links = probed.map(|&source| self.best_link(&reference, source));
            // A group whose other ranks are not here has no links, and so nothing against it.
            let Some(links) = links.collect::<Option<Vec<Link>>>() else { continue };
            // With under three calls any offset fits, which must not decide between groups.
            if candidates.len() > 1
                && links.iter().any(|link| link.fit.needs_offset() && link.fit.pairs < 3)
            {
                continue;
            }
            let wins = best.as_ref().is_none_or(|(best_ranks, best_links)| {
                let is_larger = best_ranks.iter().all(|rank| ranks.contains(rank));
                is_better(own, &links, best_links, is_larger)
            });
            if wins {
                best = Some((ranks, links));
            }
        }
        let Some((ranks, _)) = best else { return self.leaving_together(&reference, piece) };
        let mut members = Vec::new();
        for source in self.other_sources(ranks, own.source) {
            match self.open_pieces(source).collect::<Vec<_>>()[..] {
                [only] => members.push(only),
                _ => members.extend(self.best_link(&reference, source).map(|link| link.piece)),
            }
        }
        (members, Some(ranks.len() as u32))
    }

    fn other_sources(&self, ranks: &[u32], own: usize) -> Vec<usize> {
        let sources = ranks.iter().filter_map(|rank| self.listed.source_of_rank.get(rank).copied());
        sources.filter(|&source| source != own).collect()
    }

    fn open_pieces(&self, source: usize) -> impl Iterator<Item = usize> {
        let pieces = self.of_source.get(&source).into_iter().flatten().copied();
        pieces.filter(|&piece| !self.is_taken[piece])
    }

    fn best_link(&self, reference: &Reference<'_, 'a>, source: usize) -> Option<Link<'p, 'a>> {
        let links = self.open_pieces(source).filter_map(|piece| self.link(reference, piece));
        links.min_by_key(|link| (link.fit.pairs < 3, link.fit.wide_scatter))
    }

    /// `None` unless the piece ends near enough to the reference to be of its group.
    fn link(&self, reference: &Reference<'_, 'a>, piece: usize) -> Option<Link<'p, 'a>> {
        let own = reference.strand;
        let strand = &self.pieces[piece].strand;
        let fit = reference.fit(strand)?;
        if own.clock == strand.clock && fit.needs_offset() {
            return None;
        }
        let lengths = [own.median_length(), strand.median_length()];
        let allowed = if own.is_on_host() {
            lengths[0].max(lengths[1])
        } else {
            CLOSE.max(lengths[0].min(lengths[1]).times(0.25))
        };
        (fit.scatter <= allowed).then_some(Link { piece, strand, fit })
    }

    /// The group by the times alone, with one piece at most for each device.
    fn leaving_together(&self, reference: &Reference<'_, 'a>, piece: usize) -> Choice {
        let device = |strand: &Strand| (strand.source, strand.calls[0].record.device);
        let own = reference.strand;
        let mut best_of_device: BTreeMap<_, Link> = BTreeMap::new();
        // Ranks of one group tend to be near one another, so the search goes outward.
        let later: Vec<usize> = (piece + 1..self.pieces.len()).collect();
        for side in [later, (0..piece).rev().collect()] {
            let mut misses = 0;
            for other in side {
                if self.is_taken[other] || device(&self.pieces[other].strand) == device(own) {
                    continue;
                }
                match self.link(reference, other) {
                    Some(link) if !link.fit.needs_offset() || link.fit.pairs >= 3 => {
                        misses = 0;
                        let best = best_of_device.entry(device(link.strand)).or_insert(link);
                        if link.fit.wide_scatter < best.fit.wide_scatter {
                            *best = link;
                        }
                    }
                    _ if misses == MOST_MISSES => break,
                    _ => misses += 1,
                }
            }
        }
        let mut links: Vec<Link> = best_of_device.into_values().collect();
        if !own.is_on_host() {
            let finest = links.iter().map(|link| link.fit.scatter).min().unwrap_or_default();
            let loose: Vec<Link> =
                links.extract_if(.., |link| !is_as_fine(link.fit.scatter, finest)).collect();
            if one_side_waits(own, &links, &loose) {
                links.extend(loose);
            }
        }
        let size = links.len() + 1;
        let members = links.iter().map(|link| link.piece).collect();
        (members, (size != self.listed.rank_count()).then_some(size as u32))
    }
}
