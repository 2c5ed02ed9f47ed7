//! What each task waits for: its launch, the task before it, and tasks on other streams.
//!
//! Few traces record which stream waits for which. PyTorch's habits and the times must tell:
//! a collective waits for the compute launched before it, compute after a wait call waits for what
//! was launched elsewhere before that call, and a kernel that starts just as another ends, long
//! after it could have, was waiting for that one.

use std::collections::{HashMap, VecDeque};

use super::graph::{Awaited, Gap, Graph, Node};
use super::host_chain::{HostChain, is_blocking_copy};
use super::tasks::{Place, Task, Tasks};
use crate::input::torch;
use crate::model::{Kind, Nanos, Role, Trace, TrackKind};

/// A kernel starts within this time of what it waits for on its own stream.
const PROMPT: Nanos = Nanos::from_micros(10);
/// And within this time of what it waits for on another.
const ACROSS_STREAMS: Nanos = Nanos::from_micros(30);
/// A longer gap than this is no latency.
const LATENCY: Nanos = Nanos::from_micros(100);
/// A GPU never rests this long while it has work that could run.
const HOLE: Nanos = Nanos::from_micros(1000);
/// How many tasks are looked at in each search, and on how many streams.
const LOOKBACK: usize = 8;
const MOST_STREAMS: usize = 64;

/// From `at` on, a stream's new work waits for what `on_track` had been given before `recorded_at`.
struct RecordedWait {
    at: Nanos,
    on_track: usize,
    recorded_at: Nanos,
}

pub fn link_tasks(trace: &Trace, tasks: &Tasks, chain: &HostChain, graph: &mut Graph) {
    let mut recorded = recorded_waits(trace);
    let has_records = !recorded.is_empty();
    let mut wait_calls = wait_calls(trace).into_iter().peekable();
    let mut unclaimed_waits: Vec<Nanos> = Vec::new();
    let mut awaited: Vec<Awaited> = Vec::new();
    let mut gaps: Vec<(&Task, Gap)> = Vec::new();
    for (index, task) in tasks.in_launch_order() {
        let mut others: Vec<&Task> = Vec::new();
        while let Some(call) = wait_calls.next_if(|&call| call < task.launched) {
            unclaimed_waits.push(call);
        }
        if task.launch.is_none() {
            // Neither records nor habits say anything about it.
        } else if has_records {
            let pending = recorded.entry(task.slice.track()).or_default();
            while let Some(wait) = pending.pop_front_if(|wait| wait.at < task.launched) {
                others.extend(tasks.launched_before(wait.on_track, wait.recorded_at).next());
            }
            others.retain(|other| other.time.end <= task.time.start);
        } else if task.is_communication && !is_replayed(trace, task) {
            // The latest wait call was this collective's own.
            if unclaimed_waits.pop().is_some() {
                others.extend(compute_before(trace, tasks, task));
            }
        } else if let Some(&call) = unclaimed_waits.last() {
            unclaimed_waits.clear();
            others.extend(finished_elsewhere(trace, tasks, task, call));
        }

        awaited.clear();
        awaited.extend(
            tasks.previous(index).into_iter().chain(others).map(|other| graph.end_of(other.last)),
        );
        let launch = chain.handed_off[index].map(|time| chain.node_at(time));
        awaited.extend(launch.map(|node| graph.end_of(node)));
        let ready = awaited.iter().map(|one| one.until).max().unwrap_or(Nanos::MIN);
        if task.place == Place::Gpu && task.time.start - ready > PROMPT {
            let just_ended = ended_just_before(tasks, task).filter(|other| other.time.end > ready);
            awaited.extend(just_ended.map(|other| graph.end_of(other.last)));
        }
        graph.wait(task.first, &awaited);

        let waited_for_launch = launch.is_some() && graph.held_up_by(task.first) == launch;
        gaps.push((task, gap_before(trace, tasks, task, &graph[task.first], waited_for_launch)));
    }

    // A profiler that lost long stretches of a graph lost short ones too.
    let loses_kernels =
        gaps.iter().any(|&(task, gap)| gap == Gap::Missing && is_replayed(trace, task));
    for (task, gap) in gaps {
        let may_be_in_graph = task.launch.is_none() || is_replayed(trace, task);
        let is_lost = loses_kernels && gap == Gap::Unexplained && may_be_in_graph;
        graph.set_gap(task.first, if is_lost { Gap::Missing } else { gap });
    }
}

fn is_replayed(trace: &Trace, task: &Task) -> bool {
    task.launch.is_some_and(|launch| trace[launch].role == Role::GraphLaunch)
}

