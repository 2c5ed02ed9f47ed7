//! The files of NPKit's and RCCL's `npkit_trace_generator.py`.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use memchr::memmem::Finder;
use rayon::prelude::*;

use crate::error::Result;
use crate::input::npkit::TRANSFER_PREFIX as PREFIX;
use crate::model::{Device, Kind, Nanos, Slice, Trace};
use crate::output::{Layout, Sink};

const PIECE_EVENTS: usize = 4096;
/// Few enough that their pages are still in the TLB when they are written.
const FETCHED_EVENTS: usize = 64;
/// Above every tid of a buffer or a channel.
const FIRST_SPARE_TID: u64 = 100_000_000;

/// A span's args are those of its entry, then from here on those of its exit.
static EXIT_ARGS: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#","size":"#));

/// One lane of a track, which is one tid.
struct Lane<'a> {
    trace: &'a Trace,
    slices: &'a [Slice],
    /// `,"pid":0,"tid":1,`
    place: String,
}

#[derive(Clone, Copy)]
struct Edge {
    time: Nanos,
    lane: u32,
    /// The slice's index, and in the lowest bit whether this is its end.
    slice: u32,
}

/// B and E events in time order. They nest on every tid, as RCCL's analysis script needs.
pub fn write_npkit_trace(sink: &mut Sink, traces: &[Arc<Trace>]) -> Result<()> {
    let mut lanes = Vec::new();
    let mut edges =
        Vec::with_capacity(2 * traces.iter().map(|trace| trace.slice_count()).sum::<usize>());
    let layouts: Vec<_> = traces.par_iter().map(|trace| Layout::new(trace, &[])).collect();
    for (trace, layout) in traces.iter().zip(layouts) {
        let layout = layout?;
        let mut spare_tids = FIRST_SPARE_TID..;
        let mut rows: Vec<_> = layout.groups.iter().flat_map(|group| &group.rows).collect();
        rows.sort_by_key(|row| {
            trace.processes[trace.tracks[row.track].process].device != Device::Gpu
        });
        for row in rows {
            let track = &trace.tracks[row.track];
            add_edges(&track.slices, &layout.lanes[row.track], lanes.len(), row.lanes, &mut edges);
            let tids = std::iter::once(track.id.clone())
                .chain(spare_tids.by_ref().map(|tid| tid.to_string()));
            let place =
                |tid| format!(",\"pid\":{},\"tid\":{tid},", trace.processes[track.process].id);
            lanes.extend(tids.take(row.lanes).map(|tid| Lane {
                trace,
                slices: &track.slices,
                place: place(tid),
            }));
        }
    }
    edges.par_sort_by_key(|edge| edge.time);

    let pieces: Vec<_> = edges.chunks(PIECE_EVENTS).enumerate().collect();
    sink.write(b"{\"traceEvents\":[")?;
    sink.write_pieces(&pieces, |&(position, edges), out| {
        for edges in edges.chunks(FETCHED_EVENTS) {
            edges.iter().for_each(|&edge| fetch_early(&lanes[edge.lane as usize], edge));
            edges.iter().for_each(|&edge| write_edge(&lanes[edge.lane as usize], edge, out));
        }
        if position == 0 {
            out.remove(0);
        }
    })?;
    sink.write(b"\n],\"displayTimeUnit\":\"ns\"}\n")
}

/// Adds a track's edges so that those of each lane are in nesting order.
fn add_edges(
    slices: &[Slice],
    lane_of: &[u16],
    first_lane: usize,
    lanes: usize,
    edges: &mut Vec<Edge>,
) {
    let mut open: Vec<Vec<Edge>> = vec![Vec::new(); lanes];
    for (index, (slice, &lane)) in slices.iter().zip(lane_of).enumerate() {
        let stack = &mut open[usize::from(lane)];
        // Where one span ends at the very start of the next, only the records tell which was first.
        while let Some(&end) = stack.last() {
            let is_around = slice.length == Nanos::ZERO && stack.len() <= slice.depth.into();
            if end.time > slice.start || (end.time == slice.start && is_around) {
                break;
            }
            edges.push(end);
            stack.pop();
        }
        let begin = Edge {
            time: slice.start,
            lane: (first_lane + usize::from(lane)) as u32,
            slice: (index as u32) << 1,
        };
        edges.push(begin);
        stack.push(Edge { time: slice.end(), slice: begin.slice | 1, ..begin });
    }
    edges.extend(open.into_iter().flat_map(|stack| stack.into_iter().rev()));
}

/// Neighbours in time lie far apart in memory. In a tight loop their cache misses overlap.
fn fetch_early(lane: &Lane, edge: Edge) {
    let args = &lane.trace.args[lane.slices[edge.slice as usize >> 1].args];
    std::hint::black_box(args[0] | args[args.len() / 2] | args[args.len() - 1]);
}

fn write_edge(lane: &Lane, edge: Edge, out: &mut Vec<u8>) {
    let (slice, is_end) = (&lane.slices[edge.slice as usize >> 1], edge.slice & 1 == 1);
    let args = &lane.trace.args[slice.args];
    let exit = EXIT_ARGS.find(args).unwrap_or(0);
    out.extend_from_slice(if is_end {
        b",\n{\"ph\":\"E\",\"ts\":"
    } else {
        b",\n{\"ph\":\"B\",\"ts\":"
    });
    edge.time.write_micros(out);
    out.extend_from_slice(lane.place.as_bytes());
    let (name, category) =
        (lane.trace.name(slice).as_bytes(), lane.trace.strings[slice.category].as_bytes());
    let parts: &[&[u8]] = if is_end {
        &[b"\"args\":{", &args[exit + 1..], b"}"]
    } else {
        &[
            b"\"name\":\"",
            PREFIX.as_bytes(),
            name,
            b"_ENTRY\",\"cat\":\"",
            category,
            b"\",\"args\":",
            &args[..exit],
            b"}}",
        ]
    };
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

/// For each rank, event and size: the mean time, and the sum over buffers of each one's mean rate.
pub fn write_npkit_statistics(sink: &mut Sink, traces: &[Arc<Trace>]) -> Result<()> {
    let mut text = String::new();
    for trace in traces {
        let mut totals: IndexMap<(&str, u64), (Nanos, usize, f64)> = IndexMap::new();
        for track in
            trace.tracks.iter().filter(|track| trace.processes[track.process].device == Device::Gpu)
        {
            let mut spans: Vec<&Slice> =
                track.slices.iter().rev().filter(|slice| slice.kind == Kind::Transfer).collect();
            spans.sort_by_key(|span| span.end());
            let mut rates: IndexMap<(&str, u64), Vec<f64>> = IndexMap::new();
            for span in spans {
                let key = (trace.name(span), span.key);
                let (time, count, _) = totals.entry(key).or_default();
                (*time, *count) = (*time + span.length, *count + 1);
                rates.entry(key).or_default().extend(span.length.rate(span.key));
            }
            for (key, rates) in rates.into_iter().filter(|(_, rates)| !rates.is_empty()) {
                totals[&key].2 += rates.iter().sum::<f64>() / rates.len() as f64;
            }
        }
        let _ = writeln!(text, "gpu_rank_{}", trace.source.rank.unwrap_or_default());
        for ((name, size), (time, count, rate)) in totals {
            let _ = writeln!(
                text,
                "{PREFIX}{name}_EXIT\tsize:{size} time: {:?} \t bw: {rate:?}",
                time.as_micros() / count as f64
            );
        }
    }
    sink.write(text.as_bytes())
}
