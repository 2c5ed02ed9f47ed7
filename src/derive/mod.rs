//! What takes thought to know: identity, runs, steps, matched collectives and clocks.

mod clock_errors;
mod clocks;
mod identity;
mod matching;
mod oddities;
mod offsets;
mod runs;
mod step_times;
mod steps;
mod windows;

pub use clocks::{Estimate, estimate_offsets};
pub use identity::{find_copies, missing_ranks, qualify_labels, settle_ranks};
pub use matching::{Match, Matching, Member, Reason};
pub use oddities::{count_oddities, overlong_kernels};
pub use offsets::{ManualOffset, close_gaps, gap_between_ranks};
pub use runs::{find_runs, sources_by_run};
pub use step_times::{Flaw, StepTime, step_times};
pub use steps::{StepRule, find_steps};
pub use windows::{merge_steps, step_windows};
