//! The host as a chain of nodes. It is cut wherever it hands work off, waits for some, or a step
//! begins or ends.

use std::collections::HashMap;

use super::graph::{Awaited, Graph, NodeId, Work};
use super::host::Host;
use super::tasks::{Place, Task, Tasks};
use crate::model::{Interval, Kind, Nanos, Role, SliceId, Trace};

/// A launch takes microseconds. One that takes this long, with this much work queued, is waiting
/// for room in the queue.
pub const SLOW_LAUNCH: Nanos = Nanos::from_micros(200);
const FULL_QUEUE: usize = 256;
/// A sync returns within this time of the work that it waits for.
const RETURN: Nanos = Nanos::from_micros(1000);
/// A thread that waited for a worker is running again within this time, even on a busy machine.
const WAKE_UP: Nanos = Nanos::from_micros(5000);
/// How many of the tasks that ended last are looked at for the one that a call waited for.
const LOOKBACK: usize = 16;

/// A time when the host could not go on before some tasks had ended.
pub struct Wait {
    pub call: SliceId,
    pub time: Interval,
    awaited: Vec<NodeId>,
}

pub struct HostChain {
    /// Each node by its end, in order.
    ends: Vec<(Nanos, NodeId)>,
    /// The waits that did hold the host up, each until the awaited work ended.
    pub blocked: Vec<Wait>,
    /// For each task, when the host had handed it off.
    pub handed_off: Vec<Option<Nanos>>,
}

impl HostChain {
    /// `cuts` are further moments at which a node must end.
    pub fn new(
        trace: &Trace,
        host: &Host,
        tasks: &Tasks,
        cuts: &[Nanos],
        source: usize,
        graph: &mut Graph,
    ) -> Self {
        let handed_off = hand_off_times(trace, tasks);
        let mut waits = waits_for_gpu(trace, host, tasks);
        waits.extend(waits_for_workers(trace, host, tasks));
        let mut stops: Vec<(Nanos, Option<Wait>)> = Vec::new();
        stops.extend(waits.into_iter().map(|wait| (wait.time.end, Some(wait))));
        stops.extend(handed_off.iter().flatten().chain(cuts).map(|&time| (time, None)));
        stops.sort_by_key(|(time, _)| *time);

        let mut chain = Self { ends: Vec::new(), blocked: Vec::new(), handed_off };
        let Some(first) = stops
            .iter()
            .map(|(time, wait)| wait.as_ref().map_or(*time, |wait| wait.time.start))
            .min()
        else {
            return chain;
        };
        chain.ends.push((first, graph.add_moment(source, first)));
        for (time, wait) in stops {
            match wait {
                Some(wait) => chain.add_wait(trace, wait, source, graph),
                None => chain.work_until(time, source, graph),
            }
        }
        chain
    }

    fn last(&self) -> (Nanos, NodeId) {
        *self.ends.last().expect("a chain starts with a moment")
    }

    fn work_until(&mut self, end: Nanos, source: usize, graph: &mut Graph) {
        let (start, previous) = self.last();
        if start < end {
            let node = graph.add(Work::Host, source, SliceId::new(0, 0), Interval { start, end });
            assert_eq!(node, previous + 1, "host work waits for the node before it");
            self.ends.push((end, node));
        }
    }

    fn add_wait(&mut self, trace: &Trace, wait: Wait, source: usize, graph: &mut Graph) {
        self.work_until(wait.time.start, source, graph);
        let (start, previous) = self.last();
        let node = graph.add(Work::Sync, source, wait.call, Interval { start, end: wait.time.end });
        let awaited: Vec<Awaited> =
            [previous].iter().chain(&wait.awaited).map(|&one| graph.end_of(one)).collect();
        graph.wait(node, &awaited);
        self.ends.push((wait.time.end, node));
        let mut blocked = Interval { start, end: graph[node].ready };
        if trace[wait.call].role == Role::Sync && wait.time.end - blocked.end > RETURN {
            graph.nodes[node as usize].work = Work::Stuck;
            blocked.end = wait.time.end;
        }
        if blocked.length() > Nanos::ZERO {
            self.blocked.push(Wait { time: blocked, ..wait });
        }
    }

    /// The first node that ends at `time`, which must be one of the chain's cuts or hand-offs.
    pub fn node_at(&self, time: Nanos) -> NodeId {
        let (end, node) = self.ends[self.ends.partition_point(|&(end, _)| end < time)];
        assert_eq!(end, time, "the chain was cut there");
        node
    }
}

