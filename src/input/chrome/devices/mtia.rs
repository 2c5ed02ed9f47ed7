//! Kineto's traces of MTIA. One category holds the device's work and its waits alike.

use super::{has_spans, mark_stream};
use crate::model::{Device, Kind, Trace};

pub fn interpret(trace: &mut Trace) -> bool {
    let mut is_mtia = false;
    for track in trace.tracks.iter_mut().filter(|track| has_spans(track)) {
        let process = &trace.processes[track.process];
        if process.device != Device::Gpu || !process.label.starts_with("MTIA") {
            continue;
        }
        is_mtia = true;
        // This also covers the submission queues, which repeat the host's syncs.
        mark_stream(track);
        for slice in &mut track.slices {
            if slice.kind == Kind::GpuNote && &trace.strings[slice.category] == "mtia_ccp_events" {
                slice.kind = match &trace.strings[slice.name] {
                    "event_wait" | "event_record" => Kind::GpuNote,
                    "dma_request" => Kind::Copy,
                    _ => Kind::Kernel,
                };
            }
        }
    }
    is_mtia
}
