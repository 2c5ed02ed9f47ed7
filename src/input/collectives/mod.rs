//! Picks out a trace's collectives: NCCL-like kernels, gloo's calls and NPKit's ring and tree spans.

mod channels;
mod devices;
mod gloo;
mod record;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

pub use devices::kind_of_instruction;
pub use record::{SHARE_BYTES, WHOLE_BYTES, kind_named};

use crate::model::{
    CallTree, Collective, Cover, GpuWork, Group, Interval, Kind, Operation, Role, SliceId, Symbol,
    Trace, Track, TrackKind,
};

const KERNELS_IN_A_TASK: usize = 4096;

/// The trace's collectives, by start.
pub fn find(trace: &Trace) -> Vec<Collective> {
    let (mut found, (of_gloo, of_npkit)) =
        rayon::join(|| on_gpus(trace), || (gloo::find(trace), channels::find(trace)));
    devices::amend(trace, &mut found);
    found.extend(of_gloo);
    found.extend(of_npkit);
    share_operations(&mut found);
    found.shrink_to_fit();
    found.sort_by_key(|collective| collective.time);
    measure_exposure(trace, &mut found);
    found
}

fn on_gpus(trace: &Trace) -> Vec<Collective> {
    let calls = CallTree::new(trace);
    let kernels: Vec<GpuWork> =
        trace.gpu_work().filter(|work| work.slice.role == Role::Communication).collect();
    let describe = |known: &mut Known, &work: &GpuWork| describe_kernel(trace, &calls, work, known);
    kernels.par_iter().with_min_len(KERNELS_IN_A_TASK).map_init(Known::default, describe).collect()
}

/// One call can launch thousands of kernels, and its args can list thousands of ranks. So they are
/// read once: the result is kept under the call around the launch, the kernel's name and its track.
type Known = HashMap<(SliceId, Symbol, usize), Collective>;

fn describe_kernel(
    trace: &Trace,
    calls: &CallTree,
    work: GpuWork,
    known: &mut Known,
) -> Collective {
    let mut around = Vec::new();
    let mut innermost = None;
    if let Some(launch) = work.launch {
        for id in calls.operators_around(launch) {
            // A `c10d::` operator names what the program asked for, which may be several kernels.
            let call = &trace[id];
            if call.role == Role::CommunicationCall && !trace.name(call).starts_with("c10d") {
                innermost.get_or_insert(id);
                around.push(call);
            }
        }
    }
    let read = || record::describe(trace, work.id, &around);
    let described = match innermost {
        Some(call) if !record::describes_itself(trace, work.slice) => {
            known.entry((call, work.slice.name, work.id.track())).or_insert_with(read).clone()
        }
        _ => read(),
    };
    Collective {
        slice: work.id,
        time: work.slice.interval(),
        launched: trace.launch_time(work),
        ..described
    }
}

/// Collectives stay in memory as long as the dataset does, so what is equal is kept once.
fn share_operations(found: &mut [Collective]) {
    let mut operations: HashSet<Arc<Operation>> = HashSet::default();
    let mut groups: HashSet<Arc<Group>> = HashSet::default();
    for call in found {
        if let Some(known) = operations.get(&call.operation) {
            call.operation = Arc::clone(known);
            continue;
        }
        if let Some(known) = groups.get(&call.group) {
            call.operation_mut().group = Arc::clone(known);
        }
        groups.insert(Arc::clone(&call.group));
        operations.insert(Arc::clone(&call.operation));
    }
}

/// Sets `exposed`. Time that two collectives share goes to the one that started first.
fn measure_exposure(trace: &Trace, found: &mut [Collective]) {
    let mut tracks_of: HashMap<u32, Vec<&Track>> = HashMap::default();
    for (index, track) in trace.tracks.iter().enumerate() {
        tracks_of.entry(trace.device_of(index) as u32).or_default().push(track);
    }
    let mut devices = BTreeMap::new();
    for call in found {
        let (compute, counted_until) = devices
            .entry(call.device)
            .or_insert_with(|| (compute_on(&tracks_of[&call.device]), call.time.start));
        let start = call.time.start.max(*counted_until);
        let uncounted = Interval { start, end: call.time.end.max(start) };
        call.exposed = uncounted.length() - compute.length_within(uncounted);
        *counted_until = uncounted.end;
    }
}

/// When a GPU did other work than communication, or a CPU ran tensor operators.
fn compute_on(tracks: &[&Track]) -> Cover {
    let mut intervals = Vec::new();
    for track in tracks {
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
