//! Finds the forward operator behind each backward one.

use foldhash::HashMap;

use crate::input::torch;
use crate::model::{CallTree, Kind, Nanos, SliceId, Trace};

/// An operator that has one of autograd's sequence numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Numbered {
    sequence: u64,
    start: Nanos,
    id: SliceId,
}

/// By flow where there is one, else by sequence number.
pub fn forward_operators(trace: &Trace) -> HashMap<SliceId, SliceId> {
    let mut forwards = Vec::new();
    let mut backwards = Vec::new();
    for (id, slice) in trace.slices_on(|_| true) {
        if slice.kind != Kind::Op {
            continue;
        }
        let Some(autograd) = torch::autograd(trace, slice) else { continue };
        let operator = Numbered { sequence: autograd.sequence, start: slice.start, id };
        if autograd.is_backward {
            backwards.push(operator);
        } else {
            forwards.push(operator);
        }
    }
    forwards.sort_unstable();

    let mut forward_of = HashMap::default();
    for backward in backwards {
        if let Some(forward) = by_sequence(&forwards, backward) {
            forward_of.insert(backward.id, forward);
        }
    }
    for flow in &trace.flows {
        if trace[flow.from].kind == Kind::Op && trace[flow.to].kind == Kind::Op {
            forward_of.insert(flow.to, flow.from);
        }
    }
    forward_of
}

/// For a slice inside a backward operator, the module call of that operator's forward one.
pub fn forward_module(
    calls: &CallTree,
    id: SliceId,
    forward_of: &HashMap<SliceId, SliceId>,
) -> Option<SliceId> {
    if forward_of.is_empty() {
        return None;
    }
    for operator in calls.operators_around(id) {
        if let Some(&forward) = forward_of.get(&operator)
            && let Some(module) = calls.module_around(forward)
        {
            return Some(module);
        }
    }
    None
}

fn by_sequence(forwards: &[Numbered], backward: Numbered) -> Option<SliceId> {
    let from = forwards.partition_point(|forward| forward.sequence < backward.sequence);
    let to = forwards.partition_point(|forward| {
        (forward.sequence, forward.start) <= (backward.sequence, backward.start)
    });
    // Operators that record no gradient share the number of the next one that does, so the last
    // of them is the one.
    let candidates = &forwards[from..to];
    let last = candidates.last()?;
    // Each thread counts for itself, and nothing ties a backward operator's thread id to a track.
    (candidates[0].id.track() == last.id.track()).then_some(last.id)
}
