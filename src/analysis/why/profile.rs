//! How long each host event and each kernel took in each step, for comparing ranks and steps.

use std::sync::Arc;

use super::host::{Host, is_own_event};
use super::host_chain::HostChain;
use super::path::NO_EVENT;
use super::rank::RankStep;
use super::tasks::{Place, Tasks};
use crate::input::torch;
use crate::limits;
use crate::model::{Cover, Interval, Nanos, Role, Slice, Symbol, Trace};

/// What takes less than this share of a step cannot explain a delay that matters.
const NOTABLE_SHARE: f64 = 0.002;

#[derive(Default)]
pub struct StepProfile {
    /// The host's time, less what it spent blocked on a GPU or on a peer.
    pub host_time: Nanos,
    /// Both are sorted by name. An event's time includes that of the events inside it. The time
    /// between the host's events counts as one more, named [`NO_EVENT`].
    pub host_events: Vec<Total>,
    pub kernels: Vec<Total>,
}

#[derive(Clone)]
pub struct Total {
    pub name: Arc<str>,
    pub time: Nanos,
    pub count: u32,
    /// How many events were around it, at most.
    pub depth: u32,
}

pub fn find<'t>(totals: &'t [Total], name: &str) -> Option<&'t Total> {
    Some(&totals[totals.binary_search_by(|total| (*total.name).cmp(name)).ok()?])
}

/// Each text of a trace, made once and then shared.
pub struct Names<'a> {
    trace: &'a Trace,
    made: Vec<Option<Arc<str>>>,
}

impl<'a> Names<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, made: trace.strings.table(|_| None) }
    }

    pub fn get(&mut self, symbol: Symbol) -> Arc<str> {
        let make = || torch::without_address(&self.trace.strings[symbol]).into();
        Arc::clone(self.made[symbol.index()].get_or_insert_with(make))
    }
}

/// A job's name holds its number, so jobs are compared by their type.
pub fn task_name(slice: &Slice) -> Symbol {
    if slice.job_step().is_some() { slice.category } else { slice.name }
}

/// A host event that a delay could be put down to.
pub struct Blamable {
    /// Its place on its track.
    pub index: usize,
    /// How many such events are around it.
    pub depth: usize,
}

/// Those of a thread's events that start within `step`.
///
/// For a `sleep` or a wait it is the caller that tells. But the training loop's own frame began
/// before the step, so one that the loop calls directly has to stand for itself. A helper's waits
/// never do, since they are how it idles.
pub fn blamable_events(slices: &[Slice], step: Interval, is_main_thread: bool) -> Vec<Blamable> {
    let mut events = Vec::new();
    let mut open_ends: Vec<Nanos> = Vec::new();
    let first = slices.partition_point(|slice| slice.start < step.start);
    let end = slices.partition_point(|slice| slice.start < step.end);
    for (index, slice) in slices.iter().enumerate().take(end).skip(first) {
        if !is_own_event(slice) {
            continue;
        }
        while open_ends.pop_if(|end| *end <= slice.start).is_some() {}
        let only_waits = matches!(slice.role, Role::Waiting | Role::Sleeping);
        if !only_waits || (is_main_thread && open_ends.is_empty()) {
            events.push(Blamable { index, depth: open_ends.len() });
            open_ends.push(slice.end());
        }
    }
    events
}

/// The stretches that the events cover, without those that lie inside the one before.
fn outermost_times(slices: &[Slice], events: &[Blamable]) -> Vec<Interval> {
    let mut times: Vec<Interval> = Vec::new();
    for event in events {
        let time = slices[event.index].interval();
        if times.last().is_none_or(|outer| !outer.encloses(time)) {
            times.push(time);
        }
    }
    times
}

/// Sums by name, for one step after the other.
struct Tally {
    /// By symbol.
    sums: Vec<Sum>,
    used: Vec<Symbol>,
}

#[derive(Clone, Copy)]
struct Sum {
    time: Nanos,
    count: u32,
    depth: u32,
    /// The end of the last event that was counted.
    until: Nanos,
}

impl Tally {
    const EMPTY: Sum = Sum { time: Nanos::ZERO, count: 0, depth: 0, until: Nanos::MIN };

    fn new(trace: &Trace) -> Self {
        Self { sums: trace.strings.table(|_| Self::EMPTY), used: Vec::new() }
    }

    fn counted_until(&self, name: Symbol) -> Nanos {
        self.sums[name.index()].until
    }

