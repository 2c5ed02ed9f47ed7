//! The calls in which ranks are stuck, and where each other member stands.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::{StuckCall, mismatch};
use crate::input::flight::{Call, Dump, Group, Transfer};

/// Equal groups share one allocation.
type GroupKey = *const Group;

pub struct Job<'a> {
    dumps: &'a [Dump],
    /// Each rank's collectives in each group, oldest first.
    collectives: HashMap<(GroupKey, u32), Vec<&'a Call>>,
    /// The ranks that have made a call in each group.
    users: HashMap<GroupKey, BTreeSet<u32>>,
    heads: HashMap<u32, &'a Call>,
}

/// gloo notes that a call is finished only after the program has gone on, so a dump can lag. With no
/// device that could have stopped, a call that a peer finished in the same form is taken as finished.
pub fn finish_lagging_records(dumps: &mut [Dump]) {
    let key = |call: &Call| (Arc::as_ptr(&call.group), call.sequence, mismatch::form(call));
    let is_host_collective = |call: &Call| call.is_on_host && call.sequence.is_some();
    let calls = dumps.iter().flat_map(|dump| &dump.calls);
    let finished: HashSet<_> =
        calls.filter(|call| is_host_collective(call) && call.is_finished).map(key).collect();
    for call in dumps.iter_mut().flat_map(|dump| &mut dump.calls) {
        if is_host_collective(call) && call.needs_every_member() && finished.contains(&key(call)) {
            call.is_finished = true;
        }
    }
}

impl<'a> Job<'a> {
    /// Takes the dumps in the order of their ranks.
    pub fn new(dumps: &'a [Dump]) -> Self {
        let mut job = Self {
            dumps,
            collectives: HashMap::new(),
            users: HashMap::new(),
            heads: HashMap::new(),
        };
        for dump in dumps {
            for call in &dump.calls {
                let group = Arc::as_ptr(&call.group);
                job.users.entry(group).or_default().insert(dump.rank);
                if call.sequence.is_some() {
                    job.collectives.entry((group, dump.rank)).or_default().push(call);
                }
                if !call.is_finished {
                    job.heads.entry(dump.rank).or_insert(call);
                }
            }
        }
        job
    }

