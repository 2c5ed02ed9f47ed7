//! Sums up one run's paths, and says what bounds its steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::results::{
    Bound, EventTime, GpuIdle, IdleReason, PathShare, SegmentKind, StepPath, largest_events,
};
use crate::model::Nanos;

/// What the paths of the compared steps consist of. All times are for one step.
pub struct Makeup {
    pub shares: Vec<PathShare>,
    /// The host's time inside the GPU's runtime.
    pub in_runtime: Nanos,
    /// The time of each kind on each rank.
    pub by_rank: BTreeMap<(SegmentKind, Option<u32>), Nanos>,
}

impl Makeup {
    /// `host_events` and `in_runtime` are sums over `steps`.
    pub fn new(steps: &[&StepPath], host_events: Vec<EventTime>, in_runtime: Nanos) -> Self {
        let per_step = 1.0 / steps.len() as f64;
        let mean = |events: Vec<EventTime>| -> Vec<EventTime> {
            events
                .into_iter()
                .map(|event| EventTime { time_us: event.time_us.times(per_step), ..event })
                .collect()
        };
        let mut by_name: BTreeMap<SegmentKind, BTreeMap<&Arc<str>, Nanos>> = BTreeMap::new();
        let mut by_rank: BTreeMap<_, Nanos> = BTreeMap::new();
        for segment in steps.iter().flat_map(|step| &step.path) {
            *by_name.entry(segment.kind).or_default().entry(&segment.name).or_default() +=
                segment.time_us;
            *by_rank.entry((segment.kind, segment.rank)).or_default() += segment.time_us;
        }
        let total: Nanos = steps.iter().map(|step| step.time_us).sum();
        let mut shares = Vec::new();
        for (kind, names) in by_name {
            let time: Nanos = names.values().copied().sum();
            let named = names.into_iter().filter(|(name, _)| !name.is_empty());
            // Host segments gather short events under one name, so those were summed beforehand.
            let largest = match kind {
                SegmentKind::Host => largest_events(host_events.iter().cloned()),
                _ => largest_events(
                    named.map(|(name, time_us)| EventTime { name: Arc::clone(name), time_us }),
                ),
            };
            shares.push(PathShare {
                kind,
                time_us: time.times(per_step),
                share: time.share_of(total),
                largest: mean(largest),
            });
        }
        shares.sort_by_key(|share| -share.time_us);
        for time in by_rank.values_mut() {
            *time = time.times(per_step);
        }
        Self { shares, in_runtime: in_runtime.times(per_step), by_rank }
    }

    fn of(&self, kinds: &[SegmentKind]) -> impl Iterator<Item = &PathShare> {
        self.shares.iter().filter(|share| kinds.contains(&share.kind))
    }

    pub fn largest(&self, kind: SegmentKind) -> Option<&EventTime> {
        self.shares.iter().find(|share| share.kind == kind)?.largest.first()
    }

    pub fn share(&self, kinds: &[SegmentKind]) -> f64 {
        self.of(kinds).map(|share| share.share).sum()
    }

    pub fn time(&self, kinds: &[SegmentKind]) -> Nanos {
        self.of(kinds).map(|share| share.time_us).sum()
    }

    pub fn bound(&self, gpus: &[&GpuIdle]) -> Bound {
        let candidates = [
            Bound::Unknown,
            Bound::Compute,
            Bound::Copies,
            Bound::Communication,
            Bound::DataLoader,
            Bound::Host,
        ];
        let largest = candidates.into_iter().rev().max_by_key(|&bound| self.time(kinds_of(bound)));
        let largest = largest.expect("there are candidates");
        if largest != Bound::Host || gpus.is_empty() {
            return largest;
        }
        let starving = [IdleReason::Sync, IdleReason::Launching, IdleReason::Host];
        let starved: Nanos = starving.into_iter().map(|reason| idle_for(gpus, reason)).sum();
        let launching = self.in_runtime + self.time(&[SegmentKind::Launch]);
        if idle_for(gpus, IdleReason::Sync).share_of(starved) > 0.5 {
            Bound::Syncs
        } else if launching.share_of(self.time(kinds_of(Bound::Host))) > 0.5 {
            Bound::Launches
        } else {
            Bound::Host
        }
    }
}

/// The parts of a path that count toward a bound.
pub fn kinds_of(bound: Bound) -> &'static [SegmentKind] {
    use SegmentKind::*;
    match bound {
        Bound::Compute => &[Compute, Gap],
        Bound::Copies => &[Copy],
        Bound::Communication => &[Communication],
        Bound::Host | Bound::Launches | Bound::Syncs => &[Host, Launch, Sync],
        Bound::DataLoader => &[DataLoader],
        Bound::Unknown => &[MissingKernels, BeforeCapture, Unexplained],
    }
}

pub fn idle_for(gpus: &[&GpuIdle], reason: IdleReason) -> Nanos {
    let all = gpus.iter().flat_map(|gpu| &gpu.reasons);
    all.filter(|idle| idle.reason == reason).map(|idle| idle.time_us).sum()
}
