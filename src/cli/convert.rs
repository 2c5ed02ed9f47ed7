//! `convert`: one output for each trace, dump or log folder.

use std::collections::HashSet;
use std::path::PathBuf;

use clap::Args;

use super::console;
use super::flags::{ForceFlag, TimelineFlags};
use crate::dataset::notices;
use crate::output::Format;
use crate::output::batch::{Batch, Conversion};
use crate::text::counted;

/// Write one output for each trace, dump or log folder
#[derive(Args)]
#[command(after_help = "Examples:
  tracebraid convert traces/ --out-dir viewable --gzip
  tracebraid convert damaged.json --out-dir repaired --format chrome-json")]
pub struct Convert {
    /// The folder to write to; it mirrors the inputs' folders
    #[arg(long, short_alias = 'o', value_name = "DIR")]
    out_dir: PathBuf,
    /// Compress each output
    #[arg(long)]
    gzip: bool,
    #[command(flatten)]
    replace: ForceFlag,
    #[command(flatten)]
    timeline: TimelineFlags,
}

impl Convert {
    pub fn run(self) -> anyhow::Result<()> {
        let paths = self.timeline.paths();
        let mut settings = self.timeline.dataset.settings()?;
        let writing = self.timeline.write_settings(Format::default(), self.replace.force);
        let mut batch = Batch::plan(paths, &self.out_dir, writing, self.gzip)?;
        console::tell(notices::about_skipped(&batch.skipped));
        for error in &batch.failures {
            tracing::error!("{error}");
        }
        console::tell(batch.survey(paths, &mut settings)?);

        let mut remarks = HashSet::new();
        let mut done = 0;
        let mut failed = batch.failures.len();
        batch.run(&settings, |result| {
            console::beside_progress_bar(|| match result {
                Ok(Conversion { output, sources, notices, written }) => {
                    // A remark that holds for every input is made once.
                    console::tell(
                        notices.into_iter().filter(|notice| {
                            notice.is_warning || remarks.insert(notice.text.clone())
                        }),
                    );
                    if let Some(written) = written {
                        console::tell_written(sources, &output, written);
                        done += 1;
                    }
                }
                Err(error) => {
                    tracing::error!("{error}");
                    failed += 1;
                }
            })
        })?;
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
