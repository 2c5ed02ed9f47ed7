//! Finds how two strands lie against each other, whatever their clocks say.
//!
//! A shift says that call `j` of one strand is call `j + shift` of the other. Only a bounded
//! number of likely shifts is tried, each on a bounded window of pairs, so the work does not grow
//! with the strands. Each is judged twice: by how close the ends are if the clocks agree, and by
//! how steady their difference is if they do not.
//!
//! A cost is the mean logarithm of those distances, so 1 less means ends that fit 2.7 times as
//! well. A job repeats itself, and the true shift often wins by little more than that.

use std::collections::BTreeMap;

use super::strand::{CLOSE, Call, Clock, StepPlace, Strand};
use crate::model::Nanos;

/// How many pairs judge a shift.
const WINDOW: usize = 64;
/// How many shifts are tried on each side of the one that the clocks suggest.
const NEARBY: isize = 24;
/// A long pause is rare enough to be found again. So many are looked up, among so many like them.
const PAUSES: usize = 6;
const LIKE_PAUSES: usize = 12;
/// A steady offset over fewer pairs than this may be the job's own rhythm.
pub const PAIRS_FOR_OFFSET: usize = 6;
/// Ends that are closer than this are so by luck.
const JITTER_MICROS: f64 = 0.25;
/// With one pair, any offset fits. That counts as much as ends that lie a millisecond apart.
const UNTESTED_COST: f64 = 9.0;

/// What the other evidence is worth, on the scale of a cost.
const MISMATCH_COST: f64 = 8.0;
const NO_OFFSET_CREDIT: f64 = 0.5;
const OFFSET_ON_ONE_CLOCK_COST: f64 = 3.0;
const SAME_STEP_CREDIT: f64 = 1.5;
const SAME_PLACE_CREDIT: f64 = 0.5;
const FULL_OVERLAP_CREDIT: f64 = 0.25;

/// How a strand lies against the reference.
#[derive(Clone, Copy, Debug)]
pub struct Fit {
    /// Two calls that are surely partners: the reference's, and the other strand's.
    pub ours: usize,
    pub theirs: usize,
    /// What takes the other strand's times to the reference's clock there.
    pub offset: Nanos,
    /// How far apart partners usually end. It holds even if over half the pairs were no partners.
    pub scatter: Nanos,
    /// Three quarters of the pairs end closer than this.
    pub wide_scatter: Nanos,
    /// How many pairs it rests on.
    pub pairs: usize,
    /// The times alone rule out every other shift.
    pub is_distinct: bool,
}

impl Fit {
    pub fn needs_offset(&self) -> bool {
        self.offset.abs() > CLOSE
    }
}

/// A strand that others are lined up with.
pub struct Reference<'s, 'a> {
    pub strand: &'s Strand<'a>,
    /// Both are sorted, and hold the indexes of calls.
    by_step: Vec<(StepPlace, usize)>,
    by_pause: Vec<(Nanos, usize)>,
}

/// One way to lie against the reference.
struct Trial {
    shift: isize,
    /// The other strand's call around which the window lies.
    around: usize,
    clocks_agree: bool,
    steps_agree: bool,
    /// From the times alone, and with all else that is known.
    timing_cost: f64,
    cost: f64,
}

/// Two calls that could be partners.
#[derive(Clone, Copy)]
struct Pair<'s, 'a> {
    ours: &'s Call<'a>,
    theirs: &'s Call<'a>,
    /// The index of `theirs`.
    index: usize,
}

impl Pair<'_, '_> {
    fn difference(&self) -> Nanos {
        self.ours.time.end - self.theirs.time.end
    }
}

impl<'s, 'a> Reference<'s, 'a> {
    pub fn new(strand: &'s Strand<'a>) -> Self {
        let mut by_step = Vec::new();
        for (index, call) in strand.calls.iter().enumerate() {
            by_step.extend(call.step.map(|step| (step, index)));
        }
        by_step.sort_unstable();
        let mut by_pause = pauses(strand);
        by_pause.sort_unstable();
        Self { strand, by_step, by_pause }
    }

    /// `None` if the strands have nothing in common.
    pub fn fit(&self, other: &Strand<'a>) -> Option<Fit> {
        let mut trials = Vec::new();
        for (shift, around) in self.likely_shifts(other) {
            self.try_shift(other, shift, around, &mut trials);
        }
        trials.sort_by(|a, b| a.cost.total_cmp(&b.cost).then(a.shift.abs().cmp(&b.shift.abs())));
        let (best, fit) =
            trials.iter().find_map(|trial| Some((trial, self.check(other, trial)?)))?;
        let is_distinct = trials
            .iter()
            .all(|trial| trial.shift == best.shift || trial.timing_cost > best.timing_cost + 1.0);
        Some(Fit { is_distinct, ..fit })
    }

