//! Finds a suspect's events in its trace, and works out what each node would save without it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::graph::{NodeId, Saving, Work};
use super::host::{Host, is_own_event};
use super::profile::{Names, blamable_events, task_name};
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

    // The suspect is these events, or else all the host's time outside them.
    let mut events = Vec::new();
    if suspect.name.is_some() {
        events = events_of_touched_steps(trace, host, web, suspect);
    }
    if suspect.is_one_event() {
        events.retain(|&id| is_named[trace[id].name.index()]);
        if let Some(&longest) = events.iter().max_by_key(|&&id| trace[id].length) {
            describe_stack(trace, longest, remedy);
        }
    }
    let events = Cover::new(events.iter().map(|&id| trace[id].interval()).collect());

    let mut shares = vec![Vec::new(); steps.len()];
    for id in joint.nodes.clone().filter(|&id: &NodeId| web.graph[id].work == Work::Host) {
        let time = web.graph[id].time().shifted(-joint.shift);
        let inside = events.length_within(time);
        let share = if suspect.is_one_event() { inside } else { time.length() - inside };
        if let Some(step) = step_at(time.start)
            && share > Nanos::ZERO
        {
            shares[step].push((id, share));
        }
    }
    shares
}

/// The host's events that could be blamed, in the steps that the suspect touches.
fn events_of_touched_steps(
    trace: &Trace,
    host: &Host,
    web: &Web,
    suspect: &Suspect,
) -> Vec<SliceId> {
    let mut touched = BTreeSet::new();
    for &(step, _) in &suspect.steps {
        touched.extend(web.steps[step].parts[suspect.rank]);
    }
    let mut events = Vec::new();
    for (place, &track) in host.tracks.iter().enumerate() {
        for &step in &touched {
            let time = web.ranks[suspect.rank].steps[step].on_host;
            for event in blamable_events(&trace.tracks[track].slices, time, place == 0) {
                events.push(SliceId::new(track, event.index));
            }
        }
    }
    events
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
