//! What takes thought to know: identity, steps, matched collectives and clocks.

mod clocks;
mod identity;
mod matching;
mod oddities;
mod offsets;
mod steps;
mod windows;

pub use clocks::{Estimate, estimate_offsets};
pub use identity::{copies_beside_originals, missing_ranks, settle_ranks};
pub use matching::{Member, match_collectives};
pub use oddities::{count_oddities, overlong_kernels};
pub use offsets::{ManualOffset, close_gaps, gap_between_ranks};
pub use steps::{StepRule, find_steps};
pub use windows::{merge_steps, step_windows};
