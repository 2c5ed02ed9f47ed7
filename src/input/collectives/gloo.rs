//! gloo's collectives, which run on the host.
//!
//! The program calls a `c10d::` operator, and a worker thread then does the work under a `gloo:`
//! event. Two workers can pick up their work in either order, so the operator tells the true one.

use std::collections::VecDeque;
use std::sync::Arc;

use super::record::{describe, kind_named};
use crate::input::torch;
use crate::model::{Collective, CollectiveKind, Group, Kind, Role, Slice, Trace, TrackKind, json};

/// Calls whose work was not recorded never leave the queue, so it has to be bounded.
const MOST_QUEUED: usize = 256;

struct Request<'a> {
    call: &'a Slice,
    kind: CollectiveKind,
}

pub fn find(trace: &Trace) -> Vec<Collective> {
    let mut work = Vec::new();
    for (id, slice) in trace.slices_on(|track| track.kind != TrackKind::Stream) {
        if slice.role == Role::Communication && slice.kind != Kind::Transfer {
            work.push(id);
        }
    }
    if work.is_empty() {
        return Vec::new();
    }
    work.sort_by_key(|&id| trace[id].start);

    let group = Arc::new(Group { name: "gloo".into(), ..Group::default() });
    let mut upcoming = requests(trace).into_iter().peekable();
    let mut queued = VecDeque::new();
    let mut found = Vec::new();
    for id in work {
        while let Some(request) = upcoming.next_if(|next| next.call.start <= trace[id].start) {
            if queued.len() == MOST_QUEUED {
                queued.pop_front();
            }
            queued.push_back(request);
        }
        let mut collective = describe(trace, id, &[]);
        collective.operation_mut().is_on_host = true;
        collective.operation_mut().group = group.clone();
        if let Some(call) = take_request(trace, &mut queued, &trace[id], collective.kind) {
            collective.launched = Some(call.start);
            if collective.kind.is_point_to_point() {
                // The arguments are the tensors, the group and the peer.
                let inputs = torch::inputs(&trace.args[call.args]);
                collective.operation_mut().peer =
                    inputs.get(2).and_then(|peer| peer.value.parse().ok());
            }
        }
        found.push(collective);
    }
    found
}

/// The `c10d::` operators that no GPU library served, by start.
fn requests(trace: &Trace) -> Vec<Request<'_>> {
    let mut requests: Vec<Request> = Vec::new();
    for (_, call) in trace.slices_on(|track| track.kind == TrackKind::Thread) {
        if call.role != Role::CommunicationCall {
            continue;
        }
        let name = trace.name(call);
        if name.starts_with("c10d::") {
            requests.push(Request { call, kind: kind_named(name) });
        } else if name.contains("ccl:") {
            requests.pop_if(|outer| outer.call.interval().encloses(call.interval()));
        }
    }
    requests.sort_by_key(|request| request.call.start);
    requests
}

/// The oldest request of this kind for a tensor of the work's shape, else the oldest of the kind.
fn take_request<'a>(
    trace: &Trace,
    queued: &mut VecDeque<Request<'a>>,
    work: &Slice,
    kind: CollectiveKind,
) -> Option<&'a Slice> {
    let shapes =
        |slice: &Slice| json::get(&trace.args[slice.args], "Input Dims").unwrap_or_default();
    let shape = json::elements(shapes(work)).next().unwrap_or_default();
    let with_shape = queued.iter().position(|request| {
        request.kind == kind && memchr::memmem::find(shapes(request.call), shape).is_some()
    });
    let position = with_shape.or_else(|| queued.iter().position(|request| request.kind == kind))?;
    Some(queued.remove(position)?.call)
}
