//! Deletes from a writer's own copy of a trace what the timeline is not to show.

use crate::dataset::{Scope, View};
use crate::model::{Args, Device, Kind, Problem, Shape, Slice, Trace, Track, TrackKind};

/// What a timeline leaves out, beside what is outside the dataset's scope.
#[derive(Clone, Debug, Default)]
pub struct Cut {
    /// Python frames, but not module calls.
    pub drop_python: bool,
    pub drop_categories: Vec<String>,
    pub gpu_only: bool,
    pub no_args: bool,
}

impl Cut {
    fn drops_slices(&self) -> bool {
        self.drop_python || self.gpu_only || !self.drop_categories.is_empty()
    }

    pub fn drops_anything(&self) -> bool {
        self.drops_slices() || self.no_args
    }

    /// Slices that reach into the scope keep their true times.
    pub fn apply(&self, trace: &mut Trace, scope: &Scope) {
        // This only catches a misspelling, so the text may stand anywhere in the trace.
        for category in &self.drop_categories {
            if !trace.strings.iter().any(|text| text.eq_ignore_ascii_case(category)) {
                trace.diagnostics.count(Problem::UnknownCategory, 1);
            }
        }
        // GPU work of no step goes with any choice of steps, which the user would not expect.
        if scope.selection.steps.is_some() {
            let of_no_step = trace.gpu_work().filter(|&work| trace.step_of(work).is_none()).count();
            trace.diagnostics.count(Problem::GpuWorkOfNoStep, of_no_step);
        }
        if scope.is_narrow() || self.drops_slices() {
            let mut kept = slices_in_scope(View { trace, scope });
            self.unmark_dropped(trace, &mut kept);
            trace.retain(|id, _| kept[id.track()][id.index()]);
        }
        if self.no_args {
            for slice in trace.slices_mut() {
                // A counter is nothing but its args.
                if slice.shape != Shape::Sample {
                    slice.args = Args::NONE;
                }
            }
        }
    }

    fn unmark_dropped(&self, trace: &Trace, kept: &mut [Vec<bool>]) {
        let is_dropped_category = trace.strings.table(|category| {
            self.drop_categories.iter().any(|name| name.eq_ignore_ascii_case(category))
        });
        for (id, slice) in trace.slices_on(|_| true) {
            if is_dropped_category[slice.category.index()]
                || (self.drop_python && slice.kind == Kind::Python)
                || (self.gpu_only && !ran_on_gpu(trace, &trace.tracks[id.track()], slice))
            {
                kept[id.track()][id.index()] = false;
            }
        }
    }
}

fn ran_on_gpu(trace: &Trace, track: &Track, slice: &Slice) -> bool {
    track.kind == TrackKind::Jobs
        || trace.processes[track.process].device == Device::Gpu
        // In NPKit's JSON a rank's GPU and CPU share a process, and only the category differs.
        || &trace.strings[slice.category] == "GPU"
}

/// For each track, whether each of its slices is in the scope.
fn slices_in_scope(view: View) -> Vec<Vec<bool>> {
    let trace = view.trace;
    let mut kept = Vec::new();
    for track in &trace.tracks {
        kept.push(track.slices.iter().map(|slice| view.has(slice)).collect::<Vec<bool>>());
    }

    // So far each slice has gone with the step in which it starts. GPU work goes with the step that
    // launched it instead, and an annotation on a stream goes with the first work under it.
    for work in trace.gpu_work() {
        let slices = &trace.tracks[work.id.track()].slices;
        let kept = &mut kept[work.id.track()];
        kept[work.id.index()] = view.has_launched(work);
        // Only the annotations since the previous work are looked at, so each is settled once.
        for earlier in (0..work.id.index()).rev() {
            let annotation = &slices[earlier];
            if annotation.kind.is_gpu_work() {
                break;
            }
            if annotation.end() > work.slice.start {
                kept[earlier] =
                    view.scope.has(annotation.interval(), trace.launch_time(work), &trace.steps);
            }
        }
    }
    kept
}
