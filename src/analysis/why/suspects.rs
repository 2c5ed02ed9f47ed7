//! Finds what takes longer on one rank, link or step than on its peers.
//!
//! Time that a rank spends blocked on another is in none of the lengths compared here. A victim
//! therefore never stands out, and what is found is the origin. Whether it costs anything is for
//! the replay to say.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::path::NO_EVENT;
use super::profile::{StepProfile, Total, find};
use super::results::Where;
use super::web::Web;
use crate::analysis::statistics::noise;
use crate::dataset::Dataset;
use crate::model::{CollectiveKind, Nanos, step_at};

/// A steady excess must be this share of a step. With too few steps to know their noise, more.
pub const STEADY_SHARE: f64 = 0.02;
const UNCONFIRMED_SHARE: f64 = 0.1;
pub const FEWEST_STEPS: usize = 3;
/// How many standard errors a steady excess must have, and how many deviations a pause.
const STEADY_CONFIDENCE: f64 = 4.0;
const PAUSE_CONFIDENCE: f64 = 6.0;
/// A pause must be this share of a usual step. If no peer shows that the step itself was usual, more.
const PAUSE_SHARE: f64 = 0.1;
const SHARED_PAUSE_SHARE: f64 = 0.25;
/// An event or a kernel is named if it accounts for this share of the excess.
const NAMED_SHARE: f64 = 0.6;
/// A GPU is slow at everything if its other kernels take this much longer too.
const SLOW_RATIO: f64 = 1.05;
/// A median over more peers than this is no better.
const MOST_PEERS: usize = 16;
/// Each fault is looked up in its trace and replayed, so only so many are followed up.
const MOST_FAULTS: usize = 16;

pub struct Suspect {
    /// An index into the web's ranks.
    pub rank: usize,
    pub place: Where,
    /// `None` if the host or the GPU is slow at everything, and [`NO_EVENT`] if the host is slow
    /// between its events.
    pub name: Option<Arc<str>>,
    pub is_steady: bool,
    /// Indexes into the web's steps, each with the excess there.
    pub steps: Vec<(usize, Nanos)>,
    /// What it takes in those steps on average, and what it should.
    pub own: Nanos,
    pub typical: Nanos,
}

impl Suspect {
    pub fn is_one_event(&self) -> bool {
        self.name.as_deref().is_some_and(|name| name != NO_EVENT)
    }
}

/// One rank in one step, with what it is compared to.
struct Comparison<'w> {
    step: usize,
    own: &'w StepProfile,
    others: Vec<&'w StepProfile>,
}

impl Comparison<'_> {
    fn median(&self, of: impl Fn(&StepProfile) -> Option<Nanos>) -> Option<Nanos> {
        let mut values: Vec<Nanos> = self.others.iter().filter_map(|other| of(other)).collect();
        (!values.is_empty()).then(|| Nanos::median(&mut values))
    }

    fn host_excess(&self) -> Nanos {
        self.own.host_time
            - self.median(|other| Some(other.host_time)).unwrap_or(self.own.host_time)
    }

    /// What the others take for an event. It is 0 if they do not have it.
    fn typical_event(&self, event: &Total) -> Nanos {
        let time_of = |other: &StepProfile| {
            Some(find(&other.host_events, &event.name).map_or(Nanos::ZERO, |total| total.time))
        };
        self.median(time_of).unwrap_or(event.time)
    }

    /// What the others take for as many calls of a kernel. One that they never run is as it is.
    fn typical_kernel(&self, kernel: &Total) -> Nanos {
        let time_of = |other: &StepProfile| {
            let total = find(&other.kernels, &kernel.name)?;
            Some(total.time.times(f64::from(kernel.count) / f64::from(total.count)))
        };
        self.median(time_of).unwrap_or(kernel.time)
    }

    fn gpu_excess(&self) -> Nanos {
        self.own.kernels.iter().map(|kernel| kernel.time - self.typical_kernel(kernel)).sum()
    }
}

/// What one name took over some steps.
#[derive(Default)]
struct Account {
    own: Nanos,
    typical: Nanos,
    depth: u32,
    by_step: Vec<(usize, Nanos)>,
}

impl Account {
    fn excess(&self) -> Nanos {
        self.own - self.typical
    }

    fn add(&mut self, step: usize, own: Nanos, typical: Nanos) {
        self.own += own;
        self.typical += typical;
        self.by_step.push((step, own - typical));
    }

    fn into_suspect(
        mut self,
        rank: usize,
        place: Where,
        name: Option<Arc<str>>,
        is_steady: bool,
    ) -> Suspect {
        let per_step = 1.0 / self.by_step.len() as f64;
        self.by_step.retain(|&(_, excess)| excess > Nanos::ZERO);
        let own = self.own.times(per_step);
        Suspect {
            rank,
            place,
            name,
            is_steady,
            steps: self.by_step,
            own,
            typical: self.typical.times(per_step),
        }
    }
}