    /// Each shift with the call of `other` that suggested it.
    fn likely_shifts(&self, other: &Strand) -> BTreeMap<isize, usize> {
        let ours = &self.strand.calls;
        let theirs = &other.calls;
        let mut shifts = BTreeMap::new();
        let mut suggest = |our_index: usize, their_index: usize, reach: isize| {
            let shift = our_index as isize - their_index as isize;
            for nearby in shift - reach..=shift + reach {
                shifts.entry(nearby).or_insert(their_index);
            }
        };

        // The calls that end at one time, in the middle of either strand.
        let middle = theirs.len() / 2;
        suggest(ending_near(ours, theirs[middle].time.end), middle, NEARBY);
        suggest(ours.len() / 2, ending_near(theirs, ours[ours.len() / 2].time.end), 2);
        // Captures that began or ended together.
        suggest(0, 0, 2);
        suggest(ours.len() - 1, theirs.len() - 1, 2);
        // The same place in the same step.
        let stepped = || theirs.iter().enumerate().filter_map(|(at, call)| Some((at, call.step?)));
        for (index, step) in stepped().take(1).chain(stepped().next_back()) {
            let key = |place: &StepPlace| (place.number, place.index);
            if let Ok(found) = self.by_step.binary_search_by_key(&key(&step), |(at, _)| key(at)) {
                suggest(self.by_step[found].1, index, 0);
            }
        }
        // The same long pause.
        let mut longest = pauses(other);
        if longest.len() > PAUSES {
            let shorter = longest.len() - PAUSES;
            longest.select_nth_unstable(shorter);
            longest.drain(..shorter);
        }
        for (pause, index) in longest {
            let nearest = self.by_pause.partition_point(|&(other, _)| other < pause);
            let alike = &self.by_pause[nearest.saturating_sub(LIKE_PAUSES / 2)..];
            for &(_, our_index) in alike.iter().take(LIKE_PAUSES) {
                suggest(our_index, index, 0);
            }
        }
        shifts
    }

