//! Makes a [`Trace`] from what a profiler recorded. Adapters add tracks; the builder sorts, links and checks.

use rayon::prelude::*;

use super::{Flow, Kind, Nanos, Process, SliceId, Trace, Track, TrackKind};

/// The name and the category of every arrow from a launch.
pub const LAUNCH_ARROW: &str = "ac2g";

#[derive(Default)]
pub struct TraceBuilder {
    /// Adapters fill its source, strings, args, metadata and diagnostics directly.
    pub trace: Trace,
    /// For each track, the rank's part of the file that it is in. Correlation ids repeat across
    /// ranks, so they join slices only within one part.
    parts: Vec<usize>,
}

/// A runtime call, in the order in which GPU work looks for it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Call {
    part: usize,
    correlation: u64,
    start: Nanos,
    id: SliceId,
}

impl TraceBuilder {
    /// Returns the index by which tracks refer to it.
    pub fn add_process(&mut self, process: Process) -> usize {
        self.trace.processes.push(process);
        self.trace.processes.len() - 1
    }

    /// Its slices may be in any order. Tracks are shown in the order in which they are added.
    pub fn add_track(&mut self, track: Track) -> usize {
        self.add_track_to_part(track, 0)
    }

    pub fn add_track_to_part(&mut self, track: Track, part: usize) -> usize {
        assert!(track.process < self.trace.processes.len(), "a track's process is added first");
        assert!(self.parts.last().is_none_or(|&last| last <= part), "parts come in order");
        self.parts.push(part);
        self.trace.tracks.push(track);
        self.trace.tracks.len() - 1
    }

    pub fn parts(&self) -> &[usize] {
        &self.parts
    }

    /// Finds the launches anew, for a trace in which kinds have changed since it was built.
    pub fn link_again(mut trace: Trace) -> Trace {
        let mut arrows = std::mem::take(&mut trace.launches);
        arrows.append(&mut trace.flows);
        Self { parts: vec![0; trace.tracks.len()], trace }.finish_with_flows(|_| arrows)
    }

    pub fn finish(self) -> Trace {
        self.finish_with_flows(|_| Vec::new())
    }

    /// For a format that records arrows. `find_flows` sees the sorted trace, in which ids are final.
    pub fn finish_with_flows(self, find_flows: impl FnOnce(&Trace) -> Vec<Flow> + Send) -> Trace {
        let Self { mut trace, parts } = self;
        trace.tracks.par_iter_mut().for_each(Track::sort);
        let name = trace.strings.intern(LAUNCH_ARROW);
        let (mut launches, recorded) =
            rayon::join(|| correlate(&trace, &parts), || find_flows(&trace));

        // A flow between a runtime call and GPU work is a launch too, and fills in where ids do not.
        for flow in recorded {
            if is_launch(&trace, flow.from, flow.to) {
                launches.push((flow.from, flow.to));
            } else if is_launch(&trace, flow.to, flow.from) {
                launches.push((flow.to, flow.from));
            } else {
                trace.flows.push(flow);
            }
        }
        launches.par_sort_by_key(|&(_, work)| work);
        launches.dedup_by_key(|&mut (_, work)| work);
        trace.launches = launches
            .into_iter()
            .map(|(from, to)| Flow { from, to, name, category: name })
            .collect();
        let has_calls = trace.slices().any(|slice| slice.kind == Kind::RuntimeCall);
        trace.records_launches = has_calls;
        trace.flows.sort_by_key(|flow| (flow.to, flow.from));

        debug_assert!(trace.slices().all(|slice| slice.length >= Nanos::ZERO));
        assert!(
            trace
                .launches
                .iter()
                .all(|flow| trace.tracks[flow.to.track()].kind == TrackKind::Stream),
            "`Trace::gpu_work` walks the streams and the launches side by side"
        );
        trace
    }
}

fn is_launch(trace: &Trace, call: SliceId, work: SliceId) -> bool {
    trace[call].kind == Kind::RuntimeCall
        && trace[work].kind.is_gpu_work()
        && trace.tracks[work.track()].kind == TrackKind::Stream
}

/// Each GPU event's launch and the event, where a runtime call has its correlation id.
fn correlate(trace: &Trace, parts: &[usize]) -> Vec<(SliceId, SliceId)> {
    let mut calls = Vec::new();
    for (id, slice) in trace.slices_on(|track| track.kind == TrackKind::Thread) {
        if slice.kind == Kind::RuntimeCall && slice.key != 0 {
            let part = parts[id.track()];
            calls.push(Call { part, correlation: slice.key, start: slice.start, id });
        }
    }
    calls.par_sort_unstable();

    let mut launches = Vec::new();
    let mut after = 0;
    for work in trace.gpu_work() {
        let part = parts[work.id.track()];
        let correlation = work.slice.key;
        // Where an id was used again, the call is the latest that came before the work. If none
        // did, the clocks disagree, and it is the first.
        after = partition_point_near(&calls, after, |call| {
            (call.part, call.correlation, call.start) <= (part, correlation, work.slice.start)
        });
        let mut neighbours = calls[after.saturating_sub(1)..].iter().take(2);
        if let Some(call) =
            neighbours.find(|call| call.part == part && call.correlation == correlation)
        {
            launches.push((call.id, work.id));
        }
    }
    launches
}

/// What `partition_point` gives. A stream's next launch is seldom far from its last, so the search
/// widens from `guess`, and stays in memory that was just read.
fn partition_point_near<T>(items: &[T], guess: usize, is_before: impl Fn(&T) -> bool) -> usize {
    let mut reach = 8;
    loop {
        let start = guess.saturating_sub(reach);
        let end = items.len().min(guess + reach);
        let point = start + items[start..end].partition_point(&is_before);
        let may_be_earlier = point == start && start > 0;
        let may_be_later = point == end && end < items.len();
        if !may_be_earlier && !may_be_later {
            return point;
        }
        reach *= 16;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_finds_the_same_point_from_any_guess() {
        let items: Vec<usize> = (0..300).collect();
        for point in 0..=items.len() {
            for guess in 0..=items.len() {
                assert_eq!(partition_point_near(&items, guess, |&item| item < point), point);
            }
        }
    }
}
