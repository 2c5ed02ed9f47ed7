//! Pairs the calls of two strands one by one, outward from a pair that is known.

use super::line_up::Fit;
use super::strand::{CLOSE, Call, Strand};
use crate::model::Nanos;

/// Quartz clocks that nobody corrects drift apart by less than this share of the time that passes.
const DRIFT: f64 = 1e-4;
/// Beside drift, the most that one pair moves the offset: too little to follow an outlier.
const OFFSET_STEP: Nanos = Nanos::from_micros(5);

/// How sure it is that all calls of the strands are of one group.
#[derive(Clone, Copy, PartialEq)]
pub enum Membership {
    Known,
    /// A few may be of another, so partners must also end together.
    Inferred,
}

#[derive(Clone, Copy)]
pub struct Partners {
    pub ours: usize,
    pub theirs: usize,
    /// What takes their time to our clock, at this point.
    pub offset: Nanos,
}

/// The partners, in order.
pub fn pair_calls(
    ours: &Strand,
    theirs: &Strand,
    fit: &Fit,
    membership: Membership,
) -> Vec<Partners> {
    let seed_steps = ours.calls[fit.ours].step.zip(theirs.calls[fit.theirs].step);
    let walk = Walk {
        ours,
        theirs,
        fit,
        membership,
        steps_agree: ours.has_step_numbers
            && theirs.has_step_numbers
            && seed_steps.is_none_or(|(ours, theirs)| ours.number == theirs.number),
    };
    let mut partners = walk.from(fit.ours.wrapping_sub(1), fit.theirs.wrapping_sub(1), -1);
    partners.reverse();
    partners.extend(walk.from(fit.ours, fit.theirs, 1));
    partners
}

struct Walk<'s, 'a> {
    ours: &'s Strand<'a>,
    theirs: &'s Strand<'a>,
    fit: &'s Fit,
    membership: Membership,
    steps_agree: bool,
}

impl Walk<'_, '_> {
    /// `direction` is 1 or -1. An index that wraps below 0 ends the walk as one past the end does.
    fn from(&self, mut ours: usize, mut theirs: usize, direction: isize) -> Vec<Partners> {
        let mut partners = Vec::new();
        let mut offset = self.fit.offset;
        let mut offset_measured_at = self.ours.calls[self.fit.ours].time.end;
        let drift_rate = if self.ours.clock == self.theirs.clock { 0.0 } else { DRIFT };
        while let (Some(our_call), Some(their_call)) =
            (self.ours.calls.get(ours), self.theirs.calls.get(theirs))
        {
            let drift = (our_call.time.end - offset_measured_at).abs().times(drift_rate);
            let slack = CLOSE.max(self.fit.scatter.times(5.0)) + drift;
            let here = Partners { ours, theirs, offset };
            let difference = our_call.time.end - their_call.time.end - offset;
            if self.are_partners(here, direction, slack) {
                if drift_rate > 0.0 && our_call.must_overlap() && !self.ours.is_on_host() {
                    offset += difference.clamp(-OFFSET_STEP - drift, OFFSET_STEP + drift);
                    offset_measured_at = our_call.time.end;
                }
                partners.push(here);
                ours = ours.wrapping_add_signed(direction);
                theirs = theirs.wrapping_add_signed(direction);
            } else if self.is_ours_first(our_call, their_call, difference) == (direction > 0) {
                ours = ours.wrapping_add_signed(direction);
            } else {
                theirs = theirs.wrapping_add_signed(direction);
            }
        }
        partners
    }

    fn is_ours_first(&self, ours: &Call, theirs: &Call, difference: Nanos) -> bool {
        match (ours.step, theirs.step) {
            (Some(ours), Some(theirs)) if self.steps_agree && ours.number != theirs.number => {
                ours.number < theirs.number
            }
            _ => difference < Nanos::ZERO,
        }
    }

    fn are_partners(&self, here: Partners, direction: isize, slack: Nanos) -> bool {
        let ours = &self.ours.calls[here.ours];
        let theirs = &self.theirs.calls[here.theirs];
        if !ours.could_be_with(theirs) {
            return false;
        }
        if self.steps_agree
            && let (Some(our_step), Some(their_step)) = (ours.step, theirs.step)
        {
            // In a step with equally many calls on both sides, the order is all the proof needed.
            if our_step == their_step && self.membership == Membership::Known {
                return true;
            }
            if our_step.number != their_step.number && !ours.must_overlap() {
                return false;
            }
        }
        if !ours.can_meet(theirs, here.offset, slack) {
            return false;
        }
        let distance =
            |ours: &Call, theirs: &Call| (ours.time.end - theirs.time.end - here.offset).abs();
        if distance(ours, theirs) <= slack || !ours.must_overlap() || self.ours.is_on_host() {
            return true;
        }

        // The two touch, yet end apart. If a neighbour ends right, this call is one that the other
        // strand lacks.
        let next_ours = self.ours.calls.get(here.ours.wrapping_add_signed(direction));
        let next_theirs = self.theirs.calls.get(here.theirs.wrapping_add_signed(direction));
        if next_ours
            .is_some_and(|next| next.could_be_with(theirs) && distance(next, theirs) <= slack)
            || next_theirs
                .is_some_and(|next| ours.could_be_with(next) && distance(ours, next) <= slack)
        {
            return false;
        }
        // A long transfer ends less sharply than a short one.
        let transfer = ours.time.length().min(theirs.time.length());
        self.membership == Membership::Known
            || distance(ours, theirs) <= slack.times(2.0).max(transfer.times(0.1))
    }
}
