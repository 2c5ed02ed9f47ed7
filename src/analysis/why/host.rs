//! What a rank's host was doing at each moment.
//!
//! A program is one line of control that moves between threads: the main thread stands still while
//! autograd's runs the backward pass. So the host is taken as one timeline. It shows the main
//! thread, except where a helper is inside an operator.

use crate::limits;
use crate::model::{Device, Interval, Kind, Nanos, Role, Shape, Slice, SliceId, Trace, TrackKind};

/// A stretch in which no event began or ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Piece {
    pub time: Interval,
    pub innermost: Option<SliceId>,
    /// The event that tells people most: the data loader, else the outermost operator, else the
    /// innermost event that does more than wait.
    pub label: Option<SliceId>,
    pub is_loading: bool,
}

pub struct Host {
    /// The main thread first, then the helpers.
    pub tracks: Vec<usize>,
    /// They ascend, and do not overlap.
    pieces: Vec<Piece>,
}

/// A thread that launches less than this share of the GPU's work is a side line, like the one that
/// pins memory.
const HELPER_SHARE: f64 = 0.1;

impl Host {
    pub fn new(trace: &Trace) -> Self {
        let tracks = choose_tracks(trace);
        let Some((&main, helpers)) = tracks.split_first() else {
            return Self { tracks, pieces: Vec::new() };
        };
        let mut pieces = flatten(trace, main, false);
        for &helper in helpers {
            pieces = overlay(&pieces, &flatten(trace, helper, true));
        }
        Self { tracks, pieces }
    }

    /// The piece that ends at or after `time`, if it has begun by then.
    pub fn piece_until(&self, time: Nanos) -> Option<&Piece> {
        let piece = self.pieces.get(self.pieces.partition_point(|piece| piece.time.end < time))?;
        (piece.time.start < time).then_some(piece)
    }

    /// The stretch up to and past `time` in which no event began or ended.
    pub fn quiet_around(&self, time: Nanos) -> Interval {
        if let Some(piece) = self.piece_until(time) {
            return piece.time;
        }
        let next = self.pieces.partition_point(|piece| piece.time.end < time);
        Interval {
            start: next.checked_sub(1).map_or(Nanos::MIN, |last| self.pieces[last].time.end),
            end: self.pieces.get(next).map_or(time, |piece| piece.time.start),
        }
    }

    /// Pieces that tile `time`. Where nothing was recorded they have no event.
    pub fn during(&self, time: Interval) -> impl Iterator<Item = Piece> {
        let mut rest =
            &self.pieces[self.pieces.partition_point(|piece| piece.time.end <= time.start)..];
        let mut now = time.start;
        std::iter::from_fn(move || {
            if now >= time.end {
                return None;
            }
            let (piece, end) = match rest.first() {
                Some(next) if next.time.start <= now => (*rest.split_off_first()?, next.time.end),
                Some(next) => (Piece::default(), next.time.start),
                None => (Piece::default(), time.end),
            };
            let start = std::mem::replace(&mut now, end.min(time.end));
            Some(Piece { time: Interval { start, end: now }, ..piece })
        })
    }
}

/// Whether the trace shows a device that is not understood. Each has a process of its own.
pub fn has_unknown_device(trace: &Trace) -> bool {
    if trace.gpu_work().next().is_some() {
        return false;
    }
    let Some(&main) = choose_tracks(trace).first() else { return false };
    let own_process = trace.tracks[main].process;
    let mut elsewhere = trace.slices_on(|track| track.process != own_process);
    elsewhere.any(|(_, slice)| slice.kind == Kind::Other && slice.shape == Shape::Span)
}