pub fn find_suspects(web: &Web, dataset: &Dataset) -> Vec<Suspect> {
    let mut lengths: Vec<Nanos> = web.samples().map(|(_, step)| step.time.length()).collect();
    let usual_step = Nanos::median(&mut lengths);
    let with_peers: Vec<Vec<Comparison>> = peers_of_each(web, dataset)
        .iter()
        .enumerate()
        .map(|(rank, peers)| against_peers(web, rank, peers))
        .collect();

    let mut suspects = Vec::new();
    for place in [Where::Host, Where::Gpu] {
        let excess = |one: &Comparison| {
            if place == Where::Host { one.host_excess() } else { one.gpu_excess() }
        };
        let excesses: Vec<Vec<Nanos>> =
            with_peers.iter().map(|steps| steps.iter().map(excess).collect()).collect();
        let deviation = step_to_step_noise(&excesses);
        let least_pause = usual_step.times(PAUSE_SHARE).max(deviation.times(PAUSE_CONFIDENCE));
        for (rank, (steps, excesses)) in with_peers.iter().zip(&excesses).enumerate() {
            let usual = Nanos::median(&mut excesses.clone());
            let chosen = |is_chosen: &dyn Fn(Nanos) -> bool| -> Vec<&Comparison> {
                steps
                    .iter()
                    .zip(excesses)
                    .filter(|(_, excess)| is_chosen(**excess))
                    .map(|(step, _)| step)
                    .collect()
            };
            let is_pause = |excess: Nanos| {
                steps.len() >= FEWEST_STEPS && excess - usual.max(Nanos::ZERO) >= least_pause
            };
            let least_steady = if steps.len() >= FEWEST_STEPS {
                usual_step
                    .times(STEADY_SHARE)
                    .max(deviation.times(STEADY_CONFIDENCE / (steps.len() as f64).sqrt()))
            } else {
                usual_step.times(UNCONFIRMED_SHARE)
            };
            if usual >= least_steady.max(Nanos::new(1)) {
                let touched = chosen(&|excess| excess >= usual.times(0.3) && !is_pause(excess));
                suspects.extend(describe(rank, place, &touched, true));
            }
            let paused = chosen(&is_pause);
            match place {
                Where::Host => suspects.extend(host_pauses(web, rank, &paused)),
                _ => suspects.extend(describe(rank, place, &paused, false)),
            }
        }
    }
    suspects.retain(|suspect| !suspect.steps.is_empty());
    keep_largest_faults(&mut suspects);
    suspects
}

/// A fault is one name in one place, on however many ranks.
fn keep_largest_faults(suspects: &mut Vec<Suspect>) {
    suspects.sort_by_cached_key(|suspect| {
        -suspect.steps.iter().map(|&(_, excess)| excess).sum::<Nanos>()
    });
    let mut faults = BTreeSet::new();
    suspects.retain(|suspect| {
        let fault = (suspect.place, suspect.name.clone());
        faults.contains(&fault) || (faults.len() < MOST_FAULTS && faults.insert(fault))
    });
}

/// How far an excess strays from the rank's usual one.
fn step_to_step_noise(excesses: &[Vec<Nanos>]) -> Nanos {
    let mut deviations = Vec::new();
    for of_rank in excesses {
        let usual = Nanos::median(&mut of_rank.clone());
        deviations.extend(of_rank.iter().map(|&excess| excess - usual));
    }
    noise(&deviations)
}

/// A rank's peers are those with the same part to play, such as the same stage of another pipeline,
/// as their collectives show. One that has no such twin is compared with all.
fn peers_of_each(web: &Web, dataset: &Dataset) -> Vec<Vec<usize>> {
    let part_of = |rank: usize| -> Vec<CollectiveKind> {
        let summary = &dataset.sources[web.ranks[rank].source];
        let step = web.samples().last().and_then(|(_, step)| step.parts[rank]);
        let mut calls = Vec::new();
        for call in &summary.collectives {
            if let Some(launched) = call.launched
                && step_at(&summary.steps, launched) == step
            {
                calls.push((launched, call.kind));
            }
        }
        calls.sort();
        calls.into_iter().map(|(_, kind)| kind).collect()
    };
    let parts: Vec<Vec<CollectiveKind>> = (0..web.ranks.len()).map(part_of).collect();
    let mut twins: HashMap<&[CollectiveKind], Vec<usize>> = HashMap::new();
    for (rank, part) in parts.iter().enumerate() {
        twins.entry(part).or_default().push(rank);
    }
    let all: Vec<usize> = (0..web.ranks.len()).collect();
    let mut peers = Vec::new();
    for (rank, part) in parts.iter().enumerate() {
        let alike = if twins[&part[..]].len() > 1 { &twins[&part[..]] } else { &all };
        let spread = sample(alike.len()).map(|place| alike[place]);
        peers.push(spread.filter(|&peer| peer != rank).collect());
    }
    peers
}

