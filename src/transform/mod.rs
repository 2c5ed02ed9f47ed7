//! Functions over the model: steps, clocks, cuts and the layout of rows.

mod clocks;
mod cut;
mod lanes;
mod layout;
mod matching;
mod number_set;
mod oddities;
mod offsets;
mod steps;
mod windows;

pub use clocks::{Estimate, estimate_offsets};
pub use cut::Cut;
pub use layout::{Layout, Row};
pub use matching::{Member, match_collectives};
pub use number_set::NumberSet;
pub use oddities::count_oddities;
pub use offsets::{ManualOffset, close_gaps, gap_between_ranks};
pub use steps::{StepRule, find_steps};
pub use windows::{merge_steps, step_windows};