fn choose_tracks(trace: &Trace) -> Vec<usize> {
    let mut launches = vec![0usize; trace.tracks.len()];
    for flow in &trace.launches {
        launches[flow.from.track()] += 1;
    }
    let mut threads = Vec::new();
    for (index, track) in trace.tracks.iter().enumerate() {
        if track.kind != TrackKind::Thread
            || trace.processes[track.process].device == Device::Profiler
        {
            continue;
        }
        let mut has_marker = false;
        let mut operators = 0;
        let mut others = 0;
        let mut first_operator_role = None;
        for slice in &track.slices {
            has_marker |= slice.role == Role::StepMarker;
            match slice.kind {
                Kind::Op => {
                    operators += 1;
                    first_operator_role.get_or_insert(slice.role);
                }
                Kind::Annotation | Kind::RuntimeCall | Kind::Python | Kind::Module => others += 1,
                _ => {}
            }
        }
        if operators + others > 0 {
            let is_autograd = first_operator_role == Some(Role::Backward) && !has_marker;
            // The main thread is the one that ranks highest here.
            threads.push(((!is_autograd, launches[index], has_marker, operators, others), index));
        }
    }
    threads.sort_unstable();
    let Some((_, main)) = threads.pop() else { return Vec::new() };
    let mut tracks = vec![main];
    for ((is_plain, launched, ..), index) in threads {
        if !is_plain || launched as f64 > HELPER_SHARE * trace.launches.len() as f64 {
            tracks.push(index);
        }
    }
    tracks.truncate(MOST_THREADS);
    tracks
}

/// A process has an autograd thread for each of its GPUs.
const MOST_THREADS: usize = 33;

/// Whether a slice is the host's own doing.
pub fn is_own_event(slice: &Slice) -> bool {
    slice.shape == Shape::Span && !matches!(slice.role, Role::StepMarker | Role::Communication)
}

/// A helper's Python frames stay open while it idles, so only its operators and calls count.
fn flatten(trace: &Trace, track: usize, is_helper: bool) -> Vec<Piece> {
    let mut pieces = Vec::new();
    // The open events, outermost first. Each one's time holds its end.
    let mut open: Vec<Piece> = Vec::new();
    let mut now = Nanos::MIN;
    let mut advance = |open: &mut Vec<Piece>, until: Nanos| {
        while let Some(&top) = open.last() {
            let end = top.time.end.min(until);
            if now < end {
                pieces.push(Piece { time: Interval { start: now, end }, ..top });
                now = end;
            }
            if top.time.end > until {
                break;
            }
            open.pop();
        }
        now = until;
    };
    for (index, slice) in trace.tracks[track].slices.iter().enumerate() {
        if !is_own_event(slice) {
            continue;
        }
        advance(&mut open, slice.start);
        let is_idle_frame =
            is_helper && open.is_empty() && matches!(slice.kind, Kind::Python | Kind::Module);
        if is_idle_frame || open.len() == limits::CALL_DEPTH {
            continue;
        }
        let id = Some(SliceId::new(track, index));
        let outer = open.last().copied().unwrap_or_default();
        let is_in_operator = outer.label.is_some_and(|label| trace[label].kind == Kind::Op);
        let only_waits =
            matches!(slice.role, Role::Waiting | Role::Sleeping) && outer.label.is_some();
        let keeps_label =
            outer.is_loading || (slice.role != Role::DataLoading && (is_in_operator || only_waits));
        open.push(Piece {
            time: slice.interval(),
            innermost: id,
            label: if keeps_label { outer.label } else { id },
            is_loading: outer.is_loading || slice.role == Role::DataLoading,
        });
    }
    advance(&mut open, Nanos::MAX);
    pieces
}

/// All of `top`, and what it does not cover of `bottom`.
fn overlay(bottom: &[Piece], top: &[Piece]) -> Vec<Piece> {
    let mut pieces = Vec::with_capacity(bottom.len() + top.len());
    let mut top = top.iter().peekable();
    let mut now = Nanos::MIN;
    for piece in bottom {
        now = now.max(piece.time.start);
        while let Some(over) = top.next_if(|over| over.time.start < piece.time.end) {
            if now < over.time.start {
                pieces
                    .push(Piece { time: Interval { start: now, end: over.time.start }, ..*piece });
            }
            pieces.push(*over);
            now = now.max(over.time.end);
        }
        if now < piece.time.end {
            pieces.push(Piece { time: Interval { start: now, end: piece.time.end }, ..*piece });
        }
    }
    pieces.extend(top);
    pieces
}
