//! Leaves out steps, times, kinds of slice and args.

use super::NumberSet;
use crate::model::{
    Args, Device, Interval, Kind, Nanos, Problem, Shape, Slice, SliceId, Step, Trace, TrackKind,
    step_at,
};

#[derive(Clone, Debug, Default)]
pub struct Cut {
    pub steps: Option<NumberSet>,
    /// GPU work belongs to the step in which it starts, not to the one that launched it.
    pub by_start: bool,
    /// From the timeline's start.
    pub from: Option<Nanos>,
    pub to: Option<Nanos>,
    /// Python frames, but not module calls.
    pub drop_python: bool,
    pub drop_categories: Vec<String>,
    pub gpu_only: bool,
    pub no_args: bool,
}

impl Cut {
    fn window(&self, origin: Nanos) -> Interval {
        Interval {
            start: self.from.map_or(Nanos::MIN, |from| origin + from),
            end: self.to.map_or(Nanos::MAX, |to| origin + to),
        }
    }

    pub fn cuts_time(&self) -> bool {
        self.steps.is_some() || self.from.is_some() || self.to.is_some()
    }

    fn drops_kinds(&self) -> bool {
        self.drop_python || self.gpu_only || !self.drop_categories.is_empty()
    }

    pub fn cuts_anything(&self) -> bool {
        self.cuts_time() || self.drops_kinds() || self.no_args
    }

    pub fn keeps_whole(&self, step: &Step, origin: Nanos) -> bool {
        !step.is_partial && self.is_listed(step) && self.window(origin).encloses(step.window)
    }

    fn is_listed(&self, step: &Step) -> bool {
        self.steps.as_ref().is_none_or(|steps| steps.contains(step.number))
    }

    pub fn shows_step(&self, step: &Step, origin: Nanos) -> bool {
        self.is_listed(step) && self.window(origin).overlaps(step.merged)
    }

    /// Whether work that ran during `time` is kept, given when it was launched.
    pub fn keeps(
        &self,
        time: Interval,
        launched: Option<Nanos>,
        steps: &[Step],
        origin: Nanos,
    ) -> bool {
        let in_step = || {
            launched
                .and_then(|launched| step_at(steps, launched))
                .is_some_and(|index| self.is_listed(&steps[index]))
        };
        self.window(origin).overlaps(time) && (self.steps.is_none() || in_step())
    }

    /// Slices that reach into the window keep their true times. Only whole steps stay steps.
    pub fn apply(&self, trace: &mut Trace, origin: Nanos) {
        let window = self.window(origin);
        trace.is_cut = self.cuts_time() || trace.source.was_cut;
        let is_unknown =
            |name: &&String| !trace.strings.iter().any(|text| text.eq_ignore_ascii_case(name));
        let unknown = self.drop_categories.iter().filter(is_unknown).count();
        trace.diagnostics.count(Problem::UnknownCategory, unknown);
        if self.cuts_time() || self.drops_kinds() {
            let in_steps = self.steps.is_some().then(|| self.owned_by_listed_steps(trace));
            let dropped = trace.strings.table(|category| {
                self.drop_categories.iter().any(|name| name.eq_ignore_ascii_case(category))
            });
            let on_gpu: Vec<bool> = (trace.tracks.iter())
                .map(|track| {
                    track.kind == TrackKind::Jobs
                        || trace.processes[track.process].device == Device::Gpu
                })
                .collect();
            // In NPKit's JSON a rank's GPU and CPU share a process, and only the category differs.
            let gpu_category = trace.strings.intern("GPU");
            trace.retain(|id, slice| {
                let is_unwanted = dropped[slice.category.index()]
                    || (self.drop_python && slice.kind == Kind::Python)
                    || (self.gpu_only && !on_gpu[id.track()] && slice.category != gpu_category);
                !is_unwanted
                    && window.overlaps(slice.interval())
                    && in_steps.as_ref().is_none_or(|kept| kept[id.track()][id.index()])
            });
        }
        trace.steps.retain(|step| self.keeps_whole(step, origin));
        if self.no_args {
            // A counter is nothing but its args.
            trace
                .slices_mut()
                .filter(|slice| slice.shape != Shape::Sample)
                .for_each(|slice| slice.args = Args::NONE);
        }
    }

    fn owned_by_listed_steps(&self, trace: &mut Trace) -> Vec<Vec<bool>> {
        let listed: Vec<bool> = trace.steps.iter().map(|step| self.is_listed(step)).collect();
        let by_start =
            |slice: &Slice| step_at(&trace.steps, slice.start).is_some_and(|index| listed[index]);
        let mut kept: Vec<Vec<bool>> =
            trace.tracks.iter().map(|track| track.slices.iter().map(by_start).collect()).collect();
        let mut of_no_step = 0;
        let mut previous: Option<SliceId> = None;
        for work in trace.gpu_work() {
            let (track, step) = (work.id.track(), trace.step_by(work, self.by_start));
            let is_kept = step.is_some_and(|index| listed[index]);
            of_no_step += usize::from(step.is_none());
            // An annotation on a stream goes with the first work under it.
            let first = previous
                .replace(work.id)
                .filter(|id| id.track() == track)
                .map_or(0, |id| id.index() + 1);
            let notes = trace.tracks[track].slices[first..work.id.index()]
                .iter()
                .zip(&mut kept[track][first..]);
            notes
                .filter(|(note, _)| note.end() > work.slice.start)
                .for_each(|(_, kept)| *kept = is_kept);
            kept[track][work.id.index()] = is_kept;
        }
        trace.diagnostics.count(Problem::GpuWorkOfNoStep, of_no_step);
        kept
    }
}
