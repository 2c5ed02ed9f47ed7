//! Picks out a trace's collectives: NCCL-like kernels, gloo's calls and NPKit's ring and tree spans.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, OnceLock};

use rayon::prelude::*;
use regex::Regex;

use crate::model::{
    Collective, CollectiveKind, GpuWork, Group, Interval, Kind, Nanos, Nesting, Slice, Trace,
    Track, TrackKind, json, transfer_stem,
};

static KERNEL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)[nr]ccl\w*kernel|msccl|cross_device_reduce|all_?reduce|all_?gather|reduce_?scatter_?kernel").unwrap()
});
static SPAN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:(?:ALL_REDUCE|ALL_GATHER|REDUCE_SCATTER|BROADCAST)_(?:RING|TREE_UPDOWN|TREE_SPLIT)|KERNEL_ALLREDUCE)$").unwrap()
});

#[derive(Clone, Copy, PartialEq)]
enum Role {
    None,
    Kernel,
    /// A host call that describes the kernel launched inside it.
    Description,
    /// A host call that is the collective itself.
    HostCall,
    TransferSpan,
}

fn role(name: &str) -> Role {
    match name {
        "record_param_comms" => Role::Description,
        _ if name.starts_with("nccl:") => Role::Description,
        _ if name.starts_with("gloo:") => Role::HostCall,
        _ if SPAN.is_match(transfer_stem(name)) => Role::TransferSpan,
        _ if KERNEL.is_match(name) => Role::Kernel,
        _ => Role::None,
    }
}

/// The trace's collectives, by start.
pub fn find(trace: &Trace) -> Vec<Collective> {
    let roles = trace.strings.table(role);
    let plays = |slice: &Slice, role| roles[slice.name.index()] == role;
    let descriptions: Vec<_> = trace.tracks.iter().map(|_| OnceLock::new()).collect();
    let describe_kernel = |&work: &GpuWork| {
        let mut evidence = vec![work.slice];
        if let Some(launch) = work.launch {
            let track = &trace.tracks[launch.track()];
            let calls = descriptions[launch.track()]
                .get_or_init(|| Nesting::new(track, |slice| plays(slice, Role::Description)));
            evidence.extend(
                calls.enclosing(trace[launch].interval()).map(|index| &track.slices[index]),
            );
        }
        Collective { launched: trace.launch_time(work), ..describe(trace, &evidence) }
    };
    let kernels: Vec<GpuWork> =
        trace.gpu_work().filter(|work| plays(work.slice, Role::Kernel)).collect();
    let mut found: Vec<Collective> = kernels.par_iter().map(describe_kernel).collect();
    if roles.contains(&Role::HostCall) {
        let on_host = trace.slices_on(|track| track.kind != TrackKind::Stream);
        found.extend(
            on_host
                .filter(|(_, slice)| plays(slice, Role::HostCall))
                .map(|(_, call)| describe(trace, &[call])),
        );
    }
    // Collectives stay in memory for the whole job, so equal groups are kept once.
    let mut groups = HashSet::new();
    for Collective { group, .. } in &mut found {
        match groups.get(group) {
            Some(known) => *group = Arc::clone(known),
            None => drop(groups.insert(group.clone())),
        }
    }
    if roles.contains(&Role::TransferSpan) {
        found.extend(join_channels(trace, |slice| {
            slice.kind == Kind::Transfer && plays(slice, Role::TransferSpan)
        }));
    }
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
    let named = |slice: &&Slice| CollectiveKind::from_name(trace.name(slice));
    // The kernel comes last: NCCL's names say little, and one kernel serves several operations.
    let kind = std::iter::once(CollectiveKind::from_name(&text("Collective name")))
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
        .and_then(|count| count.checked_mul(element_bytes(&text("dtype"))?));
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
    let first = |key| json::elements(json::get(args, key)?).next();
    let width = element_bytes(&json::text(first("Input type")?))?;
    json::elements(first("Input Dims")?)
        .try_fold(width, |bytes, size| bytes.checked_mul(json::text(size).parse().ok()?))
}

/// Takes both of PyTorch's spellings, such as `Long` and `long int`.
fn element_bytes(dtype: &str) -> Option<u64> {
    Some(match dtype.trim_start_matches("c10::").to_ascii_lowercase().as_str() {
        "byte" | "char" | "bool" | "unsigned char" | "signed char" => 1,
        narrow if narrow.starts_with("float8") => 1,
        "half" | "bfloat16" | "short" | "short int" | "uint16" => 2,
        "float" | "int" | "uint32" => 4,
        "double" | "long" | "long int" | "uint64" | "complexfloat" => 8,
        "complexdouble" => 16,
        _ => return None,
    })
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
        kind: CollectiveKind::from_name(trace.name(span)),
        group: group.clone(),
        sequence: None,
        bytes: Some(span.key),
    };
    spine.iter().zip(times).map(collective).collect()
}
