//! Makes traces of a file's collected events: one, or one for each rank that the file holds.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::path::Path;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::collect::{Collector, TrackKey};
use super::document::Document;
use super::{dialect, links, pairing, split};
use crate::error::{Error, Result};
use crate::model::{
    Device, Diagnostic, FORMAT_VERSION, InputFormat, Kind, Manifest, Nanos, Problem, Process,
    RankOrigin, STEP_CATEGORY, Slice, Source, Symbol, Trace, Track, TrackIdentity, TrackKind, Unit,
    json,
};

/// An event at time 0 with no length is untimed if all others start later than this.
const UNTIMED_GAP: Nanos = Nanos::from_micros(60_000_000);

pub fn assemble(document: Document, path: &Path) -> Result<Vec<Trace>> {
    let Document { mut collector, members, lost_tail } = document;
    pairing::pair_edges(&mut collector)?;
    drop_untimed(&mut collector);
    let mut trace =
        Trace { metadata: members.list, diagnostics: members.diagnostics, ..Trace::default() };
    let manifest = read_manifest(&mut trace)?;
    let mut rows = identify_tracks(&mut collector, manifest.as_ref())?;
    let ranks = if manifest.is_some() { Vec::new() } else { assign_parts(&mut rows, &collector) };
    let (parts, track_of) = build_tracks(&mut trace, rows);

    trace.diagnostics.absorb(&collector.diagnostics);
    (trace.strings, trace.args) = (collector.strings, collector.args);
    links::link(&mut trace, collector.points, &parts, &track_of);
    let format = dialect::interpret(&mut trace, manifest.is_some());
    dialect::describe_source(&mut trace, path);
    trace.source.format = format;

    let base = match &manifest {
        Some(manifest) => Some(Cow::from(&manifest.origin_ns)),
        None => dialect::member(&trace, "baseTimeNanoseconds").map(json::text),
    };
    let is_epoch = || trace.extent().is_some_and(|extent| extent.end > dialect::EARLIEST_EPOCH);
    let base_is_lost = lost_tail && base.is_none() && !is_epoch();
    let base = base.map(|text| Nanos::parse(text.as_bytes(), Unit::Nanos));
    trace.diagnostics.count(Problem::SkippedMetadata, (base == Some(None)).into());
    if lost_tail && format == InputFormat::Kineto && (base_is_lost || trace.source.rank.is_none()) {
        trace.diagnostics.count(Problem::LostTail, 1);
    }
    trace.time_base = base.flatten().unwrap_or_default();
    trace.shift_slices(trace.time_base);

    let sources: Vec<Source> = match manifest {
        Some(manifest) => manifest.into_sources(),
        None if ranks.is_empty() => vec![trace.source.clone()],
        None => {
            let part = |rank| Source {
                rank: Some(rank),
                rank_origin: RankOrigin::Trace,
                format,
                ..Source::default()
            };
            ranks.into_iter().map(part).collect()
        }
    };
    let mut traces = split::split(trace, &parts, sources);
    for trace in &mut traces {
        let has_calls = trace.slices().any(|slice| slice.kind == Kind::RuntimeCall);
        trace.records_launches = !trace.launches.is_empty() || has_calls;
    }
    Ok(traces)
}

fn drop_untimed(collector: &mut Collector) {
    let Some(first) = collector.first_at_zero else { return };
    let is_at_zero = |slice: &Slice| slice.start == Nanos::ZERO && slice.length == Nanos::ZERO;
    let earliest = collector
        .tracks
        .values()
        .flatten()
        .filter(|slice| !is_at_zero(slice))
        .map(|slice| slice.start)
        .min();
    if earliest.is_some_and(|earliest| earliest > UNTIMED_GAP) {
        let dropped = collector
            .tracks
            .values_mut()
            .map(|slices| slices.extract_if(.., |slice| is_at_zero(slice)).count() as u64);
        let found = Diagnostic { count: dropped.sum(), first: Some(first) };
        collector.diagnostics.add(Problem::UntimedEvent, found);
    }
}

fn read_manifest(trace: &mut Trace) -> Result<Option<Manifest>> {
    let Some((_, text)) = trace.metadata.extract_if(.., |(key, _)| key == "tracebraid").last()
    else {
        return Ok(None);
    };
    if let Some(version) =
        json::get_number::<u32>(&text, "version").filter(|&version| version > FORMAT_VERSION)
    {
        return Err(Error::new(format!(
            "the file has format version {version}; a newer tracebraid is needed to read it"
        )));
    }
    serde_json::from_slice(&text)
        .map_err(|error| Error::new(format!("the `tracebraid` key is damaged: {error}")))
}

