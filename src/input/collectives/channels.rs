//! NPKit's collectives. Each has a span on every channel that it uses.

use std::sync::Arc;

use super::record::kind_named;
use crate::model::{
    Collective, CollectiveKind, Group, Kind, Nanos, Operation, Role, Size, Slice, SliceId, Trace,
    Track,
};

fn is_collective(slice: &Slice) -> bool {
    slice.kind == Kind::Transfer && slice.role == Role::Communication
}

/// Every collective uses the busiest channel, so the spans of the others are joined to that one's.
pub fn find(trace: &Trace) -> Vec<Collective> {
    let count = |track: &Track| track.slices.iter().filter(|slice| is_collective(slice)).count();
    let Some(busiest) = (0..trace.tracks.len()).rev().max_by_key(|&at| count(&trace.tracks[at]))
    else {
        return Vec::new();
    };
    let group = Arc::new(Group { name: "npkit".into(), is_recorded: true, ..Group::default() });
    let mut found = Vec::new();
    for (index, span) in trace.tracks[busiest].slices.iter().enumerate() {
        if is_collective(span) {
            found.push(describe(trace, SliceId::new(busiest, index), &group));
        }
    }
    if found.is_empty() {
        return found;
    }
    for span in trace.slices().filter(|slice| is_collective(slice)) {
        let middle = span.start + Nanos::new(span.length.get() / 2);
        let started = found.partition_point(|call| trace[call.slice].start <= middle);
        if let Some(call) = found[..started].last_mut()
            && middle <= trace[call.slice].end()
            && trace[call.slice].name == span.name
        {
            call.time = call.time.hull(span.interval());
            call.launched = Some(call.time.start);
        }
    }
    found
}

fn describe(trace: &Trace, id: SliceId, group: &Arc<Group>) -> Collective {
    let span = &trace[id];
    let kind = kind_named(trace.name(span));
    let size = match (span.key, kind) {
        // MSCCL++ passes no size with its all-reduce.
        (0, _) => Size::Unknown,
        // Only RCCL has these two events, and it records what one rank holds.
        (bytes, CollectiveKind::AllGather | CollectiveKind::ReduceScatter) => Size::Share(bytes),
        (bytes, _) => Size::Whole(bytes),
    };
    let device = trace.device_of(id.track()) as u32;
    Collective {
        slice: id,
        time: span.interval(),
        launched: Some(span.start),
        exposed: Nanos::ZERO,
        sequence: None,
        operation: Arc::new(Operation {
            device,
            is_on_host: false,
            kind,
            group: Arc::clone(group),
            peer: None,
            size,
        }),
    }
}