    fn add(&mut self, name: Symbol, time: Nanos, depth: usize, end: Nanos) {
        let sum = &mut self.sums[name.index()];
        if sum.count == 0 {
            self.used.push(name);
        }
        sum.time += time;
        sum.count += 1;
        sum.depth = sum.depth.max(depth as u32);
        sum.until = end;
    }

    /// The notable totals. It leaves the tally empty.
    fn take(&mut self, step: &RankStep, names: &mut Names) -> Vec<Total> {
        let least = step.time.length().times(NOTABLE_SHARE);
        let mut totals = Vec::new();
        for name in self.used.drain(..) {
            let Sum { time, count, depth, .. } =
                std::mem::replace(&mut self.sums[name.index()], Self::EMPTY);
            if time >= least {
                totals.push(Total { name: names.get(name), time, count, depth });
            }
        }
        totals.sort_by(|a, b| a.name.cmp(&b.name));
        // Names that differed only in an address are now equal.
        totals.dedup_by(|later, first| {
            let is_same = later.name == first.name;
            if is_same {
                first.time += later.time;
                first.count += later.count;
            }
            is_same
        });
        totals
    }
}

pub fn fill(trace: &Trace, host: &Host, tasks: &Tasks, chain: &HostChain, steps: &mut [RankStep]) {
    let mut names = Names::new(trace);
    let mut tally = Tally::new(trace);
    if !host.tracks.is_empty() {
        fill_host(trace, host, chain, steps, &mut names, &mut tally);
    }

    let mut compute: Vec<_> = tasks
        .all
        .iter()
        .filter(|task| !task.is_communication && task.place != Place::Worker)
        .collect();
    compute.sort_by_key(|task| task.step);
    for of_step in compute.chunk_by(|a, b| a.step == b.step) {
        let Some(index) = of_step[0].step else { continue };
        for task in of_step {
            tally.add(task_name(&trace[task.slice]), task.time.length(), 0, task.time.end);
        }
        steps[index].profile.kernels = tally.take(&steps[index], &mut names);
    }
}

fn fill_host(
    trace: &Trace,
    host: &Host,
    chain: &HostChain,
    steps: &mut [RankStep],
    names: &mut Names,
    tally: &mut Tally,
) {
    let blocked = Cover::new(chain.blocked.iter().map(|wait| wait.time).collect());
    let no_event: Arc<str> = NO_EVENT.into();
    for step in steps {
        step.profile.host_time = step.on_host.length() - blocked.length_within(step.on_host);
        let mut covered = Vec::new();
        for (place, &track) in host.tracks.iter().enumerate() {
            let slices = &trace.tracks[track].slices;
            let events = blamable_events(slices, step.on_host, place == 0);
            // A helper's events are inside whatever the main thread has open.
            let base_depth = if place == 0 { 0 } else { limits::CALL_DEPTH };
            tally_thread(slices, &events, step.on_host.end, base_depth, &blocked, tally);
            covered.extend(outermost_times(slices, &events));
        }
        let mut totals = tally.take(step, names);
        let time = time_between(covered, step.on_host, &blocked);
        let place = totals.partition_point(|total| total.name < no_event);
        totals.insert(place, Total { name: Arc::clone(&no_event), time, count: 1, depth: 0 });
        step.profile.host_events = totals;
    }
}

/// Counts the events up to the step's end.
fn tally_thread(
    slices: &[Slice],
    events: &[Blamable],
    step_end: Nanos,
    base_depth: usize,
    blocked: &Cover,
    tally: &mut Tally,
) {
    for event in events {
        let slice = &slices[event.index];
        // A function that calls itself must not count twice.
        if slice.start >= tally.counted_until(slice.name) {
            let time = Interval { start: slice.start, end: slice.end().min(step_end) };
            let own = time.length() - blocked.length_within(time);
            tally.add(slice.name, own, base_depth + event.depth, time.end);
        }
    }
}

/// How long the host was neither in one of the `covered` stretches nor blocked.
fn time_between(mut covered: Vec<Interval>, step: Interval, blocked: &Cover) -> Nanos {
    covered.push(Interval { start: step.end, end: step.end });
    covered.sort();
    let mut total = Nanos::ZERO;
    let mut now = step.start;
    for time in covered {
        if now < time.start {
            let gap = Interval { start: now, end: time.start };
            total += gap.length() - blocked.length_within(gap);
        }
        now = now.max(time.end);
    }
    total
}
