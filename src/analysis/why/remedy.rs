//! Finds a suspect's events in its trace, and works out what each node would save without it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::graph::{NodeId, Saving, Work};
use super::host::{Host, is_own_event};
use super::path::NO_EVENT;
use super::profile::{Names, blamable_events, outermost_times, task_name};
use super::results::Where;
use super::suspects::Suspect;
use super::web::Web;
use crate::input::torch;
use crate::model::{Cover, Nanos, Role, SliceId, Trace, step_at};

#[derive(Default)]
pub struct Remedy {
    pub savings: Vec<Saving>,
    /// The events around the longest of the suspect's, and that one, outermost first.
    pub stack: Vec<Arc<str>>,
    pub is_under_loader: bool,
}

pub fn find(trace: &Trace, host: &Host, web: &Web, suspect: &Suspect) -> Remedy {
    let is_named = trace.strings.table(|text| {
        suspect.name.as_ref().is_none_or(|name| torch::without_address(text) == **name)
    });
    let mut remedy = Remedy::default();
    // For each of the rank's steps, the nodes that hold some of the suspect, and how much.
    let shares = match suspect.place {
        Where::Host => host_shares(trace, host, web, suspect, &is_named, &mut remedy),
        _ => gpu_shares(trace, web, suspect, &is_named),
    };
    for &(step, excess) in &suspect.steps {
        let own_index =
            web.steps[step].parts[suspect.rank].expect("a suspect's steps are its rank's");
        let total: Nanos = shares[own_index].iter().map(|&(_, share)| share).sum();
        let factor = excess.share_of(total).min(1.0);
        remedy
            .savings
            .extend(shares[own_index].iter().map(|&(node, share)| (node, share.times(factor))));
    }
    remedy
}

fn gpu_shares(trace: &Trace, web: &Web, suspect: &Suspect, is_named: &[bool]) -> Vec<Vec<Saving>> {
    let mut shares = vec![Vec::new(); web.ranks[suspect.rank].steps.len()];
    for id in web.joints[suspect.rank].nodes.clone() {
        let node = &web.graph[id];
        if !matches!(node.work, Work::Compute | Work::Copy)
            || !is_named[task_name(&trace[node.slice]).index()]
        {
            continue;
        }
        let launch = trace.launch_of(node.slice);
        let launched = trace[launch.unwrap_or(node.slice)].start;
        let step = if trace.steps.is_empty() { Some(0) } else { step_at(&trace.steps, launched) };
        if let Some(step) = step
            && (launch.is_some() || !trace.records_launches)
        {
            shares[step].push((id, node.time().length()));
        }
    }
    shares
}

fn host_shares(
    trace: &Trace,
    host: &Host,
    web: &Web,
    suspect: &Suspect,
    is_named: &[bool],
    remedy: &mut Remedy,
) -> Vec<Vec<Saving>> {
    let steps = &web.ranks[suspect.rank].steps;
    let joint = &web.joints[suspect.rank];
    let step_at = |time: Nanos| {
        let index = steps.partition_point(|step| step.on_host.start <= time).checked_sub(1)?;
        (time < steps[index].on_host.end).then_some(index)
    };

    let is_between_events = suspect.name.as_deref() == Some(NO_EVENT);
    // The suspect's events, or those that it lies between.
    let mut times = Vec::new();
    if suspect.name.is_some() {
        let touched: BTreeSet<usize> = (suspect.steps.iter())
            .filter_map(|&(step, _)| web.steps[step].parts[suspect.rank])
            .collect();
        let mut instances: Vec<SliceId> = Vec::new();
        for (place, &track) in host.tracks.iter().enumerate() {
            let slices = &trace.tracks[track].slices;
            for &step in &touched {
                let events = blamable_events(slices, steps[step].on_host, place == 0);
                if is_between_events {
                    times.extend(outermost_times(slices, &events));
                    continue;
                }
                for event in events {
                    if is_named[slices[event.index].name.index()] {
                        instances.push(SliceId::new(track, event.index));
                        times.push(slices[event.index].interval());
                    }
                }
            }
        }
        if let Some(&longest) = instances.iter().max_by_key(|&&id| trace[id].length) {
            describe_stack(trace, longest, remedy);
        }
    }
    let events = Cover::new(times);

    let mut shares = vec![Vec::new(); steps.len()];
    for id in joint.nodes.clone().filter(|&id: &NodeId| web.graph[id].work == Work::Host) {
        let time = web.graph[id].time().shifted(-joint.shift);
        let share = if suspect.name.is_none() || is_between_events {
            time.length() - events.length_within(time)
        } else {
            events.length_within(time)
        };
        if let Some(step) = step_at(time.start)
            && share > Nanos::ZERO
        {
            shares[step].push((id, share));
        }
    }
    shares
}

fn describe_stack(trace: &Trace, event: SliceId, remedy: &mut Remedy) {
    let mut names = Names::new(trace);
    for slice in &trace.tracks[event.track()].slices[..=event.index()] {
        if is_own_event(slice) && slice.interval().encloses(trace[event].interval()) {
            remedy.stack.push(names.get(slice.name));
            remedy.is_under_loader |=
                slice.role == Role::DataLoading && trace[event].role != Role::DataLoading;
        }
    }
}
