//! Pairs the collectives of ranks that are roughly on one clock.

use std::collections::BTreeMap;

use super::{Member, could_be_one};
use crate::model::{CollectiveKind, Interval, Nanos};

/// The most that one pair moves the offset: enough to follow drift, too little to follow an outlier.
const DRIFT_STEP: Nanos = Nanos::from_micros(5);

#[derive(Default)]
pub struct Slots<'a> {
    /// Sorted by end.
    by_kind: BTreeMap<CollectiveKind, Vec<Slot<'a>>>,
    unmatched: Vec<Member<'a>>,
}

struct Slot<'a> {
    /// On the first rank's clock.
    time: Interval,
    members: Vec<Member<'a>>,
}

impl<'a> Slots<'a> {
    /// Adds one rank's calls, sorted by end, given what takes their times to the slots' clock.
    pub fn add(&mut self, calls: &[Member<'a>], offset: Option<Nanos>) {
        let Some(offset) = offset else { return self.unmatched.extend(calls) };
        let mut by_kind: BTreeMap<CollectiveKind, Vec<Member>> = BTreeMap::new();
        calls.iter().for_each(|&member| by_kind.entry(member.call.kind).or_default().push(member));
        for (kind, calls) in by_kind {
            let slots = self.by_kind.entry(kind).or_default();
            let mut partners = pair_by_time(slots, &calls, offset);
            // A pipeline's stages run equally many of these without being partners.
            if kind != CollectiveKind::SendRecv {
                pair_the_rest_by_order(slots, &calls, &mut partners);
            }
            let covered =
                slots.first().zip(slots.last()).map(|(first, last)| first.time.end..=last.time.end);
            for (member, partner) in calls.into_iter().zip(partners) {
                let time = member.call.time.shifted(offset);
                match partner {
                    Some(slot) => slots[slot].members.push(member),
                    None if covered.as_ref().is_some_and(|covered| covered.contains(&time.end)) => {
                        self.unmatched.push(member)
                    }
                    // Where this capture reaches further, later ranks may match it.
                    None => slots.push(Slot { time, members: vec![member] }),
                }
            }
            slots.sort_by_key(|slot| slot.time.end);
        }
    }

    pub fn into_collectives(self) -> Vec<Vec<Member<'a>>> {
        let slots = self.by_kind.into_values().flatten().map(|slot| slot.members);
        slots.chain(self.unmatched.into_iter().map(|member| vec![member])).collect()
    }
}

/// Each call's slot: the one that it overlaps, if neither has a neighbour that ends nearer.
fn pair_by_time(slots: &[Slot], calls: &[Member], mut offset: Nanos) -> Vec<Option<usize>> {
    let mut partners = vec![None; calls.len()];
    let (mut slot, mut call) = (0, 0);
    while slot < slots.len() && call < calls.len() {
        let distance = |slot: usize, call: usize| {
            Some((slots.get(slot)?.time.end - calls.get(call)?.call.time.end - offset).abs())
        };
        let is_nearest = [distance(slot + 1, call), distance(slot, call + 1)]
            .iter()
            .all(|other| other.is_none() || *other >= distance(slot, call));
        let (ours, theirs) = (slots[slot].time, calls[call].call.time.shifted(offset));
        let overlap = ours.start <= theirs.end && theirs.start <= ours.end;
        if overlap && is_nearest && could_be_one(slots[slot].members[0].call, calls[call].call) {
            partners[call] = Some(slot);
            if calls[call].call.kind.ends_together() {
                offset += (ours.end - theirs.end).clamp(-DRIFT_STEP, DRIFT_STEP);
            }
            (slot, call) = (slot + 1, call + 1);
        } else if ours.end < theirs.end {
            slot += 1;
        } else {
            call += 1;
        }
    }
    partners
}

/// Where equally many are left on both sides between two pairs, they are partners in order.
fn pair_the_rest_by_order(slots: &[Slot], calls: &[Member], partners: &mut [Option<usize>]) {
    let pairs: Vec<(usize, usize)> =
        partners.iter().enumerate().filter_map(|(call, slot)| Some(((*slot)?, call))).collect();
    let mut next = (0, 0);
    for (slot, call) in pairs.into_iter().chain([(slots.len(), calls.len())]) {
        if slot - next.0 == call - next.1 {
            let between = (next.0..slot).zip(next.1..call);
            between
                .filter(|&(slot, call)| could_be_one(slots[slot].members[0].call, calls[call].call))
                .for_each(|(slot, call)| partners[call] = Some(slot));
        }
        next = (slot + 1, call + 1);
    }
}
