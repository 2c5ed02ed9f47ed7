//! Matches the strands of one group: one for each member.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

use super::Member;
use super::line_up::Reference;
use super::strand::{Call, Clock, Strand};
use super::walk::{Membership, Partners, pair_calls};
use crate::model::Summary;

/// Each round settles at least one strand, and real captures differ in only a few ways.
const MOST_ROUNDS: usize = 16;

/// The members of each collective that has a sequence number and at least two of them.
pub fn match_by_number(sources: &[Summary], strands: &[Vec<Member>]) -> Vec<Vec<Member>> {
    let mut by_number: BTreeMap<_, Vec<Member>> = BTreeMap::new();
    for strand in strands {
        // A number recurs where one operation is several kernels.
        let mut repeats = HashMap::new();
        for &member in strand {
            let call = member.call(sources);
            let Some(number) = call.sequence else { continue };
            let repeat = repeats.entry((number, call.kind)).or_insert(0u32);
            by_number.entry((number, call.kind, *repeat)).or_default().push(member);
            *repeat += 1;
        }
    }
    let mut matched: Vec<Vec<Member>> = by_number.into_values().collect();
    matched.retain(|members| members.len() > 1);
    matched
}

/// Pairs every strand with the longest. What that one lacks, such as the calls before its capture
/// began, the others may still share, so their leftovers go into a further round.
pub fn match_by_order(strands: Vec<Strand>, membership: Membership) -> Vec<Vec<Member>> {
    let mut matched = Vec::new();
    let mut pending = vec![(strands, 0)];
    while let Some((mut strands, round)) = pending.pop() {
        if strands.len() < 2 || round == MOST_ROUNDS {
            continue;
        }
        let longest = (0..strands.len()).rev().max_by_key(|&index| strands[index].calls.len());
        let longest = strands.remove(longest.expect("there are strands"));
        let reference = Reference::new(&longest);
        let pair_up = |strand: &Strand<'_>| match reference.fit(strand) {
            Some(fit) => pair_calls(&longest, strand, &fit, membership),
            None => Vec::new(),
        };
        let all_partners: Vec<Vec<Partners>> = strands.par_iter().map(pair_up).collect();

        let mut members: Vec<Vec<Member>> =
            longest.calls.iter().map(|call| vec![call.member]).collect();
        let mut strangers = Vec::new();
        let mut leftovers: BTreeMap<usize, Vec<Strand>> = BTreeMap::new();
        for (strand, partners) in strands.into_iter().zip(all_partners) {
            if partners.is_empty() {
                strangers.push(strand);
                continue;
            }
            for pair in &partners {
                members[pair.ours].push(strand.calls[pair.theirs].member);
            }
            for (place, calls) in left_over(&strand, &partners) {
                let settled = Strand { clock: Clock::Settled, ..strand.with_calls(calls) };
                leftovers.entry(place).or_default().push(settled);
            }
        }
        matched.extend(members.into_iter().filter(|members| members.len() > 1));
        pending.extend(leftovers.into_values().chain([strangers]).map(|next| (next, round + 1)));
    }
    matched
}

/// The stretches of calls without a partner, on the reference's clock. Each comes with its place:
/// the index of the reference's call that would follow it.
fn left_over<'a>(strand: &Strand<'a>, partners: &[Partners]) -> Vec<(usize, Vec<Call<'a>>)> {
    let mut stretches = Vec::new();
    let mut add = |place: usize, calls: &[Call<'a>], beside: &Partners| {
        if !calls.is_empty() {
            let moved = |call: &Call<'a>| Call { time: call.time.shifted(beside.offset), ..*call };
            stretches.push((place, calls.iter().map(moved).collect()));
        }
    };
    add(0, &strand.calls[..partners[0].theirs], &partners[0]);
    for (index, pair) in partners.iter().enumerate() {
        let until = partners.get(index + 1).map_or(strand.calls.len(), |next| next.theirs);
        add(pair.ours + 1, &strand.calls[pair.theirs + 1..until], pair);
    }
    stretches
}
