//! Puts a run's answer in words. Each sentence says no more than the figures behind it show.

use std::collections::BTreeMap;

use super::answer::{Makeup, idle_for, kinds_of};
use super::results::{
    Bound, Cause, GpuIdle, IdleReason, SegmentKind, StepPath, Where, largest_events,
};
use super::suspects::FEWEST_STEPS;
use crate::model::{Nanos, NumberSet};
use crate::text::{counted, or_dash, percent, printable, shorten, word};

/// So many causes get a sentence.
const TOLD_CAUSES: usize = 3;
/// A part of the path, or of a GPU's time, is worth a sentence from this share on.
const NOTABLE: f64 = 0.1;
/// Advice is given only where the bound is at least this share of the step.
const DOMINANT: f64 = 0.5;

pub struct Facts<'a> {
    pub steps: &'a [&'a StepPath],
    pub makeup: &'a Makeup,
    pub bound: Bound,
    pub causes: &'a [Cause],
    pub gpus: &'a [&'a GpuIdle],
    pub replay_error: f64,
    pub has_markers: bool,
    pub has_gpu_work: bool,
    pub is_pipeline: bool,
    /// Whether the trace has any events of a kind that a path can go through.
    pub is_understood: bool,
    pub ranks: usize,
    /// Whether collectives or jobs join the ranks.
    pub are_joined: bool,
    /// Some calls on the path may hold waiting for ranks that are not here.
    pub lacks_peers: bool,
    pub has_early_kernels: bool,
}

fn short(name: &str) -> String {
    shorten(&printable(name), 100)
}

