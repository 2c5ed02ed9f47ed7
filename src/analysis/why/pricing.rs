//! Prices each suspect by replaying the run without it.

use std::collections::BTreeMap;

use super::graph::{NodeId, Saving};
use super::links::SlowLink;
use super::remedy::Remedy;
use super::results::{Cause, Where};
use super::suspects::{STEADY_SHARE, Suspect};
use super::web::Web;
use crate::dataset::Dataset;
use crate::model::{Nanos, NumberSet};
use crate::text::word;

/// Each price takes a replay, so only so many suspects get one: those with the most excess.
const MOST_PRICED: usize = 16;

/// A cause before it has its price.
pub struct Candidate {
    cause: Cause,
    /// Indexes into the web's steps.
    steps: Vec<usize>,
    savings: Vec<Saving>,
}

impl Candidate {
    pub fn of_rank(web: &Web, dataset: &Dataset, suspect: Suspect, remedy: Remedy) -> Self {
        let steps: Vec<usize> = suspect.steps.iter().map(|&(step, _)| step).collect();
        let awaited_in = web.joints[suspect.rank].awaited_in.iter().max_by_key(|(_, wait)| **wait);
        let whole = if suspect.place == Where::Host { "all host work" } else { "all kernels" };
        let rank = dataset.sources[web.ranks[suspect.rank].source].source.rank;
        let cause = Cause {
            run: web.run,
            rank,
            place: suspect.place,
            is_one_event: suspect.is_one_event(),
            name: suspect.name.unwrap_or_else(|| whole.into()),
            steps: steps.iter().map(|&step| web.steps[step].number).collect(),
            cost_us: Nanos::ZERO,
            cost_share: 0.0,
            is_steady: suspect.is_steady,
            own_us: suspect.own,
            typical_us: suspect.typical,
            ranks: rank.into_iter().collect(),
            stack: remedy.stack,
            is_under_loader: remedy.is_under_loader,
            awaited_in: awaited_in.map(|(&kind, _)| kind),
            shared_with: 0,
        };
        Self { cause, steps, savings: remedy.savings }
    }

    pub fn of_link(web: &Web, link: SlowLink) -> Self {
        let kinds: Vec<String> = link.kinds.iter().map(word).collect();
        let ranks = NumberSet::of(link.ranks.iter().copied().map(u64::from));
        let cause = Cause {
            run: web.run,
            rank: None,
            place: Where::Link,
            name: format!("{} of ranks {ranks}", kinds.join(" and ")).into(),
            is_one_event: true,
            steps: link.steps.iter().map(|&step| web.steps[step].number).collect(),
            cost_us: Nanos::ZERO,
            cost_share: 0.0,
            is_steady: true,
            own_us: link.own,
            typical_us: link.typical,
            ranks: link.ranks,
            stack: Vec::new(),
            is_under_loader: false,
            awaited_in: None,
            shared_with: 0,
        };
        Self { cause, steps: link.steps.into_iter().collect(), savings: link.savings }
    }

    fn excess(&self) -> Nanos {
        (self.cause.own_us - self.cause.typical_us).times(self.steps.len() as f64)
    }
}

pub struct Replayer<'w> {
    web: &'w Web<'w>,
    order: Vec<NodeId>,
    /// The steps' lengths with nothing changed.
    pub unchanged: Vec<Nanos>,
}

impl<'w> Replayer<'w> {
    pub fn new(web: &'w Web) -> Self {
        let mut replayer = Self { web, order: web.graph.order(), unchanged: Vec::new() };
        replayer.unchanged = replayer.lengths_without(&[]);
        replayer
    }

    fn lengths_without(&self, fixed: &[&Candidate]) -> Vec<Nanos> {
        let savings = fixed.iter().flat_map(|candidate| &candidate.savings);
        let delays =
            self.web.graph.replay(&self.order, self.web.common_transfers.iter().chain(savings));
        let mut lengths = Vec::new();
        let mut delay_before = Nanos::ZERO;
        for step in &self.web.steps {
            let delay = delays[step.end as usize];
            lengths.push(step.time.length() + delay - delay_before);
            delay_before = delay;
        }
        lengths
    }

    /// The candidates that cost something, the costliest first.
    ///
    /// Where several ranks have the same fault, mending one gains nothing while the others hold the
    /// step up. So all that are alike are mended, and a price is what bringing one back adds.
    pub fn price(&self, mut candidates: Vec<Candidate>) -> Vec<Cause> {
        candidates.sort_by_key(|candidate| -candidate.excess());
        let mut families: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, candidate) in candidates.iter().enumerate() {
            let name =
                if candidate.cause.place == Where::Link { "" } else { &candidate.cause.name };
            families.entry((candidate.cause.place, name)).or_default().push(index);
        }
        let mut causes = Vec::new();
        for family in families.values().filter(|family| family[0] < MOST_PRICED) {
            let without = |kept: Option<usize>| {
                let fixed = family.iter().filter(|&&index| Some(index) != kept);
                self.lengths_without(&fixed.map(|&index| &candidates[index]).collect::<Vec<_>>())
            };
            let mended = without(None);
            let first_of_family = causes.len();
            for &index in family.iter().filter(|&&index| index < MOST_PRICED) {
                let with_it =
                    if family.len() == 1 { self.unchanged.clone() } else { without(Some(index)) };
                causes.extend(self.priced(&candidates[index], &with_it, &mended));
            }
            let others = (causes.len() - first_of_family).saturating_sub(1);
            for cause in &mut causes[first_of_family..] {
                cause.shared_with = others;
            }
        }
        causes.sort_by_key(|cause| (-cause.cost_us, cause.rank));
        causes
    }

    fn priced(&self, candidate: &Candidate, with_it: &[Nanos], mended: &[Nanos]) -> Option<Cause> {
        // A delay can surface a step later than it arose, so the gains of all steps are summed.
        let gain: Nanos = self.web.samples().map(|(index, _)| with_it[index] - mended[index]).sum();
        let cost_us = gain.times(1.0 / candidate.steps.len() as f64);
        let mut lengths: Vec<Nanos> =
            candidate.steps.iter().map(|&step| self.web.steps[step].time.length()).collect();
        let cost_share = cost_us.share_of(Nanos::median(&mut lengths));
        (cost_share >= STEADY_SHARE).then(|| Cause {
            cost_us,
            cost_share,
            ..candidate.cause.clone()
        })
    }
}
