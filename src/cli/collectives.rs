//! `collectives`: which rank holds the others up.

use clap::Args;

use super::console;
use super::flags::{ResultFlags, Selection};
use crate::analysis::collectives;
use crate::analysis::lack;
use crate::render;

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
    selection: Selection,
}

impl Collectives {
    pub fn run(self) -> anyhow::Result<()> {
        let job = self.selection.load()?;
        let result = collectives::analyse(&job.sources, job.origin, |source, call| {
            job.keeps_collective(source, call)
        });
        console::tell_about(&job);
        anyhow::ensure!(
            !result.collectives.is_empty(),
            "the inputs have {}",
            lack(collectives::NO_COLLECTIVES, job.cut.cuts_time())
        );
        self.result.print(
            &result,
            |result, out| render::collectives::write_tables(result, self.top, out),
            render::collectives::write_csv,
        )
    }
}
