//! The producers whose categories do not say what ran on a device.
//!
//! Each module knows its traces by the names of their processes. It sets kinds and roles, and
//! changes no name, category or arg, so that it knows our own output of them as well.

mod ascend;
mod mtia;
mod xla;

use crate::model::{Advice, Device, GpuId, Kind, Shape, Trace, TraceBuilder, Track, TrackKind};

pub static ADVICE: [&Advice; 2] = [&ascend::ADVICE, &xla::ADVICE];

/// Returns the trace with its devices' work marked and linked to its launches.
pub fn interpret(mut trace: Trace) -> Trace {
    let producers: [fn(&mut Trace) -> bool; 3] =
        [ascend::interpret, xla::interpret, mtia::interpret];
    if producers.iter().any(|interpret| interpret(&mut trace)) {
        return TraceBuilder::link_again(trace);
    }
    trace
}

/// Names the format of an original; our own output keeps its name.
fn set_producer(trace: &mut Trace, format: &'static str, advice: &'static Advice) {
    trace.source.advice = advice;
    if trace.source.original_name.is_none() {
        trace.source.format = format.into();
    }
}

fn mark_device(trace: &mut Trace, process: usize, label: String, gpu: GpuId) {
    let process = &mut trace.processes[process];
    process.device = Device::Gpu;
    process.label = label;
    process.gpu = Some(gpu);
}

/// Makes a thread a row of a device, on which nothing counts as work yet.
fn mark_stream(track: &mut Track) {
    track.kind = TrackKind::Stream;
    for slice in track.slices.iter_mut().filter(|slice| slice.shape == Shape::Span) {
        slice.kind = Kind::GpuNote;
    }
}

/// Whether it is a thread as recorded, or a stream of our own output.
fn has_spans(track: &Track) -> bool {
    matches!(track.kind, TrackKind::Thread | TrackKind::Stream)
}
