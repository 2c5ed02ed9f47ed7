//! Picks out a trace's collectives: NCCL-like kernels, gloo's calls and NPKit's ring and tree spans.

use std::collections::HashSet;
use std::sync::Arc;

use rayon::prelude::*;

use super::torch::{self, DataType};
use crate::model::{
    CallTree, Collective, CollectiveKind, GpuWork, Group, Interval, Kind, Nanos, Role, Slice,
    Trace, Track, TrackKind, json,
};

/// Reads a kernel's or an operation's name, however it is spelled.
fn kind_named(name: &str) -> CollectiveKind {
    use CollectiveKind::*;
    const WORDS: [(&str, CollectiveKind); 13] = [
        ("allreduce", AllReduce),
        ("crossdevicereduce", AllReduce),
        ("allgather", AllGather),
        ("reducescatter", ReduceScatter),
        ("alltoall", AllToAll),
        ("barrier", Barrier),
        ("broadcast", Broadcast),
        ("sendrecv", SendRecv),
        ("reduce", Reduce),
        ("gather", Gather),
        ("scatter", Scatter),
        ("send", Send),
        ("recv", Recv),
    ];
    let name = name.to_ascii_lowercase().replace('_', "");
    WORDS.iter().find(|(word, _)| name.contains(word)).map_or(Unknown, |&(_, kind)| kind)
}

/// The trace's collectives, by start.
pub fn find(trace: &Trace) -> Vec<Collective> {
    let calls = CallTree::new(trace);
    let describe_kernel = |&work: &GpuWork| {
        let mut evidence = vec![work.slice];
        if let Some(launch) = work.launch {
            let around = calls.operators_around(launch).map(|id| &trace[id]);
            evidence.extend(around.filter(|call| {
                call.role == Role::CommunicationCall && !trace.name(call).starts_with("c10d")
            }));
        }
        Collective { launched: trace.launch_time(work), ..describe(trace, &evidence) }
    };
    let kernels: Vec<GpuWork> =
        trace.gpu_work().filter(|work| work.slice.role == Role::Communication).collect();
    let mut found: Vec<Collective> = kernels.par_iter().map(describe_kernel).collect();
    for (_, call) in trace.slices_on(|track| track.kind != TrackKind::Stream) {
        if call.role == Role::Communication && call.kind != Kind::Transfer {
            found.push(describe(trace, &[call]));
        }
    }
    // Collectives stay in memory for the whole job, so equal groups are kept once.
    let mut groups = HashSet::new();
    for Collective { group, .. } in &mut found {
        match groups.get(group) {
            Some(known) => *group = Arc::clone(known),
            None => drop(groups.insert(group.clone())),
        }
    }
    found.extend(join_channels(trace, |slice| {
        slice.kind == Kind::Transfer && slice.role == Role::Communication
    }));
    found.sort_by_key(|collective| collective.time);
    found
}

/// `evidence` is the collective's own slice, then the host calls around its launch.
fn describe(trace: &Trace, evidence: &[&Slice]) -> Collective {
    let all_args = || evidence.iter().map(|slice| &trace.args[slice.args]);
    let args =
        all_args().find(|args| json::get(args, "Collective name").is_some()).unwrap_or_default();
    let text = |key| json::get_text(args, key).unwrap_or_default();
    let is_gloo = trace.name(evidence[0]).starts_with("gloo:");
    let named = |slice: &&Slice| kind_named(trace.name(slice));
    // The kernel comes last: NCCL's names say little, and one kernel serves several operations.
    let kind = std::iter::once(kind_named(&text("Collective name")))
        .chain(evidence.iter().rev().map(named))
        .find(|&kind| kind != CollectiveKind::Unknown)
        .unwrap_or(CollectiveKind::Unknown);
    let group = Group {
        name: if is_gloo { "gloo".into() } else { text("Process Group Name").into_owned() },
        members: text("Process Group Ranks").into_owned(),
        size: json::get_number(args, "Group size"),
    };
    let elements =
        ["In msg nelems", "Out msg nelems"].map(|key| json::get_number::<u64>(args, key));
    let recorded = elements[0]
        .max(elements[1])
        .and_then(|count| count.checked_mul(DataType::named(&text("dtype"))?.bytes));
    // Only where input and output are one tensor does the input's shape give the size.
    let in_place = matches!(
        kind,
        CollectiveKind::AllReduce | CollectiveKind::Broadcast | CollectiveKind::Reduce
    );
    Collective {
        time: evidence[0].interval(),
        launched: Some(evidence[0].start),
        kind,
        group: Arc::new(group),
        sequence: json::get_number(args, "Seq"),
        bytes: recorded.or_else(|| all_args().filter(|_| in_place).find_map(first_input_bytes)),
    }
}

fn first_input_bytes(args: &[u8]) -> Option<u64> {
    torch::inputs(args).first()?.bytes()
}

/// A collective has a span on each channel that it uses, and every one uses the busiest channel.
fn join_channels(trace: &Trace, is_collective: impl Fn(&Slice) -> bool) -> Vec<Collective> {
    let count = |track: &&Track| track.slices.iter().filter(|slice| is_collective(slice)).count();
    let Some(busiest) = trace.tracks.iter().rev().max_by_key(count) else { return Vec::new() };
    let spine: Vec<&Slice> = busiest.slices.iter().filter(|slice| is_collective(slice)).collect();
    let mut times: Vec<Interval> = spine.iter().map(|span| span.interval()).collect();
    for span in trace.slices().filter(|slice| is_collective(slice)) {
        let middle = span.start + Nanos::new(span.length.get() / 2);
        let before = spine.partition_point(|other| other.start <= middle).checked_sub(1);
        if let Some(index) =
            before.filter(|&index| middle <= spine[index].end() && spine[index].name == span.name)
        {
            times[index] = times[index].hull(span.interval());
        }
    }
    let group = Arc::new(Group { name: "npkit".into(), ..Group::default() });
    let collective = |(span, time): (&&Slice, Interval)| Collective {
        time,
        launched: Some(time.start),
        kind: kind_named(trace.name(span)),
        group: group.clone(),
        sequence: None,
        bytes: Some(span.key),
    };
    spine.iter().zip(times).map(collective).collect()
}
