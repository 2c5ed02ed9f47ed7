//! Picks out a trace's collectives: NCCL-like kernels, gloo's calls and NPKit's ring and tree spans.

mod channels;
mod devices;
mod gloo;
mod record;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use rayon::prelude::*;

pub use devices::kind_of_instruction;
pub use record::{SHARE_BYTES, WHOLE_BYTES, kind_named};

use crate::model::{CallTree, Collective, Cover, GpuWork, Interval, Kind, Role, Trace, TrackKind};

/// The trace's collectives, by start.
pub fn find(trace: &Trace) -> Vec<Collective> {
    let mut found = on_gpus(trace);
    devices::amend(trace, &mut found);
    found.extend(gloo::find(trace));
    share_groups(&mut found);
    found.extend(channels::find(trace));
    found.sort_by_key(|collective| collective.time);
    measure_exposure(trace, &mut found);
    found
}

fn on_gpus(trace: &Trace) -> Vec<Collective> {
    let calls = CallTree::new(trace);
    let kernels: Vec<GpuWork> =
        trace.gpu_work().filter(|work| work.slice.role == Role::Communication).collect();
    kernels.par_iter().map(|&work| describe_kernel(trace, &calls, work)).collect()
}

fn describe_kernel(trace: &Trace, calls: &CallTree, work: GpuWork) -> Collective {
    let mut around = Vec::new();
    if let Some(launch) = work.launch {
        for id in calls.operators_around(launch) {
            // A `c10d::` operator names what the program asked for, which may be several kernels.
            let call = &trace[id];
            if call.role == Role::CommunicationCall && !trace.name(call).starts_with("c10d") {
                around.push(call);
            }
        }
    }
    Collective { launched: trace.launch_time(work), ..record::describe(trace, work.id, &around) }
}

/// Collectives stay in memory as long as the dataset does, so equal groups are kept once.
fn share_groups(found: &mut [Collective]) {
    let mut groups = HashSet::new();
    for Collective { group, .. } in found {
        if let Some(known) = groups.get(group) {
            *group = Arc::clone(known);
        } else {
            groups.insert(Arc::clone(group));
        }
    }
}

/// Sets `exposed`. Time that two collectives share goes to the one that started first.
fn measure_exposure(trace: &Trace, found: &mut [Collective]) {
    let mut devices = BTreeMap::new();
    for call in found {
        let (compute, counted_until) = devices
            .entry(call.device)
            .or_insert_with(|| (compute_on(trace, call.device as usize), call.time.start));
        let start = call.time.start.max(*counted_until);
        let uncounted = Interval { start, end: call.time.end.max(start) };
        call.exposed = uncounted.length() - compute.length_within(uncounted);
        *counted_until = uncounted.end;
    }
}

/// When a GPU did other work than communication, or a CPU ran tensor operators.
fn compute_on(trace: &Trace, process: usize) -> Cover {
    let mut intervals = Vec::new();
    for (index, track) in trace.tracks.iter().enumerate() {
        if trace.device_of(index) != process {
            continue;
        }
        for slice in &track.slices {
            let is_compute = match track.kind {
                TrackKind::Stream => slice.kind.is_gpu_work() && slice.role != Role::Communication,
                _ => slice.kind == Kind::Op && slice.role == Role::Compute,
            };
            if is_compute {
                intervals.push(slice.interval());
            }
        }
    }
    Cover::new(intervals)
}
