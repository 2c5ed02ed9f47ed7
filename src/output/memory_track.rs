//! Draws the memory in use, of which a trace has only an instant for each change.

use crate::input::memory::{self, Change, Pool};
use crate::model::{MEMORY_CATEGORY, Process, Shape, Slice, Trace, Track, TrackKind, json};

/// The counter stays within this share of the peak, which is less than a pixel. Most changes are
/// smaller, and drawing them all would make a timeline a tenth larger.
const VISIBLE_SHARE: f64 = 0.0025;

/// Adds a counter for each device. They come last, so no slice's id changes.
pub fn add(trace: &mut Trace) {
    let pools = memory::changes(trace);
    if pools.is_empty() {
        return;
    }
    let process = trace.processes.len();
    trace.processes.push(Process {
        id: "memory".into(),
        label: "memory".into(),
        ..Process::default()
    });
    for (pool, changes) in pools {
        let track = counter(trace, pool, &changes);
        trace.tracks.push(Track { process, ..track });
    }
}

fn counter(trace: &mut Trace, pool: Pool, changes: &[Change]) -> Track {
    let id = format!("{pool} memory");
    let name = trace.strings.intern(&id);
    let category = trace.strings.intern(MEMORY_CATEGORY);
    let peak = changes.iter().map(|change| change.allocated).max().unwrap_or(0);
    let visible = (peak as f64 * VISIBLE_SHARE) as u64;
    let mut slices = Vec::new();
    let mut allocated = i64::MIN;
    let mut reserved = 0;
    for change in changes {
        let is_visible = change.allocated.abs_diff(allocated) > visible;
        if !is_visible && change.allocated != peak && change.reserved == reserved {
            continue;
        }
        let args = trace.args.add(false, |out| {
            out.extend_from_slice(b"{\"allocated\":");
            json::write_integer(change.allocated, out);
            // This seldom changes, and a counter keeps its value until the next.
            if change.reserved != reserved {
                out.extend_from_slice(b",\"reserved\":");
                json::write_integer(change.reserved, out);
            }
            out.push(b'}');
        });
        allocated = change.allocated;
        reserved = change.reserved;
        slices.push(Slice {
            start: change.time,
            args,
            name,
            category,
            shape: Shape::Sample,
            ..Slice::default()
        });
    }
    Track { id, kind: TrackKind::Counter, slices, ..Track::default() }
}

/// How many of the trace's slices were added here.
pub fn sample_count(trace: &Trace) -> usize {
    let is_ours = |slice: &Slice| &trace.strings[slice.category] == MEMORY_CATEGORY;
    let ours = trace.tracks.iter().filter(|track| track.slices.first().is_some_and(is_ours));
    ours.map(|track| track.slices.len()).sum()
}