/// The events of one pid and tid, and the track that they belong on.
struct Row {
    key: TrackKey,
    identity: TrackIdentity,
    process_sort_index: Option<i64>,
    slices: Vec<Slice>,
}

fn identify_tracks(collector: &mut Collector, manifest: Option<&Manifest>) -> Result<Vec<Row>> {
    let [process_name, process_labels, process_sort_index, thread_name, thread_sort_index] = [
        "process_name",
        "process_labels",
        "process_sort_index",
        "thread_name",
        "thread_sort_index",
    ]
    .map(|name| collector.strings.intern(name));
    let tracks = std::mem::take(&mut collector.tracks);
    let is_kineto = tracks.values().flatten().any(|slice| slice.kind != Kind::Other);
    let on_host = |slices: &[Slice]| {
        slices.iter().any(|slice| !matches!(slice.kind, Kind::Other | Kind::Profiler))
    };
    let pids_where = |wanted: TrackKind| -> HashSet<Symbol> {
        tracks
            .iter()
            .filter(|(key, slices)| key.kind == wanted && on_host(slices))
            .map(|(key, _)| key.pid)
            .collect()
    };
    let (cpus, gpus) = (pids_where(TrackKind::Thread), pids_where(TrackKind::Stream));
    let streams: HashSet<TrackKey> =
        tracks.keys().filter(|key| key.kind == TrackKind::Stream).copied().collect();

    let mut rows = Vec::new();
    for (key, slices) in tracks.into_iter().filter(|(_, slices)| !slices.is_empty()) {
        let args = |name, tid| {
            collector
                .metadata
                .get(&(name, key.pid, tid))
                .map_or(&[][..], |&args| &collector.args[args])
        };
        let text = |name, tid, arg| {
            json::get_text(args(name, tid), arg).unwrap_or_default().trim().to_owned()
        };
        let (pid, tid) = (&collector.strings[key.pid], &collector.strings[key.tid]);
        let has_tid = matches!(key.kind, TrackKind::Thread | TrackKind::Stream);
        let recorded =
            |name, tid| json::get(args(name, tid), "tracebraid").filter(|_| manifest.is_some());
        let process_sort_index =
            json::get_number(args(process_sort_index, Symbol::EMPTY), "sort_index");

        let own = recorded(thread_name, key.tid).filter(|_| has_tid);
        if let Some(text) = own.or(recorded(process_name, Symbol::EMPTY)) {
            let mut identity = serde_json::from_slice::<TrackIdentity>(text)
                .ok()
                .filter(|identity| {
                    manifest.is_some_and(|manifest| identity.source < manifest.sources.len())
                })
                .ok_or_else(|| {
                    Error::new(format!("the `tracebraid` arg of pid {pid} is damaged"))
                })?;
            if own.is_none() {
                (identity.tid, identity.name, identity.kind, identity.sort_index) =
                    (tid.into(), String::new(), key.kind, None);
            }
            rows.push(Row { key, identity, process_sort_index: None, slices });
            continue;
        }
        if manifest.is_some()
            && slices.iter().all(|slice| &collector.strings[slice.category] == STEP_CATEGORY)
        {
            continue;
        }

        let (mut label, mut name) = (text(process_labels, Symbol::EMPTY, "labels"), String::new());
        let device = match key.kind {
            TrackKind::Stream => Device::Gpu,
            _ if is_kineto && dialect::is_profiler_pid(pid) && !cpus.contains(&key.pid) => {
                Device::Profiler
            }
            _ if cpus.contains(&key.pid) || label == "CPU" => Device::Cpu,
            _ if gpus.contains(&key.pid) => Device::Gpu,
            _ => Device::Unknown,
        };
        // A container's pid can be a GPU's number too, and then one's metadata covers the other's.
        match device {
            Device::Gpu if !label.contains("GPU") => label = format!("GPU {pid}"),
            Device::Cpu => label = "CPU".into(),
            _ => {}
        }
        if has_tid {
            name = text(thread_name, key.tid, "name");
            let is_shared = streams.contains(&TrackKey { kind: TrackKind::Stream, ..key })
                && cpus.contains(&key.pid);
            if is_shared && name.starts_with("stream") != (key.kind == TrackKind::Stream) {
                name.clear();
            }
        }
        let identity = TrackIdentity {
            source: 0,
            pid: pid.into(),
            process: text(process_name, Symbol::EMPTY, "name"),
            label,
            device,
            tid: tid.into(),
            name,
            // An instant on a stream's row has no category that says so.
            kind: if device == Device::Gpu
                && has_tid
                && streams.contains(&TrackKey { kind: TrackKind::Stream, ..key })
            {
                TrackKind::Stream
            } else {
                key.kind
            },
            sort_index: json::get_number(args(thread_sort_index, key.tid), "sort_index")
                .filter(|_| has_tid),
        };
        rows.push(Row { key, identity, process_sort_index, slices });
    }
    Ok(rows)
}

