//! Splits the trace of a file that holds several ranks.

use crate::model::{Flow, SliceId, Symbol, Trace};

/// Deals the events out to `traces`, the first of which gets the file's diagnostics.
/// `parts` tells each track's trace, and ascends.
pub fn split(mut whole: Trace, parts: &[usize], mut traces: Vec<Trace>) -> Vec<Trace> {
    if traces.len() <= 1 {
        if let Some(only) = traces.pop() {
            (whole.source, whole.steps) = (only.source, only.steps);
        }
        return vec![whole];
    }
    traces[0].diagnostics = whole.diagnostics;
    // The part that a symbol was last copied to, and what it is there.
    let mut copies = whole.strings.table(|_| (usize::MAX, Symbol::EMPTY));
    let mut copy = |symbol: &mut Symbol, part: usize, trace: &mut Trace| {
        let known = &mut copies[symbol.index()];
        if known.0 != part {
            *known = (part, trace.strings.intern(&whole.strings[*symbol]));
        }
        *symbol = known.1;
    };

    let mut numbers = Vec::new();
    let mut last_process = None;
    for (mut track, &part) in whole.tracks.into_iter().zip(parts) {
        let trace = &mut traces[part];
        if last_process.replace(track.process) != Some(track.process) {
            trace.processes.push(whole.processes[track.process].clone());
        }
        track.process = trace.processes.len() - 1;
        for slice in &mut track.slices {
            for symbol in [&mut slice.name, &mut slice.category, &mut slice.extra_fields] {
                copy(symbol, part, trace);
            }
            slice.args = trace
                .args
                .add(slice.args.is_unusual(), |out| out.extend_from_slice(&whole.args[slice.args]));
        }
        numbers.push(trace.tracks.len());
        trace.tracks.push(track);
    }

    let moved = |id: SliceId| SliceId::new(numbers[id.track()], id.index());
    for (flows, are_launches) in [(whole.launches, true), (whole.flows, false)] {
        for flow in flows {
            let part = parts[flow.to.track()];
            let trace = &mut traces[part];
            let mut flow = Flow { from: moved(flow.from), to: moved(flow.to), ..flow };
            copy(&mut flow.name, part, trace);
            copy(&mut flow.category, part, trace);
            if are_launches { &mut trace.launches } else { &mut trace.flows }.push(flow);
        }
    }
    traces
}
