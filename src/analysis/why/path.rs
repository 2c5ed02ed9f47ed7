//! Walks a step's critical path backward, and then names what it passed through.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::graph::{Gap, Work};
use super::host::Host;
use super::host_chain::SLOW_LAUNCH;
use super::profile::Names;
use super::results::SegmentKind;
use super::web::{Step, Web};
use crate::model::{Interval, Kind, Nanos, Slice, SliceId, Symbol, Trace};

/// The name of host time that lies outside all events.
pub const NO_EVENT: &str = "no recorded event";

/// Host events that are shorter than this share of a step are listed together.
const LISTED_SHARE: f64 = 0.0025;

/// A part of a path, before the trace has been asked for its names.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub source: usize,
    pub kind: SegmentKind,
    /// On the graph's clock. A path tiles by its lengths; across a collective the times may jump.
    pub time: Interval,
    pub slice: Option<SliceId>,
}

/// A part of a path with its name.
pub struct Part {
    pub kind: SegmentKind,
    pub name: Arc<str>,
    pub length: Nanos,
    /// The real event, or the longest of several.
    pub slice: Option<(SliceId, Nanos)>,
}

/// The stretches in order. Their lengths add up to the step's.
pub fn walk(web: &Web, step: &Step) -> Vec<Stretch> {
    let mut path = Walk { stretches: Vec::new(), remaining: step.time.length() };
    let mut id = step.end;
    // Times that cannot be true, such as a kernel before its launch, can close a circle of waits.
    let mut visited = HashSet::default();
    while path.remaining > Nanos::ZERO {
        let node = &web.graph[id];
        let source = web.graph.source_of(id);
        let (kind, slice) = match node.work {
            Work::Moment | Work::Host => (SegmentKind::Host, None),
            Work::Sync => (SegmentKind::Sync, Some(node.slice)),
            Work::Stuck => (SegmentKind::Unexplained, Some(node.slice)),
            Work::Compute => (SegmentKind::Compute, Some(node.slice)),
            Work::Copy => (SegmentKind::Copy, Some(node.slice)),
            Work::Transfer => (SegmentKind::Communication, Some(node.slice)),
        };
        path.take(Stretch { source, kind, time: node.time(), slice });
        let kind = match node.gap {
            Gap::Handover => SegmentKind::Gap,
            Gap::Launch => SegmentKind::Launch,
            Gap::Missing => SegmentKind::MissingKernels,
            Gap::Unexplained => SegmentKind::Unexplained,
        };
        path.take(Stretch {
            source,
            kind,
            time: Interval { start: node.ready, end: node.start },
            slice: None,
        });

        visited.insert(id);
        match web.graph.held_up_by(id) {
            Some(earlier) if !visited.contains(&earlier) => id = earlier,
            earlier => {
                // Without the host's events, nothing says why a stream's first kernel came when it did.
                let lacks_host = web.ranks.iter().any(|rank| {
                    rank.source == source && rank.has_gpu_work && !rank.has_host_events
                });
                let kind = if earlier.is_some() || lacks_host {
                    SegmentKind::Unexplained
                } else {
                    SegmentKind::BeforeCapture
                };
                let time = Interval { start: node.ready - path.remaining, end: node.ready };
                path.take(Stretch { source, kind, time, slice: None });
            }
        }
    }
    path.stretches.reverse();
    path.stretches
}

struct Walk {
    /// The latest first.
    stretches: Vec<Stretch>,
    remaining: Nanos,
}

impl Walk {
    /// Takes as much of the stretch's end as the step still has room for.
    fn take(&mut self, mut stretch: Stretch) {
        let length = stretch.time.length().min(self.remaining);
        if length == Nanos::ZERO {
            return;
        }
        self.remaining = self.remaining - length;
        stretch.time.start = stretch.time.end - length;
        match self.stretches.last_mut() {
            Some(later)
                if later.kind == SegmentKind::Host
                    && (stretch.kind, stretch.source, stretch.time.end)
                        == (later.kind, later.source, later.time.start) =>
            {
                later.time.start = stretch.time.start;
            }
            _ => self.stretches.push(stretch),
        }
    }
}

