//! `convert`: one output for each trace, dump or log folder.

use std::path::PathBuf;

use clap::Args;

use super::console;
use super::flags::TimelineFlags;
use crate::pipeline::{Batch, Conversion};
use crate::render::notices;
use crate::render::text::counted;

/// Write one output for each trace, dump or log folder
#[derive(Args)]
#[command(after_help = "Examples:
  tracebraid convert traces/ --out-dir viewable --gzip
  tracebraid convert damaged.json --out-dir repaired --format chrome-json")]
pub struct Convert {
    /// The folder to write to; it mirrors the inputs' folders
    #[arg(long, value_name = "DIR")]
    out_dir: PathBuf,
    /// Compress each output
    #[arg(long)]
    gzip: bool,
    #[command(flatten)]
    timeline: TimelineFlags,
}

impl Convert {
    pub fn run(self) -> anyhow::Result<()> {
        let mut settings = self.timeline.settings()?;
        let batch = Batch::plan(
            self.timeline.paths(),
            &self.out_dir,
            self.timeline.format().unwrap_or_default(),
            self.gzip,
        )?;
        console::tell(notices::about_skipped(&batch.skipped));
        batch.failures.iter().for_each(|error| tracing::error!("{error}"));
        if let Some(job) = batch.settle_clocks(self.timeline.paths(), &mut settings)? {
            console::tell(notices::about_clocks(&job));
        }
        let (mut done, mut failed) = (0, batch.failures.len());
        batch.run(&settings, |result| match result {
            Ok(Conversion { output, job, written }) => {
                console::tell_about(&job);
                if let Some(written) = written {
                    console::tell_written(&job, &output, written);
                    done += 1;
                }
            }
            Err(error) => {
                tracing::error!("{error}");
                failed += 1;
            }
        });
        anyhow::ensure!(
            failed == 0,
            "{} could not be converted; {done} could",
            counted(failed, "input")
        );
        anyhow::ensure!(done > 0, "no input was left to convert");
        tracing::info!("converted {}", counted(done, "input"));
        Ok(())
    }
}
