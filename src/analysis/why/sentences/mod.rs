//! Puts a run's answer in words. Each sentence says no more than the figures behind it show.

mod bounds;
mod causes;

use std::collections::BTreeMap;

use super::makeup::{Makeup, NOTABLE};
use super::results::{Bound, Cause, GpuIdle, SegmentKind, StepPath};
use super::suspects::FEWEST_STEPS;
use crate::model::Nanos;
use crate::text::{counted, or_dash, percent, printable, shorten, words};

/// A step that takes so many times as long as usual is pointed out.
const LONG_STEP: f64 = 1.5;

/// From this difference on, the median step and the mean step are both given.
const SKEWED: f64 = 0.05;

pub struct Facts<'a> {
    pub all_steps: &'a [StepPath],
    /// Those that are compared.
    pub steps: &'a [&'a StepPath],
    pub makeup: &'a Makeup,
    pub bound: Bound,
    pub causes: &'a [Cause],
    pub gpus: &'a [GpuIdle],
    pub replay_error: f64,
    pub has_markers: bool,
    pub has_gpu_work: bool,
    pub has_host_events: bool,
    pub hides_waits: bool,
    /// The path runs through the host of a GPU that hardly rests.
    pub is_contradicted: bool,
    pub is_pipeline: bool,
    /// Whether the trace has any events of a kind that a path can go through.
    pub is_understood: bool,
    pub ranks: usize,
    /// Whether collectives or jobs join the ranks.
    pub are_joined: bool,
    /// The ranks that the others wait for during a notable share of the time.
    pub awaited_ranks: Vec<Option<u32>>,
    /// The rank that `collectives` names. It is looked for only where there is no cause.
    pub straggler: Option<u32>,
    /// Some calls on the path may hold waiting for ranks that are not here.
    pub lacks_peers: bool,
    pub has_early_kernels: bool,
}

fn short(name: &str) -> String {
    shorten(&printable(&crate::signature::short_name(name)), 100)
}

impl Facts<'_> {
    /// The first is the answer, and the others qualify it.
    pub fn findings(&self) -> Vec<String> {
        let mut answer = vec![self.step_time()];
        if !self.is_understood {
            answer.push("It has no operators, launches or kernels that tracebraid knows, so nothing can be said about why.".into());
            return vec![answer.join(" ")];
        }
        let mut others = self.cause_sentences();
        if others.is_empty() {
            answer.extend(self.about_ranks());
            answer.extend(self.about_bound());
            others.extend(self.about_syncs());
        } else {
            answer.push(others.remove(0));
        }
        let mut findings = vec![answer.join(" ")];
        findings.extend(others);
        findings.extend(self.long_step());
        findings.extend(self.holes());
        findings.extend(self.late_start());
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
            let median = Nanos::median(&mut times);
            let mean = Nanos::mean(&times);
            let mut time = median.rounded();
            // The path's figures are of the mean step.
            if (mean - median).abs().share_of(median) > SKEWED {
                time += &format!(" (the median; the mean is {})", mean.rounded());
            }
            sentences.push(match (phase, times.len()) {
                _ if !self.has_markers => {
                    format!("The trace marks no steps, so all of it is one, of {time}.")
                }
                (None, 1) => format!("The step takes {time}."),
                (None, _) => format!("Steps take {time}."),
                (Some(phase), 1) => format!("The {} step takes {time}.", phase.label()),
                (Some(phase), count) => {
                    format!("Each of the {count} {} steps takes {time}.", phase.label())
                }
            });
        }
        sentences.join(" ")
    }

    /// A step that is far longer than its like, and that no cause accounts for.
    fn long_step(&self) -> Option<String> {
        let longest = self.steps.iter().max_by_key(|step| step.time_us)?;
        let alike = self.steps.iter().filter(|step| step.phase == longest.phase);
        let mut times: Vec<Nanos> = alike.map(|step| step.time_us).collect();
        let ratio = longest.time_us.share_of(Nanos::median(&mut times));
        let is_explained = self
            .causes
            .iter()
            .any(|cause| !cause.is_steady && cause.steps.contains(&longest.number));
        if times.len() < FEWEST_STEPS || ratio < LONG_STEP || is_explained {
            return None;
        }
        let segment = longest.path.iter().max_by_key(|segment| segment.time_us)?;
        let what = if segment.name.is_empty() { words(segment.kind) } else { short(&segment.name) };
        Some(format!(
            "Step {} takes {ratio:.1} times as long as usual. The longest part of its path is {what}, with {} on rank {}.",
            longest.number,
            segment.time_us.rounded(),
            or_dash(segment.rank)
        ))
    }

    /// What the path could not follow.
    fn holes(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        let notable = |kind| {
            let share = self.makeup.share(&[kind]);
            (share >= NOTABLE).then(|| (self.makeup.time(&[kind]).rounded(), percent(share)))
        };
        if let Some((time, share)) = notable(SegmentKind::MissingKernels) {
            sentences.push(format!(
                "For {time} a step ({share}) the GPU had work queued and the trace shows none. That is not idle time but missing kernels: lost, launched before the capture, or another process's."
            ));
        }
        if let Some((time, share)) = notable(SegmentKind::Unexplained) {
            sentences.push(format!(
                "{time} a step ({share}) is not explained by anything that the trace records."
            ));
        }
        sentences
    }

    fn late_start(&self) -> Option<String> {
        for step in self.all_steps.iter().filter(|step| step.flaw.is_none()) {
            let Some(first) = step.path.first() else { continue };
            if first.kind != SegmentKind::BeforeCapture
                || first.time_us.share_of(step.time_us) < NOTABLE
            {
                continue;
            }
            let start =
                format!("The first {} of step {} wait for", first.time_us.rounded(), step.number);
            let mut text = match self.ranks {
                1 => format!("{start} work that began before the capture did."),
                _ => format!(
                    "{start} rank {}, whose capture had not begun; what it did then is not recorded.",
                    or_dash(first.rank)
                ),
            };
            if !step.is_compared {
                text += " That step is left out of the figures.";
            }
            return Some(text);
        }
        None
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