/// All of `count` places, or an even sample of them. Ranks are laid out in strides, and a fault may
/// follow one, so the sample takes none: it goes round by the golden ratio.
fn sample(count: usize) -> impl Iterator<Item = usize> {
    const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
    (0..count.min(MOST_PEERS)).map(move |index| match count {
        ..=MOST_PEERS => index,
        _ => ((index as f64 * GOLDEN_RATIO).fract() * count as f64) as usize,
    })
}

fn against_peers<'w>(web: &'w Web, rank: usize, peers: &[usize]) -> Vec<Comparison<'w>> {
    let mut comparisons = Vec::new();
    for (index, step) in web.samples() {
        let Some(own) = web.rank_step(rank, step) else { continue };
        let others = peers.iter().filter_map(|&peer| Some(&web.rank_step(peer, step)?.profile));
        comparisons.push(Comparison { step: index, own: &own.profile, others: others.collect() });
    }
    comparisons
}

/// A pause is named against the rank's own other steps, which also finds one that all ranks share.
/// `confirmed` are the steps in which it stands out from the peers.
fn host_pauses(web: &Web, rank: usize, confirmed: &[&Comparison]) -> Vec<Suspect> {
    let mut by_phase: BTreeMap<_, Vec<(usize, &StepProfile)>> = BTreeMap::new();
    for (index, step) in web.samples() {
        by_phase
            .entry(step.phase)
            .or_default()
            .extend(web.rank_step(rank, step).map(|own| (index, &own.profile)));
    }
    let mut by_name: BTreeMap<Option<Arc<str>>, Vec<Comparison>> = BTreeMap::new();
    for steps in by_phase.values().filter(|steps| steps.len() >= FEWEST_STEPS) {
        let mut lengths: Vec<Nanos> =
            steps.iter().map(|&(index, _)| web.steps[index].time.length()).collect();
        let least = Nanos::median(&mut lengths).times(SHARED_PAUSE_SHARE).max(Nanos::new(1));
        for &(step, own) in steps {
            let spread = sample(steps.len()).map(|place| &steps[place]);
            let others = spread.filter(|(other, _)| *other != step).map(|&(_, profile)| profile);
            let comparison = Comparison { step, own, others: others.collect() };
            let is_confirmed = confirmed.binary_search_by_key(&step, |one| one.step).is_ok();
            if !is_confirmed && comparison.host_excess() < least {
                continue;
            }
            let Some(suspect) = describe(rank, Where::Host, &[&comparison], false) else {
                continue;
            };
            // A step can simply have more to do. That is a pause only if one event stands far out.
            if is_confirmed || (suspect.is_one_event() && suspect.own > suspect.typical.times(3.0))
            {
                by_name.entry(suspect.name).or_default().push(comparison);
            }
        }
    }
    let pauses = by_name.values().map(|steps| steps.iter().collect::<Vec<_>>());
    pauses.filter_map(|steps| describe(rank, Where::Host, &steps, false)).collect()
}

/// Puts the excess in `steps` down to one event or kernel, or else to all of them.
fn describe(rank: usize, place: Where, steps: &[&Comparison], is_steady: bool) -> Option<Suspect> {
    let mut whole = Account::default();
    let mut accounts: BTreeMap<&Arc<str>, Account> = BTreeMap::new();
    for one in steps {
        if place == Where::Host {
            whole.add(one.step, one.own.host_time, one.own.host_time - one.host_excess());
            for event in &one.own.host_events {
                let account = accounts.entry(&event.name).or_default();
                account.add(one.step, event.time, one.typical_event(event));
                account.depth = account.depth.max(event.depth);
            }
        } else {
            let own: Nanos = one.own.kernels.iter().map(|kernel| kernel.time).sum();
            whole.add(one.step, own, own - one.gpu_excess());
            for kernel in &one.own.kernels {
                accounts.entry(&kernel.name).or_default().add(
                    one.step,
                    kernel.time,
                    one.typical_kernel(kernel),
                );
            }
        }
    }
    if whole.excess() <= Nanos::ZERO {
        return None;
    }
    let accounts_for_it = |account: &Account| {
        // An event that takes most of the time has most of any excess, so the rest must be normal.
        let rest_typical = whole.typical - account.typical;
        let rest_excess = whole.excess() - account.excess();
        let rest_is_slow = rest_excess > rest_typical.times(SLOW_RATIO - 1.0)
            && rest_excess.share_of(rest_typical)
                > 0.5 * account.excess().share_of(account.typical.max(Nanos::new(1)));
        account.excess() >= whole.excess().times(NAMED_SHARE) && !rest_is_slow
    };
    let innermost = accounts.into_iter().filter(|(_, account)| accounts_for_it(account));
    Some(match innermost.max_by_key(|(_, account)| (account.depth, -account.own)) {
        Some((name, account)) => {
            account.into_suspect(rank, place, Some(Arc::clone(name)), is_steady)
        }
        None => whole.into_suspect(rank, place, None, is_steady),
    })
}
