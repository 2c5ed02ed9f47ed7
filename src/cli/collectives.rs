//! `collectives`: which rank holds the others up.

use clap::Args;

use super::flags::{DatasetFlags, ResultFlags};
use crate::analysis::collectives;
use crate::render::terminal;

/// Match collectives across ranks, and name the straggler
#[derive(Args)]
#[command(
    after_help = "Examples:\n  tracebraid collectives traces/\n  tracebraid collectives host1/ host2/ --align collectives --json"
)]
pub struct Collectives {
    #[command(flatten)]
    result: ResultFlags,
    /// How many collectives the table lists; JSON and CSV have all
    #[arg(long, value_name = "N", default_value_t = 30)]
    top: usize,
    #[command(flatten)]
    dataset: DatasetFlags,
}

impl Collectives {
    pub fn run(self) -> anyhow::Result<()> {
        let result = collectives::run(&self.dataset.load()?)?;
        self.result
            .print(&result, |result, out| terminal::collectives::write(result, self.top, out))
    }
}
