//! Model in, plain serialisable results out. Field names are JSON keys, and so are promised.

pub mod bandwidth;
pub mod collectives;
pub mod info;
pub mod layers;
pub mod report;
pub mod rules;
pub mod statistics;
pub mod steps;

use crate::model::Trace;

/// `advice` reads `no WHAT: HOW TO RECORD IT`. After a cut it is not the recording that lacks it.
pub fn lack(advice: &str, is_cut: bool) -> String {
    match advice.split_once(':') {
        Some((what, _)) if is_cut => format!("{what} within the cuts"),
        _ => advice.into(),
    }
}

fn lacks<const N: usize>(trace: &Trace, checks: [(bool, &str); N]) -> Vec<String> {
    checks
        .into_iter()
        .filter(|&(is_lacking, _)| is_lacking)
        .map(|(_, advice)| lack(advice, trace.is_cut))
        .collect()
}
