//! The sentences that name a cause and its price.

use super::{Facts, short};
use crate::analysis::why::{Cause, NO_EVENT, Where};
use crate::model::NumberSet;
use crate::text::{or_dash, percent, word};

/// So many causes get a sentence.
const TOLD_CAUSES: usize = 3;

impl Facts<'_> {
    /// One for each fault, however many ranks share it.
    pub(super) fn cause_sentences(&self) -> Vec<String> {
        let mut faults: Vec<Vec<&Cause>> = Vec::new();
        for cause in self.causes {
            let is_same = |other: &Cause| {
                (other.place, &other.name, other.is_steady)
                    == (cause.place, &cause.name, cause.is_steady)
            };
            match faults.iter_mut().find(|fault| is_same(fault[0])) {
                Some(fault) => fault.push(cause),
                None => faults.push(vec![cause]),
            }
        }
        faults.iter().take(TOLD_CAUSES).map(|fault| self.about_fault(fault)).collect()
    }

    fn about_fault(&self, fault: &[&Cause]) -> String {
        let cause = fault[0];
        let steps = NumberSet::of(cause.steps.iter().copied());
        let when = match cause.steps.len() {
            _ if !self.has_markers => "it".into(),
            1 if self.steps.len() == 1 => "it".into(),
            1 => format!("step {steps}"),
            count if count == self.steps.len() => "each".into(),
            _ => format!("each of steps {steps}"),
        };
        let cost =
            format!("about {} to {when} ({})", cause.cost_us.rounded(), percent(cause.cost_share));
        let name = short(&cause.name);
        let ratio = cause.own_us.share_of(cause.typical_us);
        if cause.place == Where::Link {
            return format!(
                "A slow link adds {cost}: transfers in {name} take {ratio:.1} times as long as in groups like it."
            );
        }

        let mut ranks: Vec<u64> = fault.iter().filter_map(|one| one.rank).map(u64::from).collect();
        ranks.sort_unstable();
        let who = match fault.len() {
            1 if self.ranks == 1 => "A pause adds".into(),
            1 => format!("Rank {} adds", or_dash(cause.rank)),
            _ => format!("Ranks {} share a fault that adds up to", NumberSet::of(ranks)),
        };
        let its = match fault.len() {
            1 if self.ranks == 1 => "the",
            1 => "its",
            _ => "each",
        };
        let work = if self.is_pipeline { "jobs" } else { "kernels" };
        let what = match (cause.place, cause.is_one_event) {
            (Where::Host, true) if cause.is_under_loader => {
                format!("on {its} host, in {name}, under the DataLoader")
            }
            (Where::Host, true) => format!("on {its} host, in {name}"),
            (Where::Host, false) if &*cause.name == NO_EVENT => {
                format!("on {its} host, between its recorded events")
            }
            (Where::Host, false) => format!(
                "on {its} host, whose own work takes {ratio:.2} times as long as usual, in no one event"
            ),
            (_, true) => {
                format!("on {its} GPU, where {name} takes {ratio:.1} times as long as on its peers")
            }
            (_, false) => format!(
                "on {its} GPU, whose {work} take {ratio:.2} times as long as the same on its peers"
            ),
        };
        let mut text = format!("{who} {cost}, {what}.");
        if let Some(kind) = cause.awaited_in
            && fault.len() == 1
        {
            text += &format!(" The other ranks wait for it in {}.", word(kind));
        }
        text
    }
}
