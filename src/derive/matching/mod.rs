//! Tells which ranks' collectives are one and the same.

mod line_up;
mod pairing;

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

use crate::model::{Collective, CollectiveKind, Nanos, Summary};
use pairing::Slots;

/// One source's part in a collective.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub source: usize,
    pub call: &'a Collective,
}

/// The collectives of the kinds that `include` accepts, each with its members, by earliest start.
/// One that nothing matches has one member.
pub fn match_collectives(
    sources: &[Summary],
    include: fn(CollectiveKind) -> bool,
) -> Vec<Vec<Member<'_>>> {
    let mut order: Vec<usize> = (0..sources.len()).collect();
    order.sort_by_key(|&index| sources[index].extent.start);
    let mut matched = Vec::new();
    let (mut by_number, mut repeats) = (BTreeMap::<_, Vec<Member>>::new(), HashMap::new());
    let mut by_order: BTreeMap<_, BTreeMap<_, Vec<Member>>> = BTreeMap::new();
    // A rank's files follow one another as profiling cycles do, or run side by side as copies do.
    let mut layers: HashMap<Option<u32>, (Nanos, usize)> = HashMap::new();
    for source in order.into_iter().filter(|&source| !sources[source].collectives.is_empty()) {
        let Summary { extent, collectives, .. } = &sources[source];
        let rank = sources[source].source.rank;
        let (end, layer) = layers.entry(rank).or_insert((Nanos::MIN, 0));
        *layer += usize::from(std::mem::replace(end, extent.end) > extent.start);
        for call in collectives.iter().filter(|call| include(call.kind)) {
            let (member, group) =
                (Member { source, call }, (&call.group.name, &call.group.members));
            match (call.kind, call.sequence) {
                // Nothing says who talks to whom.
                (CollectiveKind::Send | CollectiveKind::Recv, _) => matched.push(vec![member]),
                (kind, Some(number)) => {
                    // A number recurs in another run, and where one operation is several kernels.
                    let repeat = repeats
                        .entry((rank, group, number, kind))
                        .and_modify(|count| *count += 1)
                        .or_insert(0);
                    by_number.entry((group, number, kind, *repeat)).or_default().push(member);
                }
                (_, None) => by_order
                    .entry((group, *layer))
                    .or_default()
                    .entry(rank)
                    .or_default()
                    .push(member),
            }
        }
    }
    matched.extend(by_number.into_values());
    for ranks in by_order.into_values() {
        matched.extend(match_by_order(ranks.into_values().collect()));
    }
    matched.iter_mut().for_each(|members| members.sort_by_key(|member| member.source));
    matched.sort_by_cached_key(|members| {
        members.iter().map(|member| (member.call.time.start, member.source)).min()
    });
    matched
}

/// Lines each rank up with the one that has the most collectives, then pairs them one by one.
fn match_by_order(mut ranks: Vec<Vec<Member>>) -> Vec<Vec<Member>> {
    ranks.iter_mut().for_each(|calls| calls.sort_by_key(|member| member.call.time.end));
    let longest = (0..ranks.len()).rev().max_by_key(|&index| ranks[index].len()).unwrap_or(0);
    let reference = ranks.remove(longest);
    let offsets: Vec<Option<Nanos>> =
        ranks.par_iter().map(|calls| line_up::clock_offset(&reference, calls)).collect();
    let mut slots = Slots::default();
    slots.add(&reference, Some(Nanos::ZERO));
    ranks.iter().zip(offsets).for_each(|(calls, offset)| slots.add(calls, offset));
    slots.into_collectives()
}

fn could_be_one(first: &Collective, second: &Collective) -> bool {
    let sizes_differ =
        first.kind.ends_together() && first.bytes.zip(second.bytes).is_some_and(|(x, y)| x != y);
    first.kind == second.kind && !sizes_differ
}