/// A launch hands off when it returns, or when its first kernel starts if that is sooner.
fn hand_off_times(trace: &Trace, tasks: &Tasks) -> Vec<Option<Nanos>> {
    let mut first_starts: HashMap<SliceId, Nanos, foldhash::fast::RandomState> = HashMap::default();
    for task in &tasks.all {
        if let Some(launch) = task.launch {
            let first = first_starts.entry(launch).or_insert(task.time.start);
            *first = task.time.start.min(*first);
        }
    }
    let hand_off = |task: &Task| match task.launch {
        Some(launch) if is_blocking_copy(trace, task) => Some(trace[launch].start),
        Some(launch) => Some(first_starts[&launch].clamp(trace[launch].start, trace[launch].end())),
        None if task.place == Place::Worker => Some(task.launched),
        None => None,
    };
    tasks.all.iter().map(hand_off).collect()
}

/// A copy to the host returns when it is done. One from pageable memory returns a little sooner,
/// but it too waits for its turn on the stream.
pub fn is_blocking_copy(trace: &Trace, task: &Task) -> bool {
    let Some(launch) = task.launch else { return false };
    let call = &trace[launch];
    if trace[task.slice].role != Role::Copy || call.role == Role::GraphLaunch {
        return false;
    }
    let waited_for_turn =
        call.start + SLOW_LAUNCH < task.time.start && task.time.start < call.end();
    waited_for_turn || call.interval().encloses(task.time)
}

fn waits_for_gpu(trace: &Trace, host: &Host, tasks: &Tasks) -> Vec<Wait> {
    let mut waits = Vec::new();
    for task in tasks.all.iter().filter(|task| is_blocking_copy(trace, task)) {
        let call = task.launch.expect("a blocking copy has a launch");
        if host.tracks.contains(&call.track()) {
            waits.push(Wait { call, time: trace[call].interval(), awaited: vec![task.last] });
        }
    }
    for &track in &host.tracks {
        for (index, call) in trace.tracks[track].slices.iter().enumerate() {
            if call.kind != Kind::RuntimeCall {
                continue;
            }
            let waits_for_room =
                call.length > SLOW_LAUNCH && tasks.queued_at(call.start) >= FULL_QUEUE;
            if !matches!(call.role, Role::Sync | Role::Freeing) && !waits_for_room {
                continue;
            }
            // A call does not say what it waits for. Work that ended before the call began still
            // matters, since it would hold up a host that had got there sooner.
            let mut ended = tasks.ended_by(call.end()).take(LOOKBACK);
            let task = ended.find(|task| task.place == Place::Gpu && task.launched < call.start);
            waits.push(Wait {
                call: SliceId::new(track, index),
                time: call.interval(),
                awaited: task.iter().map(|task| task.last).collect(),
            });
        }
    }
    waits
}

/// Nothing records a wait for gloo. It shows as a stretch in which the host does nothing that is
/// recorded, a call ends, and the host soon goes on.
fn waits_for_workers(trace: &Trace, host: &Host, tasks: &Tasks) -> Vec<Wait> {
    let mut waits: Vec<Wait> = Vec::new();
    let mut calls: Vec<&Task> =
        tasks.all.iter().filter(|task| task.place == Place::Worker).collect();
    calls.sort_by_key(|task| task.time.end);
    for task in calls {
        let explained_until = waits.last().map_or(Nanos::MIN, |wait| wait.time.end);
        let moment = woken_early(host, task, explained_until).unwrap_or(task.time.end);
        let quiet = host.quiet_around(moment);
        let innermost = host.piece_until(moment).and_then(|piece| piece.innermost);
        let role = innermost.map(|id| trace[id].role);
        let start = quiet.start.max(task.launched).min(task.time.end);
        let end = if host.tracks.contains(&task.slice.track()) {
            // A send or a receive is recorded on the thread that waits for it.
            task.time.end
        } else if matches!(role, Some(Role::Compute | Role::Sleeping)) {
            continue;
        } else if quiet.end - task.time.end <= WAKE_UP.max(task.time.end - start) {
            quiet.end
        } else {
            continue;
        };
        match waits.last_mut() {
            Some(wait) if wait.time.end == end => wait.awaited.push(task.last),
            _ => waits.push(Wait {
                call: task.slice,
                time: Interval { start, end },
                awaited: vec![task.last],
            }),
        }
    }
    waits
}

/// A worker wakes the host first and ends its own record then, so a long wait can end a little
/// before the call does. Returns the end of such a wait, if it is later than `explained_until`.
fn woken_early(host: &Host, task: &Task, explained_until: Nanos) -> Option<Nanos> {
    let start = (task.time.end - WAKE_UP).max(explained_until);
    let first = host.during(Interval { start, end: task.time.end.max(start) }).next()?;
    let quiet = host.quiet_around(first.time.end);
    let waited = quiet.end - quiet.start.max(task.time.start);
    let is_early =
        quiet.end < task.time.end && waited > (task.time.end - quiet.end).times(10.0).max(WAKE_UP);
    is_early.then_some(quiet.end)
}