    pub fn dump(&self, rank: u32) -> Option<&'a Dump> {
        let index = self.dumps.binary_search_by_key(&rank, |dump| dump.rank).ok()?;
        Some(&self.dumps[index])
    }

    pub fn head(&self, rank: u32) -> Option<&'a Call> {
        self.heads.get(&rank).copied()
    }

    /// A job's ranks count from 0, so a gap is missing whether or not a group lists it.
    pub fn missing_ranks(&self) -> Vec<u32> {
        let mut seen = HashSet::new();
        let groups = self.dumps.iter().flat_map(|dump| &dump.groups);
        let listed =
            groups.filter(|group| seen.insert(Arc::as_ptr(group))).flat_map(|group| &group.members);
        let last =
            listed.copied().chain(self.dumps.iter().map(|dump| dump.rank)).max().unwrap_or(0);
        (0..=last).filter(|&rank| self.dump(rank).is_none()).collect()
    }

    /// Ascending. gloo's dumps list none, so there a group is known by who has used it.
    fn members(&self, group: &Arc<Group>) -> Vec<u32> {
        let mut members = group.members.clone();
        if members.is_empty() && group.is_default() {
            members.extend(self.dumps.iter().map(|dump| dump.rank).chain(self.missing_ranks()));
        }
        members.extend(&self.users[&Arc::as_ptr(group)]);
        members.sort_unstable();
        members.dedup();
        members
    }

    pub fn stuck_calls(&self) -> Vec<StuckCall> {
        let mut stuck = Vec::new();
        let mut collectives: IndexMap<(GroupKey, u64), &Call> = IndexMap::new();
        for dump in self.dumps {
            let Some(head) = self.head(dump.rank) else { continue };
            match head.sequence {
                Some(number) => {
                    collectives.entry((Arc::as_ptr(&head.group), number)).or_insert(head);
                }
                None => stuck.push(self.judge_transfer(dump.rank, head)),
            }
        }
        let judged =
            collectives.into_iter().map(|((_, number), head)| self.judge_collective(head, number));
        judged.chain(stuck).collect()
    }

    fn judge_collective(&self, head: &Call, number: u64) -> StuckCall {
        let mut stuck = describe(head);
        let mut made = Vec::new();
        for rank in self.members(&head.group) {
            let calls = self
                .collectives
                .get(&(Arc::as_ptr(&head.group), rank))
                .map_or(&[][..], Vec::as_slice);
            // Entries can share a number, and then the oldest that is unfinished is where the rank stands.
            let mut numbered = calls.iter().filter(|call| call.sequence == Some(number));
            let own = numbered.clone().find(|call| !call.is_finished).or(numbered.next_back());
            let mut later = calls.iter().filter(|call| call.sequence > Some(number));
            let standing = match own {
                _ if self.dump(rank).is_none() => &mut stuck.no_dump,
                Some(call) if call.is_finished => &mut stuck.finished,
                Some(&call) if self.head(rank).is_some_and(|head| std::ptr::eq(head, call)) => {
                    &mut stuck.waiting
                }
                Some(_) => &mut stuck.blocked_elsewhere,
                // A dump may leave out what is finished.
                None if later.clone().next().is_some() => &mut stuck.finished,
                None => &mut stuck.never_entered,
            };
            standing.push(rank);
            // A later call that needs everyone could not have ended if the waiting ranks were still here.
            stuck.is_outdated |= later.any(|call| call.is_finished && call.needs_every_member());
            made.extend(own.map(|&call| (rank, call)));
        }
        assert!(!stuck.waiting.is_empty(), "the call is some rank's oldest unfinished one");
        stuck.variants = mismatch::of_collective(&made);
        let finished_without_all = head.needs_every_member()
            && !stuck.finished.is_empty()
            && !stuck.never_entered.is_empty()
            && stuck
                .never_entered
                .iter()
                .any(|&rank| self.collectives.contains_key(&(Arc::as_ptr(&head.group), rank)));
        stuck.is_outdated =
            (stuck.is_outdated || finished_without_all) && stuck.variants.is_empty();
        // The first waiting rank may be the odd one out.
        if let Some(usual) = stuck.variants.first()
            && let Some((_, call)) = made.iter().find(|(rank, _)| *rank == usual.ranks[0])
        {
            stuck.kind.clone_from(&call.kind);
        }
        stuck
    }

    fn judge_transfer(&self, rank: u32, head: &Call) -> StuckCall {
        let mut stuck = StuckCall { waiting: vec![rank], ..describe(head) };
        for transfer in &head.transfers {
            let Some(peer) = transfer.peer else { continue };
            let other_half = self.head(peer).filter(|theirs| {
                Arc::ptr_eq(&theirs.group, &head.group)
                    && theirs
                        .transfers
                        .iter()
                        .any(|half| half.peer == Some(rank) && half.is_send != transfer.is_send)
            });
            match other_half {
                Some(theirs) if transfer.is_send => {
                    stuck.variants.extend(mismatch::of_transfer((rank, head), (peer, theirs)));
                }
                Some(_) => {}
                None => self.place_absent_peer(rank, &head.group, *transfer, &mut stuck),
            }
        }
        for peers in [&mut stuck.no_dump, &mut stuck.never_entered, &mut stuck.finished] {
            peers.sort_unstable();
            peers.dedup();
        }
        stuck
    }

    /// A peer that is not at the other half has either finished it or not begun it. Only counting tells.
    fn place_absent_peer(
        &self,
        rank: u32,
        group: &Group,
        transfer: Transfer,
        stuck: &mut StuckCall,
    ) {
        let peer = transfer.peer.expect("the caller found the peer");
        let (Some(ours), Some(theirs)) = (self.dump(rank), self.dump(peer)) else {
            return stuck.no_dump.push(peer);
        };
        let other_half = Transfer { is_send: !transfer.is_send, peer: Some(rank) };
        let finished_there = theirs.finished_transfers(group, other_half);
        let can_count = !ours.has_wrapped && !theirs.has_wrapped;
        if can_count && finished_there > ours.finished_transfers(group, transfer) {
            stuck.finished.push(peer);
        } else {
            stuck.never_entered.push(peer);
            stuck.peer_may_have_finished |= !can_count && finished_there > 0;
        }
    }
}

fn describe(head: &Call) -> StuckCall {
    StuckCall {
        kind: head.kind.clone(),
        sequence: head.sequence,
        group: head.group.name.clone(),
        description: head.group.description.clone(),
        stack: head.stack.clone(),
        ..StuckCall::default()
    }
}