/// Tells apart the ranks in a file that another tool merged, and returns them. Empty for one rank.
fn assign_parts(rows: &mut [Row], collector: &Collector) -> Vec<u32> {
    let npkit_rank = |row: &Row| {
        let is_npkit = json::get(&collector.args[row.slices[0].args], "size_0").is_some();
        row.identity.pid.parse::<u32>().ok().filter(|_| is_npkit)
    };
    let ranks = rows.iter().map(npkit_rank).collect::<Option<Vec<u32>>>().or_else(|| {
        let labels: Vec<_> =
            rows.iter().map(|row| dialect::sglang_rank_label(&row.identity.pid)).collect();
        let mut distinct: Vec<&str> = labels.iter().flatten().copied().collect();
        distinct.sort_unstable();
        distinct.dedup();
        let rank = |label: &Option<&str>| {
            label.and_then(|label| distinct.binary_search(&label).ok()).unwrap_or(0) as u32
        };
        (!distinct.is_empty()).then(|| labels.iter().map(rank).collect())
    });
    let mut parts: BTreeMap<u32, usize> = ranks.iter().flatten().map(|&rank| (rank, 0)).collect();
    parts.values_mut().enumerate().for_each(|(index, part)| *part = index);
    for (row, rank) in rows.iter_mut().zip(ranks.into_iter().flatten()) {
        row.identity.source = parts[&rank];
    }
    parts.into_keys().collect()
}

fn display_order(a: &TrackIdentity, b: &TrackIdentity) -> Ordering {
    let natural = |a: &str, b: &str| natord::compare(a, b).then(a.cmp(b));
    (a.source, a.device)
        .cmp(&(b.source, b.device))
        .then_with(|| natural(&a.pid, &b.pid))
        .then((a.kind, a.sort_index.is_none(), a.sort_index).cmp(&(
            b.kind,
            b.sort_index.is_none(),
            b.sort_index,
        )))
        .then_with(|| natural(&a.tid, &b.tid))
}

/// Rows of one identity, such as our own lanes, become one track.
/// Returns each track's part, and each row's track.
fn build_tracks(trace: &mut Trace, mut rows: Vec<Row>) -> (Vec<usize>, HashMap<TrackKey, usize>) {
    rows.sort_by(|a, b| display_order(&a.identity, &b.identity));
    let (mut parts, mut track_of) = (Vec::new(), HashMap::default());
    let mut previous: Option<TrackIdentity> = None;
    for Row { key, identity, process_sort_index, mut slices } in rows {
        let process = |of: &TrackIdentity| (of.source, of.device, of.pid.clone());
        if previous.as_ref().map(process) != Some(process(&identity)) {
            let TrackIdentity { pid: id, process: name, label, device, .. } = identity.clone();
            trace.processes.push(Process {
                id,
                name,
                label,
                device,
                sort_index: process_sort_index,
            });
        }
        match trace.tracks.last_mut().filter(|_| previous.as_ref() == Some(&identity)) {
            Some(track) => track.slices.append(&mut slices),
            None => {
                let TrackIdentity { source, tid: id, name, kind, sort_index, .. } =
                    identity.clone();
                trace.tracks.push(Track {
                    process: trace.processes.len() - 1,
                    id,
                    name,
                    kind,
                    sort_index,
                    slices,
                });
                parts.push(source);
            }
        }
        track_of.insert(key, trace.tracks.len() - 1);
        previous = Some(identity);
    }
    trace.tracks.par_iter_mut().for_each(Track::sort);
    (parts, track_of)
}
