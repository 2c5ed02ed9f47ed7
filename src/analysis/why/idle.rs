//! Why a GPU stood idle, and what its host was doing meanwhile.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::graph::{Gap, Graph};
use super::host::Host;
use super::host_chain::HostChain;
use super::profile::Names;
use super::results::{EventTime, GpuIdle, IdleReason, IdleTime, largest_events};
use super::tasks::{Place, Task, Tasks};
use crate::dataset::View;
use crate::model::{Interval, Nanos, Symbol};

/// A GPU that gets its next kernel within this time is starved by the cost of launching, and not
/// by something else that the host does.
const LAUNCH_PACE: Nanos = Nanos::from_micros(100);

/// After a sync, a longer pause than this is due to what the host went on to do.
const REFILL: Nanos = Nanos::from_micros(1000);

#[derive(Default)]
struct Tally {
    reasons: BTreeMap<IdleReason, (Nanos, HashMap<Symbol, Nanos>)>,
    missing: Nanos,
}

impl Tally {
    fn add(&mut self, reason: IdleReason, time: Nanos, event: Option<Symbol>) {
        if time > Nanos::ZERO {
            let (total, events) = self.reasons.entry(reason).or_default();
            *total += time;
            if let Some(event) = event {
                *events.entry(event).or_default() += time;
            }
        }
    }
}

pub fn of_gpus(
    view: View,
    host: &Host,
    tasks: &Tasks,
    chain: &HostChain,
    graph: &Graph,
) -> Vec<GpuIdle> {
    let trace = view.trace;
    let mut by_device: BTreeMap<usize, Vec<(usize, &Task)>> = BTreeMap::new();
    for (index, task) in tasks.all.iter().enumerate() {
        let launched = (task.launched != Nanos::MIN).then_some(task.launched);
        if task.place == Place::Gpu && view.scope.has(task.time, launched, &trace.steps) {
            by_device.entry(trace.device_of(task.slice.track())).or_default().push((index, task));
        }
    }
    let mut names = Names::new(trace);
    let mut gpus = Vec::new();
    for (device, mut work) in by_device {
        work.sort_by_key(|(_, task)| task.time.start);
        let first_start = work[0].1.time.start;
        let mut tally = Tally::default();
        let mut busy_until = first_start;
        for (index, task) in work {
            if task.time.start > busy_until {
                let launched = chain.handed_off[index]
                    .unwrap_or(busy_until)
                    .clamp(busy_until, task.time.start);
                blame_host(
                    view,
                    host,
                    chain,
                    Interval { start: busy_until, end: launched },
                    &mut tally,
                );
                let rest = task.time.start - launched;
                match graph[task.first].gap {
                    Gap::Missing => tally.missing += rest,
                    Gap::Unexplained => tally.add(IdleReason::Unexplained, rest, None),
                    Gap::Launch if launched > busy_until => {
                        tally.add(IdleReason::Launching, rest, None)
                    }
                    Gap::Launch | Gap::Handover => {
                        tally.add(IdleReason::BetweenKernels, rest, None)
                    }
                }
            }
            busy_until = busy_until.max(task.time.end);
        }

        let mut reasons = Vec::new();
        for (reason, (time_us, events)) in tally.reasons {
            let named = events
                .into_iter()
                .map(|(name, time_us)| EventTime { name: names.get(name), time_us });
            reasons.push(IdleTime { reason, time_us, events: largest_events(named) });
        }
        reasons.sort_by_key(|one| -one.time_us);
        gpus.push(GpuIdle {
            run: trace.source.run,
            rank: trace.source.rank,
            device: trace.processes[device].device_name(),
            span_us: busy_until - first_start,
            idle_us: reasons.iter().map(|one| one.time_us).sum(),
            missing_kernels_us: tally.missing,
            reasons,
        });
    }
    gpus
}

/// `starved` is from when the GPU ran out of work to when it was given more.
fn blame_host(view: View, host: &Host, chain: &HostChain, starved: Interval, tally: &mut Tally) {
    if starved.length() == Nanos::ZERO {
        return;
    }
    let trace = view.trace;
    // A host that has just waited for the GPU has nothing queued for it. The call is then to blame
    // for the time that it takes to fill the queue again.
    let waits = &chain.blocked;
    let ended = waits.partition_point(|wait| wait.time.end <= starved.start);
    let sync = waits[..ended].last().filter(|wait| wait.time.end == starved.start);
    let sync_name = sync.map(|wait| {
        let label = host.piece_until(wait.time.end).and_then(|piece| piece.label);
        trace[label.unwrap_or(wait.call)].name
    });
    for piece in host.during(starved) {
        let name = piece.label.map(|label| trace[label].name);
        let time = piece.time.length();
        if piece.is_loading {
            tally.add(IdleReason::DataLoader, time, name);
        } else if sync.is_some() && starved.length() <= REFILL {
            tally.add(IdleReason::Sync, time, sync_name);
        } else if starved.length() <= LAUNCH_PACE {
            tally.add(IdleReason::Launching, time, name);
        } else {
            tally.add(IdleReason::Host, time, name);
        }
    }
}