/// Why a task did not start as soon as all that it is known to wait for had ended.
fn gap_before(
    trace: &Trace,
    tasks: &Tasks,
    task: &Task,
    node: &Node,
    waited_for_launch: bool,
) -> Gap {
    match task.place {
        // A stage's gaps are settled once its neighbours are known.
        Place::Stage => return Gap::Handover,
        Place::Worker => return Gap::Launch,
        Place::Gpu => {}
    }
    let length = node.start - node.ready;
    if length <= LATENCY {
        return if waited_for_launch { Gap::Launch } else { Gap::Handover };
    }
    let last_end = tasks.ended_by(node.start).next().map(|other| other.time.end);
    // The first copy of a capture may wait its turn behind kernels that were launched before that.
    let is_behind_earlier_work = last_end.is_none() && is_blocking_copy(trace, task);
    let is_still_launching =
        task.launch.is_some_and(|call| trace[call].end() + LATENCY >= node.start);
    if is_still_launching && !is_behind_earlier_work {
        // The launch of a large graph hands its kernels over bit by bit.
        if length < HOLE || (waited_for_launch && !is_replayed(trace, task)) {
            return Gap::Launch;
        }
    }
    // If other work ended in the gap, the GPU was busy, and the wait is only not understood.
    let is_blank = last_end.is_none_or(|end| node.start - end >= length.times(0.5));
    let was_queued = task.launch.is_some();
    if length >= HOLE && (is_replayed(trace, task) || (was_queued && is_blank)) {
        Gap::Missing
    } else {
        Gap::Unexplained
    }
}

/// The starts of the calls that make a stream wait, in order.
fn wait_calls(trace: &Trace) -> Vec<Nanos> {
    let calls = trace
        .slices()
        .filter(|slice| slice.kind == Kind::RuntimeCall && slice.role == Role::StreamWait);
    let mut starts: Vec<Nanos> = calls.map(|call| call.start).collect();
    starts.sort_unstable();
    starts
}

/// By the track that waits, in order.
fn recorded_waits(trace: &Trace) -> HashMap<usize, VecDeque<RecordedWait>> {
    let mut waits: HashMap<usize, VecDeque<RecordedWait>> = HashMap::new();
    let on_gpu = trace.slices_on(|track| track.kind == TrackKind::Stream);
    let notes: Vec<_> = on_gpu.filter(|(_, slice)| slice.role == Role::StreamWait).collect();
    if notes.is_empty() {
        return waits;
    }
    let calls = trace.slices().filter(|slice| slice.kind == Kind::RuntimeCall);
    let call_starts: HashMap<u64, Nanos> = calls.map(|call| (call.key, call.start)).collect();
    let mut streams = HashMap::new();
    for (index, track) in trace.tracks.iter().enumerate() {
        streams.insert((track.process, track.id.as_str()), index);
    }
    for (id, note) in notes {
        let Some(wait) = torch::stream_wait(&trace.args[note.args]) else { continue };
        let process = trace.tracks[id.track()].process;
        if let Some(&track) = streams.get(&(process, &*wait.stream))
            && let Some(&on_track) = streams.get(&(process, &*wait.on_stream))
            && let Some(&at) = call_starts.get(&wait.call)
            && let Some(&recorded_at) = call_starts.get(&wait.record_call)
        {
            waits.entry(track).or_default().push_back(RecordedWait { at, on_track, recorded_at });
        }
    }
    for of_track in waits.values_mut() {
        of_track.make_contiguous().sort_by_key(|wait| wait.at);
    }
    waits
}

/// The other streams of a task's GPU.
fn other_streams(trace: &Trace, tasks: &Tasks, task: &Task) -> impl Iterator<Item = usize> {
    let own = task.slice.track();
    let device = trace.device_of(own);
    tasks
        .tracks()
        .take(MOST_STREAMS)
        .filter(move |&track| track != own && trace.device_of(track) == device)
}

/// The compute that was launched last before a collective, and was done when that started.
fn compute_before<'t>(trace: &Trace, tasks: &'t Tasks, task: &Task) -> Option<&'t Task> {
    let latest = other_streams(trace, tasks, task)
        .filter_map(|track| tasks.launched_before(track, task.launched).next());
    let done = latest.filter(|other| !other.is_communication && other.time.end <= task.time.start);
    done.max_by_key(|other| other.launched)
}

/// Of the work that other streams had been given before a wait `call`, and that was done when
/// `task` started, the newest.
fn finished_elsewhere<'t>(
    trace: &Trace,
    tasks: &'t Tasks,
    task: &Task,
    call: Nanos,
) -> Option<&'t Task> {
    let finished = other_streams(trace, tasks, task).filter_map(|track| {
        tasks
            .launched_before(track, call)
            .take(LOOKBACK)
            .find(|other| other.time.end <= task.time.start)
    });
    finished.max_by_key(|other| other.launched)
}

fn ended_just_before<'t>(tasks: &'t Tasks, task: &Task) -> Option<&'t Task> {
    let recent = tasks.ended_by(task.time.start).take(LOOKBACK);
    recent
        .take_while(|other| task.time.start - other.time.end <= ACROSS_STREAMS)
        .find(|other| other.slice.track() != task.slice.track() && other.launched <= task.launched)
}