    /// The pairs of a window whose ends tell something, and the share that cannot be partners.
    fn window<'w>(
        &'w self,
        other: &'w Strand<'a>,
        shift: isize,
        around: usize,
    ) -> (Vec<Pair<'w, 'a>>, f64) {
        let ours = &self.strand.calls;
        let first = (-shift).max(0);
        let end = (other.calls.len() as isize).min(ours.len() as isize - shift);
        let from = (around as isize - WINDOW as isize / 2).min(end - WINDOW as isize).max(first);
        let window = from..end.min(from + WINDOW as isize);
        let mut pairs = Vec::with_capacity(window.len());
        for index in window.clone() {
            let ours = &ours[(index + shift) as usize];
            let theirs = &other.calls[index as usize];
            if ours.could_be_with(theirs) {
                pairs.push(Pair { ours, theirs, index: index as usize });
            }
        }
        let mismatched = 1.0 - pairs.len() as f64 / window.len().max(1) as f64;
        if pairs.iter().any(|pair| !pair.ours.record.kind.has_root()) {
            pairs.retain(|pair| !pair.ours.record.kind.has_root());
        }
        (pairs, mismatched)
    }

    fn try_shift(&self, other: &Strand<'a>, shift: isize, around: usize, trials: &mut Vec<Trial>) {
        let (pairs, mismatched) = self.window(other, shift, around);
        if pairs.is_empty() {
            return;
        }
        let mut with_steps = 0;
        let mut same_step = 0;
        let mut same_place = 0;
        for pair in &pairs {
            if let (Some(ours), Some(theirs)) = (pair.ours.step, pair.theirs.step) {
                with_steps += 1;
                if ours.index == theirs.index {
                    same_place += 1;
                    if ours.number == theirs.number {
                        same_step += 1;
                    }
                }
            }
        }
        let has_numbers = self.strand.has_step_numbers && other.has_step_numbers;
        let steps_agree = has_numbers && 2 * same_step > with_steps;
        let mut credit = 0.0;
        if steps_agree {
            // Where members need not overlap, their ends say little and the steps must decide.
            let has_overlap = pairs.iter().any(|pair| pair.ours.must_overlap());
            credit += SAME_STEP_CREDIT * if has_overlap { 1.0 } else { 3.0 };
        }
        if 2 * same_place > with_steps {
            credit += SAME_PLACE_CREDIT;
        }
        if shift == 0 && self.strand.calls.len() == other.calls.len() {
            credit += FULL_OVERLAP_CREDIT;
        }

        for clocks_agree in [true, false] {
            let clock_cost = match (clocks_agree, other.clock) {
                (true, _) => -NO_OFFSET_CREDIT,
                (false, Clock::Settled) => continue,
                (false, clock) if clock == self.strand.clock => OFFSET_ON_ONE_CLOCK_COST,
                (false, _) => 0.0,
            };
            let timing_cost =
                cost_of(&distances(&pairs, clocks_agree)) + MISMATCH_COST * mismatched;
            let cost = timing_cost + clock_cost - credit;
            trials.push(Trial { shift, around, clocks_agree, steps_agree, timing_cost, cost });
        }
    }

    /// The trial as a fit, unless its pairs cannot have met, or only an unproven offset joins them.
    fn check(&self, other: &Strand<'a>, trial: &Trial) -> Option<Fit> {
        let (mut pairs, _) = self.window(other, trial.shift, trial.around);
        let mut distances = distances(&pairs, trial.clocks_agree);
        distances.sort_unstable();
        let quantile = |share: f64| {
            let index = (distances.len() as f64 * share) as usize;
            distances.get(index).copied().unwrap_or_default()
        };
        let scatter = quantile(0.33).times(2.0);

        let mut offset = Nanos::ZERO;
        let mut slack = CLOSE;
        if !trial.clocks_agree {
            let span = pairs[pairs.len() - 1].ours.time.end - pairs[0].ours.time.end;
            // A job's rhythm makes a few pairs steady by luck, so it takes more to overrule steps.
            let has_numbers = self.strand.has_step_numbers && other.has_step_numbers;
            let fewest = if has_numbers { PAIRS_FOR_OFFSET } else { 3 };
            let is_steady = pairs.len() >= fewest
                && scatter <= CLOSE.max(span.times(0.05 / pairs.len() as f64));
            let is_whole = trial.shift == 0 && self.strand.calls.len() == other.calls.len();
            if !(is_steady || is_whole || trial.steps_agree) {
                return None;
            }
            offset = commonest_difference(&mut pairs);
            slack += scatter;
        }
        let met = pairs.iter().filter(|pair| pair.ours.can_meet(pair.theirs, offset, slack));
        // A call that one strand lacks puts all pairs after it off by one.
        if 3 * met.clone().count() < pairs.len() {
            return None;
        }
        let surest = met.min_by_key(|pair| (pair.difference() - offset).abs())?;
        Some(Fit {
            ours: surest.index.strict_add_signed(trial.shift),
            theirs: surest.index,
            offset,
            scatter,
            wide_scatter: quantile(0.75),
            pairs: pairs.len(),
            is_distinct: false,
        })
    }
}

/// The time from each call's end back to the one before, with the call's index.
fn pauses(strand: &Strand) -> Vec<(Nanos, usize)> {
    strand.calls.windows(2).map(|two| two[1].time.end - two[0].time.end).zip(1..).collect()
}

fn ending_near(calls: &[Call], time: Nanos) -> usize {
    calls.partition_point(|call| call.time.end < time).min(calls.len() - 1)
}

/// How far each pair's ends are apart. With an unknown offset, only the change from one pair to
/// the next can be measured, which drift does not disturb either.
fn distances(pairs: &[Pair], clocks_agree: bool) -> Vec<Nanos> {
    if clocks_agree {
        pairs.iter().map(|pair| pair.difference().abs()).collect()
    } else {
        pairs.windows(2).map(|two| (two[1].difference() - two[0].difference()).abs()).collect()
    }
}

fn cost_of(distances: &[Nanos]) -> f64 {
    if distances.is_empty() {
        return UNTESTED_COST;
    }
    let count = distances.len() as f64;
    let sum: f64 = distances.iter().map(|apart| (apart.as_micros() + JITTER_MICROS).ln()).sum();
    // A few pairs can agree by luck, so two standard errors are added.
    sum / count + 2.0 / count.sqrt()
}

/// The middle of the narrowest range that holds a third of the differences.
fn commonest_difference(pairs: &mut [Pair]) -> Nanos {
    pairs.sort_by_key(Pair::difference);
    let third = (pairs.len() / 3 + 1).max(2).min(pairs.len());
    let width = |range: &&[Pair]| range[third - 1].difference() - range[0].difference();
    pairs.windows(third).min_by_key(width).expect("there are pairs")[third / 2].difference()
}