/// Names the stretches of one source, and sums up the host's share of them.
pub struct Namer<'a> {
    trace: &'a Trace,
    host: &'a Host,
    names: Names<'a>,
    /// What takes the source's times to the graph's.
    shift: Nanos,
    /// Of the stretches that were counted: the time under each label, and in the GPU's runtime.
    pub by_label: HashMap<Option<Symbol>, Nanos>,
    pub in_runtime: Nanos,
}

impl<'a> Namer<'a> {
    pub fn new(trace: &'a Trace, host: &'a Host, shift: Nanos) -> Self {
        Self {
            trace,
            host,
            names: Names::new(trace),
            shift,
            by_label: HashMap::default(),
            in_runtime: Nanos::ZERO,
        }
    }

    pub fn name_of(&mut self, symbol: Option<Symbol>) -> Arc<str> {
        match symbol {
            Some(symbol) => self.names.get(symbol),
            None => NO_EVENT.into(),
        }
    }

    pub fn name(&mut self, stretch: &Stretch, step: &Step) -> Vec<Part> {
        let length = stretch.time.length();
        if stretch.kind == SegmentKind::Host && !self.host.tracks.is_empty() {
            return self.split_host_work(stretch.time.shifted(-self.shift), step);
        }
        let kind =
            if stretch.kind == SegmentKind::Host { SegmentKind::Unexplained } else { stretch.kind };
        let symbol = stretch.slice.map_or(Symbol::EMPTY, |id| self.trace[id].name);
        vec![Part {
            kind,
            name: self.names.get(symbol),
            length,
            slice: self.with_start(stretch.slice),
        }]
    }

    fn with_start(&self, slice: Option<SliceId>) -> Option<(SliceId, Nanos)> {
        slice.map(|id| (id, self.trace[id].start))
    }

    /// A long event is a part of its own. Short ones are gathered, under the name of the longest.
    fn split_host_work(&mut self, time: Interval, step: &Step) -> Vec<Part> {
        // First the pieces under one event are joined.
        let mut events: Vec<(Option<SliceId>, bool, Nanos)> = Vec::new();
        for piece in self.host.during(time) {
            let length = piece.time.length();
            // A slow call allocates, compiles or waits, which fewer launches would not mend.
            let is_launching =
                |call: &Slice| call.kind == Kind::RuntimeCall && call.length <= SLOW_LAUNCH;
            if step.is_sample && piece.innermost.is_some_and(|id| is_launching(&self.trace[id])) {
                self.in_runtime += length;
            }
            match events.last_mut() {
                Some((label, _, total)) if *label == piece.label => *total += length,
                _ => events.push((piece.label, piece.is_loading, length)),
            }
        }

        let least = step.time.length().times(LISTED_SHARE);
        let mut parts: Vec<Part> = Vec::new();
        let mut longest = Nanos::ZERO;
        for (label, is_loading, length) in events {
            let symbol = label.map(|id| self.trace[id].name);
            if step.is_sample && !is_loading {
                *self.by_label.entry(symbol).or_default() += length;
            }
            let kind = if is_loading { SegmentKind::DataLoader } else { SegmentKind::Host };
            let joins = parts
                .last()
                .is_some_and(|last| last.kind == kind && last.length < least && length < least);
            if !joins {
                parts.push(Part { kind, name: "".into(), length: Nanos::ZERO, slice: None });
                longest = Nanos::ZERO;
            }
            let part = parts.last_mut().expect("there is a part to join");
            part.length += length;
            if length > longest {
                longest = length;
                part.slice = self.with_start(label);
                part.name = self.name_of(symbol);
            }
        }
        parts
    }
}