impl Facts<'_> {
    pub fn findings(&self) -> Vec<String> {
        let mut first = self.step_time();
        if !self.is_understood {
            let why = " It has no operators, launches or kernels that tracebraid knows, so nothing can be said about why.";
            return vec![first + why];
        }
        let mut causes = self.cause_sentences().into_iter();
        match causes.next() {
            Some(costliest) => first += &format!(" {costliest}"),
            None => first += &format!(" {}{}", self.nothing_stands_out(), self.bound_sentence()),
        }
        let mut findings = vec![first];
        findings.extend(causes);
        if self.causes.is_empty() {
            findings.extend(self.data_loader());
            findings.extend(self.syncs());
        }
        findings.extend(self.holes());
        findings.extend(self.caveats());
        findings
    }

    fn step_time(&self) -> String {
        let mut by_phase: BTreeMap<_, Vec<Nanos>> = BTreeMap::new();
        for step in self.steps {
            by_phase.entry(step.phase).or_default().push(step.time_us);
        }
        let mut sentences = Vec::new();
        for (phase, mut times) in by_phase {
            let time = Nanos::median(&mut times).rounded();
            sentences.push(match (phase, times.len()) {
                _ if !self.has_markers => {
                    format!("The trace marks no steps, so all of it is one, of {time}.")
                }
                (None, 1) => format!("The step takes {time}."),
                (None, _) => format!("Steps take {time}."),
                (Some(phase), 1) => format!("The {} step takes {time}.", phase.label()),
                (Some(phase), count) => {
                    format!("The {count} {} steps take {time} each.", phase.label())
                }
            });
        }
        sentences.join(" ")
    }

    /// One for each fault, however many ranks share it.
    fn cause_sentences(&self) -> Vec<String> {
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
                "The {name} adds {cost}: it takes {ratio:.1} times as long as in groups like it."
            );
        }

        let mut ranks: Vec<u64> = fault.iter().filter_map(|one| one.rank).map(u64::from).collect();
        ranks.sort_unstable();
        let who = match fault.len() {
            1 => format!("Rank {} adds", or_dash(cause.rank)),
            _ => format!("Ranks {} share a fault that adds up to", NumberSet::of(ranks)),
        };
        let its = if fault.len() == 1 { "its" } else { "each" };
        let work = if self.is_pipeline { "jobs" } else { "kernels" };
        let what = match (cause.place, cause.is_one_event) {
            (Where::Host, true) if cause.is_under_loader => {
                format!("on {its} host, in {name}, under the DataLoader")
            }
            (Where::Host, true) => format!("on {its} host, in {name}"),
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
            text += &format!(" Other ranks wait for it in {}.", word(kind));
        }
        text
    }

    fn nothing_stands_out(&self) -> &'static str {
        let has_late_start = self.makeup.share(&[SegmentKind::BeforeCapture]) >= NOTABLE;
        if self.ranks > 1 && self.are_joined && !has_late_start {
            "No rank stands out. "
        } else {
            ""
        }
    }

    fn bound_sentence(&self) -> String {
        let share = self.makeup.share(kinds_of(self.bound));
        let part = format!("{} of the critical path", percent(share));
        let largest = match self.makeup.largest(kinds_of(self.bound)[0]) {
            Some(event) => format!(
                "; the largest part is {}, with {}",
                short(&event.name),
                event.time_us.rounded()
            ),
            None => String::new(),
        };
        let (what, advice) = match self.bound {
            Bound::Compute if self.is_pipeline => {
                (format!("Jobs that follow one another take {part}."), "")
            }
            Bound::Compute => {
                (format!("It is bound by compute: kernels take {part}{largest}."), "")
            }
            Bound::Copies => (format!("It is bound by copies, which take {part}{largest}."), ""),
            Bound::Communication if self.lacks_peers => (
                format!(
                    "Communication takes {part}, and that includes any waiting for the ranks that are not here."
                ),
                "Record all ranks to see whom it waits for.",
            ),
            Bound::Communication => (
                format!("It is bound by communication that nothing hides: transfers take {part}."),
                "",
            ),
            Bound::Host if !self.has_gpu_work => {
                (format!("No GPU work was found, and the host takes {part}{largest}."), "")
            }
            Bound::Host => (
                format!("It is host-bound: the host takes {part}{largest}."),
                "Faster kernels would gain little, and the profiler itself slows the host.",
            ),
            Bound::Launches => (
                format!(
                    "It is launch-bound: the host takes {part}, mostly in calls of the GPU's runtime{largest}."
                ),
                "Fewer, larger launches would help, as from fused kernels or a CUDA graph.",
            ),
            Bound::Syncs => (
                format!(
                    "It is bound by syncs: the host takes {part}, since it keeps waiting for the GPU and never gets ahead."
                ),
                "",
            ),
            Bound::DataLoader => (
                format!("It is bound by the DataLoader, which takes {part}."),
                "More workers (num_workers), or less work for each sample, would help.",
            ),
            Bound::Unknown => (
                format!(
                    "What bounds it cannot be told: {part} was not recorded or is not explained."
                ),
                "",
            ),
        };
        if share >= DOMINANT && !advice.is_empty() { format!("{what} {advice}") } else { what }
    }

    fn data_loader(&self) -> Option<String> {
        let share = self.makeup.share(&[SegmentKind::DataLoader]);
        let time = self.makeup.time(&[SegmentKind::DataLoader]).rounded();
        (self.bound != Bound::DataLoader && share >= NOTABLE)
            .then(|| format!("The DataLoader takes {time} of a step ({}).", percent(share)))
    }

    fn syncs(&self) -> Option<String> {
        let span: Nanos = self.gpus.iter().map(|gpu| gpu.span_us).sum();
        let share = idle_for(self.gpus, IdleReason::Sync).share_of(span);
        let reasons = self
            .gpus
            .iter()
            .flat_map(|gpu| &gpu.reasons)
            .filter(|idle| idle.reason == IdleReason::Sync);
        let calls = largest_events(reasons.flat_map(|idle| idle.events.iter().cloned()));
        let call = calls.first()?;
        (share >= NOTABLE / 2.0).then(|| {
            format!("The GPU is idle {} of the time just after the host has waited for it, mostly in {}.", percent(share), short(&call.name))
        })
    }

    /// What the path could not follow.
    fn holes(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        let notable = |kind| {
            let share = self.makeup.share(&[kind]);
            (share >= NOTABLE).then(|| (self.makeup.time(&[kind]).rounded(), percent(share)))
        };
        if let Some((time, share)) = notable(SegmentKind::MissingKernels) {
            sentences.push(format!("For {time} a step ({share}) the GPU had work queued and the trace shows none. Those are missing kernels, not idle time."));
        }
        if let Some((time, share)) = notable(SegmentKind::Unexplained) {
            sentences.push(format!(
                "{time} a step ({share}) is not explained by anything that the trace records."
            ));
        }
        if notable(SegmentKind::BeforeCapture).is_some() {
            let late = self
                .makeup
                .by_rank
                .iter()
                .filter(|((kind, _), _)| *kind == SegmentKind::BeforeCapture);
            let ((_, rank), time) =
                late.max_by_key(|(_, time)| **time).expect("the path has such a part");
            let time = time.times(self.steps.len() as f64).rounded();
            sentences.push(match self.ranks {
                1 => format!("For {time} the path waits for work that began before the capture did."),
                _ => format!("For {time} the path waits for rank {}, whose capture had not begun; what it did then is not recorded.", or_dash(*rank)),
            });
        }
        sentences
    }

    fn caveats(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if self.ranks > 1 && !self.are_joined {
            sentences.push(
                "No collective could be matched, so the path stays on the rank that ends last."
                    .into(),
            );
        }
        if !self.causes.is_empty() && self.steps.len() < FEWEST_STEPS {
            sentences.push(format!(
                "This rests on {}; record more to tell a cause from noise.",
                counted(self.steps.len(), "step")
            ));
        }
        if !self.causes.is_empty() && self.replay_error.abs() >= NOTABLE {
            sentences.push(format!(
                "The costs are rough: the replay that prices them is {} off the real steps.",
                percent(self.replay_error.abs())
            ));
        }
        if self.has_early_kernels {
            sentences.push("Some kernels start before their launch, so the split between host and GPU is not exact.".into());
        }
        sentences
    }
}
